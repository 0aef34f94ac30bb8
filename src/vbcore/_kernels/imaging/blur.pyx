"""Correlation with a small kernel in up to three dimensions, one output line at a time.

Lines of the kernel that are multiples of one another form a group. The matching lines of the
image are added up first and filtered once, so separable and symmetric kernels cost far less than
their size. Every term is non-negative, so faint pixels keep their relative accuracy.
"""

import numpy as np

from libc.string cimport memcpy

from simd cimport (
    VECTOR_BYTES, advance, broadcast, flush_denormals, lanes, load_part, real, restore_denormals,
    splat, store_part, vdouble, vector, vfloat,
)

cdef enum:
    TILE = 8  # vectors of output held in registers
    SLACK = 112  # elements that a tile, or an aligned start, may reach past the end of a line


cdef inline vector load_once(const vector* source) noexcept nogil:
    # Without volatile, GCC loads the vector again for each use, which halves the speed.
    if vector is vfloat:
        return (<volatile vfloat*>source)[0]
    else:
        return (<volatile vdouble*>source)[0]


cdef void filter_lines(
    const vector* lines, Py_ssize_t stride, Py_ssize_t n_lines, const vector* taps,
    Py_ssize_t n_taps, vector* out, Py_ssize_t n,
) noexcept nogil:
    """out[i] = sum over lines g and taps t of taps[g, t] * lines[g * stride + i + t]."""
    cdef vector[TILE] total
    cdef vector near = splat(taps[0], 0), far, here, ahead
    cdef const vector* source
    cdef const vector* weights
    cdef Py_ssize_t i = 0, first, t, width = lanes(near)
    cdef int m
    while i < n:
        for m in range(TILE):
            total[m] = splat(near, 0)
        first = 0
        while first < n_taps:
            for t in range(first, min(first + width, n_taps)):
                source, weights = advance(lines, i + t), advance(taps, t)
                if t + width < n_taps:
                    # Two taps that lie a vector apart share their loads.
                    for _ in range(n_lines):
                        near, far = broadcast(weights, 0), broadcast(weights, width)
                        here = source[0]
                        for m in range(TILE):
                            ahead = load_once(source + m + 1)
                            total[m] = total[m] + near * here + far * ahead
                            here = ahead
                        source, weights = advance(source, stride), advance(weights, n_taps)
                else:
                    for _ in range(n_lines):
                        near = broadcast(weights, 0)
                        for m in range(TILE):
                            total[m] = total[m] + near * source[m]
                        source, weights = advance(source, stride), advance(weights, n_taps)
            first += 2 * width
        for m in range(TILE):
            advance(out, i)[m] = total[m]
        i += TILE * width


cdef void mix_lines(
    const size_t* lines, const vector* scales, Py_ssize_t n_lines, vector* out, Py_ssize_t n
) noexcept nogil:
    """out = sum over l of scales[l] * the line at the address lines[l]."""
    cdef vector[TILE] total
    cdef vector scale = splat(out[0], 0)
    cdef const vector* source
    cdef Py_ssize_t i = 0, line
    cdef int m
    while i + TILE * lanes(scale) <= n:
        for m in range(TILE):
            total[m] = splat(scale, 0)
        for line in range(n_lines):
            scale, source = broadcast(scales, line), advance(<const vector*>lines[line], i)
            for m in range(TILE):
                total[m] = total[m] + scale * source[m]
        for m in range(TILE):
            advance(out, i)[m] = total[m]
        i += TILE * lanes(scale)
    while i < n:
        total[0] = splat(scale, 0)
        for line in range(n_lines):
            scale, source = broadcast(scales, line), advance(<const vector*>lines[line], i)
            total[0] = total[0] + scale * load_part(source, n - i, 0)
        store_part(advance(out, i), n - i, total[0])
        i += lanes(scale)


cdef inline real* aligned(real* address) noexcept nogil:
    return <real*>((<size_t>address + VECTOR_BYTES - 1) // VECTOR_BYTES * VECTOR_BYTES)


def correlate(
    const real[:, :, ::1] image,
    const Py_ssize_t[:, ::1] offsets,
    const double[::1] scales,
    const Py_ssize_t[::1] group_starts,
    const real[:, ::1] taps,
    Py_ssize_t left,
    real[:, :, ::1] out,
    Py_ssize_t first,
    Py_ssize_t last,
):
    """Fill lines `first` to `last` of out, taking the image to be 0 outside its frame.

    out[z, y, x] is the sum over groups g, their lines l and taps t of
    scales[l] * taps[g, t] * image[z + offsets[l, 0], y + offsets[l, 1], x + t - left].
    """
    dtype = np.float32 if real is float else np.float64
    cdef Py_ssize_t n_in = image.shape[2], n_out = out.shape[2], n_taps = taps.shape[1]
    cdef Py_ssize_t n_groups = taps.shape[0]
    cdef Py_ssize_t stride = (max(left + n_in, n_out + n_taps) + SLACK) // 16 * 16
    cdef real[:, ::1] buffers = np.zeros((n_groups + 1, stride), dtype)
    cdef real* mixed = aligned(&buffers[1, left])
    cdef real* total = aligned(&buffers[0, 0])
    cdef real[::1] used = np.empty(scales.shape[0], dtype)
    cdef size_t[::1] lines = np.empty(scales.shape[0], np.uintp)
    cdef Py_ssize_t index, plane, row, group, line, z, y, n_used
    cdef real* target
    cdef unsigned mode
    with nogil:
        mode = flush_denormals()
        for index in range(first, last):
            plane, row = index // out.shape[1], index % out.shape[1]
            for group in range(n_groups):
                n_used, target = 0, mixed + group * stride
                for line in range(group_starts[group], group_starts[group + 1]):
                    z, y = plane + offsets[line, 0], row + offsets[line, 1]
                    if 0 <= z < image.shape[0] and 0 <= y < image.shape[1]:
                        lines[n_used], used[n_used] = <size_t>&image[z, y, 0], <real>scales[line]
                        n_used += 1
                if real is float:
                    mix_lines(&lines[0], <vfloat*>&used[0], n_used, <vfloat*>target, n_in)
                else:
                    mix_lines(&lines[0], <vdouble*>&used[0], n_used, <vdouble*>target, n_in)
            if real is float:
                filter_lines(
                    <vfloat*>(mixed - left), stride, n_groups, <vfloat*>&taps[0, 0], n_taps,
                    <vfloat*>total, n_out,
                )
            else:
                filter_lines(
                    <vdouble*>(mixed - left), stride, n_groups, <vdouble*>&taps[0, 0], n_taps,
                    <vdouble*>total, n_out,
                )
            memcpy(&out[plane, row, 0], total, n_out * sizeof(real))
        restore_denormals(mode)
