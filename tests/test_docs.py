"""The code in the README, the manual and the docstrings runs, and prints what the page shows.

A block may warn only if a comment in it says "Warns", and then it must. A ``text`` block right
after a ``python`` block is its output. When a change moves those numbers,
``python tests/test_docs.py [PAGE...]`` writes the new ones into the pages.
"""

import contextlib
import doctest
import io
import re
import shlex
import shutil
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import xdiff
from _xdiff_command import main
from xdiff import _bases, _families, _fit, _simulate
from xdiff._paths import covariates

ROOT = Path(__file__).resolve().parent.parent
PAGES = {page.name: page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
EXAMPLE = re.compile(
    r"(?<!<!-- not run -->\n)^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```)?",
    re.M | re.S,
)
NUMBER = re.compile(r"(?<![\w.])[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?")
#: Another CPU rounds differently, which moves the end of an iteration or a simulated path.
TOLERANCE = 0.02


def read(name):
    return PAGES[name].read_text("utf-8")


def outputs(name):
    """Run a page from top to bottom, and give each example with what it printed."""
    names = {"__name__": "page"}
    for example in EXAMPLE.finditer(read(name)):
        warns = "# Warns" in example["code"]
        with (
            contextlib.redirect_stdout(io.StringIO()) as printed,
            pytest.warns(xdiff.ModelWarning) if warns else contextlib.nullcontext(),
        ):
            exec(compile(example["code"], name, "exec"), names)
        yield example, printed.getvalue()


def agree(shown, printed):
    """Whether the words and counts are the same, and other numbers close or one last digit off."""
    words = [re.sub(r"[-=]{3,}", "", NUMBER.sub("#", text)).split() for text in (shown, printed)]
    if words[0] != words[1]:
        return False
    for texts in zip(NUMBER.findall(shown), NUMBER.findall(printed), strict=True):
        old, new = (Decimal(text.replace(",", "")) for text in texts)
        last = old.as_tuple().exponent
        allowed = max(Decimal(10) ** last, Decimal(TOLERANCE) * abs(old)) if last else 0
        if abs(new - old) > allowed:
            return False
    return True


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "datasets", tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("name", sorted(name for name in PAGES if EXAMPLE.search(read(name))))
def test_python_runs_and_prints_what_the_page_shows(name):
    for example, printed in outputs(name):
        if example["shown"] is not None:
            assert agree(example["shown"], printed), f"{example[0]}\nprints\n{printed}"


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("rate 0.26 of 1,200", True),
        ("rate 0.28 of 1,200", False),
        ("rate -0.25 of 1,200", False),
        ("rate 0.25 of 1,201", False),
        ("rate nan of 1,200", False),
        ("size 0.25 of 1,200", False),
    ],
)
def test_printed_numbers_are_compared(printed, same):
    assert agree("rate 0.25 of 1,200", printed) == same


@pytest.mark.parametrize("name", ["README.md", "command.md"])
def test_commands(name):
    lines = re.findall(
        r"^(?:pip install \. && )?xdiff ((?:fit|summary|sim|fore).*)", read(name), re.M
    )
    assert {main(shlex.split(line)) for line in lines} == {0}


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: xdiff\.(\w+)", read("api.md"), re.M)
    assert {*listed, "__version__"} == set(xdiff.__all__)


def test_the_changelog_starts_at_this_version():
    changes = (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert re.findall("^## (.*)", changes, re.M)[0] == xdiff.__version__


@pytest.mark.parametrize("module", [_bases, _families, _fit, _simulate, covariates])
def test_docstrings(module):
    result = doctest.testmod(module)
    assert (result.failed, result.attempted > 0) == (0, True)


def refresh(name):
    """Write what a page's examples print into the page."""
    text = read(name)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "datasets", "datasets")
        found = [pair for pair in outputs(name) if pair[0]["shown"] is not None]
    for example, printed in reversed(found):
        start, end = example.span("shown")
        text = text[:start] + re.sub(" +$", "", printed, flags=re.M) + text[end:]
    PAGES[name].write_text(text, "utf-8")


if __name__ == "__main__":
    for page in sys.argv[1:] or PAGES:
        refresh(Path(page).name)
