"""Counts, background and operator, checked and flattened."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from vbcore import _kernels
from vbcore._validation import check_non_negative
from vbcore.models.poisson_imaging.operators import FFT_NOISE, Array, Operator, Shape, as_real

#: Stands for the count of a masked bin, here and in the kernels.
MASKED = -1.0
#: Smaller images gain too little from single precision.
_ROUGH_PIXELS = 20_000


class UnlitCountsError(ValueError):
    """A bin has counts that nothing in the model can have sent."""


class Point:
    """What one pass finds at an image. ``blurred`` is A @ image, and is overwritten."""

    def __init__(self, problem: "Problem", image: Array, blurred: Array) -> None:
        self.problem, self.image = problem, image
        #: The expected counts.
        self.mean = blurred
        self._ratio = np.empty_like(blurred)
        self._shortfall = _kernels.photons.compare(
            problem.counts, problem.background, problem.least_mean, self.mean, self._ratio
        )

    @property
    def log_likelihood(self) -> float:
        return self.problem.saturated + self._shortfall

    @cached_property
    def back(self) -> Array:
        """A'(counts / mean). Less the sensitivity, it is the gradient."""
        return self.problem.operator.adjoint(vars(self).pop("_ratio"))


class Problem:
    """``counts ~ Poisson(operator.forward(image) + background)``, at the bins not masked."""

    def __init__(self, operator: Operator, counts: Array, background: Array) -> None:
        self.operator, self.shape = operator, counts.shape
        self.counts, self.background = counts.ravel(), background.ravel()
        self.observed = self.counts >= 0
        #: The column sums of A over the observed bins.
        self.sensitivity = (
            operator.column_sums() if self.observed.all() else operator.adjoint(1.0 * self.observed)
        )
        self.n_pixels, self.n_observed = len(self.sensitivity), np.count_nonzero(self.observed)
        self.row_sums = operator.row_sums()
        self._check()
        self.saturated = _kernels.photons.saturated(self.counts)
        self.total = float(self.counts.sum(where=self.n_observed == counts.size or self.observed))
        self.total_background = float(
            self.background[0] * self.n_observed
            if len(self.background) == 1
            else self.background @ self.observed
        )
        self.least_mean = operator.resolution and operator.resolution * self.counts.max()
        #: The even image that explains the counts above the background, or a hundredth of them.
        flux = max(self.total - self.total_background, self.total / 100)
        self.level = float(flux / self.sensitivity.sum())

    def _check(self) -> None:
        check_non_negative(self.sensitivity, "the operator's column sums")
        check_non_negative(self.row_sums, "the operator's row sums")
        if not self.sensitivity.any():
            raise ValueError("No pixel reaches a bin that is not masked: there is nothing to fit.")
        if isinstance(getattr(self.operator, "matrix", None), LinearOperator):
            probe = np.random.default_rng(0).random(self.n_pixels)
            there = self.operator.forward(probe).sum(where=self.observed)
            if not np.isclose(there, probe @ self.sensitivity, rtol=1e-4, atol=0):
                raise ValueError("The operator's rmatvec is not the transpose of its matvec.")
        if self.row_sums.all():
            return
        impossible = (self.counts > 0) & (self.row_sums + self.background == 0)
        if impossible.any():
            place = tuple(map(int, np.unravel_index(impossible.argmax(), self.shape)))
            raise UnlitCountsError(
                f"There are counts at index {', '.join(map(str, place))}, where no pixel sends "
                "light and the background is 0. Set a background, or mask that bin."
            )

    @property
    def backgrounds(self) -> Array:
        return np.broadcast_to(self.background, self.counts.shape)

    def with_counts(self, counts: Array) -> "Problem":
        """A twin for following small changes of the counts. Its constants are not renewed."""
        twin = copy.copy(self)
        twin.counts = counts
        return twin

    def rough(self) -> "Problem":
        """The problem in single precision, where that is quicker and its range is ample."""
        sizes = self.level, self.total / self.n_observed
        is_in_range = min(sizes) > 1e-9 and max(sizes) < 1e9 and self.total_background < 1e30
        if not (self.operator.takes_singles and self.n_pixels >= _ROUGH_PIXELS and is_in_range):
            return self
        rough = self.with_counts(self.counts.astype(np.float32))
        rough.background = self.background.astype(np.float32)
        rough.sensitivity = self.sensitivity.astype(np.float32)
        # Such a mean explains no count that matters, and keeps the ratio finite.
        rough.least_mean = 1e-20 * sizes[1]
        return rough

    def start(self) -> Point:
        dtype = self.counts.dtype
        blurred = np.multiply(self.row_sums, self.level, dtype=dtype)
        return Point(self, np.full(self.n_pixels, self.level, dtype), blurred)

    def at(self, image: Array) -> Point:
        """One pass: a product with A, and one with its transpose if ``back`` is asked for."""
        image = image.astype(self.counts.dtype, copy=False)
        return Point(self, image, self.operator.forward(image))

    @cached_property
    def shift(self) -> Array:
        """Fessler and Hero's m: background moved into the pixels, with A m <= background."""
        room = np.full(len(self.counts), np.inf)
        lit = self.observed & (self.row_sums > 0)
        np.divide(self.background, self.row_sums, out=room, where=lit)
        shift = self.operator.column_minima(room)
        return np.where(np.isfinite(shift), shift, 0.0)

    def matrix(self, max_entries: float = np.inf) -> Any:
        """A, written out as a CSR matrix."""
        matrix = getattr(self.operator, "matrix", None)
        if matrix is None or isinstance(matrix, LinearOperator):
            matrix = self._columns(max_entries)
        matrix = sparse.csr_array(matrix)
        _check_entries(matrix.nnz, max_entries)
        return matrix

    def _columns(self, max_entries: float) -> Any:
        rows, entries, starts = [], [], [0]
        for j in range(self.n_pixels):
            column = self.operator.forward(np.eye(1, self.n_pixels, j)[0])
            rows.append(np.flatnonzero(column > 0))
            entries.append(column[rows[-1]])
            starts.append(starts[-1] + len(rows[-1]))
            _check_entries(starts[-1], max_entries)
        parts = np.concatenate(entries), np.concatenate(rows), starts
        return sparse.csc_array(parts, shape=(len(self.counts), self.n_pixels))


