# Finishes the plain or shifted bound by damped Newton steps, where the counts are large.
#
# Along a direction that the data say little about, the fixed point moves 1/N of the way a pass,
# and that crawl passes for convergence. With T the Dirichlet's Fisher information and C the
# derivative of the expected counts in E log w, a step is T^-1 y, where
# ((1 + damping) T^-1 - C) y is the plain update's move.

from libc.string cimport memcpy, memset

from direct cimport vtrigamma
from fixed_point cimport Mixture, expected_logs, log_normaliser, step
from nonnegative cimport Program, extend_factor, solve_free
from problem cimport allocate, filled, take
from signals cimport heed_signals
from simd cimport broadcast, get, lane, put, vdouble, vmin, vsum
from vecmath cimport vexp


cdef struct Newton:
    Program program
    vdouble* after  # the plain update of a
    vdouble* trial
    vdouble* steadied
    vdouble* row
    vdouble* squares  # the sum of n r r', lower triangle
    double* inverse  # T^-1 is diag(inverse) + inverse inverse' / remainder
    double remainder


cdef inline int make_newton(Newton* newton, Py_ssize_t K, list owner) except -1:
    cdef Py_ssize_t k
    cdef double* pool = <double*>allocate(owner, K * (K + 2))
    newton.program.matrix, newton.program.factor = take(&pool, K * K), take(&pool, K * K)
    newton.program.target, newton.program.trial = take(&pool, K), take(&pool, K)
    newton.program.free, newton.inverse = <Py_ssize_t*>take(&pool, K), take(&pool, K)
    for k in range(K):
        newton.program.free[k] = k
    newton.after = allocate(owner, K * (K + 4))
    memset(newton.after, 0, 3 * K * sizeof(vdouble))
    newton.trial, newton.steadied = newton.after + K, newton.after + 2 * K
    newton.row, newton.squares = newton.after + 3 * K, newton.after + 4 * K
    return 0


cdef inline int find_curvature(
    Newton* newton, const Mixture* mixture, const vdouble* a, double size
) except -1 nogil:
    cdef Py_ssize_t t, j, k, K = mixture.K
    cdef vdouble* e = <vdouble*>mixture.work
    cdef vdouble* row = newton.row
    cdef vdouble logs, weighted, floor = filled(0)
    expected_logs(a, K, e)
    memset(newton.squares, 0, K * K * sizeof(vdouble))
    for t in range(mixture.n_tiles):
        logs = log_normaliser(mixture, t, e)
        if mixture.floors:
            floor = (<const vdouble*>mixture.floors)[t]
        for k in range(K):
            row[k] = vexp(vmin(broadcast(e, k) - logs, filled(700)))
            row[k] *= (<const vdouble*>mixture.tiles)[t * K + k] - floor
            weighted = (<const vdouble*>mixture.counts)[t] * row[k]
            for j in range(k + 1):
                newton.squares[k * K + j] += weighted * row[j]
        heed_signals(t + 1, K * K)
    newton.remainder = 1 / lane(vtrigamma(filled(size)), 0)
    for k in range(K):
        newton.inverse[k] = 1 / lane(vtrigamma(broadcast(a, k)), 0)
        newton.remainder -= newton.inverse[k]
        newton.program.target[k] = get(newton.after, k) - get(a, k)
    newton.remainder = max(newton.remainder, 1e-14 * size)
    return 0


cdef inline bint solve_damped(
    Newton* newton, const Mixture* mixture, double damping
) noexcept nogil:
    """Leave y in the program's `trial`, if the damping makes the model concave."""
    cdef Py_ssize_t j, k, K = mixture.K
    cdef double* matrix = newton.program.matrix
    cdef double factor
    for k in range(K):
        factor = (1 + damping) * newton.inverse[k]
        for j in range(k + 1):
            matrix[k * K + j] = factor * newton.inverse[j] / newton.remainder
            matrix[k * K + j] += vsum(newton.squares[k * K + j])
        matrix[k * K + k] += factor - get(newton.after, k) + (<const double*>mixture.alpha)[k]
        if not extend_factor(&newton.program, K, k):
            return False
    solve_free(&newton.program, K, K)
    return True


cdef inline double propose(Newton* newton, const Mixture* mixture, const vdouble* a) noexcept nogil:
    """Set `trial`, short of the prior, and return about twice what the whole step would gain."""
    cdef Py_ssize_t k, K = mixture.K
    cdef const double* alpha = <const double*>mixture.alpha
    cdef double* y = newton.program.trial
    cdef double room, promise = 0, shared = 0, length = 1
    for k in range(K):
        promise += y[k] * newton.program.target[k]
        shared += y[k] * newton.inverse[k] / newton.remainder
    for k in range(K):
        y[k], room = (y[k] + shared) * newton.inverse[k], get(a, k) - alpha[k]
        if y[k] < 0 and room > 1:
            length = min(length, -0.9 * room / y[k])
    for k in range(K):
        room = get(newton.after, k) - alpha[k]
        put(newton.trial, k, max(get(a, k) + length * y[k], alpha[k] + 0.05 * room))
    return promise


cdef inline int climb_stiff(
    Newton* newton, const Mixture* mixture, vdouble* a, double tol, Py_ssize_t max_iter,
    double* bound, Py_ssize_t* n_iter,
) except -1 nogil:
    """Like `climb_fixed_point`, but gives up if rounding hides the way."""
    cdef Py_ssize_t k, K = mixture.K, limit = n_iter[0] + max_iter
    cdef double value, size = 0
    for k in range(K):
        size += get(a, k)
    cdef double least = 1e-4 / size
    cdef double damping = least
    while n_iter[0] + 4 <= limit:
        bound[0] = step(mixture, a, newton.after, True)
        find_curvature(newton, mixture, a, size)
        n_iter[0] += 2
        while True:
            if damping > 1 or n_iter[0] + 2 > limit:
                return False
            if solve_damped(newton, mixture, damping):
                # Damping that cannot be dropped marks a saddle: leave it, unless right on it.
                if propose(newton, mixture, a) <= (tol if damping == least else 1e-24):
                    return True
                step(mixture, newton.trial, newton.steadied, False)
                value = step(mixture, newton.steadied, newton.trial, True)
                n_iter[0] += 2
                if value >= bound[0] - 2e-14 * size:
                    break
            damping *= 3
        memcpy(a, newton.steadied, K * sizeof(double))
        bound[0], damping = value, max(damping / 9, least)
    return False
