"""Fits each document's topic weights under fixed topics, on the kernel of fixed_point.pxd."""

import numpy as np

from libc.stdint cimport int64_t

from fixed_point cimport Mixture, climb_fixed_point, first_guess, work_vectors
from simd cimport (
    MAX_LANES, VECTOR_BYTES, flush_denormals, lanes, put, real, restore_denormals, transpose,
    vdouble, vector, vectors_for, vfloat,
)


cdef struct Job:
    Py_ssize_t n_documents, longest, stride
    const int64_t* indptr
    const int* words
    const double* counts
    bint warm
    double tol
    Py_ssize_t max_iter
    double* objectives


cdef inline void gather(
    Mixture* mixture, const vector* topics, Py_ssize_t stride, const int* words,
    const double* counts, Py_ssize_t n,
) noexcept nogil:
    """Lay a document's rows of the topics out as tiles."""
    cdef vector[MAX_LANES] square
    cdef const vector* rows[MAX_LANES]
    cdef vector* tile
    cdef Py_ssize_t t, j, at
    cdef int i, width = lanes(topics[0])
    mixture.n_tiles = (n + width - 1) // width
    for t in range(mixture.n_tiles):
        for i in range(width):
            # A spare lane repeats the last word, with count 0.
            at = t * width + i
            put(<vector*>mixture.counts, at, counts[at] if at < n else 0)
            rows[i] = topics + words[min(at, n - 1)] * stride
        tile = <vector*>mixture.tiles + t * mixture.K
        for j in range((mixture.K + width - 1) // width):
            for i in range(width):
                square[i] = rows[i][j]
            transpose(&square[0])
            # Padding spills into the next tile, which is written afterwards.
            for i in range(width):
                tile[j * width + i] = square[i]


cdef Py_ssize_t fit_documents(
    const Job* job, Mixture* mixture, const vector* topics, vector* posteriors, vector* weights
) except -1 nogil:
    cdef Py_ssize_t d, j, first, n_iter = 0, n_unconverged = 0
    cdef Py_ssize_t stride = job.stride // lanes(topics[0])
    cdef vector* a
    mixture.counts = <vector*>mixture.work + work_vectors(mixture.K)
    mixture.tiles = <vector*>mixture.counts + job.longest // lanes(topics[0]) + 1
    for d in range(job.n_documents):
        first, a = job.indptr[d], posteriors + d * stride
        gather(mixture, topics, stride, job.words + first, job.counts + first,
               job.indptr[d + 1] - first)
        if not job.warm:
            first_guess(mixture, a)
        n_unconverged += not climb_fixed_point(
            mixture, a, job.tol, job.max_iter, job.objectives + d, &n_iter
        )
        for j in range(vectors_for(a[0], mixture.K)):
            weights[d * stride + j] = (<vector*>mixture.work)[j]
    return n_unconverged


def fit(
    const int64_t[::1] indptr, const int[::1] words, const double[::1] counts,
    const real[:, ::1] topics, Py_ssize_t K, const real[::1] alpha, double log_beta_alpha,
    real[:, ::1] posteriors, real[:, ::1] weights, double[::1] objectives,
    bint maximises, bint warm, double tol, Py_ssize_t max_iter,
):
    """Fill in each document's a, the weights u that it gives, and its objective.

    `topics` is word-major, each row with maximum 1. Every row is padded with zeros to whole
    vectors. With `warm`, `posteriors` is also the start. Returns how many did not converge.
    """
    cdef Job job = Job(
        indptr.shape[0] - 1, 0, topics.shape[1], &indptr[0], &words[0], &counts[0], warm, tol,
        max_iter, &objectives[0],
    )
    cdef Py_ssize_t d, n_unconverged
    for d in range(job.n_documents):
        job.longest = max(job.longest, indptr[d + 1] - indptr[d])
    cdef Py_ssize_t n_tiles = job.longest * sizeof(real) // VECTOR_BYTES + 1
    cdef unsigned char[::1] room = np.empty(
        (work_vectors(K) + n_tiles * (K + 1) + MAX_LANES + 1) * VECTOR_BYTES, np.uint8
    )
    cdef void* aligned = <void*>((<size_t>&room[0] // VECTOR_BYTES + 1) * VECTOR_BYTES)
    cdef Mixture mixture = Mixture(
        NULL, NULL, NULL, &alpha[0], aligned, K, 0, log_beta_alpha, maximises
    )
    cdef unsigned mode = flush_denormals()
    try:
        with nogil:
            if real is float:
                n_unconverged = fit_documents(&job, &mixture, <const vfloat*>&topics[0, 0],
                                              <vfloat*>&posteriors[0, 0], <vfloat*>&weights[0, 0])
            else:
                n_unconverged = fit_documents(&job, &mixture, <const vdouble*>&topics[0, 0],
                                              <vdouble*>&posteriors[0, 0], <vdouble*>&weights[0, 0])
    finally:
        restore_denormals(mode)
    return n_unconverged
