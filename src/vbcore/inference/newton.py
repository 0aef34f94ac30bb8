"""Newton's method with step halving, counted in passes and stopped on the remaining gain."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from vbcore._validation import check_number
from vbcore.inference.driver import Run, finite_objective
from vbcore.inference.progress import Progress

Array = NDArray[np.float64]


class Quadratic(NamedTuple):
    """An objective near a point."""

    value: float
    gradient: Array
    #: Minus the Hessian, or something near it.
    curvature: Array
    extra: Any = None


def newton(
    expand: Callable[[Any], Quadratic],
    start: Any,
    *,
    tol: float,
    max_iter: int,
    move: Callable[[Any, Array], Any] = np.add,
    longest: float = math.inf,
    rounding: float = 1e-12,
    is_concave: bool = False,
    verbose: bool = False,
    label: str = "Newton",
) -> Run:
    """Maximise until a step promises at most ``tol``. Each call of ``expand`` is one pass.

    ``move(state, step)`` gives the next state, so the coordinates may be local ones. No entry of
    a step exceeds ``longest``. The run's ``extra`` is the :class:`Quadratic` at its state.

    If ``is_concave`` says that the curvature is exact and positive, a last step whose gain is
    within ``rounding * |value|`` is taken on trust, and ``extra`` dates from just before it.
    """
    tol = check_number(tol, "tol")
    with Progress(max_iter, verbose, label) as progress:
        state, here = start, expand(start)
        progress.record(finite_objective(here.value, label, 1))
        step, gap = newton_step(here.gradient, here.curvature)
        while gap > tol and progress.passes_left:
            noise = rounding * max(abs(here.value), 1.0)
            if is_concave and gap <= noise:
                progress.history[-1] += gap
                state, gap = move(state, step), 0.0
                break
            if (length := np.abs(step).max()) > longest:
                step = step * (longest / length)
            with np.errstate(all="ignore"):
                there = expand(trial := move(state, step))
            is_better = there.value > here.value
            if is_better:
                state, here = trial, there
                step, gap = newton_step(here.gradient, here.curvature)
            progress.record(here.value)
            if not is_better:
                if step @ here.gradient <= noise:
                    gap = 0.0 if gap <= noise else gap
                    break
                step = step / 2
    return Run(
        state, float(progress.history[-1]), gap <= tol, gap, np.array(progress.history), here
    )


def newton_step(gradient: Array, curvature: Array) -> tuple[Array, float]:
    """An uphill step and the gain that it promises, even where the objective is not concave."""
    if not len(gradient):
        return gradient, 0.0
    _, step, failed = lapack.dposv(curvature, gradient)
    if failed:
        values, vectors = np.linalg.eigh(curvature)
        sizes = np.maximum(np.abs(values), max(1e-12 * np.abs(values).max(), 1e-300))
        step = vectors @ (gradient @ vectors / sizes)
    return step, float(step @ gradient) / 2
