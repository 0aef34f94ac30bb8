"""Tells the format of a text file from its name and its first lines."""

import json
import re

from vbcore.io.columns import is_known_name
from vbcore.io.files import TextFile, plain_name

FORMATS = ("lines", "table", "jsonl", "ldac", "uci", "matrix_market", "svmlight")
_SUFFIXES = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], "table"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".ldac", ".lda-c", ".blei"], "ldac"),
    **dict.fromkeys([".mtx", ".mm"], "matrix_market"),
    **dict.fromkeys([".svmlight", ".libsvm", ".svm"], "svmlight"),
    ".uci": "uci",
}
# Loose on purpose: a damaged count file should get its error, and not be read as prose.
_PAIRS = re.compile(r"[-+.,\deE]*+(\s*+(qid|-?\d++):[^\s:]*+)*+")


def guess_format(file: TextFile) -> str:
    name = plain_name(file.path)
    if name.suffix.lower() in _SUFFIXES:
        return _SUFFIXES[name.suffix.lower()]
    raw = [line for line in file.head.split("\n", 50)[:50] if line.strip()]
    lines = [line.strip() for line in raw]
    if not lines:
        return "lines"
    if re.match("%%?matrixmarket", lines[0], re.IGNORECASE):
        return "matrix_market"
    if name.name.startswith("docword.") or _is_uci(lines):
        return "uci"
    if _is_json_object(lines[0]):
        return "jsonl"
    data = list(filter(None, (line.partition("#")[0].strip() for line in lines)))
    pairs = [line for line in data if _PAIRS.fullmatch(line)]
    if 2 * len(pairs) >= len(data) and any(":" in line for line in pairs):
        counted = sum(line.split(None, 1)[0] == str(line.count(":")) for line in pairs)
        return "ldac" if 2 * counted >= len(pairs) else "svmlight"
    return "table" if _is_table(raw) else "lines"


def _is_uci(lines: list[str]) -> bool:
    sizes, entries = lines[:3], lines[3:4]
    return (
        len(sizes) == 3
        and all(map(str.isdecimal, sizes))
        and all(re.fullmatch(r"-?\d+\s+-?\d+\s+\S+", line) for line in entries)
    )


def _is_json_object(line: str) -> bool:
    try:
        return line.startswith("{") and bool(json.loads(line))
    except (ValueError, RecursionError):
        return False


def _is_table(lines: list[str]) -> bool:
    """Spreadsheets save tab-separated tables as .txt, so the name does not settle it."""
    if len(lines) < 2:
        return False
    for line in lines[:5]:
        cells = [cell.strip('" ') for cell in re.split("[\t,;]", line, maxsplit=50)]
        # Prose has a space after its commas.
        if len(cells) > 1 and not re.search("[,;] ", line) and any(map(is_known_name, cells)):
            return True
    tabs = {line.count("\t") for line in lines}
    if len(tabs) == 1 and tabs != {0}:
        return all("\t" in line.strip() for line in lines[1:])
    return all(re.fullmatch(r"[\d.]++([\s,;]++[\d.]++)++\s*", line) for line in lines[1:])
