import pytest

from tests.cli.helpers import Outcome, themed_texts
from vbcore.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in a scratch folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        outcome = Outcome(*capsys.readouterr())
        assert code == status, outcome.err
        return outcome

    return call


@pytest.fixture
def fails(run):
    """Run a command that must fail in one line, and return the line's message."""

    def call(*arguments, status=1):
        out, err = run(*arguments, "--quiet", status=status)
        assert out == ""
        (line,) = err.splitlines()
        assert line.startswith("vbcore: error: ")
        return line.removeprefix("vbcore: error: ")

    return call


@pytest.fixture
def texts(tmp_path):
    """A file of 90 documents, of which the nth is about theme n % 3."""
    path = tmp_path / "texts.txt"
    path.write_text("\n".join(themed_texts()) + "\n", "utf-8")
    return path.name
