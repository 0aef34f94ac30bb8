"""``vbcore apply``: the topics or components of new input, under a saved model."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sklearn.base  # noqa: F401  (every model needs it, and it loads quickest here)

from vbcore.cli import output
from vbcore.cli.console import Console
from vbcore.cli.findings import document_columns
from vbcore.cli.sources import corpus_facts, corpus_from
from vbcore.io.errors import InputError
from vbcore.io.model_file import load

#: Facts for the JSON, and the arguments of `share_lines`.
Result = tuple[dict[str, Any], tuple[dict[str, Sequence[Any]], str, Any]]


def run(args: Namespace, console: Console) -> None:
    path = Path(args.model)
    if path.is_dir():
        path /= output.MODEL_FILE
    if args.output is not None:
        output.check_file(args.output, [str(path), args.input, args.vocabulary_file])
    model = load(path)
    applier = _APPLIERS.get(type(model).__name__)
    if applier is None:
        cause = f"apply takes a topic model or a mixture, but this is a {type(model).__name__}"
        raise InputError(path, None, cause)
    facts, (columns, noun, shares) = applier(
        model.set_params(n_jobs=args.n_jobs, verbose=console.shows_progress), args, console
    )

    lines = output.share_lines(columns, noun, shares)
    if args.output is not None:
        output.write_lines(args.output, lines)
        console.say(f"Wrote {args.output}.")
    elif not args.json:
        sys.stdout.buffer.writelines(line.encode(errors="replace") for line in lines)
    if args.json:
        if args.output is None:
            rows = zip(*columns.values(), shares.tolist(), strict=True)
            facts["rows"] = [dict(zip([*columns, "shares"], row, strict=True)) for row in rows]
        console.result(facts, [])


def _apply_topics(model: Any, args: Namespace, console: Console) -> Result:
    if model.vocabulary_ is None:
        corpus = corpus_from(args, console)
        if corpus.tokenizer is not None:
            cause = "the model was fitted to bare counts and has no words, so it cannot read text"
            raise InputError(args.input, None, cause)
        if (n_missing := model.n_features_in_ - corpus.counts.shape[1]) > 0:
            corpus.counts.resize(len(corpus), corpus.counts.shape[1] + n_missing)
    else:
        words = list(map(str, model.vocabulary_))
        corpus = corpus_from(args, console, vocabulary=words, tokenizer=model.tokenizer_)
    unknown = f"{corpus.unknown_share:.1%} of the tokens are words unknown to the model."
    (console.warn if corpus.unknown_share > 0.5 else console.say)(unknown)
    shares = model.transform(corpus.counts)
    return corpus_facts(corpus), (document_columns(corpus, shares), "topic", shares)


def _apply_mixture(model: Any, args: Namespace, console: Console) -> Result:
    from vbcore.cli.mixture import row_results
    from vbcore.cli.tables import rows_from

    is_text = [
        labels is not None and labels.dtype.kind not in "biuf"
        for labels in getattr(model, "categories_", [None] * model.n_features_in_)
    ]
    if hasattr(model, "feature_names_in_"):
        names = list(model.feature_names_in_)
        labels = [name for name, holds_text in zip(names, is_text, strict=True) if holds_text]
        rows = rows_from(args, console, names, labels=labels)
    else:
        rows = rows_from(args, console, None, labels=None if any(is_text) else ())
    return {"n_rows": len(rows.ids)}, row_results(model, rows)


_APPLIERS = {
    "AspectModel": _apply_topics,
    "GaussianMixture": _apply_mixture,
    "Mixture": _apply_mixture,
}
