"""Tables of numbers: measurements, likelihoods or counts of words."""

import collections
import dataclasses
import itertools
import operator
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vbcore import _kernels
from vbcore.io.archives import open_input
from vbcore.io.columns import bare, is_known_name, is_label
from vbcore.io.counts import csr
from vbcore.io.errors import InputError, listed, quoted
from vbcore.io.files import TextFile
from vbcore.io.headers import Row
from vbcore.io.numbers import NumberReader, is_missing, is_number
from vbcore.io.table import DELIMITERS, Table

_BLOCK_CELLS = 2**16


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NumericTable:
    """The numbers of a table, with one row for each input row that is not blank.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_columns)
        Float64, with NaN for a missing cell.
    columns : list of str
        The header's names, or numbers from 1 if there is no header.
    ids : list of str
        The id column, or row numbers from 1.
    labels : dict of str to list of str
        The columns of words, by name.
    lines : ndarray of shape (n_rows,)
        The line of the file on which each row starts.
    notes : list of str
        Choices made while reading that a user may want to check, a sentence each.
    """

    values: NDArray[np.float64]
    columns: list[str]
    ids: list[str]
    labels: dict[str, list[str]]
    lines: NDArray[np.int64]
    notes: list[str]

    def __repr__(self) -> str:
        n_missing = np.count_nonzero(np.isnan(self.values))
        missing = f", {n_missing:,} missing cells" if n_missing else ""
        labels = f"; labels {listed(list(self.labels))}" if self.labels else ""
        return (
            f"<NumericTable of {len(self.ids):,} rows{missing}; "
            f"columns {listed(self.columns)}{labels}>"
        )


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str | int] | None = None,
    id_column: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
) -> NumericTable:
    """Read a table of numbers from a delimited file, which may be compressed.

    Parameters
    ----------
    path : path
    columns : sequence of str or int, optional
        The columns to read, by name or by number from 1. By default, every column that holds
        mostly numbers, except the id column.
    id_column : str or int, optional
        By default a column named ``id``, ``rownames`` or the like, or else a first column of
        distinct words.
    encoding : str, optional
        Needed only for encodings other than UTF-8, UTF-16 and Windows-1252.
    delimiter : str, optional
        By default a tab, semicolon, comma, bar or run of spaces, whichever fits.
    decimal : {".", ","}, optional
        Needed only if no cell tells, as when all are like ``1,234``.
    header : bool, optional
        By default the first row is a header unless it looks like the rows below.

    Returns
    -------
    NumericTable

    Raises
    ------
    InputError
        If the file is malformed or ambiguous.
    """
    with open_input(Path(path), encoding) as file:
        if not isinstance(file, TextFile):
            raise InputError(path, None, "a table must be one text file")
        table = Table(file, delimiter, header)
        numbers = NumericColumns(table, columns, id_column, decimal)
        labels: dict[int, list[str]] = {i: [] for i in numbers.label_indices}
        values, lines, ids = [], [], []
        for block in numbers.blocks():
            values.append(block.values)
            lines.append(block.lines)
            ids += numbers.ids(block) or []
            for i, column in labels.items():
                column += block.texts[i]
    return NumericTable(
        values=np.concatenate(values),
        columns=numbers.names,
        ids=ids or list(map(str, range(1, sum(map(len, lines)) + 1))),
        labels={table.names[i]: column for i, column in labels.items()},
        lines=np.concatenate(lines),
        notes=file.notes + table.notes,
    )


class Block(NamedTuple):
    lines: NDArray[np.int64]
    values: NDArray[np.float64]
    texts: dict[int, list[str]]


