"""Reads a delimited table as spreadsheets save it: finds its delimiter, header and rows."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from vbcore.io.columns import bare, find_column, find_id_column, find_text_column, is_known_name
from vbcore.io.errors import MAX_LINE_BYTES, InputError, listed
from vbcore.io.files import TextFile, plain_name
from vbcore.io.headers import MAX_TITLE_ROWS, Row, count_titles, is_header, is_total, is_units
from vbcore.io.numbers import is_missing, is_number
from vbcore.io.texts import Documents

#: Best first, where several fit equally: a comma may be a decimal mark, and a space is weakest.
DELIMITERS = ("\t", ";", "|", ",", " ")
#: How R, spreadsheets and databases write a missing text.
_NO_TEXT = ("NA", "N/A", "#N/A", "NaN", "NULL")
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 100_000


class Table:
    """A table that is read once.

    ``names`` are the header's cells, or the columns' numbers from 1 if there is no header.
    ``sample`` holds the first rows. ``rows()`` yields every row with its first line.
    ``shortcut(line, text)``, if set, is offered runs of whole lines first, and returns the number
    of lines, which ``rows()`` then leaves out, or 0.
    """

    def __init__(self, file: TextFile, delimiter: str | None, header: bool | None) -> None:
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"delimiter must be one character, not {delimiter!r}.")
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        self.path = file.path
        self.notes: list[str] = []
        self.shortcut: Callable[[int, bytes], int] | None = None
        self.total: Row | None = None
        hint = re.match(r'"?sep=(.)"?[,;]*\n', file.head)  # Excel's way to name the delimiter
        self.delimiter = delimiter or (hint[1] if hint else _guess_delimiter(file))
        records = itertools.islice(self._records(file), bool(hint), None)
        start = _first_records(records)
        if not start:
            raise InputError(self.path, None, "the table is empty")
        _uncomment_header(start)
        first = count_titles(start)
        if first:
            self.notes.append(f"Skipped the title above line {start[first][0]}.")
        self.line, top = start[first]
        below = [cells for _, cells in start[first + 1 :]]
        self.has_header = is_header(top, below) if header is None else header
        if self.has_header:
            self.names = [name.strip() for name in top]
            if below and top[-1] and all(len(row) == len(top) + 1 and row[-1] for row in below):
                self._name_row_labels(below)
        else:
            self.names = [str(i + 1) for i in range(len(top))]
            self.notes.append(f"Line {self.line} was read as data, not as a header.")
        body = start[first + self.has_header :]
        if self.has_header and below and is_units(below[0], below[1:]):
            self.notes.append(f"Skipped the units in line {body.pop(0)[0]}.")
        self.sample = [cells for _, cells in self._fitted(body)]
        self._rows = itertools.chain(body, records)

    def rows(self) -> Iterator[Row]:
        """Every row, except that a last row labelled as a total is left in ``total``."""
        last = None
        for row in self._fitted(self._rows):
            if last:
                yield last
            last = row
        if last and len(self.sample) > 1 and len(self.names) > 1 and is_total(last[1]):
            self.total = last
        elif last:
            yield last

    def column(self, wanted: str | int) -> int:
        return find_column(self.path, self.line, self.names, wanted)

    def id_index(self, wanted: str | int | None, text_index: int | None = None) -> int | None:
        return find_id_column(self.names, text_index) if wanted is None else self.column(wanted)

    def text_index(self, wanted: str | int | None) -> int | None:
        return find_text_column(self.path, self.line, self.names, self.sample, wanted)

    def documents(self, text_index: int, id_index: int | None, *, is_guess: bool) -> Documents:
        def document(cells: list[str]) -> tuple[str | None, bytes]:
            text = b"" if cells[text_index] in _NO_TEXT else cells[text_index].encode()
            return None if id_index is None else cells[id_index].strip(), text

        # The guess saw only the first rows, where the real text may all be missing.
        lengths = {text_index: 0}
        if is_guess and bare(self.names[text_index]) != "text":
            columns = enumerate(zip(*self.sample, strict=True))
            lengths |= {i: 0 for i, column in columns if not any(column)}
        for line, cells in self.rows():
            for i in lengths:
                lengths[i] += len(cells[i])
            if self.delimiter == "\t" and self._holds_rows(cells[text_index]):
                cause = "a quotation mark here runs on over lines that look like rows; remove it"
                raise InputError(self.path, line, cause)
            yield document(cells)
        if (longest := max(lengths, key=lengths.__getitem__)) != text_index:
            rivals = listed([self.names[text_index], self.names[longest]])
            cause = f"{rivals} could each be the text; name the text column"
            raise InputError(self.path, self.line, cause)
        if self.total and self.total[1][text_index].strip():
            yield document(self.total[1])
        elif self.total:
            self.notes.append(f"Skipped the totals in line {self.total[0]}.")

    def _holds_rows(self, cell: str) -> bool:
        """Whether a cell holds whole rows, as when text was saved with no quoting."""
        if len(self.names) < 2 or "\t" not in cell:
            return False
        later = cell.split("\n")[1:]
        return (
            bool(later)
            and all(re.match(r"\S[^\t]*\t", line) for line in later)
            and all(line.count("\t") == len(self.names) - 1 for line in later[:-1])
        )

    def _name_row_labels(self, below: list[list[str]]) -> None:
        """R's write.table gives its row labels no header cell. A stray delimiter looks the same."""
        labels = [row[0] for row in below]
        if len(set(labels)) == len(labels) and all(
            is_number(cell) or is_missing(cell) for row in below for cell in row[1:]
        ):
            counts_up = labels == [str(i + 1) for i in range(len(labels))]
            if counts_up or not any(map(is_number, labels)):
                self.names.insert(0, "")

    def _records(self, file: TextFile) -> Iterator[Row]:
        """The rows that are not blank."""
        line, n_taken = 1, 0

        def texts() -> Iterator[io.StringIO]:
            nonlocal line, n_taken
            for chunk in file.chunks():
                # The last line is kept back, since it may hold totals.
                end = chunk.rfind(b"\n", 0, -1) + 1
                if self.shortcut and end and line == reader.line_num + n_taken + 1:
                    n_lines = self.shortcut(line, chunk[:end])
                    line, n_taken = line + n_lines, n_taken + n_lines
                    chunk = chunk[end:] if n_lines else chunk
                yield io.StringIO(chunk.decode())

        reader = _reader(itertools.chain.from_iterable(texts()), self.delimiter)
        try:
            for cells in reader:
                # A lone quoted empty cell is how a table of one column spells an empty row.
                if cells == [""] or any(map(str.strip, cells)):
                    yield line, cells
                line = reader.line_num + n_taken + 1
        except csv.Error as error:
            cause = f"a quoted cell that starts in this row is not closed properly ({error})"
            raise InputError(self.path, line, cause) from None

    def _fitted(self, rows: Iterable[Row]) -> Iterator[Row]:
        width = len(self.names)
        # Joining files repeats their header. Names that are numbers could also be data.
        may_repeat = self.has_header and width > 1 and not any(map(is_number, self.names))
        for line, cells in rows:
            if (
                may_repeat
                and cells[-1] == self.names[-1]
                and [cells[0].lstrip("\ufeff").strip('"'), *cells[1:]] == self.names
            ):
                continue
            if len(cells) != width:
                if cells == [""]:
                    continue
                if len(cells) < width or any(map(str.strip, cells[width:])):
                    if len(cells) > width or any(self.names[len(cells) :]):
                        cause = (
                            f"expected {width} cells, as in line {self.line}, found {len(cells)}"
                        )
                        raise InputError(self.path, line, cause)
                    cells = cells + [""] * (width - len(cells))
                cells = cells[:width]
            yield line, cells


