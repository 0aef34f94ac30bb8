"""Turns a table's cells into numbers, whichever way the decimal mark and thousands are written."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vbcore.io.errors import InputError, quoted

_MISSING = {
    "",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "none",
    ".",
    "-",
    "\u2013",
    "\u2014",
    "?",
}
_SPACES = " '\u2019\xa0\u202f\u2009"
_CURRENCIES = "$€£¥"
# Full-width forms and the minus sign.
_TO_ASCII = {**{code + 0xFEE0: code for code in range(33, 127)}, 0x2212: ord("-")}
_TRUTH = {"true": 1.0, "false": 0.0}


def _pattern(point: str, group: str) -> re.Pattern[str]:
    point, group = re.escape(point), f"[{group}{_SPACES}]"
    # Indian numbers group by twos, above the last three digits.
    whole = (
        rf"[0-9]++|[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{3}})+|(?:,[0-9]{{2}})+{group}[0-9]{{3}})"
    )
    return re.compile(rf"(?:(?:{whole})(?:{point}[0-9]*+)?|{point}[0-9]++)(?:[eE][-+]?[0-9]++)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans("", "", "," + _SPACES),
    ",": str.maketrans(",", ".", "." + _SPACES),
}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def to_number(cell: str, decimal: str) -> float | None:
    """The value of a cell under one decimal mark, or None."""
    text = cell.strip() if cell.isascii() else cell.strip().translate(_TO_ASCII)
    sign = 1.0
    if text.endswith("-"):  # as accounting systems write it
        text = "-" + text[:-1]
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = "-" + text[1:-1].strip()
    text = text.strip(_CURRENCIES + _SPACES)
    if text.startswith(("-", "+")):
        sign, text = float(text[0] + "1"), text[1:].lstrip(_CURRENCIES)
    divisor = 1.0
    if text.endswith("%"):
        divisor, text = 100.0, text[:-1].rstrip()
    if _PATTERNS[decimal].fullmatch(text):
        return sign * float(text.translate(_TO_PLAIN[decimal])) / divisor
    if text.lower() in ("inf", "infinity"):
        return sign * np.inf
    return _TRUTH.get(cell.strip().lower())


def is_number(cell: str) -> bool:
    return (cell.isascii() and cell.isdecimal()) or any(
        to_number(cell, mark) is not None for mark in ".,"
    )


class NumberReader:
    """Reads blocks of cells under one decimal mark, which the first telling cell settles."""

    def __init__(self, path: object, names: Sequence[str], delimiter: str, decimal: str | None):
        if decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
        self.path, self.names, self.decimal = path, names, decimal
        # Where commas are decimal marks, spreadsheets part cells by semicolons.
        self._point_is_usual = delimiter != ";"

    def read(self, lines: list[int], cells: list[str]) -> NDArray[np.float64]:
        """The values of whole rows of cells, with NaN for the missing."""
        joined = "\n".join(cells)
        if self.decimal is None and ("," in joined or "." in joined):
            self._settle_decimal(lines, cells, has_comma="," in joined)
        values = self._read_plain(joined, cells)
        if values is None:
            known = {cell: self._value(cell) for cell in set(cells)}
            if None in known.values():
                index = next(i for i, cell in enumerate(cells) if known[cell] is None)
                cause = "is not a number"
                if self.decimal and is_number(cells[index]):
                    cause += f" with the decimal mark {self.decimal!r} of the other cells"
                raise self._error(lines, cells, index, cause)
            values = np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))
        return values.reshape(len(lines), len(self.names))

    def _error(self, lines: list[int], cells: list[str], index: int, cause: str) -> InputError:
        row, column = divmod(index, len(self.names))
        cause = f"{quoted(cells[index])} in column {quoted(self.names[column])} {cause}"
        return InputError(self.path, lines[row], cause)

    def _read_plain(self, joined: str, cells: list[str]) -> NDArray[np.float64] | None:
        """The quick way, for cells that Python's float reads as a spreadsheet would."""
        if "_" in joined or not joined.isascii():
            return None
        if self.decimal == ",":
            if "." in joined or joined.count("\n") != len(cells) - 1:
                return None
            cells = joined.replace(",", ".").split("\n")
        for plain in (cells, ("nan" if cell in ("", "NA") else cell for cell in cells)):
            try:
                return np.fromiter(map(float, plain), np.float64, len(cells))
            except ValueError:
                continue
        return None

    def _value(self, cell: str) -> float | None:
        return np.nan if is_missing(cell) else to_number(cell, self.decimal or ".")

    def _settle_decimal(self, lines: list[int], cells: list[str], has_comma: bool) -> None:
        doubtful = None
        for index, cell in enumerate(cells):
            if "," in cell or "." in cell:
                marks = [mark for mark in ".," if to_number(cell, mark) is not None]
                if len(marks) == 1:
                    self.decimal = marks[0]
                    return
                if marks and doubtful is None:
                    doubtful = index
        if doubtful is None:
            return
        if has_comma or not self._point_is_usual:
            cause = "could hold a decimal mark or a thousands separator; name the decimal mark"
            raise self._error(lines, cells, doubtful, cause)
        self.decimal = "."
