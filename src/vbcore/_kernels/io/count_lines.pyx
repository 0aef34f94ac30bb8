"""Parsers of LDA-C lines and of `document word count` lines.

A chunk is whole lines that end in a line feed. No scan passes one, so none leaves the chunk.
A bad line raises BadLine(lines before it in the chunk, cause).
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

import numpy as np

ctypedef const uint8_t* Cursor

cdef enum:
    EXACT_DIGITS = 15  # a double holds any whole number of this many digits
    SHOWN = 40


class BadLine(ValueError):
    pass


cdef inline bint is_digit(uint8_t c) noexcept:
    return <uint8_t>(c - 48) < 10


cdef inline bint is_blank(uint8_t c) noexcept:
    return c == 32 or c == 9


cdef inline bint ends_field(uint8_t c) noexcept:
    return c == 32 or c == 10 or c == 9


cdef inline Cursor skip_blanks(Cursor p) noexcept:
    while is_blank(p[0]):
        p += 1
    return p


cdef bytes field_at(Cursor p):
    cdef Cursor end = p
    while not ends_field(end[0]):
        end += 1
    return (<const char*>p)[:end - p]


cdef str shown(Cursor p):
    return repr(field_at(p)[:SHOWN].decode("utf-8", "replace"))


cdef inline Cursor read_whole(Cursor p, int64_t* value) noexcept:
    """The digits at p, or -1 if there are none, or too many to be exact."""
    cdef Cursor start = p
    cdef uint64_t total = 0, digit = <uint64_t>p[0] - 48
    while digit < 10:
        total = 10 * total + digit
        p += 1
        digit = <uint64_t>p[0] - 48
    value[0] = <int64_t>total if 0 < p - start <= EXACT_DIGITS else -1
    return p


cdef inline Cursor read_count(Cursor start, double* value) except NULL:
    """The number at start, or -1 unless it is finite and not negative."""
    if is_digit(start[0]) and ends_field(start[1]):
        value[0] = start[0] - 48
        return start + 1
    cdef int64_t whole
    cdef Cursor p = read_whole(start, &whole)
    if whole >= 0 and ends_field(p[0]):
        value[0] = whole
        return p
    return read_fraction(start, p, whole, value)


cdef Cursor read_fraction(Cursor start, Cursor p, int64_t whole, double* value) except NULL:
    cdef double scale = 1
    if whole >= 0 and p[0] == 46:
        p += 1
        while is_digit(p[0]) and p - start <= EXACT_DIGITS:
            whole = 10 * whole + (p[0] - 48)
            scale *= 10
            p += 1
        if ends_field(p[0]):
            value[0] = whole / scale  # both are exact, so the quotient is correctly rounded
            return p
    field = field_at(start)
    try:
        value[0] = -1 if b"_" in field else float(field)
    except ValueError:
        value[0] = -1
    if not 0 <= value[0] < INFINITY:
        value[0] = -1
    return start + len(field)


cdef Cursor first_byte(bytes chunk) except NULL:
    if not chunk.endswith(b"\n"):
        raise ValueError("A chunk must end in a line feed.")
    return <Cursor><const char*>chunk


def ldac(bytes chunk, int32_t n_words):
    """The indptr, indices and values of the lines that are not blank, and the number of lines."""
    cdef Cursor p = first_byte(chunk), end = p + len(chunk), field
    # A row takes at least 2 bytes and an entry 4. Pages that stay untouched cost nothing.
    indptr_array = np.empty(len(chunk) // 2 + 1, np.int32)
    word_array, value_array = np.empty(len(chunk) // 4, np.int32), np.empty(len(chunk) // 4)
    cdef int32_t[::1] indptr = indptr_array, words = word_array
    cdef double[::1] values = value_array
    cdef Py_ssize_t n = 0, n_rows = 0, line = 0
    cdef int64_t promised, word
    cdef double value
    indptr[0] = 0
    while p < end:
        field = p = skip_blanks(p)
        if p[0] != 10:
            p = read_whole(p, &promised)
            if promised < 0 or not ends_field(p[0]):
                raise BadLine(line, f"expected the number of entries, found {shown(field)}")
            field = p = skip_blanks(p)
            while p[0] != 10:
                p = read_whole(p, &word)
                if word < 0 or p[0] != 58:
                    raise BadLine(line, f"expected word_id:count, found {shown(field)}")
                if word >= n_words:
                    raise BadLine(line, f"word id {word} is outside 0 to {n_words - 1}")
                p = read_count(p + 1, &value)
                if value < 0:
                    raise BadLine(line, f"{shown(field)} holds no finite count of at least 0")
                words[n], values[n] = <int32_t>word, value
                n += 1
                field = p = skip_blanks(p)
            if n - indptr[n_rows] != promised:
                raise BadLine(
                    line, f"the line promises {promised} entries but holds {n - indptr[n_rows]}"
                )
            n_rows += 1
            indptr[n_rows] = <int32_t>n
        p += 1
        line += 1
    return indptr_array[:n_rows + 1], word_array[:n], value_array[:n], line


cdef inline Cursor read_id(
    Cursor field, int32_t* index, int32_t size, Py_ssize_t line, str kind
) except NULL:
    cdef int64_t value
    cdef Cursor p = read_whole(field, &value)
    if not (0 < value <= size and is_blank(p[0])):
        refuse_id(field, p, size, line, kind)
    index[0] = <int32_t>(value - 1)
    return skip_blanks(p)


cdef int refuse_id(Cursor field, Cursor p, int32_t size, Py_ssize_t line, str kind) except -1:
    if p[0] == 10:
        raise BadLine(line, "expected three numbers, found fewer")
    raise BadLine(line, f"{kind} id {shown(field)} is not a whole number from 1 to {size}")


def triples(bytes chunk, int32_t n_rows, int32_t n_columns, Py_ssize_t allowed, tuple kinds):
    """The rows and columns (from 0) and values of at most `allowed` entries, and the line count."""
    cdef Cursor p = first_byte(chunk), end = p + len(chunk), field
    cdef Py_ssize_t n = 0, line = 0, room = len(chunk) // 6 + 1
    row_array, column_array = np.empty(room, np.int32), np.empty(room, np.int32)
    value_array = np.empty(room)
    cdef int32_t[::1] rows = row_array, columns = column_array
    cdef double[::1] values = value_array
    cdef str row_kind = kinds[0], column_kind = kinds[1]
    while p < end:
        p = skip_blanks(p)
        if p[0] != 10:
            if n >= allowed:
                raise BadLine(line, "the file holds more entries than its header promises")
            p = read_id(p, &rows[n], n_rows, line, row_kind)
            field = read_id(p, &columns[n], n_columns, line, column_kind)
            p = skip_blanks(read_count(field, &values[n]))
            if values[n] < 0:
                raise BadLine(line, f"{shown(field)} is not a finite count of at least 0")
            if p[0] != 10:
                raise BadLine(line, f"expected three numbers, found also {shown(p)}")
            n += 1
        p += 1
        line += 1
    return row_array[:n], column_array[:n], value_array[:n], line
