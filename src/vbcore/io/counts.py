"""Readers of count files. Each yields blocks of rows, as CSR arrays."""

import contextlib
import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from vbcore import _kernels
from vbcore._validation import check_non_negative, checked_csr
from vbcore.io.archives import Npz
from vbcore.io.errors import BYTES_PER_NAME, MAX_WORDS, InputError, check_size, quoted
from vbcore.io.files import TextFile

#: Rows in a block at most, where a file can skip any number of empty ones.
BLOCK_ROWS = 2**18


class OutOfOrderError(InputError):
    """The entries leave the order of documents after some rows were handed on."""


@dataclass
class Header:
    """The sizes that a file declares."""

    line: int | None
    n_rows: int
    n_columns: int
    n_entries: int

    def check(self, path: object, *, in_memory: bool) -> None:
        n_bytes = 12 * self.n_entries + BYTES_PER_NAME * self.n_rows
        check_size(path, self.line, self.n_rows, self.n_columns, in_memory * n_bytes)


def csr(indptr: Any, indices: Any, values: Any, width: int | None = None) -> Any:
    """A CSR array with 32-bit indices where they fit; by default just wide enough."""
    if width is None:
        width = int(indices.max(initial=-1)) + 1
    if len(values) < 2**31:
        indptr, indices = (part.astype(np.int32, copy=False) for part in (indptr, indices))
    return sparse.csr_array((values, indices, indptr), shape=(len(indptr) - 1, width))


@contextlib.contextmanager
def _at_line(file: TextFile, line: int) -> Iterator[None]:
    try:
        yield
    except _kernels.count_lines.BadLine as error:
        offset, cause = error.args
        raise InputError(file.path, line + offset, cause) from None


def ldac_blocks(file: TextFile, n_words: int | None) -> Iterator[Any]:
    line = 1
    for chunk in file.chunks():
        with _at_line(file, line):
            *parts, n_lines = _kernels.count_lines.ldac(chunk, n_words or MAX_WORDS)
        line += n_lines
        yield csr(*parts)


def read_sizes(file: TextFile) -> tuple[Header, Iterator[bytes]]:
    """The three sizes that open a UCI or Matrix Market file, and the chunks after them."""
    sizes: list[int] = []
    line = 0
    chunks = file.chunks()
    for chunk in chunks:
        rest = io.BytesIO(chunk)
        for text in rest:
            line += 1
            if text.lstrip().startswith((b"%", b"#")):
                continue
            fields = text.split(None, 3)
            if len(sizes) + len(fields) > 3 or not all(f.isdigit() and len(f) < 30 for f in fields):
                found = quoted(text.decode().strip())
                cause = f"expected the numbers of documents, words and entries, found {found}"
                raise InputError(file.path, line, cause)
            sizes += map(int, fields)
            if len(sizes) == 3:
                return Header(line, *sizes), itertools.chain(filter(None, [rest.read()]), chunks)
    raise InputError(file.path, line or None, "the file ends before its header does")


def triple_blocks(
    file: TextFile, header: Header, chunks: Iterator[bytes], *, transpose: bool, ordered: bool
) -> Iterator[Any]:
    """Rows from `document word count` lines. Unless in order of document, all are held at once."""
    n_rows, width = (header.n_rows, header.n_columns)[:: -1 if transpose else 1]
    held: list[Any] = []
    n_done = last_row = 0
    for line, rows, columns, values in _triples(file, header, chunks, transpose):
        if ordered and (rows[0] < last_row or (rows[1:] < rows[:-1]).any()):
            if n_done:
                cause = "from about here the entries are not in order of document; sort them"
                raise OutOfOrderError(file.path, line, cause)
            header.check(file.path, in_memory=True)
            ordered = False
        held.append((rows, columns, values))
        # The last row may go on in the next chunk. The first chunk proves little about the order.
        if ordered and rows[-1] > last_row and len(held) > 1:
            rows, columns, values = map(np.concatenate, zip(*held, strict=True))
            yield from _ordered_rows(rows, columns, values, n_done, int(rows[-1]), width)
            n_done = int(rows[-1])
            start = np.searchsorted(rows, rows[-1])
            held = [(rows[start:], columns[start:], values[start:])]
        last_row = rows[-1]
    held.append((np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0)))
    rows, columns, values = map(np.concatenate, zip(*held, strict=True))
    if ordered:
        yield from _ordered_rows(rows, columns, values, n_done, n_rows, width)
    else:
        yield sparse.coo_array((values, (rows, columns)), shape=(n_rows, width)).tocsr()


