"""Reads likelihoods and counts, in any of their forms, as one batch of problems."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from vbcore._blocks import map_blocks, row_blocks, sparse_row_blocks
from vbcore._validation import check_memory, check_non_negative, checked_csr
from vbcore.families.dirichlet import LARGEST, SMALLEST

Array = NDArray[np.float64]

#: Beyond this, float64 cannot add one observation to another.
LARGEST_COUNT = 1e15
#: The columns of a kernel's summary.
VALUE, N_ITER, CONVERGED, EXTRA = range(4)


@dataclass(eq=False)
class Problems:
    """What the kernels read; ``_kernels/weights/problem.pxd`` describes the layout."""

    #: Every row of L: a C-ordered array, or CSR until `dense` is called.
    table: Any
    log: bool
    is_batch: bool
    size: int
    #: The most rows in any problem.
    n_rows: int
    counts: Array | None = None
    indptr: NDArray[np.int64] | None = None
    indices: NDArray[np.int64] | None = None

    @property
    def n_components(self) -> int:
        return self.table.shape[1]

    @property
    def stays_sparse(self) -> bool:
        """Whether this is one problem so large and sparse that filling it in would be waste."""
        if self.is_batch or isinstance(self.table, np.ndarray):
            return False
        n_rows, K = self.table.shape
        return K > 10 and n_rows * K > max(2**18, 10 * self.table.nnz)

    def dense(self) -> "Problems":
        if isinstance(self.table, np.ndarray):
            return self
        check_memory(16.0 * self.table.shape[0] * self.n_components, "A dense copy of L")
        return replace(self, table=self.table.toarray())

    def rows(self, index: int) -> tuple[NDArray[np.int64], Array]:
        """The rows of the table that a problem counts, and their counts."""
        if self.indptr is None:
            entries = np.arange(index * self.n_rows, (index + 1) * self.n_rows)
        else:
            entries = np.arange(*self.indptr[index : index + 2])
        counts: Array = np.ones(len(entries)) if self.counts is None else self.counts[entries]
        rows = entries if self.indices is None else self.indices[entries]
        return rows[counts > 0], counts[counts > 0]

    def totals(self) -> Array:
        """The sum of each problem's counts."""
        if self.counts is None:
            return np.full(self.size, float(self.n_rows))
        if self.indptr is None:
            return self.counts.reshape(self.size, self.n_rows).sum(axis=1)
        owners = np.repeat(np.arange(self.size), np.diff(self.indptr))
        return np.bincount(owners, self.counts, self.size).astype(np.float64)

    def rescaled(self, index: int) -> tuple[Any, Array, float]:
        """A problem's rows with maximum 1, their counts, and the log likelihood taken out."""
        rows, counts = self.rows(index)
        table = self.table[rows]
        is_dense = isinstance(table, np.ndarray)
        peaks = table.max(axis=1) if is_dense else table.max(axis=1).toarray().ravel()
        with np.errstate(all="ignore"):
            log_peaks = peaks if self.log else np.log(peaks)
        if not np.isfinite(log_peaks).all() or (is_dense and not self.log and (table < 0).any()):
            self.refuse(index)
        if is_dense:
            table = np.exp(table - peaks[:, None]) if self.log else table / peaks[:, None]
        else:
            table.data /= np.repeat(peaks, np.diff(table.indptr))
            table.eliminate_zeros()
        return table, counts, float((counts * log_peaks).sum())

    def blocks(self, ns_per_entry: float, ns_per_problem: float) -> list[slice]:
        """Cut the batch into blocks, given the cost of one entry of L and of one problem."""
        ns_per_row = ns_per_entry * self.n_components
        if self.indptr is not None and self.size:
            return sparse_row_blocks(self.indptr, ns_per_row, ns_per_problem)
        return row_blocks(self.size, self.n_rows * ns_per_row + ns_per_problem)

    def outputs(self) -> tuple[Array, Array]:
        """Room for a summary and a vector of K numbers for each problem."""
        check_memory(8.0 * self.size * self.n_components, "The result for this batch")
        return np.empty((self.size, 4)), np.empty((self.size, self.n_components))

    def solve(
        self, kernel: Callable[..., None], blocks: list[slice], n_jobs: int | None, *arguments: Any
    ) -> tuple[Array, Array]:
        """Run a kernel over the whole batch, and return its two outputs."""
        outputs = self.outputs()
        map_blocks(lambda b: kernel(self, b.start, b.stop, *outputs, *arguments), blocks, n_jobs)
        return outputs

    def refuse(self, index: int) -> NoReturn:
        """Raise the error that names what is wrong with a problem."""
        rows, _ = self.rows(index)
        first = 0 if self.indices is not None else index * self.n_rows
        name = f"L of problem {index}" if self.is_batch else "L"
        if self.counts is None:  # otherwise `read_problems` has looked
            _check_entries(self.table[first : first + self.n_rows], self.log, name)
        possible = (self.table[rows] > (-np.inf if self.log else 0)).sum(axis=1) > 0
        if possible.all():
            raise ValueError(f"{name} holds log likelihoods too large to add up.")
        raise ValueError(
            f"Row {rows[np.argmin(possible)] - first} of {name} is all "
            f"{'-inf' if self.log else 'zero'}: no component can give that observation. "
            "If the likelihoods underflowed, pass their logarithms with log=True."
        )

    def unpack(self, values: NDArray[Any]) -> Any:
        """One entry a problem for a batch; otherwise that entry alone."""
        if self.is_batch:
            return np.ascontiguousarray(values)
        return values[0] if values.ndim > 1 else values.item()

    def progress(self, summary: Array) -> tuple[Any, Any]:
        """``n_iter`` and ``converged`` for the result."""
        n_iter, converged = summary[:, N_ITER].astype(np.int64), summary[:, CONVERGED] > 0
        return self.unpack(n_iter), self.unpack(converged)

    def stopped_early(self, summary: Array, label: str) -> tuple[str, int] | None:
        """What to tell `warn_unconverged` of the first problem that stopped early, if one did."""
        if not (n_early := self.size - np.count_nonzero(summary[:, CONVERGED])):
            return None
        first = int(summary[:, CONVERGED].argmin())
        if self.is_batch:
            label += f", on problem {first} and {n_early - 1} more,"
        return label, int(summary[first, N_ITER])


