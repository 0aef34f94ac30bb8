import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

THEMES = [
    ["river", "boat", "water", "fish", "harbour", "sail", "wave", "shore"],
    ["bread", "oven", "flour", "butter", "café", "sugar", "dough", "salt"],
    ["star", "planet", "orbit", "moon", "comet", "rocket", "sky", "telescope"],
]
LENGTHS = [40, 30, 20]


class Outcome(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def themed_texts(n=90):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(THEMES[i % 3], LENGTHS[i % 3])) for i in range(n)]


def records(source):
    """The rows of CSV text, or of a CSV file, as dicts."""
    text = source.read_bytes().decode() if isinstance(source, Path) else source
    return list(csv.DictReader(io.StringIO(text, newline="")))


def write_rows(path, rows, **dialect):
    with open(path, "w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, **dialect).writerows(rows)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
