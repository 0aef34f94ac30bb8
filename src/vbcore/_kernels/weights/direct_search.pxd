# The search for the Dirichlet with the highest direct bound.

from libc.math cimport exp, fabs, isfinite
from libc.string cimport memcpy

from direct cimport MEMORY, Direct, evaluate, trigammas
from problem cimport take
from signals cimport heed_signals


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(n):
        total += x[k] * y[k]
    return total


cdef inline void add_multiple(
    double* x, double factor, const double* y, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        x[k] += factor * y[k]


cdef inline void precondition(const Direct* direct, const double* a, double* v) noexcept nogil:
    """Multiply by the inverse of the Dirichlet's Fisher information in log a."""
    cdef const double* second = trigammas(direct)
    cdef Py_ssize_t k, K = direct.K
    cdef double shared = 0, remainder = 1 / second[K]
    for k in range(K):
        v[k] /= a[k] * second[k]
        shared += v[k]
        remainder -= 1 / second[k]
    shared /= max(remainder, 1e-14 / second[K])
    for k in range(K):
        v[k] = (v[k] + shared / second[k]) / a[k]


cdef inline int climb_direct(
    Direct* direct, double* a, double tol, Py_ssize_t max_iter, double* bound, Py_ssize_t* n_iter
) except -1 nogil:
    """Improve a by L-BFGS in log a, whose first guess at the curvature is Fisher's.

    Adds its passes to n_iter, and says whether it converged.
    """
    cdef Py_ssize_t i, k, newest, n_pairs = 0, K = direct.K
    cdef double* pool = direct.pool
    cdef double* moves = take(&pool, MEMORY * K)
    cdef double* changes = take(&pool, MEMORY * K)
    cdef double* gradient = take(&pool, K)
    cdef double* trial = take(&pool, K)
    cdef double* trial_gradient = take(&pool, K)
    cdef double* step = take(&pool, K)
    cdef double[MEMORY] bends, shares
    cdef double promise, length, value, bend, size
    bound[0] = evaluate(direct, a, gradient)
    n_iter[0] += 1
    while isfinite(bound[0]):
        memcpy(step, gradient, K * sizeof(double))
        for i in range(min(n_pairs, MEMORY)):
            k = (n_pairs - 1 - i) % MEMORY
            shares[k] = dot(moves + k * K, step, K) / bends[k]
            add_multiple(step, -shares[k], changes + k * K, K)
        precondition(direct, a, step)
        for i in range(max(n_pairs - MEMORY, 0), n_pairs):
            k = i % MEMORY
            add_multiple(
                step, shares[k] - dot(changes + k * K, step, K) / bends[k], moves + k * K, K
            )
        promise = dot(step, gradient, K)
        if promise <= tol:
            return True

        length, size = 1, direct.problem.total
        for k in range(K):
            length = min(length, 2 / fabs(step[k]))
            size += a[k]
        while True:
            if n_iter[0] >= max_iter:
                return False
            for k in range(K):
                trial[k] = a[k] * exp(length * step[k])
            value = evaluate(direct, trial, trial_gradient)
            n_iter[0] += 1
            heed_signals(n_iter[0], direct.problem.n_tiles * direct.problem.K * 16)
            if value > bound[0]:
                break
            length /= 3
            # Rounding, or the lattice's error, hides any gain that is left.
            if not length * promise > 2e-14 * size + direct.rule.error * direct.problem.total:
                return isfinite(value)

        add_multiple(gradient, -1, trial_gradient, K)
        bend = length * dot(step, gradient, K)
        if bend > 1e-3 * length * promise:
            newest = n_pairs % MEMORY
            for k in range(K):
                moves[newest * K + k] = length * step[k]
                changes[newest * K + k] = gradient[k]
            bends[newest] = bend
            n_pairs += 1
        memcpy(gradient, trial_gradient, K * sizeof(double))
        memcpy(a, trial, K * sizeof(double))
        bound[0] = value
    return False
