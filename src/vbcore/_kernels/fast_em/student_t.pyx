"""Sums over rows for the Student-t, in eta = 1 / df so that the Gaussian is no special case.

A row at squared distance d has log density const - (1 + p eta) h / 2, where
h = log(1 + eta d) / eta, and EM weight (1 + p eta) / (1 + eta d).
"""

import numpy as np

from libc.math cimport exp, expm1, log1p

from simd cimport get, if_less, lanes, vdouble, vmin
from tiles cimport (
    TILE, add_moments, allocate, constant, count_tiles, dot, load_column, load_tile, mirror,
    nothing, store_column, stride, whiten,
)
from vecmath cimport horner, vexp, vlog1p

# Below this eta d, the closed forms of h's derivatives cancel, and a series takes over.
cdef double SMALL = 0.005


cdef void add_tail(
    const vdouble* d, const vdouble* weight, double eta, Py_ssize_t length, vdouble* shrink,
    vdouble* work, double* totals
) noexcept nogil:
    """Add up h and its first two derivatives in eta, and set shrink to 1 / (1 + eta d)."""
    cdef vdouble one = constant(1), small = constant(SMALL), df = constant(1 / eta if eta else 0)
    cdef vdouble x, ratio, h, slope, bend, series, near_bend, near_slope
    cdef Py_ssize_t i, k
    for i in range(length):
        work[i] = vlog1p(constant(eta) * d[i]) * df
    for i in range(length):
        x = constant(eta) * d[i]
        shrink[i] = one / (one + x)
        ratio = d[i] * shrink[i]
        h = work[i]
        slope = (ratio - h) * df
        bend = -(ratio * ratio + slope + slope) * df
        # Run the same recurrence backwards, where it is stable, from the series for the bend.
        series = constant(56.0 / 9)
        for k in range(7, 1, -1):
            series = horner(-vmin(x, small), series, k * (k - 1.0) / (k + 1.0))
        near_bend = series * d[i] * d[i]
        near_slope = constant(-0.5) * (ratio * ratio + x * near_bend)
        work[i] = if_less(x, small, ratio - constant(eta) * near_slope, h)
        work[stride() + i] = if_less(x, small, near_slope, slope)
        work[2 * stride() + i] = if_less(x, small, near_bend * d[i], bend)
    for k in range(3):
        totals[k] += dot(weight, work + k * stride(), length)


def tail(const double[::1] distances, const double[::1] weights, double eta, double[::1] shrunk):
    """The weighted sums of h and its two derivatives. Sets shrunk to weights / (1 + eta d)."""
    cdef Py_ssize_t index, first, i, length
    cdef vdouble* d
    _memory = allocate(6 * stride(), &d)
    cdef vdouble* weight = d + stride()
    cdef vdouble* shrink = weight + stride()
    cdef double[3] totals = [0, 0, 0]
    with nogil:
        for index in range(count_tiles(distances.shape[0])):
            first = index * TILE
            length = load_column(distances, first, d)
            load_column(weights, first, weight)
            add_tail(d, weight, eta, length, shrink, shrink + stride(), totals)
            for i in range(length):
                shrink[i] *= weight[i]
            store_column(shrink, shrunk, first)
    return totals[0], totals[1], totals[2]


def expand(
    const double[:, :] X,
    const double[:, ::1] frame,
    const double[::1] weights,
    const double[:, ::1] affine,
    double eta,
):
    """What Newton's method needs, in terms of u = (1, z), where z is the whitened row.

    Gives the sums of `tail`; those of u u' / (1 + eta d); and those of f f', where (1 + eta d) f
    lists z[j] u[k] for k <= j + 1, and then p - d.
    """
    cdef Py_ssize_t index, first, i, j, k, length, p = X.shape[1], n_features = p * (p + 3) // 2 + 1
    cdef vdouble* tile
    _memory = allocate((p + n_features + 7) * stride(), &tile)
    cdef vdouble* z = tile + stride()
    cdef vdouble* features = z + p * stride()
    cdef vdouble* weight = features + n_features * stride()
    cdef vdouble* d = weight + stride()
    cdef vdouble* shrink = d + stride()
    cdef vdouble* feature
    cdef double[3] totals = [0, 0, 0]
    moments_array, products_array = np.zeros((p + 1, p + 1)), np.zeros((n_features, n_features))
    cdef double[:, ::1] moments = moments_array, products = products_array
    with nogil:
        for index in range(count_tiles(X.shape[0])):
            first = index * TILE
            length = load_tile(X, frame, first, tile)
            load_column(weights, first, weight)
            whiten(tile, &affine[0, 0], p, p + 1, length, z, d)
            add_tail(d, weight, eta, length, shrink, shrink + stride(), totals)
            feature = features
            for j in range(p):
                for k in range(j + 2):
                    for i in range(length):
                        feature[i] = shrink[i] * z[j * stride() + i] * tile[k * stride() + i]
                    feature += stride()
            for i in range(length):
                feature[i] = shrink[i] * (constant(p) - d[i])
                shrink[i] *= weight[i]
            add_moments(tile, shrink, p + 1, length, &moments[0, 0], nothing())
            add_moments(features, weight, n_features, length, &products[0, 0], nothing())
        mirror(moments)
        mirror(products)
    return (totals[0], totals[1], totals[2]), moments_array, products_array


