"""The axes, colours and lettering that the figures share."""

import importlib
from collections.abc import Sequence
from typing import Any

#: Users' words are not TeX, whatever dollar signs they hold.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def optional_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package = name.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ModuleNotFoundError(f"This needs {package}: pip install {package}") from None


def new_figure(**options: Any) -> Any:
    pyplot = optional_module("matplotlib.pyplot")
    return pyplot.figure(layout="constrained", **options)


def given_or_new(ax: Any) -> Any:
    if ax is None:
        ax = new_figure().subplots()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def whole_ticks(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def colours(n: int) -> list[Any]:
    """The style's own colours if it has enough, and otherwise as many others."""
    import matplotlib

    if n <= len(matplotlib.rcParams["axes.prop_cycle"]):
        return [f"C{k}" for k in range(n)]
    return [matplotlib.colormaps["turbo"](0.05 + 0.9 * k / n) for k in range(n)]


def add_legend(ax: Any, handles: Sequence[Any] | None = None, **options: Any) -> None:
    for text in ax.legend(handles=handles, fontsize="small", **options).get_texts():
        text.set(**PLAIN_TEXT)
