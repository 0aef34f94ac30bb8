"""Runs a method from its collapsed start, as often as asked."""

import dataclasses
from typing import Any

import numpy as np

from vbcore.inference.driver import best_run
from vbcore.models.aspect.collapsed import DEFAULT_ETA, NO_RUN, fit_collapsed
from vbcore.models.aspect.counts import Array
from vbcore.models.aspect.fixed_point import fit_fixed_point
from vbcore.models.aspect.gradient import fit_gradient
from vbcore.models.aspect.problem import Fit, Problem


def fit_topics(
    problem: Problem,
    method: str,
    start: Array | None,
    max_iter: int,
    n_init: int,
    random_state: Any,
) -> tuple[Fit, int]:
    """The best fit and its passes. ``start`` is the (V, K) expected counts of an earlier fit."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    rng = np.random.default_rng(random_state)
    fits = (
        _fit_once(problem, method, start, max_iter, rng)
        for _ in range(n_init if start is None else 1)
    )
    return best_run(dataclasses.replace(fit.run, extra=(fit, n)) for fit, n in fits).extra


def _fit_once(
    problem: Problem, method: str, start: Array | None, max_iter: int, rng: np.random.Generator
) -> tuple[Fit, int]:
    if method == "collapsed":
        fit = fit_collapsed(problem, start, max_iter, rng)
        return fit, fit.run.n_iter
    if start is None:
        # From a random start these methods end in much poorer optima.
        rough = dataclasses.replace(problem, tol=max(problem.tol, 1e-4))
        first = fit_collapsed(rough, None, max_iter // 2, rng)
    else:
        eta = problem.eta or DEFAULT_ETA
        first = Fit(start, problem.topics(start, eta), problem.alpha, eta, NO_RUN)
    # These methods are chosen for their objective, so they are held to a closer one.
    problem = dataclasses.replace(problem, tol=problem.tol / 10)
    passes_left = max(max_iter - first.run.n_iter, 1)
    if method in ("reverse_em", "joint"):
        fit = fit_fixed_point(problem, first, passes_left, joint=method == "joint")
    else:
        fit = fit_gradient(problem, first, passes_left, method=method)
    return fit, first.run.n_iter + fit.run.n_iter
