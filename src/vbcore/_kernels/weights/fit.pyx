"""The maximum over the weights, and Laplace's approximation around it.

A function of a batch works on problems `first` to `last`, and writes each one's row of `summary`
(value, passes, converged, gap) and of its other output.
"""

from libc.math cimport M_PI, NAN, exp, log, sqrt

from maximise cimport (
    LARGEST_PROGRAM, NEWTON, PLAIN_EM, SHIFTED_EM, Method, Search, expect, find_hessian,
    log_likelihood, make_search, maximise,
)
from nonnegative cimport extend_factor
from problem cimport Batch, Problem, load, log_beta, open_batch
from simd cimport flush_denormals, restore_denormals

METHODS = {"em": PLAIN_EM, "pilla_lindsay": SHIFTED_EM, "newton": NEWTON}
NEWTON_COMPONENTS = LARGEST_PROGRAM


def fit(
    problems, Py_ssize_t first, Py_ssize_t last, double[:, ::1] summary, double[:, ::1] weights,
    str name, const double[::1] start, double tol, Py_ssize_t max_iter,
):
    cdef Method method = METHODS[name]
    cdef Batch batch
    cdef Problem problem
    cdef Search search
    cdef const double* initial = NULL if start is None else &start[0]
    cdef Py_ssize_t b, k
    owner = open_batch(problems, 0, &batch, &problem)
    make_search(&search, &problem, min(problem.K, LARGEST_PROGRAM) * (method == NEWTON), owner)
    cdef unsigned mode = flush_denormals()
    try:
        with nogil:
            for b in range(first, last):
                restore_denormals(mode)
                load(&batch, b, NULL, &problem)
                flush_denormals()
                summary[b, 2] = maximise(&search, method, initial, tol, max_iter)
                summary[b, 0] = log_likelihood(&search) + problem.log_scale
                summary[b, 1], summary[b, 3] = search.n_iter, search.gap
                for k in range(problem.K):
                    weights[b, k] = search.w[k]
    finally:
        restore_denormals(mode)


cdef double log_determinant(Search* search) noexcept nogil:
    """Of the curvature in softmax coordinates, at the mode of a problem loaded with its prior.

    It is that of the curvature in the logarithms of unnormalised weights, over the total count.
    """
    cdef Py_ssize_t k, K = search.problem.K
    cdef double total = (K - 1) * log(search.total)
    find_hessian(search, K)
    for k in range(K):
        search.program.free[k] = k
        if not extend_factor(&search.program, K, k):
            return NAN
        total += 2 * log(search.program.factor[k * K + k] * search.w[k])
    return total


def laplace(
    problems, Py_ssize_t first, Py_ssize_t last, double[:, ::1] summary, double[:, ::1] posterior,
    const double[::1] alpha, double tol, Py_ssize_t max_iter,
):
    """The posterior is the Dirichlet with the same mode and determinant. K is at least 2."""
    cdef Batch batch
    cdef Problem problem
    cdef Search search
    cdef Py_ssize_t b, k, K = alpha.shape[0]
    cdef double volume, constant = (K - 1) * log(sqrt(2 * M_PI)) - log_beta(&alpha[0], K)
    owner = open_batch(problems, K, &batch, &problem)
    make_search(&search, &problem, K, owner)
    with nogil:
        for b in range(first, last):
            load(&batch, b, &alpha[0], &problem)
            summary[b, 2] = maximise(&search, NEWTON, NULL, tol, max_iter)
            # The certificate misses a tiny weight that is too large, but its logarithm counts.
            for _ in range(2):
                for k in range(K):
                    search.w[k] = max(search.w[k] * search.g[k], alpha[k] / search.total)
                expect(&search, False)
            volume = log_determinant(&search)
            summary[b, 0] = log_likelihood(&search) + problem.log_scale + constant - volume / 2
            summary[b, 1] = search.n_iter
            for k in range(K):
                volume -= log(search.w[k])
            for k in range(K):
                posterior[b, k] = search.w[k] * exp(volume / (K - 1))
