"""Splits UTF-8 text into tokens and counts them.

Python decides what each character is and what becomes of each spelling, but is asked only once
about each. A token seen before costs one look in a hash table.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

import numpy as np


cdef enum:
    UNSEEN, SEPARATOR, LETTER, MARK, IDEOGRAPH

cdef enum:
    CODE_POINTS = 0x200000  # all that four bytes of UTF-8 can spell
    LONGEST = 1024  # bytes; a longer run is no word, and is skipped

KINDS = {"separator": SEPARATOR, "letter": LETTER, "mark": MARK, "ideograph": IDEOGRAPH}

cdef uint64_t ODD = 0x9E3779B97F4A7C15ULL

cdef struct Slot:
    uint64_t hash
    uint64_t head  # the first eight bytes, which are the whole of most words
    int64_t spelling  # where all the bytes are kept
    int32_t length  # 0 in a free slot
    int32_t column


cdef void* resized(void* old, size_t n_bytes) except NULL:
    cdef void* new = PyMem_Realloc(old, n_bytes)
    if new == NULL:
        raise MemoryError
    return new


cdef void* zeroed(size_t n_bytes) except NULL:
    cdef void* new = PyMem_Calloc(n_bytes, 1)
    if new == NULL:
        raise MemoryError
    return new


cdef class Counter:
    """Counts tokens by column.

    `kind_of(character)` gives a key of KINDS. A token is a run of letters, or a pair of
    neighbouring ideographs; a mark belongs to what comes before it. `column_of(token)` gives a
    column, or a negative number to skip the token. With `fold`, ASCII reaches it in lower case.
    """

    cdef object kind_of, column_of
    cdef uint8_t ascii_letter[256]  # the byte to store, or 0 where the slow path must look
    cdef uint8_t token[LONGEST + 16]
    cdef uint8_t* kinds
    cdef Slot* slots
    cdef size_t n_slots, n_tokens
    cdef char* spellings
    cdef Py_ssize_t spellings_used, spellings_room
    cdef uint64_t seed
    cdef int64_t* tally  # by column, for the document in hand
    cdef int32_t* touched
    cdef Py_ssize_t n_touched, width

    def __cinit__(self, kind_of, column_of, bint fold):
        self.kind_of, self.column_of = kind_of, column_of
        self.kinds = <uint8_t*>zeroed(CODE_POINTS)
        self.n_slots = 1024
        self.slots = <Slot*>zeroed(self.n_slots * sizeof(Slot))
        # Python's per-process seed, so that no fixed text collides. Columns do not depend on it.
        self.seed = <uint64_t><int64_t>hash("vbcore")
        cdef int c
        for c in range(128):
            self.kinds[c] = KINDS[kind_of(chr(c))]
            if self.kinds[c] == LETTER:
                self.ascii_letter[c] = c + 32 if fold and 65 <= c <= 90 else c

    def __dealloc__(self):
        PyMem_Free(self.kinds)
        PyMem_Free(self.slots)
        PyMem_Free(self.spellings)
        PyMem_Free(self.tally)
        PyMem_Free(self.touched)

    def count(self, list texts):
        """The indptr, indices (unsorted) and values of a row for each text, given as bytes."""
        cdef bytes text
        cdef Py_ssize_t room = 0, n = 0, row = 0, i
        for text in texts:
            room += len(text) // 2 + 1
        indptr_array = np.zeros(len(texts) + 1, np.int64)
        column_array, value_array = np.empty(room, np.int32), np.empty(room)
        cdef int64_t[::1] indptr = indptr_array
        cdef int32_t[::1] columns = column_array
        cdef double[::1] values = value_array
        for text in texts:
            self.scan(<const uint8_t*><const char*>text, len(text))
            if n + self.n_touched > room:
                raise ValueError("The text is not UTF-8.")
            for i in range(self.n_touched):
                columns[n], values[n] = self.touched[i], self.tally[self.touched[i]]
                self.tally[self.touched[i]] = 0
                n += 1
            self.n_touched = 0
            row += 1
            indptr[row] = n
        return indptr_array, column_array[:n].copy(), value_array[:n].copy()

    cdef int scan(self, const uint8_t* p, Py_ssize_t size) except -1:
        # A bytes object ends in a zero, which stops the inner loop.
        cdef const uint8_t* end = p + size
        cdef const uint8_t* letter = self.ascii_letter
        cdef uint8_t* token = self.token
        cdef Py_ssize_t length = 0, step
        cdef int kind
        while p < end:
            while letter[p[0]]:
                token[min(length, <Py_ssize_t>LONGEST)] = letter[p[0]]
                length += 1
                p += 1
            if p[0] < 128:
                kind, step = SEPARATOR, 1
            else:
                kind = self.kind_at(p, end, &step)
            if kind == LETTER or (kind == MARK and length):
                memcpy(token + min(length, <Py_ssize_t>LONGEST), p, step)
                length += step
            else:
                if length:
                    self.add(length)
                    length = 0
                if kind == IDEOGRAPH:
                    step = self.add_pairs(p, end) - p
            p += step
        if length:
            self.add(length)
        return 0

    cdef int kind_at(self, const uint8_t* p, const uint8_t* end, Py_ssize_t* step) except -1:
        cdef Py_ssize_t i, size = 1 + (p[0] >= 0xC0) + (p[0] >= 0xE0) + (p[0] >= 0xF0)
        step[0] = 1
        if size > end - p:
            return SEPARATOR
        cdef uint32_t code = p[0] & (0x7F >> size if size > 1 else 0xFF)
        for i in range(1, size):
            code = code << 6 | p[i] & 0x3F
        step[0] = size
        if self.kinds[code] == UNSEEN:
            self.kinds[code] = KINDS[self.kind_of(chr(code))]
        return self.kinds[code]

    cdef const uint8_t* add_pairs(self, const uint8_t* p, const uint8_t* end) except NULL:
        """Count each neighbouring pair in a run of ideographs, or a lone one. Return its end."""
        cdef const uint8_t* first = p
        cdef const uint8_t* second = NULL
        cdef Py_ssize_t step = 0
        cdef int kind = self.kind_at(p, end, &step)
        while True:
            p += step
            kind = self.kind_at(p, end, &step)
            if kind == MARK:
                continue
            if second != NULL or kind != IDEOGRAPH:
                memcpy(self.token, first, min(p - first, <Py_ssize_t>LONGEST))
                self.add(p - first)
            if kind != IDEOGRAPH:
                return p
            if second != NULL:
                first = second
            second = p

    cdef inline int add(self, Py_ssize_t length) except -1:
        if length > LONGEST:
            return 0
        cdef uint64_t head, part, mixed
        cdef Py_ssize_t i
        memset(self.token + length, 0, 8)
        memcpy(&head, self.token, 8)
        mixed = (head ^ self.seed) * ODD
        for i in range(8, length, 8):
            memcpy(&part, self.token + i, 8)
            mixed = (mixed ^ mixed >> 32 ^ part) * ODD
        mixed = (mixed ^ mixed >> 32) * ODD >> 24
        cdef size_t place = mixed & (self.n_slots - 1)
        cdef Slot* slot = self.slots + place
        while slot.length and not (
            slot.hash == mixed and slot.head == head and slot.length == length
            and (length <= 8 or memcmp(self.spellings + slot.spelling, self.token, length) == 0)
        ):
            place = (place + 1) & (self.n_slots - 1)
            slot = self.slots + place
        cdef int32_t column = slot.column
        if not slot.length:
            self.learn(slot, Slot(mixed, head, self.spellings_used, <int32_t>length, 0), &column)
        if column >= 0:
            self.touched[self.n_touched] = column
            self.n_touched += self.tally[column] == 0
            self.tally[column] += 1
        return 0

    cdef int learn(self, Slot* free, Slot new, int32_t* column) except -1:
        new.column = self.column_of((<char*>self.token)[:new.length].decode("utf-8"))
        column[0] = new.column
        cdef Py_ssize_t room = 2 * <Py_ssize_t>new.column + 1024
        if new.column >= self.width:
            self.touched = <int32_t*>resized(self.touched, (room + 1) * sizeof(int32_t))
            self.tally = <int64_t*>resized(self.tally, room * sizeof(int64_t))
            memset(self.tally + self.width, 0, (room - self.width) * sizeof(int64_t))
            self.width = room
        if self.spellings_used + new.length > self.spellings_room:
            room = 2 * self.spellings_room + LONGEST
            self.spellings = <char*>resized(self.spellings, room)
            self.spellings_room = room
        memcpy(self.spellings + self.spellings_used, self.token, new.length)
        self.spellings_used += new.length
        free[0] = new
        self.n_tokens += 1
        if 2 * self.n_tokens > self.n_slots:
            self.double_slots()
        return 0

    cdef int double_slots(self) except -1:
        cdef size_t i, place, n_slots = 2 * self.n_slots
        cdef Slot* slots = <Slot*>zeroed(n_slots * sizeof(Slot))
        for i in range(self.n_slots):
            if self.slots[i].length:
                place = self.slots[i].hash & (n_slots - 1)
                while slots[place].length:
                    place = (place + 1) & (n_slots - 1)
                slots[place] = self.slots[i]
        PyMem_Free(self.slots)
        self.slots, self.n_slots = slots, n_slots
        return 0
