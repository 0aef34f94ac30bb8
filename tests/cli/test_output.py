import csv
import errno
import io
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cli.helpers import contents, records, themed_texts, write_rows
from vbcore.cli import output, topics


def parsed(text, **dialect):
    return list(csv.reader(io.StringIO(text, newline=""), **dialect))


@given(st.lists(st.text("=+-@ \t\r\n;,\"'aé1"), min_size=2, max_size=3))
def test_text_survives_csv_and_never_opens_a_formula(cells):
    line = "".join(output.csv_lines([cells]))
    (row,) = parsed(line)
    assert [cell.replace("'", "") for cell in row] == [cell.replace("'", "") for cell in cells]
    later = [cell for mark in ";\t" for row in parsed(line, delimiter=mark) for cell in row[1:]]
    for cell in row + later:
        assert not cell.lstrip(" ").startswith(tuple("=+-@")) or cell[1:].isdecimal()


@pytest.mark.parametrize("text", ["-5", "+1.5", "007", "a-b", "x = y", 'say "hi", é', "_id", ""])
def test_harmless_text_is_unchanged(text):
    assert parsed("".join(output.csv_lines([[text, 1]]))) == [[text, "1"]]


def test_formulas_in_ids_and_words_are_defused_in_the_files(run):
    path = write_rows("a.csv", [["id", "text"], ["=1+1", "@SUM(A1) @SUM(A1) tea"]])
    run("topics", path, "--pretokenized", "-k", 1, "-o", "out")
    assert records(Path("out/documents.csv"))[0]["id"] == "'=1+1"
    assert records(Path("out/topics.csv"))[0]["top_words"] == "'@SUM(A1) tea"


@pytest.mark.parametrize("shape", [(3, 1), (40, 7), (700, 400)])
def test_shares_are_right_to_six_places_and_sum_to_one(shape):
    shares = np.random.default_rng(0).dirichlet(np.full(shape[1], 0.05), shape[0])
    lines = output.share_lines({"id": range(shape[0])}, "part", shares)
    table = np.loadtxt(io.StringIO("".join(lines)), delimiter=",", skiprows=1)
    assert table[:, 0].tolist() == list(range(shape[0]))
    np.testing.assert_allclose(table[:, 1:], shares, rtol=0, atol=1e-6)
    np.testing.assert_allclose(table[:, 1:].sum(axis=1), 1, rtol=1e-13)


@pytest.fixture
def earlier(run, texts):
    run("topics", texts, "-k", 2, "-o", "out")
    Path("out/mine.txt").write_text("notes")
    return contents("out")


@pytest.mark.parametrize(
    ("fault", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space"), 1)]
)
def test_a_run_that_stops_while_writing_leaves_earlier_results_whole(
    fails, texts, earlier, monkeypatch, fault, status
):
    def stop(findings):
        raise fault

    monkeypatch.setattr(topics, "render_report", stop)
    fails("topics", texts, "-k", 3, "-o", "out", status=status)
    assert contents("out") == earlier


@pytest.mark.parametrize("has_links", [True, False])
def test_a_locked_file_undoes_the_whole_replacement(fails, texts, earlier, monkeypatch, has_links):
    replace = Path.replace

    def refuse(*paths):
        raise PermissionError(errno.EACCES, "In use", str(paths[0]))

    def locked(source, target):
        return (refuse if source.name == "topics.csv" else replace)(source, target)

    monkeypatch.setattr(Path, "replace", locked)
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    assert fails("topics", texts, "-k", 3, "-o", "out") == f"{Path('out/topics.csv')}: In use."
    assert contents("out") == earlier


def test_ctrl_c_waits_until_every_file_is_in_place(run, texts, earlier, monkeypatch):
    run("topics", texts, "-k", 3, "-o", "expected")
    replace = Path.replace

    def interrupted(source, target):
        signal.raise_signal(signal.SIGINT)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    run("topics", texts, "-k", 3, "-o", "out", status=130)
    assert contents("out") == contents("expected") | {"mine.txt": b"notes"}


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_a_rerun_keeps_private_files_private(run, texts, earlier):
    Path("out/report.html").chmod(0o600)
    run("topics", texts, "-k", 3, "-o", "out")
    assert Path("out/report.html").stat().st_mode & 0o777 == 0o600


def test_the_input_is_never_replaced(run, fails, texts, earlier):
    path = write_rows("documents.csv", [["text"], *([text] for text in themed_texts())])
    before = Path(path).read_bytes()
    assert "would replace the input" in fails("topics", path, "-o", ".", "--force")
    assert "would replace the input" in fails("apply", "out", path, "-o", f"./{path}")
    assert "would replace the input" in fails("apply", "out", path, "-o", "out/model.vbcore")
    assert Path(path).read_bytes() == before


def test_namesakes_that_are_no_results_are_replaced_only_by_force(run, fails, texts):
    Path("topics.csv").write_text("mine")
    assert "--force" in fails("topics", texts, "-o", ".")
    assert Path("topics.csv").read_text() == "mine"
    run("topics", texts, "-k", 3, "-o", ".", "--force")
    assert len(records(Path("topics.csv"))) == 3


def test_a_mixture_does_not_replace_a_topic_model(fails, earlier):
    Path("a.csv").write_text("x\n1\n2\n4\n")
    assert "--force" in fails("mixture", "a.csv", "-o", "out")


def test_a_file_is_no_output_folder(fails, texts):
    assert "needs a folder" in fails("topics", texts, "-o", f"{texts}/out")
