"""The probit log likelihood and its derivatives, finite and accurate in both tails."""

import numpy as np

from libc.math cimport ceil, sqrt

from simd cimport get, if_less, lanes, vdouble, vmax, vmin
from tiles cimport (
    TILE, add_moments, allocate, combine, constant, count_tiles, dot, load_column, load_tile,
    mirror, next_rows, stride,
)
from vecmath cimport horner, vexp, vlog_normal

cdef double LOG_ROOT_2PI = 0.9189385332046727

# (a + 5) Phi(-a) / phi(a) in powers of (a - 5) / (a + 5): a Chebyshev fit, to 5e-17 for a >= 0.
cdef double[24] MILLS = [
    1.9280810471531575, -1.66786659518896, 1.2415470615738775, -0.7859110755465564,
    0.4136447157321585, -0.17325473408686237, 0.05212550242204108, -0.007503282824110726,
    -0.001999962068763271, 0.0013658591836822514, -0.00014883252059344195,
    -0.00012473575030704642, 4.1812674011026156e-05, 9.975019887056722e-06,
    -6.940506858753588e-06, -8.364769829555506e-07, 1.0865133209531299e-06,
    9.714014063729512e-08, -1.6895078588786814e-07, -1.7716963082651302e-08,
    2.3233082810126316e-08, 3.314020668482012e-09, -1.9658975117262993e-09,
    -3.5573872689803867e-10,
]


cdef inline vdouble mills_ratio(vdouble a) noexcept nogil:
    """Phi(-a) / phi(a), for a >= 0."""
    cdef vdouble inverse = constant(1) / (a + constant(5))
    cdef vdouble t = (a - constant(5)) * inverse
    cdef vdouble square = t * t, even = constant(MILLS[22]), odd = constant(MILLS[23])
    cdef int k
    for k in range(20, -1, -2):
        even, odd = horner(square, even, MILLS[k]), horner(square, odd, MILLS[k + 1])
    return (even + t * odd) * inverse


cdef inline vdouble log_density(vdouble u) noexcept nogil:
    return constant(-0.5) * u * u - constant(LOG_ROOT_2PI)


cdef void link(
    const vdouble* u, Py_ssize_t length, vdouble* value, vdouble* slope, vdouble* bend
) noexcept nogil:
    """log Phi(u), its derivative, and minus its second derivative.

    Three short loops overlap in the processor far better than one long one.
    """
    cdef vdouble zero = constant(0), one = constant(1), mills, density, mass, ratio
    cdef Py_ssize_t i
    for i in range(length):
        bend[i] = mills_ratio(vmax(u[i], -u[i]))
    for i in range(length):
        # Stopping at exp(-600) keeps later products clear of denormals.
        slope[i] = vexp(vmax(constant(-600), log_density(u[i])))
    for i in range(length):
        mills, density = bend[i], slope[i]
        # Below 0, phi(u) is divided out of Phi(u), so nothing underflows.
        mass = if_less(u[i], zero, mills, one - density * mills)
        slope[i] = ratio = if_less(u[i], zero, one, density) / mass
        value[i] = vlog_normal(mass) + if_less(u[i], zero, log_density(u[i]), zero)
        bend[i] = if_less(u[i], constant(-1e4), one, vmin(one, ratio * (ratio + u[i])))


cdef void averaged_link(
    const vdouble* u, const vdouble* variance, Py_ssize_t length, vdouble* results, vdouble* work
) noexcept nogil:
    """The three columns of `link`, averaged over normals by the trapezoid rule.

    The step shrinks as the normal widens, which holds the error below about 1e-11.
    """
    cdef vdouble* sd = work + 4 * stride()
    cdef vdouble mass
    cdef double widest = 0, step, z
    cdef Py_ssize_t i, j, node, reach
    for i in range(length * lanes(u[0])):
        (<double*>sd)[i] = sqrt(get(variance, i))
        widest = max(widest, get(variance, i))
    step = 0.8 / sqrt(1 + 1.3 * min(widest, 1e6))
    reach = <Py_ssize_t>ceil(7.9 / step)
    for i in range(3 * stride()):
        results[i] = constant(0)
    for node in range(-reach, reach + 1):
        z = node * step
        for i in range(length):
            work[i] = u[i] + constant(z) * sd[i]
        link(work, length, work + stride(), work + 2 * stride(), work + 3 * stride())
        mass = constant(step) * vexp(log_density(constant(z)))
        for j in range(3):
            for i in range(length):
                results[j * stride() + i] += mass * work[(j + 1) * stride() + i]


