"""The code in the README, the manual and the docstrings runs."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from _xdiff_command import main
from xdiff import _bases, _fit, _simulate

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}
CODE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.M | re.S)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "datasets", tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("name", sorted(name for name in PAGES if CODE.search(PAGES[name])))
def test_python_runs_and_prints_what_the_page_shows(name, capsys):
    names = {"__name__": "page"}
    for block in CODE.findall(PAGES[name]):
        exec(compile(block, name, "exec"), names)
    printed = capsys.readouterr().out
    assert "xdiff" in names
    for shown in re.findall(r"^```text\n(.*?)^```", PAGES[name], re.M | re.S):
        assert re.findall("[A-Za-z_]{2,}", shown) == re.findall("[A-Za-z_]{2,}", printed)


def test_commands():
    lines = re.findall("^xdiff (.*)", PAGES["command.md"], re.M)
    assert [main(shlex.split(line)) for line in lines] == [0] * 4


@pytest.mark.parametrize("module", [_bases, _fit, _simulate])
def test_docstrings(module):
    result = doctest.testmod(module)
    assert (result.failed, result.attempted > 0) == (0, True)
