"""Tells a table's titles, header, units and totals from its data, going by the first rows."""

import collections
import itertools
import re

from vbcore.io.columns import bare, is_known_name
from vbcore.io.numbers import is_missing, is_number

MAX_TITLE_ROWS = 20
_TOTALS = {"total", "totals", "grandtotal", "sum", "summe", "gesamt", "totale", "totaal", "somme"}

#: The line on which a row starts, and its cells.
Row = tuple[int, list[str]]


def count_titles(start: list[Row]) -> int:
    """The number of rows above the header, or above the data if there is no header."""
    rows = [cells for _, cells in start]
    filled = [sum(map(bool, map(str.strip, cells))) for cells in rows]
    widest = max(filled)
    usual = collections.Counter(map(len, rows[::-1])).most_common(1)[0][0]
    for i, (line, cells) in enumerate(start[: min(MAX_TITLE_ROWS + 1, len(start) - 1)]):
        if all(is_number(cell) or is_missing(cell) for cell in cells) and len(cells) == usual:
            return i
        if widest == 1:
            is_title = _is_above_lone_header(cells[0], [row[0] for row in rows[i + 1 : i + 4]])
        elif filled[i] > 1 and any(map(is_known_name, cells)):
            is_title = False
        elif len(cells) < usual - 1 or (len(cells) == 1 and filled[i + 1] > 0):
            is_title = True
        else:
            # As wide as the table, so it is a title only if a header follows or a gap parts it.
            stands_apart = start[i + 1][0] > line + 1 + "".join(cells).count("\n")
            is_sparse = len(set(filter(None, cells))) + (not cells[0]) < widest
            is_title = (is_sparse or cells[0].startswith("#")) and (
                (stands_apart and filled[i] == 1)
                or (filled[i] == filled[i + 1] == 1 and not is_number(rows[i + 1][0]))
                or _heads_better(rows[i + 1], rows[i + 2 :], filled[i] == 1)
            )
        if not is_title:
            return i
    return len(start) - 1 if widest > 1 and len(start) <= MAX_TITLE_ROWS else 0


def _is_above_lone_header(cell: str, later: list[str]) -> bool:
    if is_known_name(cell):
        return False
    if any(bare(name) == "text" for name in later):
        return True
    return is_number(later[-1]) and not (is_number(later[0]) or is_missing(later[0]))


def _heads_better(row: list[str], below: list[list[str]], is_under_one_cell: bool) -> bool:
    if any(map(is_known_name, row)):
        return True
    if is_under_one_cell:
        return sum(map(is_number, row)) == 0 or is_header(row, below)
    return not any(map(is_number, row)) and _count_named(row, below) > 0


def _columns(top: list[str], below: list[list[str]]) -> list[tuple[str, list[str], bool]]:
    """Some columns: the top cell, the filled cells below it, and whether those are numbers."""
    columns = []
    for i, cell in enumerate(top[:200]):
        column = [row[i] for row in below[:20] if i < len(row) and not is_missing(row[i])]
        columns.append((cell, column, 2 * sum(map(is_number, column)) > len(column)))
    return columns


def _count_named(top: list[str], below: list[list[str]]) -> int:
    """The number of columns of numbers that have a word on top."""
    return sum(
        numeric and not (is_number(cell) or is_missing(cell))
        for cell, _, numeric in _columns(top, below)
    )


def is_header(top: list[str], below: list[list[str]]) -> bool:
    """A row is a header unless it looks like the rows below it."""
    if any(map(is_known_name, top)):
        return True
    numbers = [cell.strip() for cell in top if is_number(cell)]
    if not below:
        return not numbers
    if n_named := _count_named(top, below):
        # One word among fractions is a bad cell, which will be reported.
        return n_named > 1 or sum(not cell.isdecimal() for cell in numbers) < 1
    if numbers:
        return _are_names(numbers, top, below)
    if any(numeric for _, _, numeric in _columns(top, below)):
        return False
    # A label such as "spam" comes again in its column, and a column's name does not.
    if top not in below and any(cell in column for cell, column, _ in _columns(top, below)):
        return False
    if all(len(cell.split()) <= 1 for cell in top):
        return True
    # Prose is longer than any name.
    return any(
        len(cell.split()) <= 3 and sum(map(len, column)) > 3 * len(cell) * len(column)
        for cell, column, _ in _columns(top, below)
    )


def _are_names(numbers: list[str], top: list[str], below: list[list[str]]) -> bool:
    """Whether numbers name the columns: years, or the 0, 1, 2 that pandas writes."""
    if len(numbers) < 2 or not all(cell.isdecimal() and len(cell) < 9 for cell in numbers):
        return False
    values = list(map(int, numbers))
    if any(a >= b for a, b in itertools.pairwise(values)):
        return False
    cells = [cell for _, column, numeric in _columns(top, below) if numeric for cell in column]
    if values[0] >= 1800 and values[-1] <= 2100:
        return not any(re.fullmatch(r"(1[5-9]|2[0-4])\d\d", cell) for cell in cells)
    if values[0] > 1 or values[-1] - values[0] != len(values) - 1:
        return False
    is_labelled = not top[0].strip() and all(row[0].strip() for row in below)
    return is_labelled or (values[0] == 0 and all(re.search("[.,]", cell) for cell in cells))


def is_units(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row under a header holds units: short words, and only over numbers."""
    columns = [column for column in _columns(row, below) if column[0].strip()]
    if not columns or not below or any(is_number(cell) for cell, _, _ in columns):
        return False
    is_bracketed = all(re.fullmatch(r"\s*[(\[].{1,20}[)\]]\s*", cell) for cell, _, _ in columns)
    over_numbers = all(numeric and len(cell) <= 20 for cell, _, numeric in columns)
    has_no_label = not row[0].strip() and all(cells[0].strip() for cells in below)
    return over_numbers and (is_bracketed or has_no_label or _count_named(row, below) > 1)


def is_total(cells: list[str]) -> bool:
    """Whether a row is numbers under a label such as "Total"."""
    words = [cell for cell in cells if not (is_number(cell) or is_missing(cell))]
    return len(words) == 1 and bare(words[0]) in _TOTALS
