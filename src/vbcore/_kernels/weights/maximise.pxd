# The weights of highest likelihood: plain EM, Pilla and Lindsay's EM, and Newton's method.
# All stop on the certificate N log max_k g_k, with g_k = sum_i n_i L_ik / (L_i . w) / N.

from libc.math cimport log

from nonnegative cimport Program, solve_program
from problem cimport Problem, allocate, any_less, filled, smallest_lane, take, width
from signals cimport heed_signals
from simd cimport get, vdouble, vmin, vsum
from vecmath cimport vlog, vlog1p

cdef enum Method:
    PLAIN_EM, SHIFTED_EM, NEWTON

cdef enum:
    LARGEST_PROGRAM = 2048  # components in one Newton step
    MOST_ENTERING = 64
    PANEL = 16  # tiles whose share of the Hessian is found together
    THINNING = 8


cdef struct Search:
    const Problem* problem
    # The search reads only every stride-th tile.
    Py_ssize_t stride, n_tiles
    double total
    double* w
    double* g
    double gap
    Py_ssize_t n_iter
    vdouble* z  # L_i . w
    vdouble* change  # of z along a step, as a share of z
    vdouble* sums
    vdouble* panel
    # The components in play: first those of positive weight.
    Py_ssize_t* chosen
    Py_ssize_t n_positive, capacity
    Program program


