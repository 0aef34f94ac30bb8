"""The error that bad input raises, and the limits on input."""

from collections.abc import Sequence

from vbcore._validation import check_memory

#: The longest line, field, or file in a folder.
MAX_LINE_BYTES = 2**28
MAX_DOCUMENTS = 2**31 - 1
MAX_WORDS = 20_000_000
#: Memory for the name of one row or column, as a Python string in a list.
BYTES_PER_NAME = 80


class InputError(ValueError):
    """A file cannot be read. The message is one line: ``file, line N: cause``.

    Attributes
    ----------
    path : str
    line : int or None
        Counted from 1. None where no one line is at fault.
    cause : str
    """

    def __init__(self, path: object, line: int | None, cause: str) -> None:
        super().__init__(str(path), line, cause)
        self.path, self.line, self.cause = str(path), line, cause

    def __str__(self) -> str:
        place = self.path if self.line is None else f"{self.path}, line {self.line}"
        return " ".join(f"{place}: {self.cause.rstrip('.')}.".splitlines())


def check_size(
    path: object, line: int | None, n_documents: int, n_words: int, n_bytes: float = 0
) -> None:
    """Refuse a shape past the limits, or one whose words and ``n_bytes`` memory cannot hold."""
    for size, limit, noun in (
        (n_documents, MAX_DOCUMENTS, "documents"),
        (n_words, MAX_WORDS, "words"),
    ):
        if size > limit:
            raise InputError(path, line, f"{size:,} {noun} are past the limit of {limit:,}")
    try:
        check_memory(n_bytes + BYTES_PER_NAME * n_words, "a corpus of this size")
    except MemoryError as error:
        raise InputError(path, line, str(error)) from None


def quoted(text: str) -> str:
    """A piece of the user's file, short enough for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:8])) + (", ..." if len(names) > 8 else "")
