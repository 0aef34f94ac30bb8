"""Random-effects regression, group by group. Each lane of a vector is one group.

A group is summarised by [R T] = Q'[Z U], where Z = Q R, and U holds the predictors and then the
response. Under relative covariance Gamma, with V = I + R Gamma R', it adds T' V^-1 T to the
cross-products C of U. Nothing is subtracted, and Gamma is never inverted.
"""

from libc.math cimport log, sqrt

from simd cimport VECTOR_BYTES, vdouble, vsum
from tiles cimport allocate, constant
from vecmath cimport vlog


def sort_rows(const Py_ssize_t[::1] codes, Py_ssize_t[::1] starts, Py_ssize_t[::1] order):
    """Set order to the rows, group by group. Advances each group's start to its end."""
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[0]):
            order[starts[codes[row]]] = row
            starts[codes[row]] += 1


def gather(const double[:, :] X, const Py_ssize_t[::1] order, double[:, ::1] columns):
    """Set columns to X[order].T, a few rows at a time so that they stay in the cache."""
    cdef Py_ssize_t first, i, j
    with nogil:
        for first in range(0, order.shape[0], 64):
            for j in range(X.shape[1]):
                for i in range(first, min(first + 64, order.shape[0])):
                    columns[j, i] = X[order[i], j]


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += x[i] * y[i]
    return total


def orthogonalise(
    double[:, ::1] columns,
    const Py_ssize_t[::1] edges,
    double[:, :, ::1] summaries,
    Py_ssize_t first,
    Py_ssize_t last,
):
    """Fill the summaries of some groups by Gram-Schmidt, leaving residuals in `columns`.

    Returns the sum of the ranks of their Z. A dependent column leaves its row of zeros as it is.
    """
    cdef Py_ssize_t group, i, j, k, n, rank = 0
    cdef double left, removed, overlap, inverse, norm
    cdef double* pivot
    cdef double* other
    with nogil:
        for group in range(first, last):
            n = edges[group + 1] - edges[group]
            for j in range(summaries.shape[0]):
                pivot = &columns[j, edges[group]]
                left, removed = dot(pivot, pivot, n), 0
                for k in range(j):
                    removed += summaries[k, j, group] * summaries[k, j, group]
                if left <= 1e-26 * removed:
                    continue
                rank += 1
                summaries[j, j, group] = norm = sqrt(left)
                inverse = 1 / left
                for k in range(j + 1, columns.shape[0]):
                    other = &columns[k, edges[group]]
                    overlap = dot(pivot, other, n) * inverse
                    summaries[j, k, group] = overlap * norm
                    for i in range(n):
                        other[i] -= overlap * pivot[i]
    return rank


cdef vdouble solve_groups(
    const vdouble* summary, Py_ssize_t step, const double* factor, Py_ssize_t p, Py_ssize_t width,
    vdouble* solved, vdouble* scaled, vdouble* work
) noexcept nogil:
    """With V = L D L', set solved to L^-1 [R T] and scaled to D^-1 of that. Returns log |V|.

    L and D grow from the identity by one update for each column of Gamma's factor. Forming V
    itself would let a huge variance in one direction swamp the digits of the others.
    """
    cdef vdouble* ldl = work + p
    cdef vdouble total, left, gain, inverse, log_det = constant(0)
    cdef Py_ssize_t i, j, k
    for i in range(p * width):
        solved[i] = summary[i * step]
    for i in range(p):
        for j in range(i + 1):
            ldl[i * p + j] = constant(i == j)
    for k in range(p):
        for i in range(p):
            total = constant(0)
            for j in range(i, p):
                total += solved[i * width + j] * constant(factor[j * p + k])
            work[i] = total
        left = constant(1)
        for j in range(p):
            total = ldl[j * p + j] + left * work[j] * work[j]
            inverse = left / total
            gain, left = inverse * work[j], inverse * ldl[j * p + j]
            ldl[j * p + j] = total
            for i in range(j + 1, p):
                work[i] -= work[j] * ldl[i * p + j]
                ldl[i * p + j] += gain * work[i]
    for j in range(p):
        log_det += vlog(ldl[j * p + j])
        inverse = constant(1) / ldl[j * p + j]
        for k in range(width):
            scaled[j * width + k] = solved[j * width + k] * inverse
        for i in range(j + 1, p):
            for k in range(width):
                solved[i * width + k] -= ldl[i * p + j] * solved[j * width + k]
    return log_det


