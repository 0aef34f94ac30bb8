"""Coordinate ascent on sum n log(L w) - sum w over w >= 0, for a sparse L. The counts sum to 1."""

cimport cython
from libc.math cimport fabs, log1p, sqrt
from libc.stdint cimport int64_t

from nonnegative cimport Program, solve_program

import numpy

cdef enum:
    BLOCK = 12


cdef struct Compressed:
    const int64_t* starts
    const int* indices
    const double* values


cdef Compressed compressed(
    const int64_t[::1] indptr, const int[::1] indices, const double[::1] values
):
    return Compressed(&indptr[0], &indices[0], &values[0])


@cython.final
cdef class Sweeper:
    """Takes L by rows and by columns, each as (indptr, indices, values)."""

    cdef object owner
    cdef Compressed rows, columns
    cdef const double[::1] counts
    cdef double* w
    cdef double* z
    cdef double[::1] curvatures
    # Scratch, left all zero: by column, then by row.
    cdef double[::1] overlaps, changes
    cdef int[::1] places
    cdef int[::1] touched
    cdef Py_ssize_t[BLOCK] block

    def __init__(self, tuple by_rows, tuple by_columns, const double[::1] counts):
        self.owner, self.counts = (by_rows, by_columns), counts
        self.rows = compressed(by_rows[0], by_rows[1], by_rows[2])
        self.columns = compressed(by_columns[0], by_columns[1], by_columns[2])
        K = len(by_columns[0]) - 1
        self.curvatures, self.overlaps = numpy.zeros((2, K))
        self.changes = numpy.zeros(counts.shape[0])
        self.places = numpy.zeros(K, numpy.intc)
        self.touched = numpy.zeros(max(K, counts.shape[0]), numpy.intc)

    def sweep(self, double[::1] w, double[::1] z, double stubborn):
        """Improve each weight in turn, keeping z = L w.

        A weight whose slope is steeper than `stubborn` then moves together with its rivals.
        """
        cdef Py_ssize_t k
        self.w, self.z = &w[0], &z[0]
        with nogil:
            for k in range(w.shape[0]):
                if fabs(self.move_one(k)) > stubborn and self.w[k] > 0:
                    self.move_block(self.choose_rivals(k))

    cdef double move_one(self, Py_ssize_t k) noexcept nogil:
        """Returns the slope that it found."""
        cdef Compressed columns = self.columns
        cdef double slope = -1, curvature = 0, steepest = 0, ratio, count, step
        cdef Py_ssize_t entry
        for entry in range(columns.starts[k], columns.starts[k + 1]):
            ratio = columns.values[entry] / self.z[columns.indices[entry]]
            count = self.counts[columns.indices[entry]]
            slope += count * ratio
            curvature += count * ratio * ratio
            steepest = max(steepest, ratio)
        self.curvatures[k] = curvature
        # Newton's step falls short going up, as does EM's. Going down it must be shortened.
        if slope > 0:
            step = max(slope / curvature, slope * self.w[k])
        else:
            step = max(slope / (curvature - slope * steepest), -self.w[k])
        if step != 0:
            self.w[k] += step
            for entry in range(columns.starts[k], columns.starts[k + 1]):
                self.z[columns.indices[entry]] += step * columns.values[entry]
        return slope

    cdef Py_ssize_t choose_rivals(self, Py_ssize_t k) noexcept nogil:
        """Fill `block` with the components in use that are most like k. Returns how many."""
        cdef Compressed rows = self.rows, columns = self.columns
        cdef double[BLOCK + 1] scores
        cdef double factor, score
        cdef Py_ssize_t entry, other, i, j, place, m = 0, n_touched = 0
        for entry in range(columns.starts[k], columns.starts[k + 1]):
            i = columns.indices[entry]
            factor = self.counts[i] * columns.values[entry] / (self.z[i] * self.z[i])
            for other in range(rows.starts[i], rows.starts[i + 1]):
                j = rows.indices[other]
                if self.w[j] > 0:
                    if not self.places[j]:
                        self.places[j], self.touched[n_touched] = 1, j
                        n_touched += 1
                    self.overlaps[j] += factor * rows.values[other]
        for i in range(n_touched):
            j = self.touched[i]
            score = self.overlaps[j] / sqrt(self.curvatures[j] * self.curvatures[k])
            self.overlaps[j], self.places[j] = 0, 0
            if score < 0.1 or m == BLOCK and score <= scores[m - 1]:
                continue
            m = min(m + 1, BLOCK)
            place = m - 1
            while place > 0 and scores[place - 1] < score:
                scores[place], self.block[place] = scores[place - 1], self.block[place - 1]
                place -= 1
            scores[place], self.block[place] = score, j
        return m

    cdef void expand(self, Py_ssize_t m, double* hessian, double* slopes) noexcept nogil:
        cdef Compressed rows = self.rows, columns = self.columns
        cdef Py_ssize_t entry, other, i, j, place
        cdef double factor
        for j in range(m):
            self.places[self.block[j]] = j + 1
        for j in range(m * m):
            hessian[j] = 0
        for j in range(m):
            slopes[j] = -1
            for entry in range(columns.starts[self.block[j]], columns.starts[self.block[j] + 1]):
                i = columns.indices[entry]
                factor = self.counts[i] * columns.values[entry] / self.z[i]
                slopes[j] += factor
                factor /= self.z[i]
                for other in range(rows.starts[i], rows.starts[i + 1]):
                    place = self.places[rows.indices[other]]
                    if place:
                        hessian[j * m + place - 1] += factor * rows.values[other]
        for j in range(m):
            self.places[self.block[j]] = 0

    cdef void move_block(self, Py_ssize_t m) noexcept nogil:
        """One Newton step in the block's weights."""
        cdef double[BLOCK * BLOCK] hessian, factor
        cdef double[BLOCK] slopes, target, step, trial
        cdef Py_ssize_t[BLOCK] free
        cdef char[BLOCK] is_barred
        cdef Program program = Program(
            &hessian[0], &target[0], &step[0], &trial[0], &factor[0], &free[0], &is_barred[0]
        )
        cdef Compressed columns = self.columns
        cdef Py_ssize_t entry, i, j, k, n_touched = 0
        cdef double gain, growth = 0, lowest = -0.9
        if m < 2:
            return
        self.expand(m, hessian, slopes)
        for j in range(m):
            hessian[j * m + j] *= 1 + 1e-10
            target[j] = slopes[j]
            for k in range(m):
                target[j] += hessian[j * m + k] * self.w[self.block[k]]
        solve_program(&program, m)
        for j in range(m):
            k = self.block[j]
            step[j] -= self.w[k]
            growth += step[j]
            for entry in range(columns.starts[k], columns.starts[k + 1]):
                self.changes[columns.indices[entry]] += step[j] * columns.values[entry]
        # List each row once; a minus sign on z marks those already listed.
        for j in range(m):
            for entry in range(columns.starts[self.block[j]], columns.starts[self.block[j] + 1]):
                i = columns.indices[entry]
                if self.changes[i] != 0 and self.z[i] > 0:
                    lowest = min(lowest, self.changes[i] / self.z[i])
                    self.touched[n_touched], self.z[i] = i, -self.z[i]
                    n_touched += 1
        for j in range(n_touched):
            self.z[self.touched[j]] *= -1

        cdef double length = -0.9 / lowest
        while length > 0:
            gain = -length * growth
            for j in range(n_touched):
                i = self.touched[j]
                gain += self.counts[i] * log1p(length * self.changes[i] / self.z[i])
            if gain >= 0:
                break
            length = length / 2 if length > 0.01 else 0
        for j in range(m):
            self.w[self.block[j]] += length * step[j]
        for j in range(n_touched):
            i = self.touched[j]
            self.z[i] += length * self.changes[i]
            self.changes[i] = 0
