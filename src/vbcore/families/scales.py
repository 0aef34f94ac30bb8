"""The location and scale of each column, which make floors and priors follow the data's units."""

from typing import Any, NamedTuple

import numpy as np

from vbcore import _kernels
from vbcore.families.terms import Array

#: Quantiles come from this many evenly spaced rows, plus each column's extremes.
_MOST_ROWS = 10_000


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
    out = np.full((2, X.shape[1]), np.nan)
    _kernels.mixture.widen_range(np.ascontiguousarray(X), out)
    return out


def column_scales(X: Array, weights: Array) -> Scales:
    """Scales that repeating a row changes just as its weight does. NaN is left out."""
    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    extremes = column_range(X)
    if np.isnan(extremes[0]).any():
        raise ValueError(f"Column {np.argmax(np.isnan(extremes[0]))} has no values, only NaN.")
    ordered = np.concatenate([X[:: -(-len(X) // _MOST_ROWS)], extremes]).T.copy()
    ordered.sort()
    centre, spread, resolution = np.array([_local_scales(column) for column in ordered]).T

    count: Any = weights.sum()
    gap = X - centre
    if np.isnan(gap.min()):
        count, gap = weights @ ~np.isnan(gap), np.nan_to_num(gap, copy=False)
    shift = weights @ gap / count
    variance = weights @ np.square(gap, out=gap) / count - shift**2
    sd = np.where(resolution > 0, np.sqrt(np.maximum(variance, 0)), 1.0)
    if sd.min() < 1e-140:
        raise ValueError(f"Column {np.argmin(sd)} varies by less than 1e-140. Rescale it.")
    return Scales(centre + shift, centre, sd, np.minimum(spread, sd), resolution)


def _local_scales(ordered: Array) -> tuple[float, float, float]:
    values = np.concatenate((ordered[:1], ordered[1:][ordered[1:] > ordered[:-1]]))
    if len(values) == 1:
        return values[0], 1.0, 0.0
    # The median width of the windows that hold a 32nd of the distinct values.
    step = max(len(values) // 32, 1)
    widths = values[step:] - values[:-step]
    widths.partition(middle := len(widths) // 2)
    spread = widths[middle] * len(values) / step / 3
    return values[len(values) // 2], spread, (values[1:] - values[:-1]).min()
