# Reverse EM for the weights of one mixture, plain or with Pilla and Lindsay's shift m_i:
#
#     u = exp(E log w),   z_i = m_i + (L_i - m_i) . u,   a <- alpha + u sum_i n_i (L_i - m_i) / z_i
#
# With `maximises`, u = a / sum(a) instead: plain EM, which climbs sum n log z + alpha . log u.
#
# Observations lie across the lanes: tiles[t * K + k] holds component k of tile t's observations,
# each row with a maximum near 1. Spare lanes hold likelihood 1 and count 0. A vector of K numbers,
# such as a or alpha, is padded with zeros to whole vectors.

from libc.math cimport INFINITY, M_LN2, fabs, isfinite, sqrt

from signals cimport heed_signals
from simd cimport (
    MAX_LANES, broadcast, exponent, get, if_less, lane, lanes, put, scale2, splat, sum_all, sums,
    vector, vectors_for, vmax, vmin, vsum,
)
from vecmath cimport by_precision, split_digamma, vdigamma, vexp, vlgamma, vlog, vlog_normal

cdef enum:
    TILE_GROUP = 4  # tiles whose sums overlap in the pipeline
    TILE_RUN = 64  # the most tiles between the two halves of a step
    CACHED_VECTORS = 800  # how much of them stays in the first-level cache
    SECANT_STEPS = 12


cdef struct Mixture:
    # Each points to vectors of the precision in use.
    const void* tiles
    const void* counts
    const void* floors  # m, or NULL for the plain bound
    const void* alpha
    void* work  # `work_vectors` of them. A step leaves u at the start.
    Py_ssize_t K, n_tiles
    double log_beta_alpha
    bint maximises


cdef inline Py_ssize_t work_vectors(Py_ssize_t K) noexcept nogil:
    return 7 * K + TILE_RUN + TILE_GROUP


cdef inline void expected_logs(const vector* a, Py_ssize_t K, vector* e) noexcept nogil:
    cdef vector size = splat(a[0], 0)
    cdef Py_ssize_t j
    for j in range(vectors_for(size, K)):
        size += a[j]
    size = vdigamma(sum_all(size))
    for j in range(vectors_for(size, K)):
        e[j] = vdigamma(a[j]) - size


cdef inline vector log_normaliser(
    const Mixture* mixture, Py_ssize_t t, const vector* e
) noexcept nogil:
    """log z for tile t, however small z is, from e = E log w."""
    cdef const vector* tile = <const vector*>mixture.tiles + t * mixture.K
    cdef vector floor = (<const vector*>mixture.floors)[t] if mixture.floors else splat(e[0], 0)
    cdef vector top = vlog(floor)
    cdef Py_ssize_t k
    for k in range(mixture.K):
        top = vmax(top, vlog(tile[k] - floor) + broadcast(e, k))
    cdef vector total = vexp(vlog(floor) - top)
    for k in range(mixture.K):
        total += vexp(vlog(tile[k] - floor) + broadcast(e, k) - top)
    return top + vlog(total)


cdef inline double share_out_in_logs(
    const Mixture* mixture, const vector* a, vector* shares
) noexcept nogil:
    """What `share_out` does, slowly, when u underflows for every component that a row allows."""
    cdef const vector* tiles = <const vector*>mixture.tiles
    cdef Py_ssize_t t, k, K = mixture.K
    cdef vector* e = <vector*>mixture.work + K
    cdef vector logs, count, share, floor = splat(a[0], 0)
    cdef double total = 0
    expected_logs(a, K, e)
    for k in range(vectors_for(floor, K)):
        shares[k] = floor
    for t in range(mixture.n_tiles):
        logs, count = log_normaliser(mixture, t, e), (<const vector*>mixture.counts)[t]
        total += vsum(count * logs)
        if mixture.floors:
            floor = (<const vector*>mixture.floors)[t]
        for k in range(K):
            share = count * vexp(vlog(tiles[t * K + k] - floor) + broadcast(e, k) - logs)
            put(shares, k, get(shares, k) + vsum(share))
    return total


