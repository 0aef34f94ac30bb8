"""The collapsed sweep (CVB0), on a grid that lets threads share it without changing a bit.

Documents and words are each cut into P bands, which makes P x P cells. Turn t gives document
band b its cell in word band (b + t) % P, so the cells of a turn share no row. The topic totals
are brought up to date between turns.

A cell stores its counts in groups of one a lane, drawn from documents far apart, and a group is
updated at once. Responsibilities take 16 bits, and two neighbours share a vector.
"""

import math

import numpy as np

from libc.stdint cimport int64_t

from responsibilities cimport share_word
from simd cimport (
    MAX_LANES, broadcast, flush_denormals, lanes, restore_denormals, splat, sums, vfloat, vmax,
    vsum,
)
from vecmath cimport vexp, vlog_normal

cdef extern from "aspect/collapsed.h" nogil:
    ctypedef unsigned vpair
    vfloat low_half "vb_low_half"(vpair pair)
    vfloat high_half "vb_high_half"(vpair pair)
    vpair pack "vb_pack"(vfloat* low, vfloat* high)  # rounds both in place
    int read "vb_read"(int* counter)
    void increment "vb_increment"(int* counter)
    bint claim "vb_claim"(int* counter, int old)  # adds 1 if the counter is still `old`
    void sched_yield()
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    WHOLE = 32768  # a responsibility of 1, which leaves room for a relaxation below 2
    HEADROOM = 1 << 30  # keeps the product of two tiny priors within float32
    RUN = 32  # groups whose logarithms are taken together, off the updates' critical path

ctypedef vfloat* Row


cdef struct Sweep:
    vfloat* words
    vfloat* documents
    const vfloat* alpha
    vfloat* scales  # 1 / topic totals, as of the last turn
    vfloat* moved  # this cell's change to the topic totals
    vfloat* products
    Py_ssize_t width
    float eta, relaxation


cdef inline vfloat filled(double x) noexcept nogil:
    return splat((<vfloat*>NULL)[0], x)


cdef inline int n_lanes() noexcept nogil:
    return lanes(filled(0))


