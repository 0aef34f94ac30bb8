import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import vbcore
from tests.cli.helpers import LENGTHS, THEMES, contents, records, themed_texts, write_rows
from vbcore.cli.arguments import TOPIC_METHODS


def words_of(topic):
    return {word["word"] for word in topic["top_words"]}


def vocabulary(run, *arguments):
    run("topics", *arguments, "-k", 1, "-o", "out")
    return set(vbcore.load("out/model.vbcore").vocabulary_)


def test_planted_themes_have_one_numbering_by_size_in_every_output(run, texts):
    outcome = run("topics", texts, "-k", 3, "-o", "out", "--words", 8)
    assert set(contents("out")) == {"model.vbcore", "topics.csv", "documents.csv", "report.html"}
    topics, documents = records(Path("out/topics.csv")), records(Path("out/documents.csv"))
    saved = vbcore.load("out/model.vbcore").top_words(8)
    for k, theme in enumerate(THEMES):
        assert topics[k]["topic"] == str(k + 1)
        assert set(topics[k]["top_words"].split()) == set(theme) == set(saved[k])
        assert set(outcome.out.splitlines()[k + 1].split()[2:]) == set(theme)
        assert float(topics[k]["share"]) == pytest.approx(LENGTHS[k] / 90, abs=0.01)
    # Of 45 pairs of top words, 28 always meet and 16 never do.
    assert float(topics[0]["coherence"]) == pytest.approx((28 - 16) / 45, abs=1.1 / 45)
    assert [row["top_topic"] for row in documents] == ["1", "2", "3"] * 30
    assert [int(row["tokens"]) for row in documents] == LENGTHS * 30


@pytest.mark.parametrize("method", TOPIC_METHODS)
def test_every_method_finds_the_themes_and_reports(run, texts, method):
    facts = run("topics", texts, "-k3", "--method", method, "--words=8", "--json", "-oout").json
    assert facts["method"] == method
    assert list(map(words_of, facts["topics"])) == list(map(set, THEMES))


def test_json_describes_words_and_typical_documents(run, texts):
    facts = run("topics", texts, "-k", 3, "--json", "--words", 8).json
    assert (facts["n_documents"], facts["n_words"], facts["n_tokens"]) == (90, 24, 2700)
    tokens = " ".join(themed_texts()).split()
    for k, topic in enumerate(facts["topics"]):
        assert {(int(each["id"]) - 1) % 3 for each in topic["typical_documents"]} == {k}
        for word in topic["top_words"]:
            expected = tokens.count(word["word"]) / (30 * LENGTHS[k])
            assert word["probability"] == pytest.approx(expected, abs=0.005)
            assert 0.99 < word["exclusivity"] <= 1
    assert list(Path().iterdir()) == [Path(texts)]


def test_empty_documents_and_repeated_ids_keep_their_rows(run):
    rows = [[f"d{i // 2}", "" if i == 3 else text] for i, text in enumerate(themed_texts(20))]
    outcome = run("topics", write_rows("a.csv", [["id", "text"], *rows]), "-k", 3, "-o", "out")
    assert "20 documents (1 empty)" in outcome.err
    documents = records(Path("out/documents.csv"))
    assert [row["id"] for row in documents] == [row[0] for row in rows]
    assert (documents[3]["tokens"], documents[3]["top_topic"]) == ("0", "")
    for row in documents:
        assert sum(float(row[f"topic_{k}"]) for k in (1, 2, 3)) == pytest.approx(1, abs=1e-12)


def test_results_depend_on_the_seed_and_not_on_threads(run, texts):
    for name, flags in (("a", ["--threads=1"]), ("b", ["--threads=3"]), ("c", ["--seed=1"])):
        run("topics", texts, "-k", 5, "-o", name, *flags)
    a, b, c = (contents(name) for name in "abc")
    for name in ("topics.csv", "documents.csv", "report.html"):
        assert a[name] == b[name] != c[name]