cdef inline void load_signs(
    const signed char[::1] signs, Py_ssize_t first, vdouble* column
) noexcept nogil:
    cdef const signed char* source = &signs[first]
    cdef Py_ssize_t i
    for i in range(min(signs.shape[0] - first, <Py_ssize_t>TILE)):
        (<double*>column)[i] = source[i]


cdef inline void margins(
    const vdouble* tile, const double* beta, Py_ssize_t width, const vdouble* sign,
    Py_ssize_t length, vdouble* out
) noexcept nogil:
    cdef Py_ssize_t i
    combine(tile, beta, width, length, out)
    for i in range(length):
        out[i] *= sign[i]


def expand(
    const double[:, :] X,
    const double[:, ::1] frame,
    const double[::1] weights,
    const signed char[::1] signs,
    const double[::1] beta,
    const double[::1] variances,
    bint with_curvature,
):
    """The log likelihood, its gradient and, if asked, minus its Hessian.

    Given `variances`, each is averaged over normal noise in every row's linear predictor.
    """
    cdef Py_ssize_t index, first, i, j, length, width = X.shape[1] + 1
    cdef vdouble* tile
    _memory = allocate((width + 12) * stride(), &tile)
    cdef vdouble* weight = tile + width * stride()
    cdef vdouble* sign = weight + stride()
    cdef vdouble* u = sign + stride()
    cdef vdouble* value = u + stride()
    cdef vdouble* slope = value + stride()
    cdef vdouble* bend = slope + stride()
    cdef vdouble* variance = bend + stride()
    cdef bint is_averaged = variances is not None
    cdef double total = 0
    gradient_array, curvature_array = np.zeros(width), np.zeros((width, width))
    cdef double[::1] gradient = gradient_array
    cdef double[:, ::1] curvature = curvature_array
    with nogil:
        for index in range(count_tiles(X.shape[0])):
            first = index * TILE
            length = load_tile(X, frame, first, tile)
            load_column(weights, first, weight)
            load_signs(signs, first, sign)
            margins(tile, &beta[0], width, sign, length, u)
            if is_averaged:
                load_column(variances, first, variance)
                averaged_link(u, variance, length, value, variance + stride())
            else:
                link(u, length, value, slope, bend)
            total += dot(weight, value, length)
            for i in range(length):
                slope[i] *= weight[i] * sign[i]
                bend[i] *= weight[i]
            for j in range(width):
                gradient[j] += dot(tile + j * stride(), slope, length)
            if with_curvature:
                add_moments(tile, bend, width, length, &curvature[0, 0], next_rows(X, first))
        mirror(curvature)
    return total, gradient_array, curvature_array


def log_likelihoods(
    const double[:, :] X,
    const double[:, ::1] frame,
    const double[::1] weights,
    const signed char[::1] signs,
    const double[:, ::1] betas,
):
    """The log likelihood at each row of betas."""
    cdef Py_ssize_t index, first, draw, length, width = X.shape[1] + 1
    cdef vdouble* tile
    _memory = allocate((width + 6) * stride(), &tile)
    cdef vdouble* weight = tile + width * stride()
    cdef vdouble* sign = weight + stride()
    cdef vdouble* u = sign + stride()
    cdef vdouble* value = u + stride()
    result = np.zeros(betas.shape[0])
    cdef double[::1] totals = result
    with nogil:
        for index in range(count_tiles(X.shape[0])):
            first = index * TILE
            length = load_tile(X, frame, first, tile)
            load_column(weights, first, weight)
            load_signs(signs, first, sign)
            for draw in range(betas.shape[0]):
                margins(tile, &betas[draw, 0], width, sign, length, u)
                link(u, length, value, value + stride(), value + 2 * stride())
                totals[draw] += dot(weight, value, length)
    return result
