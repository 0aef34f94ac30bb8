"""Greedy k-means++ and Lloyd's steps, on weighted points.

scikit-learn's kmeans_plusplus and KMeans take several times as long as a whole mixture fit of a
few hundred rows, mostly in checking their input and setting up threads.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from scipy.linalg.cython_blas cimport dgemm

import numpy as np

cdef enum:
    CHUNK = 256


cdef class Points:
    """The rows of a C-ordered array or a CSR matrix, and their weights."""

    cdef const double[::1] values, weights
    cdef const long long[::1] columns, starts
    cdef bint is_sparse
    cdef Py_ssize_t n, d

    def __init__(self, points, weights):
        self.n, self.d = points.shape
        self.weights, self.is_sparse = weights, not isinstance(points, np.ndarray)
        self.values = points.data if self.is_sparse else points.ravel()
        if self.is_sparse:
            self.columns = points.indices.astype(np.longlong)
            self.starts = points.indptr.astype(np.longlong)

    cdef inline Py_ssize_t start(self, Py_ssize_t i) noexcept:
        return self.starts[i] if self.is_sparse else i * self.d

    cdef void add_row(self, Py_ssize_t i, double weight, double* out) noexcept:
        cdef Py_ssize_t j
        cdef const double* row = &self.values[self.start(i)]
        if self.is_sparse:
            for j in range(self.starts[i + 1] - self.starts[i]):
                out[self.columns[self.starts[i] + j]] += weight * row[j]
        else:
            for j in range(self.d):
                out[j] += weight * row[j]

    cdef int products(
        self, Py_ssize_t first, int n, double* centres, int m, double* out
    ) except -1:
        """out[k n + i] = centres[k] . point (first + i), for m centres."""
        cdef int d = <int>self.d
        cdef double one = 1, zero = 0, total
        cdef Py_ssize_t i, k, entry
        if not self.is_sparse:
            dgemm(
                "T", "N", &n, &m, &d, &one, <double*>&self.values[first * d], &d, centres, &d,
                &zero, out, &n,
            )
            return PyErr_CheckSignals()
        for k in range(m):
            for i in range(n):
                total = 0
                for entry in range(self.starts[first + i], self.starts[first + i + 1]):
                    total += self.values[entry] * centres[k * d + self.columns[entry]]
                out[k * n + i] = total
        return PyErr_CheckSignals()

    def seed(self, const double[:, ::1] draws):
        """The centres: each is the best of the points that a row of uniform draws picks."""
        result = np.empty((draws.shape[0], self.d))
        cdef double[:, ::1] centres = result
        cdef Py_ssize_t i, k, t, best, n = self.n, n_tries = draws.shape[1]
        cdef double[:, ::1] tried = np.empty((n_tries, self.d)), work = np.empty((n_tries + 2, n))
        cdef double* lengths = &work[n_tries, 0]
        cdef double* nearest = &work[n_tries + 1, 0]
        cdef double total = 0, least, cost, length
        for i in range(n):
            lengths[i] = squared(&self.values[self.start(i)], self.start(i + 1) - self.start(i))
            nearest[i] = INFINITY
            total += self.weights[i]
        for k in range(centres.shape[0]):
            tried[:] = 0
            for t in range(n_tries if k else 1):
                i = self.pick(draws[k, t] * total, nearest if k else NULL)
                self.add_row(i, 1, &tried[t, 0])
            self.products(0, <int>n, &tried[0, 0], <int>n_tries if k else 1, &work[0, 0])
            best, least = 0, INFINITY
            for t in range(n_tries if k else 1):
                cost, length = 0, squared(&tried[t, 0], self.d)
                for i in range(n):
                    work[t, i] = min(max(lengths[i] + length - 2 * work[t, i], 0), nearest[i])
                    cost += self.weights[i] * work[t, i]
                if cost < least:
                    best, least = t, cost
            total = least
            for i in range(self.d):
                centres[k, i] = tried[best, i]
            for i in range(n):
                nearest[i] = work[best, i]
        return result

    cdef Py_ssize_t pick(self, double level, const double* factors) noexcept:
        """The point at which the running sum of weight times factor reaches the level."""
        cdef Py_ssize_t i
        for i in range(self.n):
            level -= self.weights[i] * (factors[i] if factors else 1)
            if level <= 0:
                return i
        return self.n - 1

    def cluster(self, double[:, ::1] centres, Py_ssize_t n_steps, double settled):
        """Each point's nearest centre, after Lloyd's steps have moved the centres.

        The steps end early once the points that change cluster weigh less than `settled`.
        """
        result = np.full(self.n, -1, dtype=np.longlong)
        cdef long long[::1] labels = result
        cdef double[::1] work = np.empty((CHUNK + 1) * centres.shape[0])
        cdef Py_ssize_t step = 0
        while self.assign(centres, &labels[0], &work[0]) >= settled and step < n_steps:
            self.move(centres, &labels[0], &work[0])
            step += 1
        return result

    cdef double assign(self, double[:, ::1] centres, long long* labels, double* work) except -1:
        """Label each point, and return the weight of those whose label changed."""
        cdef Py_ssize_t chunk, first, n, i, k, m = centres.shape[0]
        cdef double* scores = work + m
        cdef long long[CHUNK] best
        cdef double moved = 0
        for k in range(m):
            # Rows of small integers often tie. The nudge, not rounding, then decides.
            work[k] = squared(&centres[k, 0], self.d) * (0.5 + 1e-12 * k)
        for chunk in range((self.n + CHUNK - 1) // CHUNK):
            first = chunk * CHUNK
            n = min(CHUNK, self.n - first)
            self.products(first, <int>n, &centres[0, 0], <int>m, scores)
            for i in range(n):
                scores[i] -= work[0]
                best[i] = 0
            for k in range(1, m):
                for i in range(n):
                    best[i] = k if scores[k * n + i] - work[k] > scores[i] else best[i]
                    scores[i] = max(scores[k * n + i] - work[k], scores[i])
            for i in range(n):
                moved += self.weights[first + i] * (labels[first + i] != best[i])
                labels[first + i] = best[i]
        return moved

    cdef void move(self, double[:, ::1] centres, const long long* labels, double* sizes) noexcept:
        """Put each centre that has points at their mean."""
        cdef Py_ssize_t i, j, k
        for k in range(centres.shape[0]):
            sizes[k] = 0
        for i in range(self.n):
            sizes[labels[i]] += self.weights[i]
        for k in range(centres.shape[0]):
            for j in range(self.d * (sizes[k] > 0)):
                centres[k, j] = 0
        for i in range(self.n):
            if self.weights[i] > 0:
                self.add_row(i, self.weights[i] / sizes[labels[i]], &centres[labels[i], 0])


cdef inline double squared(const double* x, Py_ssize_t n) noexcept:
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(n):
        total += x[j] * x[j]
    return total
