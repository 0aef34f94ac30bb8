"""Writes results: all of them or none, and CSV in which users' text stays text."""

import contextlib
import errno
import os
import re
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vbcore.io.atomic import atomic_write
from vbcore.io.errors import InputError

MODEL_FILE = "model.vbcore"
_BLOCK_CELLS = 2**18
# A spreadsheet that splits at semicolons or tabs would start a cell after one of those too.
_FORMULA = re.compile(
    r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*+[-=+@\uff0b\uff0d\uff1d\uff20])|^(?=[\t\r])"""
)
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_PLAIN = re.compile(r"\w[\w ./-]*+")
_FLOAT = "%.10g"
_THREE_DIGITS = np.array([b"%03d" % i for i in range(1000)])


def check_file(path: str | Path, sources: Iterable[str | None]) -> None:
    """Refuse, before any work, a file that is a folder or that the run reads."""
    if os.path.isdir(path):
        raise InputError(path, None, "this is a folder, so it cannot be replaced by a file")
    inputs = [source for source in sources if source and os.path.exists(source)]
    if os.path.isfile(path) and any(map(Path(path).samefile, inputs)):
        raise InputError(path, None, "the output would replace the input; change -o")


def check_folder(
    folder: str, names: Sequence[str], sources: Sequence[str | None], force: bool
) -> None:
    """Refuse a folder that cannot be written, or where the results would replace other work."""
    nearest = next(place for place in Path(folder, names[0]).absolute().parents if place.exists())
    if not nearest.is_dir():
        raise InputError(nearest, None, "this is a file, but -o needs a folder here")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(nearest))
    for name in names:
        check_file(Path(folder, name), sources)
    present = [name for name in names if Path(folder, name).exists()]
    if present and not force and (MODEL_FILE not in present or len(present) == 1):
        cause = "this is not a result of this command; change -o, or replace it with --force"
        raise InputError(Path(folder, present[0]), None, cause)


@contextlib.contextmanager
def staging(folder: str | Path) -> Iterator[Path]:
    """A scratch folder, whose files replace their namesakes in ``folder`` if all goes well."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".vbcore-", dir=folder) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        old.mkdir()
        try:
            yield new
            with _signals_held():
                _replace_all(sorted(new.iterdir()), folder, old)
        except OSError as error:
            name = Path(error.filename or "").name
            raise OSError(error.errno, error.strerror, str(folder / name)) from None


def _replace_all(files: list[Path], folder: Path, old: Path) -> None:
    """Move the files in, or undo it: Windows locks a file that a spreadsheet has open."""
    with contextlib.ExitStack() as undo:
        for file in files:
            target = folder / file.name
            if target.exists():
                file.chmod(target.stat().st_mode)
                _keep_aside(target, old / file.name)
                undo.callback(os.replace, old / file.name, target)
                file.replace(target)
            else:
                file.replace(target)
                undo.callback(target.unlink)
        undo.pop_all()


def _keep_aside(file: Path, copy: Path) -> None:
    """A second link leaves the name in place for readers, where the file system has links."""
    try:
        copy.hardlink_to(file)
    except OSError:
        file.replace(copy)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Put off Ctrl-C and termination until the block ends."""
    is_main = threading.current_thread() is threading.main_thread()
    held: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, frame: held.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in held:
            signal.raise_signal(caught)


def write_lines(path: str | Path, lines: Iterable[str]) -> None:
    with atomic_write(path, "w", encoding="utf-8", errors="replace", newline="") as stream:
        stream.writelines(lines)


def csv_cell(value: object) -> str:
    """A cell. Text that a spreadsheet would run as a formula gains a leading apostrophe."""
    if isinstance(value, str):
        if _PLAIN.fullmatch(value) or _NUMBER.fullmatch(value):
            return value
        return '"' + _FORMULA.sub("'", value).replace('"', '""') + '"'
    if value is None or value != value:
        return ""
    return _FLOAT % value if isinstance(value, float) else str(value)


def csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    return (",".join(map(csv_cell, row)) + "\n" for row in rows)


def share_lines(columns: dict[str, Sequence[Any]], noun: str, shares: Any) -> Iterator[str]:
    """CSV of some columns, then of shares to six places that sum to exactly 1 in each row."""
    n_rows, width = shares.shape
    yield from csv_lines([[*columns, *(f"{noun}_{k + 1}" for k in range(width))]])
    step = max(_BLOCK_CELLS // width, 1)
    for start in range(0, n_rows, step):
        cells = [_cells(column[start : start + step]) for column in columns.values()]
        rows = zip(*cells, _spell_shares(shares[start : start + step]), strict=True)
        yield "\n".join(map(",".join, rows)) + "\n"


def _cells(column: Sequence[Any]) -> Iterable[str]:
    """`csv_cell` of each value, without a call for each where the column is of one plain kind."""
    kinds = set(map(type, column))
    if kinds == {str} and all(map(_PLAIN.fullmatch, column)):
        return column
    if kinds == {float}:
        return map(_FLOAT.__mod__, column)
    spelled = {value: csv_cell(value) for value in set(column)}
    return map(spelled.__getitem__, column)


def _spell_shares(shares: Any) -> list[str]:
    """Whole arrays of digits at once: formatting each number would outlast the fit."""
    totals = np.cumsum(shares, axis=1, dtype=np.float64)
    millionths = np.diff(np.rint(totals / totals[:, -1:] * 1e6).astype(np.int32), prepend=0)
    thousandths, rest = np.divmod(millionths, 1000)
    cells = np.empty(shares.shape, [("unit", "S2"), ("high", "S3"), ("low", "S3"), ("end", "S1")])
    cells["unit"] = np.where(thousandths == 1000, b"1.", b"0.")
    cells["high"], cells["low"] = _THREE_DIGITS[thousandths % 1000], _THREE_DIGITS[rest]
    cells["end"] = b","
    cells["end"][:, -1] = b"\n"
    return cells.tobytes().decode().splitlines()
