"""The per-bin and per-pixel work of Poisson imaging. A negative count marks a masked bin."""

import numpy as np

from libc.math cimport M_PI, log

from simd cimport (
    flush_denormals, get, if_less, lane, lanes, load_part, real, restore_denormals, splat,
    store_part, vdouble, vector, vectors_for, vfloat, vmax, vsum,
)
from vecmath cimport horner, vexp, vlgamma, vlog, vlog1p, vlog_normal

cdef enum:
    RUN = 32  # vectors summed in their own precision before the sum moves to a double


def saturated(const double[::1] counts):
    """The log likelihood when every mean equals its count."""
    cdef const vdouble* source = <const vdouble*>&counts[0]
    cdef vdouble zero = splat(source[0], 0), one = splat(zero, 1), large = splat(zero, 16)
    cdef vdouble total = zero, y, z, series, term
    cdef Py_ssize_t i, n = counts.shape[0]
    with nogil:
        for i in range(vectors_for(zero, n)):
            y = vmax(load_part(source + i, n - i * lanes(zero), 0), zero)
            # Stirling's series, with the terms that would cancel left out.
            term = one / y
            z = term * term
            series = horner(z, horner(z, splat(z, -1.0 / 1188), 1.0 / 1680), -1.0 / 1260)
            series = term * horner(z, horner(z, series, 1.0 / 360), -1.0 / 12)
            term = series - splat(y, 0.5) * vlog_normal(splat(y, 2 * M_PI) * y)
            if vsum(if_less(y, large, one, zero)):
                # y + 1 loses a tiny y, where log Gamma(1 + y) is -y times Euler's constant.
                z = if_less(y, splat(y, 1e-8), y * splat(y, -0.5772156649), vlgamma(y + one))
                term = if_less(y, large, y * vlog(y) - y - z, term)
            total = total + if_less(zero, y, term, zero)
    return vsum(total)


cdef double compare_vectors(
    const vector* counts, const vector* background, bint varies, double least, vector* mean,
    vector* ratio, Py_ssize_t n,
) noexcept nogil:
    cdef vector zero = splat(mean[0], 0), one = splat(zero, 1), part = zero
    cdef vector r = splat(zero, get(background, 0)), y, mu, u, term
    cdef Py_ssize_t i, left
    cdef double total = 0
    for i in range(vectors_for(zero, n)):
        left = n - i * lanes(zero)
        if varies:
            r = load_part(background + i, left, 0)
        y = load_part(counts + i, left, -1)
        mu = vmax(splat(zero, least), load_part(mean + i, left, 1) + r)
        u = mu / y
        # A count that is 0, or nothing beside its mean, costs just that mean.
        term = if_less(mu * splat(y, 1e-30), y, y * (vlog(u) - (u - one)), -mu)
        part = part + if_less(y, zero, zero, term)
        store_part(mean + i, left, mu)
        store_part(ratio + i, left, if_less(zero, y, y / mu, zero))
        if i % RUN == 0:
            total, part = total + vsum(part), zero
    return total + vsum(part)


def compare(
    const real[::1] counts,
    const real[::1] background,
    double least,
    real[::1] mean,
    real[::1] ratio,
):
    """Add the background, one number or one a bin, to mean, and set ratio to counts / mean.

    No mean is left below `least`. Returns the log likelihood less its saturated value, which
    keeps its digits at high counts.
    """
    cdef bint varies = background.shape[0] > 1
    cdef double total
    with nogil:
        if real is float:
            total = compare_vectors(
                <vfloat*>&counts[0], <vfloat*>&background[0], varies, least, <vfloat*>&mean[0],
                <vfloat*>&ratio[0], counts.shape[0],
            )
        else:
            total = compare_vectors(
                <vdouble*>&counts[0], <vdouble*>&background[0], varies, least, <vdouble*>&mean[0],
                <vdouble*>&ratio[0], counts.shape[0],
            )
    return total


def misfit(
    const real[::1] counts,
    const real[::1] mean,
    const real[::1] twin_counts,
    const real[::1] twin_mean,
):
    """Three sums: of squared residuals, of nudge times response, and of squared nudges.

    The nudge is twin_counts - counts, and the response is twin_mean - mean.
    """
    cdef double[:, ::1] columns = np.zeros((3, 256))
    cdef double* squares = &columns[0, 0]
    cdef double* products = &columns[1, 0]
    cdef double* sizes = &columns[2, 0]
    cdef Py_ssize_t first, i, j, n = counts.shape[0]
    cdef double residual, nudge
    with nogil:
        for first in range(0, n, 256):
            for j in range(min(256, n - first)):
                i = first + j
                residual = counts[i] - mean[i]
                nudge = twin_counts[i] - counts[i]
                squares[j] += residual * residual if counts[i] >= 0 else 0
                products[j] += nudge * (twin_mean[i] - mean[i])
                sizes[j] += nudge * nudge
    return np.sum(columns, axis=1).tolist()


