"""What this installation runs on."""

import platform
from importlib.metadata import version

from vbcore import _blocks, _kernels


def show_config() -> None:
    """Print the instruction set of the kernels in use, the default thread count and versions."""
    facts = {
        "vbcore": version("vbcore"),
        "kernels": _kernels.active(),
        "available": ", ".join(_kernels.AVAILABLE),
        "threads": _blocks.thread_count(None),
        "machine": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    } | {name: version(name) for name in ("numpy", "scipy", "scikit-learn")}
    for name, value in facts.items():
        print(f"{name + ':':<14}{value}")
