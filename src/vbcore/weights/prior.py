"""Chooses the Dirichlet prior of a batch by its evidence."""

import math

import numpy as np

from vbcore.families.dirichlet import LARGEST, SMALLEST
from vbcore.inference.driver import Run
from vbcore.inference.lbfgs import lbfgs
from vbcore.special import dirichlet_expectation
from vbcore.weights.bounds import climb_bounds
from vbcore.weights.problems import VALUE, Array, Problems

_MAX_PASSES = 300


def choose_alpha(
    problems: Problems, method: str, tol: float, max_iter: int, n_jobs: int | None
) -> tuple[Array, Run]:
    """The alpha at which the bounds of a batch have the highest sum, and the search for it."""
    if problems.size < 2:
        raise ValueError(
            'alpha="auto" needs a batch of at least two problems: '
            "the best prior for one problem is a spike at its own weights."
        )
    best, excess = -math.inf, None

    def total_bound(log_alpha: Array) -> tuple[float, Array]:
        nonlocal best, excess
        alpha = np.exp(log_alpha)
        # Starting where the best pass ended keeps each problem in one local optimum.
        start = None if excess is None else alpha + excess
        summary, a = climb_bounds(problems, alpha, method, tol / 10, max_iter, n_jobs, start)
        if (total := summary[:, VALUE].sum()) > best:
            best, excess = total, np.maximum(a - alpha, 0)
        surprise = dirichlet_expectation(a) - dirichlet_expectation(alpha)
        return total, alpha * surprise.sum(axis=0)

    run = lbfgs(
        total_bound,
        np.zeros(problems.n_components),
        tol=max(10 * tol * problems.size, 1e-3),
        max_iter=_MAX_PASSES,
        lower=math.log(SMALLEST),
        upper=math.log(LARGEST),
    )
    return np.clip(np.exp(run.state), SMALLEST, LARGEST), run
