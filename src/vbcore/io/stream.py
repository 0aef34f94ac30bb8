"""Reads any corpus as blocks of rows, parsing it once in bounded memory."""

import dataclasses
import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vbcore._validation import check_choice
from vbcore.io import counts as count_files
from vbcore.io import files, texts
from vbcore.io.archives import Folder, Npz, open_input
from vbcore.io.columns import is_known_name
from vbcore.io.counts import csr
from vbcore.io.errors import InputError, check_size, quoted
from vbcore.io.files import TextFile
from vbcore.io.formats import FORMATS, guess_format
from vbcore.io.numeric_table import NumericColumns, holds_counts, long_layout, read_long_counts
from vbcore.io.table import Table
from vbcore.io.tokenizer import Tokenizer, WordCounter, choose_words
from vbcore.io.vocabulary import SHARED_NAMES, read_vocabulary, vocabulary_beside

EXCERPT_CHARACTERS = 240
_BLOCK_DOCUMENTS = 2**15


class RowBlock(NamedTuple):
    """Consecutive documents. Pass ``counts`` through `CorpusStream.finish` before fitting."""

    counts: Any
    ids: list[str]
    excerpts: list[str] | None


@dataclasses.dataclass(eq=False)
class CorpusStream:
    """The documents of a corpus, as an iterable of `RowBlock`. Each iteration parses the file.

    The vocabulary depends on the whole file, so a block's columns are provisional, and later
    blocks may be wider. Store the blocks; after the last, `finish` gives each its final columns.
    The parameters are those of `read_corpus`.

    Attributes
    ----------
    words : list of str
        The final vocabulary. This and the rest are set when an iteration ends.
    n_documents : int
    format_read, tokenizer_used, unknown_share, notes
        The ``format``, ``tokenizer``, ``unknown_share`` and ``notes`` of a `Corpus`.
    """

    path: str | os.PathLike[str]
    _: dataclasses.KW_ONLY
    format: str | None = None
    vocabulary: Sequence[str] | str | os.PathLike[str] | None = None
    vocabulary_file: str | os.PathLike[str] | None = None
    tokenizer: Tokenizer | None = None
    text_column: str | int | None = None
    id_column: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    first_id: int | None = None

    def __post_init__(self) -> None:
        if self.format is not None:
            check_choice(self.format, "format", FORMATS)
        if self.first_id not in (None, 0, 1):
            raise ValueError(f"first_id must be 0, 1 or None, not {self.first_id!r}.")
        self._wanted = None
        if isinstance(self.vocabulary, str | os.PathLike):
            self.vocabulary_file = self.vocabulary_file or self.vocabulary
        elif self.vocabulary is not None:
            self._wanted = list(map(str, self.vocabulary))
        self._columns: Any = None

    def __iter__(self) -> Iterator[RowBlock]:
        return self.blocks()

    def blocks(self, *, in_memory: bool = False, ordered: bool = True) -> Iterator[RowBlock]:
        """Parse the file.

        ``in_memory`` refuses at once a declared size that memory cannot hold. ``ordered=False``
        takes UCI or Matrix Market entries in any order, by holding them all.
        """
        self._in_memory, self._ordered = in_memory, ordered
        self.n_documents = 0
        self.tokenizer_used: Tokenizer | None = None
        self.notes: list[str] = []
        self._totals = np.zeros(0)
        self._document_counts = np.zeros(0, np.int64)
        with open_input(Path(self.path), self.encoding) as source:
            names = yield from self._read(source)
            self.notes = source.notes + self.notes
        if not self.n_documents:
            raise InputError(self.path, None, "there are no documents")
        self._settle_columns(names)

    def finish(self, counts: Any) -> Any:
        """A block's counts with one column for each of ``words``, sorted. May reuse ``counts``."""
        if self._columns is None:
            raise ValueError("The columns are known only after the last block has been read.")
        indptr, indices, values = counts.indptr, counts.indices, counts.data
        if not self._columns_stay:
            indices = self._columns[indices]
            values = np.where(indices < 0, 0.0, values)
            np.maximum(indices, 0, out=indices)
        counts = csr(indptr, indices, values, len(self.words))
        if not values.all():
            counts.eliminate_zeros()
        if not counts.has_sorted_indices and counts.nnz > len(self.words):
            # Two linear passes beat sorting each row.
            counts = counts.tocsc().tocsr()
        counts.sum_duplicates()
        return counts

    # Each reader below yields blocks and returns the names of their columns.

    def _read(self, source: TextFile | Folder | Npz) -> Generator[RowBlock, None, list[str | None]]:
        if isinstance(source, Folder):
            self.format_read = "folder"
            return self._from_text(texts.folder_documents(source, self.encoding))
        if isinstance(source, Npz):
            self.format_read = "npz"
            return self._from_matrix(source.path, count_files.read_npz(source))
        self.format_read = self.format or guess_format(source)
        if self.format_read == "lines" and self.text_column is not None and not self.format:
            self.format_read = "table"
        match self.format_read:
            case "lines":
                return self._from_text(texts.line_documents(source))
            case "jsonl":
                return self._from_text(
                    *texts.json_documents(source, self.text_column, self.id_column)
                )
            case "table":
                return self._from_table(source)
            case "ldac":
                return self._from_ldac(source)
            case "svmlight":
                return self._from_svmlight(source)
            case "matrix_market" if not count_files.is_plain_matrix_market(source):
                return self._from_matrix(source.path, count_files.read_matrix_market(source))
        return self._from_triples(source)

    def _from_text(
        self, documents: texts.Documents, is_tokens: bool = False
    ) -> Generator[RowBlock, None, Any]:
        tokenizer = self.tokenizer or Tokenizer(pretokenized=is_tokens)
        if self._wanted is None and self.vocabulary_file is not None:
            listed = read_vocabulary(Path(self.vocabulary_file), self.encoding)
            self._wanted = list(dict.fromkeys(map(tokenizer.normalise, listed)))
        counter = WordCounter(tokenizer, self._wanted or ())
        self.tokenizer_used = tokenizer
        for ids, batch in _batches(documents):
            counts = csr(*counter.count(batch), len(counter.columns))
            yield self._block(counts, ids, list(map(_excerpt, batch)))
        return list(counter.columns)

    def _from_table(self, file: TextFile) -> Generator[RowBlock, None, Any]:
        table = Table(file, self.delimiter, self.header)
        self.notes = table.notes
        if self.text_column is None and long_layout(table):
            counts, ids, words = read_long_counts(table, self.decimal)
            yield self._block(counts, ids)
            return words
        if self.text_column is not None or not holds_counts(table):
            text = table.text_index(self.text_column)
            if text is not None:
                if len(table.names) > 1 or (table.has_header and not is_known_name(table.names[0])):
                    self.notes.append(f"The text comes from column {quoted(table.names[text])}.")
                id_index = table.id_index(self.id_column, text)
                documents = table.documents(text, id_index, is_guess=self.text_column is None)
                return (yield from self._from_text(documents))
        numbers = NumericColumns(table, None, self.id_column, self.decimal, labels_are_ids=True)
        self.notes.append("No column holds text, so the numbers were read as counts of words.")
        for block in numbers.blocks():
            yield self._block(numbers.counts(block), numbers.ids(block))
        width = len(numbers.names)
        names = numbers.words() or self._words_of_shape(file.path, width, width)[0]
        return names or self._by_position(width, first_id=1)

    def _from_ldac(self, file: TextFile) -> Generator[RowBlock, None, Any]:
        words = self._own_words(file.path)
        for counts in count_files.ldac_blocks(file, words and len(words)):  # type: ignore[arg-type]
            yield self._block(counts)
        return words or self._by_position(len(self._totals), first_id=0)

    def _from_triples(self, file: TextFile) -> Generator[RowBlock, None, Any]:
        header, chunks = count_files.read_sizes(file)
        header.check(file.path, in_memory=self._in_memory)
        words, transpose = self._words_of_shape(file.path, header.n_rows, header.n_columns)
        for counts in count_files.triple_blocks(
            file, header, chunks, transpose=transpose, ordered=self._ordered
        ):
            yield self._block(counts)
        return words or self._by_position(header.n_columns, first_id=1)

    def _from_matrix(self, path: Any, matrix: Any) -> Generator[RowBlock, None, Any]:
        words, transpose = self._words_of_shape(path, *matrix.shape)
        yield self._block(matrix.T.tocsr() if transpose else matrix)
        return words or self._by_position(matrix.shape[1], int(self.format_read != "npz"))

    def _from_svmlight(self, file: TextFile) -> Generator[RowBlock, None, Any]:
        words = self._own_words(file.path)
        first_id = self.first_id
        for base, note in enumerate(("zero-based", "one-based")):
            if first_id is None and f"# Column indices are {note}" in file.head:
                first_id = base
        uses_zero = False
        for counts in count_files.svmlight_blocks(file):
            uses_zero = uses_zero or not counts.indices.all()
            yield self._block(counts)
        width = len(self._totals)
        known = words or self._wanted
        if first_id is None:
            if uses_zero:
                first_id = 0
            elif known and not words and known[0] in ("0", "1") and known[-1].isdecimal():
                first_id = int(known[0])
            elif not known or width > len(known):
                first_id = 1
            else:
                cause = "the word ids could start at 0 or at 1; name the first id"
                raise InputError(file.path, None, cause)
        if first_id and uses_zero:
            raise InputError(file.path, None, "word id 0 is used, but the ids should start at 1")
        if words and width - first_id > len(words):
            cause = f"word id {width - 1} is past the {len(words):,} words of the vocabulary"
            raise InputError(file.path, None, cause)
        return [None] * first_id + (words or self._by_position(width - first_id, first_id))

    def _own_words(self, path: Any, sizes: Sequence[int] = ()) -> list[str] | None:
        file = self.vocabulary_file or vocabulary_beside(path)
        if file is None:
            return None
        words = read_vocabulary(Path(file), self.encoding, sizes)
        self.notes.append(f"The words come from {file}.")
        self._words_file = Path(file)
        return words

    def _words_of_shape(self, path: Any, n_rows: int, n_columns: int) -> tuple[Any, bool]:
        """The file's own words, and whether they name its rows, as in single-cell data."""
        words = self._own_words(path, (n_columns, n_rows))
        if words is None:
            if self._wanted is not None and n_columns > len(self._wanted):
                cause = f"the file has {n_columns:,} columns, the vocabulary {len(self._wanted):,}"
                raise InputError(path, None, f"{cause} words; name the file's own vocabulary file")
            return None, False
        if len(words) == n_rows != n_columns and self.format_read != "uci":
            self.notes.append("The rows are words, so the columns were read as documents.")
            return words, True
        # Some writers declare only the words in use, but any vocab.txt may belong to another file.
        is_its_own = (
            self.vocabulary_file or files.plain_name(self._words_file).name not in SHARED_NAMES
        )
        if len(words) < n_columns or (len(words) > n_columns and not is_its_own):
            cause = f"the file has {n_columns:,} columns, but {self._words_file} has {len(words):,}"
            raise InputError(path, None, f"{cause} words; name the right vocabulary file")
        return words, False

    def _by_position(self, width: int, first_id: int) -> list[str | None]:
        """Names for the columns of a file that has no words of its own."""
        check_size(self.path, None, 0, width)
        if self._wanted is None:
            return list(map(str, range(first_id, first_id + width)))
        self.notes.append("The file has no words of its own, so columns were matched by position.")
        return [*self._wanted, *[None] * (width - len(self._wanted))]

    def _block(self, counts: Any, ids: Any = None, excerpts: list[str] | None = None) -> RowBlock:
        n_rows, width = counts.shape
        if (extra := width - len(self._totals)) > 0:
            self._totals = np.pad(self._totals, (0, extra))
            self._document_counts = np.pad(self._document_counts, (0, extra))
        if self.tokenizer_used or self._wanted is not None:
            np.add.at(self._totals, counts.indices, counts.data)
            np.add.at(self._document_counts, counts.indices, 1)
        numbers = range(self.n_documents + 1, self.n_documents + n_rows + 1)
        self.n_documents += n_rows
        if ids is None:
            return RowBlock(counts, list(map(str, numbers)), excerpts)
        ids = [str(n) if name is None else name for n, name in zip(numbers, ids, strict=True)]
        return RowBlock(counts, ids, excerpts)

    def _settle_columns(self, names: list[Any]) -> None:
        if self._wanted is not None:
            self.words = self._wanted
        elif self.tokenizer_used:
            self.words, self.tokenizer_used = choose_words(
                self.tokenizer_used, names, self.n_documents, self._document_counts, self._totals
            )
        else:
            self.words = [name for name in names if name is not None]
        if not self.words:
            cause = "no word is left after the stop words and frequency limits"
            raise InputError(
                self.path, None, cause if self.tokenizer_used else "there are no words"
            )
        self._columns = _positions(names, self.words)
        self._columns_stay = np.array_equal(self._columns, np.arange(len(names)))
        self.unknown_share = 0.0
        if self._wanted is not None and (total := self._totals.sum()):
            unknown = self._columns[: len(self._totals)] < 0
            self.unknown_share = float(self._totals[unknown].sum() / total)


