import re

import pytest

from .helpers import ROOT


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/estimators.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
