"""The `pilla_lindsay` and `direct` fits, whose best topics are not a normalised count.

L-BFGS climbs the sum of the documents' bounds, plus eta x sum log(topics). A topic is the square
of its coordinates, normalised, which makes the curvature about the same in every direction.
"""

import numpy as np
from scipy.special import xlogy

from vbcore.inference.lbfgs import lbfgs
from vbcore.models.aspect.counts import Array, pieces
from vbcore.models.aspect.priors import LARGEST_LEARNED, SMALLEST_LEARNED
from vbcore.models.aspect.problem import Fit, Problem
from vbcore.special import dirichlet_expectation
from vbcore.weights.bounds import bound_gradient


def fit_gradient(problem: Problem, start: Fit, max_iter: int, *, method: str) -> Fit:
    objective = _Objective(problem, start, method)
    first = objective.first_point()
    limits = {}
    if objective.learns_alpha:
        lower, upper = np.full((2, len(first)), np.inf) * [[-1], [1]]
        lower[objective.n_roots :] = np.log(SMALLEST_LEARNED) * objective.alpha_unit
        upper[objective.n_roots :] = np.log(LARGEST_LEARNED) * objective.alpha_unit
        limits = {"lower": lower, "upper": upper}
    run = lbfgs(
        objective,
        first,
        tol=problem.tol * problem.n_tokens,
        max_iter=max_iter,
        memory=8,
        rounding=1e-9,
        verbose=problem.verbose,
        label=method,
        **limits,
    )
    topics, alpha = objective.unpack(run.state)
    bound, _, _, sizes = objective.bounds(topics, alpha)
    # Each word's tokens are shared out in proportion to how much each topic gives of it.
    shares = topics * np.maximum(sizes, 1e-300)
    sums = shares.sum(axis=1, keepdims=True)
    counts = problem.word_totals[:, None] * shares / np.where(sums > 0, sums, 1)
    return Fit(counts, topics, alpha, objective.eta, run, bound)


class _Objective:
    def __init__(self, problem: Problem, start: Fit, method: str) -> None:
        self.problem, self.start, self.method = problem, start, method
        self.eta = start.eta if problem.learns_eta else problem.eta
        self.prior = problem.with_prior(np.zeros_like(start.counts), self.eta)[:, problem.free]
        self.n_roots = self.prior.size
        self.learns_alpha = problem.learns_alpha and problem.n_topics > 1
        self.alpha_unit = np.sqrt(problem.matrix.shape[0] * np.minimum(start.alpha, 1)) / 2
        self.pieces = pieces(problem.matrix, 48, 64 * problem.n_topics, problem.budget)
        self.posteriors: Array | None = None

    def first_point(self) -> Array:
        start, free = self.start, self.problem.free
        roots = np.sqrt(start.topics[:, free] * (start.counts[:, free].sum(axis=0) + 1))
        return np.append(roots, np.log(start.alpha) * self.alpha_unit if self.learns_alpha else [])

    def unpack(self, point: Array) -> tuple[Array, Array]:
        squares = point[: self.n_roots].reshape(self.prior.shape) ** 2
        topics = np.hstack([self.problem.fixed, squares / squares.sum(axis=0)])
        if self.learns_alpha:
            return topics, np.exp(point[self.n_roots :] / self.alpha_unit)
        return topics, self.start.alpha

    def bounds(self, topics: Array, alpha: Array) -> tuple[float, Array, Array, Array]:
        """The summed bound, its gradients in the topics and alpha, and the topics' sizes."""
        problem = self.problem
        total, by_topics, by_alpha, sizes = 0.0, np.zeros_like(topics), 0 * alpha, 0 * alpha
        for piece in self.pieces:
            counts = problem.matrix[piece] if len(self.pieces) > 1 else problem.matrix
            options = {"start": self.posteriors, "n_jobs": problem.n_jobs}
            found = bound_gradient(topics, alpha, counts, self.method, **options)  # type: ignore[arg-type]
            posteriors = found.concentration
            if len(self.pieces) == 1:
                self.posteriors = posteriors
            total += float(found.bounds.sum())
            by_topics += found.gradient
            by_alpha += (dirichlet_expectation(posteriors) - dirichlet_expectation(alpha)).sum(0)
            means = posteriors / posteriors.sum(axis=1, keepdims=True)
            sizes += (means * counts.sum(axis=1)[:, None]).sum(axis=0)
        return total, by_topics, by_alpha, sizes

    def __call__(self, point: Array) -> tuple[float, Array]:
        topics, alpha = self.unpack(point)
        total, by_topics, by_alpha, _ = self.bounds(topics, alpha)
        free = self.problem.free
        roots = point[: self.n_roots].reshape(self.prior.shape)
        by_logs = by_topics[:, free] * topics[:, free] + self.prior
        by_logs -= topics[:, free] * by_logs.sum(axis=0)
        by_roots = np.divide(2 * by_logs, roots, np.zeros_like(roots), where=roots != 0)
        by_prior = by_alpha * alpha / self.alpha_unit if self.learns_alpha else []
        return total + xlogy(self.prior, topics[:, free]).sum(), np.append(by_roots, by_prior)
