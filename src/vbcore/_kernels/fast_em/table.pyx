"""Products with a table that is standardised on the fly, and given a first column of ones."""

import numpy as np

from simd cimport vdouble
from tiles cimport (
    TILE, add_moments, allocate, count_tiles, load_column, load_tile, mirror, next_rows,
    store_column, stride, whiten,
)


def moments(const double[:, :] X, const double[:, ::1] frame, const double[::1] weights):
    """The weighted sum of the outer products of the rows."""
    cdef Py_ssize_t index, first, length, width = X.shape[1] + 1
    cdef vdouble* tile
    _memory = allocate((width + 1) * stride(), &tile)
    cdef vdouble* weight = tile + width * stride()
    result = np.zeros((width, width))
    cdef double[:, ::1] total = result
    with nogil:
        for index in range(count_tiles(X.shape[0])):
            first = index * TILE
            length = load_tile(X, frame, first, tile)
            load_column(weights, first, weight)
            add_moments(tile, weight, width, length, &total[0, 0], next_rows(X, first))
        mirror(total)
    return result


def squared_norms(
    const double[:, :] X, const double[:, ::1] frame, const double[:, ::1] affine, double[::1] out
):
    """Set out to |affine @ row|^2, where affine is the last rows of a lower triangle."""
    cdef Py_ssize_t index, first, length, n_out = affine.shape[0], width = X.shape[1] + 1
    cdef vdouble* tile
    _memory = allocate((width + 1) * stride(), &tile)
    cdef vdouble* mapped = tile + (width - n_out) * stride()
    cdef vdouble* norms = tile + width * stride()
    with nogil:
        for index in range(count_tiles(X.shape[0])):
            first = index * TILE
            length = load_tile(X, frame, first, tile)
            whiten(tile, &affine[0, 0], n_out, width, length, mapped, norms)
            store_column(norms, out, first)