def _positions(names: list[str | None], words: list[str]) -> Any:
    """The place of each name among the words, or -1. The second of a name goes to the second."""
    if names == words:
        return np.arange(len(words), dtype=np.int32)
    first: dict[str | None, int] = {}
    following: dict[int, int] = {}
    for place in reversed(range(len(words))):
        if words[place] in first:
            following[place] = first[words[place]]
        first[words[place]] = place
    places = []
    for name in names:
        places.append(place := first.get(name, -1))
        if place in following:
            first[name] = following[place]
    return np.array(places, np.int32)


def _batches(documents: texts.Documents) -> Iterator[tuple[list[str | None], list[bytes]]]:
    ids, batch, size = [], [], 0
    for name, text in documents:
        ids.append(name)
        batch.append(text)
        size += len(text)
        if size >= files.CHUNK_BYTES or len(batch) >= _BLOCK_DOCUMENTS:
            yield ids, batch
            ids, batch, size = [], [], 0
    if batch:
        yield ids, batch


def _excerpt(text: bytes) -> str:
    start = " ".join(text[: 4 * EXCERPT_CHARACTERS].decode(errors="ignore").split())
    if len(start) <= EXCERPT_CHARACTERS and len(text) <= 4 * EXCERPT_CHARACTERS:
        return start
    return start[: EXCERPT_CHARACTERS - 1] + "…"
