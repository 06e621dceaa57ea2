"""The runner writes a suite's output into the block that names its command, and nowhere else."""

import pytest

from benchmarks import pages
from benchmarks.harness import print_row

PAGE = """Before.

```text
<!-- benchmark: race --data DIR -->
An example.
<!-- end -->
```

<!-- benchmark: race --data DIR -->
Old figures.
<!-- end -->

<!-- benchmark: race --large -->
Other figures.
<!-- end -->

After.
"""
WORDS = ["race", "--data", "/home/me/data"]


@pytest.fixture
def page(tmp_path):
    page = tmp_path / "docs/benchmarks/race.md"
    page.parent.mkdir(parents=True)
    page.write_text(PAGE)
    return page


def suite():
    print("A heading.")
    print_row("Case", "Time", header=True)
    print_row(r"a\1", "3 µs")
    print("2× in geometric mean.\n\n")


def test_only_the_named_block_changes(page, tmp_path, capsys):
    pages.write(WORDS, suite, tmp_path)
    before, after = PAGE.split("Old figures.\n")
    text = page.read_text(encoding="utf-8")
    table = "| Case | Time |\n|---|---|\n| a\\1 | 3 µs |"
    assert text.startswith(f"{before}\nA heading.\n\n{table}\n\n2× in geometric mean.\n\n<sub>")
    assert text.endswith(f"</sub>\n\n{after}")
    assert "`python -m benchmarks race --data DIR`" in text
    assert "/home/me" not in text
    assert table in capsys.readouterr().out

    pages.write(WORDS, suite, tmp_path)
    assert page.read_text(encoding="utf-8") == text


def test_every_page_that_names_the_command_is_written(page, tmp_path):
    readme = tmp_path / "README.md"
    readme.write_text("<!-- benchmark: race --large -->\n<!-- end -->\n")
    pages.write(["race", "--large"], suite, tmp_path)
    assert all("3 µs" in each.read_text(encoding="utf-8") for each in (page, readme))


def test_an_edit_made_during_the_run_is_kept(page, tmp_path):
    def slow_suite():
        page.write_text(PAGE.replace("After.", "Edited."))
        suite()

    pages.write(WORDS, slow_suite, tmp_path)
    assert page.read_text(encoding="utf-8").endswith("Edited.\n")


@pytest.mark.parametrize("words", [["race"], ["race", "--size", "9"], [*WORDS, "--no-peers"]])
def test_another_command_is_refused_before_it_runs(page, tmp_path, words):
    with pytest.raises(SystemExit, match="There is one for: race --large"):
        pages.write(words, pytest.fail, tmp_path)


def test_a_block_without_an_end_does_not_swallow_the_next(page, tmp_path):
    page.write_text(PAGE.replace("Old figures.\n<!-- end -->", "Old figures."))
    with pytest.raises(SystemExit, match="No page"):
        pages.write(WORDS, pytest.fail, tmp_path)


def test_a_failed_or_silent_suite_changes_nothing(page, tmp_path):
    def failing():
        suite()
        raise MemoryError

    with pytest.raises(MemoryError):
        pages.write(WORDS, failing, tmp_path)
    with pytest.raises(SystemExit, match="printed nothing"):
        pages.write(WORDS, print, tmp_path)
    assert page.read_text() == PAGE


def test_every_block_of_the_manual_names_a_suite():
    named = {command.split()[0] for _, command, _ in pages.blocks()}
    assert named <= {path.stem for path in pages.ROOT.glob("benchmarks/suites/*.py")}
