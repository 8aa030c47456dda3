"""The examples in the pages and in the docstrings run.

A page's python blocks run in order, as one program, in an empty folder. A block that cannot run here has a line such
as `<!-- not run: needs a GPU -->` just above it, and is only compiled. A page that has `<!-- needs: faiss, h5py -->`
is skipped where one of those modules is missing.
"""

import doctest
import importlib
import re

import pytest

from .helpers import ROOT

BLOCK = re.compile(r"^(<!-- not run: .+ -->\n+)?```python\n((?s:.*?))^```", re.MULTILINE)
NEEDS = re.compile(r"<!-- needs: (.+) -->")


def files_with(text, paths):
    return [path.relative_to(ROOT).as_posix() for path in sorted(paths) if text in path.read_text(encoding="utf-8")]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", files_with("```python", [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]))
def test_a_page_s_examples_run(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    for modules in NEEDS.findall(text):
        for module in modules.split(","):
            pytest.importorskip(module.strip())
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "A block is indented or not closed, and so would not run."
    variables = {"__name__": "example"}
    for block in blocks:
        lines_above = "\n" * text.count("\n", 0, block.start(2))  # A traceback then gives the line of the page.
        code = compile(lines_above + block[2], ROOT / page, "exec")
        if not block[1]:
            exec(code, variables)


@pytest.mark.parametrize("source", files_with(">>> ", (ROOT / "accel_knn").rglob("*.py")))
def test_a_module_s_doctests_pass(source):
    if source == "accel_knn/torch.py":
        pytest.importorskip("torch")
    module = importlib.import_module(source.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    # An example starts with no names, as it does for the user who copies it.
    outcome = doctest.testmod(module, globs={}, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert outcome.attempted and not outcome.failed
