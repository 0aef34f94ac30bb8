"""Finds whether a plane separates the classes, so that the likelihood has no maximum."""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.linalg import lapack

from vbcore.inference.driver import Run
from vbcore.inference.newton import newton_step
from vbcore.models._table import Table
from vbcore.models.probit.design import Design

Array = NDArray[np.float64]

_SLACK = 1e-9
#: With more coefficients than this, a fit that separates outright is not pared down.
_MOST_TO_PARE = 50


def separating_columns(design: Design, run: Run) -> NDArray[np.intp] | None:
    """The columns of the table that separate the classes, or None if no combination does.

    ``run`` is Newton's method on the likelihood. Rows on the plane itself are allowed.
    """
    if _has_maximum(design, run):
        return None
    table = design.table
    _refuse_wild_values(table)
    rows = np.column_stack([np.ones(len(table.X)), (table.X - table.frame[0]) * table.frame[1]])
    rows = rows[:, design.active] * design.signs[:, None]
    margins = rows @ run.state
    if margins.min() > 0 and len(design.active) > _MOST_TO_PARE:
        return design.active
    # The intercept is nearly free, so that few predictors are named.
    direction = _smallest_direction(rows, margins, np.where(design.active == 0, 1e-3, 1.0))
    if direction is None:
        return None
    return design.active[np.abs(direction) > 1e-7 * np.abs(direction).max()]


def _has_maximum(design: Design, run: Run) -> bool:
    """A quick proof that holds for nearly every ordinary fit.

    Along a separating direction v, each row's curvature is at most its slope times 40 |x'v|,
    and (x'v)^2 <= v'Gv / least weight. So v'Hv <= 3200 gain v'Gv / least weight, where `gain` is
    what Newton's step promises. If H exceeds that in every direction, none separates.
    """
    _, gain = newton_step(run.extra.gradient, run.extra.curvature)
    floor = 3200 * gain / design.table.weights.min() + 1e-10
    return not lapack.dpotrf(run.extra.curvature - floor * design.gram)[1]


def _refuse_wild_values(table: Table) -> None:
    """One huge value hides the rest of its column from the fit, and mimics separation."""
    for j, column in enumerate(table.X.T):
        deviations = np.abs(column - np.median(column))
        if deviations.any() and np.median(deviations[deviations > 0]) * table.frame[1, j] < 1e-8:
            raise ValueError(
                f"Column {j} of X holds {column[deviations.argmax()]:g}, so far from its other "
                "values that their differences are lost. Is it a code for a missing value?"
            )


def _smallest_direction(rows: Array, margins: Array, costs: Array) -> Array | None:
    """The v of least weighted 1-norm with ``rows @ v >= 0``, of mean 1. None if there is none.

    The linear programme starts with the rows nearest the plane and adds those that it violates.
    """
    batch = 10 * rows.shape[1] + 50
    chosen = np.argsort(margins)[:batch]
    mean = rows.mean(axis=0)
    while True:
        result = optimize.linprog(
            np.tile(costs, 2),
            A_ub=np.hstack([-rows[chosen], rows[chosen]]),
            b_ub=np.zeros(len(chosen)),
            A_eq=np.hstack([mean, -mean])[None],
            b_eq=[1.0],
            options={"primal_feasibility_tolerance": _SLACK},
        )
        if not result.success:
            return None
        direction = np.subtract(*np.split(result.x, 2))
        margins = rows @ direction
        margins[chosen] = 0
        violated = np.flatnonzero(margins < -_SLACK)
        if not len(violated):
            return direction
        chosen = np.concatenate([chosen, violated[np.argsort(margins[violated])[:batch]]])
