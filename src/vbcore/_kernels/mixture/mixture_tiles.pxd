# The arithmetic of a mixture's pass, on one tile of rows.
#
# A tile is stored in lines, one for each column of the data or each component, so a vector holds
# one quantity for several rows and no row's result depends on its neighbours. `n` counts rows.
# Loops of constant length unroll, which keeps their small arrays in registers.

from libc.math cimport M_LOG2E, sqrt

from simd cimport (
    VECTOR_BYTES, if_less, scale2, splat, sums, transpose, vdouble, vmax, vround, vsum,
)
from vecmath cimport horner, vlog_normal

cdef enum:
    ROWS = 256
    LINE = 264  # not a power of two, whose lines would share a few cache sets
    PADDING = 32  # the functions that score take a multiple of this many rows


# A function that takes a Count is compiled once for each size, and reads it with sizeof.
cdef struct One:
    char[1] size
cdef struct Two:
    char[2] size
cdef struct Three:
    char[3] size
cdef struct Four:
    char[4] size
ctypedef fused Count:
    One
    Two
    Three
    Four


cdef inline Py_ssize_t width() noexcept nogil:
    return VECTOR_BYTES // 8


cdef inline vdouble* at(const double* address) noexcept nogil:
    return <vdouble*>address


cdef inline vdouble every(double x) noexcept nogil:
    return splat(at(NULL)[0], x)


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t multiple) noexcept nogil:
    return (n + multiple - 1) // multiple * multiple


