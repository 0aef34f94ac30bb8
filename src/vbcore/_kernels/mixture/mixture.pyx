"""One pass of a mixture over a block of rows: the E-step, fused with the sums of the M-step.

A component's log density is a sum of terms, one for each group of columns. Rows go through in
tiles, so responsibilities exist for one tile at a time. A term serves one block, on one thread.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport M_PI, NAN, log, sqrt
from libc.string cimport memcmp, memcpy
from scipy.linalg.cython_lapack cimport dpotrf, dtrtri

from mixture_tiles cimport (
    LINE, PADDING, ROWS, add_diagonal_moments, add_dots, add_full_moments, at, dot, every, fill,
    load_tile, normalise, round_up, score_diagonal, score_full, score_linear, width,
)
from simd cimport flush_denormals, put, restore_denormals, vdouble, vsum

import numpy as np

# In sums, a responsibility below exp(-41.5) = 1e-18 counts as 0, so that its row can be skipped.
cdef double NEGLIGIBLE = 41.5
cdef double TINY = 1e-300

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

    cdef double accumulate(self, const double[::1] weights, double[::1] counts) noexcept:
        cdef double[ROWS] padded, log_totals
        cdef double total = 0
        cdef Py_ssize_t tile, first, n, i, k, size = self.offsets.shape[0]
        cdef unsigned mode
        with nogil:
            mode = flush_denormals()
            for tile in range((weights.shape[0] + ROWS - 1) // ROWS):
                first = tile * ROWS
                n = min(ROWS, weights.shape[0] - first)
                for i in range(n):
                    padded[i] = weights[first + i]
                fill(padded, n, ROWS, 0)
                self.score(first, n)
                normalise(self.scores, round_up(n, PADDING), size, padded, NEGLIGIBLE, log_totals)
                total += dot(log_totals, padded, round_up(n, PADDING))
                for k in range(size):
                    counts[k] += dot(self.scores + k * LINE, NULL, round_up(n, PADDING))
                self.add(first, n)
            restore_denormals(mode)
        return total


def accumulate(terms, const double[::1] offsets, const double[::1] weights, double[::1] counts):
    """Add the rows to counts and to the terms' sums, and return their weighted log density."""
    return Pass(terms, offsets).accumulate(weights, counts)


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


include "mixture_gaussians.pxi"
