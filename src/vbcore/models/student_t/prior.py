"""Robust units for a table, and the normal-inverse-Wishart prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbcore._validation import check_number
from vbcore.models._table import Table, check_finite
from vbcore.models._wishart import InverseWishart

Array = NDArray[np.float64]

_MAD_TO_SD = 1.4826
_SAMPLE_ROWS = 2000
_WIDEST_RANGE = 1e100


def medians(X: Array, weights: Array) -> Array:
    """Of each column, as if each row were repeated by its weight."""
    if weights.min() == weights.max():
        ordered = np.sort(X, axis=0)
        return ordered[(len(X) - 1) // 2] / 2 + ordered[len(X) // 2] / 2
    order = X.argsort(axis=0)
    below, columns = weights[order].cumsum(axis=0), np.arange(X.shape[1])
    low, high = ((below < below[-1] / 2).sum(axis=0), (below <= below[-1] / 2).sum(axis=0))
    return X[order[low, columns], columns] / 2 + X[order[high, columns], columns] / 2


def standardised(table: Table, names: list[str]) -> Table:
    """The table in units of each column's typical deviation, taken from a sample of the rows."""
    X = table.X
    span = float(X.max()) - float(X.min())
    if not np.isfinite(span):
        check_finite(X, "X")
    sample = table.rows(slice(None, None, len(X) // _SAMPLE_ROWS | 1))
    centre = medians(sample.X, sample.weights)
    scale = _MAD_TO_SD * medians(np.abs(sample.X - centre), sample.weights)
    for j in np.flatnonzero(scale == 0):
        deviations = np.abs(X[:, j] - centre[j])
        if not (moved := deviations > 0).any():
            raise ValueError(f"Column {names[j]!r} of X is constant, so it has no scale to fit.")
        scale[j] = medians(deviations[moved, None], table.weights[moved])[0]
    if not 1e-150 < scale.min() <= scale.max() < 1e150:
        raise ValueError("The scatter of X is too large or too small to square. Rescale it.")
    if span > _WIDEST_RANGE * scale.min():
        is_wild = np.abs(X - centre) > _WIDEST_RANGE * scale
        for row, j in np.argwhere(is_wild)[:1]:
            raise ValueError(
                f"Column {names[j]!r} of X holds {X[row, j]:g}, "
                f"over {_WIDEST_RANGE:g} typical deviations from its median."
            )
    return table.framed(centre, scale)


@dataclass(frozen=True, eq=False)
class Prior:
    """In the table's units: scatter ~ ``wishart``, location ~ N(location, scatter / strength)."""

    wishart: InverseWishart
    location: Array
    strength: float

    @classmethod
    def read(cls, table: Table, *, location: Any, strength: Any, df: Any, scale: Any) -> "Prior":
        """From settings in the data's units. None takes the default."""
        X, (centre, inverse_scale), p = table.X, table.frame, table.width - 1
        median = medians(X, table.weights)
        variances = (_MAD_TO_SD * medians(np.abs(X - median), table.weights)) ** 2
        for j in np.flatnonzero(variances == 0):
            variances[j] = np.cov(X[:, j], aweights=table.weights, ddof=0)
        wishart = InverseWishart.prior(df, scale, InverseWishart(p + 2, np.diag(variances)))
        mean = median if location is None else np.asarray(location, dtype=np.float64)
        if mean.shape not in ((), (p,)) or not np.isfinite(mean).all():
            raise ValueError(f"prior_location must be 1 or {p} finite numbers, not {location!r}.")
        return cls(
            wishart.mapped(np.diag(inverse_scale)),
            (mean - centre) * inverse_scale,
            check_number(strength, "prior_strength", low=1e-100),
        )

    @property
    def moments(self) -> Array:
        """The moments of imaginary rows that pull as this prior does."""
        row = np.append(1.0, self.location)
        moments = self.strength * row[:, None] * row
        moments[1:, 1:] += self.wishart.scale
        return moments
