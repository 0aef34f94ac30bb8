"""The sums from which the collapsed fit learns its priors. models/aspect/priors.py says why."""

from simd cimport VECTOR_BYTES, flush_denormals, get, lanes, restore_denormals, splat, vfloat, vmax
from vecmath cimport vdigamma


def add_slopes(
    const float[:, ::1] counts, const float[:, ::1] absence, const float[::1] prior,
    double[::1] slopes,
):
    """Add up each column's E digamma(n + prior) - digamma(prior), for a positive prior.

    n has mean `counts`. It is 0 with chance `absence`, and otherwise at its mean.
    """
    cdef Py_ssize_t first, row, j, i, width = prior.shape[0] * sizeof(float) // VECTOR_BYTES
    cdef vfloat alpha, base, total, presence, count
    cdef vfloat zero = splat((<vfloat*>NULL)[0], 0)
    cdef unsigned mode = flush_denormals()
    with nogil:
        for first in range(0, counts.shape[0], 64):
            for j in range(width):
                alpha = (<const vfloat*>&prior[0])[j]
                base, total = vdigamma(alpha), zero
                for row in range(first, min(first + 64, counts.shape[0])):
                    presence = splat(zero, 1) - (<const vfloat*>&absence[row, 0])[j]
                    count = vmax((<const vfloat*>&counts[row, 0])[j], zero)
                    count /= vmax(presence, splat(zero, 1e-7))
                    total += presence * (vdigamma(count + alpha) - base)
                for i in range(lanes(zero)):
                    slopes[j * lanes(zero) + i] += get(&total, i)
    restore_denormals(mode)