def _uncomment_header(start: list[Row]) -> None:
    """Drop the "# " that numpy.savetxt puts before the names of the columns."""
    top, last = start[0][1], start[-1][1]
    if top[0] == "#" and len(top) == len(last) + 1 > 2:
        del top[0]


def _reader(lines: Iterable[str], delimiter: str, strict: bool = True) -> Any:
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    if delimiter == "\t":
        lines = map(_quote_stray_quotes, lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


_OPENS_WITH_A_QUOTATION = re.compile(r'(?<![^\t])"[^"\t\n]++"[^"\t\n][^\t\n]*+')


def _quote_stray_quotes(line: str) -> str:
    """Many programs write tab-separated text with no quoting, so a cell may open with a quote."""
    if '"' not in line or "\t" not in line:
        return line
    return _OPENS_WITH_A_QUOTATION.sub(lambda cell: '"' + cell[0].replace('"', '""') + '"', line)


def _first_records(records: Iterator[Row]) -> list[Row]:
    start: list[Row] = []
    n_cells = n_characters = 0
    for record in records:
        start.append(record)
        n_cells += len(record[1])
        n_characters += sum(map(len, record[1]))
        is_large = n_cells > _SAMPLE_CELLS or n_characters > 2**22
        if len(start) >= (8 if is_large else _SAMPLE_ROWS):
            break
    return start


def _guess_delimiter(file: TextFile) -> str:
    """The delimiter that splits the most rows alike. One column gets one that splits nothing."""
    head = file.head
    best, best_share = "\0", 0.0
    for delimiter in DELIMITERS:
        if delimiter not in head or (best_share == 1 and (best, delimiter) != (",", " ")):
            continue
        reader = _reader(io.StringIO(head), delimiter, strict=False)
        rows = [row for _, row in _first_records((0, r) for r in reader if any(map(str.strip, r)))]
        widths = [len(row) for row in rows]
        split = collections.Counter(width for width in widths if width > 1)
        if not split:
            continue
        width = max(split, key=lambda width: (split[width], width))
        first = widths.index(width)
        # Rows above the table may be titles, and count for half.
        share = split[width] / (len(rows) - min(first, MAX_TITLE_ROWS) / 2)
        if delimiter == " " and not _is_mostly_numbers(rows[first + 1 :] or rows):
            continue
        if widths[0] == 1 and delimiter != "\t" and _is_one_column(rows, delimiter):
            continue
        # Between spaces that part numbers, a comma can only be a decimal mark.
        if delimiter == " " and best == "," and share >= best_share and _is_all_numbers(rows):
            return delimiter
        if share > best_share and (share > 0.5 or widths[0] > 1):
            best, best_share = delimiter, share
    if best == "\0" and plain_name(file.path).suffix.lower() == ".tsv":
        return "\t"
    return best


def _is_mostly_numbers(rows: list[list[str]]) -> bool:
    cells = [cell for row in rows[:20] for cell in row[:50]]
    return 2 * sum(map(is_number, cells)) >= len(cells)


def _is_all_numbers(rows: list[list[str]]) -> bool:
    return all(is_number(cell) and cell[-1] != "," for row in rows[:20] for cell in row[:50])


def _is_one_column(rows: list[list[str]], delimiter: str) -> bool:
    """Whether a lone first cell heads a column of unquoted prose or of decimal commas."""
    if is_known_name(rows[0][0]) and not any(map(is_known_name, rows[1])):
        return True
    body = itertools.dropwhile(lambda row: len(row) == 1, rows)
    return delimiter == "," and all(
        is_number(cell := ",".join(row)) or is_missing(cell) for row in body
    )
