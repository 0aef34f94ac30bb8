"""Sets up a process that the command owns. Most of a typical run would otherwise be imports."""

import contextlib
import gc
import importlib
import importlib.util
import os
import signal
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

#: The libraries import these as they load, though the commands seldom use them.
_SELDOM_USED = ("numpy.f2py", "numpy.testing", "numpy.polynomial", "scipy.optimize", "scipy.stats")


@contextlib.contextmanager
def owning_process() -> Iterator[None]:
    """Take over signals and streams for good, and make the imports inside the block quick."""
    # As an exception, termination removes unfinished output on its way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    # The fits run their own threads, with BLAS on one, so its pool would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    for name in _SELDOM_USED:
        _put_off(name)
    # scikit-learn loads pandas if it can, and a command never makes a DataFrame.
    hides_pandas = sys.modules.setdefault("pandas", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hides_pandas:
            del sys.modules["pandas"]
        gc.freeze()
        gc.enable()


def _put_off(name: str) -> None:
    """Leave a stand-in that imports the module at its first use.

    `importlib.util.LazyLoader` will not do: an ``import`` statement is enough to set it off.
    """
    spec = importlib.util.find_spec(name)
    if spec is None or name in sys.modules:
        return
    stand_in = ModuleType(name)

    def load(attribute: str) -> Any:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
        return getattr(importlib.import_module(name), attribute)

    vars(stand_in).update(__getattr__=load, __spec__=spec, __file__=spec.origin)
    sys.modules[name] = stand_in
    package, _, leaf = name.rpartition(".")
    setattr(sys.modules[package], leaf, stand_in)
