"""Each page's snippets, in Python and in the shell, run in order and in an empty folder."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest
import typer

from docs.tools.snippets import BLOCK, run_command, run_page
from matchless.cli.main import build_app
from tests.docs.inputs import make_inputs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
REAL_DATA = {"study-examples.md": "assignment/tables"}
# Commands on the files of competitions have only their flags checked.
NO_STAND_IN = {"3.pautomac.test", "4.spice.prefix.private"}


def check_flags(words):
    command = typer.main.get_command(build_app())
    while hasattr(command, "commands"):
        command, words = command.commands[words[1]], words[1:]
    known = {flag for parameter in command.params for flag in parameter.opts}
    assert {word for word in words if word.startswith("--")} <= known


def check_names(words):
    """Installing, training and benchmarking take minutes, so only the names in them are checked."""
    line = " ".join(words)
    for target in re.findall(r"\bmake (\w+)", line):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for suite in re.findall(r"(?:SUITE=|-m benchmarks )([a-z]\w+)", line):
        assert (ROOT / f"benchmarks/suites/{suite}.py").exists()
    for script in re.findall(r"examples/\w+\.py", line):
        source = (ROOT / script).read_text()
        assert [flag for flag in re.findall(r" (--[\w-]+)", line) if flag not in source] == []
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extras in re.findall(r"pip install .*?\[(.*?)\]", line):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys()


def shell(words):
    if words[0] != "matchless":
        check_names(words)
    elif words[1] == "compile" or NO_STAND_IN.intersection(words):
        check_flags(words)
    else:
        make_inputs(words)
        if "--time-limit" in words:
            words[words.index("--time-limit") + 1] = "0.2"
        run_command(words)


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=name)
def test_snippets_run_and_print_what_the_page_shows(page, request, tmp_path, monkeypatch):
    if page.name in REAL_DATA:
        source = request.getfixturevalue("data") / REAL_DATA[page.name]
        shutil.copytree(source, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path)
    for shown, printed in run_page(page.read_text("utf-8"), shell):
        assert printed.split() == shown.split()


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site_lead_somewhere(page):
    """The site's own links are checked when it is built."""
    from markdown.extensions.toc import slugify

    text = BLOCK.sub("", (ROOT / page).read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = ROOT / (path or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [slugify(heading, "-") for heading in headings]
