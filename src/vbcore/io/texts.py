"""Readers that yield each document's id and UTF-8 text. An id of None means the row's number."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from vbcore.io.archives import Folder
from vbcore.io.columns import find_column, find_id_column, find_text_column
from vbcore.io.errors import MAX_LINE_BYTES, InputError, listed
from vbcore.io.files import TextFile, decompressed, reporting_damage

Documents = Iterator[tuple[str | None, bytes]]


def folder_documents(folder: Folder, encoding: str | None) -> Documents:
    for name, opener in folder.files.items():
        path = f"{folder.path}/{name}"
        with reporting_damage(path), opener() as stream:
            file = TextFile(path, decompressed(stream), encoding)
            text = _whole_text(file)
        folder.notes += [note for note in file.notes if note not in folder.notes]
        # A name that is not valid Unicode could not be written out again.
        yield name.encode(errors="replace").decode(), text


def _whole_text(file: TextFile) -> bytes:
    chunks, size = [], 0
    for chunk in file.chunks():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_LINE_BYTES:
            cause = f"the file is past the limit of {MAX_LINE_BYTES:,} bytes for one document"
            raise InputError(file.path, None, cause)
    return b"".join(chunks)


def line_documents(file: TextFile) -> Documents:
    """A blank line is an empty document, unless only blank lines follow."""
    n_blank = 0
    for chunk in file.chunks():
        for line in chunk[:-1].split(b"\n"):
            if not line or line.isspace():
                n_blank += 1
                continue
            if n_blank:
                yield from itertools.repeat((None, b""), n_blank)
                n_blank = 0
            yield None, line


def json_records(file: TextFile) -> tuple[list[Any], Iterator[tuple[int | None, Any]]]:
    """The first records, and every record with its line, of JSON Lines or one JSON array."""
    first_line = file.head.lstrip().partition("\n")[0].strip()
    records: Iterator[tuple[int | None, Any]]
    if first_line.startswith("[") and (first_line[-1] != "]" or first_line == file.head.strip()):
        records = ((None, item) for item in _parse(file, 1, _whole_text(file).decode()))
    elif first_line == "{":
        records = iter([(1, _parse(file, 1, _whole_text(file).decode()))])
    else:
        records = (
            (number, _parse(file, number, line.rstrip()))
            for number, line in enumerate(file.lines(), 1)
            if not line.isspace()
        )
    sample = list(itertools.islice(records, 100))
    if len(sample) == 1 and isinstance(sample[0][1], dict):
        records = ((None, item) for item in _unwrapped(sample[0][1]))
        sample = list(itertools.islice(records, 100))
    return [record for _, record in sample], itertools.chain(sample, records)


def _unwrapped(whole: dict[str, Any]) -> list[Any]:
    """The records of a file that is one object: its list of them, its columns, or itself."""
    values = list(whole.values())
    if len(values) > 1 and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        id_index = find_id_column(list(whole), None)
        if id_index is not None:
            return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    lists = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    has_text = isinstance(whole.get("text"), str)
    return lists[0] if len(lists) == 1 and not has_text else [whole]


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """The fields, with those of an inner object under names like ``article.body``."""
    inner = {
        f"{outer}.{name}": value
        for outer, fields in record.items()
        if isinstance(fields, dict)
        for name, value in fields.items()
    }
    return record | inner


def _parse(file: TextFile, line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"this is not JSON ({error.msg}, column {error.colno})"
        raise InputError(file.path, line + error.lineno - 1, cause) from None
    except (ValueError, RecursionError):
        cause = "a number is too long, or the nesting too deep"
        raise InputError(file.path, line, cause) from None


def json_documents(
    file: TextFile, text_column: str | int | None, id_column: str | int | None
) -> tuple[Documents, bool]:
    """The documents, and whether they are lists of tokens."""
    sample, records = json_records(file)
    objects = [_flattened(record) for record in sample if isinstance(record, dict)]
    text_key = id_key = None
    if objects:
        names = list(dict.fromkeys(itertools.chain.from_iterable(objects)))
        rows = [[_as_text(record.get(name)) or "" for name in names] for record in objects]
        text_index = find_text_column(file.path, None, names, rows, text_column)
        if text_index is None:
            raise InputError(file.path, None, f"no field holds text; name one of {listed(names)}")
        text_key = names[text_index]
        id_index = (
            find_id_column(names, text_index)
            if id_column is None
            else find_column(file.path, None, names, id_column)
        )
        id_key = None if id_index is None else names[id_index]
        sample = [record.get(text_key) for record in objects]
    items = [str(item) for value in sample if isinstance(value, list) for item in value]
    are_sentences = sum(len(item.split()) for item in items) > 3 * len(items)
    is_tokens = any(isinstance(value, list) for value in sample) and not are_sentences
    return _json_documents(file, records, text_key, id_key, is_tokens), is_tokens


def _as_text(value: Any, is_tokens: bool = False) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(token, str) for token in value):
        return " ".join(("_".join(token.split()) for token in value) if is_tokens else value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value) if isinstance(value, int | float) else None


def _json_documents(
    file: TextFile,
    records: Iterable[tuple[int | None, Any]],
    text_key: Any,
    id_key: Any,
    is_tokens: bool,
) -> Documents:
    for number, (line, record) in enumerate(records, 1):
        name = None
        if text_key is not None:
            if not isinstance(record, dict):
                raise InputError(file.path, line, f"record {number} is not a JSON object")
            if text_key not in record or (id_key and id_key not in record):
                record = _flattened(record)
            if (name := record.get(id_key)) is not None:
                name = str(name).encode(errors="replace").decode()
            record = record.get(text_key)
        if (text := _as_text(record, is_tokens)) is None:
            cause = f"the text of record {number} is neither a string nor a list of strings"
            raise InputError(file.path, line, cause)
        yield name, text.encode(errors="replace")
