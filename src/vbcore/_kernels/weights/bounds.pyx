"""The ladder of lower bounds: plain, shifted, direct. Each starts from the one before."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from direct cimport (
    Direct, Rule, SparseRows, lay_nodes, make_direct, set_shapes, tile_gradient,
)
from direct_search cimport climb_direct
from fixed_point cimport (
    Mixture, climb_fixed_point, climb_from_guess, expected_logs, log_normaliser, work_vectors,
)
from problem cimport (
    Batch, Problem, allocate, count_of, filled, first_entry, load, log_beta, open_batch, row_of,
    width,
)
from simd cimport broadcast, get, if_less, vdouble, vectors_for, vmax, vmin
from stiff cimport Newton, climb_stiff, make_newton
from vecmath cimport vexp, vlog

cdef enum Rung:
    PLAIN, SHIFTED, DIRECT

cdef enum:
    # Newton's method finishes a problem with this many observations and so few components.
    STIFF_COUNT = 1000
    STIFF_COMPONENTS = 100
    STIFF_PASSES = 300  # the most before it, and a third of the most that it takes


cdef struct Ladder:
    Problem problem
    Mixture mixture
    Direct direct
    Newton newton
    vdouble* floors
    double sharpness  # of the minimum that gives a floor
    vdouble* a
    vdouble* slopes  # of one tile's bounds in its likelihoods


cdef inline vdouble nearness(const Ladder* ladder, vdouble floor, vdouble entry) noexcept nogil:
    """(floor / entry)^sharpness."""
    return vexp(filled(ladder.sharpness) * vlog(floor / vmax(entry, filled(1e-300))))


cdef void find_floors(Ladder* ladder) noexcept nogil:
    cdef Py_ssize_t t, k, K = ladder.problem.K
    cdef vdouble lowest, total
    for t in range(ladder.problem.n_tiles):
        lowest = filled(1)
        for k in range(K):
            lowest = vmin(lowest, ladder.problem.tiles[t * K + k])
        if ladder.sharpness < INFINITY:
            total = filled(0)
            for k in range(K):
                total += nearness(ladder, lowest, ladder.problem.tiles[t * K + k])
            lowest *= vexp(-vlog(vmax(total, filled(1))) / filled(ladder.sharpness))
        ladder.floors[t] = lowest
    ladder.mixture.floors = ladder.floors


cdef int climb_jensen(
    Ladder* ladder, bint from_guess, double tol, Py_ssize_t max_iter, double* bound,
    Py_ssize_t* n_iter,
) except -1 nogil:
    """The plain or the shifted bound. Says whether it converged."""
    cdef const Mixture* mixture = &ladder.mixture
    cdef Py_ssize_t limit = n_iter[0] + max_iter
    cdef bint is_stiff = ladder.problem.total >= STIFF_COUNT and mixture.K <= STIFF_COMPONENTS
    cdef Py_ssize_t passes = min(max_iter, STIFF_PASSES) if is_stiff else max_iter
    cdef bint converged
    if from_guess:
        converged = climb_from_guess(mixture, ladder.a, tol, passes, bound, n_iter)
    else:
        converged = climb_fixed_point(mixture, ladder.a, tol, passes, bound, n_iter)
    if not is_stiff or n_iter[0] + 5 > limit:
        return converged
    passes = min(limit - n_iter[0] - 1, 3 * STIFF_PASSES)
    if climb_stiff(&ladder.newton, mixture, ladder.a, tol, passes, bound, n_iter):
        return True
    return climb_fixed_point(mixture, ladder.a, tol, limit - n_iter[0], bound, n_iter)


cdef void jensen_slopes(Ladder* ladder, Py_ssize_t t, const vdouble* e) noexcept nogil:
    cdef Py_ssize_t k, K = ladder.problem.K
    cdef const vdouble* tile = ladder.problem.tiles + t * K
    cdef vdouble logs = log_normaliser(&ladder.mixture, t, e)
    cdef vdouble zero = filled(0), ties = filled(0), slack = vexp(-logs)
    for k in range(K):
        ladder.slopes[k] = vexp(broadcast(e, k) - logs)
        slack -= ladder.slopes[k]
    if ladder.mixture.floors and ladder.sharpness < INFINITY:
        for k in range(K):
            ties = ladder.floors[t] / vmax(tile[k], filled(1e-300))
            ladder.slopes[k] += slack * ties * nearness(ladder, ladder.floors[t], tile[k])
    elif ladder.mixture.floors:
        for k in range(K):
            ties += if_less(ladder.floors[t], tile[k], zero, filled(1))
        for k in range(K):
            ladder.slopes[k] += if_less(ladder.floors[t], tile[k], zero, slack / ties)


cdef void add_gradient(
    Ladder* ladder, Rung rung, const Batch* batch, Py_ssize_t b, double* gradient
) noexcept nogil:
    """Add the derivative of problem b's bound in the table, with its Dirichlet held fixed."""
    cdef Problem* problem = &ladder.problem
    cdef vdouble* e = <vdouble*>ladder.mixture.work
    cdef Py_ssize_t entry, k, i = 0, K = problem.K
    cdef double factor
    if rung == DIRECT:
        set_shapes(&ladder.direct, <double*>ladder.a)
    else:
        expected_logs(ladder.a, K, e)
    for entry in range(first_entry(batch, b), first_entry(batch, b + 1)):
        if count_of(batch, entry) == 0:
            continue
        if i % width() == 0 and rung == DIRECT:
            tile_gradient(&ladder.direct, i // width(), ladder.slopes)
        elif i % width() == 0:
            jensen_slopes(ladder, i // width(), e)
        factor = get(problem.counts, i) / get(problem.peaks, i)
        for k in range(K):
            gradient[row_of(batch, entry) * K + k] += factor * get(ladder.slopes + k, i % width())
        i += 1


def climb(
    problems, Py_ssize_t first, Py_ssize_t last, double[:, ::1] summary, double[:, ::1] posterior,
    const double[::1] alpha, Rung top, const double[:, ::1] rules, double tol, Py_ssize_t max_iter,
    const double[:, ::1] start, double[:, ::1] gradient, double sharpness=INFINITY,
):
    """A function of a batch, as in fit.pyx. `start` and `gradient` may be None."""
    cdef Batch batch
    cdef Ladder ladder
    cdef Problem* problem = &ladder.problem
    cdef Mixture* mixture = &ladder.mixture
    cdef Py_ssize_t b, n_iter, K = alpha.shape[0]
    cdef bint converged = False, is_warm = start is not None, has_gradient = gradient is not None
    cdef double bound, direct
    owner = open_batch(problems, 0, &batch, problem)
    ladder.a = allocate(owner, 3 * K + work_vectors(K) + problem.capacity)
    ladder.slopes, ladder.floors = ladder.a + 2 * K, ladder.a + 3 * K + work_vectors(K)
    memset(ladder.a, 0, 2 * K * sizeof(vdouble))
    mixture.alpha = memcpy(ladder.a + K, &alpha[0], K * sizeof(double))
    mixture.tiles, mixture.counts, mixture.work = problem.tiles, problem.counts, ladder.a + 3 * K
    mixture.K, mixture.log_beta_alpha = K, log_beta(&alpha[0], K)
    mixture.maximises, ladder.sharpness = False, sharpness
    if K <= STIFF_COMPONENTS and (batch.counts or batch.n_rows >= STIFF_COUNT):
        make_newton(&ladder.newton, K, owner)
    if top == DIRECT:
        make_direct(&ladder.direct, problem, NULL, alpha, owner)
    with nogil:
        for b in range(first, last):
            load(&batch, b, NULL, problem)
            mixture.n_tiles, mixture.floors, n_iter, bound = problem.n_tiles, NULL, 0, -INFINITY
            if is_warm:
                memcpy(ladder.a, &start[b, 0], K * sizeof(double))
            else:
                converged = climb_jensen(&ladder, True, tol, max_iter, &bound, &n_iter)
            if top == PLAIN and is_warm:
                converged = climb_jensen(&ladder, False, tol, max_iter, &bound, &n_iter)
            if top == SHIFTED or top == DIRECT and not is_warm:
                find_floors(&ladder)
                converged = climb_jensen(&ladder, False, tol, max_iter, &bound, &n_iter)
            if top == DIRECT:
                lay_nodes(&ladder.direct, <const Rule*>&rules[0, 0], rules.shape[0], tol)
                converged = climb_direct(
                    &ladder.direct, <double*>ladder.a, tol, n_iter + max_iter, &direct, &n_iter
                )
                # Where the rung below is already exact, the allowance would put this one under it.
                bound = direct if direct > bound else bound
            summary[b, 0], summary[b, 1] = bound + problem.log_scale, n_iter
            summary[b, 2] = converged
            memcpy(&posterior[b, 0], ladder.a, K * sizeof(double))
            if has_gradient:
                add_gradient(&ladder, top, &batch, b, &gradient[0, 0])


def climb_sparse(
    const int64_t[::1] indptr, const int[::1] indices, const double[::1] values,
    const double[::1] counts, const double[::1] alpha, double[::1] a, const double[:, ::1] rules,
    double tol, Py_ssize_t max_iter,
):
    """Improve a for a CSR table of row maxima 1. Returns the direct bound, passes and success."""
    cdef SparseRows rows = SparseRows(
        &indptr[0], &indices[0], &values[0], &counts[0], counts.shape[0]
    )
    cdef Problem tile
    cdef Direct direct
    cdef Py_ssize_t i, n_iter = 0
    cdef double bound
    cdef bint converged
    cdef list owner = []
    tile.K, tile.total, tile.capacity = 0, 0, 0
    for i in range(rows.n_rows):
        tile.K = max(tile.K, indptr[i + 1] - indptr[i])
        tile.total += counts[i]
    tile.n_tiles = vectors_for(filled(0), rows.n_rows)
    tile.tiles = allocate(owner, tile.K + 1)
    tile.counts = tile.tiles + tile.K
    make_direct(&direct, &tile, &rows, alpha, owner)
    with nogil:
        lay_nodes(&direct, <const Rule*>&rules[0, 0], rules.shape[0], tol)
        converged = climb_direct(&direct, &a[0], tol, max_iter, &bound, &n_iter)
    return bound, n_iter, converged
