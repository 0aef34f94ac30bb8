"""The collapsed fit (CVB0): weights and topics are both integrated out, to zero order.

If the responsibilities outgrow the working memory, the documents are dealt into shards that take
turns. Each visit finds a shard's responsibilities afresh and sweeps it against the other shards'
counts, so nothing is kept between visits but word tables.
"""

import dataclasses
import functools
import math

import numpy as np

from vbcore.inference.driver import Run, settle
from vbcore.models.aspect.counts import Array, Rows, aligned_zeros, padded, stride_for, take_rows
from vbcore.models.aspect.documents import Rule, Table, fit_weights
from vbcore.models.aspect.problem import Fit, Problem
from vbcore.models.aspect.shard import Shard, WordLayout

#: Each update goes this many times as far as the plain one. It halves the sweeps; 2 is unstable.
RELAXATION = 1.7
SWEEPS_PER_VISIT = 6
#: Sweeps between updates of the priors. The stopping rule looks back over as many.
_LEARN_EVERY = 3
#: The tokens of a fixed topic: so many that no count moves it.
_IMMOVABLE = 2.0**60
#: A prior for the collapsed start of a fit that asked for none.
DEFAULT_ETA = 0.01
NO_RUN = Run(None, -math.inf, False, math.inf, np.empty(0))


