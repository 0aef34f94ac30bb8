"""Users' files in, and models out. Names load on first use, so reading imports no estimator."""

import importlib
from typing import Any

_HOMES = {
    "Corpus": "corpus",
    "read_corpus": "corpus",
    "CorpusStream": "stream",
    "InputError": "errors",
    "NumericTable": "numeric_table",
    "read_table": "numeric_table",
    "Tokenizer": "tokenizer",
    "load": "model_file",
    "save": "model_file",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
