"""Tells from the counts whether light enters the frame from outside."""

import numpy as np

from vbcore.models.poisson_imaging.ascent import Ascent
from vbcore.models.poisson_imaging.operators import Array
from vbcore.models.poisson_imaging.problem import Problem

#: Standard errors by which the rim must outshine a fit with dark edges.
_SIGNIFICANCE = 4.0


def light_enters(dark: Problem, opened: Problem) -> bool:
    """Whether the rim is nearer to a smooth fit with open edges than to one with dark edges.

    Blur carries light out of the frame, so the rim is dim unless as much comes in.
    """
    rim = np.flatnonzero((dark.row_sums < (1 - 1e-6) * opened.row_sums.max()) & dark.observed)
    weights = np.square(1 - dark.row_sums[rim] / opened.row_sums[rim])
    if_dark, if_open = (weights * _smooth_residual(problem, rim) for problem in (dark, opened))
    excess = if_dark.sum()
    return bool(excess > max(-if_open.sum(), _SIGNIFICANCE * np.linalg.norm(if_open)))


def _smooth_residual(problem: Problem, bins: Array) -> Array:
    """After one EM step from a flat image."""
    ascent = Ascent("auto", problem)
    ascent.advance()
    ascent.advance()
    return problem.counts[bins] - ascent.points[0].mean[bins]
