"""The unpenalised maximum of the likelihood. A run's state is its `Point`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse

from vbcore.inference.driver import Run, Step, climb
from vbcore.inference.lbfgs import lbfgs
from vbcore.models.poisson_imaging.ascent import Ascent
from vbcore.models.poisson_imaging.operators import Array
from vbcore.models.poisson_imaging.problem import Point, Problem

#: Up to here Newton's method finishes the job; beyond, L-BFGS-B.
NEWTON_PIXELS = 1024
#: Passes with momentum before either. On a large image they are much the cheapest.
_PASSES_BEFORE_NEWTON, _PASSES_BEFORE_LBFGS = 10, 200
_GUESSES = 12


def maximise(problem: Problem, method: str, **options: Any) -> Run:
    ascent = Ascent(method, problem)
    if method != "auto":
        return follow(ascent, **options)
    opening = _PASSES_BEFORE_NEWTON if is_small(problem) else _PASSES_BEFORE_LBFGS
    briefly: dict[str, Any] = options | {"max_iter": min(opening, options["max_iter"])}
    return finish(problem, follow(ascent, **briefly), **options)


def is_small(problem: Problem) -> bool:
    return problem.n_pixels <= NEWTON_PIXELS and problem.n_pixels * len(problem.counts) <= 2**24


def follow(ascent: Ascent, is_done: Callable[[], bool] = lambda: False, **options: Any) -> Run:
    """Run the iterations until they converge or ``is_done``."""

    def step(_: None) -> Step:
        return Step(ascent.advance(), None, 0.0 if is_done() else None, ascent.points[0])

    run = climb(step, None, accelerate=False, **options)
    return replace(run, state=run.extra, extra=None)


def ending_at(point: Point, problem: Problem, run: Run) -> Run:
    """The run, with its outcome one of its points, valued in full precision."""
    exact = point if point.problem is problem else problem.at(point.image)
    value = exact.log_likelihood
    history = np.where(run.history < min(value, point.log_likelihood), run.history, value)
    history[-1] = value
    return replace(run, state=exact, objective=value, history=history)


def finish(problem: Problem, run: Run, **options: Any) -> Run:
    """Go on from passes with momentum, which are slow to bring a pixel to 0 or back from it."""
    run = ending_at(run.state, problem, run)
    if not problem.total:
        return run
    options["max_iter"] -= run.n_iter
    if not options["max_iter"]:
        return replace(run, converged=False)
    rest = (_newton if is_small(problem) else _quasi_newton)(problem, run.state, **options)
    return replace(rest, history=np.concatenate([run.history, rest.history]))


def curvature(matrix: Any, counts: Array, mean: Array) -> Array:
    """Minus the Hessian of the log likelihood, A' diag(y / mu**2) A, from a sparse A."""
    weights = np.divide(np.sqrt(counts), mean, out=np.zeros_like(mean), where=counts > 0)
    scaled = sparse.diags_array(weights) @ matrix
    if scaled.nnz > math.prod(scaled.shape) / 20:
        scaled = scaled.toarray()
        return scaled.T @ scaled
    return (scaled.T @ scaled).toarray()


def _spread(problem: Problem, image: Array) -> Array:
    """About how far each pixel must move to change the log likelihood by a nat, or 0 if unseen."""
    s = problem.sensitivity
    floor = 1e-3 * problem.total / s.sum() + problem.total_background / s.sum()
    return np.sqrt(np.divide(image + floor, s, out=np.zeros_like(s), where=s > 0))


def _newton(problem: Problem, start: Point, **options: Any) -> Run:
    """Each step maximises the quadratic model over non-negative images."""
    matrix = problem.matrix()
    counts, seen = np.maximum(problem.counts, 0), problem.sensitivity > 0

    def step(point: Point) -> Step:
        unit = _spread(problem, point.image)[seen]
        slope, x = (point.back - problem.sensitivity)[seen] * unit, point.image[seen] / unit
        bend = curvature(matrix, counts, point.mean)[np.ix_(seen, seen)] * np.outer(unit, unit)
        # The ridge settles the directions that the counts leave flat.
        bend[np.diag_indices_from(bend)] += 1e-11 * (1 + bend.diagonal())
        move = _best_move(bend, slope, x)
        promised = slope @ move
        direction = np.zeros(problem.n_pixels)
        direction[seen] = move * unit
        # Newton's model is poor where a mean falls far, and recovers slowly from there.
        change = np.divide(matrix @ direction, point.mean, out=0 * counts, where=counts > 0)
        longest = min(1.0, 0.9 / max(-change.min(), 0.9))
        for length in longest * 0.5 ** np.arange(30):
            trial = problem.at(np.maximum(point.image + length * direction, 0))
            if trial.log_likelihood > point.log_likelihood + 0.01 * length * promised:
                return Step(point.log_likelihood, trial, promised)
        return Step(point.log_likelihood, point)

    return climb(step, start, accelerate=False, **options)


def _best_move(bend: Array, slope: Array, x: Array) -> Array:
    """Maximise ``slope @ move - move @ bend @ move / 2`` subject to ``x + move >= 0``."""
    # Guessing which pixels end at 0 is quick, but may cycle. NNLS settles them one at a time.
    free = (x > 0) | (slope > 0)
    for _ in range(_GUESSES):
        if not free.any():
            break
        move = np.where(free, 0.0, -x)
        factor = linalg.cho_factor(bend[np.ix_(free, free)])
        move[free] = linalg.cho_solve(factor, (slope - bend @ move)[free])
        free, guess = np.where(free, x + move > 0, slope > bend @ move), free
        if np.array_equal(free, guess):
            return move
    root = linalg.cholesky(bend)
    target = root @ x + linalg.solve_triangular(root, slope, trans="T")
    return optimize.nnls(root, target, maxiter=100 * len(x))[0] - x


def _quasi_newton(problem: Problem, start: Point, **options: Any) -> Run:
    unit = _spread(problem, start.image)
    seen = unit > 0
    unseen = np.where(seen, 0.0, start.image)

    def objective(x: Array) -> tuple[float, Array]:
        point = problem.at(x * unit + unseen)
        return point.log_likelihood, (point.back - problem.sensitivity) * unit

    x = np.divide(start.image, unit, out=np.zeros_like(unit), where=seen)
    run = lbfgs(objective, x, lower=0.0, memory=10, **options)
    return replace(run, state=problem.at(run.state * unit + unseen))