def update(
    const real[::1] x,
    const real[::1] previous,
    const real[::1] back,
    const real[::1] sensitivity,
    const real[::1] shift,
    real length,
    real momentum,
    real floor,
    real[::1] out,
):
    """Take `length` EM steps from x, plus `momentum` times the last move; keep `floor` * x.

    shift is empty for plain EM. A pixel that no bin sees stays as it is.
    """
    cdef Py_ssize_t j
    cdef real s, moved, lowest, offset, rest = 1 - length
    cdef bint is_shifted = shift.shape[0] > 0
    cdef unsigned mode
    with nogil:
        mode = flush_denormals()
        for j in range(x.shape[0]):
            s = sensitivity[j]
            offset = shift[j] if is_shifted else 0
            moved = (x[j] + offset) * (rest + length * back[j] / s) - offset
            moved += momentum * (x[j] - previous[j])
            lowest = floor * x[j]
            moved = moved if moved > lowest else lowest
            out[j] = moved if s > 0 else x[j]
        restore_denormals(mode)


def expected_logs(
    const Py_ssize_t[::1] indptr,
    const Py_ssize_t[::1] indices,
    const double[::1] entries,
    const double[::1] counts,
    const double[::1] background,
    const double[::1] shape,
    const double[::1] mean,
    const double[::1] nodes,
    double step,
    double[::1] by_shape,
    double[::1] by_mean,
):
    """Sum counts * E log(A x + background) over rows of A, for independent gamma pixels.

    Adds its derivatives in the log shapes and log means to by_shape and by_mean. With m a row's
    mean and M(v) = E exp(-v (A x + background) / m), E log = log m + the integral of
    (exp(-v) - M(v)) dv / v. The nodes are `step` apart in log v, and are used until M vanishes.
    """
    cdef vdouble zero = splat((<const vdouble*>&nodes[0])[0], 0), one = splat(zero, 1)
    cdef Py_ssize_t widest = np.diff(indptr).max(initial=0) + 1
    cdef double[:, ::1] scratch = np.empty((4, widest * lanes(zero)))
    cdef double[::1] relative = np.empty(widest)
    cdef vdouble* logs = <vdouble*>&scratch[0, 0]
    cdef vdouble* fractions = <vdouble*>&scratch[1, 0]
    cdef vdouble* log_sums = <vdouble*>&scratch[2, 0]
    cdef vdouble* fraction_sums = <vdouble*>&scratch[3, 0]
    cdef vdouble v, u, a, log_m, slope, transform, integral, slope_sum
    cdef Py_ssize_t row, start, n, e, i, j
    cdef double row_mean, weight, share, total = 0
    cdef unsigned mode
    with nogil:
        mode = flush_denormals()
        for row in range(counts.shape[0]):
            if counts[row] <= 0:
                continue
            start, n = indptr[row], indptr[row + 1] - indptr[row]
            row_mean = background[row]
            for e in range(n):
                row_mean += entries[start + e] * mean[indices[start + e]]
            for e in range(n):
                j = indices[start + e]
                relative[e] = entries[start + e] * mean[j] / (row_mean * shape[j])
                log_sums[e] = fraction_sums[e] = zero
            integral = slope_sum = zero
            for i in range(nodes.shape[0] // lanes(zero)):
                v = (<const vdouble*>&nodes[0])[i]
                log_m = slope = v * splat(v, background[row] / row_mean)
                for e in range(n):
                    u, a = v * splat(v, relative[e]), splat(v, shape[indices[start + e]])
                    logs[e], fractions[e] = a * vlog1p(u), a * u / (one + u)
                    log_m, slope = log_m + logs[e], slope + fractions[e]
                transform = vexp(-log_m)
                integral = integral + (vexp(-v) - transform)
                slope_sum = slope_sum + transform * slope
                for e in range(n):
                    log_sums[e] = log_sums[e] + transform * logs[e]
                    fraction_sums[e] = fraction_sums[e] + transform * fractions[e]
                if lane(transform, lanes(zero) - 1) < 1e-17:
                    break
            total += counts[row] * (log(row_mean) + step * vsum(integral))
            weight = counts[row] * step
            for e in range(n):
                j = indices[start + e]
                share = relative[e] * shape[j]
                by_shape[j] += weight * vsum(log_sums[e] - fraction_sums[e])
                by_mean[j] += counts[row] * share
                by_mean[j] += weight * (vsum(fraction_sums[e]) - share * vsum(slope_sum))
        restore_denormals(mode)
    return total
