"""The map from pixels to expected counts, with its exact adjoint. Vectors are flat."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, ndimage, sparse
from scipy.sparse.linalg import LinearOperator

from vbcore import _kernels
from vbcore._blocks import map_blocks, row_blocks
from vbcore._validation import check_non_negative, checked_csr

#: Doubles, but for the single-precision first passes on a large image.
Array = NDArray[Any]
Shape = tuple[int, ...]

#: One convolution by FFT costs about this many multiply-adds of the direct sum, per padded pixel.
_FFT_COST = 400
#: FFT output below this share of the largest is rounding error.
FFT_NOISE = 1e-14


class Operator(Protocol):
    """A non-negative matrix A. Products are new arrays, which the caller may overwrite."""

    image_shape: Shape
    #: An entry of a product is lost in rounding below this share of the largest.
    resolution: float
    #: Whether float32 vectors give float32 products, each entry with a small relative error.
    takes_singles: bool

    def forward(self, image: Array) -> Array: ...

    def adjoint(self, bins: Array) -> Array: ...

    def row_sums(self) -> Array: ...

    def column_sums(self) -> Array: ...

    def column_minima(self, bins: Array) -> Array:
        """For each pixel, at most the least of ``bins`` over the bins that see it."""

    def frame(self, image: Array) -> Array:
        """The pixels that the user asked for, in their shape."""


class Blur:
    """Convolution, centred as by ``scipy.signal.convolve(image, psf, "same")``.

    With open edges the image has a margin of every outside pixel whose light reaches the frame.
    """

    def __init__(self, psf: Array, shape: Shape, is_open: bool, n_jobs: int | None) -> None:
        size = np.array(psf.shape)
        self._shape, self._reach = shape, size // 2
        before, after = (size // 2, (size - 1) // 2) if is_open else (0 * size, 0 * size)
        self._margins = list(zip(before, after, strict=True))
        self.image_shape = tuple(map(int, shape + before + after))
        lead = size // 2 - before
        self.forward = _correlation(np.flip(psf), lead, self.image_shape, shape, n_jobs)
        self.adjoint = _correlation(psf, size - 1 - lead, shape, self.image_shape, n_jobs)
        self.row_sums, self.column_sums = self.forward.of_ones, self.adjoint.of_ones
        self.takes_singles = FourierCorrelation not in map(type, (self.forward, self.adjoint))
        self.resolution = 0.0 if self.takes_singles else FFT_NOISE

    def column_minima(self, bins: Array) -> Array:
        padded = np.pad(bins.reshape(self._shape), self._margins, constant_values=np.inf)
        return ndimage.minimum_filter(padded, 2 * self._reach + 1, mode="nearest").ravel()

    def frame(self, image: Array) -> Array:
        inside = (slice(a, a + n) for (a, _), n in zip(self._margins, self._shape, strict=True))
        return np.ascontiguousarray(image.reshape(self.image_shape)[tuple(inside)])


def _correlation(kernel: Array, lead: Any, source: Shape, target: Shape, n_jobs: int | None) -> Any:
    """The quicker way to ``out[i] = sum_t kernel[t] * image[i + t - lead]``."""
    direct = DirectCorrelation(kernel, lead, source, target, n_jobs)
    padded = math.prod(_fft_shape(kernel, lead, source, target))
    if direct.cost * math.prod(target) <= _FFT_COST * padded:
        return direct
    return FourierCorrelation(kernel, lead, source, target)


class DirectCorrelation:
    """By the kernel in ``blur.pyx``, which filters proportional lines together."""

    def __init__(
        self, kernel: Array, lead: Any, source: Shape, target: Shape, n_jobs: int | None
    ) -> None:
        extra = 3 - kernel.ndim
        self._source, self._target = (1,) * extra + source, (1,) * extra + target
        self._n_jobs, self._lead = n_jobs, [0] * extra + list(lead)
        self._kernel = kernel = kernel.reshape((1,) * extra + kernel.shape)
        peaks = kernel.max(axis=2)
        places = np.argwhere(peaks > 0)
        scales = peaks[peaks > 0]
        lines = kernel[peaks > 0] / scales[:, None]
        leaders = _first_equal(lines)
        order = np.argsort(leaders, kind="stable")
        first, starts = np.unique(leaders[order], return_index=True)
        self._plan = (
            np.ascontiguousarray(places[order] - self._lead[:2], dtype=np.intp),
            scales[order],
            np.append(starts, len(lines)).astype(np.intp),
        )
        self._taps = lines[first]
        #: Multiply-adds for one output pixel, with those that wait on memory counted twice.
        self.cost = self._taps.size + 2 * len(lines)
        self._blocks = row_blocks(math.prod(self._target[:2]), 0.1 * self.cost * target[-1])

    def __call__(self, image: Array) -> Array:
        source, out = image.reshape(self._source), np.empty(self._target, image.dtype)
        plan = *self._plan, self._taps.astype(image.dtype), self._lead[2]

        def work(block: slice) -> None:
            _kernels.blur.correlate(source, *plan, out, block.start, block.stop)

        map_blocks(work, self._blocks, self._n_jobs)
        return out.ravel()

    def of_ones(self) -> Array:
        """The image of all ones, from the few ways in which the kernel can overhang the frame."""
        sums, ways = self._kernel, []
        for n_in, n_out, lead in zip(self._source, self._target, self._lead, strict=True):
            taps, start = np.arange(len(sums)), lead - np.arange(n_out)
            limits = np.clip([start, start + n_in], 0, len(taps))
            is_new = np.diff(limits.sum(axis=0), prepend=-1) != 0
            low, high = limits[:, is_new]
            inside = (low <= taps[:, None]) & (taps[:, None] < high)
            sums = np.tensordot(sums, inside.astype(float), (0, 0))
            ways.append(np.cumsum(is_new) - 1)
        for axis in (2, 0, 1):
            sums = sums.take(ways[axis], axis)
        return sums.ravel()


def _first_equal(lines: Array) -> NDArray[np.intp]:
    """For each line, an earlier or the same line that equals it up to rounding."""
    leaders = np.arange(len(lines))
    # Equal lines have equal sums, so only neighbours in that order need comparing.
    order = np.argsort(lines @ np.sqrt(np.arange(2.0, lines.shape[1] + 2)), kind="stable")
    leader = order[0]
    for line in order[1:]:
        if (np.abs(lines[line] - lines[leader]) > 1e-13 * lines[leader]).any():
            leader = line
        leaders[line] = leader
    return leaders


def _fft_shape(kernel: Array, lead: Any, source: Shape, target: Shape) -> list[int]:
    """Long enough that what wraps round misses the output."""
    trail = np.array(kernel.shape) - 1 - lead
    needed = np.maximum(np.maximum(source + lead, target + trail), kernel.shape)
    return [fft.next_fast_len(int(n), real=True) for n in needed]


class FourierCorrelation:
    """By FFT, for a large kernel."""

    def __init__(self, kernel: Array, lead: Any, source: Shape, target: Shape) -> None:
        self._source, self._padded = source, _fft_shape(kernel, lead, source, target)
        self._spectrum = fft.rfftn(np.flip(kernel), self._padded)
        trail = np.array(kernel.shape) - 1 - lead
        self._window = tuple(map(slice, trail, trail + target))

    def __call__(self, image: Array) -> Array:
        spectrum = fft.rfftn(image.reshape(self._source), self._padded)
        spectrum *= self._spectrum
        out = fft.irfftn(spectrum, self._padded, overwrite_x=True)[self._window].flatten()
        out[out < FFT_NOISE * out.max()] = 0
        return out

    def of_ones(self) -> Array:
        return self(np.ones(self._source))


class Matrix:
    """A dense or sparse matrix, or a ``LinearOperator``."""

    takes_singles = False

    def __init__(self, matrix: Any) -> None:
        if not isinstance(matrix, LinearOperator):
            is_sparse = sparse.issparse(matrix)
            matrix = checked_csr(matrix, "operator") if is_sparse else as_real(matrix, "operator")
            if matrix.ndim != 2:
                raise ValueError(f"operator must have 2 dimensions, not {matrix.ndim}.")
            as_real(matrix.data if is_sparse else matrix, "operator")
            matrix = matrix.astype(np.float64, copy=False)
            check_non_negative(matrix, "operator")
        self.matrix, self._transpose = matrix, matrix.T
        self.image_shape: Shape = (matrix.shape[1],)
        self.resolution = FFT_NOISE if isinstance(matrix, LinearOperator) else 0.0

    def forward(self, image: Array) -> Array:
        return self._rounded(self.matrix @ image)

    def adjoint(self, bins: Array) -> Array:
        return self._rounded(self._transpose @ bins)

    def row_sums(self) -> Array:
        return self.forward(np.ones(self.matrix.shape[1]))

    def column_sums(self) -> Array:
        return self.adjoint(np.ones(self.matrix.shape[0]))

    def _rounded(self, product: Any) -> Array:
        product = np.array(product, dtype=np.float64)
        if self.resolution:  # A LinearOperator may well be an FFT.
            product[np.abs(product) < self.resolution * product.max()] = 0
        return product

    def column_minima(self, bins: Array) -> Array:
        if isinstance(self.matrix, LinearOperator):
            return np.full(self.image_shape, bins.min())
        minima = np.full(self.image_shape, np.inf)
        rows, columns = self.matrix.nonzero()
        np.minimum.at(minima, columns, bins[rows])
        return minima

    def frame(self, image: Array) -> Array:
        return image


def as_real(values: ArrayLike, name: str) -> Array:
    """A C-ordered array of doubles with at least one dimension."""
    if np.iscomplexobj(values):
        raise ValueError(f"Complex data not supported: {name} must be real.")
    try:
        return np.ascontiguousarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
