"""Measures the path of an iteration, in a fixed order of summation and with no temporary array."""

from cython cimport floating


def speed_and_curvature(
    const floating[::1] start, const floating[::1] first, const floating[::1] second
):
    """The squared norms of the first and second differences of three vectors of one length.

    An entry that rests at infinity, such as a log of 0, adds nothing.
    """
    cdef double speed = 0, curvature = 0, before, after
    cdef Py_ssize_t i
    if not start.shape[0] == first.shape[0] == second.shape[0]:
        raise ValueError("A step changed the shape of the state.")
    with nogil:
        for i in range(start.shape[0]):
            before = first[i] - start[i] if first[i] != start[i] else 0
            after = second[i] - first[i] if second[i] != first[i] else 0
            speed += before * before
            curvature += (after - before) * (after - before)
    return speed, curvature
