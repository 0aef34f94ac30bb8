"""The posterior of each row's factors, given whichever of its entries are present."""

import numpy as np

from libc.math cimport M_PI, isnan, log, sqrt

from simd cimport lanes, splat, vdouble, vsum


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    """n is a multiple of the vector width."""
    cdef vdouble total = splat((<const vdouble*>a)[0], 0)
    cdef Py_ssize_t i
    for i in range(n // lanes(total)):
        total = total + (<const vdouble*>a)[i] * (<const vdouble*>b)[i]
    return vsum(total)


cdef double factorise(
    const double* loadings, const double* present, Py_ssize_t k, Py_ssize_t width,
    double* masked, double* root,
) noexcept nogil:
    """Factor I + W' diag(present) W by Cholesky, and return half its log determinant.

    The diagonal of root is stored as reciprocals.
    """
    cdef Py_ssize_t a, b, c, j
    cdef double value = 0, half_log = 0
    for a in range(k):
        for j in range(width):
            masked[j] = loadings[a * width + j] * present[j]
        for b in range(a + 1):
            value = dot(masked, loadings + b * width, width)
            for c in range(b):
                value -= root[a * k + c] * root[b * k + c]
            if b < a:
                root[a * k + b] = value * root[b * k + b]
        # Each pivot is at least 1, but for rounding.
        value = 1 + max(value, 0.0)
        root[a * k + a] = 1 / sqrt(value)
        half_log += log(value) / 2
    return half_log


cdef inline void solve_lower(const double* root, double* x, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t a, b
    cdef double value
    for a in range(k):
        value = x[a]
        for b in range(a):
            value -= root[a * k + b] * x[b]
        x[a] = value * root[a * k + a]


cdef inline void solve_upper(const double* root, double* x, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t a, b
    for a in range(k - 1, -1, -1):
        x[a] *= root[a * k + a]
        for b in range(a):
            x[b] -= root[a * k + b] * x[a]


def condition(
    const double[:, ::1] rows,
    const double[::1] mean,
    const double[:, ::1] components,
    const double[::1] noise,
    double[:, ::1] scores,
    double[::1] log_density,
    double[:, ::1] filled=None,
    double[:, ::1] spread=None,
):
    """Set each row's expected factors and the log density of its entries that are not NaN.

    If given, filled gets the rows less the mean, with expected values for the missing entries,
    and the covariance of those entries is added to the lower triangle of spread.
    """
    cdef Py_ssize_t k = components.shape[0], p = components.shape[1], width = (p + 3) // 4 * 4
    precision = 1 / np.sqrt(noise)
    whitened = np.zeros((k, width))
    whitened[:, :p] = components * precision
    cdef const double[:, ::1] loadings = whitened
    cdef const double[::1] inverse_sd = precision
    cdef const double[::1] constants = np.log(precision) - log(2 * M_PI) / 2
    cdef double[::1] residual = np.zeros(width), present = np.ones(width), masked = np.empty(width)
    cdef double[:, :, ::1] roots = np.empty((2, k, k))
    cdef double[:, ::1] reach = np.empty((p, k))
    cdef Py_ssize_t[::1] absent = np.empty(p, dtype=np.intp)
    cdef double full_constant = np.sum(constants), full_half_log, value, size
    cdef bint fills = filled is not None
    cdef Py_ssize_t i, j, a, m, other, n_absent
    cdef double* root
    cdef double* z
    with nogil:
        full_half_log = factorise(
            &loadings[0, 0], &present[0], k, width, &masked[0], &roots[0, 0, 0]
        )
        for i in range(rows.shape[0]):
            z, root, n_absent = &scores[i, 0], &roots[0, 0, 0], 0
            for j in range(p):
                residual[j] = (rows[i, j] - mean[j]) * inverse_sd[j]
            value = full_constant - full_half_log
            if isnan(dot(&residual[0], &residual[0], width)):
                for j in range(p):
                    absent[n_absent] = j
                    n_absent += residual[j] != residual[j]
                root, value = &roots[1, 0, 0], full_constant
                for m in range(n_absent):
                    residual[absent[m]] = present[absent[m]] = 0
                    value -= constants[absent[m]]
                value -= factorise(&loadings[0, 0], &present[0], k, width, &masked[0], root)
            for a in range(k):
                z[a] = dot(&loadings[a, 0], &residual[0], width)
            solve_lower(root, z, k)
            solve_upper(root, z, k)
            for a in range(k):
                size = z[a]
                value -= size * size / 2
                for j in range(width):
                    residual[j] -= size * loadings[a, j]
            if fills:
                for j in range(p):
                    filled[i, j] = rows[i, j] - mean[j]
            for m in range(n_absent):
                j = absent[m]
                if fills:
                    filled[i, j] = -residual[j] / inverse_sd[j]
                    for a in range(k):
                        reach[m, a] = components[a, j]
                    solve_lower(root, &reach[m, 0], k)
                    spread[j, j] += noise[j]
                    for other in range(m + 1):
                        size = 0
                        for a in range(k):
                            size += reach[m, a] * reach[other, a]
                        spread[j, absent[other]] += size
                residual[j], present[j] = 0, 1
            log_density[i] = value - dot(&residual[0], &residual[0], width) / 2
