"""The `reverse_em` and `joint` fits: fit every document's weights, then count the topics afresh.

The state holds square roots of counts. They keep any jump legal, and weigh its coordinates about
as the likelihood does.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from vbcore import _kernels
from vbcore._blocks import map_blocks, thread_count
from vbcore.families.dirichlet import fit_dirichlet
from vbcore.inference.driver import Step, climb
from vbcore.models.aspect.counts import (
    Array,
    Rows,
    count_empty,
    in_pieces,
    padded,
    pieces,
    stride_for,
    take_rows,
)
from vbcore.models.aspect.documents import NO_PRIOR, Rule, Table, Weights, fit_weights
from vbcore.models.aspect.priors import LARGEST_LEARNED, SMALLEST_LEARNED
from vbcore.models.aspect.problem import Fit, Problem
from vbcore.special import digamma, dirichlet_expectation


class _State(NamedTuple):
    root_counts: Array
    log_alpha: Array
    #: Empty if eta is not learned.
    log_eta: Array
    #: The documents' expected counts. Empty if memory does not hold them.
    root_documents: Array


def fit_fixed_point(problem: Problem, start: Fit, max_iter: int, *, joint: bool) -> Fit:
    stepper = _Stepper(problem, start, joint)
    run = climb(
        stepper.step,
        stepper.first_state(),
        tol=problem.tol * problem.n_tokens,
        max_iter=max_iter,
        noise=stepper.noise(),
        rounding=1e-5,
        verbose=problem.verbose,
        label="joint" if joint else "reverse_em",
    )
    counts, alpha, eta = stepper.unpack(run.state)
    # The figure that users see is found again in float64, at the parameters that they get.
    final = stepper.step(run.state, np.float64)
    if joint or eta == 0:
        # Only the topics matter here, and these counts add up to the tokens.
        return Fit(
            final.state.root_counts**2, problem.topics(counts, eta), alpha, eta, run, final.extra
        )
    return Fit(counts, problem.topics(counts, eta), alpha, eta, run, final.extra)


class _Stepper:
    def __init__(self, problem: Problem, start: Fit, joint: bool) -> None:
        self.problem, self.start, self.joint = problem, start, joint
        matrix, stride = problem.matrix, stride_for(problem.n_topics)
        # The driver holds about ten states at once.
        self.keeps_documents = matrix.shape[0] * stride * 64 + matrix.nnz * 12 <= problem.budget
        self.pieces = [slice(None)]
        if not self.keeps_documents:
            self.pieces = pieces(matrix, 12, 48 * stride, problem.budget)
        self.learns_alpha = problem.learns_alpha and not joint and problem.n_topics > 1
        # With seed words the prior is not symmetric, so eta stays as the start left it.
        self.learns_eta = (
            problem.learns_eta
            and not joint
            and problem.seeded.stop == problem.free.start < problem.n_topics
        )
        counts = (rows.counts for rows in in_pieces(matrix))
        self.has_tiny_counts = any(((part > 0) & (part < 0.1)).any() for part in counts)
        self.n_used = matrix.shape[0] - count_empty(matrix)

    def noise(self) -> float:
        """How far the objective may fall with nothing amiss."""
        problem, (n_documents, n_words) = self.problem, self.problem.matrix.shape
        priors = n_documents * self.start.alpha.sum() + n_words * problem.n_topics * self.start.eta
        # Documents that start afresh may settle in another optimum, slightly lower.
        return (1e-5 if self.keeps_documents else 1e-2) * problem.n_tokens + 1e-13 * priors

    def _precision(self, alpha: Array) -> Any:
        """Float32 serves unless a count or prior is tiny, or the prior dwarfs a document."""
        least_length = 10 + len(alpha) / 4 + 4 * alpha.sum()
        is_ample = (
            self.problem.n_tokens >= least_length * self.problem.matrix.shape[0]
            and not self.has_tiny_counts
            and alpha.min() >= SMALLEST_LEARNED / 2
        )
        return np.float32 if is_ample else np.float64

    def first_state(self) -> _State:
        start, documents = self.start, np.empty(0)
        if self.keeps_documents:
            rule = Rule(start.alpha, maximises=True, tol=0.1)
            rows = take_rows(self.problem.matrix)
            fit = fit_weights(rows, Table.of(start.topics), rule, self.problem.n_jobs)
            documents = _root_counts(fit, start.alpha)
        log_eta = np.log([start.eta] if self.learns_eta else [])
        counts = start.counts
        if self.problem.eta == 0:
            # With no prior, a count that starts at 0 could never grow.
            counts = counts + 1e-3 / len(start.alpha) * self.problem.word_totals[:, None]
        return _State(np.sqrt(counts), np.log(start.alpha), log_eta, documents)

    def unpack(self, state: _State) -> tuple[Array, Array, float]:
        problem = self.problem
        alpha = np.exp(state.log_alpha) if self.learns_alpha else self.start.alpha
        eta = self.start.eta if problem.learns_eta else problem.eta
        if self.learns_eta:
            eta = float(np.exp(state.log_eta[0]))
        return state.root_counts**2, alpha, eta

    def step(self, state: _State, dtype: Any = None) -> Step:
        """One pass. Its ``extra`` is the bound, or the likelihood without the topics' prior."""
        problem = self.problem
        counts, alpha, eta = self.unpack(state)
        dtype = dtype or self._precision(alpha)
        table, prior_term = self._table(counts, eta, dtype)
        prior = np.full(len(alpha), NO_PRIOR) if self.joint else alpha
        rule = Rule(prior, self.joint, tol=1e-3, max_iter=8 if self.keeps_documents else 200)
        used = problem.word_totals > 0
        total = float((problem.word_totals[used] * table.log_peaks[used]).sum())
        expected = np.zeros(table.rows.shape)
        log_weights, documents = np.zeros(len(alpha)), state.root_documents
        for piece in self.pieces:
            rows = take_rows(problem.matrix, piece)
            warm = padded(documents**2 + prior, dtype) if self.keeps_documents else None
            fit = fit_weights(rows, table, rule, problem.n_jobs, warm)
            total += float(fit.objectives.sum())
            add_expected_counts(rows, table, fit, expected, problem)
            if self.keeps_documents:
                documents = _root_counts(fit, prior)
            if self.learns_alpha:
                posteriors = fit.posteriors[rows.lengths() > 0, : len(alpha)]
                log_weights += dirichlet_expectation(posteriors.astype(np.float64)).sum(axis=0)

        counts, log_eta = expected[:, : len(alpha)], state.log_eta
        if self.learns_alpha:
            alpha = _fit_prior(log_weights / self.n_used, alpha, symmetric=False)
        if self.learns_eta:
            log_topics = dirichlet_expectation((counts[:, problem.free] + eta).T).mean(axis=0)
            log_eta = np.log(_fit_prior(log_topics, eta, symmetric=True)[:1])
        after = _State(np.sqrt(counts), np.log(alpha), log_eta, documents)
        is_point = self.joint or eta == 0
        return Step(total + prior_term, after, extra=total if is_point else total + prior_term)

    def _table(self, counts: Array, eta: float, dtype: Any) -> tuple[Table, float]:
        """The topics as documents see them, and what their prior adds to the objective."""
        problem, free = self.problem, self.problem.free
        prior = problem.with_prior(np.zeros_like(counts), eta)[:, free]
        if self.joint or eta == 0:
            topics = problem.topics(counts, eta)
            return Table.of(topics, dtype), float(xlogy(prior, topics[:, free]).sum())
        posterior = prior + counts[:, free]
        logs = np.empty_like(counts)
        logs[:, free] = digamma(posterior) - digamma(posterior.sum(axis=0))
        with np.errstate(divide="ignore"):
            logs[:, : free.start] = np.log(problem.fixed)
        divergence = (counts[:, free] * logs[:, free]).sum() + _log_beta(prior)
        divergence -= _log_beta(posterior)
        # Rescale inside the exponent, where nothing has underflowed yet.
        peaks = logs.max(axis=1).clip(min=-1e300)
        table = Table.of(np.exp(logs - peaks[:, None]), dtype)
        return Table(table.rows, table.log_peaks + peaks), -float(divergence)