cdef inline vdouble product(
    const vdouble* left, const vdouble* right, Py_ssize_t p, Py_ssize_t width
) noexcept nogil:
    cdef vdouble total = left[0] * right[0]
    cdef Py_ssize_t i
    for i in range(1, p):
        total += left[i * width] * right[i * width]
    return total


cdef void factorise(double[:, ::1] matrix) noexcept nogil:
    """Cholesky, in place in the lower triangle. Gives NaN unless it is positive definite."""
    cdef Py_ssize_t j, k
    cdef double left
    for j in range(matrix.shape[0]):
        for k in range(j + 1):
            left = matrix[j, k] - dot(&matrix[j, 0], &matrix[k, 0], k)
            matrix[j, k] = sqrt(left) if j == k else left / matrix[k, k]


cdef void add_spread(
    vdouble* scores, vdouble* spread, Py_ssize_t step, const double* root, const double* counts,
    Py_ssize_t p, Py_ssize_t m
) noexcept nogil:
    """Whiten the scores by the root of C, and set spread to their weighted outer product."""
    cdef vdouble total
    cdef Py_ssize_t a, b, j, k
    for k in range(m):
        for a in range(p):
            total = scores[(k * p + a) * step]
            for j in range(k):
                total -= constant(root[k * m + j]) * scores[(j * p + a) * step]
            scores[(k * p + a) * step] = total * constant(1 / root[k * m + k])
    for a in range(p):
        for b in range(a + 1):
            total = constant(0)
            for k in range(m):
                total += (
                    constant(counts[k]) * scores[(k * p + a) * step] * scores[(k * p + b) * step]
                )
            spread[(a * p + b) * step] = spread[(b * p + a) * step] = total


def criterion(
    const double[:, :, ::1] summaries,
    const double[:, ::1] within,
    const double[::1] counts,
    const double[:, :, ::1] factors,
    double[::1] values,
    double[:, ::1] root,
    double[:, :, ::1] gradients=None,
    double[:, :, ::1] details=None,
):
    """Set values to -sum log |V| / 2 - counts @ log diag(root), where C = root root'.

    Each Gamma is factor factor'. With `gradients`, also fills those, which are in Gamma, and
    leaves in `details`, for the last Gamma and each group:
    S = Z' V^-1 Z; N = F' diag(counts) F; and F = root^-1 U' V^-1 Z.
    The number of groups is a multiple of 4.
    """
    cdef Py_ssize_t p = summaries.shape[0], width = summaries.shape[1], m = width - p
    cdef Py_ssize_t a, b, group, draw, step = summaries.shape[2] * 8 // VECTOR_BYTES
    cdef vdouble* solved
    _memory = allocate(2 * p * width + m * m + p * (p + 1), &solved)
    cdef vdouble* scaled = solved + p * width
    cdef vdouble* cross = scaled + p * width
    cdef vdouble* work = cross + m * m
    cdef const vdouble* summary = <const vdouble*>&summaries[0, 0, 0]
    cdef bint wants_slopes = gradients is not None
    cdef vdouble* detail = <vdouble*>&details[0, 0, 0] if wants_slopes else NULL
    cdef vdouble log_det, total
    with nogil:
        for draw in range(factors.shape[0]):
            log_det = constant(0)
            for a in range(m * m):
                cross[a] = constant(0)
            for group in range(step):
                log_det += solve_groups(
                    summary + group, step, &factors[draw, 0, 0], p, width, solved, scaled, work
                )
                for a in range(m):
                    for b in range(a + 1):
                        cross[a * m + b] += product(solved + p + a, scaled + p + b, p, width)
                for a in range(width if wants_slopes else 0):
                    for b in range(p):
                        detail[((a if a < p else a + p) * p + b) * step + group] = product(
                            solved + a, scaled + b, p, width
                        )
            for a in range(m):
                for b in range(a + 1):
                    root[a, b] = within[a, b] + vsum(cross[a * m + b])
            factorise(root)
            values[draw] = -vsum(log_det) / 2
            for a in range(m):
                values[draw] -= counts[a] * log(root[a, a])
            if not wants_slopes:
                continue
            for group in range(step):
                add_spread(
                    detail + 2 * p * p * step + group, detail + p * p * step + group, step,
                    &root[0, 0], &counts[0], p, m,
                )
            for a in range(p * p):
                total = constant(0)
                for group in range(step):
                    total += detail[(p * p + a) * step + group] - detail[a * step + group]
                gradients[draw, a // p, a % p] = vsum(total) / 2