cdef inline int make_search(
    Search* search, const Problem* problem, Py_ssize_t capacity, list owner
) except -1:
    """Make room for Newton steps in `capacity` components at a time."""
    cdef Py_ssize_t K = problem.K, m = capacity
    search.problem, search.capacity = problem, m
    search.z = allocate(owner, 2 * problem.capacity + K + PANEL * (m + 4))
    search.change = search.z + problem.capacity
    search.sums = search.change + problem.capacity
    search.panel = search.sums + K
    cdef double* pool = <double*>allocate(owner, (3 * K + 2 * m * m + 5 * m) // width() + 1)
    search.w, search.g = take(&pool, K), take(&pool, K)
    search.chosen = <Py_ssize_t*>take(&pool, K)
    search.program.matrix, search.program.factor = take(&pool, m * m), take(&pool, m * m)
    search.program.target, search.program.solution = take(&pool, m), take(&pool, m)
    search.program.trial = take(&pool, m)
    search.program.free = <Py_ssize_t*>take(&pool, m)
    search.program.is_barred = <char*>take(&pool, m)
    return 0


cdef inline void thin(Search* search, Py_ssize_t stride) noexcept nogil:
    cdef vdouble total = filled(0)
    cdef Py_ssize_t i
    search.stride, search.n_tiles = stride, (search.problem.n_tiles + stride - 1) // stride
    for i in range(search.n_tiles):
        total += search.problem.counts[i * stride]
    search.total = vsum(total)


cdef inline const vdouble* tile_at(const Search* search, Py_ssize_t i) noexcept nogil:
    return search.problem.tiles + i * search.stride * search.problem.K


cdef inline vdouble counts_at(const Search* search, Py_ssize_t i) noexcept nogil:
    return search.problem.counts[i * search.stride]


cdef inline vdouble mix(
    const vdouble* tile, const double* w, const Py_ssize_t* chosen, Py_ssize_t n
) noexcept nogil:
    cdef vdouble total = filled(0)
    cdef Py_ssize_t j
    for j in range(n):
        total += tile[chosen[j]] * filled(w[chosen[j]])
    return total


cdef inline void normalise(Search* search) noexcept nogil:
    """Scale w to sum to 1, and list its positive entries."""
    cdef double total = 0
    cdef Py_ssize_t k
    search.n_positive = 0
    for k in range(search.problem.K):
        if search.w[k] > 0:
            total += search.w[k]
            search.chosen[search.n_positive] = k
            search.n_positive += 1
    for k in range(search.n_positive):
        search.w[search.chosen[k]] /= total


cdef inline double expect(Search* search, bint shifted) noexcept nogil:
    """Find z, g and the gap at w. If shifted, return the share of g that the row minima give."""
    cdef Py_ssize_t i, k, K = search.problem.K
    cdef vdouble* sums = search.sums
    cdef const vdouble* tile
    cdef vdouble ratio, lowest, shared = filled(0)
    cdef double largest = 1
    normalise(search)
    for k in range(K):
        sums[k] = filled(0)
    for i in range(search.n_tiles):
        tile = tile_at(search, i)
        search.z[i] = mix(tile, search.w, search.chosen, search.n_positive)
        ratio = counts_at(search, i) / search.z[i]
        for k in range(K):
            sums[k] += ratio * tile[k]
        if shifted:
            lowest = tile[0]
            for k in range(1, K):
                lowest = vmin(lowest, tile[k])
            shared += ratio * lowest
    for k in range(K):
        search.g[k] = vsum(sums[k]) / search.total
        if not search.g[k] <= largest:
            largest = search.g[k]
    search.gap = search.total * log(largest)
    search.n_iter += 1
    return vsum(shared) / search.total


cdef inline double log_likelihood(const Search* search) noexcept nogil:
    """At the w that `expect` last saw, for the rescaled rows."""
    cdef vdouble total = filled(0)
    cdef Py_ssize_t i
    for i in range(search.n_tiles):
        total += counts_at(search, i) * vlog(search.z[i])
    return vsum(total)


cdef inline void cover_rows(Search* search) noexcept nogil:
    """Give each row that w all but rules out its share of weight, on its best component.

    At the optimum L_i . w is at least n_i / N. From far below, a Newton step only doubles it.
    """
    cdef Py_ssize_t i, j, k
    cdef const vdouble* tile
    cdef vdouble z, share
    normalise(search)
    for i in range(search.n_tiles):
        tile = tile_at(search, i)
        z = mix(tile, search.w, search.chosen, search.n_positive)
        share = counts_at(search, i) / filled(search.total)
        if any_less(z, share):
            for j in range(width()):
                if get(&z, j) < get(&share, j):
                    k = 0
                    while k + 1 < search.problem.K and get(tile + k, j) < 1:
                        k += 1
                    search.w[k] += get(&share, j)


cdef inline void find_hessian(Search* search, Py_ssize_t m) noexcept nogil:
    """sum_i n_i L_ij L_ik / z_i^2 / N, for the first m chosen components, as program.matrix."""
    cdef double* matrix = search.program.matrix
    cdef vdouble* panel = search.panel
    cdef vdouble[PANEL] scales
    cdef vdouble[4] sums
    cdef vdouble left
    cdef const vdouble* tile
    cdef Py_ssize_t block, first, size, i, j, k, c
    for j in range(m * m):
        matrix[j] = 0
    for block in range((search.n_tiles + PANEL - 1) // PANEL):
        first = block * PANEL
        size = min(PANEL, search.n_tiles - first)
        for i in range(size):
            tile = tile_at(search, first + i)
            left = filled(1) / search.z[first + i]
            scales[i] = counts_at(search, first + i)
            for j in range(m):
                panel[j * PANEL + i] = tile[search.chosen[j]] * left
            for j in range(m, m + 3):
                panel[j * PANEL + i] = filled(0)
        for j in range(m):
            for k in range(j // 4 + 1):
                for c in range(4):
                    sums[c] = filled(0)
                for i in range(size):
                    left = panel[j * PANEL + i] * scales[i]
                    for c in range(4):
                        sums[c] += left * panel[(4 * k + c) * PANEL + i]
                for c in range(min(4, m - 4 * k)):
                    matrix[j * m + 4 * k + c] += vsum(sums[c])
    for j in range(m):
        for k in range(j + 1):
            matrix[j * m + k] /= search.total
            matrix[k * m + j] = matrix[j * m + k]


cdef inline Py_ssize_t choose(Search* search) noexcept nogil:
    """Add to the chosen components the absent ones that promise most. Returns how many in all."""
    cdef Py_ssize_t j, k, first = search.n_positive, m = search.n_positive
    cdef Py_ssize_t limit = min(search.capacity, first + max(first, MOST_ENTERING))
    for k in range(search.problem.K):
        if search.w[k] > 0 or search.g[k] <= 1:
            continue
        j = m
        m = min(m + 1, limit)
        while j > first and search.g[search.chosen[j - 1]] < search.g[k]:
            if j < limit:
                search.chosen[j] = search.chosen[j - 1]
            j -= 1
        if j < limit:
            search.chosen[j] = k
    return m


cdef inline bint newton_step(Search* search) noexcept nogil:
    """Lower sum w - sum n log(L w) / N over w >= 0. Says whether it could."""
    cdef Program* program = &search.program
    cdef Py_ssize_t i, j, k, m = choose(search)
    cdef double* step = program.solution
    cdef double damping, growth = 0, slope = 0, length = 1
    cdef vdouble change, gain, lowest = filled(0)
    cdef const vdouble* tile
    find_hessian(search, m)
    for j in range(m):
        k = search.chosen[j]
        # Components that are nearly alike leave the Hessian singular to rounding.
        damping = 1e-10 * program.matrix[j * m + j]
        program.matrix[j * m + j] += damping
        program.target[j] = 2 * search.g[k] - 1 + damping * search.w[k]
    solve_program(program, m)
    for j in range(m):
        k = search.chosen[j]
        step[j] -= search.w[k]
        growth += step[j]
        slope += step[j] * (search.g[k] - 1)
    for i in range(search.n_tiles):
        tile, change = tile_at(search, i), filled(0)
        for j in range(m):
            change += tile[search.chosen[j]] * filled(step[j])
        search.change[i] = change / search.z[i]
        lowest = vmin(lowest, search.change[i])
    # No row may lose more than nine tenths of its likelihood in one step.
    length = 0.9 / max(-smallest_lane(lowest), 0.9)
    for _ in range(30):
        gain = filled(0)
        for i in range(search.n_tiles):
            gain += counts_at(search, i) * vlog1p(filled(length) * search.change[i])
        if vsum(gain) / search.total - length * growth > 0.01 * length * slope - 1e-18:
            for j in range(m):
                search.w[search.chosen[j]] += length * step[j]
            return True
        length /= 2
    return False


cdef inline int climb(Search* search, Method method, double tol, Py_ssize_t limit) except -1 nogil:
    cdef double shared
    cdef Py_ssize_t k, warm_up = search.n_iter + (2 if search.n_positive == 0 else 0)
    while True:
        shared = expect(search, method == SHIFTED_EM)
        # No certificate is finer than the rounding of g.
        if search.gap <= max(tol, 1e-14 * search.total):
            return True
        if search.n_iter >= limit:
            return False
        heed_signals(search.n_iter, search.n_tiles * search.problem.K)
        if method == NEWTON and search.n_iter > warm_up and search.n_positive <= search.capacity:
            if newton_step(search):
                continue
        for k in range(search.problem.K):
            search.w[k] *= max(search.g[k] - shared, 0)


cdef inline int maximise(
    Search* search, Method method, const double* start, double tol, Py_ssize_t max_iter
) except -1 nogil:
    """Find w for the loaded problem, from `start` if there is one. Says whether it converged."""
    cdef Py_ssize_t k, stride = 1, K = search.problem.K
    cdef bint is_empty = search.problem.n_tiles == 0
    for k in range(K):
        search.w[k] = start[k] if start else 1.0 / K if is_empty or method != NEWTON else 0
    search.n_iter, search.n_tiles, search.gap = 0, 0, 0
    if is_empty:
        return True
    if method == NEWTON and not start:
        # A sample of the rows finds the few components that matter, at a fraction of the cost.
        while search.problem.n_tiles // (stride * THINNING) >= 64:
            stride *= THINNING
    while True:
        thin(search, stride)
        if method == NEWTON:
            cover_rows(search)
        search.n_iter = 0
        if stride == 1:
            return climb(search, method, tol, max_iter)
        climb(search, method, 0.5 * search.total / search.n_tiles, 20)
        stride //= THINNING
