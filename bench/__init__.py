"""Benchmarks: pytest-benchmark suites here, and comparisons with other tools in `peers`."""
