# A word's responsibilities in a document: its row of the topics times the document's weights,
# normalised. Nothing is added to the normaliser, since that would lose tokens.

from simd cimport splat, vector, vsum
from vecmath cimport by_precision


cdef inline double likelihood(
    const vector* topics, const vector* weights, Py_ssize_t width
) noexcept nogil:
    cdef vector total = splat(topics[0], 0)
    cdef Py_ssize_t j
    for j in range(width):
        total += topics[j] * weights[j]
    return vsum(total)


cdef inline bint share_word(
    const vector* topics, const vector* weights, Py_ssize_t width, double count, vector* shares
) noexcept nogil:
    """Set `shares` to count times the responsibilities. False if the normaliser underflows."""
    cdef double total = likelihood(topics, weights, width)
    if total < by_precision(splat(topics[0], 0), 1e-25, 1e-250):
        return False
    cdef vector scale = splat(topics[0], count / total)
    cdef Py_ssize_t j
    for j in range(width):
        shares[j] = topics[j] * weights[j] * scale
    return True
