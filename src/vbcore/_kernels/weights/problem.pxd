# Reads one problem of a batch into the layout that every weights kernel works on.
#
# Observations lie across the lanes: tiles[t * K + k] holds component k of tile t's observations.
# Each row is divided by its maximum. Rows of count 0 are dropped; spare lanes hold likelihood 1
# and count 0.

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, isfinite, lgamma
from libc.stdint cimport int64_t

from fixed_point cimport TILE_RUN, weighted_logs
from simd cimport (
    VECTOR_BYTES, get, if_less, lanes, put, splat, vdouble, vectors_for, vmax, vmin, vsum,
)
from vecmath cimport vexp, vlog


cdef struct Batch:
    # Problem b owns entries indptr[b] to indptr[b + 1], or n_rows in a run if indptr is NULL.
    # Entry e is row indices[e] of the table, or row e; its count is counts[e], or 1.
    const double* table
    const int64_t* indptr
    const int64_t* indices
    const double* counts
    Py_ssize_t n_rows
    bint is_log
    void* source  # the `weights.Problems`


cdef struct Problem:
    vdouble* tiles
    vdouble* counts
    vdouble* peaks  # what each row was divided by, or its logarithm
    Py_ssize_t K, n_tiles
    Py_ssize_t capacity  # the most tiles that any problem needs
    double total  # of the counts
    double log_scale  # the log likelihood that the division took out


cdef inline vdouble filled(double x) noexcept nogil:
    return splat((<vdouble*>NULL)[0], x)


cdef inline int width() noexcept nogil:
    return lanes(filled(0))


