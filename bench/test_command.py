"""The commands, in one process, on generated files."""

import subprocess
import sys

import numpy as np
import pytest

from vbcore.cli import main
from vbcore.cli.output import share_lines


def run(*arguments):
    assert main([*map(str, arguments), "--quiet"]) == 0


@pytest.fixture(scope="module", params=[100, 10_000])
def texts(request, tmp_path_factory):
    rng = np.random.default_rng(0)
    themes = rng.integers(10, size=(request.param, 1))
    words = 200 * themes + rng.zipf(1.5, (request.param, 40)) % 200
    path = tmp_path_factory.mktemp("texts") / "texts.txt"
    path.write_text("\n".join(" ".join(f"w{word}" for word in row) for row in words))
    return path


@pytest.fixture(scope="module", params=[100, 50_000])
def table(request, tmp_path_factory):
    rng = np.random.default_rng(0)
    values = rng.random((request.param, 4)) + 3 * np.eye(4)[rng.integers(4, size=request.param)]
    path = tmp_path_factory.mktemp("table") / "table.csv"
    np.savetxt(path, values, "%.5f", ",", header="a,b,c,d", comments="")
    return path


def test_topics(benchmark, texts, tmp_path):
    benchmark(run, "topics", texts, "-k", 10, "-o", tmp_path)


def test_apply(benchmark, texts, tmp_path):
    run("topics", texts, "-k", 10, "-o", tmp_path)
    benchmark(run, "apply", tmp_path, texts, "-o", tmp_path / "shares.csv")


def test_mixture(benchmark, table, tmp_path):
    benchmark(run, "mixture", table, "-k", 4, "-o", tmp_path)


def test_weights(benchmark, table, tmp_path):
    benchmark(run, "weights", table, "-o", tmp_path / "weights.csv")


def test_writing_shares(benchmark):
    shares = np.random.default_rng(0).dirichlet(np.ones(50), 50_000)
    columns = {"id": list(map(str, range(len(shares))))}
    benchmark(lambda: sum(map(len, share_lines(columns, "topic", shares))))


def test_help(benchmark):
    command = [sys.executable, "-m", "vbcore", "--help"]
    benchmark(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
