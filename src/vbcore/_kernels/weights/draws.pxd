# Random draws from SplitMix64, whose one word of state lets each problem have its own stream.

from libc.math cimport M_PI, cos, log, sqrt
from libc.stdint cimport uint64_t

from problem cimport filled, width
from simd cimport put, vdouble
from vecmath cimport vlog_normal


cdef inline uint64_t mixed(uint64_t x) noexcept nogil:
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline double uniform(uint64_t* state) noexcept nogil:
    """Strictly between 0 and 1."""
    state[0] += 0x9E3779B97F4A7C15ULL
    return (<long long>(mixed(state[0]) >> 12) + 0.5) / 4503599627370496.0


cdef inline Py_ssize_t below(uint64_t* state, Py_ssize_t n) noexcept nogil:
    return min(<Py_ssize_t>(uniform(state) * n), n - 1)


cdef inline vdouble uniforms(uint64_t* state) noexcept nogil:
    cdef vdouble draws = filled(0)
    cdef int i
    for i in range(width()):
        put(&draws, i, uniform(state))
    return draws


cdef inline vdouble logistics(uint64_t* state) noexcept nogil:
    cdef vdouble u = uniforms(state)
    return vlog_normal(u / (filled(1) - u))


cdef inline double log_gamma_draw(uint64_t* state, double shape) noexcept nogil:
    """The logarithm of a Gamma draw, by Marsaglia and Tsang's method.

    Gamma(a) is Gamma(a + 1) U^(1/a), whose logarithm does not underflow for a small a.
    """
    cdef double x, v, d = shape + 2.0 / 3
    while True:
        x = sqrt(-2 * log(uniform(state)))
        x *= cos(2 * M_PI * uniform(state))
        v = 1 + x / sqrt(9 * d)
        v = v * v * v
        if v > 0 and log(uniform(state)) < x * x / 2 + d * (1 - v + log(v)):
            return log(d * v) + log(uniform(state)) / shape
