"""What the comparisons share: a clock, the data folder and a table printer."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from threadpoolctl import threadpool_limits

Result = TypeVar("Result")


def timed(call: Callable[[], Result], budget: float = 1.5) -> tuple[float, Result]:
    """The best wall time of ``call``, repeated for ``budget`` seconds, and its result.

    BLAS and OpenMP are held to one thread. A call longer than the budget runs once.
    """
    times: list[float] = []
    with threadpool_limits(1):
        while sum(times) < budget:
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
    return min(times), result


def data_dir() -> Path:
    if not os.environ.get("VBCORE_DATA"):
        sys.exit("Set VBCORE_DATA to the folder of public data sets; see docs/benchmarks.md.")
    return Path(os.environ["VBCORE_DATA"])


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def print_header(*names: str) -> None:
    """Start a Markdown table."""
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