def read_problems(L: Any, sample_weight: Any, log: bool) -> Problems:
    """Check shapes and counts. Without counts, a kernel checks each row of L as it reads it."""
    if sparse.issparse(L):
        if log:
            raise ValueError("log=True needs a dense L: an absent entry would mean likelihood 1.")
        L = _real(checked_csr(L, "L"), "L")
        check_non_negative(L, "L")
    else:
        L = _real(np.asarray(L), "L")
    if L.ndim not in (2, 3) or L.shape[-1] == 0:
        raise ValueError(
            "L must have shape (observations, components), or (problems, observations, "
            f"components), with at least one component. Its shape is {L.shape}."
        )
    n_rows, is_stack = L.shape[-2], L.ndim == 3
    table = L.reshape(-1, L.shape[-1]) if is_stack else L
    problems = Problems(table, bool(log), is_stack, len(L) if is_stack else 1, n_rows)
    if sample_weight is None:
        return problems

    if sparse.issparse(sample_weight) and (is_stack or sample_weight.ndim == 1):
        sample_weight = sample_weight.toarray()
    if sparse.issparse(sample_weight):
        counts = _real(checked_csr(sample_weight, "sample_weight"), "sample_weight")
    else:
        counts = _real(np.asarray(sample_weight), "sample_weight")
    size = counts.shape[0] if counts.ndim == 2 and not is_stack else problems.size
    if counts.shape not in ((n_rows,), (size, n_rows)):
        raise ValueError(
            f"sample_weight has shape {counts.shape}, but L has shape {L.shape}: expected "
            f"({n_rows},) or ({size if is_stack else 'problems'}, {n_rows})."
        )
    _check_counts(counts)
    if isinstance(L, np.ndarray):
        _check_entries(L, log, "L")
    if counts.ndim == 1 or is_stack:
        return replace(problems, counts=np.broadcast_to(counts, (size, n_rows)).ravel())
    counts = sparse.csr_array(counts)
    indptr, indices = counts.indptr.astype(np.int64), counts.indices.astype(np.int64)
    longest = int(np.diff(indptr).max(initial=0))
    return Problems(table, bool(log), True, size, longest, counts.data, indptr, indices)


def read_alpha(alpha: ArrayLike, n_components: int) -> Array:
    """The prior's K parameters, from one number or K."""
    given = _real(np.asarray(alpha), "alpha")
    if given.shape not in ((), (n_components,)):
        raise ValueError(f"alpha has shape {given.shape}, but L has {n_components} components.")
    for value in given.flat:
        if not SMALLEST <= value <= LARGEST:
            raise ValueError(
                f"alpha must be positive, from {SMALLEST:g} to {LARGEST:g}, but it holds {value}."
            )
    return np.full(n_components, given)


def _real(values: Any, name: str) -> Any:
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    if isinstance(values, np.ndarray):
        return values.astype(np.float64, order="C", copy=False)
    return values.astype(np.float64, copy=False)


def _check_counts(counts: Any) -> None:
    check_non_negative(counts, "sample_weight")
    if counts.size and counts.max() > LARGEST_COUNT:
        raise ValueError(f"sample_weight holds {counts.max():g}; the limit is {LARGEST_COUNT:g}.")


def _check_entries(L: Any, log: bool, name: str) -> None:
    if L.ndim == 3:
        legal = np.less(L, np.inf) & (log or L >= 0)
        if not legal.all():
            index = int(np.argmin(legal.all(axis=(1, 2))))
            _check_entries(L[index], log, f"{name} of problem {index}")
    else:
        check_non_negative(np.maximum(L, 0) if log else L, name)
