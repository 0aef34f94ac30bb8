# Elementary and gamma functions on every lane of a vector, without branches.
# The series are cut where their next term falls below the precision's rounding error.
# docs/special.md has the measured errors.

from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_SQRT2, NAN

from simd cimport exponent, if_less, scale2, splat, vector, vfloat, vmax, vmin, vround


cdef inline double by_precision(vector like, double single, double full) noexcept nogil:
    return single if vector is vfloat else full


cdef inline vector horner(vector x, vector tail, double coefficient) noexcept nogil:
    return tail * x + splat(x, coefficient)


cdef inline vector vexp(vector x) noexcept nogil:
    """exp(x), flushed to 0 below -86.2 (float32) or -707.7 (float64)."""
    cdef vector low = splat(x, by_precision(x, -86.2, -707.7))
    cdef vector clamped = vmin(splat(x, by_precision(x, 88.73, 709.79)), vmax(low, x))
    cdef vector n = vround(clamped * splat(x, M_LOG2E))
    # log 2 in two parts, the first so short that its product with n is exact.
    cdef vector r = clamped - n * splat(x, by_precision(x, 0.693359375, 0.6931471803691238))
    r = r - n * splat(x, by_precision(x, -2.121944400546906e-4, 1.9082149292705877e-10))

    cdef vector p = splat(x, 1.0 / 5040)
    if vector is not vfloat:
        p = horner(r, splat(x, 1.0 / 6227020800.0), 1.0 / 479001600)
        p = horner(r, horner(r, p, 1.0 / 39916800), 1.0 / 3628800)
        p = horner(r, horner(r, horner(r, p, 1.0 / 362880), 1.0 / 40320), 1.0 / 5040)
    p = horner(r, horner(r, horner(r, p, 1.0 / 720), 1.0 / 120), 1.0 / 24)
    p = horner(r, horner(r, horner(r, horner(r, p, 1.0 / 6), 0.5), 1), 1)
    # Half the result is always finite, so doubling it overflows exactly where exp does.
    cdef vector half = vmax(scale2(p, n - splat(x, 1)), p - p)
    return if_less(x, low, splat(x, 0), half + half)


cdef inline vector vlog_normal(vector x) noexcept nogil:
    """log(x) for x that is positive, finite and not denormal: 2 atanh((m - 1) / (m + 1))."""
    cdef vector one = splat(x, 1)
    cdef vector n = exponent(x * splat(x, M_SQRT2))
    cdef vector m = scale2(x, -n)
    cdef vector s = (m - one) / (m + one)
    cdef vector z = s * s
    cdef vector p = splat(x, 2.0 / 9)
    if vector is not vfloat:
        p = horner(z, horner(z, splat(x, 2.0 / 19), 2.0 / 17), 2.0 / 15)
        p = horner(z, horner(z, horner(z, p, 2.0 / 13), 2.0 / 11), 2.0 / 9)
    p = horner(z, horner(z, horner(z, horner(z, p, 2.0 / 7), 2.0 / 5), 2.0 / 3), 2)
    return n * splat(x, M_LN2) + s * p


cdef inline vector vlog(vector x) noexcept nogil:
    """log(x) for any x."""
    cdef vector zero = splat(x, 0)
    cdef vector infinity = splat(x, INFINITY)
    cdef vector tiny = splat(x, by_precision(x, 2.0 ** -126, 2.0 ** -1022))
    cdef vector y = vlog_normal(if_less(x, tiny, x * splat(x, 2.0 ** 54), x))
    y = y - if_less(x, tiny, splat(x, 54 * M_LN2), zero)
    y = if_less(zero, x, y, if_less(x, zero, splat(x, NAN), -infinity))
    return if_less(x, infinity, y, x)


cdef inline vector vlog1p(vector x) noexcept nogil:
    """log(1 + x) for finite x > -1, accurate near 0."""
    cdef vector one = splat(x, 1)
    cdef vector u = one + x
    return vlog_normal(u) + (x - (u - one)) / u


cdef inline vector rising_product(vector x, vector* derivative, vector* shifted) noexcept nogil:
    """x (x + 1) ... (x + s - 1), which carries a small x up to where the series converge.

    Also gives its derivative and x + s. A large x needs no shift: there s = 0.
    """
    cdef int j, shift = 4 if vector is vfloat else 10
    cdef vector limit = splat(x, shift)
    cdef vector small = vmin(x, limit)
    cdef vector product = small, slope = splat(x, 1), factor
    for j in range(1, shift):
        factor = small + splat(x, j)
        slope = slope * factor + product
        product = product * factor
    derivative[0] = if_less(x, limit, slope, splat(x, 0))
    shifted[0] = if_less(x, limit, x + limit, x)
    return if_less(x, limit, product, splat(x, 1))


cdef inline vector split_digamma(vector x, vector* y) noexcept nogil:
    """Return t, and set y, such that digamma(x) = log(y) + t, for x >= 0.

    So exp(digamma(x)) = y exp(t) needs no logarithm, and can be rescaled inside the exponent.
    """
    cdef vector derivative, shifted
    cdef vector product = rising_product(x, &derivative, &shifted)
    y[0] = shifted - splat(x, 0.5)
    cdef vector z = splat(x, 1) / (y[0] * y[0])
    cdef vector p = splat(x, 31.0 / 8064)
    if vector is not vfloat:
        p = horner(z, splat(x, 8191.0 / 98304), -1414477.0 / 67092480)
        p = horner(z, horner(z, horner(z, p, 511.0 / 67584), -127.0 / 30720), 31.0 / 8064)
    return z * horner(z, horner(z, p, -7.0 / 960), 1.0 / 24) - derivative / product


cdef inline vector vdigamma(vector x) noexcept nogil:
    """digamma(x) for x >= 0."""
    cdef vector y
    cdef vector t = split_digamma(x, &y)
    return if_less(y, splat(x, INFINITY), vlog_normal(y) + t, y)


cdef inline vector vexp_digamma(vector x) noexcept nogil:
    """exp(digamma(x)) for x >= 0."""
    cdef vector y
    cdef vector t = split_digamma(x, &y)
    return y * vexp(t)


cdef inline vector vlgamma(vector x) noexcept nogil:
    """log Gamma(x) for finite x >= 0, by Stirling's series."""
    cdef vector derivative, y
    cdef vector product = rising_product(x, &derivative, &y)
    cdef vector inverse = splat(x, 1) / y
    cdef vector z = inverse * inverse
    cdef vector p = splat(x, 1.0 / 1260)
    if vector is not vfloat:
        p = horner(z, splat(x, 1.0 / 156), -691.0 / 360360)
        p = horner(z, horner(z, horner(z, p, 1.0 / 1188), -1.0 / 1680), 1.0 / 1260)
    p = inverse * horner(z, horner(z, p, -1.0 / 360), 1.0 / 12) + splat(x, 0.9189385332046727)
    return (y - splat(x, 0.5)) * vlog_normal(y) - y - vlog(product) + p
