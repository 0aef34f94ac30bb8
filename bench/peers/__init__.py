"""Side-by-side comparisons. Run one with `python -m bench.peers.NAME`."""
