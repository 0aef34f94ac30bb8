"""The `pilla_lindsay` and `direct` fits, which climb by the gradient in the topics.

L-BFGS climbs the sum of the documents' bounds, plus eta x sum log(topics). A topic is the square
of its coordinates, normalised, which makes the curvature about the same in every direction.
"""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import xlogy

from vbcore.inference.driver import Run
from vbcore.inference.lbfgs import lbfgs
from vbcore.models.aspect.counts import Array, in_pieces, pieces
from vbcore.models.aspect.priors import LARGEST_LEARNED, SMALLEST_LEARNED
from vbcore.models.aspect.problem import Fit, Problem
from vbcore.special import dirichlet_expectation
from vbcore.weights.bounds import BoundGradient, bound_gradient

#: The shifted bound has a kink wherever two topics tie for a word's lowest chance, and its peak
#: lies on many. It is reached through smooth bounds below it.
_SHARPNESSES = (20.0, 200.0, math.inf)
_ROUND = 60


def fit_gradient(problem: Problem, start: Fit, max_iter: int, *, method: str) -> Fit:
    fit = _Search(problem, start, method).run(max_iter)
    # Topics that coincide are a saddle or a cusp, where no slope shows the way out.
    parted = _part_twins(problem, fit) if fit.run.converged else None
    if parted is None:
        return fit
    if fit.run.n_iter == max_iter:
        return dataclasses.replace(fit, run=dataclasses.replace(fit.run, converged=False))
    other = _Search(problem, parted, method).run(max_iter - fit.run.n_iter)
    history = np.maximum.accumulate(np.append(fit.run.history, other.run.history))
    best = other if other.run.objective > fit.run.objective else fit
    return dataclasses.replace(best, run=dataclasses.replace(best.run, history=history))


def _part_twins(problem: Problem, fit: Fit) -> Fit | None:
    """A new start, if some free topic is so like an earlier one that no document can tell."""
    roots = np.sqrt(fit.topics)
    # Roughly the nats by which a document of one topic prefers it to the other.
    contrasts = 4 * (1 - roots.T @ roots) * problem.n_tokens / problem.matrix.shape[0]
    twins = np.flatnonzero(np.triu(contrasts < 1, k=1).any(axis=0))
    twins = twins[twins >= problem.free.start]
    if not len(twins):
        return None
    topics = fit.topics.copy()
    for twin, row in zip(twins, np.argsort(-_oddities(problem), kind="stable"), strict=False):
        document = problem.matrix[[row]].toarray()[0].astype(np.float64)
        topics[:, twin] += document / (document.sum() or 1)
        topics[:, twin] /= topics[:, twin].sum()
    alpha = np.ones(problem.n_topics) if problem.learns_alpha else fit.alpha
    return dataclasses.replace(fit, topics=topics, alpha=alpha)


def _oddities(problem: Problem) -> Array:
    """How many nats each document gains from its own word frequencies over the corpus's."""
    frequencies, parts = problem.word_totals / problem.n_tokens, []
    for rows in in_pieces(problem.matrix):
        terms = xlogy(rows.counts, rows.counts) - xlogy(rows.counts, frequencies[rows.words])
        parts.append(rows._replace(counts=terms).lengths() - xlogy(rows.lengths(), rows.lengths()))
    return np.concatenate(parts)


@dataclasses.dataclass(frozen=True)
class _Visit:
    """A point, and what the documents made of it."""

    value: float
    alpha: Array
    bound: float
    #: Kept only if memory holds every document at once.
    documents: BoundGradient | None


