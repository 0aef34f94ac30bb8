"""Turns a file, however it was compressed and encoded, into chunks of whole UTF-8 lines."""

import bz2
import codecs
import contextlib
import functools
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
from isal import igzip, isal_zlib

from vbcore.io.errors import MAX_LINE_BYTES, InputError

CHUNK_BYTES = 2**20
#: In order of preference: text that is valid UTF-8 is hardly ever anything else.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "utf_16_le", "utf_16_be"]
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": igzip.open,  # several times as fast as the standard library
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_DAMAGE: Any = (OSError, EOFError, zlib.error, isal_zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def plain_name(path: str | PurePath) -> PurePath:
    """The path without the suffix of its compression."""
    path = PurePath(path)
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED_SUFFIXES else path


@contextlib.contextmanager
def reporting_damage(path: object) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except _DAMAGE as error:
        raise InputError(path, None, f"the file is damaged or cut short ({error})") from None


def decompressed(stream: Any) -> Any:
    """A stream of the contents, going by the first bytes. The caller closes ``stream``."""
    start = stream.peek(16)
    for signature, decompress in _DECOMPRESSORS.items():
        if start.startswith(signature):
            return decompress(stream)
    return stream


class TextFile:
    """A text file that is read once. ``head`` shows its start without using it up."""

    def __init__(self, path: str | PurePath, stream: Any, encoding: str | None) -> None:
        self.path = path
        self.notes: list[str] = []
        self._chunks = _whole_lines(path, _as_utf8(path, stream, encoding, self.notes))

    @functools.cached_property
    def head(self) -> str:
        """The first megabyte or so, in whole lines."""
        first = list(itertools.islice(self._chunks, 1))
        self._chunks = itertools.chain(first, self._chunks)
        return b"".join(first).decode()

    def chunks(self) -> Iterator[bytes]:
        """Whole lines in UTF-8, each ended by a line feed alone."""
        try:
            yield from self._chunks
        finally:
            self._chunks = iter(())

    def numbered_chunks(self) -> Iterator[tuple[int, bytes]]:
        line = 1
        for chunk in self.chunks():
            yield line, chunk
            line += chunk.count(b"\n")

    def lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(io.StringIO(chunk.decode()) for chunk in self.chunks())


def _as_utf8(path: object, stream: Any, encoding: str | None, notes: list[str]) -> Iterator[bytes]:
    decoder = None
    is_named = bool(encoding)
    n_bytes = 0
    for raw in itertools.chain(iter(functools.partial(stream.read, CHUNK_BYTES), b""), [b""]):
        # ASCII reads the same in UTF-8 and Windows-1252, so the choice can wait.
        if not encoding and raw.isascii() and b"\0" not in raw:
            n_bytes += len(raw)
            yield raw
            continue
        if not encoding:
            raw += stream.readline(CHUNK_BYTES)
            encoding = _encoding_of(path, _whole_characters(raw) if stream.peek(1) else raw)
            if encoding == "cp1252":
                notes.append("Text that is not Unicode was read as Windows-1252.")
        if encoding == "cp1252" and not is_named and _is_mostly_utf8(raw):
            before = re.split(rb"[\x80-\xff]", raw, maxsplit=1)[0].decode()
            raise _Undecodable(before, "UTF-8 follows Windows-1252; save the file in one encoding")
        try:
            is_first = decoder is None
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            text = decoder.decode(raw, final=not raw)
        except LookupError:
            raise InputError(path, None, f"there is no encoding named {encoding!r}") from None
        except UnicodeError as error:
            before = raw[: getattr(error, "start", 0)].decode(encoding, "replace")
            cause = f"this is not {encoding} text; name the encoding"
            if encoding == "utf_8" and not is_named:
                cause = "the file is UTF-8, but a character here is not; retype or remove it"
            raise _Undecodable(before, cause) from None
        if "\0" in text:
            cause = "a zero byte shows that this is not plain text; if it is, name the encoding"
            raise _Undecodable(text[: text.index("\0")], cause)
        yield (text.removeprefix("\ufeff") if is_first and not n_bytes else text).encode()


class _Undecodable(Exception):
    """Holds the good text of the chunk in hand, and the cause."""


def _whole_characters(raw: bytes) -> bytes:
    """The bytes up to a late line end or the like, which no encoding puts inside a character."""
    end = raw.rfind(b"\n\0")
    if end <= 0:
        end = max(map(raw.rfind, b'\n ,"'))
    return raw[: end + end % 2] if end > 0 else raw


def _is_mostly_utf8(raw: bytes) -> bool:
    """Windows-1252 accepts nearly any bytes, so it would hide a flaw in UTF-8 and garble all."""
    text = raw.decode(errors="ignore")
    n_good = len(text) - len(text.encode("ascii", "ignore"))
    return raw.startswith(codecs.BOM_UTF8) or n_good > len(raw) - len(text.encode())


def _encoding_of(path: object, raw: bytes) -> str:
    if b"\0" not in raw and not raw.startswith(_UTF16_MARKS) and _is_mostly_utf8(raw):
        return "utf_8"
    from charset_normalizer import from_bytes

    matches = from_bytes(raw, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    # Nearly any bytes decode as UTF-16 without a mark, but not into lines and spaces.
    found = [
        match.encoding
        for match in matches
        if not match.encoding.startswith("utf_16_") or re.search("[ \n]", str(match))
    ]
    if not found:
        cause = "this is not UTF-8, UTF-16 or Windows-1252 text; if it is text, name the encoding"
        raise InputError(path, None, cause)
    if b"\0" in raw and found[0].startswith("utf_16"):
        return found[0]
    return min(found, key=ENCODINGS.index)


def _whole_lines(path: object, pieces: Iterator[bytes]) -> Iterator[bytes]:
    line = 1
    held: list[bytes] = []
    after_return = False
    try:
        for piece in pieces:
            if after_return and piece.startswith(b"\n"):
                piece = piece[1:]
            after_return = piece.endswith(b"\r")
            if b"\r" in piece:
                piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            end = piece.rfind(b"\n") + 1
            if end:
                yield b"".join([*held, memoryview(piece)[:end]])
                line += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == 10))
                held = []
            held.append(piece[end:])
            if sum(map(len, held)) > MAX_LINE_BYTES:
                cause = f"the line is past the limit of {MAX_LINE_BYTES:,} bytes"
                raise InputError(path, line, cause)
    except _Undecodable as error:
        before, cause = error.args
        raise InputError(path, line + before.count("\n"), cause) from None
    if any(held):
        yield b"".join([*held, b"\n"])
