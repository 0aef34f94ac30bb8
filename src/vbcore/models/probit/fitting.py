"""Three ways up the probit likelihood: EM, parameter-expanded EM and Newton's method."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from vbcore.inference.driver import Run, Step, climb
from vbcore.inference.newton import newton, newton_step
from vbcore.models.probit.design import Design

Array = NDArray[np.float64]

# Odd and prime, so that it seldom beats in time with a pattern in the rows.
_THINNING = 17


def fit_newton(design: Design, **options: Any) -> Run:
    """The run's ``extra`` is the expansion at its end."""
    return newton(design.expand, _start(design), is_concave=True, **options)


def _start(design: Design) -> Array:
    """Zero or, for a long table, the fit to a sample, which saves about half the passes."""
    n_rows, n_coefficients = len(design.signs), len(design.active)
    if n_rows < _THINNING * max(300, 30 * n_coefficients):
        return np.zeros(n_coefficients)
    table = design.table.rows(slice(None, None, _THINNING))
    # A column that is rare in the whole may separate the sample; a mild prior holds it back.
    weight = table.weights.mean()
    sample = replace(
        design,
        table=table,
        signs=design.signs[::_THINNING].copy(),
        precision=design.precision / _THINNING + weight / 4,
    )
    # The sample's own error costs far more than this tolerance.
    run = newton(sample.expand, _start(sample), tol=weight * n_coefficients, max_iter=20)
    return run.state + newton_step(run.extra.gradient, run.extra.curvature)[0]


def fit_em(design: Design, *, expanded: bool, **options: Any) -> Run:
    """Regress the expected latent scores on X. The expanded form also fits their variance."""
    inverse = linalg.inv(design.gram + np.diag(design.precision))
    total = design.table.weights.sum()

    def step(beta: Array) -> Step:
        here = design.expand(beta, with_curvature=False)
        change = inverse @ here.gradient
        # The mean squared residual of that regression, penalty included.
        variance = 1 - (beta + change) @ here.gradient / total
        return Step(here.value, (beta + change) / (math.sqrt(variance) if expanded else 1))

    run = climb(step, np.zeros(len(design.active)), accelerate=False, **options)
    return replace(run, extra=design.expand(run.state))
