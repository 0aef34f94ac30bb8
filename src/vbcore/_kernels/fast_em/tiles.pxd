# A tile holds a few rows of a table, standardised and stored column by column, so that each lane
# of a vector is one row. Column 0 is all ones. Rows past the end are zero, with zero weight.

from libc.math cimport sqrt

from simd cimport MAX_LANES, VECTOR_BYTES, splat, transpose, vdouble, vsum

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address, int is_write, int locality)

cdef enum:
    # With a few dozen columns, a tile fits in the first cache. Not a power of two, or the
    # columns would compete for the same lines of it.
    TILE = 160


cdef inline Py_ssize_t stride() noexcept nogil:
    """The vectors from one column to the next."""
    return TILE * 8 // VECTOR_BYTES


cdef inline Py_ssize_t count_tiles(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + TILE - 1) // TILE


cdef inline vdouble constant(double x) noexcept nogil:
    cdef vdouble* like = NULL
    return splat(like[0], x)


cdef inline bytearray allocate(Py_ssize_t n_vectors, vdouble** start):
    """Point `start` at zeroed vectors, which live as long as the result."""
    cdef bytearray memory = bytearray(n_vectors * VECTOR_BYTES + 64)
    start[0] = <vdouble*>((<size_t><char*>memory + 63) // 64 * 64)
    return memory


cdef inline Py_ssize_t padded(Py_ssize_t n_rows) noexcept nogil:
    """The vectors that a tile uses when `n_rows` are left: a multiple of 4."""
    return (min(n_rows, <Py_ssize_t>TILE) + 15) // 16 * 16 * 8 // VECTOR_BYTES


cdef inline Py_ssize_t load_column(
    const double[::1] values, Py_ssize_t first, vdouble* column
) noexcept nogil:
    """Copy a tile's worth of values. Returns the length in vectors."""
    cdef Py_ssize_t i, n = min(values.shape[0] - first, <Py_ssize_t>TILE)
    cdef double* out = <double*>column
    for i in range(n):
        out[i] = values[first + i]
    for i in range(n, TILE):
        out[i] = 0
    return padded(n)


cdef inline void store_column(
    const vdouble* column, double[::1] values, Py_ssize_t first
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(min(values.shape[0] - first, <Py_ssize_t>TILE)):
        values[first + i] = (<const double*>column)[i]


cdef inline Py_ssize_t load_tile(
    const double[:, :] X, const double[:, ::1] frame, Py_ssize_t first, vdouble* tile
) noexcept nogil:
    """Load 1 and (X - frame[0]) * frame[1]. Returns the length in vectors."""
    cdef Py_ssize_t i, j, n = min(X.shape[0] - first, <Py_ssize_t>TILE)
    cdef Py_ssize_t step = X.strides[0] // 8, n_loaded = 0
    cdef double centre, factor
    cdef const double* source
    cdef double* out = <double*>tile
    for i in range(TILE):
        out[i] = i < n
    if n == TILE and X.strides[1] == 8:
        n_loaded = load_squares(&X[first, 0], step, frame, tile + stride())
    for j in range(n_loaded, X.shape[1]):
        source, centre, factor = &X[first, j], frame[0, j], frame[1, j]
        out = <double*>(tile + (j + 1) * stride())
        for i in range(n):
            out[i] = (source[i * step] - centre) * factor
        for i in range(n, TILE):
            out[i] = 0
    return padded(n)


cdef inline Py_ssize_t load_squares(
    const double* rows, Py_ssize_t step, const double[:, ::1] frame, vdouble* out
) noexcept nogil:
    """Load a whole tile from contiguous rows, a square at a time. Returns the columns done."""
    cdef Py_ssize_t i, j, k, block, side = VECTOR_BYTES // 8, n_blocks = frame.shape[1] // side
    cdef vdouble[MAX_LANES] square
    cdef const vdouble* centre = <const vdouble*>&frame[0, 0]
    cdef const vdouble* factor = <const vdouble*>&frame[1, 0]
    for i in range(stride()):
        for block in range(n_blocks):
            j = block * side
            for k in range(side):
                square[k] = (<const vdouble*>(rows + (i * side + k) * step + j))[0] - centre[block]
                square[k] *= factor[block]
            transpose(&square[0])
            for k in range(side):
                out[(j + k) * stride() + i] = square[k]
    return n_blocks * side


cdef struct Upcoming:
    # The next tile's numbers lie in stretches of TILE, one for each column of X, `step` apart.
    const double* start
    Py_ssize_t step


cdef inline Upcoming next_rows(const double[:, :] X, Py_ssize_t first) noexcept nogil:
    """Where the next tile's rows lie, if X is stored by rows or by columns."""
    if X.shape[1] and first + 2 * TILE <= X.shape[0]:
        if X.strides[0] == 8:
            return Upcoming(&X[first + TILE, 0], X.strides[1] // 8)
        if X.strides[0] == 8 * X.shape[1]:
            return Upcoming(&X[first + TILE, 0], TILE)
    return nothing()


cdef inline Upcoming nothing() noexcept nogil:
    return Upcoming(NULL, 0)


cdef inline void combine(
    const vdouble* tile, const double* coefficients, Py_ssize_t n_columns, Py_ssize_t length,
    vdouble* out
) noexcept nogil:
    """A linear combination of the first columns. `out` may be one of them."""
    cdef vdouble a, b, c, d, factor
    cdef const vdouble* column
    cdef Py_ssize_t i, j
    for i in range(0, length, 4):
        a = b = c = d = constant(0)
        for j in range(n_columns):
            factor, column = constant(coefficients[j]), tile + j * stride() + i
            a += factor * column[0]
            b += factor * column[1]
            c += factor * column[2]
            d += factor * column[3]
        out[i], out[i + 1], out[i + 2], out[i + 3] = a, b, c, d


cdef inline void whiten(
    const vdouble* tile, const double* affine, Py_ssize_t n_out, Py_ssize_t n_columns,
    Py_ssize_t length, vdouble* out, vdouble* norms
) noexcept nogil:
    """Map each row by `affine`, the last `n_out` rows of a lower triangle, and square its norm.

    `out` may be the tile's own last `n_out` columns.
    """
    cdef Py_ssize_t i, j
    cdef vdouble* z
    for i in range(length):
        norms[i] = constant(0)
    for j in range(n_out - 1, -1, -1):
        z = out + j * stride()
        combine(tile, affine + j * n_columns, n_columns - n_out + j + 1, length, z)
        for i in range(length):
            norms[i] += z[i] * z[i]


cdef inline double dot(const vdouble* x, const vdouble* y, Py_ssize_t length) noexcept nogil:
    cdef vdouble a, b, c, d
    cdef Py_ssize_t i
    a = b = c = d = constant(0)
    for i in range(0, length, 4):
        a += x[i] * y[i]
        b += x[i + 1] * y[i + 1]
        c += x[i + 2] * y[i + 2]
        d += x[i + 3] * y[i + 3]
    cdef vdouble total = (a + b) + (c + d)
    return vsum(total)


cdef inline void add_moments(
    vdouble* tile, vdouble* weights, Py_ssize_t n_columns, Py_ssize_t length, double* out,
    Upcoming upcoming
) noexcept nogil:
    """Add the weighted products of columns to the lower triangle of `out`.

    The weights may not be negative. Both they and the tile are overwritten. Meanwhile the
    `upcoming` rows are fetched from memory.
    """
    cdef Py_ssize_t i, j, k
    cdef double* roots = <double*>weights
    for i in range(length * VECTOR_BYTES // 8):
        roots[i] = sqrt(roots[i])
    for j in range(n_columns):
        for i in range(length):
            tile[j * stride() + i] *= weights[i]

    # The short rows at the top of the triangle go singly, and the rest in squares of 3 by 3.
    cdef Py_ssize_t odd = n_columns % 3, n_fetched = 0
    cdef const vdouble* fetch
    for j in range(odd):
        for k in range(j + 1):
            out[j * n_columns + k] += dot(tile + j * stride(), tile + k * stride(), length)
    for j in range(odd, n_columns, 3):
        for k in range(0, j + 1, 3):
            fetch = tile
            if upcoming.start:
                fetch = <const vdouble*>(upcoming.start + n_fetched * upcoming.step)
            n_fetched = min(n_fetched + 1, n_columns - 2)
            add_square(tile + j * stride(), tile + k * stride(), length, n_columns,
                       out + j * n_columns + k, fetch)
        for k in range(j + 3 - odd, j + 3):
            for i in range(k, j + 3):
                out[i * n_columns + k] += dot(tile + i * stride(), tile + k * stride(), length)


cdef inline void add_square(
    const vdouble* left, const vdouble* right, Py_ssize_t length, Py_ssize_t width, double* out,
    const vdouble* fetch
) noexcept nogil:
    cdef vdouble[9] totals
    cdef Py_ssize_t i, j, k
    for j in range(9):
        totals[j] = constant(0)
    for i in range(length):
        prefetch(fetch + i, 0, 2)
        for j in range(3):
            for k in range(3):
                totals[3 * j + k] += left[j * stride() + i] * right[k * stride() + i]
    for j in range(3):
        for k in range(3):
            out[j * width + k] += vsum(totals[3 * j + k])


cdef inline void mirror(double[:, ::1] matrix) noexcept nogil:
    """Copy the lower triangle to the upper."""
    cdef Py_ssize_t j, k
    for j in range(matrix.shape[0]):
        for k in range(j):
            matrix[k, j] = matrix[j, k]
