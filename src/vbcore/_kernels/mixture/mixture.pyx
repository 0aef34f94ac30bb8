"""One pass of a mixture over a block of rows: the E-step, fused with the sums of the M-step.

A component's log density is a sum of terms, one for each group of columns. Rows go through in
tiles, so responsibilities exist for one tile at a time. A term serves one block, on one thread.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport M_PI, log, sqrt
from libc.string cimport memcmp
from scipy.linalg.cython_lapack cimport dpotrf, dtrtri

from mixture_tiles cimport (
    LINE, PADDING, ROWS, add_diagonal_moments, add_dots, add_full_moments, at, dot, every, fill,
    load_tile, normalise, round_up, score_diagonal, score_full, score_linear, width,
)
from simd cimport flush_denormals, put, restore_denormals, vdouble, vsum

# In sums, a responsibility below exp(-41.5) = 1e-18 counts as 0, so that its row can be skipped.
cdef double NEGLIGIBLE = 41.5

include "mixture_terms.pxi"


cdef class Pass:
    """The terms of a mixture, and the scores of its components on one tile."""

    cdef tuple terms
    cdef const double[::1] offsets
    cdef Buffer score_memory, term_memory
    cdef double* scores
    cdef void** pointers
    cdef Py_ssize_t n_terms

    def __init__(self, terms, offsets):
        self.terms, self.offsets, self.n_terms = tuple(terms), offsets, len(terms)
        self.score_memory = Buffer(self.offsets.shape[0] * LINE)
        self.term_memory = Buffer(self.n_terms)
        self.scores, self.pointers = self.score_memory.data, <void**>self.term_memory.data
        for i in range(self.n_terms):
            self.pointers[i] = <void*><Term?>self.terms[i]

    cdef void score(self, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.offsets.shape[0]):
            fill(self.scores + i * LINE, 0, round_up(n, PADDING), self.offsets[i])
        for i in range(self.n_terms):
            (<Term>self.pointers[i]).score(first, n, self.scores)

    cdef void add(self, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_terms):
            (<Term>self.pointers[i]).add(first, n, self.scores)

    cdef void store(self, Py_ssize_t n, double* out) noexcept nogil:
        cdef Py_ssize_t i, k, n_components = self.offsets.shape[0]
        for i in range(n):
            for k in range(n_components):
                out[i * n_components + k] = self.scores[k * LINE + i]

    cdef void label(self, Py_ssize_t n, long long* out) noexcept nogil:
        """The component with the best score. Overwrites the first line."""
        cdef Py_ssize_t i, k
        for i in range(n):
            out[i] = 0
        for k in range(1, self.offsets.shape[0]):
            for i in range(n):
                out[i] = k if self.scores[k * LINE + i] > self.scores[i] else out[i]
                self.scores[i] = max(self.scores[k * LINE + i], self.scores[i])


def accumulate(terms, const double[::1] offsets, const double[::1] weights, double[::1] counts):
    """Add the rows to counts and to the terms' sums, and return their weighted log density."""
    cdef Pass tiles = Pass(terms, offsets)
    cdef double[ROWS] padded, log_totals
    cdef double total = 0
    cdef Py_ssize_t tile, first, n, i, k
    cdef unsigned mode
    with nogil:
        mode = flush_denormals()
        for tile in range((weights.shape[0] + ROWS - 1) // ROWS):
            first = tile * ROWS
            n = min(ROWS, weights.shape[0] - first)
            for i in range(n):
                padded[i] = weights[first + i]
            fill(padded, n, ROWS, 0)
            tiles.score(first, n)
            normalise(
                tiles.scores, round_up(n, PADDING), offsets.shape[0], padded, NEGLIGIBLE, log_totals
            )
            total += dot(log_totals, padded, round_up(n, PADDING))
            for k in range(offsets.shape[0]):
                counts[k] += dot(tiles.scores + k * LINE, NULL, round_up(n, PADDING))
            tiles.add(first, n)
        restore_denormals(mode)
    return total


def evaluate(
    terms, const double[::1] offsets, Py_ssize_t n_rows, double[::1] log_density=None,
    double[:, ::1] log_joint=None, double[:, ::1] shares=None, long long[::1] labels=None,
):
    """Fill one of the four results, for each row."""
    cdef Pass tiles = Pass(terms, offsets)
    cdef double[ROWS] ones, log_totals
    cdef Py_ssize_t tile, first, n, i
    fill(ones, 0, ROWS, 1)
    with nogil:
        for tile in range((n_rows + ROWS - 1) // ROWS):
            first = tile * ROWS
            n = min(ROWS, n_rows - first)
            tiles.score(first, n)
            if log_joint is not None:
                tiles.store(n, &log_joint[first, 0])
            if labels is not None:
                tiles.label(n, &labels[first])
            if shares is None and log_density is None:
                continue
            normalise(tiles.scores, round_up(n, PADDING), offsets.shape[0], ones, 690, log_totals)
            if shares is not None:
                tiles.store(n, &shares[first, 0])
            if log_density is not None:
                for i in range(n):
                    log_density[first + i] = log_totals[i]


def centre_moments(
    const double[:, ::1] sums, const double[::1] counts, double[:, ::1] means,
    double[:, :, ::1] scatters,
):
    """Move the means to those of a `Full` term's sums, and give the scatters about them."""
    cdef Py_ssize_t k, i, j, d = means.shape[1]
    cdef const double* first
    cdef double shift
    for k in range(means.shape[0]):
        first = &sums[k, d * (d + 1)]
        for i in range(d):
            shift = first[i] / counts[k] if counts[k] > 0 else 0
            means[k, i] += shift
            for j in range(i + 1):
                scatters[k, i, j] = scatters[k, j, i] = sums[k, i * (d + 1) + j] - shift * first[j]


def whiten(double[:, :, ::1] matrices):
    """Replace each covariance by the inverse of its lower Cholesky factor.

    Returns False, leaving nothing of use, unless all are positive definite.
    """
    cdef int d = <int>matrices.shape[1], failed = 0
    cdef Py_ssize_t k, i
    with nogil:
        for k in range(matrices.shape[0]):
            # LAPACK's upper triangle is our lower one.
            dpotrf("U", &d, &matrices[k, 0, 0], &d, &failed)
            if failed:
                break
            dtrtri("U", "N", &d, &matrices[k, 0, 0], &d, &failed)
            for i in range(d):
                fill(&matrices[k, i, 0], i + 1, d, 0)
                failed |= not matrices[k, i, i] > 0
            if failed:
                break
    return not failed


def widen_range(const double[:, ::1] rows, double[:, ::1] out):
    """Lower out[0] and raise out[1] to hold each column. NumPy is slow at this on narrow tables."""
    cdef Py_ssize_t i, j
    cdef double x
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(rows.shape[1]):
                x = rows[i, j]
                out[0, j] = out[0, j] if x != x or out[0, j] < x else x
                out[1, j] = out[1, j] if x != x or out[1, j] > x else x