cdef inline void fill(double* line, Py_ssize_t start, Py_ssize_t stop, double x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(start, stop):
        line[i] = x


cdef inline void load_tile(
    const double* rows, Py_ssize_t n, Py_ssize_t d, double* x
) noexcept nogil:
    """Turn n rows of d numbers into d lines, padded with zeros."""
    cdef vdouble[4] square
    cdef Py_ssize_t group, block, i, j, w = width()
    for group in range(n // w):
        for block in range(d // w):
            for i in range(w):
                square[i] = at(rows + (group * w + i) * d + block * w)[0]
            transpose(&square[0])
            for i in range(w):
                at(x + (block * w + i) * LINE)[group] = square[i]
    for j in range(d):
        for i in range(n - n % w if j < d - d % w else 0, n):
            x[j * LINE + i] = rows[i * d + j]
        fill(x + j * LINE, n, round_up(n, PADDING), 0)


cdef inline void score_linear(
    const double* x, Py_ssize_t n, Py_ssize_t d, const double* slopes, Py_ssize_t n_components,
    double* scores,
) noexcept nogil:
    """scores[k] += slopes[k] . x, for every component."""
    cdef vdouble[4][2] total
    cdef const double* rows[4]
    cdef Py_ssize_t block, pair, i, j, v
    for block in range((n_components + 3) // 4):
        for i in range(4):
            rows[i] = slopes + min(4 * block + i, n_components - 1) * d
        for pair in range(n // (2 * width())):
            for i in range(4):
                total[i][0] = total[i][1] = every(0)
            for j in range(d):
                for i in range(4):
                    for v in range(2):
                        total[i][v] += every(rows[i][j]) * at(x + j * LINE)[2 * pair + v]
            for i in range(4):
                if 4 * block + i < n_components:
                    for v in range(2):
                        at(scores + (4 * block + i) * LINE)[2 * pair + v] += total[i][v]


cdef inline void score_diagonal(
    const double* x, Py_ssize_t n, Py_ssize_t d, const double* mean, const double* whitener,
    double* score,
) noexcept nogil:
    """score -= |whitener * (x - mean)|^2 / 2."""
    cdef vdouble[8] total
    cdef vdouble y
    cdef Py_ssize_t group, j, v
    for group in range(n // (8 * width())):
        for v in range(8):
            total[v] = every(0)
        for j in range(d):
            for v in range(8):
                y = (at(x + j * LINE)[8 * group + v] - every(mean[j])) * every(whitener[j])
                total[v] += y * y
        for v in range(8):
            at(score)[8 * group + v] -= every(0.5) * total[v]


cdef inline void score_band(
    const double* x, Py_ssize_t n, Py_ssize_t d, const double* mean, const double* whitener,
    Py_ssize_t first, double* score, Count* size,
) noexcept nogil:
    """What a few rows of the whitener, from row `first`, take from the score."""
    cdef vdouble[4][2] y
    cdef vdouble[2] z
    cdef vdouble total
    cdef const double* band = whitener + first * d
    cdef Py_ssize_t pair, i, j, v, height = sizeof(Count)
    for pair in range(n // (2 * width())):
        for j in range(height):
            for v in range(2):
                z[v] = at(x + (first + j) * LINE)[2 * pair + v] - every(mean[first + j])
            for i in range(height):
                for v in range(2):
                    if j == 0:
                        y[i][v] = every(band[i * d + first]) * z[v]
                    elif i >= j:
                        y[i][v] += every(band[i * d + first + j]) * z[v]
        for j in range(first):
            for v in range(2):
                z[v] = at(x + j * LINE)[2 * pair + v] - every(mean[j])
            for i in range(height):
                for v in range(2):
                    y[i][v] += every(band[i * d + j]) * z[v]
        for v in range(2):
            total = y[0][v] * y[0][v]
            for i in range(1, height):
                total += y[i][v] * y[i][v]
            at(score)[2 * pair + v] -= every(0.5) * total


cdef inline void score_full(
    const double* x, Py_ssize_t n, Py_ssize_t d, const double* mean, const double* whitener,
    double* score,
) noexcept nogil:
    """score -= |whitener (x - mean)|^2 / 2, for a lower triangular whitener."""
    cdef Py_ssize_t band
    if d % 4 == 1:
        score_band(x, n, d, mean, whitener, 0, score, <One*>NULL)
    elif d % 4 == 2:
        score_band(x, n, d, mean, whitener, 0, score, <Two*>NULL)
    elif d % 4 == 3:
        score_band(x, n, d, mean, whitener, 0, score, <Three*>NULL)
    for band in range(d // 4):
        score_band(x, n, d, mean, whitener, d % 4 + 4 * band, score, <Four*>NULL)


cdef inline vdouble exp_or_zero(vdouble x, double cut) noexcept nogil:
    """exp(x) from -cut to 0, and 0 for anything lower or NaN. The pass spends most time here.

    With no edge cases, it is twice as fast as vexp. The series is a Chebyshev fit to 2**r on
    [-1/2, 1/2], good to 4e-16, in two halves that run side by side.
    """
    cdef vdouble n = vround(x * every(M_LOG2E))
    cdef vdouble r = x * every(M_LOG2E) - n
    cdef vdouble s = r * r
    cdef vdouble even = horner(s, every(7.070977866508138e-09), 1.3215451633221434e-06)
    cdef vdouble odd = horner(s, every(1.0205905413765595e-07), 1.5252672924850737e-05)
    even = horner(s, horner(s, even, 0.00015403530424776529), 0.009618129107618665)
    odd = horner(s, horner(s, odd, 0.0013333558200794592), 0.05550410866465167)
    even = horner(s, horner(s, even, 0.24022650695910075), 1)
    odd = horner(s, odd, 0.6931471805599462)
    return if_less(every(-cut), x, scale2(odd * r + even, n), every(0))


cdef inline void normalise(
    double* scores, Py_ssize_t n, Py_ssize_t n_components, const double* weights, double cut,
    double* log_totals,
) noexcept nogil:
    """Turn scores into shares that sum to each row's weight, and give the log of their sum.

    A score more than `cut` below the row's best gets a share of 0.
    """
    cdef vdouble[4] top, total
    cdef vdouble share, lowest = every(-1e300)
    cdef vdouble* line
    cdef Py_ssize_t group, k, v
    for group in range(n // (4 * width())):
        for v in range(4):
            top[v], total[v] = lowest, every(0)
        for k in range(n_components):
            for v in range(4):
                top[v] = vmax(at(scores + k * LINE)[4 * group + v], top[v])
        for k in range(n_components):
            line = at(scores + k * LINE) + 4 * group
            for v in range(4):
                share = exp_or_zero(vmax(line[v], lowest) - top[v], cut)
                line[v] = share
                total[v] += share
        for v in range(4):
            at(log_totals)[4 * group + v] = top[v] + vlog_normal(total[v])
            total[v] = at(weights)[4 * group + v] / total[v]
        for k in range(n_components):
            for v in range(4):
                at(scores + k * LINE)[4 * group + v] *= total[v]


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    """For n a multiple of PADDING. A null b stands for ones."""
    cdef vdouble[4] total
    cdef Py_ssize_t group, v
    for v in range(4):
        total[v] = every(0)
    for group in range(n // (4 * width())):
        for v in range(4):
            total[v] += at(a)[4 * group + v] * (at(b)[4 * group + v] if b else every(1))
    total[0] = (total[0] + total[1]) + (total[2] + total[3])
    return vsum(total[0])


cdef inline void nine_dots(
    const double** a, const double** b, Py_ssize_t n, bint lower, double* out
) noexcept nogil:
    """out[3 i + j] = a[i] . b[j], or only those with j <= i. Writes up to 12 numbers."""
    cdef vdouble[12] total
    cdef Py_ssize_t i, j, v
    for i in range(12):
        total[i] = every(0)
    for v in range(n // width()):
        for i in range(3):
            for j in range(3):
                if j <= i or not lower:
                    total[3 * i + j] += at(a[i])[v] * at(b[j])[v]
    for i in range(12 // width()):
        at(out)[i] = sums(&total[i * width()])


cdef inline void add_dots(
    const double* a, Py_ssize_t n_a, const double* b, Py_ssize_t n_b, Py_ssize_t n, double* out,
    Py_ssize_t out_stride,
) noexcept nogil:
    """out[i, j] += line i of a . line j of b. If a is b, only the lower triangle is right."""
    cdef double[12] dots
    cdef const double* left[3]
    cdef const double* right[3]
    cdef Py_ssize_t p, q, i, j
    for p in range((n_a + 2) // 3):
        for q in range(p + 1 if a == b else (n_b + 2) // 3):
            for i in range(3):
                left[i] = a + min(3 * p + i, n_a - 1) * LINE
                right[i] = b + min(3 * q + i, n_b - 1) * LINE
            if a == b and p == q:
                nine_dots(left, left, n, True, dots)
            else:
                nine_dots(left, right, n, False, dots)
            for i in range(3):
                for j in range(3):
                    if 3 * p + i < n_a and 3 * q + j < n_b:
                        out[(3 * p + i) * out_stride + 3 * q + j] += dots[3 * i + j]


cdef inline void add_diagonal_moments(
    const double* x, Py_ssize_t n, Py_ssize_t d, const double* mean, const double* shares,
    double* first, double* second,
) noexcept nogil:
    """Add up shares * z and shares * z^2, for z = x - mean."""
    cdef vdouble[8] total
    cdef double[8] results
    cdef Py_ssize_t[4] column
    cdef vdouble z, weighted
    cdef Py_ssize_t block, i, v
    for block in range((d + 3) // 4):
        for i in range(4):
            column[i] = min(4 * block + i, d - 1)
            total[i] = total[4 + i] = every(0)
        for v in range(n // width()):
            for i in range(4):
                z = at(x + column[i] * LINE)[v] - every(mean[column[i]])
                weighted = at(shares)[v] * z
                total[i] += weighted
                total[4 + i] += weighted * z
        for i in range(8 // width()):
            at(results)[i] = sums(&total[i * width()])
        for i in range(min(4, d - 4 * block)):
            first[4 * block + i] += results[i]
            second[4 * block + i] += results[4 + i]


cdef inline void add_few_moments(
    const double* x, Py_ssize_t n, const double* mean, const double* shares, double* out,
    Count* size,
) noexcept nogil:
    """`add_full_moments` for d <= 4, where the sums all but fit in registers."""
    cdef vdouble[4][5] total
    cdef vdouble[4] z
    cdef vdouble weighted
    cdef Py_ssize_t i, j, v, d = sizeof(Count)
    for i in range(d):
        for j in range(5):
            total[i][j] = every(0)
    for v in range(n // width()):
        for i in range(d):
            z[i] = at(x + i * LINE)[v] - every(mean[i])
            weighted = at(shares)[v] * z[i]
            total[i][4] += weighted
            for j in range(d):
                if j <= i:
                    total[i][j] += weighted * z[j]
    for i in range(d):
        out[d * (d + 1) + i] += vsum(total[i][4])
        for j in range(d):
            if j <= i:
                out[i * (d + 1) + j] += vsum(total[i][j])


cdef inline void add_full_moments(
    const double* x, Py_ssize_t n, Py_ssize_t d, const double* mean, const double* shares,
    double* scratch, double* out,
) noexcept nogil:
    """Add up shares * z z' below the diagonal of out, for z = (x - mean, 1).

    The last diagonal entry is not to be relied on. scratch holds d + 1 lines, and may be x.
    """
    cdef double* roots = scratch + d * LINE
    cdef vdouble centre
    cdef Py_ssize_t i, j
    if d == 1:
        add_few_moments(x, n, mean, shares, out, <One*>NULL)
    elif d == 2:
        add_few_moments(x, n, mean, shares, out, <Two*>NULL)
    elif d == 3:
        add_few_moments(x, n, mean, shares, out, <Three*>NULL)
    elif d == 4:
        add_few_moments(x, n, mean, shares, out, <Four*>NULL)
    else:
        for i in range(n):
            roots[i] = sqrt(shares[i])
        for j in range(d):
            centre = every(mean[j])
            for i in range(n // width()):
                at(scratch + j * LINE)[i] = (at(x + j * LINE)[i] - centre) * at(roots)[i]
        add_dots(scratch, d + 1, scratch, d + 1, n, out, d + 1)
