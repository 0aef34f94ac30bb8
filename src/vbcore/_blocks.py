"""Maps nogil work over blocks of rows on a persistent thread pool.

Block boundaries depend on the data alone and results are combined in block order, so no answer
depends on the number of threads. The caller works too, and returns to Python between blocks,
which keeps Ctrl-C prompt and makes nested and concurrent calls safe.
"""

import contextlib
import functools
import itertools
import numbers
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Block = TypeVar("Block")
Result = TypeVar("Result")

#: Nanoseconds of work in a block: long enough to hide the hand-over, short enough to balance.
BLOCK_NS = 1_000_000
MAX_THREADS = 256


def _reset() -> None:
    """Start afresh. A forked child has none of its parent's threads."""
    global _pool, _blas_lock
    _pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="vbcore")
    _blas_lock = threading.Lock()


_pool: ThreadPoolExecutor
_blas_lock: threading.Lock
_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


def thread_count(n_jobs: int | None) -> int:
    """Threads for ``n_jobs``: None and -1 mean every usable core, -2 all but one, and so on."""
    if n_jobs is None:
        n_jobs = -1
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    if n_jobs > 0:
        return min(int(n_jobs), MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max((cores or 1) + 1 + int(n_jobs), 1), MAX_THREADS)


def row_blocks(n_rows: int, ns_per_row: float) -> list[slice]:
    """Cut rows of equal cost into blocks of about a millisecond."""
    n_blocks = int(min(max(n_rows * ns_per_row // BLOCK_NS, 1), n_rows))
    return [slice(n_rows * i // n_blocks, n_rows * (i + 1) // n_blocks) for i in range(n_blocks)]


def sparse_row_blocks(
    indptr: NDArray[np.integer], ns_per_entry: float, ns_per_row: float = 0.0
) -> list[slice]:
    """Cut the rows of a CSR matrix into blocks of about a millisecond."""
    n_rows = len(indptr) - 1
    n_blocks = int((int(indptr[-1] - indptr[0]) * ns_per_entry + n_rows * ns_per_row) // BLOCK_NS)
    if n_blocks < 2:
        return [slice(0, n_rows)]
    cost = (indptr - indptr[0]) * float(ns_per_entry) + np.arange(n_rows + 1) * ns_per_row
    cuts = np.searchsorted(cost, np.linspace(0, cost[-1], min(n_blocks, n_rows) + 1)[1:-1])
    edges = np.unique([0, *cuts, n_rows]).tolist()
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def map_blocks(
    work: Callable[[Block], Result], blocks: Sequence[Block], n_jobs: int | None
) -> list[Result]:
    """``[work(block) for block in blocks]``, on threads."""
    results: list[Result] = []
    _in_order(work, blocks, n_jobs, results.append)
    return results


def sum_blocks(work: Callable[[Block], Any], blocks: Sequence[Block], n_jobs: int | None) -> Any:
    """Add up ``work(block)`` in block order, holding only a few results at a time.

    A result is a number, an array that may be overwritten, or a tuple of these.
    """
    total = None

    def add(result: Any) -> None:
        nonlocal total
        total = result if total is None else _add(total, result)

    _in_order(work, blocks, n_jobs, add)
    return total


def _add(total: Any, term: Any) -> Any:
    if isinstance(total, tuple):
        return tuple(map(_add, total, term))
    total += term
    return total


def _in_order(
    work: Callable[[Block], Result],
    blocks: Sequence[Block],
    n_jobs: int | None,
    consume: Callable[[Result], None],
) -> None:
    n_threads = min(thread_count(n_jobs), len(blocks))
    if n_threads <= 1:
        for block in blocks:
            consume(work(block))
        return

    tickets = itertools.count()
    lock = threading.Lock()
    waiting: dict[int, Result] = {}
    failures: dict[int, Exception] = {}
    n_consumed = 0
    stop = False

    def drain() -> None:
        nonlocal n_consumed, stop
        while not stop and (index := next(tickets)) < len(blocks):
            try:
                result = work(blocks[index])
            except Exception as error:
                failures[index], stop = error, True
                return
            with lock:
                waiting[index] = result
                while n_consumed in waiting:
                    consume(waiting.pop(n_consumed))
                    n_consumed += 1

    helpers: list[Future[None]] = []
    try:
        helpers.extend(_submitted(drain, n_threads - 1))
        drain()
    finally:
        stop = True
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    if failures:
        # The first block's error, as one thread would have raised.
        raise failures[min(failures)]


def _submitted(task: Callable[[], None], n_times: int) -> Iterator[Future[None]]:
    try:
        for _ in range(n_times):
            yield _pool.submit(task)
    except RuntimeError as error:
        # Pools close when the main thread ends. A thread that outlives it works alone.
        if "shutdown" not in str(error):
            raise


@functools.cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


_blas_users = 0
_blas_threads: list[tuple[Any, int]] = []


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, whose sums come in a fixed order. Calls may nest and overlap."""
    global _blas_users, _blas_threads
    with _blas_lock:
        if _blas_users == 0:
            # threadpoolctl's own limiter would cost a small fit a tenth of its time.
            counts = ((library, library.num_threads) for library in _blas_libraries())
            _blas_threads = [(library, count) for library, count in counts if count != 1]
            for library, _ in _blas_threads:
                library.set_num_threads(1)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                for library, count in _blas_threads:
                    library.set_num_threads(count)