cdef inline vector weighted_logs(
    const vector* counts, const vector* z, Py_ssize_t n
) noexcept nogil:
    """The sum of count * log(z) over at most TILE_RUN vectors of normal, positive z."""
    cdef vector one = splat(z[0], 1), zero = splat(z[0], 0)
    cdef vector product = one, total = zero, misfit = zero, power
    cdef Py_ssize_t t
    for t in range(n):
        misfit = vmax(misfit, vmax(counts[t] * (counts[t] - one), counts[t] * (one - counts[t])))
    if vsum(misfit) > 0:
        for t in range(n):
            total += counts[t] * vlog_normal(z[t])
        return total
    # Counts of 0 and 1 need only the logarithm of a product, whose exponent is kept apart.
    for t in range(n):
        power = exponent(z[t])
        total += counts[t] * power
        product *= counts[t] * scale2(z[t], -power) + (one - counts[t])
    return vlog_normal(product) + total * splat(one, M_LN2)


cdef inline bint share_out(
    const Mixture* mixture, const vector* u, vector* shares, double* log_likelihood
) noexcept nogil:
    """Find each component's expected count and, if asked, sum n log z. False if z underflows."""
    if mixture.K == 2:  # the compiler makes a copy with its loops unrolled
        return share_among(2, mixture, u, shares, log_likelihood)
    return share_among(mixture.K, mixture, u, shares, log_likelihood)


