"""The report: one page with no script and no link out, in which all users' text is escaped."""

import math
from html import escape
from importlib import resources
from string import Template

import numpy as np

from vbcore.cli.charts import line_chart
from vbcore.cli.console import counted, one_line
from vbcore.cli.findings import RELEVANCE, Findings, Topic, Word

#: Past this many characters a word or id is cut, so that it cannot swamp the page.
_LONGEST = 300


def render_report(findings: Findings) -> str:
    corpus, topics = findings.corpus, findings.topics
    n_tokens = float(corpus.counts.data.sum())
    figures = [
        (len(topics), "topic"),
        (len(corpus), "document"),
        (n_tokens, "token"),
        (len(corpus.vocabulary), "distinct word"),
    ]
    largest = max(topic.share for topic in topics)
    package = resources.files(__package__)
    return Template((package / "report.html").read_text("utf-8")).substitute(
        style=(package / "report.css").read_text("utf-8"),
        name=escape(one_line(findings.name)),
        figures="".join(
            "<li><b>{}</b> {}</li>".format(*counted(*figure).split(" ", 1)) for figure in figures
        ),
        warnings="".join(f'<p class="warning">{escape(text)}</p>' for text in findings.warnings),
        overview="\n".join(_overview_row(topic, largest) for topic in topics),
        topics="\n".join(map(_card, topics)),
        relevance=RELEVANCE,
        charts=_selection(findings) + _convergence(findings, n_tokens),
        settings="".join(
            f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in _settings(findings)
        ),
    )


def _text(text: str) -> str:
    """Users' text, isolated so that its direction does not reorder its neighbours."""
    text = one_line(text if len(text) <= _LONGEST else text[:_LONGEST] + "…")
    return f"<bdi>{escape(text)}</bdi>"


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else f"{share:.2%}"


def _coherence(value: float) -> str:
    return f"{value:.2f}".replace("-", "\u2212") if math.isfinite(value) else "none"


def _bar(fraction: float) -> str:
    return f'<span class="bar"><i style="width:{100 * fraction:.1f}%"></i></span>'


def _overview_row(topic: Topic, largest: float) -> str:
    words = " ".join(_text(word.word) for word in topic.top_words[:8])
    return (
        f'<tr><th scope="row">{topic.topic}</th>'
        f'<td class="words"><a href="#topic-{topic.topic}">{words}</a></td>'
        f'<td class="size">{_bar(topic.share / largest)}</td>'
        f'<td class="number">{_percent(topic.share)}</td>'
        f'<td class="number">{_coherence(topic.coherence)}</td></tr>'
    )


def _card(topic: Topic) -> str:
    top, distinctive = topic.top_words, topic.distinctive_words
    highest = max(word.probability for word in top)
    probable = _word_list(top, [word.probability for word in top], highest, digits=2)
    relevant = _word_list(distinctive, [word.exclusivity for word in distinctive], 1, digits=0)
    documents = "".join(
        f'<li><p class="source">{_text(document.id)}<span>{document.share:.0%}</span></p>'
        f'<p class="excerpt">{_text(document.excerpt)}</p></li>'
        for document in topic.typical_documents
    )
    return f"""<article id="topic-{topic.topic}">
<header><h3><span>{topic.topic}</span> {", ".join(_text(word.word) for word in top[:3])}</h3>
<p>{_percent(topic.share)} of tokens · coherence {_coherence(topic.coherence)}
· <a href="#overview">all topics</a></p></header>
<div><h4>Most probable <small>share of the topic</small></h4>{probable}</div>
<div class="relevant"><h4>Most relevant <small>share of the word</small></h4>{relevant}</div>
<div class="documents"><h4>Typical documents</h4><ol>{documents}</ol></div>
</article>"""


def _word_list(words: list[Word], values: list[float], full: float, digits: int) -> str:
    rows = (
        f"<li>{_text(word.word)}{_bar(value / full)}<span>{value:.{digits}%}</span></li>"
        for word, value in zip(words, values, strict=True)
    )
    return f'<ol class="ranked">{"".join(rows)}</ol>'


def _figure(title: str, chart: str, caption: str) -> str:
    return f"<figure><h3>{title}</h3>{chart}<figcaption>{caption}</figcaption></figure>"


def _selection(findings: Findings) -> str:
    if (choice := findings.choice) is None:
        return ""
    sizes = [row["n_components"] for row in choice.candidates]
    values = np.array([row["value"] for row in choice.candidates])
    title = "Choosing the number of topics"
    caption = (
        "How well each size predicts documents that its fit did not see: the log likelihood, "
        f"relative to the best. <b>{counted(choice.best, 'topic')}</b> did best."
    )
    if unsettled := [row["n_components"] for row in choice.candidates if not row["converged"]]:
        caption += f" These sizes did not converge: {', '.join(map(str, unsettled))}."
    losses = (values - values[sizes.index(choice.best)]).tolist()
    return _figure(title, line_chart(sizes, losses, "topics", title, choice.best), caption)


def _convergence(findings: Findings, n_tokens: float) -> str:
    model = findings.model
    values = (np.asarray(model.history_) / n_tokens).tolist()
    quantity = {"collapsed": "leave-one-out log likelihood", "joint": "objective"}
    outcome = "converged after" if model.converged_ else "<b>stopped without converging</b> after"
    caption = (
        f"The {quantity.get(model.method, 'lower bound')}, in nats a token; higher is better. "
        f"The fit {outcome} {counted(model.n_iter_, 'pass')}."
    )
    chart = line_chart(range(1, len(values) + 1), values, "pass", "Convergence")
    return _figure("Convergence", chart, caption)


def _settings(findings: Findings) -> list[tuple[str, str]]:
    model, corpus = findings.model, findings.corpus
    alpha = np.asarray(model.doc_topic_prior_)
    span = " to ".join(dict.fromkeys(f"{value:.3g}" for value in (alpha.min(), alpha.max())))
    settings = [
        ("Method", f"{model.method}, seed {model.random_state}"),
        ("Prior on a document's topics", span + ", learned" * (model.doc_topic_prior == "auto")),
        ("Prior on a topic's words", f"{float(np.mean(model.topic_word_prior_)):.3g}"),
        ("Input format", corpus.format),
        ("Documents with no words", f"{corpus.n_empty:,}"),
    ]
    if corpus.tokenizer is not None:
        settings.append(("Stop words", f"{len(corpus.tokenizer.stop_list()):,}"))
    if findings.notes:
        settings.append(("Reading", " ".join(findings.notes)))
    return settings
