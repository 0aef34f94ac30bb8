"""Summaries of a table's columns, in which NaN is a missing value. NumPy is slow on narrow ones."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN, sqrt
from scipy.linalg.cython_blas cimport dsyrk

import numpy as np

cdef enum:
    CHUNK = 256


def column_range(const double[:, ::1] rows):
    """The least and the greatest value of each column, as two rows."""
    result = np.empty((2, rows.shape[1]))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t i, j
    cdef double x
    out[:] = NAN
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(rows.shape[1]):
                x = rows[i, j]
                out[0, j] = out[0, j] if x != x or out[0, j] < x else x
                out[1, j] = out[1, j] if x != x or out[1, j] > x else x
    return result


def local_scales(ordered):
    """The `centre`, `spread` and `resolution` of each sorted row, which is overwritten.

    The spread comes from the median width of the windows that hold a 32nd of the distinct values.
    """
    cdef double[:, ::1] values = ordered
    result = np.empty((5, values.shape[0]))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t i, j, n, step
    cdef double* x
    for j in range(values.shape[0]):
        x, n, out[2, j] = &values[j, 0], 1, INFINITY
        for i in range(1, values.shape[1]):
            if x[i] > x[n - 1]:
                out[2, j] = min(out[2, j], x[i] - x[n - 1])
                x[n] = x[i]
                n += 1
        step = max(n // 32, 1)
        out[0, j], out[3, j], out[4, j] = x[n // 2], n, step
        for i in range(values.shape[1]):
            x[i] = x[i + step] - x[i] if i + step < n else INFINITY
    ordered.sort()
    for j in range(values.shape[0]):
        n, step = <Py_ssize_t>out[3, j], <Py_ssize_t>out[4, j]
        out[1, j] = values[j, (n - step) // 2] * n / step / 3 if n > 1 else 1
        out[2, j] = out[2, j] if n > 1 else 0
    return result[0], result[1], result[2]


def moments(const double[:, ::1] rows, const double[:, :] shares, bint is_full):
    """The fields of a `Moments`, for each column of shares. If full, no value may be missing."""
    cdef Py_ssize_t i, j, k, n = rows.shape[0], d = rows.shape[1], size = shares.shape[1]
    count, mean = np.zeros((size, d)), np.zeros((size, d))
    scatter = np.zeros((size, d * d if is_full else d))
    cdef double[:, ::1] counts = count, means = mean, scatters = scatter
    cdef double[::1] work = np.empty(CHUNK * d)
    cdef double share, gap, x
    for k in range(size):
        # Measured from a value of the column's own, so that data far from 0 lose no digits.
        for i in range(n):
            share = shares[i, k]
            if share > 0:
                for j in range(d):
                    x = rows[i, j]
                    work[j] = work[j] if counts[k, j] > 0 else x
                    counts[k, j] += share if x == x else 0
                    means[k, j] += share * (x - work[j]) if x == x else 0
        for j in range(d):
            means[k, j] = work[j] + means[k, j] / counts[k, j] if counts[k, j] > 0 else 0
        PyErr_CheckSignals()
        if is_full:
            add_products(rows, shares[:, k], &means[k, 0], &work[0], &scatters[k, 0])
            continue
        for i in range(n):
            share = shares[i, k]
            if share > 0:
                for j in range(d):
                    gap = rows[i, j] - means[k, j]
                    scatters[k, j] += share * gap * gap if gap == gap else 0
    return (count[:, :1], mean, scatter.reshape(size, d, d)) if is_full else (count, mean, scatter)


cdef int add_products(
    const double[:, ::1] rows, const double[:] shares, const double* mean, double* gaps,
    double* out,
) except -1:
    cdef int d = <int>rows.shape[1], held = 0
    cdef double one = 1, root
    cdef Py_ssize_t i, j
    for i in range(rows.shape[0]):
        if shares[i] > 0:
            root = sqrt(shares[i])
            for j in range(d):
                gaps[held * d + j] = root * (rows[i, j] - mean[j])
            held += 1
        if held == CHUNK or i == rows.shape[0] - 1:
            dsyrk("U", "N", &d, &held, &one, gaps, &d, &one, out, &d)
            held = PyErr_CheckSignals()
    for i in range(d):
        for j in range(i):
            out[j * d + i] = out[i * d + j]
    return 0