def fit_collapsed(
    problem: Problem, start: Array | None, max_iter: int, rng: np.random.Generator
) -> Fit:
    """``start`` is the (V, K) expected counts of an earlier fit."""
    sweeper = _Sweeper(problem, start, rng)
    tol, verbose = problem.tol * problem.n_tokens, problem.verbose
    if max_iter == 0:
        sweeper.visit_all(0)
        run = NO_RUN
    elif sweeper.n_shards == 1:
        sweeper.open(0)
        window = _LEARN_EVERY
        run = settle(sweeper.sweep, tol=tol, max_iter=max_iter, window=window, verbose=verbose)
        sweeper.close()
    else:
        each = min(SWEEPS_PER_VISIT, max_iter)
        visit = functools.partial(sweeper.visit_all, each)
        run = settle(visit, tol=tol * each, max_iter=max_iter // each, verbose=verbose)
        run = dataclasses.replace(run, history=np.repeat(run.history, each))
    counts = sweeper.expected_counts()
    return Fit(counts, problem.topics(counts, sweeper.eta), sweeper.alpha, sweeper.eta, run)


class _Sweeper:
    def __init__(self, problem: Problem, start: Array | None, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self.alpha, self.eta = problem.alpha, problem.eta or DEFAULT_ETA
        matrix, stride = problem.matrix, stride_for(problem.n_topics)
        # The grid and a copy of the rows; the document table and what seeds it.
        need = matrix.nnz * (2 * stride + 36) + matrix.shape[0] * (16 * stride + 48)
        tables = 8 * 4 * stride * np.count_nonzero(problem.word_totals)
        room = max(problem.budget - tables, problem.budget / 4)
        self.n_shards = min(math.ceil(need / room), matrix.shape[0])
        if self.n_shards > 1:
            # Shards are not all the same size.
            self.n_shards = min(math.ceil(1.1 * need / room), matrix.shape[0])
        self.layout = WordLayout(problem.word_totals, matrix.nnz // self.n_shards, problem.n_topics)
        self.row_totals = problem.word_totals[self.layout.words]
        #: Expected counts: from the last round, and from the shards visited in this one.
        self.earlier = None if start is None else padded(start[self.layout.words])
        self.latest = aligned_zeros((len(self.row_totals), stride))
        self.unvisited = self.row_totals.copy()
        self.n_sweeps = 0

    def open(self, index: int) -> None:
        """Make a shard current, and take its old counts out of the rest as well as can be done."""
        problem = self.problem
        rows = take_rows(
            problem.matrix[index :: self.n_shards] if self.n_shards > 1 else problem.matrix
        )
        if self.earlier is None and not self.latest.any():
            topics, weights = self._random_start(rows)
        else:
            topics, weights = self._fold_in(rows)
        if self.n_shards > 1:
            own = np.bincount(rows.words, rows.counts, len(self.layout.rows))
            self.unvisited -= own[self.layout.words]
        else:
            self.unvisited[:] = 0
        self.shard = Shard(rows, self.layout, self.alpha, self.eta, problem.n_jobs)
        self.shard.seed(topics, weights, *self._word_table())
        self.relaxation, self.figures = RELAXATION, [-math.inf] * 2

    def sweep(self) -> float:
        problem, shard = self.problem, self.shard
        figure = shard.sweep(self.relaxation)
        # A zigzag means that the steps overshoot, as on a few documents with large counts.
        before, last = self.figures
        if before < last and figure < last - (last - before) / 2:
            self.relaxation = max(0.8 * self.relaxation, 0.3)
        self.figures = [last, figure]
        self.n_sweeps += 1
        # The first sweeps only break symmetry, and would teach a flat prior.
        if self.n_sweeps % _LEARN_EVERY == 0 and self.n_sweeps > _LEARN_EVERY:
            if problem.learns_alpha and problem.n_topics > 1:
                shard.learn_alpha()
            if problem.learns_eta and problem.free.start < problem.n_topics:
                shard.learn_eta(problem.free)
            self.alpha, self.eta = shard.alpha, shard.eta
        return figure

    def close(self) -> None:
        self.shard.tally(self.latest)
        del self.shard

    def visit_all(self, n_sweeps: int) -> float:
        """One round of the shards. Returns the sum of the figures of their last sweeps."""
        if self.latest.any():
            self.earlier, self.latest = self.latest, np.zeros_like(self.latest)
            self.unvisited = self.row_totals.copy()
        total = 0.0
        for index in range(self.n_shards):
            self.open(index)
            total += sum([self.sweep() for _ in range(n_sweeps)][-1:])
            self.close()
        return total

    def expected_counts(self) -> Array:
        """In float64, with each word's row adding up to its tokens."""
        shares = self.latest[:, : self.problem.n_topics].astype(np.float64)
        sums = shares.sum(axis=1)
        # A count too small for float32 is shared evenly.
        shares[sums == 0], sums[sums == 0] = 1, self.problem.n_topics
        shares *= (self.row_totals / sums)[:, None]
        counts = np.zeros((len(self.layout.rows), self.problem.n_topics))
        counts[self.layout.words] = shares
        return counts

    def _word_table(self) -> tuple[Array, Array]:
        """The priors and the counts in hand, and the topics' totals in words that have no row.

        Last round's counts stand in for the shards still to come, in proportion word by word.
        """
        problem, words = self.problem, self.layout.words
        table = aligned_zeros(self.latest.shape)
        np.add(self.latest, self.eta, out=table)
        if self.earlier is not None and self.unvisited.any():
            sums = np.maximum(self.earlier.sum(axis=1), 1e-20)
            table += self.earlier * (np.maximum(self.unvisited, 0) / sums).astype("f4")[:, None]
        table[:, problem.seeded] += problem.boosts[words]
        table[:, : problem.free.start] += _IMMOVABLE * problem.fixed[words]
        unused = problem.word_totals == 0
        others = np.full(problem.n_topics, self.eta * np.count_nonzero(unused))
        others[problem.seeded] += problem.boosts[unused].sum(axis=0)
        others[: problem.free.start] += _IMMOVABLE * problem.fixed[unused].sum(axis=0)
        return table, others

    def _fold_in(self, rows: Rows) -> tuple[Array, Array]:
        """The current topics, and each document's weights under them."""
        words, others = self._word_table()
        words = words[:, : len(others)]
        table = Table.of(words / (words.sum(axis=0, dtype=np.float64) + others).astype("f4"))
        rows = rows._replace(words=self.layout.rows[rows.words])
        rule = Rule(self.alpha, maximises=True, tol=0.1, max_iter=20)
        return table.rows, fit_weights(rows, table, rule, self.problem.n_jobs).weights

    def _random_start(self, rows: Rows) -> tuple[Array, Array]:
        """Lean each topic towards the words of one document, which saves about ten sweeps."""
        problem, layout, n_topics = self.problem, self.layout, self.problem.n_topics
        frequencies = (self.row_totals / problem.n_tokens).clip(1e-15)
        # Each topic, as a multiple of the corpus's own word frequencies.
        lifts = aligned_zeros(self.latest.shape)
        lifts[:, :n_topics] = 1
        lengths = rows.lengths()
        candidates = np.flatnonzero(lengths)
        chosen = np.resize(self.rng.permutation(candidates)[:n_topics], n_topics)
        for topic in range(problem.seeded.stop, n_topics if len(candidates) else 0):
            _, words, counts = take_rows(rows, slice(chosen[topic], chosen[topic] + 1))
            at = layout.rows[words[counts > 0]]
            lifts[at, topic] += counts[counts > 0] / lengths[chosen[topic]] / frequencies[at]
        for topic, boosts in enumerate(problem.boosts.T, problem.seeded.start):
            # Lean harder, on the seed words and on the words that share documents with them.
            company = problem.matrix.T @ (problem.matrix @ np.sign(boosts)) + 1e-9 * boosts
            leaning = boosts / boosts.sum() + 4 * company / company.sum()
            lifts[:, topic] += leaning[layout.words] / frequencies
        lifts[:, : problem.free.start] = 2 * problem.fixed[layout.words] / frequencies[:, None]
        lifts[:, : problem.free.start] += 1e-10
        # Noise in the weights parts topics that drew the same document.
        return lifts, padded(1 + self.rng.random((rows.n_documents, n_topics), np.float32))
