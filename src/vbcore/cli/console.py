"""What the commands print. Results go to standard output, and remarks to standard error."""

import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

#: The library's messages speak of its parameters, which are flags here.
_FLAGS = {
    "max_iter": "--max-iter",
    "tol": "--tol",
    "n_init": "--restarts",
    "n_components": "-k",
    "n_particles": "--particles",
    "doc_topic_prior": "--doc-topic-prior",
    "topic_word_prior": "--topic-word-prior",
    "seed_words": "--seed-words",
    "log=True": "--log",
    "name the text column": "name it with --text-column",
    "name the encoding": "name the encoding with --encoding",
    "name the decimal mark": "name the decimal mark with --decimal",
    "name the first id": "name the first with --first-id",
    "name the right vocabulary file": "name the right one with --vocabulary",
    "name the file's own vocabulary file": "name the file's own vocabulary with --vocabulary",
}
_PARAMETER = rf"(?<![\w'\"/\\.-])({'|'.join(_FLAGS)})(?![\w'\"/\\]|\.\w)"
_CONTROL = r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+"


class Console:
    """Prints for one run, and keeps its notes and warnings for the report."""

    def __init__(self, *, quiet: bool, as_json: bool, saves: bool) -> None:
        self.quiet, self.as_json, self._saves = quiet, as_json, saves
        self.notes: list[str] = []
        self.warnings: list[str] = []

    @property
    def shows_progress(self) -> bool:
        return not self.quiet and sys.stderr.isatty()

    def say(self, text: str) -> None:
        if not self.quiet:
            print(one_line(text), file=sys.stderr)

    def note(self, notes: Iterable[str]) -> None:
        """Tell of choices that a user may want to check."""
        for note in notes:
            self.notes.append(note)
            self.say(note)

    def warn(self, text: str) -> None:
        if (text := one_line(_with_flags(text))) not in self.warnings:
            self.warnings.append(text)
            print(f"vbcore: warning: {text}", file=sys.stderr)

    def fail(self, text: str) -> None:
        print(f"vbcore: error: {one_line(text)}", file=sys.stderr)

    def result(self, facts: dict[str, Any], lines: Iterable[str]) -> None:
        """Print the facts for a program, or the lines for a person."""
        if self.as_json:
            print(json.dumps(_plain({**facts, "notes": self.notes, "warnings": self.warnings})))
        elif not (self.quiet and self._saves):
            print("\n".join(map(one_line, lines)))


def describe(error: Exception, path: str) -> str:
    """An error as one sentence that names a file: its own, or else the input."""
    if isinstance(error, OSError):
        place = "" if error.filename is None else f"{error.filename}: "
        return f"{place}{error.strerror or error}."
    if isinstance(error, ValueError | MemoryError | ArithmeticError):
        cause = _with_flags(getattr(error, "cause", str(error)) or "out of memory")
        line = f", line {number}" if (number := getattr(error, "line", None)) else ""
        return f"{getattr(error, 'path', path)}{line}: {cause.rstrip('.')}."
    return f"{type(error).__name__}: {error} (a fault in vbcore; --traceback shows where)."


def one_line(text: str) -> str:
    """Text with no line break, and no control character that a terminal would obey."""
    return re.sub(_CONTROL, " ", text)


def counted(n: float, noun: str) -> str:
    plural = "" if n == 1 else "es" if noun.endswith("s") else "s"
    return f"{n:,.0f} {noun}{plural}"


def aligned(rows: Sequence[Sequence[object]], left: Sequence[int] = ()) -> list[str]:
    """Rows as lines of columns. Those numbered in ``left`` are flush left."""
    cells = [[f"{c:.6g}" if isinstance(c, float) else str(c) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    layouts = [f"{'<' if i in left else '>'}{width}" for i, width in enumerate(widths)]
    return ["  ".join(map(format, row, layouts)).rstrip() for row in cells]


def _with_flags(text: str) -> str:
    return re.sub(_PARAMETER, lambda match: _FLAGS[match[1]], text)


def _plain(value: Any) -> Any:
    """A value in JSON's own types, with null for a number that JSON cannot spell."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
