import csv
import io
import random
import zipfile

import numpy as np
import pytest

from matchless.files.tables import Dialect, cells, parse_table, read_table
from matchless.files.tables.layout import UnclearHeaderError

pl = pytest.importorskip("polars")

IDS, VALUES = ["007", "NA", "Zoë"], [[34, 1234.5], [41, -0.25], [29, 7]]
CLEAN = "id,age,income\n007,34,1234.5\nNA,41,-0.25\nZoë,29,7\n"
GERMAN = "id;age;income\n007;34;1.234,5\nNA;41;-0,25\nZoë;29;7\n"
SPELLINGS = {
    "clean": CLEAN,
    "hashes": CLEAN.replace(",", "#"),
    "double colons": CLEAN.replace(",", "::"),
    "quoted semicolons": CLEAN.replace("\n", ',"a;b;c;d;e"\n'),
    "a cell that names a charset": CLEAN.replace("\n", ",charset=windows-1252\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  " + CLEAN.replace(",", "   "),
    "numpy comment": "# " + CLEAN.replace(",", " "),
    "spaces after commas": CLEAN.replace(",", ", ").replace("34,", '"34",', 1),
    "old line ends": CLEAN.replace("\n", "\r")[:-1],
    "decimal commas": GERMAN,
    "spaced thousands": GERMAN.replace("1.234", "1\u00a0234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "title": "Survey, second wave\n\n" + CLEAN,
    "wordy title": "a, b, c, d, e\n" + CLEAN,
    "title with commas above semicolons": "Survey, 2024\nBy us, today\n" + GERMAN,
    "padded title": "Survey,,\nExported,today,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "blank rows": "\n" + CLEAN.replace("\nNA", "\n\n  \n,,\nNA") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "other case and order": "Income , ID,AGE\n1234.5,007,34\n-0.25,NA,41\n7,Zoë,29\n",
    "unnamed last column": "id,age,income,\n007,34,1234.5,a\nNA,41,-0.25,b\nZoë,29,7,c\n",
    "pandas index": ",id,age,income\n0,007,34,1234.5\n1,NA,41,-0.25\n2,Zoë,29,7\n",
    "R row names": '"id" "age" "income"\n"1" "007" 34 1234.5\n"2" "NA" 41 -0.25\n"3" "Zoë" 29 7\n',
    "stray quotes": 'id,age,income,note\n007,34,1234.5,5" disk\nNA,41,-0.25,\nZoë,29,7,3" disk\n',
}


def table_of(text, **options):
    return parse_table(text.encode(), "f.csv", Dialect(**options))


def workbook(**sheets):
    xlsxwriter = pytest.importorskip("xlsxwriter")
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return data.getvalue()


def parquet(columns):
    data = io.BytesIO()
    pl.DataFrame(columns).write_parquet(data)
    return data.getvalue()


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(text):
    table = table_of(text)
    assert table.text("id") == IDS
    assert table.numbers(["age", "income"]).tolist() == VALUES


def test_skipped_lines_are_mentioned():
    assert table_of(CLEAN).notes == ()
    assert (
        "skipped 2 lines above the table, starting 'Survey'"
        in (table_of(SPELLINGS["padded title"]).notes[0])
    )


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("1.5,2\n", [[1.5, 2]]),
        ("1,5;2,5\n3,5;4\n", [[1.5, 2.5], [3.5, 4]]),
        ("My costs of today\n1 2\n3 4\n", [[1, 2], [3, 4]]),
        ("0\n1\n", [[0], [1]]),
        ("x\n1,5\n2\n3,25\n", [[1.5], [2], [3.25]]),
        ("0,1\n0.5,1.5\n", [[0.5, 1.5]]),
        ("a,b\nTRUE,1e3\nfalse,.5\n", [[1, 1000], [0, 0.5]]),
        ("a;b\n1.234;0,5\n", [[1234, 0.5]]),
        ("a;b\n1.234;0.5\n", [[1.234, 0.5]]),
        ("a;b\n1,234;0,5\n", [[1.234, 0.5]]),
        ('a,b\n"1,234",0.5\n', [[1234, 0.5]]),
        ("a,b\n1.234,5\n", [[1.234, 5]]),
    ],
)
def test_headers_and_decimal_marks_are_judged_by_the_cells(text, values):
    table = table_of(text)
    assert table.numbers(table.names).tolist() == values


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n1,0,1\n",
        "4x,2,3\n1,2,3\n",
        "id_1,2,3\nid_2,2,3\n",
        "ann,3,5\nbob,4,4\n",
        "4,x,3\n1,2,3\n",
    ],
)
def test_an_unclear_first_row_is_not_guessed_at(text):
    with pytest.raises(UnclearHeaderError):
        table_of(text)
    assert (len(table_of(text, header=True)), len(table_of(text, header=False))) == (1, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "f.csv is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n\n3,\n", "f.csv, line 4, column 'b': no value"),
        ("a,b\n1,2\n3", "line 3, column 'b': no value"),
        ("1,,3\n4,5,6\n7,8,9\n", "line 1, column 2: no value"),
        (",2.5,3\n4,5,6\n7,8,9\n", "line 1, column 1: no value"),
        ("1,n/a,3\n4,5,6\n", "line 1, column 2: 'n/a' marks a missing value"),
        ("Title\n\na,b\n1,x\n2,y\n", "line 4, column 'b': 'x' is not a number. 1 more"),
        (",x,y\n0,about 5,2\n1,3,1\n2,4,3\n", "line 2, column 'x': 'about 5' is not"),
        ("1,,3\n4,,6\n", "line 1, column 2: no value"),
        ("a,b\n1,inf\n", "'inf' is not a finite number"),
        ("a;b\n1.234;5\n", "could be 1.234 or 1234"),
        ('a,b\n"1,234",5\n', "could be 1.234 or 1234"),
        ("a;b\n1,2,3;5\n", "'1,2,3' is not a"),
        ("a,b\n" + "1,2\n" * 200 + "1,2,,5\n", "line 202: 4 cells, but the table has 2"),
        ("a,b\n1,2,5\n3,4,5\n", "line 2: 3 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quote is not closed"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
    ],
)
def test_bad_tables_are_refused_with_the_place(text, cause):
    with pytest.raises(ValueError, match=cause):
        (table := table_of(text)).numbers(table.names)


