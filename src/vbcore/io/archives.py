"""Finds what a path holds: one file, or the text files of a folder or an archive."""

import contextlib
import functools
import io
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from vbcore.io.errors import InputError, listed
from vbcore.io.files import TextFile, decompressed, plain_name, reporting_damage

_TEXT_SUFFIXES = {"", ".txt", ".text", ".md", ".markdown", ".rst"}
_COUNT_SUFFIXES = {".ldac", ".lda-c", ".blei", ".uci", ".mtx", ".mm", ".npz", ".svmlight"}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
_ABOUT = re.compile(r"(readme|licen[cs]e|copying|citation)(\.\w+)?", re.IGNORECASE)
_OTHER_FORMATS = {
    b"%PDF-": "a PDF file; save it as plain text",
    b"\xd0\xcf\x11\xe0": "an Office file; save it as CSV or plain text",
    b"PAR1\x15": "a Parquet file; save it as CSV or JSON Lines",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; use gzip, bzip2, xz or zip",
    b"\x93NUMPY": "a NumPy array; save it with scipy.sparse.save_npz",
}

Opener = Callable[[], Any]


@dataclass
class Folder:
    """Files by their names within a folder or an archive, in the order to read them."""

    path: Path
    files: dict[str, Opener]
    notes: list[str]


@dataclass
class Npz:
    path: Path
    stream: Any
    notes: list[str] = field(default_factory=list)


@contextlib.contextmanager
def open_input(path: Path, encoding: str | None) -> Iterator[TextFile | Folder | Npz]:
    with contextlib.ExitStack() as stack, reporting_damage(path):
        try:
            yield _contents(path, encoding, stack)
        except tarfile.TarError as error:
            raise OSError(error) from None


def _contents(path: Path, encoding: str | None, stack: contextlib.ExitStack) -> Any:
    if path.is_dir():
        files = _files_under(path)
    else:
        raw = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        stream = decompressed(raw)
        start = stream.peek(512)
        if start.startswith(b"PK\x03\x04"):
            stream = raw if stream is raw else io.BytesIO(stream.read())
            archive = stack.enter_context(zipfile.ZipFile(stream))
            names = archive.namelist()
            if all(name.endswith(".npy") for name in names):
                return Npz(path, stream)
            if {"[Content_Types].xml", "mimetype"} & set(names):
                raise InputError(path, None, "this is an Office file; save it as CSV or plain text")
            files = {
                name: functools.partial(_open_zipped, archive, name)
                for name in sorted(names)
                if not name.endswith("/")
            }
        elif start[257:262] == b"ustar" and b"\0" in start:
            files = _files_of_tar(stream, stack)
        else:
            for signature, cause in _OTHER_FORMATS.items():
                if start.startswith(signature):
                    raise InputError(path, None, f"this is {cause}")
            return TextFile(path, stream, encoding)
    files = {name: opener for name, opener in files.items() if not _is_hidden(name)}
    only = _only_data_file(path, list(files))
    if only is None:
        return _folder(path, files)
    if path.is_dir():
        return _contents(path / only, encoding, stack)
    stream = decompressed(stack.enter_context(files[only]()))
    if plain_name(only).suffix == ".npz":
        return Npz(path, io.BytesIO(stream.read()))
    # Named as if unpacked, so that its suffix tells its format and a vocabulary is found beside it.
    return TextFile(path.with_name(PurePosixPath(only).name), stream, encoding)


def _files_of_tar(stream: Any, stack: contextlib.ExitStack) -> dict[str, Opener]:
    # Reading in order of name means seeking back, which a compressed stream cannot do cheaply.
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    tar = stack.enter_context(tarfile.open(fileobj=copy, mode="r:"))  # noqa: SIM115
    members = {member.name.removeprefix("./"): member for member in tar if member.isfile()}
    return {name: functools.partial(tar.extractfile, members[name]) for name in sorted(members)}


def _open_zipped(archive: zipfile.ZipFile, name: str) -> Any:
    try:
        return archive.open(name)
    except RuntimeError as error:
        raise InputError(archive.filename, None, f"unpack this archive first ({error})") from None


def _files_under(folder: Path) -> dict[str, Opener]:
    def fail(error: OSError) -> None:
        raise error

    found = {}
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        prefix = "".join(f"{part}/" for part in PurePath(parent).relative_to(folder).parts)
        for name in names:
            if os.path.isfile(file := os.path.join(parent, name)):
                found[prefix + name] = functools.partial(open, file, "rb")
    return dict(sorted(found.items()))


def _is_hidden(name: str) -> bool:
    return any(
        part.startswith((".", "~$")) or part.lower() in _SYSTEM_FILES for part in name.split("/")
    )


def _suffix(name: str) -> str:
    return plain_name(name).suffix.lower()


def _only_data_file(path: Path, names: list[str]) -> str | None:
    """The one file that is the whole corpus, where the files are not documents themselves."""
    data = [name for name in names if not _ABOUT.fullmatch(PurePosixPath(name).name)]
    if len(data) == 1 and _suffix(data[0]) not in _TEXT_SUFFIXES:
        return data[0]
    if len(names) == 1 and not path.is_dir():
        return names[0]
    if len(names) > 8:
        return None
    suffixes = _COUNT_SUFFIXES | ({".dat"} if "vocab.txt" in names else set())
    found = [name for name in names if _suffix(name) in suffixes or name.startswith("docword.")]
    if not found:
        return None
    if not path.is_dir():
        raise InputError(path, None, f"unpack this archive and read {listed(found)}")
    if len(found) > 1:
        raise InputError(
            path, None, f"this folder holds several corpora; name one: {listed(found)}"
        )
    return found[0]


def _folder(path: Path, files: dict[str, Opener]) -> Folder:
    texts = {
        name: opener
        for name, opener in files.items()
        if (suffix := _suffix(name)) in _TEXT_SUFFIXES or suffix[1:].isdigit()
    }
    if not texts:
        hint = f" (it holds {listed(list(files))})" if files else ""
        raise InputError(path, None, f"there is no .txt, .md or other text file here{hint}")
    skipped = [name for name in files if name not in texts]
    note = f"Skipped what is not a text file ({len(skipped):,}): {listed(skipped)}."
    return Folder(path, texts, [note] if skipped else [])
