"""Finds and reads the file that names the columns of a count file."""

import csv
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePath

from vbcore.io.archives import open_input
from vbcore.io.columns import bare
from vbcore.io.errors import InputError
from vbcore.io.files import TextFile, plain_name

SHARED_NAMES = ("vocab.txt", "vocabulary.txt", "features.tsv", "genes.tsv", "genes.csv")
_WORD_COLUMNS = ("word", "term", "token", "symbol", "gene", "feature", "name")


def vocabulary_beside(path: str | PurePath) -> Path | None:
    name = plain_name(path)
    candidates = [f"{name.name}.vocab", f"{name.stem}.vocab", f"{name.stem}.vocab.txt"]
    if name.name.startswith("docword."):
        candidates.append(name.name.replace("docword", "vocab", 1))
    candidates += [f"vocab.{name.stem}.txt", *SHARED_NAMES]
    for candidate in candidates:
        for suffix in ("", ".gz", ".bz2", ".xz"):
            if (file := Path(path).with_name(candidate + suffix)).is_file():
                return file
    return None


def read_vocabulary(path: Path, encoding: str | None, sizes: Sequence[int] = ()) -> list[str]:
    """One word a line, a table with a column of words, or gensim's `id word frequency` lines.

    ``sizes`` are the numbers of words that the count file allows, the likeliest first.
    """
    with open_input(path, encoding) as file:
        if not isinstance(file, TextFile):
            raise InputError(path, None, "a vocabulary must be one text file")
        lines = [unicodedata.normalize("NFC", line.strip()) for line in file.lines()]
    while lines and not lines[-1]:
        lines.pop()
    filled = list(filter(None, lines))
    if not filled:
        raise InputError(path, None, "the vocabulary is empty")
    if (words := _numbered_words(filled)) is not None:
        return words
    if plain_name(path).suffix.lower() in (".csv", ".tsv"):
        return _word_column(path, filled, sizes)
    size = _first_among(sizes, len(filled), len(lines))
    if len(filled) < len(lines) and size != len(lines):
        if size is None:
            cause = "a blank line may or may not stand for a word id; remove it or give it a word"
            raise InputError(path, lines.index("") + 1, cause)
        lines = filled
    # What follows a tab is a frequency or the like.
    return [line.partition("\t")[0] for line in lines]


def _first_among(sizes: Sequence[int], *possible: int) -> int | None:
    return next((size for size in sizes if size in possible), None)


def _numbered_words(lines: list[str]) -> list[str] | None:
    if "\t" not in lines[-1]:
        return None
    rows = [line.split("\t") for line in lines[lines[0].isdecimal() :]]
    if not rows or not all(
        len(row) > 1 and row[0].isdecimal() and len(row[0]) < 10 for row in rows
    ):
        return None
    words = {int(row[0]): row[1] for row in rows}
    first = min(words)
    if first > 1 or not max(words) - first + 1 == len(words) == len(rows):
        return None
    return [words[i] for i in sorted(words)]


def _word_column(path: Path, lines: list[str], sizes: Sequence[int]) -> list[str]:
    try:
        rows = list(csv.reader(lines, delimiter=max(",\t;", key=lines[0].count)))
    except csv.Error as error:
        raise InputError(path, None, str(error)) from None
    names = list(map(bare, rows[0]))
    named = [names.index(name) for name in _WORD_COLUMNS if name in names]
    size = _first_among(sizes, len(rows), len(rows) - 1)
    if size == len(rows) - 1 or (named and size is None):
        rows = rows[1:]
    if named:
        column = named[0]
    else:
        # 10x Genomics puts the readable name after an accession number; others, after an index.
        is_key = bool(rows) and (rows[-1][0].isdecimal() or rows[-1][0].startswith("ENS"))
        column = int(is_key and len(names) > 1)
    return [row[column].strip() if column < len(row) else "" for row in rows]