cdef inline vdouble* allocate(list owner, Py_ssize_t n_vectors) except NULL:
    """Aligned memory that lasts as long as `owner`."""
    import numpy

    cdef double[::1] memory = numpy.empty((n_vectors + 1) * width())
    owner.append(memory.base)
    return <vdouble*>(<size_t>&memory[0] // VECTOR_BYTES * VECTOR_BYTES + VECTOR_BYTES)


cdef inline double* take(double** pool, Py_ssize_t n) noexcept nogil:
    """The next n numbers of a larger allocation."""
    pool[0] += n
    return pool[0] - n


cdef inline list open_batch(problems, Py_ssize_t extra_rows, Batch* batch, Problem* problem):
    """Point into a `weights.Problems`, and make room. Keep the result while either is in use."""
    cdef const double[:, ::1] table = problems.table
    cdef const int64_t[::1] index
    cdef const double[::1] counts
    cdef list owner = []
    batch[0] = Batch(&table[0, 0], NULL, NULL, NULL, problems.n_rows, problems.log, <void*>problems)
    if problems.indptr is not None:
        index = problems.indptr
        batch.indptr = &index[0]
        index = problems.indices
        batch.indices = &index[0]
    if problems.counts is not None:
        counts = problems.counts
        batch.counts = &counts[0]
    problem.K = table.shape[1]
    problem.capacity = vectors_for(filled(0), batch.n_rows + extra_rows)
    problem.tiles = allocate(owner, problem.capacity * (problem.K + 2))
    problem.counts = problem.tiles + problem.capacity * problem.K
    problem.peaks = problem.counts + problem.capacity
    return owner


cdef inline Py_ssize_t first_entry(const Batch* batch, Py_ssize_t b) noexcept nogil:
    return batch.indptr[b] if batch.indptr else b * batch.n_rows


cdef inline Py_ssize_t row_of(const Batch* batch, Py_ssize_t entry) noexcept nogil:
    return batch.indices[entry] if batch.indices else entry


cdef inline double count_of(const Batch* batch, Py_ssize_t entry) noexcept nogil:
    return batch.counts[entry] if batch.counts else 1.0


cdef inline double* slot(const Problem* problem, size_t i) noexcept nogil:
    """Where observation i starts. Its components lie `width()` apart."""
    return <double*>(problem.tiles + i // width() * problem.K) + i % width()


cdef inline int load(
    const Batch* batch, Py_ssize_t b, const double* prior, Problem* problem
) except -1 nogil:
    """Read problem b, or raise the error that names its illegal row.

    A `prior` adds K rows: prior[k] observations that only component k explains.
    """
    cdef Py_ssize_t entry, j, k, n = 0, K = problem.K
    cdef double count, certain = 0 if batch.is_log else 1
    cdef const double* row
    cdef double* target
    cdef vdouble column = filled(0)
    if not batch.counts:  # whole tiles of consecutive rows
        row = batch.table + first_entry(batch, b) * K
        while n + width() <= batch.n_rows:
            for k in range(K):
                for j in range(width()):
                    put(&column, j, row[(n + j) * K + k])
                (<vdouble*>slot(problem, n))[k] = column
            problem.counts[<size_t>n // width()] = filled(1)
            n += width()
    for entry in range(first_entry(batch, b) + n, first_entry(batch, b + 1)):
        count = count_of(batch, entry)
        if count > 0:
            row, target = batch.table + row_of(batch, entry) * K, slot(problem, n)
            for k in range(K):
                target[k * width()] = row[k]
            put(problem.counts, n, count)
            n += 1
    for j in range(K if prior else 0):
        target = slot(problem, n)
        for k in range(K):
            target[k * width()] = certain if k == j else -INFINITY if batch.is_log else 0
        put(problem.counts, n, prior[j])
        n += 1
    problem.n_tiles = vectors_for(filled(0), n)
    for j in range(n, problem.n_tiles * width()):
        target = slot(problem, j)
        for k in range(K):
            target[k * width()] = certain
        put(problem.counts, j, 0)
    if not rescale(problem, batch.is_log):
        with gil:
            (<object>batch.source).refuse(b)
    return 0


cdef inline bint rescale(Problem* problem, bint is_log) noexcept nogil:
    cdef vdouble zero = filled(0)
    cdef vdouble total = zero, log_scale = zero, lowest = zero, check = zero, peak
    cdef vdouble faintest = filled(1)
    cdef vdouble* tile
    cdef Py_ssize_t t, k, run, size, K = problem.K
    for t in range(problem.n_tiles):
        tile = problem.tiles + t * K
        peak = tile[0]
        for k in range(1, K):
            peak = vmax(peak, tile[k])
        for k in range(K):
            tile[k] = vexp(tile[k] - peak) if is_log else tile[k] / peak
            lowest = vmin(lowest, tile[k])
            # NaN, infinity and a row of zeros all leave NaN here.
            check += tile[k]
        problem.peaks[t] = peak
        total += problem.counts[t]
        if is_log:
            log_scale += problem.counts[t] * peak
        else:
            faintest = vmin(faintest, peak)
    for run in range(0 if is_log else (problem.n_tiles + TILE_RUN - 1) // TILE_RUN):
        t = run * TILE_RUN
        size = min(TILE_RUN, problem.n_tiles - t)
        if smallest_lane(faintest) >= DBL_MIN:
            log_scale += weighted_logs(problem.counts + t, problem.peaks + t, size)
        else:
            for k in range(t, t + size):
                log_scale += problem.counts[k] * vlog(problem.peaks[k])
    problem.total, problem.log_scale = vsum(total), vsum(log_scale)
    return isfinite(vsum(check) + problem.log_scale) and vsum(lowest) == 0


cdef inline bint any_less(vdouble a, vdouble b) noexcept nogil:
    return vsum(if_less(a, b, filled(1), filled(0))) > 0


cdef inline double smallest_lane(vdouble v) noexcept nogil:
    cdef double lowest = get(&v, 0)
    cdef int i
    for i in range(1, width()):
        lowest = min(lowest, get(&v, i))
    return lowest


cdef inline double log_beta(const double* a, Py_ssize_t K) noexcept nogil:
    cdef double total = 0, logs = 0
    cdef Py_ssize_t k
    for k in range(K):
        total += a[k]
        logs += lgamma(a[k])
    return logs - lgamma(total)
