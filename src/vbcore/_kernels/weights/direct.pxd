# The direct bound, sum_i n_i E log(L_i . w) - KL, for w ~ Dirichlet(a).
#
# With G = sum_k p_k Gamma(a_k), E log(p . w) = E log G - digamma(sum a), and the trapezoid rule
# on the lattice t_j = t_0 exp(j h) gives, for phi(t) = E exp(-t G) = prod_k (1 + t p_k)^-a_k,
#
#     E log G = h sum_{j <= 0} (1 - phi(t_j)) - h sum_{j > 0} phi(t_j) - gamma - log t_0 - h / 2.
#
# Each shortcut errs downwards, so the result is still a bound. A Gauss rule replaces the first
# sum, and understates it because (1 - phi) / t is completely monotone. A geometric series ends
# the second, and overstates it because log phi is concave in log t. The lattice's own error is
# subtracted.

from libc.math cimport exp, log
from libc.stdint cimport int64_t

from problem cimport Problem, allocate, any_less, filled, log_beta, width
from simd cimport get, if_less, put, vdouble, vectors_for, vsum
from vecmath cimport horner, vdigamma, vexp, vlgamma, vlog1p

cdef enum:
    GAUSS_NODES = 8
    GROUP = 4  # nodes taken together
    CACHED_NODES = 64
    MAX_NODES = 512
    CACHE_VECTORS = 1 << 22
    MEMORY = 12  # steps that direct_search.pxd remembers


cdef struct Rule:
    # One row of `weights.rules.lattice_rules()`.
    double step, error
    double[GAUSS_NODES] nodes
    double[GAUSS_NODES] weights


cdef struct SparseRows:
    # A CSR matrix whose rows have maximum 1, and their counts.
    const int64_t* indptr
    const int* indices
    const double* values
    const double* counts
    Py_ssize_t n_rows


cdef struct Direct:
    # With `sparse`, the problem is one tile that takes the stored entries of a few rows at a time.
    Problem* problem
    const SparseRows* sparse
    Py_ssize_t K
    const double* alpha
    double log_beta_alpha
    const Rule* rule
    double constant  # the part of E log G that is the same for every row
    double cut  # a row's sum stops once -log phi passes this
    double[MAX_NODES] nodes
    Py_ssize_t n_nodes
    # log1p(t_j p_k), at [(j // GROUP * K + k) * GROUP + j % GROUP]: kept for the first nodes of
    # the first tiles, and made afresh in `scratch` for the rest.
    vdouble* cache
    vdouble* scratch
    Py_ssize_t* n_cached
    Py_ssize_t cached_tiles
    vdouble* slopes  # of one tile's value in -log phi(t_j)
    vdouble* shapes  # a, for each entry of a tile
    vdouble* sums  # the gradient in `shapes`
    vdouble* gammas  # a and its sum, then the trigamma of each
    double* pool


