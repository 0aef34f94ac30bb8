"""The evidence by sequential Monte Carlo, from the prior to the posterior by tempering.

The particles form islands that never trade members, so the spread of their estimates gives the
standard error. They share only the temperatures and the sizes of their moves.

A particle is its log weights, in which the prior's density is prod w^alpha. Particles lie across
the lanes: a group is K vectors of log weights, then one of log likelihoods.
"""

from libc.math cimport INFINITY, exp, log, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from draws cimport below, log_gamma_draw, logistics, mixed, uniform, uniforms
from fixed_point cimport TILE_RUN, weighted_logs
from problem cimport Batch, Problem, allocate, filled, load, open_batch, width
from signals cimport heed_signals
from simd cimport MAX_LANES, broadcast, get, if_less, lane, put, vdouble, vmax, vsum
from vecmath cimport vexp, vlog_normal

cdef enum:
    ISLANDS = 16
    FEWEST_ISLANDS = 3  # with fewer that are effective, the standard error cannot be trusted

N_ISLANDS = ISLANDS
# The share of the particles that stays effective from one temperature to the next.
cdef double KEPT = 0.7


cdef struct Swarm:
    const Problem* problem
    const double* alpha
    Py_ssize_t K, size, n_groups
    vdouble* groups
    vdouble* parents  # the groups as resampling left them
    vdouble* trial
    vdouble* w
    vdouble* masses
    vdouble* counts  # each row's, in every lane
    double* spreads
    double heat
    uint64_t random
    Py_ssize_t n_assessed


