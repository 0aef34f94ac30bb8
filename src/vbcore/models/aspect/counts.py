"""A checked matrix of counts, handed to the kernels a bounded piece at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vbcore import _kernels
from vbcore._blocks import BLOCK_NS, row_blocks, sparse_row_blocks
from vbcore._validation import check_non_negative

Array = NDArray[Any]

#: Past this, float32 could overflow or lose a prior.
MOST_TOKENS = 1e12
#: Floats in the widest vector. Rows of topics are padded to a multiple of it.
LANES = 8


class Rows(NamedTuple):
    """Some documents, in the types that the kernels take."""

    indptr: NDArray[np.int64]
    words: NDArray[np.intc]
    counts: NDArray[np.float64]

    @property
    def n_documents(self) -> int:
        return len(self.indptr) - 1

    def lengths(self) -> Array:
        """The tokens in each document."""
        lengths = np.zeros(self.n_documents)
        used = np.flatnonzero(np.diff(self.indptr))
        lengths[used] = np.add.reduceat(self.counts, self.indptr[used])
        return lengths


def as_counts(X: Any) -> Any:
    """A dense array or a well-formed CSR array as CSR, once its values are known to be counts."""
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold counts, not values of type {X.dtype}.")
    if X.shape[1] > np.iinfo(np.intc).max:
        raise ValueError(f"X has {X.shape[1]:,} columns; the limit is 2,147,483,647.")
    matrix = X if sparse.issparse(X) else _compressed(X)
    check_non_negative(matrix, "X")
    if not matrix.data.all():
        # Stored zeros would change the order of a sweep, and so the topics.
        matrix = matrix.astype(np.result_type(matrix.dtype, np.float32), copy=True)
        matrix.eliminate_zeros()
    with np.errstate(over="ignore"):
        total = matrix.data.sum(dtype=np.float64)
    if total > MOST_TOKENS:
        raise ValueError(f"The counts of X add up to {total:.3g}; the limit is {MOST_TOKENS:g}.")
    return matrix


def _compressed(dense: Array) -> Any:
    """A block at a time: SciPy's conversion holds several copies, and refuses some dtypes."""
    blocks = row_blocks(len(dense), dense.shape[1])
    indptr = np.zeros(len(dense) + 1, np.int64)
    np.cumsum(np.concatenate([(dense[block] != 0).sum(axis=1) for block in blocks]), out=indptr[1:])
    indptr = indptr.astype(np.intc if indptr[-1] < 2**31 else np.int64)
    words = np.empty(indptr[-1], indptr.dtype)
    counts = np.empty(indptr[-1], np.result_type(dense.dtype, np.float32))
    for block in blocks:
        entries = slice(indptr[block.start], indptr[block.stop])
        rows, words[entries] = np.divmod(np.flatnonzero(dense[block] != 0), dense.shape[1])
        counts[entries] = dense[block][rows, words[entries]]
    return sparse.csr_array((counts, words, indptr), dense.shape)


def take_rows(matrix: Any, rows: slice = slice(None)) -> Rows:
    """A run of rows, of a CSR array or of `Rows`. It is copied only if its types differ."""
    indptr, words, counts = (
        matrix if isinstance(matrix, Rows) else (matrix.indptr, matrix.indices, matrix.data)
    )
    start, stop, _ = rows.indices(len(indptr) - 1)
    entries = slice(indptr[start], indptr[stop])
    return Rows(
        np.subtract(indptr[start : stop + 1], indptr[start], dtype=np.int64),
        words[entries].astype(np.intc, copy=False),
        counts[entries].astype(np.float64, copy=False),
    )


def pieces(matrix: Any, per_entry: float, per_row: float, budget: float) -> list[slice]:
    """Runs of rows that cost about ``budget`` each, at the given costs an entry and a row."""
    # A block may be up to twice BLOCK_NS.
    scale = 2 * BLOCK_NS / budget
    return sparse_row_blocks(matrix.indptr, per_entry * scale, per_row * scale)


def in_pieces(matrix: Any) -> Iterator[Rows]:
    """All the rows, a few megabytes at a time."""
    return (take_rows(matrix, piece) for piece in pieces(matrix, 20, 20, 2**24))


def word_totals(matrix: Any) -> Array:
    """The tokens of each word."""
    totals = np.zeros(matrix.shape[1])
    for rows in in_pieces(matrix):
        totals += np.bincount(rows.words, rows.counts, len(totals))
    return totals


def count_empty(matrix: Any) -> int:
    return sum(int(np.count_nonzero(rows.lengths() == 0)) for rows in in_pieces(matrix))


def stride_for(n_topics: int) -> int:
    return -(-n_topics // LANES) * LANES


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    return _kernels.collapsed.aligned_zeros(shape, dtype)


def padded(values: Array, dtype: Any = np.float32) -> Array:
    """A copy whose last axis is filled out with zeros to whole vectors."""
    n_topics = values.shape[-1]
    result = aligned_zeros((*values.shape[:-1], stride_for(n_topics)), dtype)
    result[..., :n_topics] = values
    return result