class _Search:
    def __init__(self, problem: Problem, start: Fit, method: str) -> None:
        self.problem, self.start, self.method = problem, start, method
        self.eta = start.eta if problem.learns_eta else problem.eta
        self.prior = problem.with_prior(np.zeros_like(start.counts), self.eta)[:, problem.free]
        self.n_roots = self.prior.size
        self.learns_alpha = problem.learns_alpha and problem.n_topics > 1
        self.alpha_unit = np.sqrt(problem.matrix.shape[0] * np.minimum(start.alpha, 1)) / 2
        self.pieces = pieces(problem.matrix, 48, 64 * problem.n_topics, problem.budget)
        self.tol = problem.tol * problem.n_tokens
        self.document_tol = float(np.clip(self.tol / problem.matrix.shape[0] / 1e4, 1e-10, 1e-6))
        self.sharpness = math.inf
        self.best = _Visit(-math.inf, start.alpha, -math.inf, None)

    def run(self, max_iter: int) -> Fit:
        """Climb in rounds. After each, the documents try a fresh start."""
        history: list[float] = []
        point, has_kinks = self.first_point(), self.method == "pilla_lindsay"
        stages = list(_SHARPNESSES) if has_kinks else [math.inf]
        while stages and len(history) < max_iter:
            passes = max(max_iter - len(history) - 1, 1)
            self.sharpness = stages[0]
            run = lbfgs(
                self.value_and_gradient,
                point,
                # Its estimate of what is left runs low on a surface that is not concave.
                tol=self.tol / 10,
                max_iter=min(passes, _ROUND) if has_kinks else passes,
                memory=8,
                rounding=1e-9,
                verbose=self.problem.verbose,
                label=self.method,
                **self.limits(),
            )
            point, left = run.state, run.gap
            # On a kink the slope never vanishes, so judge by what a whole round gained.
            if run.n_iter < passes:
                left = min(left, 2 * (run.objective - run.history[0]))
            left = max(left, self.refresh(point))
            history = [*history, *run.history, self.best.value][-max_iter:]
            if left <= self.tol:
                del stages[0]
        run = Run(point, self.best.value, not stages, left, np.maximum.accumulate(history))
        topics, alpha = self.unpack(point)
        counts = self.expected_counts(topics, alpha)
        return Fit(counts, topics, alpha, self.eta, run, self.best.bound)

    def first_point(self) -> Array:
        start, free = self.start, self.problem.free
        roots = np.sqrt(start.topics[:, free] * (start.counts[:, free].sum(axis=0) + 1))
        return np.append(roots, np.log(start.alpha) * self.alpha_unit if self.learns_alpha else [])

    def limits(self) -> dict[str, Any]:
        if not self.learns_alpha:
            return {}
        endless = np.full(self.n_roots, np.inf)
        return {
            "lower": np.append(-endless, np.log(SMALLEST_LEARNED) * self.alpha_unit),
            "upper": np.append(endless, np.log(LARGEST_LEARNED) * self.alpha_unit),
        }

    def unpack(self, point: Array) -> tuple[Array, Array]:
        squares = point[: self.n_roots].reshape(self.prior.shape) ** 2
        topics = np.hstack([self.problem.fixed, squares / squares.sum(axis=0)])
        if self.learns_alpha:
            return topics, np.exp(point[self.n_roots :] / self.alpha_unit)
        return topics, self.start.alpha

    def fit_documents(
        self, topics: Array, alpha: Array, afresh: bool = False
    ) -> Iterator[tuple[Any, BoundGradient]]:
        """Each piece's counts and bounds. Starting from the best point keeps to one optimum."""
        matrix, start = self.problem.matrix, None
        if self.best.documents is not None and not afresh:
            kept, old = self.best.documents.concentration, self.best.alpha
            start = np.maximum(kept + (alpha - old), kept * np.minimum(alpha / old, 1))
        fit = partial(
            bound_gradient, start=start, tol=self.document_tol, n_jobs=self.problem.n_jobs
        )
        for piece in self.pieces:
            counts = matrix[piece] if len(self.pieces) > 1 else matrix
            yield counts, fit(topics, alpha, counts, self.method, sharpness=self.sharpness)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        topics, alpha = self.unpack(point)
        bound, by_topics, by_alpha = 0.0, np.zeros_like(topics), np.zeros_like(alpha)
        for _, found in self.fit_documents(topics, alpha):
            bound += float(found.bounds.sum())
            by_topics += found.gradient
            surprise = dirichlet_expectation(found.concentration) - dirichlet_expectation(alpha)
            by_alpha += surprise.sum(axis=0)
        free = self.problem.free
        value = bound + float(xlogy(self.prior, topics[:, free]).sum())
        if value > self.best.value:
            self.best = _Visit(value, alpha, bound, found if len(self.pieces) == 1 else None)
        roots = point[: self.n_roots].reshape(self.prior.shape)
        by_logs = by_topics[:, free] * topics[:, free] + self.prior
        by_logs -= topics[:, free] * by_logs.sum(axis=0)
        by_roots = np.divide(2 * by_logs, roots, np.zeros_like(roots), where=roots != 0)
        by_prior = by_alpha * alpha / self.alpha_unit if self.learns_alpha else []
        return value, np.append(by_roots, by_prior)

    def refresh(self, point: Array) -> float:
        """Give each document the better of its optimum and a fresh one. Returns the gain."""
        best, kept = self.best, self.best.documents
        if kept is None:
            return 0.0
        _, fresh = next(self.fit_documents(*self.unpack(point), afresh=True))
        better = fresh.bounds > kept.bounds
        gain = float((fresh.bounds - kept.bounds)[better].sum())
        kept.bounds[better] = fresh.bounds[better]
        kept.concentration[better] = fresh.concentration[better]
        self.best = _Visit(best.value + gain, best.alpha, best.bound + gain, kept)
        return gain

    def expected_counts(self, topics: Array, alpha: Array) -> Array:
        """The mean responsibilities, which are the direct bound's slopes in the log topics."""
        slopes = np.zeros_like(topics)
        at_rest = partial(bound_gradient, max_iter=1, n_jobs=self.problem.n_jobs)
        for counts, found in self.fit_documents(topics, alpha):
            slopes += at_rest(topics, alpha, counts, "direct", start=found.concentration).gradient
        shares = topics * slopes
        sums = shares.sum(axis=1, keepdims=True)
        return self.problem.word_totals[:, None] * shares / np.where(sums > 0, sums, 1)
