"""Arguments, and the command as a process of its own."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vbcore
from tests.cli.helpers import contents
from vbcore.cli import arguments, topics, values
from vbcore.cli.console import describe
from vbcore.io.errors import InputError
from vbcore.io.formats import FORMATS
from vbcore.models.aspect import settings
from vbcore.models.mixture.columns import NAMED_FAMILIES
from vbcore.weights import fit, integrate

COMMAND = [sys.executable, "-m", "vbcore"]
posix = pytest.mark.skipif(os.name != "posix", reason="signals and pipes")


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_loads_no_numerical_library():
    code = "import sys, atexit, vbcore.cli as c; atexit.register(lambda: print(*sys.modules))"
    words = python(code + "; c.main(['--help'])").stdout.split()
    assert "topics" in words
    assert not {"numpy", "scipy", "sklearn"} & set(words)


def test_modules_that_were_put_off_work_when_used():
    code = """
import sys
from vbcore.cli.startup import owning_process
with owning_process():
    import sklearn.base
assert "scipy.stats._stats_py" not in sys.modules and "pandas" not in sys.modules
import numpy, scipy.stats
from scipy.stats.distributions import norm
print(scipy.stats.rankdata([5, 2]), norm.cdf(0), numpy.ma.masked_less([1, 3], 2).sum())
"""
    assert python(code).stdout == "[2. 1.] 0.5 3\n"


def test_a_process_writes_what_the_function_does_whatever_its_locale(run, texts):
    run("topics", texts, "-k", 3, "-o", "a")
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    command = [*COMMAND, "topics", texts, "-k3", "-ob"]
    done = subprocess.run(command, capture_output=True, check=True, env=environment)
    assert b"caf?" in done.stdout
    assert b"\r" not in done.stderr.replace(b"\r\n", b"")
    assert contents("a") == contents("b")


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_fit_without_a_traceback(run, texts, number):
    run("topics", texts, "-k", 3, "-o", "out")
    earlier = contents("out")
    command = [*COMMAND, "topics", texts, "-k50", "-oout", "--restarts=100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline().startswith("Read 90 documents")
        process.send_signal(number)
        assert len(process.communicate(timeout=30)[1].splitlines()) <= 1
    assert process.returncode == 128 + number
    assert contents("out") == earlier


@posix
def test_a_closed_pipe_is_no_error_message(tmp_path):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "weights", "-", "-q"], **pipes) as process:
        process.stdout.close()
        assert process.communicate(b"a,b\n1,2\n2,1\n")[1] == b""
    assert process.returncode == 141


def test_progress_shows_on_a_terminal_unless_quiet(run, texts, monkeypatch):
    assert "\r" not in run("topics", texts, "-k", 3).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\r" in run("topics", texts, "-k", 3).err
    assert run("topics", texts, "-k", 3, "--quiet").err == ""


def test_control_characters_in_words_do_not_reach_the_terminal(run):
    Path("a.txt").write_text("\x1b[2Jtea tea\n")
    assert "\x1b" not in run("topics", "a.txt", "--pretokenized", "-k1").out


def test_a_fault_is_one_line_unless_a_traceback_is_asked_for(run, fails, monkeypatch):
    monkeypatch.setattr(topics, "run", lambda args, console: {}["a\nb"])
    assert "--traceback" in fails("topics", "a.txt")
    with pytest.raises(KeyError):
        run("topics", "a.txt", "--traceback")


def test_messages_name_flags_but_leave_file_names_alone():
    assert (
        describe(ValueError("Raise max_iter or tol."), "tol") == "tol: Raise --max-iter or --tol."
    )
    error = InputError("tol", 2, "there is no column 'tol'")
    assert describe(error, "x") == "tol, line 2: there is no column 'tol'."


def test_version_and_a_bare_call(run):
    assert run("--version").out == f"vbcore {vbcore.__version__}\n"
    assert "usage:" in run(status=2).err


@pytest.mark.parametrize(
    "flag",
    ["-k=0", "-k=9:3", "-k=many", "-k=1:2:3:4", "-k=99999", "--threads=0", "--tol=nan", "--what"],
)
def test_wrong_usage_is_one_line_that_names_the_flag(fails, flag):
    assert flag.split("=")[0] in fails("topics", "a.txt", flag, status=2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("7", [7]), ("2:5", [2, 3, 4, 5]), ("10:30:10", [10, 20, 30]), ("9, 3,9", [3, 9])],
)
def test_sizes_are_read_as_documented(text, expected):
    assert values.sizes(text) == expected


@given(st.integers(1, 5000), st.integers(0, 30) | st.integers(0, 5000))
def test_a_range_gives_at_most_twelve_rising_sizes_with_both_ends(low, span):
    sizes = values.sizes(f"{low}:{low + span}")
    assert sizes == sorted(set(sizes))
    assert (sizes[0], sizes[-1], len(sizes)) == (low, low + span, min(span + 1, 12))


def test_the_choices_are_those_of_the_library():
    assert (arguments.FORMATS, arguments.FIT_METHODS) == (FORMATS, fit.METHODS)
    assert set(arguments.TOPIC_METHODS) == set(settings.METHODS)
    assert set(arguments.INTEGRALS) == set(integrate.KINDS)
    assert set(values.FAMILIES) == set(NAMED_FAMILIES)


def test_the_manual_names_every_flag(run):
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text("utf-8")
    for command in ("topics", "apply", "mixture", "weights"):
        flags = re.findall(r"--[a-z][a-z-]+[a-z]\b(?!-)", run(command, "--help").out)
        assert [flag for flag in flags if flag not in manual] == []
