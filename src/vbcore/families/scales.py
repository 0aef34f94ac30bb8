"""The location and scale of each column, which make floors and priors follow the data's units."""

from typing import NamedTuple

import numpy as np

from vbcore import _kernels
from vbcore.families.terms import Array

#: Quantiles come from this many evenly spaced rows, plus each column's extremes.
_MOST_ROWS = 10_000
#: A direction whose variance is below this, in units of the spreads, has none but rounding.
_FLAT = 1e-10


class Scales(NamedTuple):
    mean: Array
    #: A middle value, which outliers do not move.
    centre: Array
    #: The standard deviation, or 1 for a constant column.
    sd: Array
    #: The width of the regions where values lie. Unlike sd, it ignores outliers and the space
    #: between distant clusters. For normal data the two are about equal.
    spread: Array
    #: The smallest gap between two values, or 0 for a constant column.
    resolution: Array

    def pooled(self, per_column: Array) -> float:
        """The mean of a figure over the columns that vary."""
        varies = self.resolution > 0
        return float(per_column[varies].mean()) if varies.any() else 1.0


def column_range(X: Array) -> Array:
    """The least and the greatest value of each column, as two rows. NaN is left out."""
    return _kernels.moments.column_range(np.ascontiguousarray(X))


def column_scales(X: Array, weights: Array) -> Scales:
    """Scales that repeating a row changes just as its weight does. NaN is left out."""
    if np.count_nonzero(weights) < len(weights):
        X, weights = X[weights > 0], weights[weights > 0]
    X = np.ascontiguousarray(X)
    count, mean, scatter = (x[0] for x in _kernels.moments.moments(X, weights[:, None], False))
    if np.count_nonzero(count) < len(count):
        raise ValueError(f"Column {count.argmin()} has no values, only NaN.")
    ordered = np.concatenate([X[:: -(-len(X) // _MOST_ROWS)], column_range(X)]).T.copy()
    ordered.sort()
    centre, spread, resolution = _kernels.moments.local_scales(ordered)
    sd = np.sqrt(scatter / count) + (resolution == 0)
    if sd.min() < 1e-140:
        raise ValueError(f"Column {np.argmin(sd)} varies by less than 1e-140. Rescale it.")
    return Scales(mean, centre, sd, np.minimum(spread, sd), resolution)


class Slimness(NamedTuple):
    #: The identity, shrunk to the data's variance in each direction where that is surely less.
    shape: Array
    #: Some columns between which there is an exact linear relation, if there are any.
    dependent: list[int]


def slimness(covariance: Array, X: Array, weights: Array) -> Slimness:
    """Where the ``covariance`` of X, in units of the columns' spreads, is below the identity."""
    variances, directions = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 0) + 1e-15 * variances[-1]
    widths = np.ones(len(variances))
    dependent: list[int] = []
    missing = np.isnan(X) if np.isnan(X.min()) else X[:0] > 0
    for at in np.flatnonzero(variances < 1):
        loadings = abs(directions[:, at])
        (columns,) = np.nonzero(
            loadings > min(0.1, max(variances[at] ** 0.5, 1e-4)) * loadings.max()
        )
        n_rows = weights @ ~missing[:, columns].any(1) if len(missing) else weights.sum()
        if n_rows <= len(columns) + 2:
            continue
        if variances[at] > _FLAT:
            # Chance alone lowers the least variance by this factor (Marchenko and Pastur 1967).
            widths[at] = min(variances[at] / (1 - np.sqrt(len(columns) / n_rows)) ** 2, 1)
        elif not dependent and len(columns) > 1:
            dependent = columns.tolist()
    shrunk = (directions * np.sqrt(1 - widths))[:, widths < 1]
    return Slimness(np.eye(len(widths)) - shrunk @ shrunk.T, dependent)
