"""Log densities in the form that the kernels take, for K components at once.

A term holds coefficients. `bind` joins it to a block of rows, and `statistics` reads the sums
that a pass leaves. Sums add over blocks.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vbcore import _kernels
from vbcore.families.normal_priors import LOG_2PI, outer

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Statistics:
    """Sufficient statistics of a `LinearFamily`. Those of two sets of rows add with ``+``.

    Attributes
    ----------
    total : ndarray
        The weighted sum of each statistic.
    count : ndarray
        The weight of the rows in which it was not missing.
    """

    total: Array
    count: Array

    def __add__(self, other: Self) -> "Statistics":
        return Statistics(self.total + other.total, self.count + other.count)


@dataclass(frozen=True, eq=False)
class Moments:
    """Sufficient statistics of a `Gaussian`. Those of two sets of rows add with ``+``.

    They are centred, so that data far from 0 lose no accuracy.

    Attributes
    ----------
    count : ndarray of shape (..., d) or, for a full covariance, (..., 1)
        The weight of the rows.
    mean : ndarray of shape (..., d)
    scatter : ndarray of shape (..., d) or (..., d, d)
        The weighted sum of squares, or of products, about the mean.
    """

    count: Array
    mean: Array
    scatter: Array

    def scatter_about(self, origin: Any) -> Array:
        gap = self.mean - origin
        square = np.multiply if self.scatter.ndim == gap.ndim else outer
        return self.scatter + square(self.count * gap, gap)

    def __add__(self, other: Self) -> "Moments":
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * (other.count / np.maximum(count, 1e-300))
        return Moments(count, mean, self.scatter_about(mean) + other.scatter_about(mean))


class Rows(NamedTuple):
    """Checked rows as a kernel reads them: C-ordered float64, or CSR. NaN marks a missing value."""

    values: Any
    has_missing: bool

    @classmethod
    def of(cls, values: Any) -> Self:
        if isinstance(values, np.ndarray):
            values = stored = np.ascontiguousarray(values, dtype=np.float64)
        else:
            stored = values.data
        return cls(values, bool(stored.size and np.isnan(stored.min())))


def _observed(counts: Array, missing: Array) -> Array:
    observed = counts[:, None] - missing
    return np.where(observed > 1e-12 * missing, observed, 0.0)


class LinearTerm:
    """``sum_j slopes[k, j] x[j] + constants[k, j]``, over the columns that are not missing."""

    def __init__(self, slopes: Array, constants: Array) -> None:
        self.slopes, self.constants = map(np.ascontiguousarray, (slopes, constants))
        self.offsets = constants.sum(1)

    @property
    def width(self) -> int:
        return self.slopes.shape[1]

    @functools.cached_property
    def _transposed(self) -> Array:
        n_components, width = self.slopes.shape
        both = np.zeros((2, width, -(-n_components // 4) * 4))
        both[0, :, :n_components], both[1, :, :n_components] = self.slopes.T, self.constants.T
        return both

    def bind(self, rows: Rows, block: slice) -> tuple[Any, Array]:
        n_components, values = len(self.slopes), rows.values
        if isinstance(values, np.ndarray):
            sums = np.zeros((n_components, 2 * self.width))
            parts = values[block], rows.has_missing, self.slopes, self.constants
            return _kernels.mixture.Linear(*parts, sums), sums
        slopes, constants = self._transposed
        sums = np.zeros(((1 + rows.has_missing) * self.width, slopes.shape[1]))
        starts = values.indptr[block.start : block.stop + 1].astype(np.longlong)
        entries = slice(starts[0], starts[-1])
        columns = values.indices[entries].astype(np.intc, copy=False)
        csr = values.data[entries], columns, starts - starts[0]
        return _kernels.mixture.Sparse(*csr, n_components, slopes, constants, sums), sums

    def statistics(self, rows: Rows, sums: Array, counts: Array) -> Statistics:
        if not isinstance(rows.values, np.ndarray):
            sums = sums[:, : len(counts)].T
        count = _observed(counts, sums[:, self.width :]) if rows.has_missing else counts[:, None]
        return Statistics(sums[:, : self.width], count)


class DiagonalTerm:
    """Gaussians with independent columns, each of whose log densities is raised by ``bias``."""

    def __init__(self, means: Array, whiteners: Array, bias: Any = 0.0) -> None:
        self.means, self.whiteners = np.ascontiguousarray(means), np.empty(means.shape)
        self.whiteners[:] = whiteners
        self.constants = np.log(self.whiteners) + (bias - LOG_2PI / 2)
        self.offsets = self.constants.sum(1)

    @property
    def width(self) -> int:
        return self.means.shape[1]

    def bind(self, rows: Rows, block: slice) -> tuple[Any, Array]:
        sums = np.zeros((len(self.means), 3 * self.width))
        parts = rows.values[block], rows.has_missing, self.means, self.whiteners, self.constants
        return _kernels.mixture.Diagonal(*parts, sums), sums

    def statistics(self, rows: Rows, sums: Array, counts: Array) -> Moments:
        first, second, missing = sums.reshape(len(sums), 3, -1).swapaxes(0, 1)
        count = _observed(counts, missing)
        shift = np.divide(first, count, out=np.zeros(first.shape), where=count > 0)
        scatter = np.maximum(second - first * shift, 0) * (count > 0)
        return Moments(count, self.means + shift, scatter)


class FullTerm:
    """Gaussians with lower triangular whiteners, whose log densities are raised by ``bias``."""

    def __init__(self, means: Array, whiteners: Array, bias: Any = 0.0) -> None:
        self.means = np.ascontiguousarray(means)
        self.whiteners = np.empty((*means.shape, self.width))
        self.whiteners[:] = whiteners
        self.offsets = np.empty(len(means))
        _kernels.mixture.log_peaks(self.whiteners, self.offsets)
        self.offsets += bias

    @property
    def width(self) -> int:
        return self.means.shape[1]

    @functools.cached_property
    def precisions(self) -> Array:
        return self.whiteners.mT @ self.whiteners

    def bind(self, rows: Rows, block: slice) -> tuple[Any, Array]:
        sums = np.zeros((len(self.means), (self.width + 1) ** 2))
        parts = self.means, self.whiteners, self.precisions if rows.has_missing else None
        return _kernels.mixture.Full(rows.values[block], *parts, sums), sums

    def statistics(self, rows: Rows, sums: Array, counts: Array) -> Moments:
        """Missing values count by their conditional moments."""
        means, scatters = self.means.copy(), np.empty(self.whiteners.shape)
        _kernels.mixture.centre_moments(sums, counts, means, scatters)
        return Moments(counts[:, None], means, scatters)


Term = LinearTerm | DiagonalTerm | FullTerm


def bind(term: Term, rows: Rows, block: slice) -> Any:
    """The kernel's term, to evaluate rows that the coefficients were not fitted to."""
    if rows.values.shape[1] != term.width:
        raise ValueError(
            f"The parameters are for {term.width} columns, but the data has {rows.values.shape[1]}."
        )
    return term.bind(rows, block)[0]


def log_densities(term: Term, rows: Rows, offsets: Array | None = None) -> Array:
    """The value of each of the term's components at each row, of shape (n, K)."""
    n_rows = rows.values.shape[0]
    out = np.empty((n_rows, len(term.offsets)))
    bound = bind(term, rows, slice(0, n_rows))
    _kernels.mixture.evaluate(
        [bound], term.offsets if offsets is None else offsets, n_rows, None, out
    )
    return out
