"""The rules of the layout that import-linter cannot check. Its contracts are in pyproject.toml."""

import ast
import re
from collections import Counter

import pytest

from .helpers import ROOT

PACKAGE = ROOT / "accel_knn"
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def statements(path):
    return ast.parse(path.read_text(encoding="utf-8")).body


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_no_two_classes_share_a_name():
    nodes = [node for path in PACKAGE.rglob("*.py") for node in statements(path)]
    uses = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef) and not node.name.startswith("_"))
    assert [name for name, count in uses.items() if count > 1] == []


def test_no_module_only_forwards_names():
    modules = [path for path in PACKAGE.rglob("*.py") if not path.name.startswith("__")]
    nothing_of_its_own = ast.Import | ast.ImportFrom | ast.Expr
    assert [path for path in modules if all(isinstance(node, nothing_of_its_own) for node in statements(path))] == []


def test_the_tests_mirror_the_folders():
    folders = [path.parent.relative_to(PACKAGE) for path in PACKAGE.rglob("__init__.py")]
    assert [folder for folder in folders if not any((ROOT / "tests" / folder).rglob("test_*.py"))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