class NumericColumns:
    """Sorts a table's columns into numbers, labels and the id, and reads the numbers in blocks."""

    def __init__(
        self,
        table: Table,
        columns: Sequence[str | int] | None,
        id_column: str | int | None,
        decimal: str | None,
        labels_are_ids: bool = False,
    ) -> None:
        if not table.sample:
            raise InputError(table.path, table.line, "the table has a header but no rows")
        self.table = table
        numeric, words = sort_columns(table)
        self.id_index = table.id_index(id_column)
        if id_column is None:
            self.id_index = _id_among(table, words, labels_are_ids)
        if columns is None:
            self.indices = [i for i in numeric if i != self.id_index]
        else:
            wanted = [columns] if isinstance(columns, str | int) else columns
            self.indices = list(map(table.column, wanted))
        if not self.indices:
            cause = f"no column holds numbers among {listed(table.names)}"
            raise InputError(table.path, table.line, cause)
        self.label_indices = sorted(set(words) - {*self.indices, self.id_index})
        self.text_indices = sorted(i for i in (*self.label_indices, self.id_index) if i is not None)
        if columns is None and self.label_indices:
            left_out = listed([table.names[i] for i in self.label_indices])
            table.notes.append(f"Columns that hold no numbers were left out: {left_out}.")
        self.names = [table.names[i] for i in self.indices]
        self.reader = NumberReader(table.path, self.names, table.delimiter, decimal)

    def blocks(self) -> Iterator[Block]:
        sums = np.zeros(len(self.indices))
        for block in self._blocks_above_total():
            with np.errstate(all="ignore"):
                sums += np.nansum(block.values, axis=0)
            yield block
        if self.table.total:
            # "Total" could be somebody's name, so the row must add up to be skipped.
            block = self._from_rows([self.table.total])
            if (np.isclose(block.values[0], sums, rtol=1e-3, atol=0) & (sums != 0)).any():
                self.table.notes.append(f"Skipped the totals in line {block.lines[0]}.")
            else:
                yield block

    def _blocks_above_total(self) -> Iterator[Block]:
        """The blocks that the kernel could read and the rows that it left, in the file's order."""
        plain: collections.deque[Block] = collections.deque()

        def shortcut(line: int, text: bytes) -> int:
            block = self._from_plain_text(line, text)
            plain.extend([block] if block else [])
            return len(block.lines) if block else 0

        if self.table.delimiter in ("\0", *DELIMITERS) and not {*self.indices} & {
            *self.text_indices
        }:
            self.table.shortcut = shortcut
        n_rows = max(_BLOCK_CELLS // len(self.table.names), 1)
        batch: list[Row] = []
        for row in self.table.rows():
            if batch and (len(batch) == n_rows or (plain and plain[0].lines[0] < row[0])):
                yield self._from_rows(batch)
                batch = []
            while plain and plain[0].lines[0] < row[0]:
                yield plain.popleft()
            batch.append(row)
        if batch:
            yield self._from_rows(batch)
        yield from plain

    def _from_rows(self, batch: list[Row]) -> Block:
        lines, rows = [line for line, _ in batch], [row for _, row in batch]
        picked: Any = map(operator.itemgetter(*self.indices), rows)
        cells = list(itertools.chain.from_iterable(picked) if len(self.indices) > 1 else picked)
        texts = {i: [row[i].strip() for row in rows] for i in self.text_indices}
        return Block(np.array(lines), self.reader.read(lines, cells), texts)

    def _from_plain_text(self, line: int, text: bytes) -> Block | None:
        kernel, table, decimal = _kernels.table_cells, self.table, self.reader.decimal
        roles = np.full(len(table.names), kernel.ROLES["skip"], np.uint8)
        roles[self.indices], roles[self.text_indices] = kernel.ROLES["number"], kernel.ROLES["text"]
        point = ord(decimal) if decimal and decimal != table.delimiter else -1
        if (result := kernel.read(text, ord(table.delimiter), point, roles)) is None:
            return None
        values, texts = result
        order = np.unique(self.indices, return_inverse=True)[1]
        if (order != np.arange(len(order))).any():
            values = values.take(order, axis=1)
        lines = np.arange(line, line + len(values))
        return Block(lines, values, dict(zip(self.text_indices, texts, strict=True)))

    def ids(self, block: Block) -> list[str] | None:
        return None if self.id_index is None else block.texts[self.id_index]

    def counts(self, block: Block) -> Any:
        """A block's values as CSR counts. A missing cell is 0."""
        if (bad := (block.values < 0) | np.isinf(block.values)).any():
            row, column = np.argwhere(bad)[0]
            cell = f"'{block.values[row, column]:g}' in column {quoted(self.names[column])}"
            cause = f"{cell} is not a finite count of at least 0"
            raise InputError(self.table.path, int(block.lines[row]), cause)
        is_entry = block.values > 0
        indptr = np.append(0, np.count_nonzero(is_entry, axis=1).cumsum())
        entries = np.flatnonzero(is_entry)
        return csr(indptr, entries % len(self.names), block.values.take(entries), len(self.names))

    def words(self) -> list[str] | None:
        names = [unicodedata.normalize("NFC", name) for name in self.names]
        return names if self.table.has_header else None


def _id_among(table: Table, words: list[int], labels_are_ids: bool) -> int | None:
    """The id column of a table of numbers, where "id" could also be a word that was counted."""

    def is_distinct(i: int) -> bool:
        return len({row[i] for row in table.sample}) == len(table.sample)

    named = table.id_index(None)
    if named is not None and (named in (0, *words) or (is_distinct(named) and 0 not in words)):
        return named
    if labels_are_ids and is_label(table.names[0]) and is_distinct(0):
        return 0
    return next((i for i in words if labels_are_ids or (i == 0 and is_distinct(i))), None)


def sort_columns(table: Table) -> tuple[list[int], list[int]]:
    """The columns of numbers and those of words. An empty column with no name is neither."""
    numeric, words = [], []
    for i, column in enumerate(zip(*table.sample, strict=True)):
        if "".join(column).isdecimal():
            numeric.append(i)
            continue
        cells = [cell for cell in column[:50] if not is_missing(cell)]
        cells = cells or [cell for cell in column if not is_missing(cell)]
        if 2 * sum(map(is_number, cells)) < len(cells):
            words.append(i)
        elif cells or (table.has_header and table.names[i]):
            numeric.append(i)
    return numeric, words


def holds_counts(table: Table) -> bool:
    """Whether a corpus is a table of counts, and not text with some numbers beside it."""
    numeric, words = sort_columns(table)
    id_index = table.id_index(None)
    numeric = [i for i in numeric if i != id_index]
    if len(numeric) < 10 and any(
        bare(table.names[i]) == "text" and not any(row[i] for row in table.sample) for i in numeric
    ):
        return False
    for i in set(words) - {id_index}:
        n_words = sum(len(row[i].split(None, 20)) for row in table.sample) / len(table.sample)
        name = table.names[i]
        if bare(name) == "text" or (
            len(numeric) < 20 and is_known_name(name) and not is_label(name)
        ):
            return False
        # Short answers, or ones in a script with no spaces, beside a few scores.
        cells = [row[i].strip() for row in table.sample if row[i].strip()]
        is_free = 2 * len(set(cells)) > len(cells) and any(
            " " in cell or not cell.isascii() for cell in cells
        )
        if i > 0 and len(numeric) < 10 and is_free and not is_label(name):
            return False
        # Among many numbers, a few words are a title.
        if n_words > (3 if len(numeric) < 20 else 12):
            return False
    return len(numeric) > max(len(words), 1)


def long_layout(table: Table) -> list[int] | None:
    """The document, word and count columns of a table that has a row for each count."""
    roles = (
        {"doc", "document", "docid", "documentid", "id"},
        {"word", "term", "token", "feature"},
        {"count", "n", "freq", "frequency", "tf"},
    )
    names = list(map(bare, table.names))
    found = [[i for i, name in enumerate(names) if name in role] for role in roles]
    is_long = len(list(filter(None, names))) == 3 and all(len(role) == 1 for role in found)
    return [role[0] for role in found] if is_long else None


def read_long_counts(table: Table, decimal: str | None) -> tuple[Any, list[str], list[str]]:
    """The counts, ids and words of such a table, each in order of first appearance."""
    document, word, count = long_layout(table) or []
    numbers = NumericColumns(table, [count + 1], document + 1, decimal)
    numbers.text_indices = sorted([document, word])
    ids: dict[str, int] = {}
    words: dict[str, int] = {}
    rows, columns, values = [], [], []
    for block in numbers.blocks():
        values.append(numbers.counts(block).toarray().ravel())
        rows += [ids.setdefault(name, len(ids)) for name in block.texts[document]]
        spellings = (unicodedata.normalize("NFC", cell) for cell in block.texts[word])
        columns += [words.setdefault(spelling, len(words)) for spelling in spellings]
    return sparse.coo_array((np.concatenate(values), (rows, columns))).tocsr(), [*ids], [*words]
