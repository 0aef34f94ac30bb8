"""Reads the columns and row weights that the flags pick from a table."""

import contextlib
import re
import unicodedata
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vbcore.cli.arguments import given
from vbcore.cli.console import Console, counted
from vbcore.cli.sources import TABLE_FLAGS, rereadable, text_file
from vbcore.io.columns import bare
from vbcore.io.errors import InputError, listed, quoted
from vbcore.io.numbers import is_missing
from vbcore.io.numeric_table import NumericColumns, read_table, sort_columns
from vbcore.io.table import Table

_WEIGHT_NAMES = ("freq", "frequency", "count", "counts", "sampleweight")


class Rows(NamedTuple):
    """``values`` holds floats, or objects if some columns are labels."""

    path: str
    values: Any
    columns: list[str]
    ids: list[str]
    lines: Any
    weights: Any
    #: For each column that the caller named, its place among ``columns``.
    places: dict[str, int]

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Restate the library's rows and columns of an array as lines and names in the file."""
        try:
            yield
        except ValueError as error:
            cause = re.sub(r"\b[XL]\b", "the table", str(error))
            row = re.search(r" at row (\d+),|^Row (\d+) of the table", cause)
            line = int(self.lines[int(row[1] or row[2])]) if row else None
            if row:
                cause = cause.replace(row[0], " in" if row[1] else "the row", 1)
            cause = re.sub(
                r"\b([Cc]olumn) (\d+)\b", lambda at: f"{at[1]} {self.columns[int(at[2])]!r}", cause
            )
            raise InputError(self.path, line, cause) from None


def rows_from(
    args: Namespace,
    console: Console,
    columns: Sequence[str] | None,
    *,
    also: Sequence[str] = (),
    labels: Sequence[str] | None = (),
) -> Rows:
    """Read ``columns``, or by default the columns of numbers, and ``also`` some others.

    Those in ``labels`` may hold words. With ``labels=None`` any may, and all are read by default.
    """
    weight_column = getattr(args, "weight_column", None)
    with rereadable(args.input) as path:
        with text_file(path, args.encoding) as file:
            top = Table(file, args.delimiter, args.header)
            named = {name: top.column(name) for name in (*(columns or ()), *also)}
            weight = [] if weight_column is None else [top.column(weight_column)]
            words = sort_columns(top)[1]
            if labels is not None:
                words = [i for i in map(top.column, labels) if i in words]
        if columns is None and not (named or weight or words):
            table = read_table(path, **given(args, *TABLE_FLAGS))
            rows = Rows(args.input, table.values, table.columns, table.ids, table.lines, None, {})
            notes = table.notes
        else:
            rows, notes = _picked(args, path, top, columns is None, named, words, weight)
    console.note(notes)
    if columns is None and args.command != "apply":
        rows = _without_empty_columns(rows, console)
    if getattr(args, "weight_file", None) is not None:
        rows = rows._replace(weights=_weight_file(args, len(rows.ids)))
    columns_read = f"{counted(len(rows.columns), 'column')} ({listed(rows.columns)})"
    console.say(f"Read {counted(len(rows.ids), 'row')} of {columns_read}.")
    if columns is None and rows.weights is None:
        console.note(
            f"The column {name!r} was read as data. If it counts rows, use --weight-column."
            for name in rows.columns
            if bare(name) in _WEIGHT_NAMES and name not in also
        )
    return rows