def add_expected_counts(
    rows: Rows, table: Table, fit: Weights, expected: Array, problem: Problem
) -> None:
    """The topic update. Each thread takes a range of words, of about equal weight."""
    is_small = len(rows.words) * expected.shape[1] < 1e6
    n_ranges = 1 if is_small else thread_count(problem.n_jobs)
    shares = np.linspace(0, problem.n_tokens, n_ranges + 1)[1:-1]
    edges = [0, *np.searchsorted(problem.word_totals.cumsum(), shares), len(expected)]
    tables = (table.rows, fit.weights, fit.posteriors, expected)
    map_blocks(
        lambda words: _kernels.topics.add_expected_counts(*rows, *tables, *words),
        list(itertools.pairwise(edges)),
        problem.n_jobs,
    )


def _root_counts(fit: Weights, alpha: Array) -> Array:
    counts = fit.posteriors[:, : len(alpha)] - alpha.astype(fit.posteriors.dtype)
    return np.sqrt(np.maximum(counts, 0))


def _fit_prior(mean_log: Array, start: Array | float, symmetric: bool) -> Array:
    """The best prior within the limits, or near it, and never a worse one than ``start``."""
    first = np.full(len(mean_log), start)
    best = fit_dirichlet(np.minimum(mean_log, 0), first, symmetric=symmetric).alpha
    step = np.clip(best, SMALLEST_LEARNED, LARGEST_LEARNED) - first

    def objective(prior: Array) -> float:
        return float((prior * mean_log).sum() - _log_beta(prior))

    trials = (first + step / 2**halvings for halvings in range(10))
    return next((trial for trial in trials if objective(trial) >= objective(first)), first)


def _log_beta(columns: Array) -> float:
    values = np.ascontiguousarray(columns).reshape(-1)
    logs = np.empty_like(values)
    _kernels.special.apply("lgamma", values, logs)
    return float(logs.sum() - gammaln(columns.sum(axis=0)).sum())
