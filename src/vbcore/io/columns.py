"""Finds the text column and the id column of a table, or the same fields of JSON records."""

import re
from collections.abc import Sequence

from vbcore.io.errors import InputError, listed

_TEXT_NAMES = {"text", "texts", "fulltext", "tokens"}
_LIKELY_TEXT_NAMES = _TEXT_NAMES | {
    *("body", "content", "contents", "abstract", "comment", "comments", "description", "message"),
    *("review", "response", "answer", "tweet", "sentence", "speech", "document", "texte", "texto"),
}
# Best first. R and pandas leave the name of their row labels empty.
_ID_NAMES = ("id", "docid", "documentid", "rownames", "rowname", "", "unnamed0")
_LABEL_NAMES = ("doc", "document", "filename", "file", "name", "key", "url")


def bare(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.lower())


def is_known_name(name: str) -> bool:
    return bool(name) and (bare(name) in _LIKELY_TEXT_NAMES or bare(name) in _ID_NAMES[:5])


def is_label(name: str) -> bool:
    """Whether a column's name suggests that it tells documents apart."""
    return bare(name) in _LABEL_NAMES


def find_column(path: object, line: int | None, names: Sequence[str], wanted: str | int) -> int:
    """The index of a column given by name, in any case, or by its number from 1."""
    wanted = str(wanted)
    for spell in (str, lambda name: name.strip().casefold()):
        found = [i for i, name in enumerate(names) if spell(name) == spell(wanted)]
        if len(found) == 1:
            return found[0]
        if found:
            cause = f"{len(found)} columns are named {wanted!r}; give the number of one"
            raise InputError(path, line, cause)
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise InputError(path, line, f"there is no column {wanted!r} among {listed(names)}")


def find_id_column(names: Sequence[str], text_index: int | None) -> int | None:
    """A column whose name says that it holds ids. Beside text, a file name or the like will do."""
    columns = {
        bare(name): i
        for i, name in reversed(list(enumerate(names)))
        if i != text_index and (bare(name) or (i == 0 and not name))
    }
    for name in _ID_NAMES + (() if text_index is None else _LABEL_NAMES):
        if name in columns:
            return columns[name]
    first = names[0]
    return 0 if text_index != 0 and re.search(r"[ _.-](id|ID|Id)$|[a-z]I[dD]$", first) else None


def find_text_column(
    path: object,
    line: int | None,
    names: Sequence[str],
    rows: Sequence[Sequence[str]],
    wanted: str | int | None,
) -> int | None:
    """The obvious text column, going by names and a sample of rows; None if there is no text."""
    if wanted is not None:
        return find_column(path, line, names, wanted)
    lengths = {}
    for i in range(len(names)):
        cells = [row[i] for row in rows if row[i].strip()]
        if any(re.search(r"[^\W\d_]{2}", cell) for cell in cells):
            lengths[i] = sum(map(len, cells)) / len(rows)
        elif not cells and bare(names[i]) == "text":
            lengths[i] = 0
    named = [i for i in lengths if bare(names[i]) in _TEXT_NAMES]
    if len(named) == 1:
        return named[0]
    id_index = find_id_column(names, None)
    if len(names) > 1:
        lengths.pop(id_index, None)  # type: ignore[arg-type]
    if not lengths:
        return None
    longest = max(lengths.values())
    rivals = [i for i, length in lengths.items() if 3 * length >= longest]
    likely = [i for i in rivals if bare(names[i]) in _LIKELY_TEXT_NAMES]
    prose = [i for i in rivals if any(" " in row[i].strip() for row in rows)]
    for candidates in (rivals, likely, prose):
        if len(candidates) == 1:
            return candidates[0]
    cause = f"{listed([names[i] for i in rivals])} could each be the text; name the text column"
    raise InputError(path, line, cause)