@pytest.mark.parametrize("first", ["101,102,103", "1,2,3", "1,,"])
def test_numbers_above_a_matrix_are_asked_about(first):
    text = f"{first}\n5,2,4\n3,1,6\n4,3,3\n"
    with pytest.raises(UnclearHeaderError):
        table_of(text)
    assert len(table_of(text, header=False)) == 4


def test_lines_are_counted_through_quoted_line_breaks():
    table = table_of('id,x\n"a\nb\nc",1\n\nd,oops\n')
    with pytest.raises(ValueError, match="line 6, column 'x'"):
        table.numbers(["x"])


def test_a_row_of_totals_is_not_data():
    with pytest.raises(ValueError, match="line 4: this is a row of totals"):
        table_of("id,x\na,1\nb,2\nTotal,3\n").numbers(["x"])
    assert len(table_of("id,x\nShell,1\nBP,2\nTotal,7\n").numbers(["x"])) == 3


def test_columns_are_found_by_name_or_number():
    table = table_of("Name,x,X\na,1,2\n")
    assert [table.position(name) for name in ["NAME", "x", "X", "2"]] == [0, 1, 2, 1]
    with pytest.raises(ValueError, match="no column 'y'; it has Name, x, X"):
        table.position("y")


def test_integers_keep_every_digit():
    assert table_of(f"a,b\n{2**62 + 1},-1\n").integers(["a", "b"]).tolist() == [[2**62 + 1, -1]]
    assert table_of("a,b\n1,1.5\n").integers(["a", "b"]) is None


