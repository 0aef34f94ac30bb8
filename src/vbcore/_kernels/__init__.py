"""The compiled kernels, in the variant that suits this processor.

``_kernels.special`` is the module built from ``special.pyx`` for the active instruction set.
Look a kernel up at each call, so that :func:`use` reaches every caller. Kernels trust their
arguments: validate first.
"""

import importlib
import os
from types import ModuleType

from vbcore._kernels._cpu import runs_x86_64_v3

#: The instruction sets that this machine runs, fastest last.
AVAILABLE = ("baseline", "x86-64-v3") if runs_x86_64_v3() else ("baseline",)

_active = AVAILABLE[-1]
_loaded: set[str] = set()


def active() -> str:
    """Name the instruction set in use."""
    return _active


def use(isa: str) -> None:
    """Switch every kernel to another instruction set. No fit may be running."""
    global _active
    if isa not in AVAILABLE:
        raise ValueError(
            f"VBCORE_ISA is {isa!r}, but this machine runs only: {', '.join(AVAILABLE)}."
        )
    _active = isa
    while _loaded:
        del globals()[_loaded.pop()]


def __getattr__(name: str) -> ModuleType:
    variant = f"{__name__}.{name}_{_active.replace('-', '_')}"
    try:
        module = importlib.import_module(variant)
    except ModuleNotFoundError as error:
        if error.name != variant:
            raise
        raise AttributeError(f"There is no kernel named {name!r}.") from None
    globals()[name] = module
    _loaded.add(name)
    return module


use(os.environ.get("VBCORE_ISA") or _active)
