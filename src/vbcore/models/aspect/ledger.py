"""Keeps the word counts of shards that take turns in memory, so that each can be swapped out."""

import numpy as np

from vbcore.models.aspect.counts import Array, aligned_zeros


class Ledger:
    """A word table for each shard or, if memory is short, for each run of shards.

    A shard with its own table has its old counts taken out exactly. In a shared table, each word
    gives up its topics in proportion, which leaves a little of the shard's own past behind.
    """

    def __init__(self, n_shards: int, n_tables: int, start: Array) -> None:
        self._owners = np.arange(n_shards) * n_tables // n_shards
        self._tables = [start / np.float32(n_tables) for _ in range(n_tables)]
        #: The last round's counts for the current table, and the tokens that they stand in for.
        self._stale, self._unvisited = start, np.zeros(len(start))

    def total(self) -> Array:
        """The counts in hand, in a new table."""
        total = aligned_zeros(self._stale.shape)
        for table in self._tables:
            total += table
        if self._unvisited.any():
            sums = np.maximum(self._stale.sum(axis=1), 1e-20)
            total += self._stale * (self._unvisited / sums).astype(np.float32)[:, None]
        return total

    def withdraw(self, shard: int, word_totals: Array) -> Array:
        """Take a shard's old counts out, and give the table to add its new ones to."""
        owner = self._owners[shard]
        first, *_, last = np.flatnonzero(self._owners == owner).repeat(2)
        if shard == first:
            self._stale, self._tables[owner] = self._tables[owner], aligned_zeros(self._stale.shape)
            self._unvisited = self._stale.sum(axis=1, dtype=np.float64)
        self._unvisited = np.maximum(self._unvisited - word_totals, 0) * (shard != last)
        return self._tables[owner]
