"""The evidence itself: by the Polya urn, or for two components by quadrature."""

from libc.math cimport INFINITY, cosh, exp, fabs, floor, log, log1p, sinh, sqrt
from libc.string cimport memset

from problem cimport (
    Batch, Problem, allocate, filled, load, log_beta, open_batch, slot, take, width,
)
from signals cimport heed_signals
from simd cimport get, if_less, vdouble, vsum
from vecmath cimport vlog_normal

cdef enum:
    URN_FOR_TWO = 100  # up to this many observations, the urn beats quadrature


cdef struct Urn:
    # A state is a vector of component counts, held as its running totals. Its rank is its place
    # in the combinatorial number system, which does not depend on the last count.
    double* mass
    Py_ssize_t* totals  # K + 1 of them, from 0
    Py_ssize_t* drops  # [s * K + k]: the fall in rank when total k + 1 goes from s to s - 1
    Py_ssize_t* order
    Py_ssize_t K


cdef inline void last_state(Urn* urn, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(urn.K + 1):
        urn.totals[k] = n if k else 0


cdef inline void previous_state(Urn* urn) noexcept nogil:
    cdef Py_ssize_t k, j = 1
    while j < urn.K and urn.totals[j] == 0:
        j += 1
    urn.totals[j] -= 1
    for k in range(1, j):
        urn.totals[k] = urn.totals[j]


cdef inline Py_ssize_t n_states(const Urn* urn, Py_ssize_t n) noexcept nogil:
    return urn.drops[(n + 1) * urn.K + urn.K - 1]


cdef double draw(
    Urn* urn, Py_ssize_t n, const double* row, const double* alpha, double scale
) noexcept nogil:
    """Take in the n-th observation, in place, and return the new total mass."""
    cdef Py_ssize_t rank, source, k, count, K = urn.K
    cdef double mass, total = 0
    last_state(urn, n)
    for rank in range(n_states(urn, n) - 1, -1, -1):
        source, mass = rank, 0
        for k in range(K - 1, -1, -1):
            if k < K - 1:
                source -= urn.drops[urn.totals[k + 1] * K + k]
            count = urn.totals[k + 1] - urn.totals[k]
            if count:
                mass += urn.mass[source] * row[k * width()] * (alpha[k] + (count - 1))
        urn.mass[rank] = mass * scale
        total += mass * scale
        previous_state(urn)
    return total


cdef int by_urn(
    Urn* urn, const Problem* problem, const double* alpha, double* summary, double* mean
) except -1 nogil:
    cdef Py_ssize_t i, j, k, rank, n = 0, K = urn.K
    cdef double size = 0, total = 1, share, spread = 0
    cdef size_t shuffle = 1
    for k in range(K):
        size += alpha[k]
        mean[k] = 0
    # Shuffled: in sorted data, states that the late rows need would underflow in the early ones.
    for i in range(problem.n_tiles * width()):
        for _ in range(<Py_ssize_t>get(problem.counts, i)):
            shuffle = shuffle * 48271 % 2147483647
            j = shuffle % (n + 1)
            urn.order[n] = urn.order[j]
            urn.order[j] = i
            n += 1
    urn.mass[0], summary[0], summary[1], summary[2] = 1, 0, 1, True
    for i in range(n):
        total = draw(urn, i + 1, slot(problem, urn.order[i]), alpha, 1 / (total * (size + i)))
        summary[0] += log(total)
        heed_signals(i + 1, n_states(urn, i) * K)

    size += n
    for j in range(2):
        last_state(urn, n)
        for rank in range(n_states(urn, n) - 1, -1, -1):
            for k in range(K):
                share = (alpha[k] + (urn.totals[k + 1] - urn.totals[k])) / size
                if j == 0:
                    mean[k] += urn.mass[rank] / total * share
                else:
                    spread += urn.mass[rank] * (
                        (share - mean[k]) ** 2 + share * (1 - share) / (size + 1)
                    )
            previous_state(urn)
    summary[3] = spread / total
    return 0


cdef inline double log_sigmoid(double x) noexcept nogil:
    return min(x, 0) - log1p(exp(-fabs(x)))


cdef double log_integrand(
    const Problem* problem, const double* alpha, double x, double* w
) noexcept nogil:
    """At x = log(w[0] / w[1]), without the prior's normaliser. Sets w."""
    cdef double first = log_sigmoid(x), second = log_sigmoid(-x)
    cdef vdouble tiny = filled(1e-300), total = filled(0), z, logs
    cdef const vdouble* tile
    cdef Py_ssize_t t
    w[0], w[1] = exp(first), exp(second)
    for t in range(problem.n_tiles):
        tile = problem.tiles + 2 * t
        z = tile[0] * filled(w[0]) + tile[1] * filled(w[1])
        # Only a row that needs the lesser component can underflow, and then z is that weight.
        logs = if_less(z, tiny, filled(min(first, second)), vlog_normal(z))
        total += problem.counts[t] * logs
    return vsum(total) + alpha[0] * first + alpha[1] * second


cdef double find_peak(const Problem* problem, const double* alpha, double* spread) noexcept nogil:
    """The integrand's one peak, by Newton's method inside a shrinking bracket, and its width."""
    cdef double low = log(alpha[0] / (alpha[1] + problem.total))
    cdef double high = log((alpha[0] + problem.total) / alpha[1])
    cdef double x = (low + high) / 2, first, second, slope, curvature
    cdef vdouble slopes, curvatures, ratio
    cdef const vdouble* tile
    cdef Py_ssize_t t
    for _ in range(60):
        first, second = exp(log_sigmoid(x)), exp(log_sigmoid(-x))
        slopes = curvatures = filled(0)
        for t in range(problem.n_tiles):
            tile = problem.tiles + 2 * t
            ratio = (tile[0] - tile[1]) * filled(first * second) / (
                tile[0] * filled(first) + tile[1] * filled(second)
            )
            slopes += problem.counts[t] * ratio
            curvatures += problem.counts[t] * ratio * ratio
        slope = vsum(slopes) + alpha[0] * second - alpha[1] * first
        curvature = vsum(curvatures) + alpha[0] * second * second + alpha[1] * first * first
        if slope * slope < 1e-4 * curvature:
            break
        low, high = (x, high) if slope > 0 else (low, x)
        x += slope / curvature
        if not low + (high - low) / 16 < x < high - (high - low) / 16:
            x = (low + high) / 2
    spread[0] = min(1 / sqrt(curvature), 1)
    return x


cdef int by_quadrature(
    const Problem* problem, const double* alpha, double* summary, double* mean
) except -1 nogil:
    """The trapezoid rule in v, where x = peak + width sinh(v), halving its step to settle."""
    cdef double[2] w, centre
    cdef double[4] sums  # of the integrand times 1, w[0], w[1] and a squared deviation
    cdef double spread, v, term, area = INFINITY, before, step = 1
    cdef double peak = find_peak(problem, alpha, &spread)
    cdef double top = log_integrand(problem, alpha, peak, centre)
    cdef int level, side, lesser = centre[1] < centre[0]
    cdef double noise = 1e-12 + 1e-14 * (fabs(top) + problem.total)
    sums[0], sums[1], sums[2], sums[3] = 1, centre[0], centre[1], 0
    summary[1] = summary[2] = 0
    for level in range(14):
        for side in range(-1, 2, 2):
            v, term = step, 1
            while term > 1e-19 and v < 700:
                term = log_integrand(problem, alpha, peak + side * spread * sinh(v), w)
                term = exp(term - top) * cosh(v)
                sums[0] += term
                sums[1] += term * w[0]
                sums[2] += term * w[1]
                sums[3] += term * (w[lesser] - centre[lesser]) ** 2
                v += 2 * step if level else step
                summary[1] += 1
                heed_signals(<Py_ssize_t>summary[1], problem.n_tiles * 8)
        before, area = area, sums[0] * step * spread
        # Halving the step squares the error.
        if fabs(area - before) <= max(noise, 1e-9) * area:
            summary[2] = True
            break
        step /= 2
    summary[0] = top + log(area) - log_beta(alpha, 2)
    mean[0], mean[1] = sums[1] / sums[0], sums[2] / sums[0]
    summary[3] = 2 * (sums[3] / sums[0] - (mean[lesser] - centre[lesser]) ** 2)
    return 0


cdef bint suits_urn(const Problem* problem) noexcept nogil:
    cdef Py_ssize_t i
    if problem.K > 2:
        return True
    if problem.total > URN_FOR_TWO:
        return False
    for i in range(problem.n_tiles * width()):
        if get(problem.counts, i) != floor(get(problem.counts, i)):
            return False
    return True


def integrate(
    problems, Py_ssize_t first, Py_ssize_t last, double[:, ::1] summary, double[:, ::1] mean,
    const double[::1] alpha, Py_ssize_t most_draws,
):
    """A function of a batch, as in fit.pyx. A summary ends with the weights' summed variance.

    With more than two components, counts are whole and no problem's sum exceeds most_draws.
    """
    cdef Batch batch
    cdef Problem problem
    cdef Urn urn
    cdef Py_ssize_t b, s, k, K = alpha.shape[0], n = URN_FOR_TWO if K == 2 else most_draws
    owner = open_batch(problems, 0, &batch, &problem)
    cdef double* pool = <double*>allocate(owner, (n + 3) * (K + 1))
    urn.K = K
    urn.totals, urn.order = <Py_ssize_t*>take(&pool, K + 1), <Py_ssize_t*>take(&pool, n)
    urn.drops = <Py_ssize_t*>take(&pool, (n + 2) * K)
    memset(urn.drops, 0, K * sizeof(Py_ssize_t))
    for s in range(1, n + 2):
        urn.drops[s * K] = 1
        for k in range(1, K):
            urn.drops[s * K + k] = urn.drops[s * K + k - 1] + urn.drops[(s - 1) * K + k]
    urn.mass = <double*>allocate(owner, n_states(&urn, n) // width() + 1)
    with nogil:
        for b in range(first, last):
            load(&batch, b, NULL, &problem)
            if suits_urn(&problem):
                by_urn(&urn, &problem, &alpha[0], &summary[b, 0], &mean[b, 0])
            else:
                by_quadrature(&problem, &alpha[0], &summary[b, 0], &mean[b, 0])
            summary[b, 0] += problem.log_scale