cdef inline int make_direct(
    Direct* direct, Problem* problem, const SparseRows* sparse, const double[::1] alpha, list owner
) except -1:
    cdef Py_ssize_t K = problem.K
    direct.problem, direct.sparse = problem, sparse
    direct.K, direct.alpha = alpha.shape[0], &alpha[0]
    direct.log_beta_alpha = log_beta(direct.alpha, direct.K)
    direct.cached_tiles = min(problem.capacity, CACHE_VECTORS // (CACHED_NODES * K))
    direct.cache = allocate(owner, direct.cached_tiles * (CACHED_NODES * K + 1))
    direct.n_cached = <Py_ssize_t*>(direct.cache + direct.cached_tiles * CACHED_NODES * K)
    direct.scratch = allocate(owner, MAX_NODES * (K + 1) + 2 * K + (MEMORY + 4) * direct.K + 4)
    direct.slopes = direct.scratch + MAX_NODES * K
    direct.shapes = direct.slopes + MAX_NODES
    direct.sums = direct.shapes + K
    direct.gammas = direct.sums + K
    direct.pool = <double*>(direct.gammas + 2 * direct.K + 4)
    return 0


cdef inline void lay_nodes(
    Direct* direct, const Rule* rules, Py_ssize_t n_rules, double tol
) noexcept nogil:
    """Prepare for a newly loaded problem, with the coarsest rule that costs little of tol."""
    cdef const Problem* problem = direct.problem
    cdef double largest = problem.total
    cdef Py_ssize_t i = 0
    while i + 1 < n_rules and rules[i].error * problem.total > tol / 4:
        i += 1
    direct.rule = rules + i
    for i in range(direct.K):
        largest += direct.alpha[i]
    # The Gauss rule is good to 1e-12 while t_0 G stays below about 5.
    cdef double first = 5 / (largest + 12), step = direct.rule.step
    direct.constant = -0.5772156649015329 - log(first) - step / 2 - direct.rule.error
    for i in range(GAUSS_NODES):
        direct.nodes[i] = first * direct.rule.nodes[i]
        direct.constant += step * direct.rule.weights[i]
    direct.nodes[GAUSS_NODES] = first * exp(step)
    direct.n_nodes = GAUSS_NODES + 1
    direct.cut = -log(direct.rule.error) + 1
    for i in range(min(direct.cached_tiles, problem.n_tiles)):
        direct.n_cached[i] = 0


cdef inline vdouble* logs_at(Direct* direct, Py_ssize_t t, Py_ssize_t j) noexcept nogil:
    if t < direct.cached_tiles and j < CACHED_NODES:
        return direct.cache + (t * CACHED_NODES + j) * direct.problem.K
    return direct.scratch + j * direct.problem.K


cdef inline vdouble* make_logs(Direct* direct, Py_ssize_t t, Py_ssize_t j) noexcept nogil:
    cdef vdouble* logs = logs_at(direct, t, j)
    cdef Py_ssize_t i, k, K = direct.problem.K
    cdef const vdouble* tile = direct.problem.tiles + t * K
    if t < direct.cached_tiles and j < CACHED_NODES:
        if j < direct.n_cached[t]:
            return logs
        direct.n_cached[t] = j + GROUP
    while direct.n_nodes < j + GROUP:
        i = direct.n_nodes
        direct.nodes[i] = direct.nodes[GAUSS_NODES] * exp((i - GAUSS_NODES) * direct.rule.step)
        direct.n_nodes += 1
    for k in range(K):
        for i in range(GROUP):
            logs[k * GROUP + i] = vlog1p(tile[k] * filled(direct.nodes[j + i]))
    return logs


cdef inline Py_ssize_t sum_nodes(Direct* direct, Py_ssize_t t, vdouble* value) noexcept nogil:
    """Set `value` to tile t's weighted sum of phi, and fill `slopes`. Returns the nodes used."""
    cdef vdouble[GROUP] s
    cdef vdouble* logs
    cdef vdouble* slopes = direct.slopes
    cdef vdouble total = filled(0), weight, ratio, tail
    cdef Py_ssize_t i, k, j = 0, K = direct.problem.K
    while True:
        logs = make_logs(direct, t, j)
        for i in range(GROUP):
            s[i] = filled(0)
        for k in range(K):
            weight = direct.shapes[k]
            for i in range(GROUP):
                s[i] += weight * logs[k * GROUP + i]
        for i in range(GROUP):
            weight = filled(direct.rule.weights[j + i] if j < GAUSS_NODES else 1)
            slopes[j + i] = weight * vexp(-s[i])
            total += slopes[j + i]
        j += GROUP
        if j == MAX_NODES or j > GAUSS_NODES and not any_less(s[GROUP - 1], filled(direct.cut)):
            break
    # A tiny a leaves a huge tail, which must not round downwards: the cut series for expm1 and
    # the last factor both err upwards.
    cdef vdouble fall = s[GROUP - 1] - s[GROUP - 2]
    ratio = horner(fall, horner(fall, horner(fall, filled(1.0 / 120), 1.0 / 24), 1.0 / 6), 0.5)
    ratio = fall * horner(fall, ratio, 1)
    ratio = filled(1) / if_less(fall, filled(0.01), ratio, vexp(fall) - filled(1))
    tail = slopes[j - 1] * ratio * filled(1 + 2e-12)
    slopes[j - 1] += tail * (ratio + filled(2))
    slopes[j - 2] -= tail * (ratio + filled(1))
    value[0] = total + tail
    return j


cdef inline vdouble vtrigamma(vdouble x) noexcept nogil:
    cdef vdouble one = filled(1), total = filled(0)
    for _ in range(10):
        total += one / (x * x)
        x += one
    cdef vdouble inverse = one / x
    cdef vdouble z = inverse * inverse
    cdef vdouble p = horner(z, horner(z, filled(-691.0 / 2730), 5.0 / 66), -1.0 / 30)
    p = horner(z, horner(z, horner(z, p, 1.0 / 42), -1.0 / 30), 1.0 / 6)
    return total + inverse * horner(inverse, horner(inverse, p, 0.5), 1)


cdef inline double* trigammas(const Direct* direct) noexcept nogil:
    """Of the last a that was evaluated, and at [K] of its sum."""
    return <double*>(direct.gammas + direct.K + 2)


cdef inline vdouble add_tile(Direct* direct, Py_ssize_t t) noexcept nogil:
    """The counts times E log G for tile t. Adds its gradient, over the step, to `sums`."""
    cdef Py_ssize_t i, k, group, K = direct.problem.K
    cdef vdouble[GROUP] slope
    cdef vdouble* sums = direct.sums
    cdef vdouble* logs
    cdef vdouble value, total, count = direct.problem.counts[t]
    for group in range(sum_nodes(direct, t, &value) // GROUP):
        logs = logs_at(direct, t, group * GROUP)
        for i in range(GROUP):
            slope[i] = count * direct.slopes[group * GROUP + i]
        for k in range(K):
            total = sums[k]
            for i in range(GROUP):
                total += slope[i] * logs[k * GROUP + i]
            sums[k] = total
    return count * (filled(direct.constant) - filled(direct.rule.step) * value)


cdef inline void set_shapes(Direct* direct, const double* a) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(direct.K):
        direct.shapes[k], direct.sums[k] = filled(a[k]), filled(0)


cdef inline double add_dense(Direct* direct, const double* a, double* gradient) noexcept nogil:
    cdef vdouble recent = filled(0), total = filled(0)
    cdef Py_ssize_t t, k
    set_shapes(direct, a)
    for t in range(direct.problem.n_tiles):
        recent += add_tile(direct, t)
        if t % 256 == 255:  # short sums round less
            total, recent = total + recent, filled(0)
    for k in range(direct.K):
        gradient[k] = vsum(direct.sums[k])
    return vsum(total + recent)


cdef inline double add_sparse(Direct* direct, const double* a, double* gradient) noexcept nogil:
    cdef const SparseRows* rows = direct.sparse
    cdef Problem* tile = direct.problem
    cdef vdouble total = filled(0)
    cdef const int64_t* starts
    cdef Py_ssize_t t, i, k, n_lanes
    for k in range(direct.K):
        gradient[k] = 0
    for t in range(tile.n_tiles):
        starts, n_lanes = rows.indptr + t * width(), min(width(), rows.n_rows - t * width())
        tile.K = 0
        for i in range(n_lanes):
            tile.K = max(tile.K, starts[i + 1] - starts[i])
        for k in range(tile.K):
            tile.tiles[k], direct.shapes[k], direct.sums[k] = filled(k == 0), filled(9), filled(0)
        tile.counts[0] = filled(0)
        for i in range(n_lanes):
            put(tile.counts, i, rows.counts[t * width() + i])
            for k in range(starts[i + 1] - starts[i]):
                put(tile.tiles + k, i, rows.values[starts[i] + k])
                put(direct.shapes + k, i, a[rows.indices[starts[i] + k]])
        total += add_tile(direct, 0)
        for i in range(n_lanes):
            for k in range(starts[i + 1] - starts[i]):
                gradient[rows.indices[starts[i] + k]] += get(direct.sums + k, i)
    return vsum(total)


cdef inline double evaluate(Direct* direct, const double* a, double* gradient) noexcept nogil:
    """The bound for the rescaled rows, and its gradient in log a."""
    cdef const Problem* problem = direct.problem
    cdef Py_ssize_t i, j, k, K = direct.K
    cdef double bound = (
        add_sparse(direct, a, gradient) if direct.sparse else add_dense(direct, a, gradient)
    )
    cdef double* padded = <double*>direct.gammas
    cdef double* second = trigammas(direct)
    cdef double size = 0, excess = 0
    for k in range(K):
        padded[k] = a[k]
        size += a[k]
        excess += a[k] - direct.alpha[k]
    for k in range(K, K + width()):
        padded[k] = size
    cdef vdouble value, first, logs_gamma
    for j in range(vectors_for(filled(0), K + 1)):
        value = direct.gammas[j]
        first, logs_gamma = vdigamma(value), vlgamma(value)
        (<vdouble*>second)[j] = vtrigamma(value)
        for i in range(min(width(), K + 1 - j * width())):
            k = j * width() + i
            if k < K:
                bound += get(&logs_gamma, i) - (a[k] - direct.alpha[k]) * get(&first, i)
            else:
                bound -= get(&logs_gamma, i) + (problem.total - excess) * get(&first, i)
    for k in range(K):
        gradient[k] = a[k] * (
            direct.rule.step * gradient[k]
            - (a[k] - direct.alpha[k]) * second[k]
            - (problem.total - excess) * second[K]
        )
    return bound - direct.log_beta_alpha


cdef inline void tile_gradient(Direct* direct, Py_ssize_t t, vdouble* out) noexcept nogil:
    """Set out[k] to the derivative of E log(p . w) in p_k for tile t, after `set_shapes`."""
    cdef Py_ssize_t j, k, K = direct.problem.K
    cdef vdouble value, node
    cdef Py_ssize_t n_nodes = sum_nodes(direct, t, &value)
    for k in range(K):
        value = filled(0)
        for j in range(n_nodes):
            node = filled(direct.nodes[j])
            value += direct.slopes[j] * node / (filled(1) + node * direct.problem.tiles[t * K + k])
        out[k] = value * direct.shapes[k] * filled(direct.rule.step)
