"""A whole corpus in memory."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vbcore.io.counts import OutOfOrderError, csr
from vbcore.io.stream import CorpusStream, RowBlock
from vbcore.io.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Documents as counts of words: one row for each input document, in order, empty ones too.

    Attributes
    ----------
    counts : scipy.sparse.csr_array of shape (n_documents, n_words)
        Float64, with sorted indices.
    vocabulary : list of str
        The word of each column, or its id in a count file that has no vocabulary.
    ids : list of str
        File names, the id column, or row numbers from 1. They may repeat.
    excerpts : list of str or None
        The start of each text. None for count files.
    tokenizer : Tokenizer or None
        The settings that read new text as this was read. None for count files.
    unknown_share : float
        The share of tokens dropped because a given ``vocabulary`` lacks them.
    format : str
        The format that was read.
    notes : list of str
        Choices made while reading that a user may want to check, a sentence each.
    """

    counts: Any
    vocabulary: list[str]
    ids: list[str]
    excerpts: list[str] | None
    tokenizer: Tokenizer | None
    unknown_share: float
    format: str
    notes: list[str]

    @property
    def n_empty(self) -> int:
        """The number of documents with no word of the vocabulary."""
        return int(np.count_nonzero(np.diff(self.counts.indptr) == 0))

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        empty = f" ({self.n_empty:,} empty)" if self.n_empty else ""
        unknown = f", {self.unknown_share:.1%} unknown" if self.unknown_share else ""
        return (
            f"<Corpus of {len(self):,} documents{empty}, {len(self.vocabulary):,} words, "
            f"{self.counts.data.sum():,.0f} tokens{unknown}; format {self.format}>"
        )


def read_corpus(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    vocabulary: Sequence[str] | str | os.PathLike[str] | None = None,
    vocabulary_file: str | os.PathLike[str] | None = None,
    tokenizer: Tokenizer | None = None,
    text_column: str | int | None = None,
    id_column: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    first_id: int | None = None,
) -> Corpus:
    """Read text or counts from a file, a folder or an archive.

    Parameters
    ----------
    path : path
        A folder of text files, a SciPy ``.npz`` file, or a file in one of the formats below.
        Any may be compressed with gzip, bzip2, xz or zip.
    format : {"lines", "table", "jsonl", "ldac", "uci", "matrix_market", "svmlight"}, optional
        By default the file's name and first lines tell.
    vocabulary : sequence of str, optional
        The columns of the result, as when reading new input for a fitted model. Other words are
        dropped, and counted in ``unknown_share``. A path here stands for ``vocabulary_file``.
    vocabulary_file : path, optional
        The words of a count file's ids; by default, a vocabulary file beside it. For text, the
        words to keep.
    tokenizer : Tokenizer, optional
        What counts as a word, the stop words and the frequency limits.
    text_column, id_column : str or int, optional
        A column of a table, by name or by number from 1, or a field of JSON records.
    encoding : str, optional
        Needed only for encodings other than UTF-8, UTF-16 and Windows-1252.
    delimiter, decimal, header : optional
        For a table that is ambiguous; see `read_table`.
    first_id : {0, 1}, optional
        The id of the first word in a svmlight file, where the file does not show it.

    Returns
    -------
    Corpus

    Raises
    ------
    InputError
        If the file is malformed, ambiguous or past a limit.
    """
    stream = CorpusStream(**locals())
    try:
        return _gather(stream, stream.blocks(in_memory=True))
    except OutOfOrderError:
        if not (os.path.isfile(path) or os.path.isdir(path)):  # a pipe cannot be read again
            raise
    return _gather(stream, stream.blocks(in_memory=True, ordered=False))


class _Growing:
    """An array that grows in place, so that the counts are never in memory twice."""

    def __init__(self, dtype: type, room: int) -> None:
        # Room that stays untouched costs nothing, and a large array gets quicker pages.
        self._array: Any = np.empty(room, dtype)
        self._size = 0

    def extend(self, values: Any) -> None:
        start, self._size = self._size, self._size + len(values)
        if self._size > len(self._array):
            self._array.resize(self._size + self._size // 4, refcheck=False)
        self._array[start : self._size] = values

    def finished(self) -> Any:
        self._array.resize(self._size, refcheck=False)
        return self._array


def _gather(stream: CorpusStream, blocks: Iterator[RowBlock]) -> Corpus:
    room = min(os.path.getsize(stream.path), 2**24)
    lengths = _Growing(np.int64, 1)
    indices, values = _Growing(np.int32, room), _Growing(np.float64, room)
    lengths.extend([0])
    ids: list[str] = []
    excerpts: list[str] = []
    width = 0
    for block in blocks:
        counts = block.counts
        lengths.extend(np.diff(counts.indptr))
        indices.extend(counts.indices)
        values.extend(counts.data)
        ids += block.ids
        excerpts += block.excerpts or []
        width = max(width, counts.shape[1])
    counts = csr(lengths.finished().cumsum(), indices.finished(), values.finished(), width)
    return Corpus(
        counts=stream.finish(counts),
        vocabulary=stream.words,
        ids=ids,
        excerpts=excerpts or None,
        tokenizer=stream.tokenizer_used,
        unknown_share=stream.unknown_share,
        format=stream.format_read,
        notes=stream.notes,
    )