def aligned_zeros(shape, dtype=np.float32):
    """Zeros that start on a cache line: a vector that straddles two is slow."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    skip = -room.ctypes.data % 64
    return room[skip : skip + size].view(dtype).reshape(shape)


cdef class Grid:
    """The stored counts of some documents, with their responsibilities.

    A method that takes `tickets` is called by each thread, with its own `home` band and the same
    zeros: a cache line for each band's turns, and one for the cells that are finished.
    Tables have a row for each word or document, padded to `stride`.
    """

    cdef readonly int n_bands
    cdef bint has_more_words
    cdef Py_ssize_t width
    cdef int64_t[::1] starts  # each cell's first group
    cdef int[:, ::1] words, documents
    cdef float[:, ::1] counts, rests  # a count, and the rest of its document
    cdef unsigned[:, ::1] shares

    def __init__(
        self, const int64_t[::1] indptr, const int[::1] words, const double[::1] counts,
        const int[::1] word_rows, const unsigned char[::1] word_bands, int n_bands,
        Py_ssize_t stride,
    ):
        """Word w is row word_rows[w] of a word table."""
        cdef Py_ssize_t d, entry, cell, at, n_groups, n_documents = indptr.shape[0] - 1
        cdef Py_ssize_t n_cells = n_bands * n_bands, n_entries = max(indptr[n_documents], 1)
        cdef int64_t[::1] sizes = np.zeros(n_cells, np.int64)
        cdef int64_t[::1] cursors = np.empty(n_cells, np.int64)
        cdef int64_t[::1] starts = np.zeros(n_cells + 1, np.int64)
        cdef Py_ssize_t band, size = n_lanes()
        cdef double length
        self.n_bands, self.width, self.starts = n_bands, stride // size, starts
        self.has_more_words = word_rows.shape[0] > n_documents
        with nogil:
            for d in range(n_documents):
                band = indptr[d] * n_bands // n_entries * n_bands
                for entry in range(indptr[d], indptr[d + 1]):
                    sizes[band + word_bands[words[entry]]] += 1
            for cell in range(n_cells):
                starts[cell + 1] = starts[cell] + (sizes[cell] + size - 1) // size
                cursors[cell] = starts[cell] * size
        # One spare group, for the last one to prefetch.
        n_groups = starts[n_cells] + 1
        self.words, self.documents = aligned_zeros((2, n_groups, size), np.intc)
        self.counts, self.rests = aligned_zeros((2, n_groups, size))
        self.shares = aligned_zeros((n_groups, size * stride // 2), np.uintc)
        cdef int* word_at = &self.words[0, 0]
        cdef int* document_at = &self.documents[0, 0]
        cdef float* count_at = &self.counts[0, 0]
        cdef float* rest_at = &self.rests[0, 0]
        with nogil:
            for d in range(n_documents):
                band, length = indptr[d] * n_bands // n_entries * n_bands, 0
                for entry in range(indptr[d], indptr[d + 1]):
                    length += counts[entry]
                for entry in range(indptr[d], indptr[d + 1]):
                    cell = band + word_bands[words[entry]]
                    at = cursors[cell]
                    word_at[at], document_at[at] = word_rows[words[entry]], d
                    count_at[at], rest_at[at] = counts[entry], length - counts[entry]
                    # Fill a cell's first lane, then its second, and so on.
                    cursors[cell] += size
                    if cursors[cell] >= starts[cell + 1] * size:
                        cursors[cell] += 1 - (starts[cell + 1] - starts[cell]) * size
            # A spare lane has count 0, but still writes, so it must name rows of its own cell.
            for cell in range(n_cells):
                n_groups = starts[cell + 1] - starts[cell]
                for entry in range(sizes[cell], n_groups * size):
                    at = (starts[cell] + entry % n_groups) * size + entry // n_groups
                    word_at[at] = word_at[starts[cell] * size]
                    document_at[at] = document_at[starts[cell] * size]

    cdef inline bint next_cell(
        self, int[:, ::1] tickets, int home, Py_ssize_t* cell, int* turn
    ) noexcept nogil:
        """Hand back the finished cell, if any, and wait for the next. False when none is left.

        A thread tries the bands of the larger table from `home` on, so that their rows stay in its
        cache. It waits only for cells that running threads hold, so it cannot deadlock.
        """
        cdef int i, band, bands = self.n_bands
        if cell[0] >= 0:
            increment(&tickets[bands, 0])
        while True:
            turn[0] = read(&tickets[bands, 0]) // bands
            if turn[0] == bands:
                return False
            for i in range(bands):
                band = (home + i) % bands
                if claim(&tickets[band, 0], turn[0]):
                    if self.has_more_words:
                        band = (band - turn[0] + bands) % bands
                    cell[0] = band * bands + (band + turn[0]) % bands
                    return True
            sched_yield()

    def seed(self, int[:, ::1] tickets, int home, const float[:, ::1] topics,
             const float[:, ::1] weights, float[:, ::1] words, float[:, ::1] documents):
        """Set responsibilities from positive topics and weights, and add them to the tables."""
        cdef float[::1] room = aligned_zeros((2 * topics.shape[1],))
        cdef vfloat* shares = <vfloat*>&room[0]
        cdef vpair* pairs
        cdef Py_ssize_t cell = -1, group, i, j, width = self.width
        cdef int turn
        with nogil:
            while self.next_cell(tickets, home, &cell, &turn):
                for group in range(self.starts[cell], self.starts[cell + 1]):
                    for i in range(n_lanes()):
                        share_word(<const vfloat*>&topics[self.words[group, i], 0],
                                   <const vfloat*>&weights[self.documents[group, i], 0],
                                   width, WHOLE, shares + i % 2 * width)
                        if i % 2:
                            pairs = <vpair*>&self.shares[group, 0] + i // 2 * width
                            for j in range(width):
                                pairs[j] = pack(shares + j, shares + width + j)
                    self.add_group(group, <vfloat*>&words[0, 0], &self.words[group, 0])
                    self.add_group(group, <vfloat*>&documents[0, 0], &self.documents[group, 0])

    def tally(self, int[:, ::1] tickets, int home, float[:, ::1] words):
        """Add the expected counts to a word table."""
        cdef Py_ssize_t cell = -1, group
        cdef int turn
        with nogil:
            while self.next_cell(tickets, home, &cell, &turn):
                for group in range(self.starts[cell], self.starts[cell + 1]):
                    self.add_group(group, <vfloat*>&words[0, 0], &self.words[group, 0])

    cdef inline void add_group(
        self, Py_ssize_t group, vfloat* table, const int* rows
    ) noexcept nogil:
        cdef const vpair* pairs = <vpair*>&self.shares[group, 0]
        cdef Py_ssize_t i, j, width = self.width
        cdef vfloat unit_a, unit_b, units = (<vfloat*>&self.counts[group, 0])[0] / filled(WHOLE)
        cdef vfloat* row_a
        cdef vfloat* row_b
        for i in range(n_lanes() // 2):
            unit_a, unit_b = broadcast(&units, 2 * i), broadcast(&units, 2 * i + 1)
            row_a, row_b = table + rows[2 * i] * width, table + rows[2 * i + 1] * width
            for j in range(width):
                row_a[j] += unit_a * low_half(pairs[i * width + j])
                row_b[j] += unit_b * high_half(pairs[i * width + j])

    def sweep(
        self, int[:, ::1] tickets, int home, float[:, ::1] words, float[:, ::1] documents,
        const float[::1] totals, const float[::1] alpha, double eta, double relaxation,
        float[:, :, ::1] moved, double[::1] log_likelihoods,
    ):
        """Update every stored count once. The tables and `totals` include their priors.

        r is proportional to word x document / total, with the count's own share taken out of both
        rows, and moves `relaxation` times as far as that. A padding topic has an infinite total.
        The zeroed outputs get each cell's change to the totals, by turn and document band, and
        each band's sum of count x log p(word | all other counts).
        """
        cdef Py_ssize_t cell = -1, first, n_groups, group, band, j, width = self.width
        cdef float[::1] room = aligned_zeros(((n_lanes() + 3) * words.shape[1],))
        cdef vfloat* scratch = <vfloat*>&room[0]
        cdef vfloat* current = scratch + width
        cdef Sweep s = Sweep(
            <vfloat*>&words[0, 0], <vfloat*>&documents[0, 0], <const vfloat*>&alpha[0], scratch,
            scratch + 2 * width, scratch + 3 * width, width, eta, relaxation,
        )
        cdef vfloat concentration = filled(np.sum(alpha))
        cdef vfloat[RUN] normalisers
        cdef double total
        cdef int turn, turns_seen = 0
        cdef unsigned mode = flush_denormals()
        with nogil:
            for j in range(width):
                current[j] = (<const vfloat*>&totals[0])[j]
            while self.next_cell(tickets, home, &cell, &turn):
                while turns_seen < turn:
                    for band in range(self.n_bands):
                        for j in range(width):
                            current[j] += (<vfloat*>&moved[turns_seen, band, 0])[j]
                    turns_seen += 1
                for j in range(width):
                    s.scales[j] = filled(HEADROOM) / vmax(current[j], filled(eta))
                band, total = cell // self.n_bands, 0
                first = self.starts[cell]
                while first < self.starts[cell + 1]:
                    n_groups = min(RUN, self.starts[cell + 1] - first)
                    for group in range(first, first + n_groups):
                        normalisers[group - first] = update_group(
                            &s, &self.words[group, 0], &self.documents[group, 0],
                            (<vfloat*>&self.counts[group, 0])[0], <vpair*>&self.shares[group, 0],
                        )
                    total += leave_one_out(
                        normalisers, <vfloat*>&self.counts[first, 0],
                        <vfloat*>&self.rests[first, 0], concentration, n_groups,
                    )
                    first += n_groups
                log_likelihoods[band] += total
                # Only now, since neighbouring bands share cache lines.
                for j in range(width):
                    (<vfloat*>&moved[turn, band, 0])[j], s.moved[j] = s.moved[j], filled(0)
        restore_denormals(mode)

    def absence(self, bint by_word, const int[::1] slots, float[:, ::1] chances):
        """Multiply row slots[x] of `chances` by (1 - r)^c, for each count c of document or word x.

        That is the chance that x draws nothing from a topic. A negative slot skips x.
        """
        cdef const int[:, ::1] rows = self.words if by_word else self.documents
        cdef Py_ssize_t group, i, j, width = self.width
        cdef const vpair* pairs
        cdef vfloat* row
        cdef vfloat share
        cdef float count
        cdef unsigned mode = flush_denormals()
        with nogil:
            for group in range(rows.shape[0] - 1):
                for i in range(n_lanes()):
                    if slots[rows[group, i]] < 0:
                        continue
                    row = <vfloat*>&chances[slots[rows[group, i]], 0]
                    pairs = <vpair*>&self.shares[group, 0] + i // 2 * width
                    count = self.counts[group, i]
                    for j in range(width):
                        share = high_half(pairs[j]) if i % 2 else low_half(pairs[j])
                        share = vmax(filled(1) - share * filled(1.0 / WHOLE), filled(1e-30))
                        row[j] *= share if count == 1 else vexp(filled(count) * vlog_normal(share))
        restore_denormals(mode)


cdef inline double leave_one_out(
    const vfloat* normalisers, const vfloat* counts, const vfloat* rests, vfloat concentration,
    Py_ssize_t n,
) noexcept nogil:
    cdef vfloat likelihood, total = filled(0)
    cdef Py_ssize_t i
    for i in range(n):
        likelihood = normalisers[i] / (filled(HEADROOM) * (rests[i] + concentration))
        total += counts[i] * vlog_normal(vmax(likelihood, filled(1e-37)))
    return vsum(total)


cdef inline vfloat update_group(
    const Sweep* s, const int* words, const int* documents, vfloat counts, vpair* shares
) noexcept nogil:
    """Update a group two counts at a time, a and b, and return the normalisers."""
    cdef Py_ssize_t i, j, width = s.width
    # Local copies: a store through a vector could alias the struct.
    cdef const vfloat* scales = s.scales
    cdef const vfloat* alpha = s.alpha
    cdef vfloat* moved = s.moved
    cdef vfloat[MAX_LANES] square
    cdef Row word_a, word_b, document_a, document_b, products, next_a, next_b
    cdef vpair* pairs
    cdef vfloat zero = filled(0), eta = filled(s.eta), keep = filled(1 - s.relaxation)
    cdef vfloat units = counts * filled(1.0 / WHOLE)
    cdef vfloat unit_a, unit_b, old_a, old_b, a, b, total_a, total_b, step_a, step_b
    for i in range(n_lanes() // 2):
        word_a, word_b = s.words + words[2 * i] * width, s.words + words[2 * i + 1] * width
        document_a = s.documents + documents[2 * i] * width
        document_b = s.documents + documents[2 * i + 1] * width
        unit_a, unit_b = broadcast(&units, 2 * i), broadcast(&units, 2 * i + 1)
        pairs, products = shares + i * width, s.products + 2 * i * width
        total_a = total_b = zero
        for j in range(width):
            old_a, old_b = low_half(pairs[j]), high_half(pairs[j])
            a = vmax(word_a[j] - unit_a * old_a, eta) * scales[j]
            b = vmax(word_b[j] - unit_b * old_b, eta) * scales[j]
            a *= vmax(document_a[j] - unit_a * old_a, alpha[j])
            b *= vmax(document_b[j] - unit_b * old_b, alpha[j])
            products[2 * j], products[2 * j + 1] = a, b
            total_a += a
            total_b += b
        square[2 * i], square[2 * i + 1] = total_a, total_b
    cdef vfloat normalisers = sums(&square[0])
    cdef vfloat steps = filled(WHOLE * s.relaxation) / normalisers
    for i in range(n_lanes() // 2):
        word_a, word_b = s.words + words[2 * i] * width, s.words + words[2 * i + 1] * width
        next_a = s.words + words[2 * i + n_lanes()] * width
        next_b = s.words + words[2 * i + 1 + n_lanes()] * width
        document_a = s.documents + documents[2 * i] * width
        document_b = s.documents + documents[2 * i + 1] * width
        unit_a, unit_b = broadcast(&units, 2 * i), broadcast(&units, 2 * i + 1)
        step_a, step_b = broadcast(&steps, 2 * i), broadcast(&steps, 2 * i + 1)
        pairs, products = shares + i * width, s.products + 2 * i * width
        for j in range(width):
            prefetch(next_a + j)
            prefetch(next_b + j)
            old_a, old_b = low_half(pairs[j]), high_half(pairs[j])
            a = vmax(products[2 * j] * step_a + keep * old_a, zero)
            b = vmax(products[2 * j + 1] * step_b + keep * old_b, zero)
            pairs[j] = pack(&a, &b)
            a, b = unit_a * (a - old_a), unit_b * (b - old_b)
            word_a[j] += a
            document_a[j] += a
            word_b[j] += b
            document_b[j] += b
            moved[j] += a + b
    return normalisers
