import csv
import io

import pandas as pd
import pytest

from benchmarks import registers


@pytest.fixture
def files(tmp_path):
    left, right = tmp_path / "clinic.csv", tmp_path / "census.csv"
    left.write_text(
        "key,name,born\na,Ada Lovelace,1815-12-10\nb,Alan Turing,1912-06-23\nc,=Kurt Gödel,\n",
        "utf-8",
    )
    right.write_text(
        "Census\n\nkey;Name;born\nx;GÖDEL KURT;28.04.1906\ny;Ada Lovelase;10.12.1815\n"
        "z;Grace Hopper;09.12.1906\n",
        "cp1252",
    )
    return left, right


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_links_come_with_both_sides_columns(command, files):
    done = command("link", *files, "--id", "key")
    first, second = rows_of(done.out)
    assert (first["left"], first["right"], first["born_right"]) == ("a", "y", "10.12.1815")
    assert (second["right"], second["name_left"]) == ("x", "'=Kurt Gödel")
    assert "Linked 2 of 3 and 3 records by name, born." in done.err


def test_known_links_unlinked_records_and_the_plot(command, files, tmp_path):
    pytest.importorskip("matplotlib")
    known, out, plot = (tmp_path / name for name in ("known.csv", "out.csv", "scores.png"))
    known.write_text("b,z\n")
    flags = "--id", "key", "--known", known, "--threshold", 99, "--keep", "name", "--unmatched"
    assert command("link", *files, *flags, "-o", out, "--plot", plot).status == 0
    rows = rows_of(out.read_text("utf-8"))
    assert [row["left"] + row["right"] for row in rows] == ["bz", "a", "c", "x", "y"]
    assert "born_left" not in rows[0]
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_no_links_is_no_error(command, files, tmp_path):
    pytest.importorskip("matplotlib")
    done = command("link", *files, "--groups", "key", "--plot", tmp_path / "scores.svg")
    assert (done.status, rows_of(done.out)) == (0, [])


def test_unrelated_registers_get_no_links_and_a_way_to_overrule_that(command, files):
    for side, path in zip(registers.people(400).thinned(1)[:2], files, strict=True):
        pd.DataFrame(side).to_csv(path, index=False)
    done = command("link", *files)
    assert rows_of(done.out) == []
    flag = done.err.partition("anyway, give ")[2].rstrip(".\n").split()
    assert rows_of(command("link", *files, *flag).out)


def test_an_input_is_never_overwritten(command, files):
    before = files[0].read_bytes()
    assert command("link", *files, "-o", files[0]).status == 1
    assert files[0].read_bytes() == before
