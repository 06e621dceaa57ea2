"""Workbooks, Parquet, Stata, SPSS and SAS keep their types, and agree with CSV."""

import datetime
import io
import zipfile

import numpy as np
import pytest

from matchless import frames
from matchless.files.tables import parse_table, read_table
from matchless.runtime.errors import InputError

pd = pytest.importorskip("pandas")
pytest.importorskip("polars")
pyreadstat = pytest.importorskip("pyreadstat")
xlsxwriter = pytest.importorskip("xlsxwriter")

PEOPLE = pd.DataFrame(
    {
        "id": ["007", "NA", "c"],
        "bmi": [31.2, np.nan, 20],
        "seen": pd.to_datetime(["2021-03-01", "2021-03-31", None]),
        "smokes": [1, 0, 1],
    }
)
WRITERS = {
    "csv": lambda path: PEOPLE.to_csv(path, index=False),
    "xlsx": lambda path: PEOPLE.to_excel(path, index=False, engine="xlsxwriter"),
    "parquet": lambda path: PEOPLE.astype({"smokes": bool}).to_parquet(path),
    "dta": lambda path: PEOPLE.astype({"bmi": "f4"}).to_stata(path, write_index=False),
    "new.dta": lambda path: PEOPLE.to_stata(path, write_index=False, version=118),
    "sav": lambda path: pyreadstat.write_sav(PEOPLE, path),
    "xpt": lambda path: pyreadstat.write_xport(PEOPLE, path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_reads_like_the_frame(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"a.{suffix}")
    table, frame = read_table(path), frames.as_table(PEOPLE)
    assert (table.names, table.text("id")) == (frame.names, ["007", "NA", "c"])
    for name in "bmi", "seen", "smokes":
        np.testing.assert_allclose(table[name].numbers(), frame[name].numbers(), 1e-7)
        np.testing.assert_array_equal(*frames.group_codes([(table[name], frame[name])]))
    if suffix != "csv":
        with pytest.raises(InputError, match="damaged"):
            parse_table(path.read_bytes()[: path.stat().st_size // 2], "f")


def test_value_labels_make_a_category_that_keeps_its_codes(tmp_path):
    labels = {"arm": {0: "PSID", 1: "NSW"}, "age": {99: "refused"}}
    frame, path = pd.DataFrame({"arm": [1, 0, 0], "age": [30, 99, 40]}), tmp_path / "a.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={"age": [99]})
    table = read_table(path)
    assert frames.encode([[table["arm"]], [table["age"]]]).names == ["arm=NSW", "age"]
    assert table["age"].missing.tolist() == [False, True, False]
    for left in None, "1", "NSW":
        assert frames.split_rows(table["arm"], left).tolist() == [True, False, False]


def test_periods_and_durations_in_parquet():
    columns = {unit: pd.period_range("2021-01-01", periods=2, freq=unit) for unit in "DMQY"}
    frame = pd.DataFrame({**columns, "stay": pd.to_timedelta([1, 36], "h") * 24})
    for table in parse_table(frame.to_parquet(), "f"), frames.as_table(frame):
        assert np.diff(table.numbers(table.names), axis=0).tolist() == [[1, 31, 90, 365, 35]]


def sheet(fill):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        fill(page := book.add_worksheet(), book)
        page.write_row(0, 0, ["a", "b"])
        page.write_row(3, 0, [2.875, 4])
    return data.getvalue()


def test_a_row_of_errors_stays_a_row():
    def fill(page, _):
        page.write_row(1, 0, [1, 2])
        for column in 0, 1:
            page.write_formula(2, column, "=NA()", None, "#N/A")

    table = parse_table(sheet(fill), "f")
    assert table["a"].missing.tolist() == [False, True, False]
    with pytest.raises(InputError, match="row 3, column 'a': '#N/A' marks a missing value"):
        table.numbers(["a"])


def test_a_formula_without_a_value_is_named():
    saved = zipfile.ZipFile(io.BytesIO(sheet(lambda page, _: page.write_formula("B2", "=1+1"))))
    with zipfile.ZipFile(data := io.BytesIO(), "w") as unsaved:
        for name in saved.namelist():
            unsaved.writestr(name, saved.read(name).replace(b"</f><v>0</v>", b"</f><v></v>"))
    with pytest.raises(InputError, match="cell B2 holds a formula"):
        parse_table(data.getvalue(), "f")


def test_typed_cells_keep_their_type_and_far_formatting_is_no_cell():
    def fill(page, book):
        page.write_row(1, 0, [3.125, datetime.date(2021, 3, 1).isoformat()])
        page.write_row(2, 0, ["3,2", 1])
        page.write_blank("XFD1048576", None, book.add_format({"bold": True}))

    assert parse_table(sheet(fill), "f").numbers(["a"]).ravel().tolist() == [3.125, 3.2, 2.875]
    with pytest.raises(InputError, match="the limits are"):
        parse_table(sheet(lambda page, _: page.write("XFD1048576", 1)), "f")
