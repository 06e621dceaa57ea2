"""The Python snippets of each page run, in order, in one namespace and an empty folder."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SNIPPET.search(page.read_text())], ids=lambda page: page.name
)
def test_snippets_run(page, tmp_path, monkeypatch):
    if page.name == "files.md":
        pytest.importorskip("polars")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "snippet"}
    for snippet in SNIPPET.findall(page.read_text()):
        exec(compile(snippet, page.name, "exec"), namespace)
    assert len(namespace) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", SNIPPET.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