def tails(
    const double[:, :] X,
    const double[:, ::1] frame,
    const double[::1] weights,
    const double[:, :, ::1] affines,
    double eta,
):
    """The weighted sum of h under each of the maps."""
    cdef Py_ssize_t index, first, i, draw, length, p = X.shape[1]
    cdef vdouble* tile
    _memory = allocate((2 * p + 3) * stride(), &tile)
    cdef vdouble* weight = tile + (p + 1) * stride()
    cdef vdouble* d = weight + stride()
    result = np.zeros(affines.shape[0])
    cdef double[::1] totals = result
    with nogil:
        for index in range(count_tiles(X.shape[0])):
            first = index * TILE
            length = load_tile(X, frame, first, tile)
            load_column(weights, first, weight)
            for draw in range(affines.shape[0]):
                whiten(tile, &affines[draw, 0, 0], p, p + 1, length, d + stride(), d)
                for i in range(length if eta else 0):
                    d[i] = vlog1p(constant(eta) * d[i]) * constant(1 / eta)
                totals[draw] += dot(weight, d, length)
    return result


cdef inline vdouble expm1_negative(vdouble x) noexcept nogil:
    """exp(x) - 1 for x <= 0, to 1e-13 of itself."""
    cdef vdouble series = horner(x, horner(x, constant(1.0 / 120), 1.0 / 24), 1.0 / 6)
    series = x * horner(x, horner(x, series, 0.5), 1)
    return if_less(x, constant(-0.003), vexp(x) - constant(1), series)


def averaged_tail(
    const double[::1] distances,
    const double[::1] weights,
    double eta,
    double p,
    double count,
    double strength,
    const double[::1] nodes,
    double step,
    double[::1] shrunk,
):
    """The weighted sum of E h under a normal-Wishart, and its slopes in count and log strength.

    `distances` are under the mean precision, and `nodes` rise by `step` in the log. Sets shrunk
    to the slopes in the distances. Needs eta > 0.
    """
    cdef Py_ssize_t index, first, i, node, length
    cdef vdouble* d
    _memory = allocate(8 * stride(), &d)
    cdef vdouble* weight = d + stride()
    cdef vdouble* logs = weight + stride()
    cdef vdouble* lost = logs + stride()
    cdef vdouble* sums = lost + stride()
    cdef vdouble one = constant(1), half = constant(count / 2), kept, shrink, share
    cdef double t, farthest, widening, rate, offset, mass
    cdef double[3] totals = [0, 0, 0]
    cdef bint is_last
    with nogil:
        for index in range(count_tiles(distances.shape[0])):
            first = index * TILE
            length = load_column(distances, first, d)
            load_column(weights, first, weight)
            farthest = 0
            for i in range(length * lanes(one)):
                farthest = max(farthest, get(d, i))
            for i in range(4 * stride()):
                sums[i] = constant(0)
            for node in range(nodes.shape[0] - 1, -1, -1):
                t = nodes[node]
                widening = 2 * t * eta / strength
                rate = 2 * t * eta / (count * (1 + widening))
                offset = -p / 2 * log1p(widening)
                mass = step * exp(-t) / eta
                # From here down the integrand is linear in t, so the rest is a geometric series.
                is_last = t * (1 + eta * (farthest + p / strength)) < 1e-7
                if is_last:
                    mass /= -expm1(-step)
                for i in range(length):
                    logs[i] = vlog1p(constant(rate) * d[i])
                for i in range(length):
                    lost[i] = expm1_negative(constant(offset) - half * logs[i])
                for i in range(length):
                    kept = constant(mass) * (one + lost[i])
                    shrink = constant(rate) / (one + constant(rate) * d[i])
                    share = shrink * d[i]
                    sums[i] -= constant(mass) * lost[i]
                    sums[stride() + i] += kept * (logs[i] - share)
                    sums[2 * stride() + i] += (
                        kept * (half * share - constant(p / 2))
                        * constant(widening / (1 + widening))
                    )
                    sums[3 * stride() + i] += kept * half * shrink * weight[i]
                if is_last:
                    break
            for i in range(3):
                totals[i] += dot(weight, sums + i * stride(), length)
            store_column(sums + 3 * stride(), shrunk, first)
    return totals[0], totals[1] / 2, totals[2]