def _picked(
    args: Namespace,
    path: Path,
    top: Table,
    with_defaults: bool,
    named: dict[str, int],
    words: list[int],
    weight: list[int],
) -> tuple[Rows, list[str]]:
    """The rows, where the flags name columns, which are known here by their place in the file."""
    id_index = NumericColumns(top, [1], args.id_column, args.decimal).id_index
    chosen = list(dict.fromkeys(named.values()))
    if with_defaults:
        numeric, others = sort_columns(top)
        found = {*numeric, *words} - {id_index}
        chosen = sorted(found.union(chosen))
        if left_out := [top.names[i] for i in others if i not in (*chosen, id_index)]:
            top.notes.append(f"Columns that hold no numbers were left out: {listed(left_out)}.")
    if not (chosen := [i for i in chosen if i not in weight]):
        raise InputError(args.input, top.line, "no column is left to fit")
    words = [i for i in chosen if i in words]
    numeric = [i for i in chosen if i not in words] + weight

    cells: dict[int, Any] = {}
    if numeric:
        # A number could be another column's name, so it serves only where the name repeats.
        wanted = [top.names[i] if top.names.count(top.names[i]) == 1 else i + 1 for i in numeric]
        table = read_table(path, columns=wanted, **given(args, *TABLE_FLAGS))
        ids, lines, cells = table.ids, table.lines, dict(zip(numeric, table.values.T, strict=True))
    if words:
        n_rows = len(ids) if numeric else None
        ids, lines, texts = _read_labels(args, path, words, id_index, n_rows)
        cells |= texts
    weights = _checked_weights(args.input, cells[weight[0]], lines) if weight else None
    values = np.column_stack([cells[i] for i in chosen])
    places = {name: chosen.index(i) for name, i in named.items() if i in chosen}
    rows = Rows(args.input, values, [top.names[i] for i in chosen], ids, lines, weights, places)
    return rows, list(dict.fromkeys((table.notes if numeric else []) + top.notes))


def _read_labels(
    args: Namespace, path: Path, words: list[int], at: int | None, n_rows: int | None
) -> tuple[list[str], Any, dict[int, Any]]:
    """The ids in column ``at``, lines, and columns of words. ``n_rows`` may leave totals out."""
    with text_file(path, args.encoding) as file:
        table = Table(file, args.delimiter, args.header)
        rows = [*table.rows(), *([table.total] if table.total else [])][:n_rows]
    ids = [str(n + 1) if at is None else cells[at].strip() for n, (_, cells) in enumerate(rows)]
    texts = {i: _labels(table.names[i], [cells[i] for _, cells in rows]) for i in words}
    return ids, np.array([line for line, _ in rows]), texts


def _labels(name: str, cells: list[str]) -> Any:
    """Cells as labels, or None where missing, with a warning if two labels may be one."""
    spelling = {cell: unicodedata.normalize("NFC", " ".join(cell.split())) for cell in set(cells)}
    labels = {cell: label for cell, label in spelling.items() if not is_missing(cell)}
    first_alike: dict[str, str] = {}
    for label in sorted(set(labels.values())):
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if (other := first_alike.setdefault(key, label)) != label:
            pair = f"{quoted(other)} and {quoted(label)}"
            warnings.warn(f"Column {name!r} holds {pair}, which count as two labels.", stacklevel=1)
            break
    return np.array(list(map(labels.get, cells)), dtype=object)


def _without_empty_columns(rows: Rows, console: Console) -> Rows:
    """Spreadsheets often hold a named column that nobody has filled in."""
    is_empty = (rows.values != rows.values).all(axis=0)
    is_empty[list(rows.places.values())] = False
    if is_empty.all() or not is_empty.any():
        return rows
    kept = np.flatnonzero(~is_empty).tolist()
    empty = [rows.columns[at] for at in np.flatnonzero(is_empty)]
    console.note([f"Empty columns were left out: {listed(empty)}."])
    return rows._replace(
        values=rows.values[:, kept],
        columns=[rows.columns[at] for at in kept],
        places={name: kept.index(at) for name, at in rows.places.items()},
    )


def _weight_file(args: Namespace, n_rows: int) -> Any:
    table = read_table(args.weight_file, **given(args, "encoding", "decimal"))
    if table.values.shape != (n_rows, 1):
        found = f"{len(table.ids):,} in {counted(len(table.columns), 'column')}"
        cause = f"expected one column of {n_rows:,} weights, found {found}"
        raise InputError(args.weight_file, None, cause)
    return _checked_weights(args.weight_file, table.values[:, 0], table.lines)


def _checked_weights(path: str, weights: Any, lines: Any) -> Any:
    if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        found = "missing" if np.isnan(weights[bad[0]]) else f"{weights[bad[0]]:g}"
        raise InputError(path, int(lines[bad[0]]), f"the weight is {found}, but must be 0 or more")
    if not weights.any():
        raise InputError(path, None, "every weight is 0")
    return weights