def _triples(
    file: TextFile, header: Header, chunks: Iterator[bytes], transpose: bool
) -> Iterator[tuple[int, Any, Any, Any]]:
    line = (header.line or 0) + 1
    n_left = header.n_entries
    kinds = ("word", "document") if transpose else ("document", "word")
    for chunk in chunks:
        with _at_line(file, line):
            rows, columns, values, n_lines = _kernels.count_lines.triples(
                chunk, header.n_rows, header.n_columns, min(n_left, len(chunk)), kinds
            )
        if len(values):
            yield (line, columns, rows, values) if transpose else (line, rows, columns, values)
        line += n_lines
        n_left -= len(values)
    if n_left:
        cause = f"the header promises {header.n_entries:,} entries"
        raise InputError(
            file.path, header.line, f"{cause}, but the file holds {header.n_entries - n_left:,}"
        )


def _ordered_rows(
    rows: Any, columns: Any, values: Any, start: int, stop: int, width: int
) -> Iterator[Any]:
    for first in range(start, stop, BLOCK_ROWS):
        edges = np.arange(first, min(first + BLOCK_ROWS, stop) + 1, dtype=np.int32)
        indptr = np.searchsorted(rows, edges)
        used = slice(indptr[0], indptr[-1])
        yield csr(indptr - indptr[0], columns[used], values[used], width)


def is_plain_matrix_market(file: TextFile) -> bool:
    """Whether each line is a row, a column and a value, as in a UCI file."""
    banner = r"\s*%%?matrixmarket\s+matrix\s+coordinate\s+(real|double|integer)\s+general"
    return bool(re.match(banner, file.head, re.IGNORECASE))


def read_matrix_market(file: TextFile) -> Any:
    """The dense, pattern and symmetric kinds, which SciPy reads whole."""
    from scipy.io import mminfo, mmread

    text = re.sub(rb"(?i)\A\s*%%?matrixmarket", b"%%MatrixMarket", b"".join(file.chunks()))
    try:
        n_rows, n_columns, n_entries, *_ = mminfo(io.BytesIO(text))
        Header(None, n_rows, n_columns, n_entries).check(file.path, in_memory=True)
        if n_entries > len(text):
            raise ValueError(f"the header promises {n_entries:,} entries, but the file holds fewer")
        return _checked(sparse.coo_array(mmread(io.BytesIO(text))))
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        place = re.match(r"Line (\d+): (.*)", str(error))
        line, cause = (int(place[1]), place[2]) if place else (None, str(error))
        raise InputError(file.path, line, cause) from None


def read_npz(source: Npz) -> Any:
    with zipfile.ZipFile(source.stream) as archive:
        check_size(source.path, None, 0, 0, sum(info.file_size for info in archive.infolist()))
    source.stream.seek(0)
    try:
        matrix = sparse.load_npz(source.stream)
        n_rows, n_columns = matrix.shape
        Header(None, n_rows, n_columns, len(matrix.data)).check(source.path, in_memory=True)
        return _checked(matrix)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, NotImplementedError, MemoryError) as error:
        cause = f"expected counts saved by scipy.sparse.save_npz: {error}"
        raise InputError(source.path, None, re.sub(r" <.*>", "", cause)) from None


def _checked(matrix: Any) -> Any:
    if matrix.dtype.kind not in "buif":
        raise ValueError(f"the values are of type {matrix.dtype}")
    matrix = checked_csr(matrix, "the matrix").astype(np.float64)
    check_non_negative(matrix, "the matrix")
    return matrix


def svmlight_blocks(file: TextFile) -> Iterator[Any]:
    """Columns are the file's own ids, whether those start at 0 or 1. Labels are dropped."""
    for line, chunk in file.numbered_chunks():
        try:
            block = _svmlight(chunk)
        except (ValueError, OverflowError):
            # scikit-learn does not say where, so halve the lines until one is left.
            lines = chunk.splitlines(keepends=True)
            while True:
                half = (len(lines) + 1) // 2
                try:
                    _svmlight(b"".join(lines[:half]))
                except (ValueError, OverflowError) as error:
                    if half == 1:
                        cause = f"expected a label and id:count pairs ({str(error)[:100]})"
                        raise InputError(file.path, line, cause) from None
                    lines = lines[:half]
                else:
                    lines, line = lines[half:], line + half
        yield block


def _svmlight(chunk: bytes) -> Any:
    from sklearn.datasets import load_svmlight_file

    matrix, _ = load_svmlight_file(io.BytesIO(chunk), zero_based=True, multilabel=True)
    if matrix.shape[1] > MAX_WORDS:
        raise ValueError(f"word id {matrix.shape[1] - 1} is past the limit of {MAX_WORDS - 1}")
    if not np.isfinite(matrix.data).all():
        raise ValueError("a count is not finite")
    return csr(matrix.indptr, matrix.indices, matrix.data)
