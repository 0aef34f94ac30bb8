"""The collapsed fit (CVB0): weights and topics are both integrated out, to zero order.

If the responsibilities outgrow the working memory, the documents are dealt into shards that take
turns. Each visit finds a shard's responsibilities afresh and sweeps it against the other shards'
counts, so nothing is kept between visits but word tables.
"""

import dataclasses
import math

import numpy as np

from vbcore.inference.driver import Run, settle
from vbcore.models.aspect.counts import Array, Rows, aligned_zeros, padded, stride_for, take_rows
from vbcore.models.aspect.documents import Rule, Table, fit_weights
from vbcore.models.aspect.ledger import Ledger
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
        # Short visits at first, so that no one shard settles the topics alone.
        lengths = np.arange(1, min(max_iter, 10**6) + 1).clip(max=SWEEPS_PER_VISIT)
        lengths = lengths[lengths.cumsum() <= max_iter]
        rounds = map(sweeper.visit_all, lengths)
        # A round starts its responsibilities afresh, and gains about as much as two sweeps.
        run = settle(rounds.__next__, tol=2 * tol, max_iter=len(lengths), verbose=verbose)
        run = dataclasses.replace(run, history=np.repeat(run.history, lengths[: run.n_iter]))
    counts = sweeper.expected_counts()
    return Fit(counts, problem.topics(counts, sweeper.eta), sweeper.alpha, sweeper.eta, run)


def _plan(problem: Problem) -> tuple[int, int]:
    """How many shards the working memory calls for, and how many word tables it has room for."""
    matrix, stride = problem.matrix, stride_for(problem.n_topics)
    # The grid and a copy of the rows; the document table and what seeds it.
    need = matrix.nnz * (2 * stride + 36) + matrix.shape[0] * (16 * stride + 48)
    table = 4 * stride * np.count_nonzero(problem.word_totals)
    room = max(problem.budget - 6 * table, problem.budget / 4)
    if need <= room:
        return 1, 1
    most_tables = max(int(room / 3 // table), 1)
    n_tables = min(math.ceil(2 * need / room), most_tables)
    # Shards are not all the same size.
    n_shards = math.ceil(1.1 * need / (room - (n_tables - 1) * table))
    n_shards = min(n_shards, matrix.shape[0])
    return n_shards, min(n_tables, n_shards)


class _Sweeper:
    def __init__(self, problem: Problem, start: Array | None, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self.alpha, self.eta = problem.alpha, problem.eta or DEFAULT_ETA
        self.n_shards, n_tables = _plan(problem)
        n_entries = problem.matrix.nnz // self.n_shards
        self.layout = WordLayout(problem.word_totals, n_entries, problem.n_topics)
        self.row_totals = problem.word_totals[self.layout.words]
        self.shape = (len(self.row_totals), stride_for(problem.n_topics))
        counts = aligned_zeros(self.shape) if start is None else padded(start[self.layout.words])
        self.ledger = Ledger(self.n_shards, n_tables, counts)
        self.has_topics = start is not None
        self.n_sweeps = 0

    def open(self, index: int) -> None:
        """Make a shard current."""
        problem, layout = self.problem, self.layout
        if self.n_shards == 1:
            rows, own_totals = take_rows(problem.matrix), self.row_totals
        else:
            rows = take_rows(problem.matrix[index :: self.n_shards])
            own_totals = np.bincount(rows.words, rows.counts, len(layout.rows))[layout.words]
        topics, weights = self._fold_in(rows) if self.has_topics else self._random_start(rows)
        self.has_topics = self.has_topics or bool(own_totals.any())
        self.account = self.ledger.withdraw(index, own_totals)
        self.shard = Shard(rows, layout, self.alpha, self.eta, problem.n_jobs)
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
        self.shard.tally(self.account)
        del self.shard

    def visit_all(self, n_sweeps: int) -> float:
        """One round of the shards. Returns the sum of the figures of their last sweeps."""
        total = 0.0
        for index in range(self.n_shards):
            self.open(index)
            figure = 0.0
            for _ in range(n_sweeps):
                figure = self.sweep()
            total += figure
            self.close()
        return total

    def expected_counts(self) -> Array:
        """In float64, with each word's row adding up to its tokens."""
        shares = self.ledger.total()[:, : self.problem.n_topics].astype(np.float64)
        sums = shares.sum(axis=1)
        # A count too small for float32 is shared evenly.
        shares[sums == 0], sums[sums == 0] = 1, self.problem.n_topics
        shares *= (self.row_totals / sums)[:, None]
        counts = np.zeros((len(self.layout.rows), self.problem.n_topics))
        counts[self.layout.words] = shares
        return counts

    def _word_table(self) -> tuple[Array, Array]:
        """The priors and the counts in hand, and the topics' totals in words that have no row."""
        problem, words, table = self.problem, self.layout.words, self.ledger.total()
        table += self.eta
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
        lifts = aligned_zeros(self.shape)
        lifts[:, :n_topics] = 1
        lengths = rows.lengths()
        candidates = np.flatnonzero(lengths)
        chosen = np.resize(self.rng.permutation(candidates)[:n_topics], n_topics)
        for topic in range(problem.free.start, n_topics if len(candidates) else 0):
            _, words, counts = take_rows(rows, slice(chosen[topic], chosen[topic] + 1))
            at = layout.rows[words[counts > 0]]
            lifts[at, topic] += counts[counts > 0] / lengths[chosen[topic]] / frequencies[at]
        lifts[:, : problem.free.start] = 2 * problem.fixed[layout.words] / frequencies[:, None]
        lifts[:, : problem.free.start] += 1e-10
        # Noise in the weights parts topics that drew the same document.
        return lifts, padded(1 + self.rng.random((rows.n_documents, n_topics), np.float32))
