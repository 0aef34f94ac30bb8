"""Turns the text of a flag into its value, or says what the flag takes."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable

MAX_COMPONENTS = 10_000
#: A range that holds more sizes than this is sampled, since each costs a fit.
MOST_SIZES = 12
FAMILIES = ("gaussian", "bernoulli", "categorical", "multinomial", "poisson", "exponential")


def whole(low: int, high: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and len(text) < 20 and low <= int(text) <= high):
            raise ArgumentTypeError(f"expected a whole number from {low} to {high:,}, not {text!r}")
        return int(text)

    return parse


def number(high: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and 0 <= value <= high):
            span = "of at least 0" if high == math.inf else f"from 0 to {high:g}"
            raise ArgumentTypeError(f"expected a number {span}, not {text!r}")
        return value

    return parse


def number_or_auto(text: str) -> float | str:
    return text if text == "auto" else number()(text)


def numbers(text: str) -> float | list[float]:
    values = list(map(number(), text.split(",")))
    return values if len(values) > 1 else values[0]


def names(text: str) -> list[str]:
    if not (found := [name.strip() for name in text.split(",") if name.strip()]):
        raise ArgumentTypeError("expected names with commas between them")
    return found


def sizes(text: str) -> list[int] | None:
    """The numbers of components to try, in order. None means that the data are to choose."""
    if text == "auto":
        return None
    try:
        values = list(map(whole(1, MAX_COMPONENTS), text.split(":" if ":" in text else ",")))
    except ArgumentTypeError:
        raise ArgumentTypeError(
            f"expected a number from 1 to {MAX_COMPONENTS:,}, a range such as 5:50, "
            f"a list such as 5,10,20, or auto, not {text!r}"
        ) from None
    if ":" not in text:
        return sorted(set(values))
    low, high, *step = values
    if low > high or len(step) > 1:
        raise ArgumentTypeError(f"expected LOW:HIGH or LOW:HIGH:STEP, not {text!r}")
    if step or high - low < MOST_SIZES:
        return list(range(low, high + 1, *step))
    tried = [low]
    for n_left in range(MOST_SIZES - 1, 0, -1):
        tried.append(max(round(tried[-1] * (high / tried[-1]) ** (1 / n_left)), tried[-1] + 1))
    return tried


def family(text: str) -> tuple[list[str], str]:
    """The columns, if any are named, and their family."""
    columns, _, name = text.rpartition("=")
    if name not in FAMILIES:
        raise ArgumentTypeError(f"the family must be one of {', '.join(FAMILIES)}, not {name!r}")
    return names(columns) if columns else [], name


def delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise ArgumentTypeError(f"expected one character, tab or space, not {text!r}")
    return character
