# The terms of a component's log density, one for each kind of column. Part of mixture.pyx.


cdef class Buffer:
    """Doubles that start on a cache line."""

    cdef void* memory
    cdef double* data

    def __cinit__(self, Py_ssize_t size):
        self.memory = PyMem_Malloc(8 * size + 64)
        if not self.memory:
            raise MemoryError
        self.data = <double*>((<size_t>self.memory + 63) // 64 * 64)

    def __dealloc__(self):
        PyMem_Free(self.memory)


cdef class Term:
    """Some columns of the rows. `sums`, one row a component, receives their statistics."""

    cdef double[:, ::1] sums
    cdef Py_ssize_t n_components, d

    cdef void score(self, Py_ssize_t first, Py_ssize_t n, double* scores) noexcept nogil:
        """Add the log density of n rows to the scores."""

    cdef void add(self, Py_ssize_t first, Py_ssize_t n, const double* shares) noexcept nogil:
        """Add to the sums the rows that were scored last."""


cdef class Dense(Term):
    """A term on a table, in which NaN is a missing value if `has_missing`."""

    cdef const double[:, ::1] rows
    cdef bint has_missing
    cdef Buffer tile, picked, missing_memory
    # Row i of the tile lacks columns missing[starts[i]:starts[i + 1]].
    cdef Py_ssize_t* missing
    cdef Py_ssize_t[ROWS + 1] starts

    def __init__(self, rows, has_missing, Py_ssize_t n_components, sums):
        self.rows, self.has_missing, self.sums = rows, has_missing, sums
        self.n_components, self.d = n_components, self.rows.shape[1]
        self.tile, self.picked = Buffer(self.d * LINE), Buffer((self.d + 2) * LINE)
        self.missing_memory = Buffer(self.d * ROWS * self.has_missing)
        self.missing = <Py_ssize_t*>self.missing_memory.data

    cdef void load(self, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, j, count = 0
        load_tile(&self.rows[first, 0], n, self.d, self.tile.data)
        if self.has_missing:
            for i in range(n):
                for j in range(self.d):
                    self.missing[count] = j
                    count += self.rows[first + i, j] != self.rows[first + i, j]
                self.starts[i + 1] = count

    cdef void leave_out(
        self, Py_ssize_t n, const double* neutral, const double* constants, double* score
    ) noexcept nogil:
        """Make missing cells add nothing: give them a neutral value, and undo their constant."""
        cdef Py_ssize_t i, entry, j
        for i in range(n * self.has_missing):
            for entry in range(self.starts[i], self.starts[i + 1]):
                j = self.missing[entry]
                self.tile.data[j * LINE + i] = neutral[j] if neutral else 0
                if score:
                    score[i] -= constants[j]

    cdef void count_missing(self, Py_ssize_t n, const double* share, double* out) noexcept nogil:
        cdef Py_ssize_t i, entry
        for i in range(n * self.has_missing):
            for entry in range(self.starts[i], self.starts[i + 1]):
                out[self.missing[entry]] += share[i]

    cdef Py_ssize_t pick(
        self, Py_ssize_t n, bint worth_it, const double** x, const double** share
    ) noexcept nogil:
        """Point x and share at the rows to add up: those with a share, if they are few."""
        cdef int[ROWS] chosen
        cdef double* picked = self.picked.data
        cdef double* picked_share = picked + (self.d + 1) * LINE
        cdef const double* line = share[0]
        cdef const double* tile = self.tile.data
        cdef vdouble gathered = every(0)
        cdef Py_ssize_t i, j, group, count = 0, d = self.d
        x[0] = self.tile.data
        if worth_it:
            for i in range(n):
                count += line[i] > 0
        if not worth_it or count > n // 3:
            return round_up(n, width())
        count = 0
        for i in range(n):
            chosen[count] = <int>i
            count += line[i] > 0
        # Whole vectors, filled out with the last row at a share of 0.
        for i in range(round_up(count, width())):
            picked_share[i] = line[chosen[i]] if i < count else 0
            chosen[i] = chosen[min(i, count - 1)]
        for group in range(round_up(count, width()) // width()):
            for j in range(d):
                for i in range(width()):
                    put(&gathered, i, tile[j * LINE + chosen[group * width() + i]])
                at(picked + j * LINE)[group] = gathered
        x[0], share[0] = self.picked.data, picked_share
        return round_up(count, width())


cdef class Linear(Dense):
    """slopes . x. The sums are d totals, then the d amounts of weight that were missing."""

    cdef const double[:, ::1] slopes, constants

    def __init__(self, rows, has_missing, slopes, constants, sums):
        self.slopes, self.constants = slopes, constants
        Dense.__init__(self, rows, has_missing, self.slopes.shape[0], sums)

    cdef void score(self, Py_ssize_t first, Py_ssize_t n, double* scores) noexcept nogil:
        cdef Py_ssize_t k
        self.load(first, n)
        for k in range(self.n_components):
            self.leave_out(n, NULL, &self.constants[k, 0], scores + k * LINE)
        score_linear(
            self.tile.data, round_up(n, PADDING), self.d, &self.slopes[0, 0], self.n_components,
            scores,
        )

    cdef void add(self, Py_ssize_t first, Py_ssize_t n, const double* shares) noexcept nogil:
        cdef Py_ssize_t k
        add_dots(
            shares, self.n_components, self.tile.data, self.d, round_up(n, width()),
            &self.sums[0, 0], 2 * self.d,
        )
        for k in range(self.n_components):
            self.count_missing(n, shares + k * LINE, &self.sums[k, self.d])


cdef class Diagonal(Dense):
    """-|whitener * (x - mean)|^2 / 2.

    The sums are d first moments about the mean, d second ones, and d amounts of missing weight.
    """

    cdef const double[:, ::1] means, whiteners, constants

    def __init__(self, rows, has_missing, means, whiteners, constants, sums):
        self.means, self.whiteners, self.constants = means, whiteners, constants
        Dense.__init__(self, rows, has_missing, self.means.shape[0], sums)

    cdef void score(self, Py_ssize_t first, Py_ssize_t n, double* scores) noexcept nogil:
        cdef Py_ssize_t k
        self.load(first, n)
        for k in range(self.n_components):
            self.leave_out(n, &self.means[k, 0], &self.constants[k, 0], scores + k * LINE)
            score_diagonal(
                self.tile.data, round_up(n, PADDING), self.d, &self.means[k, 0],
                &self.whiteners[k, 0], scores + k * LINE,
            )

    cdef void add(self, Py_ssize_t first, Py_ssize_t n, const double* shares) noexcept nogil:
        cdef const double* x
        cdef const double* share
        cdef Py_ssize_t k, count, d = self.d
        for k in range(self.n_components):
            share = shares + k * LINE
            self.leave_out(n, &self.means[k, 0], NULL, NULL)
            self.count_missing(n, share, &self.sums[k, 2 * d])
            count = self.pick(n, d >= 16, &x, &share)
            add_diagonal_moments(
                x, count, d, &self.means[k, 0], share, &self.sums[k, 0], &self.sums[k, d]
            )


cdef class Full(Dense):
    """-|whitener (x - mean)|^2 / 2, integrated over the missing values.

    The sums are the lower triangle of the moments of (x - mean, 1), a square of side d + 1.
    `precisions` is None if nothing is missing.
    """

    cdef const double[:, ::1] means
    cdef const double[:, :, ::1] whiteners, precisions
    cdef Buffer work

    def __init__(self, rows, means, whiteners, precisions, sums):
        self.means, self.whiteners, self.precisions = means, whiteners, precisions
        Dense.__init__(self, rows, precisions is not None, self.means.shape[0], sums)
        self.work = Buffer(self.has_missing * 2 * self.d * (self.d + 1))

    cdef void score(self, Py_ssize_t first, Py_ssize_t n, double* scores) noexcept nogil:
        cdef Py_ssize_t k
        self.load(first, n)
        for k in range(self.n_components):
            self.impute(n, k, scores + k * LINE, NULL)
            score_full(
                self.tile.data, round_up(n, PADDING), self.d, &self.means[k, 0],
                &self.whiteners[k, 0, 0], scores + k * LINE,
            )

    cdef void add(self, Py_ssize_t first, Py_ssize_t n, const double* shares) noexcept nogil:
        cdef const double* x
        cdef const double* share
        cdef Py_ssize_t k, count
        for k in range(self.n_components):
            share = shares + k * LINE
            self.impute(n, k, NULL, share)
            count = self.pick(n, self.d >= 4, &x, &share)
            if count:
                add_full_moments(
                    x, count, self.d, &self.means[k, 0], share, self.picked.data, &self.sums[k, 0]
                )

    cdef void impute(
        self, Py_ssize_t n, Py_ssize_t k, double* score, const double* share
    ) noexcept nogil:
        """Set the missing cells to their conditional means under component k.

        Adds the log volume of their conditional to the score, or its covariance to the sums.
        """
        cdef Py_ssize_t i, a, b, c, m, d = self.d, last_m = 0
        cdef Py_ssize_t* columns
        cdef Py_ssize_t* last_columns = NULL
        cdef double* roots = self.work.data
        cdef double* pull = roots + 2 * d * d
        cdef double* z = pull + d
        cdef double* x
        cdef double* root
        cdef double* second
        cdef double along, log_volume = 0
        for i in range(n * self.has_missing):
            columns, m = self.missing + self.starts[i], self.starts[i + 1] - self.starts[i]
            if m == 0 or (share and share[i] == 0):
                continue
            if m != last_m or memcmp(columns, last_columns, m * sizeof(Py_ssize_t)):
                log_volume = conditional_roots(&self.whiteners[k, 0, 0], d, columns, m, roots)
                last_m, last_columns = m, columns
            x = self.tile.data + i
            for a in range(m):
                x[columns[a] * LINE] = self.means[k, columns[a]]
            for b in range(d):
                z[b] = x[b * LINE] - self.means[k, b]
            for a in range(m):
                pull[a] = inner(&self.precisions[k, columns[a], 0], z, d)
            for c in range(m):
                root = roots + c * (d + m) + d
                along = inner(root, pull, c + 1)
                for a in range(c + 1):
                    x[columns[a] * LINE] -= along * root[a]
                    if share:
                        second = &self.sums[k, columns[a] * (d + 1)]
                        for b in range(a + 1):
                            second[columns[b]] += share[i] * root[a] * root[b]
            if score:
                score[i] += log_volume


cdef inline double inner(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vdouble vectors = every(0)
    cdef double rest = 0
    cdef Py_ssize_t i
    for i in range(n // width()):
        vectors += at(a)[i] * at(b)[i]
    for i in range(n - n % width(), n):
        rest += a[i] * b[i]
    return vsum(vectors) + rest


cdef double conditional_roots(
    const double* whitener, Py_ssize_t d, const Py_ssize_t* columns, Py_ssize_t m, double* out
) noexcept nogil:
    """Factor the covariance of some columns given the rest, and return the log of its volume.

    Each of the m rows of out gets d numbers of scratch, then a root: the covariance is the sum of
    the roots' outer products. This is Gram-Schmidt on the whitener's columns, since inverting a
    block of the precision would square the condition number.
    """
    cdef Py_ssize_t a, b, j
    cdef double* row
    cdef double factor, log_volume = 0
    for a in range(m):
        row = out + a * (d + m)
        for j in range(d):
            row[j] = whitener[j * d + columns[a]]
        for j in range(m):
            row[d + j] = j == a
        for b in range(a):
            factor = inner(row, out + b * (d + m), d)
            for j in range(d + b + 1):
                row[j] -= factor * out[b * (d + m) + j]
        factor = 1 / sqrt(inner(row, row, d))
        for j in range(d + a + 1):
            row[j] *= factor
        log_volume += log(sqrt(2 * M_PI) * factor)
    return log_volume


cdef class Sparse(Term):
    """`Linear` for CSR rows, with slopes, constants and sums transposed.

    They have a multiple of 4 columns, one a component and then zeros. The sums need their second
    d rows only if a value is missing.
    """

    cdef const double[::1] values
    cdef const int[::1] columns
    cdef const long long[::1] starts
    cdef const double[:, ::1] slopes, constants
    cdef Buffer row

    def __init__(self, values, columns, starts, n_components, slopes, constants, sums):
        self.values, self.columns, self.starts = values, columns, starts
        self.slopes, self.constants, self.sums = slopes, constants, sums
        self.n_components, self.d = n_components, self.slopes.shape[0]
        self.row = Buffer(self.slopes.shape[1])
        fill(self.row.data, 0, self.slopes.shape[1], 0)

    cdef void score(self, Py_ssize_t first, Py_ssize_t n, double* scores) noexcept nogil:
        cdef const double* values = &self.values[0]
        cdef const int* columns = &self.columns[0]
        cdef const double* slopes = &self.slopes[0, 0]
        cdef const double* constants = &self.constants[0, 0]
        cdef Py_ssize_t i, k, v, entry, stride = self.slopes.shape[1]
        cdef vdouble total
        for i in range(n):
            for v in range((self.n_components + width() - 1) // width()):
                total = every(0)
                for entry in range(self.starts[first + i], self.starts[first + i + 1]):
                    if values[entry] == values[entry]:
                        total += every(values[entry]) * at(slopes + columns[entry] * stride)[v]
                    else:
                        total -= at(constants + columns[entry] * stride)[v]
                at(self.row.data)[v] = total
            for k in range(self.n_components):
                scores[k * LINE + i] += self.row.data[k]

    cdef void add(self, Py_ssize_t first, Py_ssize_t n, const double* shares) noexcept nogil:
        cdef const double* values = &self.values[0]
        cdef const int* columns = &self.columns[0]
        cdef double* sums = &self.sums[0, 0]
        cdef Py_ssize_t i, k, v, entry, d = self.d, stride = self.slopes.shape[1]
        cdef vdouble share
        cdef double mass
        for i in range(n):
            for v in range((self.n_components + width() - 1) // width()):
                mass = 0
                for k in range(v * width(), min((v + 1) * width(), self.n_components)):
                    self.row.data[k] = shares[k * LINE + i]
                    mass += shares[k * LINE + i]
                if mass == 0:
                    continue
                share = at(self.row.data)[v]
                for entry in range(self.starts[first + i], self.starts[first + i + 1]):
                    if values[entry] == values[entry]:
                        at(sums + columns[entry] * stride)[v] += every(values[entry]) * share
                    else:
                        at(sums + (d + columns[entry]) * stride)[v] += share