@pytest.mark.parametrize("sizes", ["2:5", "auto", "1,3,9"])
def test_held_out_documents_choose_the_planted_size(run, texts, sizes):
    facts = run("topics", texts, "-k", sizes, "--json", "-o", "out").json
    assert facts["n_topics"] == facts["selection"]["best"] == 3
    assert facts["warnings"] == []
    assert "Choosing the number of topics" in Path("out/report.html").read_text("utf-8")


def test_a_best_size_at_the_edge_is_a_warning_even_when_quiet(run, texts):
    assert "is the largest tried" in run("topics", texts, "-k", "1:2", "-q").err


def test_a_fit_that_stops_early_says_so_everywhere(run, texts):
    outcome = run("topics", texts, "-k", 3, "--max-iter", 2, "-o", "out", "--json")
    assert "--max-iter" in outcome.err
    assert outcome.json["converged"] is False
    assert "stopped without converging" in Path("out/report.html").read_text("utf-8")


def test_fitting_flags_reach_the_model(run, texts):
    flags = "--doc-topic-prior=0.3 --topic-word-prior=0.2 --tol=0.01 --restarts=2 --seed=7"
    run("topics", texts, "-k", 3, "-o", "out", *flags.split(), "--seed-words", "Moon, star")
    settings = vbcore.load("out/model.vbcore").get_params()
    expected = {"doc_topic_prior": 0.3, "topic_word_prior": 0.2, "tol": 0.01, "n_init": 2}
    assert (expected | {"random_state": 7, "seed_words": [["moon", "star"]]}).items() <= (
        settings.items()
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "cat sat mat dog"),
        ("--keep-case", "Cat cat sat mat dog"),
        ("--keep-numbers", "cat sat mat dog 42"),
        ("--stop-words none", "the cat sat mat dog"),
        ("--stop-words stop.txt", "the cat dog"),
        ("--stop-words stop.txt --stop-words english", "cat dog"),
        ("--drop-words Cat,dog", "sat mat"),
        ("--min-length 1", "cat sat mat dog x"),
        ("--min-documents 2", "cat"),
        ("--max-words 1", "cat"),
        ("--max-document-share 0.5", "sat mat dog"),
        ("--pretokenized", "the Cat sat, mat cat dog 42 x"),
        ("--vocabulary stop.txt", "sat mat"),
    ],
)
def test_word_flags_shape_the_vocabulary(run, flags, expected):
    Path("a.txt").write_text("the Cat sat, mat\ncat dog 42 x\n")
    Path("stop.txt").write_bytes("sat\r\nmat\r\n".encode("utf-16"))
    assert vocabulary(run, "a.txt", *flags.split()) == set(expected.split())


def test_reading_flags_settle_an_ambiguous_table(run, fails):
    Path("a.csv").write_bytes("q1|q2|who\nдыня щи|red wine|ann\n".encode("cp1251"))
    assert "a.csv, line 1" in (message := fails("topics", "a.csv"))
    assert "--text-column" in message
    flags = ["--text-column=q1", "--id-column=who", "--encoding=cp1251", "--delimiter=|"]
    assert vocabulary(run, "a.csv", *flags, "--header") == {"дыня", "щи"}
    assert records(Path("out/documents.csv"))[0]["id"] == "ann"
    assert "q1" in vocabulary(run, "a.csv", "--format=lines")


def test_notes_of_the_reader_are_printed(run):
    Path("a.csv").write_text("Survey of May\n\nid,text\n1,red wine\n2,green tea\n")
    assert "Skipped the title" in run("topics", "a.csv", "-k", 1).err
    assert run("topics", "a.csv", "-k", 1, "-q", "-o", "out") == ("", "")


def test_counts_give_the_topics_of_their_text(run, texts):
    corpus = vbcore.read_corpus(texts)
    sparse.save_npz("counts.npz", corpus.counts)
    Path("words.txt").write_text("\n".join(corpus.vocabulary), "utf-8")
    run("topics", texts, "-k", 3, "-o", "a")
    run("topics", "counts.npz", "--vocabulary", "words.txt", "-k", 3, "-o", "b")
    assert contents("a")["documents.csv"] == contents("b")["documents.csv"]
    assert "did nothing" in run("topics", "counts.npz", "-k", 3, "--min-length=4", "-q").err


