# The M-step of Gaussians with full covariances. Part of mixture.pyx.


cpdef void centre_moments(
    const double[:, ::1] sums, const double[::1] counts, double[:, ::1] means,
    double[:, :, ::1] scatters,
) noexcept:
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


cpdef void divide_scatters(
    const double[::1] counts, double[:, :, ::1] scatters, bint is_tied
) noexcept:
    """Replace each scatter by the likeliest covariance. If tied, the first stands for all."""
    cdef Py_ssize_t k, i, size = scatters.shape[1] * scatters.shape[2]
    cdef double* entries = &scatters[0, 0, 0]
    cdef double others = 0
    for k in range(1, counts.shape[0] * is_tied):
        others += counts[k]
        for i in range(size):
            entries[i] += entries[k * size + i]
    for k in range(1 if is_tied else counts.shape[0]):
        for i in range(size):
            entries[k * size + i] /= counts[k] + others + TINY


cpdef double whiten(double[:, :, ::1] matrices) noexcept:
    """Replace each covariance by the inverse of its lower Cholesky factor.

    Returns the sum of the precisions' traces, which exceeds each of their eigenvalues. That is
    NaN, and nothing of use is left, unless all are positive definite.
    """
    cdef int d = <int>matrices.shape[1], failed = 0
    cdef Py_ssize_t k, i
    cdef double trace = 0
    with nogil:
        for k in range(matrices.shape[0]):
            # LAPACK's upper triangle is our lower one.
            dpotrf("U", &d, &matrices[k, 0, 0], &d, &failed)
            if failed:
                break
            dtrtri("U", "N", &d, &matrices[k, 0, 0], &d, &failed)
            for i in range(d):
                fill(&matrices[k, i, 0], i + 1, d, 0)
                trace += inner(&matrices[k, i, 0], &matrices[k, i, 0], i + 1)
                failed |= not matrices[k, i, i] > 0
            if failed:
                break
    return NAN if failed else trace


cpdef void log_peaks(const double[:, :, ::1] whiteners, double[::1] out) noexcept:
    """Each Gaussian's log density at its mean."""
    cdef Py_ssize_t k, i
    for k in range(whiteners.shape[0]):
        out[k] = 0
        for i in range(whiteners.shape[1]):
            out[k] += log(whiteners[k, i, i] / sqrt(2 * M_PI))


cdef class GaussianCycle:
    """The functions above and a pass, in one call: on a few rows, calls cost more than the sums.

    A state is the shares, the means and the covariances, in the units of the rows.
    """

    cdef Pass tiles
    cdef const double[::1] weights
    cdef double[::1] offsets, counts
    cdef double[:, ::1] means, sums
    cdef double[:, :, ::1] matrices, distinct
    cdef double floor, total_weight
    cdef bint is_tied

    def __init__(self, rows, weights, total_weight, size, is_tied, floor):
        d = rows.shape[1]
        self.weights, self.total_weight = weights, total_weight
        self.is_tied, self.floor = is_tied, floor
        offsets, means, matrices = np.empty(size), np.empty((size, d)), np.empty((size, d, d))
        self.offsets, self.means, self.matrices = offsets, means, matrices
        self.counts, self.sums = np.empty(size), np.empty((size, (d + 1) ** 2))
        self.distinct = self.matrices[:1] if is_tied else self.matrices
        self.tiles = Pass([Full(rows, means, matrices, None, self.sums)], offsets)

    def step(self, const double[::1] state, double[::1] following):
        """Return the log likelihood; or NaN, with no step, if a variance may be below the floor."""
        cdef Py_ssize_t k, size = self.means.shape[0], d = self.means.shape[1]
        cdef size_t n_matrix_bytes = 8 * self.distinct.shape[0] * d * d
        memcpy(&self.means[0, 0], &state[size], 8 * size * d)
        memcpy(&self.matrices[0, 0, 0], &state[size * (d + 1)], n_matrix_bytes)
        if not whiten(self.distinct) * self.floor < 1:
            return NAN
        for k in range(self.distinct.shape[0], size):
            memcpy(&self.matrices[k, 0, 0], &self.matrices[0, 0, 0], n_matrix_bytes)
        log_peaks(self.matrices, self.offsets)
        for k in range(size):
            self.offsets[k] += log(state[k] + TINY)
        self.counts[:] = 0
        self.sums[:] = 0

        cdef double total = self.tiles.accumulate(self.weights, self.counts)
        centre_moments(self.sums, self.counts, self.means, self.matrices)
        divide_scatters(self.counts, self.matrices, self.is_tied)
        for k in range(size):
            following[k] = self.counts[k] / self.total_weight
        memcpy(&following[size], &self.means[0, 0], 8 * size * d)
        memcpy(&following[size * (d + 1)], &self.matrices[0, 0, 0], n_matrix_bytes)
        return total
