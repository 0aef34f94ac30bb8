"""Runs a method from its collapsed start, as often as asked."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from vbcore.inference.driver import best_run
from vbcore.models.aspect.collapsed import DEFAULT_ETA, NO_RUN, fit_collapsed
from vbcore.models.aspect.counts import Array
from vbcore.models.aspect.fixed_point import fit_fixed_point
from vbcore.models.aspect.gradient import fit_gradient
from vbcore.models.aspect.guides import with_seeds_held
from vbcore.models.aspect.problem import Fit, Problem

_HELD_TOL = 3e-3


class Start(NamedTuple):
    """What an earlier fit hands on."""

    #: (V, K) expected counts.
    counts: Array
    has_new_seeds: bool


def fit_topics(
    problem: Problem,
    method: str,
    start: Start | None,
    max_iter: int,
    n_init: int,
    random_state: Any,
) -> tuple[Fit, int]:
    """The best fit and its passes."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    rng = np.random.default_rng(random_state)
    fits = (
        _fit_once(problem, method, start, max_iter, rng)
        for _ in range(n_init if start is None else 1)
    )
    return best_run(dataclasses.replace(fit.run, extra=(fit, n)) for fit, n in fits).extra


def _fit_once(
    problem: Problem, method: str, start: Start | None, max_iter: int, rng: np.random.Generator
) -> tuple[Fit, int]:
    if method == "collapsed":
        return _fit_collapsed(problem, start, max_iter, rng)
    if start is None or start.has_new_seeds:
        # From a random start these methods end in much poorer optima.
        rough = dataclasses.replace(problem, tol=max(problem.tol, 1e-4))
        first, n_passes = _fit_collapsed(rough, start, max_iter // 2, rng)
    else:
        eta, n_passes = problem.eta or DEFAULT_ETA, 0
        first = Fit(start.counts, problem.topics(start.counts, eta), problem.alpha, eta, NO_RUN)
    # These methods are chosen for their objective, so they are held to a closer one.
    problem = dataclasses.replace(problem, tol=problem.tol / 10)
    passes_left = max(max_iter - n_passes, 1)
    if method in ("reverse_em", "joint"):
        fit = fit_fixed_point(problem, first, passes_left, joint=method == "joint")
    else:
        fit = fit_gradient(problem, first, passes_left, method=method)
    return fit, n_passes + fit.run.n_iter


def _fit_collapsed(
    problem: Problem, start: Start | None, max_iter: int, rng: np.random.Generator
) -> tuple[Fit, int]:
    """A collapsed fit and its passes. The other topics settle before seeded ones are let go."""
    counts, n_passes = None if start is None else start.counts, 0
    if problem.boosts.size and (start is None or start.has_new_seeds):
        held = dataclasses.replace(with_seeds_held(problem), tol=max(problem.tol, _HELD_TOL))
        first = fit_collapsed(held, counts, max_iter // 2, rng)
        counts, n_passes = first.counts, first.run.n_iter
        problem = dataclasses.replace(problem, alpha=first.alpha)
    fit = fit_collapsed(problem, counts, max_iter - n_passes, rng)
    return fit, n_passes + fit.run.n_iter
