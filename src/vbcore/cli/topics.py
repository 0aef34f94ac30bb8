"""``vbcore topics``: from text or counts to topics, tables and a report."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from vbcore.cli import output
from vbcore.cli.arguments import given
from vbcore.cli.choosing import Choice, fit_best
from vbcore.cli.console import Console, aligned, counted
from vbcore.cli.findings import Findings, Word, describe_topics, document_columns
from vbcore.cli.report import render_report
from vbcore.cli.sources import corpus_facts, corpus_from, tokenizer_from
from vbcore.io.corpus import Corpus
from vbcore.io.errors import InputError, listed
from vbcore.io.model_file import save
from vbcore.io.tokenizer import Tokenizer
from vbcore.models.aspect import AspectModel

FILES = (output.MODEL_FILE, "topics.csv", "documents.csv", "report.html")
_MODEL_FLAGS = (
    *("method", "doc_topic_prior", "topic_word_prior", "seed_weight", "working_memory"),
    *("tol", "max_iter", "n_init", "n_jobs", "random_state"),
)
#: With fewer documents, one held-out fifth is too few to compare sizes, so three folds are used.
_MANY_DOCUMENTS = 1000


def run(args: Namespace, console: Console) -> None:
    if args.output is not None:
        sources = [args.input, args.vocabulary_file, *(args.stop_words or [])]
        output.check_folder(args.output, FILES, sources, args.force)
    tokenizer = tokenizer_from(args)
    corpus = corpus_from(args, console, tokenizer=tokenizer)
    if corpus.tokenizer is None and tokenizer != Tokenizer():
        console.warn("The input holds counts, so the flags for words of text did nothing.")
    if corpus.unknown_share:
        console.note([f"{corpus.unknown_share:.1%} of the tokens are not in the vocabulary."])
    model, choice = _fit(args, corpus, console)

    shares = model.transform(corpus.counts)
    findings = Findings(
        name="standard input" if args.input == "-" else Path(args.input).resolve().name,
        corpus=corpus,
        model=model,
        topics=describe_topics(model, corpus, shares, args.words),
        choice=choice,
        notes=console.notes,
        warnings=console.warnings,
    )
    passes = counted(model.n_iter_, "pass")
    console.say(f"Fitted {counted(len(findings.topics), 'topic')} in {passes}.")
    if args.output is None:
        console.say("Add -o FOLDER to save the model, the tables and a report.")
    else:
        _save(findings, shares, args.output)
        console.say(f"Wrote {', '.join(FILES)} in {args.output}.")
    console.result(_facts(findings), _lines(findings))


def _fit(args: Namespace, corpus: Corpus, console: Console) -> tuple[Any, Choice | None]:
    n_used = len(corpus) - corpus.n_empty
    if n_used == 0:
        raise InputError(args.input, None, "no document holds a word that could be counted")
    if n_used < 3 and (args.sizes is None or len(args.sizes) > 1):
        cause = "choosing k takes at least 3 documents with words; give -k one number"
        raise InputError(args.input, None, cause)
    if args.sizes and args.sizes[0] > n_used:
        console.warn(f"There are more topics than documents with words ({n_used:,}); lower -k.")
    spell = corpus.tokenizer.normalise if corpus.tokenizer else str
    seeds = [list(map(spell, words)) for words in args.seed_words or []]
    columns = {word: v for v, word in enumerate(corpus.vocabulary)} if seeds else {}
    if unknown := [word for words in seeds for word in words if word not in columns]:
        raise InputError(args.input, None, f"the vocabulary lacks the seed {listed(unknown)}")
    model = AspectModel(
        seed_words=[[columns[word] for word in words] for words in seeds] or None,
        verbose=console.shows_progress,
        **given(args, *_MODEL_FLAGS),
    )
    # Prediction keeps improving until topics are single documents, which sum nothing up.
    auto = range(max(len(seeds), 2), max(n_used // 4, min(n_used // 2, 6)) + 1)
    cv = 0.2 if n_used >= _MANY_DOCUMENTS else 3
    # Folds are cut from bare counts, so the model is given its words afterwards.
    model, choice = fit_best(model, corpus.counts, args.sizes, console, auto=auto, cv=cv)
    model.vocabulary_ = np.array(corpus.vocabulary, dtype=object)
    model.tokenizer_ = corpus.tokenizer
    return model.set_params(seed_words=seeds or None), choice


def _save(findings: Findings, shares: np.ndarray, folder: str) -> None:
    rows: list[list[object]] = [
        ["topic", "share", "tokens", "coherence", "top_words", "distinctive_words"]
    ]
    for topic in findings.topics:
        words = map(_joined, (topic.top_words, topic.distinctive_words))
        rows.append([topic.topic, topic.share, topic.tokens, topic.coherence, *words])
    documents = output.share_lines(document_columns(findings.corpus, shares), "topic", shares)
    with output.staging(folder) as scratch:
        save(findings.model, scratch / output.MODEL_FILE)
        output.write_lines(scratch / "topics.csv", output.csv_lines(rows))
        output.write_lines(scratch / "documents.csv", documents)
        output.write_lines(scratch / "report.html", [render_report(findings)])


def _joined(words: list[Word]) -> str:
    """With spaces between them, unless a word holds one."""
    spelled = [word.word for word in words]
    return (", " if any(" " in word for word in spelled) else " ").join(spelled)


def _facts(findings: Findings) -> dict[str, Any]:
    model = findings.model
    return {
        **corpus_facts(findings.corpus),
        "n_topics": len(findings.topics),
        "method": model.method,
        "n_iter": model.n_iter_,
        "converged": model.converged_,
        "selection": findings.choice,
        "topics": findings.topics,
    }


def _lines(findings: Findings) -> list[str]:
    rows = [[t.topic, f"{t.share:.1%}", _joined(t.top_words)] for t in findings.topics]
    table = aligned([["topic", "share", "top words"], *rows], left=[2])
    return findings.choice.lines() + table if findings.choice else table
