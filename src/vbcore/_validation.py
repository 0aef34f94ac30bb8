"""Checks of user input that every model shares. Kernels trust what has passed through here."""

import math
import numbers
import os
from collections.abc import Collection
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def check_choice(value: object, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_integer(value: Any, name: str, *, low: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}, not {value!r}.")
    return int(value)


def check_number(value: Any, name: str, *, low: float = 0.0, high: float = math.inf) -> float:
    """A finite number from ``low`` to ``high``, both included."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be a finite number {span}, not {value!r}.")
    return float(value)


def check_non_negative(values: Any, name: str) -> None:
    """Refuse NaN, infinite and negative entries of an array or CSR matrix, naming the first."""
    stored = values if isinstance(values, np.ndarray) else values.data
    if stored.size == 0 or (stored.min() >= 0 and stored.max() < np.inf):
        return
    index = int(np.argmin((stored >= 0) & (stored < np.inf)))
    if stored is values:
        position = tuple(map(int, np.unravel_index(index, values.shape)))
    else:
        position = (int(np.searchsorted(values.indptr, index, "right")) - 1, values.indices[index])
    value = stored.flat[index]
    kind = "NaN" if np.isnan(value) else "Infinite" if np.isinf(value) else "Negative"
    place = (
        f"row {position[0]}, column {position[1]}"
        if len(position) == 2
        else f"index {', '.join(map(str, position))}"
    )
    raise ValueError(f"{kind} values in data: {name} holds {value} at {place}.")


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> NDArray[np.float64]:
    """One finite, non-negative weight a row, not all zero. None means 1 for every row."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.asarray(sample_weight, dtype=np.float64, order="C")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows.")
    check_non_negative(weights, "sample_weight")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; one weight must be non-zero.")
    return weights


def checked_csr(matrix: Any, name: str) -> Any:
    """A sparse matrix as a CSR array with contiguous parts, sorted indices and no duplicates.

    SciPy's own conversions trust the indices and crash on bad ones, so those are checked first.
    The result shares memory with the input where it can; the input is never changed.
    """
    from scipy import sparse

    if matrix.ndim != 2:
        raise ValueError(f"{name} must have 2 dimensions, not {matrix.ndim}.")
    try:
        if matrix.format in ("csr", "csc", "bsr"):
            _check_compressed(matrix)
        elif matrix.format == "coo":
            matrix = sparse.coo_array((matrix.data, matrix.coords), shape=matrix.shape)
            summed = matrix.tocsr()
            if summed.nnz < matrix.nnz and (dtype := _summable(matrix.dtype)) != matrix.dtype:
                matrix.data = matrix.data.astype(dtype)
            else:
                matrix = summed
        elif matrix.format == "dia":
            matrix = sparse.dia_array((matrix.data, matrix.offsets), shape=matrix.shape)
        elif matrix.format == "lil":
            _check_lists(matrix)
        if matrix.format != "csr":
            matrix = matrix.tocsr()
            _check_compressed(matrix)
        parts = map(np.ascontiguousarray, (matrix.data, matrix.indices, matrix.indptr))
        # A new object, because the input's cached "sorted" flag may be stale.
        result = sparse.csr_array(tuple(parts), shape=matrix.shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}") from None
    if not result.has_canonical_format:
        result = result.astype(_summable(result.dtype), copy=True)
        result.sum_duplicates()
    return result


def _summable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Narrow integers would wrap round as their duplicates add up. True twice is still true."""
    return dtype if dtype.kind == "b" else np.result_type(dtype, np.float32)


def _check_lists(matrix: Any) -> None:
    if not len(matrix.rows) == len(matrix.data) == matrix.shape[0]:
        raise ValueError(f"rows and data must each hold {matrix.shape[0]} lists.")
    for row, (columns, values) in enumerate(zip(matrix.rows, matrix.data, strict=True)):
        if len(columns) != len(values):
            raise ValueError(f"row {row} has {len(columns)} indices and {len(values)} values.")


def _check_compressed(matrix: Any) -> None:
    indptr, indices, data = matrix.indptr, matrix.indices, matrix.data
    if not all(isinstance(part, np.ndarray) for part in (indptr, indices, data)):
        raise ValueError("indptr, indices and data must be arrays.")
    if data.ndim != (3 if matrix.format == "bsr" else 1) or any(
        side == 0 or size % side for size, side in zip(matrix.shape, data.shape[1:], strict=False)
    ):
        raise ValueError(f"data of shape {data.shape} does not fit the format and the shape.")
    n_major, n_minor = np.floor_divide(matrix.shape, getattr(matrix, "blocksize", 1))
    if matrix.format == "csc":
        n_major, n_minor = n_minor, n_major
    if any(part.dtype.kind != "i" or part.ndim != 1 for part in (indptr, indices)):
        raise ValueError("indptr and indices must be vectors of signed integers.")
    if len(indptr) != n_major + 1:
        raise ValueError(f"indptr has {len(indptr)} entries, but its shape needs {n_major + 1}.")
    if indptr[0] != 0 or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("indptr must start at 0 and never fall.")
    if not indptr[-1] <= len(indices) == len(matrix.data):
        raise ValueError(
            f"indptr promises {indptr[-1]} entries, "
            f"but there are {len(indices)} indices and {len(matrix.data)} values."
        )
    used = indices[: indptr[-1]]
    if used.size and (used.min() < 0 or used.max() >= n_minor):
        entry = int(np.argmax((used < 0) | (used >= n_minor)))
        line = "column" if matrix.format == "csc" else "row"
        raise ValueError(
            f"{line} {np.searchsorted(indptr, entry, 'right') - 1} holds index {used[entry]}, "
            f"outside 0 to {n_minor - 1}."
        )


def is_corpus(value: Any) -> bool:
    """Whether this is an `io.Corpus`, which the layers below the readers cannot import."""
    return is_dataclass(value) and hasattr(value, "counts") and hasattr(value, "vocabulary")


def check_memory(n_bytes: float, purpose: str) -> None:
    """Refuse a job that memory cannot hold, before the system kills the process for it."""
    if n_bytes > 2**26 and n_bytes > (limit := _memory_limit()):
        raise MemoryError(
            f"{purpose} needs {n_bytes / 2**30:,.1f} GiB of memory, "
            f"but this machine has {limit / 2**30:,.1f} GiB."
        )


def _memory_limit() -> float:
    """Physical memory, or the container's share of it."""
    limit = math.inf
    if hasattr(os, "sysconf"):
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdigit():
        limit = min(limit, int(text))
    return limit