def test_standard_input_is_read_like_a_file(run, texts, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(texts).read_bytes())))
    assert run("topics", "-", "-k", 3) == run("topics", texts, "-k", 3)


def test_bad_input_is_one_line_with_its_place(fails):
    Path("a.ldac").write_text("1 0:2\n2 0:1\n")
    Path("stop.txt").write_text("the and\nof\n")
    Path("two.txt").write_text("red wine\ngreen tea\n")
    assert fails("topics", "a.ldac").startswith("a.ldac, line 2: ")
    assert fails("topics", "gone.txt") == "gone.txt: No such file or directory."
    assert fails("topics", "stop.txt").startswith("stop.txt: ")
    assert "at least 3 documents" in fails("topics", "two.txt", "-k", "auto")
    assert "french: --stop-words takes" in fails("topics", "two.txt", "--stop-words=french")
    assert "'beer'" in fails("topics", "two.txt", "-k", 2, "--seed-words=beer")


class TestApply:
    def test_the_training_input_gives_documents_csv_again(self, run, texts):
        run("topics", texts, "-k", 3, "-o", "out")
        expected = contents("out")["documents.csv"].decode()
        assert run("apply", "out/model.vbcore", texts).out == expected
        assert run("apply", "out", texts, "-o", "again.csv").out == ""
        assert Path("again.csv").read_text() == expected

    def test_new_text_is_read_under_the_saved_rules(self, run, texts):
        run("topics", texts, "-k", 3, "-o", "out", "--drop-words", "boat")
        lines = [{"id": "a", "text": "The MOON, a boat and a star"}, {"id": "b", "text": "zebra"}]
        Path("new.jsonl").write_text("\n".join(map(json.dumps, lines)))
        outcome = run("apply", "out", "new.jsonl", "--json")
        assert "33.3% of the tokens are words unknown" in outcome.err
        facts = outcome.json
        assert facts["unknown_share"] == pytest.approx(1 / 3)
        assert facts["n_empty_documents"] == 1
        rows = [(row["id"], row["tokens"], row["top_topic"]) for row in facts["rows"]]
        assert rows == [("a", 2, 3), ("b", 0, None)]

    def test_mostly_unknown_words_are_a_warning(self, run, texts):
        run("topics", texts, "-k", 3, "-o", "out")
        Path("new.txt").write_text("lune étoile moon\n", "utf-8")
        assert "warning: 66.7%" in run("apply", "out", "new.txt", "-q").err

    def test_a_model_without_words_reads_counts_but_not_text(self, run, fails, texts):
        model = vbcore.AspectModel(3, random_state=0).fit(vbcore.read_corpus(texts).counts)
        vbcore.save(model, "bare.vbcore")
        Path("new.ldac").write_text("2 0:3 5:1\n")
        (row,) = run("apply", "bare.vbcore", "new.ldac", "--json").json["rows"]
        counts = np.zeros((1, 24))
        counts[0, [0, 5]] = 3, 1
        assert row["shares"] == pytest.approx(model.transform(counts)[0])
        assert "has no words" in fails("apply", "bare.vbcore", texts)

    def test_other_files_and_models_are_refused(self, fails, texts):
        assert fails("apply", texts, texts).startswith(f"{texts}: ")
        sample = np.random.default_rng(0).standard_t(3, (100, 1))
        vbcore.save(vbcore.StudentT().fit(sample), "t.vbcore")
        assert "this is a StudentT" in fails("apply", "t.vbcore", texts)


def test_real_speeches_sort_into_eras(run, data_dir):
    run("topics", data_dir / "tables/inaugural.csv", "--id-column=Year", "-k", 2, "-o", "out")
    documents = records(Path("out/documents.csv"))
    early = {row["top_topic"] for row in documents if int(row["id"]) < 1860}
    late = {row["top_topic"] for row in documents if int(row["id"]) > 1960}
    assert len(early) == len(late) == 1
    assert early != late