cdef inline bint share_among(
    Py_ssize_t K, const Mixture* mixture, const vector* u, vector* shares, double* log_likelihood
) noexcept nogil:
    cdef Py_ssize_t first = 0, size, t, i, j, k
    cdef Py_ssize_t run = min(max(CACHED_VECTORS // K // TILE_GROUP, 2) * TILE_GROUP, TILE_RUN)
    cdef const vector* floors = <const vector*>mixture.floors
    cdef const vector* counts = <const vector*>mixture.counts
    cdef const vector* tiles
    cdef const vector* tile[TILE_GROUP]
    cdef vector* ratios = <vector*>mixture.work + 7 * K
    cdef vector zero = splat(u[0], 0)
    cdef vector slack = zero, shared = zero, lowest = splat(zero, 1), logs, weight
    cdef vector[TILE_GROUP] z, odd
    cdef vector[MAX_LANES] square
    cdef Py_ssize_t[MAX_LANES] columns
    for j in range(vectors_for(zero, K)):
        shares[j] = zero
        slack += u[j]
    slack = vmax(splat(zero, 1) - sum_all(slack), zero)
    while first < mixture.n_tiles:
        size = min(run, mixture.n_tiles - first)
        tiles = <const vector*>mixture.tiles + first * K
        t = 0
        while t < size:
            for i in range(TILE_GROUP):
                j = min(t + i, size - 1)
                tile[i] = tiles + j * K
                z[i] = floors[first + j] * slack if floors else zero
                odd[i] = tile[i][K - 1] * broadcast(u, K - 1) if K & 1 else zero
            # Even and odd components apart: eight sums in flight keep both multipliers busy.
            for k in range(K >> 1):
                for i in range(TILE_GROUP):
                    z[i] += tile[i][2 * k] * broadcast(u, 2 * k)
                    odd[i] += tile[i][2 * k + 1] * broadcast(u, 2 * k + 1)
            for i in range(TILE_GROUP):
                ratios[t + i] = z[i] + odd[i]
            t += TILE_GROUP
        if log_likelihood:
            logs = weighted_logs(counts + first, ratios, size)
            log_likelihood[0] += vsum(logs)
        for j in range(vectors_for(zero, K)):
            for i in range(lanes(zero)):
                square[i], columns[i] = zero, min(j * lanes(zero) + i, K - 1)
            for t in range(size):
                weight = ratios[t]
                if j == 0:
                    lowest = vmin(lowest, weight)
                    weight = ratios[t] = counts[first + t] / weight
                    if floors:
                        shared += weight * floors[first + t]
                for i in range(lanes(zero)):
                    square[i] += weight * tiles[t * K + columns[i]]
            shares[j] += sums(&square[0])
        first += size
    shared = sum_all(shared)
    for j in range(vectors_for(zero, K)):
        shares[j] = u[j] * vmax(shares[j] - shared, zero)
    weight = splat(zero, by_precision(zero, 1e-25, 1e-250))
    return vsum(if_less(lowest, weight, splat(zero, 1), zero)) == 0


cdef inline double plain_em_step(
    const Mixture* mixture, const vector* a, vector* after, bint wants_objective
) noexcept nogil:
    """`step` under `maximises`. No z underflows, since alpha keeps every u above 0."""
    cdef const vector* alpha = <const vector*>mixture.alpha
    cdef vector* u = <vector*>mixture.work
    cdef vector zero = splat(a[0], 0)
    cdef vector size = zero, terms = zero
    cdef Py_ssize_t j, n = vectors_for(zero, mixture.K)
    cdef double objective = 0
    for j in range(n):
        size += a[j]
    size = splat(zero, 1) / sum_all(size)
    for j in range(n):
        u[j] = a[j] * size
        if wants_objective:
            terms += alpha[j] * vlog_normal(u[j])
    share_out(mixture, u, after, &objective if wants_objective else NULL)
    for j in range(n):
        after[j] += alpha[j]
    return objective + vsum(terms)


cdef inline double step(
    const Mixture* mixture, const vector* a, vector* after, bint wants_bound
) noexcept nogil:
    """Set `after` to the update of a. If asked, return the bound at a."""
    cdef const vector* alpha = <const vector*>mixture.alpha
    cdef vector* u = <vector*>mixture.work
    cdef vector zero = splat(a[0], 0)
    cdef vector size = zero, terms = zero, x, y, t, y_size = zero, t_size = zero
    cdef vector log_gamma = zero
    cdef Py_ssize_t j, n = vectors_for(zero, mixture.K)
    cdef int spare = lanes(zero) - 1
    cdef double bound = 0, log_gamma_size = 0
    if mixture.maximises:
        return plain_em_step(mixture, a, after, wants_bound)
    for j in range(n):
        size += a[j]
    size = sum_all(size)
    # The sum of a rides in the padding, so that it comes first and is often free.
    for j in range(mixture.K // lanes(zero), -1, -1):
        x = if_less(zero, a[j], a[j], size) if j < n else size
        t = split_digamma(x, &y)
        if wants_bound:
            log_gamma = vlgamma(x)
        if j == mixture.K // lanes(zero):
            y_size, t_size = splat(zero, lane(y, spare)), splat(zero, lane(t, spare))
            log_gamma_size = lane(log_gamma, spare)
        if j < n:
            y, t = y / y_size, t - t_size
            u[j] = if_less(zero, a[j], y * vexp(t), zero)
            if wants_bound:
                x = log_gamma - (a[j] - alpha[j]) * (vlog_normal(y) + t)
                terms += if_less(zero, a[j], x, zero)
    if not share_out(mixture, u, after, &bound if wants_bound else NULL):
        bound = share_out_in_logs(mixture, a, after)
    for j in range(n):
        after[j] += alpha[j]
    return bound + vsum(terms) - log_gamma_size - mixture.log_beta_alpha if wants_bound else 0


cdef inline void first_guess(const Mixture* mixture, vector* a) noexcept nogil:
    """Share each observation among the components in proportion to its likelihoods."""
    cdef vector* u = <vector*>mixture.work
    cdef const vector* alpha = <const vector*>mixture.alpha
    cdef vector zero = splat(a[0], 0)
    cdef Py_ssize_t j
    for j in range(vectors_for(zero, mixture.K)):
        u[j] = if_less(zero, alpha[j], splat(zero, 1), zero)
    share_out(mixture, u, a, NULL)
    for j in range(vectors_for(zero, mixture.K)):
        a[j] += alpha[j]


cdef inline vector fisher_square(const Mixture* mixture, vector change, vector a) noexcept nogil:
    """About change^2 trigamma(a), or change^2 / a in plain EM, and 0 in the padding."""
    cdef vector share = change / a
    if not mixture.maximises:
        change += share
    return if_less(splat(a, 0), a, share * change, splat(a, 0))


cdef inline int climb_fixed_point(
    const Mixture* mixture, vector* a, double tol, Py_ssize_t max_iter, double* bound,
    Py_ssize_t* n_iter,
) except -1 nogil:
    """Improve a by SQUAREM until about tol is left to gain, and say whether that was reached.

    Sets `bound` to the value at the returned a, which is no lower than at the start, and adds its
    passes to n_iter.
    """
    cdef const vector* alpha = <const vector*>mixture.alpha
    cdef vector zero = splat(a[0], 0)
    cdef Py_ssize_t j, K = mixture.K, n = vectors_for(zero, K), passes = 1
    cdef vector* first = <vector*>mixture.work + 2 * K
    cdef vector* second = first + K
    cdef vector* trial = second + K
    cdef vector* after = trial + K
    cdef vector moves, bends, size, move, length
    cdef double speed, noise, value, reach, slowness = INFINITY, slowest = 1, longest = 16
    # Two plain components move along a line, where a jump stirs up no other mode.
    cdef bint is_line = K == 2 and not mixture.floors, converged
    bound[0] = step(mixture, a, first, True)
    while True:
        moves = size = zero
        for j in range(n):
            moves += fisher_square(mixture, first[j] - a[j], a[j])
            size += a[j]
        # A step gains about `speed`, and the gains add up like a geometric series.
        speed, noise = vsum(moves), by_precision(zero, 2e-7, 1e-15) * (vsum(size) + 1)
        converged = speed * slowness <= tol or speed <= noise * by_precision(zero, 1e-5, 1e-12)
        if converged or passes + 2 > max_iter or not isfinite(bound[0]):
            break
        step(mixture, first, second, False)
        passes += 1
        bends = zero
        for j in range(n):
            bends += fisher_square(mixture, second[j] - first[j] - (first[j] - a[j]), a[j])
        reach = sqrt(speed / vsum(bends))
        # A jump hides the slowest mode behind quick ones, so the slowest seen so far counts.
        slowest = max(reach, 1) if is_line else max(min(reach, 1e9), slowest)
        slowness = slowest if is_line else 10 * slowest
        reach = min(reach, longest)
        while True:
            if reach < 1.05 or passes + 3 > max_iter:
                reach = 1
            length = splat(zero, reach)
            for j in range(n):
                move = first[j] - a[j]
                move = a[j] + length * (move + move + length * (second[j] - first[j] - move))
                # Stop short of the prior, where a small alpha would hold a component for good.
                move = vmax(move, alpha[j] + (second[j] - alpha[j]) * splat(zero, 0.1))
                (trial if is_line or reach == 1 else after)[j] = move
            if reach > 1 and not is_line:
                step(mixture, after, trial, False)
                passes += 1
            value = step(mixture, trial, after, True)
            passes += 1
            if reach == 1 or value >= bound[0] - 20 * noise:
                break
            reach = longest = reach / 4
        if reach >= longest:
            longest = max(4 * longest, 4)
        bound[0] = value
        for j in range(n):
            a[j], first[j] = trial[j], after[j]
        heed_signals(passes // 2, 2 * mixture.n_tiles * K)
    n_iter[0] += passes
    return converged


cdef inline int climb_from_guess(
    const Mixture* mixture, vector* a, double tol, Py_ssize_t max_iter, double* bound,
    Py_ssize_t* n_iter,
) except -1 nogil:
    """`climb_fixed_point` from `first_guess`, by the secant method where that is safe.

    Two plain components move along a line, which has one fixed point unless alpha is below 1.
    """
    cdef vector alpha = (<const vector*>mixture.alpha)[0], after
    cdef double move, last_move, distance, reach, gap, last_gap = 1
    cdef bint wants_bound = False
    cdef Py_ssize_t passes = 0
    first_guess(mixture, a)
    if mixture.K == 2 and not mixture.floors and min(lane(alpha, 0), lane(alpha, 1)) >= 1:
        # The guess was itself a step, from the middle of the line.
        distance = last_move = (get(a, 0) - get(a, 1)) / 2
        while passes < min(SECANT_STEPS, max_iter - 1):
            bound[0] = step(mixture, a, &after, wants_bound)
            passes += 1
            move = lane(after, 0) - get(a, 0)
            reach = distance / (last_move - move)
            if not reach > 0:
                break
            gap = vsum(fisher_square(mixture, after - a[0], a[0])) * max(reach, 1)
            if gap <= tol and wants_bound:
                n_iter[0] += passes
                return True
            # The next gap is about the product of the last two.
            wants_bound, last_gap = gap * last_gap <= 100 * tol, gap
            if move != 0:
                # Go at most nine tenths of the way to the end of the line.
                reach = min(reach, 0.9 * lane(a[0] - alpha, move > 0) / fabs(move))
            a[0] += splat(alpha, reach) * (after - a[0])
            distance, last_move = reach * move, move
    n_iter[0] += passes
    return climb_fixed_point(mixture, a, tol, max_iter - passes, bound, n_iter)