def _check_entries(n_entries: int, limit: float) -> None:
    if n_entries > limit:
        raise ValueError(
            f"The evidence is limited to operators with {limit:,} non-zero entries, and this one "
            "has more. Crop or bin the image."
        )


def checked_counts(counts: ArrayLike, mask: ArrayLike | None) -> Array:
    """The counts, with ``MASKED`` where they are NaN or masked by either kind of mask."""
    if sparse.issparse(counts):
        raise ValueError("counts must be a dense array, not a sparse one: use counts.toarray().")
    values = as_real(counts, "counts")
    hidden = np.isnan(values)
    if isinstance(counts, np.ma.MaskedArray):
        hidden |= np.ma.getmaskarray(counts)
    if mask is not None:
        mask = np.asarray(mask)
        if mask.shape != values.shape:
            raise ValueError(f"mask has shape {mask.shape}, but counts has shape {values.shape}.")
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("mask must hold True for each bin to leave out, and False elsewhere.")
        hidden |= mask.astype(bool)
    if hidden.all():
        raise ValueError(f"counts of shape {values.shape} has no bin that is present and unmasked.")
    if not hidden.any():
        return _non_negative(values, "counts")
    return np.where(hidden, MASKED, _non_negative(np.where(hidden, 0.0, values), "counts"))


def _non_negative(values: Array, name: str) -> Array:
    """What was computed by FFT holds zeros rounded to either sign; those pass, as 0."""
    if values.size and -FFT_NOISE * values.max() <= values.min() < 0 and values.max() < np.inf:
        values = np.where(values < FFT_NOISE * values.max(), 0.0, values)
    check_non_negative(values, name)
    return values


def checked_background(background: ArrayLike, shape: Shape) -> Array:
    """One number, or one for each bin."""
    values = as_real(background, "background")
    check_non_negative(values, "background")
    if values.size == 1:
        return values
    try:
        return np.broadcast_to(values, shape).copy()
    except ValueError:
        raise ValueError(
            f"background has shape {values.shape}, but counts has shape {shape}."
        ) from None


def checked_psf(psf: ArrayLike, shape: Shape) -> Array:
    values = as_real(psf, "psf")
    if not values.ndim == len(shape) <= 3:
        raise ValueError(
            f"psf has {values.ndim} dimensions and counts has {len(shape)}, but both need the same "
            "number, from 1 to 3. Give the psf length 1 along an axis that is not blurred."
        )
    values = _non_negative(values, "psf")
    if not values.any():
        raise ValueError("psf has no positive entry.")
    return values
