import contextlib
import io

import numpy as np
import pytest
from hypothesis import given, strategies

from matchless.files.output import escape, unescape, write_table

COLUMNS = {"id": ["=1+1", "007", "a,b"], "x": np.array([0.1, -2, 1e-300]), "n": [2**62, None, -1]}


def test_csv_keeps_every_digit_and_runs_no_formula(capsys):
    write_table(COLUMNS)
    assert capsys.readouterr().out == f'id,x,n\n\'=1+1,0.1,{2**62}\n007,-2.0,\n"a,b",1e-300,-1\n'


def test_a_table_is_printed_where_output_takes_only_text_as_in_a_notebook():
    with contextlib.redirect_stdout(io.StringIO()) as out:
        write_table({"name": ["Gödel"]})
    assert out.getvalue() == "name\nGödel\n"


def test_the_suffix_picks_the_format(tmp_path):
    pl = pytest.importorskip("polars")
    write_table(COLUMNS, tmp_path / "a.TSV")
    assert (tmp_path / "a.TSV").read_text().startswith("id\tx\tn\n")
    write_table(COLUMNS, tmp_path / "a.parquet")
    assert pl.read_parquet(tmp_path / "a.parquet").equals(pl.DataFrame(COLUMNS))
    with pytest.raises(ValueError, match="name the output"):
        write_table(COLUMNS, tmp_path / "a.xlsx")


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "a.csv").write_text("earlier")
    with pytest.raises(ValueError, match="shorter"):
        write_table({"a": [1, 2], "b": [1]}, tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@given(strategies.text("'=+-@ \t1a", max_size=5))
def test_escaping_can_be_undone(text):
    assert unescape(escape(text)) == text
    assert not escape(text).startswith(("=", "@", "\t", "+a", "-a"))