def test_a_table_past_the_limits_is_refused(monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELLS", 5)
    for data in CLEAN.encode(), parquet({"a": range(6)}), workbook(one=[[1]] * 6):
        with pytest.raises(ValueError, match="the limits are"):
            parse_table(data, "f")
    with pytest.raises(ValueError, match="the limits are"):
        table_of("1," * 60_000)


def test_workbooks(tmp_path):
    rows = [["Survey"], [], ["id", "age", "income"]]
    rows += [[name, *values] for name, values in zip(IDS, VALUES, strict=True)]
    path = tmp_path / "book.xlsx"
    path.write_bytes(workbook(Empty=[], People=rows, Other=[["id", "x"], [7, 1.234], [8, "?"]]))
    table = read_table(path)
    assert (table.text("id"), table.numbers(["age", "income"]).tolist()) == (IDS, VALUES)
    assert "read the sheet 'People'" in table.notes[0]
    other = read_table(f"{path}:other")
    assert other.text("id") == ["7", "8"]
    with pytest.raises(ValueError, match=r"row 3, column 'x': '\?' marks a missing value\.$"):
        other.numbers(["x"])
    with pytest.raises(ValueError, match="no such sheet; there are Empty, People, Other"):
        read_table(f"{path}:nothing")


def test_opendocument():
    column = [
        '<table:table-cell office:value-type="string"><text:p>x</text:p></table:table-cell>',
        '<table:table-cell office:value-type="float" office:value="1.5"/>',
    ]
    rows = "".join(f"<table:table-row>{cell}</table:table-row>" for cell in column)
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="one">{rows}</table:table>')
    assert parse_table(data.getvalue(), "f").numbers(["x"]).tolist() == [[1.5]]


def test_parquet_keeps_its_types_and_spreads_vectors():
    columns = {"id": IDS, "v": [[1.0, 2.0]] * 3, "on": [True, False, None], "tags": [[1], [], []]}
    table = parse_table(parquet(columns), "f")
    assert table.names == ["id", "v_0", "v_1", "on", "tags"]
    assert (table.text("id"), table.numbers(["v_1"]).tolist()) == (IDS, [[2]] * 3)
    with pytest.raises(ValueError, match="row 3, column 'on': no value"):
        table.numbers(["on"])
    with pytest.raises(ValueError, match="row 1, column 'tags'"):
        table.numbers(["tags"])


def test_random_tables_read_back_as_written():
    rng = random.Random(0)
    for _ in range(100):
        separator, count = rng.choice(",;\t|"), rng.randint(1, 6)
        names = ["a" + "".join(rng.choices("x ,;|\t\"\n'é", k=4)) + "z" for _ in range(count)]
        values = [[rng.uniform(-1e4, 1e4), rng.randint(-9, 9)] for _ in names]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, quoting=rng.choice([0, 1, 2]))
        writer.writerow(["name", "u", "v"])
        writer.writerows([name, *row] for name, row in zip(names, values, strict=True))
        table = table_of(text.getvalue())
        assert (table.text("name"), table.numbers(["u", "v"]).tolist()) == (names, values)


def test_damaged_files_give_a_table_or_a_message():
    rng = random.Random(0)
    samples = [text.encode() for text in SPELLINGS.values()]
    samples += [workbook(one=[["a", "b"], [1, 2]])] * 3
    outcomes = set()
    for _ in range(500):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(data) + 1)
            data[start : start + rng.choice([0, 1, 5, 999])] = rng.choices(
                b'\0\n",; \t.#1x\xff', k=2
            )
        try:
            table = parse_table(bytes(data), "f")
            assert np.isfinite(table.numbers([len(table.names) - 1])).all()
            outcomes.add("read")
        except ValueError as error:
            outcomes.add("refused" if str(error).startswith("f") else str(error))
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("make", [lambda: parquet({"a": [1]}), lambda: workbook(one=[["a"], [1]])])
def test_truncated_binary_tables_are_refused(make):
    with pytest.raises(ValueError, match="f is damaged"):
        parse_table(make()[:-30], "f")


@pytest.mark.parametrize(("place", "value"), [(150, 0), (108, 1)], ids=["panic", "abort"])
def test_a_parquet_file_that_would_crash_polars_is_only_an_error(capfd, place, value):
    whole = io.BytesIO()
    pl.DataFrame({"x": np.arange(50), "y": ["a", "b"] * 25}).write_parquet(whole)
    whole.getbuffer()[place] = value
    with pytest.raises(ValueError, match="is damaged"):
        parse_table(whole.getvalue(), "t")
    assert capfd.readouterr().err == ""
