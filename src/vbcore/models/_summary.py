"""The table of coefficients that the regression models print."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from vbcore._validation import check_number
from vbcore.models._table import fitted_names

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Coefficients with normal-theory tests and intervals. Printing it shows the table.

    Attributes
    ----------
    names : list of str
    estimates, std_errors, z, p_values : ndarray of shape (n_coefficients,)
    intervals : ndarray of shape (n_coefficients, 2)
    level : float
        The coverage of the intervals.
    heading, notes : list of str
        The lines above and below the table.
    """

    names: list[str]
    estimates: Array
    std_errors: Array
    level: float
    heading: list[str]
    notes: list[str]

    def __post_init__(self) -> None:
        check_number(self.level, "level", high=1.0)

    @property
    def z(self) -> Array:
        return self.estimates / self.std_errors

    @property
    def p_values(self) -> Array:
        return 2 * special.ndtr(-np.abs(self.z))

    @property
    def intervals(self) -> Array:
        reach = special.ndtri((1 + self.level) / 2) * self.std_errors
        return np.column_stack([self.estimates - reach, self.estimates + reach])

    def __repr__(self) -> str:
        ends = (f"{50 * (1 + side * self.level):g}%" for side in (-1, 1))
        cells = [["", "estimate", "std error", "z", "p", *ends]]
        columns = self.estimates, self.std_errors, self.z, self.p_values, *self.intervals.T
        styles = (".6g", ".5g", ".2f", ".3g", ".5g", ".5g")
        for name, *row in zip(self.names, *columns, strict=True):
            cells.append([name, *map(format, row, styles)])
        return "\n".join([*self.heading, "", *aligned(cells), "", *self.notes]).rstrip()


def coefficient_summary(
    model: Any, level: float, heading: list[str], notes: dict[str, bool]
) -> Summary:
    """The summary of a fitted regression. Each of ``notes`` is shown if it applies."""
    notes = {
        **notes,
        "The fit did not reach a maximum of the likelihood.": not model.converged_,
        "Columns with no standard error are collinear with others.": model.collinear_.any(),
    }
    first = int(not model.fit_intercept)
    return Summary(
        ["intercept", *fitted_names(model)][first:],
        np.append(model.intercept_, model.coef_)[first:],
        np.append(model.intercept_std_error_, model.coef_std_error_)[first:],
        level,
        heading,
        [note for note, applies in notes.items() if applies],
    )


def aligned(cells: list[list[str]]) -> list[str]:
    """Lines of a table whose first column is text and whose others are numbers."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in cells
    ]
