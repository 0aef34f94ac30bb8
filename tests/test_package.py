"""The package as a whole: its names, its choice of kernels, its examples and its manual."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import vbcore
from vbcore import _kernels

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_every_public_name_loads():
    assert all(getattr(vbcore, name) for name in dir(vbcore))
    with pytest.raises(AttributeError, match="no attribute 'LDA'"):
        vbcore.LDA  # noqa: B018


def test_importing_the_package_loads_no_heavy_library():
    assert python("import sys, vbcore; print('numpy' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize("isa", _kernels.AVAILABLE)
def test_show_config_names_the_kernels_that_were_asked_for(isa):
    code = "import vbcore; vbcore.show_config(); print(vbcore._kernels.special.__name__)"
    lines = python(code, VBCORE_ISA=isa).stdout.splitlines()
    assert ["kernels:", isa] in [line.split() for line in lines]
    assert lines[-1].endswith(isa.replace("-", "_"))


def test_an_instruction_set_that_the_machine_lacks_is_refused():
    result = python("import vbcore; vbcore.show_config()", VBCORE_ISA="avx1024")
    assert "this machine runs only: baseline" in result.stderr


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_runs_and_prints(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_each_page_s_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL))
    exec(compile(code, str(page), "exec"), {"__name__": "__main__"})
