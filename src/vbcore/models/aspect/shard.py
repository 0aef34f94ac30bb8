"""The state of the collapsed sweep over as many documents as memory holds at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vbcore import _kernels
from vbcore._blocks import map_blocks, thread_count
from vbcore.models.aspect import priors
from vbcore.models.aspect.counts import Array, Rows, aligned_zeros, padded, stride_for

#: The least that the document prior is learned from.
_SAMPLE_ENTRIES, _SAMPLE_DOCUMENTS = 20_000, 250


class WordLayout:
    """Deals the words in use into bands of equal weight, and gives each band a run of rows."""

    def __init__(self, word_totals: Array, n_entries: int, n_topics: int) -> None:
        # Topic totals go stale within a turn, so fewer than 8 bands can make the sweep oscillate.
        work = n_entries * (stride_for(n_topics) + 24)
        self.n_bands = 8 if work < 3e7 else 16 if work < 3e8 else 32
        ranked = np.argsort(-word_totals, kind="stable")[: np.count_nonzero(word_totals)]
        lap, place = np.divmod(np.arange(len(ranked)), self.n_bands)
        bands = np.where(lap % 2, self.n_bands - 1 - place, place).astype(np.uint8)
        #: The word of each row.
        self.words = ranked[np.argsort(bands, kind="stable")]
        #: The row of each word in use.
        self.rows = np.zeros(len(word_totals), np.intc)
        self.rows[self.words] = np.arange(len(ranked))
        self.bands = np.zeros(len(word_totals), np.uint8)
        self.bands[ranked] = bands


class Shard:
    """Responsibilities, and the word and document tables that they add to, priors included."""

    def __init__(
        self, rows: Rows, layout: WordLayout, alpha: Array, eta: float, n_jobs: int | None
    ) -> None:
        stride = stride_for(len(alpha))
        self.alpha, self.eta = alpha, eta
        self._grid = _kernels.collapsed.Grid(
            *rows, layout.rows, layout.bands, layout.n_bands, stride
        )
        self._n_words = len(layout.rows)
        self._n_entries = len(rows.words)
        self._lengths = rows.lengths()
        is_small = self._n_entries * (stride + 24) < 1.5e6  # a sweep of half a millisecond
        self._n_threads = 1 if is_small else min(thread_count(n_jobs), layout.n_bands)

    def seed(self, topics: Array, weights: Array, words: Array, other_totals: Array) -> None:
        """Start from the responsibilities that positive, padded topics and weights give.

        ``words`` holds all that is not this shard's, and becomes the word table. ``other_totals``
        is what the topics hold in words that have no row.
        """
        self._words = words
        self._documents = aligned_zeros(weights.shape)
        self._documents += padded(self.alpha)
        self._share(self._grid.seed, topics, weights, words, self._documents)
        self._totals = words.sum(axis=0, dtype=np.float64)
        self._totals[: len(self.alpha)] += other_totals
        self._totals[len(self.alpha) :] = np.inf

    def sweep(self, relaxation: float) -> float:
        """Update each count once, and return the leave-one-out log likelihood."""
        n_bands = self._grid.n_bands
        moved = aligned_zeros((n_bands, n_bands, len(self._totals)))
        log_likelihoods = np.zeros(n_bands)
        tables = (self._words, self._documents, self._totals.astype(np.float32))
        settings = (padded(self.alpha), self.eta, relaxation)
        self._share(self._grid.sweep, *tables, *settings, moved, log_likelihoods)
        self._totals += moved.sum(axis=(0, 1), dtype=np.float64)
        return float(log_likelihoods.sum())

    def tally(self, words: Array) -> None:
        """Add this shard's expected counts to a word table."""
        self._share(self._grid.tally, words)

    def learn_alpha(self) -> None:
        """From evenly spaced documents, so that it costs little beside a sweep."""
        n_documents = len(self._documents)
        every = max(min(self._n_entries // _SAMPLE_ENTRIES, n_documents // _SAMPLE_DOCUMENTS), 1)
        counts = self._documents[::every] - padded(self.alpha)
        slots, absence = np.full(n_documents, -1, np.intc), np.ones_like(counts)
        slots[::every] = np.arange(len(counts))
        self._grid.absence(False, slots, absence)
        # Steps are cheap where documents are long, which is also where they converge slowly.
        n_steps = min(max(self._n_entries // (20 * len(counts)), 2), 6)
        alpha = priors.learn_alpha(self.alpha, counts, absence, self._lengths[::every], n_steps)
        self._documents += padded(alpha - self.alpha)
        self.alpha = alpha

    def learn_eta(self, free: slice) -> None:
        """From this shard's own counts."""
        counts, absence = np.zeros_like(self._words), np.ones_like(self._words)
        self.tally(counts)
        self._grid.absence(True, np.arange(len(counts), dtype=np.intc), absence)
        eta = priors.learn_eta(self.eta, counts, absence, free, self._n_words)
        self._words += eta - self.eta
        self._totals += self._n_words * (eta - self.eta)
        self.eta = eta

    def _share(self, method: Callable[..., None], *arguments: Any) -> None:
        n_bands, n_threads = self._grid.n_bands, self._n_threads
        tickets = np.zeros((n_bands + 1, 16), np.intc)
        homes = [thread * n_bands // n_threads for thread in range(n_threads)]
        map_blocks(lambda home: method(tickets, home, *arguments), homes, n_threads)
