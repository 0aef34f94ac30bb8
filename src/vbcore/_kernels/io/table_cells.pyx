"""The quick way through the plain rows of a table of numbers.

It accepts only what the general reader would read the same way, and leaves the rest to it.
"""

from libc.math cimport NAN
from libc.stdint cimport uint8_t, uint64_t

import numpy as np

ctypedef const uint8_t* Cursor

cdef enum:
    SKIP, NUMBER, TEXT

cdef enum:
    LINE_FEED = 10
    TAB = 9
    SPACE = 32
    QUOTE = 34

ROLES = {"skip": SKIP, "number": NUMBER, "text": TEXT}


cdef inline bint is_digit(uint8_t c) noexcept:
    return <uint8_t>(c - 48) < 10


cdef inline Cursor read_number(Cursor start, int point, double* value) except? NULL:
    """The end of the number or NA at start. With no digits there, the value is NaN."""
    cdef Cursor p = start + (start[0] == b"-")
    cdef uint64_t whole = 0
    cdef int n_digits = 0
    cdef double scale = 1
    while is_digit(p[0]):
        whole = 10 * whole + (p[0] - 48)
        n_digits += 1
        p += 1
    if n_digits == 0:
        value[0] = NAN
        return start + 2 if start[0] == b"N" and start[1] == b"A" else start
    if p[0] == point:
        p += 1
        while is_digit(p[0]):
            whole = 10 * whole + (p[0] - 48)
            n_digits += 1
            scale *= 10
            p += 1
    cdef Cursor exponent = p
    if p[0] == b"e" or p[0] == b"E":
        exponent += 1 + (p[1] == b"-" or p[1] == b"+")
    if exponent > p and is_digit(exponent[0]):
        p = exponent
        while is_digit(p[0]):
            p += 1
    elif n_digits <= 15:
        # Both are exact, so the quotient is correctly rounded.
        value[0] = whole / (-scale if start[0] == b"-" else scale)
        return p
    text = (<const char*>start)[:p - start]
    value[0] = float(text.replace(b",", b".") if point == b"," else text)
    return p


def read(bytes chunk, uint8_t delimiter, int point, const uint8_t[::1] roles):
    """The numbers, and a list of cells for each text column; or None if any row is not plain.

    `roles` has a value of ROLES for each column. A `point` of -1 allows no fractions.
    """
    if not chunk.endswith(b"\n") or delimiter == LINE_FEED:
        raise ValueError("A chunk must end in a line feed, which is no delimiter.")
    cdef Cursor p = <Cursor><const char*>chunk, start, stop
    cdef Py_ssize_t width = roles.shape[0], n_rows = chunk.count(b"\n"), n = 0, column, text
    if n_rows * width > len(chunk):
        return None
    role_array = np.asarray(roles)
    value_array = np.empty((n_rows, np.count_nonzero(role_array == NUMBER)))
    cdef double[::1] values = value_array.reshape(-1)
    cdef list texts = [[] for _ in range(np.count_nonzero(role_array == TEXT))]
    cdef bint is_blank
    for _ in range(n_rows):
        is_blank, text = True, 0
        for column in range(width):
            start = p
            if roles[column] == NUMBER:
                stop = p = read_number(p, point, &values[n])
                is_blank &= stop == start
                n += 1
            elif p[0] == QUOTE:
                start = p = p + 1
                while p[0] != QUOTE and p[0] != LINE_FEED and p[0] != TAB:
                    p += 1
                if p[0] != QUOTE:
                    return None
                stop, p = p, p + 1
            elif p[0] == SPACE:
                return None
            else:
                while p[0] != delimiter and p[0] != LINE_FEED and p[0] != TAB:
                    p += 1
                stop = p
            if p[0] != (delimiter if column < width - 1 else LINE_FEED):
                return None
            if stop == start and delimiter == SPACE:
                return None
            if roles[column] == TEXT:
                cell = (<const char*>start)[:stop - start].decode("utf-8").strip()
                (<list>texts[text]).append(cell)
                is_blank &= not cell
                text += 1
            p += 1
        if is_blank:
            return None
    return value_array, texts
