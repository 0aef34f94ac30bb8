"""What a fit needs of the data: second moments in standard units, and any rows with gaps."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import lapack

from vbcore._blocks import row_blocks, sum_blocks
from vbcore._validation import check_memory

Array = NDArray[np.float64]

#: Rows are centred this many numbers at a time, so that they are multiplied while in cache.
_CHUNK = 24_000


class Scatter:
    """A covariance S, held as itself or, when that is smaller, as rows R with S = R'R."""

    def __init__(self, matrix: Array, *, is_root: bool = False) -> None:
        self._matrix, self.is_root = matrix, is_root
        self.diagonal: Array = np.square(matrix).sum(axis=0) if is_root else matrix.diagonal()

    def times(self, columns: Array) -> Array:
        product = self._matrix @ columns
        return self._matrix.T @ product if self.is_root else product

    def leading(self, scale: Array, k: int) -> tuple[Array, Array]:
        """The k largest eigenvalues of ``scale S scale``, largest first, and their vectors."""
        scaled = self._matrix * scale
        square = scaled @ scaled.T if self.is_root else scale[:, None] * scaled
        size = len(square)
        values, vectors, found, _, failed = lapack.dsyevr(
            square, range="I", il=size - k + 1, iu=size
        )
        if failed or found != k:  # It can lose its way among tied eigenvalues.
            values, vectors = (part[..., -k:] for part in np.linalg.eigh(square))
        values, vectors = values[k - 1 :: -1], vectors[:, k - 1 :: -1]
        if self.is_root:
            vectors = scaled.T @ vectors / np.sqrt(np.maximum(values, 1e-300))
        return values, vectors

    @cached_property
    def whitener(self) -> Array | None:
        """A triangular T with T'T the inverse of S, or None if S is singular."""
        if self.is_root:
            return None
        root, failed = lapack.dpotrf(self._matrix, lower=True)
        if failed or root.diagonal().min() < 1e-7:
            return None
        return lapack.dtrtri(root, lower=True)[0]


@dataclass(frozen=True, eq=False)
class Sample:
    """``scatter`` is the sum of squares of the complete rows, about ``centre``, over ``n``."""

    n: int
    centre: Array
    scale: Array
    scatter: Scatter
    #: The rows that have gaps, in standard units.
    partial: Array
    #: The sum of the complete rows, in standard units.
    total: Array
    #: The log Jacobian that carries a log likelihood to the data's own units.
    offset: float


def from_rows(X: Array, names: Any, n_jobs: int | None) -> Sample:
    n, p = X.shape
    with np.errstate(all="ignore"):
        if n >= p:
            centre, covariance = _moments(X, n_jobs)
            variance = covariance.diagonal()
        else:
            centre = X[0] + (X - X[0]).mean(axis=0)
            variance = np.square(X - centre).mean(axis=0)
    if not np.isfinite(variance).all():
        return _with_gaps(X, names)
    scale = _scale(variance, names)
    if n >= p:
        return _complete(n, centre, scale, Scatter(covariance / np.outer(scale, scale)))
    return _complete(n, centre, scale, Scatter((X - centre) / (scale * n**0.5), is_root=True))


def _moments(X: Array, n_jobs: int | None) -> tuple[Array, Array]:
    """The mean and covariance, from one pass about a point near the mean."""
    n, p = X.shape
    near = X[0] + (X[:: max(n // 64, 1)] - X[0]).mean(axis=0)
    chunk = max(_CHUNK // p, p)

    def work(block: slice) -> Array:
        rows, sums = X[block], np.zeros((p + 1, p + 1))
        buffer = np.ones((min(chunk, len(rows)), p + 1))
        for first in range(0, len(rows), chunk):
            part = buffer[: len(rows) - first]
            with np.errstate(all="ignore"):
                np.subtract(rows[first : first + chunk], near, out=part[:, :p])
                sums += part.T @ part
        return sums

    # A block has at least p rows, or adding up the blocks would cost more than making them.
    ns_per_row = min(p * (1 + p / 30), 1e6 / p)
    sums = sum_blocks(work, row_blocks(n, ns_per_row), n_jobs) / n
    shift = sums[p, :p]
    return near + shift, sums[:p, :p] - np.outer(shift, shift)


def _with_gaps(X: Array, names: Any) -> Sample:
    check_finite(X, names)
    p = X.shape[1]
    check_memory(40.0 * p * p, f"Factor analysis of {p} columns with missing values")
    present = ~np.isnan(X)
    counts = present.sum(axis=0)
    if counts.min() < 2:
        raise ValueError(f"{_column(counts.argmin(), names)} of X has fewer than 2 values.")
    first = X[present.argmax(axis=0), np.arange(p)]
    with np.errstate(all="ignore"):
        centre = first + np.sum(X - first, axis=0, where=present) / counts
        standard = X - centre
        scale = _scale(np.sum(np.square(standard), axis=0, where=present) / counts, names)
    standard /= scale
    per_row = present.sum(axis=1)
    complete, partial = standard[per_row == p], standard[(per_row > 0) & (per_row < p)]
    n = len(complete) + len(partial)
    scatter, offset = Scatter(complete.T @ complete / n), -float(counts @ np.log(scale))
    return Sample(n, centre, scale, scatter, partial, complete.sum(axis=0), offset)


def from_covariance(covariance: Array, n: int, names: Any) -> Sample:
    p = len(covariance)
    if covariance.shape != (p, p):
        raise ValueError(
            f"With n_samples, X must be a square covariance, not of shape {covariance.shape}."
        )
    if not np.isfinite(covariance).all():
        row, column = np.argwhere(~np.isfinite(covariance))[0]
        raise ValueError(f"The covariance is NaN or infinite at row {row}, column {column}.")
    scale = _scale(covariance.diagonal(), names)
    correlation = covariance / np.outer(scale, scale)
    if (skew := np.abs(correlation - correlation.T)).max() > 1e-6:
        row, column = np.unravel_index(skew.argmax(), skew.shape)
        raise ValueError(f"The covariance is not symmetric at row {row}, column {column}.")
    correlation = (correlation + correlation.T) / 2
    if (lowest := linalg.eigvalsh(correlation)[0]) < -1e-8:
        raise ValueError(
            "No data have this covariance: as a correlation matrix it has the negative "
            f"eigenvalue {lowest:.3g}."
        )
    return _complete(n, np.zeros(p), scale, Scatter(correlation))


def _complete(n: int, centre: Array, scale: Array, scatter: Scatter) -> Sample:
    p, offset = len(scale), -n * float(np.log(scale).sum())
    return Sample(n, centre, scale, scatter, np.empty((0, p)), np.zeros(p), offset)


def _scale(variance: Array, names: Any) -> Array:
    if not variance.max() < math.inf:
        raise ValueError(f"{_column(variance.argmax(), names)} of X is too large to square.")
    if variance.min() <= 0:
        raise ValueError(
            f"{_column(variance.argmin(), names)} of X is constant, or has no positive variance. "
            "Drop it."
        )
    return np.sqrt(variance)


def check_finite(X: Array, names: Any) -> None:
    if (infinite := np.isinf(X)).any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(f"{_column(column, names)} of X holds infinity at row {row}.")


def _column(index: Any, names: Any) -> str:
    return f"Column {index}" if names is None else f"Column {index} ({names[index]!r})"