cdef inline double* particle(const Swarm* swarm, vdouble* groups, size_t p) noexcept nogil:
    """Where particle p starts. Its numbers lie `width()` apart."""
    return <double*>(groups + p // width() * (swarm.K + 1)) + p % width()


cdef inline vdouble log_likelihoods(const Swarm* swarm) noexcept nogil:
    """At the weights in `w`."""
    cdef Py_ssize_t t, i, k, n = 0, K = swarm.K, n_tiles = swarm.problem.n_tiles
    cdef const vdouble* counts = swarm.counts
    cdef vdouble[TILE_RUN] z
    cdef vdouble[MAX_LANES] sums
    cdef vdouble total = filled(0)
    for t in range(n_tiles):
        for i in range(width()):
            sums[i] = filled(0)
        for k in range(K):
            for i in range(width()):
                sums[i] += broadcast(swarm.problem.tiles + t * K + k, i) * swarm.w[k]
        for i in range(width()):
            z[n + i] = sums[i]
        n += width()
        if n == TILE_RUN or t == n_tiles - 1:
            total += weighted_logs(counts, &z[0], n)
            counts, n = counts + n, 0
    return total


cdef int assess(Swarm* swarm, vdouble* group) except -1 nogil:
    """Normalise a group's log weights, and set its log likelihoods."""
    cdef Py_ssize_t k, K = swarm.K
    cdef vdouble top = group[0], total = filled(0)
    for k in range(1, K):
        top = vmax(top, group[k])
    for k in range(K):
        swarm.w[k] = vexp(vmax(group[k] - top, filled(-600)))
        total += swarm.w[k]
    cdef vdouble log_total = vlog_normal(total), scale = filled(1) / total
    for k in range(K):
        swarm.w[k] *= scale
        group[k] = group[k] - top - log_total
    group[K] = log_likelihoods(swarm)
    swarm.n_assessed += 1
    return heed_signals(swarm.n_assessed, swarm.problem.n_tiles * width() * K)


cdef int draw_from_prior(Swarm* swarm) except -1 nogil:
    cdef Py_ssize_t p, k, g
    for p in range(swarm.size):
        for k in range(swarm.K):
            particle(swarm, swarm.groups, p)[k * width()] = log_gamma_draw(
                &swarm.random, swarm.alpha[k]
            )
    for g in range(swarm.n_groups):
        assess(swarm, swarm.groups + g * (swarm.K + 1))
    return 0


cdef double effective_share(const Swarm* swarm, double rise, double top) noexcept nogil:
    cdef vdouble mass, total = filled(0), squares = filled(0)
    cdef Py_ssize_t g, K = swarm.K
    for g in range(swarm.n_groups):
        mass = vexp(filled(rise) * (swarm.groups[g * (K + 1) + K] - filled(top)))
        total += mass
        squares += mass * mass
    return vsum(total) * vsum(total) / (vsum(squares) * swarm.size)


cdef double next_rise(const Swarm* swarm) noexcept nogil:
    """In the likelihood's power: as far towards 1 as leaves enough particles effective."""
    cdef double top = -INFINITY, low = -100, high = log(1 - swarm.heat)
    cdef Py_ssize_t p
    for p in range(swarm.size):
        top = max(top, particle(swarm, swarm.groups, p)[swarm.K * width()])
    if effective_share(swarm, 1 - swarm.heat, top) >= KEPT:
        return 1 - swarm.heat
    while high - low > 0.02:
        if effective_share(swarm, exp((low + high) / 2), top) >= KEPT:
            low = (low + high) / 2
        else:
            high = (low + high) / 2
    return exp(low)


cdef double resample(Swarm* swarm, Py_ssize_t island, double rise) noexcept nogil:
    """Fill an island's `parents` systematically. Returns the log of its mean mass."""
    cdef Py_ssize_t p, k, K = swarm.K, size = swarm.size // ISLANDS, source = island * size
    cdef Py_ssize_t first = source, last = source + size - 1
    cdef double* masses = <double*>swarm.masses
    cdef double top = -INFINITY, total = 0, offset = uniform(&swarm.random)
    for p in range(first, last + 1):
        masses[p] = rise * particle(swarm, swarm.groups, p)[K * width()]
        top = max(top, masses[p])
    for p in range(first, last + 1):
        total += exp(masses[p] - top)
        masses[p] = total
    for p in range(first, last + 1):
        while source < last and masses[source] < (p - first + offset) * total / size:
            source += 1
        for k in range(K + 1):
            particle(swarm, swarm.parents, p)[k * width()] = (
                particle(swarm, swarm.groups, source)[k * width()]
            )
    return top + log(total / size)


cdef void measure_spreads(Swarm* swarm) noexcept nogil:
    cdef Py_ssize_t g, k, K = swarm.K
    cdef vdouble mean, squares, deviation
    for k in range(K):
        mean = squares = filled(0)
        for g in range(swarm.n_groups):
            mean += swarm.parents[g * (K + 1) + k]
        mean = filled(vsum(mean) / swarm.size)
        for g in range(swarm.n_groups):
            deviation = swarm.parents[g * (K + 1) + k] - mean
            squares += deviation * deviation
        swarm.spreads[k] = sqrt(vsum(squares) / swarm.size)


cdef int offer(Swarm* swarm, vdouble* group) except -1 nogil:
    """Metropolis's rule for `trial`, which is then left equal to the group."""
    cdef Py_ssize_t k, K = swarm.K
    cdef vdouble* trial = swarm.trial
    assess(swarm, trial)
    cdef vdouble gain = filled(swarm.heat) * (trial[K] - group[K])
    cdef vdouble needed = vlog_normal(uniforms(&swarm.random))
    for k in range(K):
        gain += filled(swarm.alpha[k]) * (trial[k] - group[k])
    for k in range(K + 1):
        group[k] = if_less(needed, gain, trial[k], group[k])
        trial[k] = group[k]
    return 0


cdef int move(Swarm* swarm, vdouble* group) except -1 nogil:
    """Symmetric proposals of three kinds."""
    cdef Py_ssize_t turn, i, j, k, K = swarm.K
    cdef vdouble* trial = swarm.trial
    cdef vdouble scales
    cdef const double* one
    cdef const double* other
    cdef double scale, gap
    memcpy(trial, group, (K + 1) * sizeof(vdouble))
    for turn in range(max(2 * K, 8)):
        # One weight against the rest, on scales from within a mode to across modes.
        scales = vexp(filled(0.7) + filled(0.45) * logistics(&swarm.random))
        k = turn % K
        trial[k] += filled(0.58 * swarm.spreads[k]) * scales * logistics(&swarm.random)
        offer(swarm, group)
        if turn % 2:
            # Along the gap between two other particles, which follows any narrow ridge.
            for i in range(width()):
                one = particle(swarm, swarm.parents, below(&swarm.random, swarm.size))
                other = particle(swarm, swarm.parents, below(&swarm.random, swarm.size))
                scale = lane(scales, i) / (2 * sqrt(K))
                for k in range(K):
                    gap = one[k * width()] - other[k * width()]
                    put(trial + k, i, get(group + k, i) + scale * gap)
            offer(swarm, group)
        elif turn % 4 == 0:
            # An exchange, since a sparse prior leaves rival components as separate modes.
            for i in range(width()):
                j = below(&swarm.random, K)
                k = (j + 1 + below(&swarm.random, K - 1)) % K
                put(trial + j, i, get(group + k, i))
                put(trial + k, i, get(group + j, i))
            offer(swarm, group)
    return 0


cdef double moments(Swarm* swarm, const double* shares, double* mean) noexcept nogil:
    """Set the mean of the weights, and return the sum of their variances."""
    cdef Py_ssize_t g, p, k, K = swarm.K, size = swarm.size // ISLANDS
    cdef vdouble total, deviation, squares = filled(0)
    for p in range(swarm.size):
        put(swarm.masses, p, shares[p // size] / size)
    for k in range(K):
        total = filled(0)
        for g in range(swarm.n_groups):
            total += swarm.masses[g] * vexp(swarm.groups[g * (K + 1) + k])
        mean[k] = max(vsum(total), 1e-290)
        for g in range(swarm.n_groups):
            deviation = vexp(swarm.groups[g * (K + 1) + k]) - filled(mean[k])
            squares += swarm.masses[g] * deviation * deviation
    return max(vsum(squares), 1e-300)


cdef double anneal(
    Swarm* swarm, Py_ssize_t max_stages, double* summary, double* mean
) except -1 nogil:
    """Fill the summary and the mean of the weights, and return the sum of their variances."""
    cdef double[ISLANDS] areas  # their logarithms, until they become shares of their sum
    cdef Py_ssize_t i, g, stage = 0, K = swarm.K
    cdef double rise, top = -INFINITY, total = 0, squares = 0
    cdef bint arrived = False
    for i in range(ISLANDS):
        areas[i] = 0
    swarm.heat = 0
    draw_from_prior(swarm)
    while not arrived and stage < max_stages:
        stage += 1
        rise = next_rise(swarm)
        arrived = rise >= 1 - swarm.heat
        if stage == max_stages:
            rise = 1 - swarm.heat
        swarm.heat += rise
        for i in range(ISLANDS):
            areas[i] += resample(swarm, i, rise)
        measure_spreads(swarm)
        memcpy(swarm.groups, swarm.parents, swarm.n_groups * (K + 1) * sizeof(vdouble))
        for g in range(swarm.n_groups):
            move(swarm, swarm.groups + g * (K + 1))

    for i in range(ISLANDS):
        top = max(top, areas[i])
    for i in range(ISLANDS):
        total += exp(areas[i] - top)
    for i in range(ISLANDS):
        areas[i] = exp(areas[i] - top) / total
        squares += (areas[i] - 1.0 / ISLANDS) * (areas[i] - 1.0 / ISLANDS)
    summary[0], summary[1] = top + log(total / ISLANDS) + swarm.problem.log_scale, stage
    summary[2] = arrived and (squares + 1.0 / ISLANDS) * FEWEST_ISLANDS <= 1
    summary[3] = sqrt(squares * ISLANDS / (ISLANDS - 1))
    return moments(swarm, areas, mean)


def sample(
    problems, Py_ssize_t first, Py_ssize_t last, double[:, ::1] summary, double[:, ::1] mean,
    double[::1] variance, const double[::1] alpha, Py_ssize_t island_size, Py_ssize_t max_stages,
    uint64_t seed,
):
    """A function of a batch, as in fit.pyx, for K > 1. A summary ends with the standard error."""
    cdef Batch batch
    cdef Problem problem
    cdef Swarm swarm
    cdef Py_ssize_t b, i, K = alpha.shape[0]
    owner = open_batch(problems, 0, &batch, &problem)
    swarm.problem, swarm.alpha, swarm.K, swarm.n_assessed = &problem, &alpha[0], K, 0
    swarm.size = ISLANDS * island_size
    swarm.n_groups = swarm.size // width()
    swarm.groups = allocate(owner, swarm.n_groups * (K + 1))
    swarm.parents = allocate(owner, swarm.n_groups * (K + 1))
    swarm.masses = allocate(owner, swarm.n_groups)
    swarm.counts = allocate(owner, problem.capacity * width())
    swarm.trial = allocate(owner, 3 * K + 1)
    swarm.w = swarm.trial + K + 1
    swarm.spreads = <double*>(swarm.w + K)
    with nogil:
        for b in range(first, last):
            load(&batch, b, NULL, &problem)
            for i in range(problem.n_tiles * width()):
                swarm.counts[i] = broadcast(problem.counts, i)
            swarm.random = mixed(seed + mixed(b))
            variance[b] = anneal(&swarm, max_stages, &summary[b, 0], &mean[b, 0])
