"""Opens what the user named as input, and reads it as a corpus."""

import contextlib
import dataclasses
import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vbcore.cli.arguments import given
from vbcore.cli.console import Console, counted
from vbcore.io.archives import open_input
from vbcore.io.corpus import Corpus, read_corpus
from vbcore.io.errors import InputError
from vbcore.io.files import TextFile
from vbcore.io.tokenizer import ENGLISH_STOP_WORDS, Tokenizer

TABLE_FLAGS = ("id_column", "encoding", "delimiter", "decimal", "header")
_CORPUS_FLAGS = ("format", "text_column", "vocabulary_file", "first_id", *TABLE_FLAGS)


@contextlib.contextmanager
def rereadable(name: str) -> Iterator[Path]:
    """The named file or folder, or a copy of standard input or of a pipe."""
    if name != "-" and (os.path.isfile(name) or os.path.isdir(name)):
        yield Path(name)
        return
    with contextlib.ExitStack() as stack:
        source = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), Path(name).name)
        with copy.open("wb") as stream:
            shutil.copyfileobj(source, stream)
        try:
            yield copy
        except InputError as error:
            if error.path != str(copy):
                raise
            raise InputError(name, error.line, error.cause) from None


@contextlib.contextmanager
def text_file(path: str | Path, encoding: str | None) -> Iterator[TextFile]:
    with open_input(Path(path), encoding) as file:
        if not isinstance(file, TextFile):
            raise InputError(path, None, "this must be one text file")
        yield file


def corpus_from(args: Namespace, console: Console, **settings: Any) -> Corpus:
    """Read the input under the reading flags, and say what it held."""
    with rereadable(args.input) as path:
        corpus = read_corpus(path, **given(args, *_CORPUS_FLAGS), **settings)
    console.note(corpus.notes)
    console.say(
        f"Read {counted(len(corpus), 'document')} ({corpus.n_empty:,} empty): "
        f"{counted(corpus.counts.data.sum(), 'token')} "
        f"in a vocabulary of {counted(len(corpus.vocabulary), 'word')}."
    )
    return corpus


def corpus_facts(corpus: Corpus) -> dict[str, Any]:
    return {
        "n_documents": len(corpus),
        "n_empty_documents": corpus.n_empty,
        "n_words": len(corpus.vocabulary),
        "n_tokens": float(corpus.counts.data.sum()),
        "unknown_share": corpus.unknown_share,
    }


def tokenizer_from(args: Namespace) -> Tokenizer:
    tokenizer = Tokenizer(
        pretokenized=args.pretokenized,
        lowercase=not args.keep_case,
        keep_numbers=args.keep_numbers,
        **given(args, "min_length", "min_documents", "max_document_share", "max_words"),
    )
    if args.stop_words is None and args.drop_words is None:
        return tokenizer
    lists = [tokenizer.stop_list()] if args.stop_words is None else []
    lists += [_stop_list(name, args.encoding) for name in args.stop_words or []]
    stop_words = [word for words in (*lists, args.drop_words or []) for word in words]
    return dataclasses.replace(tokenizer, stop_words=stop_words)


def _stop_list(name: str, encoding: str | None) -> list[str]:
    if name in ("english", "none"):
        return list(ENGLISH_STOP_WORDS) if name == "english" else []
    if not os.path.exists(name):
        raise InputError(name, None, "--stop-words takes english, none or a file that exists")
    with text_file(name, encoding) as file:
        lines = [line.replace(",", " ").replace(";", " ") for line in file.lines()]
    return [word.strip('"') for line in lines for word in line.split()]
