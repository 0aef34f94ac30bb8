"""The three lower bounds over a batch, and their gradient in L."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vbcore import _kernels
from vbcore._blocks import sum_blocks
from vbcore._validation import check_choice
from vbcore.weights.problems import (
    CONVERGED,
    VALUE,
    Array,
    Problems,
    read_alpha,
    read_problems,
)
from vbcore.weights.rules import lattice_rules

#: Loosest first. Each rung starts from the answer of the one before.
BOUNDS = ("reverse_em", "pilla_lindsay", "direct")
_NS_PER_ENTRY = {"reverse_em": 4.0, "pilla_lindsay": 12.0, "direct": 100.0}
_NS_PER_PROBLEM = 300.0


def climb_bounds(
    problems: Problems,
    alpha: Array,
    method: str,
    tol: float,
    max_iter: int,
    n_jobs: int | None,
    start: Array | None = None,
) -> tuple[Array, Array]:
    """Each problem's summary and Dirichlet. A ``start`` takes the place of the lower rungs."""
    blocks = problems.blocks(_NS_PER_ENTRY[method], _NS_PER_PROBLEM)
    settings = (alpha, BOUNDS.index(method), lattice_rules(), tol, max_iter, start, None)
    return problems.solve(_kernels.weights_bounds.climb, blocks, n_jobs, *settings)


class BoundGradient(NamedTuple):
    """The bounds of a batch that shares one L."""

    #: One a problem.
    bounds: Array
    #: Of the sum of the bounds, in the shape of L.
    gradient: Array
    #: Each problem's Dirichlet, of shape (B, K).
    concentration: Array
    converged: NDArray[np.bool_]


def bound_gradient(
    L: Array,
    alpha: ArrayLike,
    counts: Any,
    method: str,
    *,
    start: Array | None = None,
    sharpness: float = math.inf,
    tol: float = 1e-8,
    max_iter: int = 10_000,
    n_jobs: int | None = None,
) -> BoundGradient:
    """Maximise each document's bound, and differentiate their sum in ``L``, of shape (V, K).

    ``counts`` is (B, V), dense or sparse. The Dirichlets are at their optimum, so the gradient
    holds them fixed. ``start`` is an earlier ``concentration``. Where a row of L has several
    minima, the shifted bound has a kink, and their one-sided derivatives are averaged. A finite
    ``sharpness`` p shifts by ``sum(row ** -p) ** (-1 / p)`` instead: a smooth, lower bound.
    """
    check_choice(method, "method", BOUNDS)
    problems = read_problems(L, counts, False).dense()
    prior = read_alpha(alpha, problems.n_components)
    summary, concentration = problems.outputs()
    if start is not None:
        start = np.ascontiguousarray(start, dtype=np.float64)
        if start.shape != concentration.shape or not ((start > 0) & (start < np.inf)).all():
            raise ValueError(f"start must hold positive numbers in shape {concentration.shape}.")
    settings = (prior, BOUNDS.index(method), lattice_rules(), tol, max_iter, start)

    def work(block: slice) -> Array:
        gradient = np.zeros(problems.table.shape)
        kernel = _kernels.weights_bounds.climb
        outputs = (summary, concentration)
        kernel(problems, block.start, block.stop, *outputs, *settings, gradient, sharpness)
        return gradient

    # Each block clears and adds a whole table, so a large table calls for longer blocks.
    stretch = min(1 + problems.table.size / 50_000, 100)
    blocks = problems.blocks(_NS_PER_ENTRY[method] / stretch, _NS_PER_PROBLEM / stretch)
    gradient = sum_blocks(work, blocks or [slice(0, 0)], n_jobs)
    return BoundGradient(summary[:, VALUE], gradient, concentration, summary[:, CONVERGED] > 0)
