"""What ``match`` and ``assign`` make of dates, categories, gaps and names."""

import json
from pathlib import Path

import pytest

pl = pytest.importorskip("polars")

STUDY = """id,case,age,bmi,seen,area,stage,died
a,1,50,31.2,2021-03-01,north,1,1
b,1,60,NA,2021-09-01,south,2,0
c,0,50,40,2021-06-01,south,.,0
d,0,53,32.2,2021-03-31,north,1.0,0
e,0,61,25,2021-08-20,south,2,1
"""
SPLIT = "match study.csv --split case --id id"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.csv").write_text(STUDY)


@pytest.fixture
def pairs(command):
    def run(line, **files):
        for name, text in files.items():
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        outcome = command(*line.split())
        if outcome.status:
            return outcome.err
        return " ".join("-".join(row.split(",")[:2]) for row in outcome.out.splitlines()[1:])

    return run


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--columns age", "a-c b-e"),
        ("--columns seen", "a-d b-e"),
        ("--columns age,area --standardize", "a-d b-e"),
        ("--exclude died,bmi,stage,seen --metric mahalanobis", "a-d b-e"),
        ("--columns age --caliper seen=30", "a-d b-e"),
        ("--columns age --caliper seen=0..30", "a-d"),
        ("--columns age --caliper seen=..0", "b-e"),
        ("--columns age --caliper age=0.1sd", "a-c"),
        ("--columns age --caliper bmi=1 --missing skip", "a-d"),
        ("--columns age,bmi --missing skip --metric mahalanobis", "a-d"),
        ("--columns age --groups stage --missing skip", "a-d b-e"),
        ("--columns age --groups stage --na-values NA", "a-d b-e"),
    ],
)
def test_typed_columns_are_matched_and_verified(command, pairs, flags, expected):
    assert pairs(f"{SPLIT} {flags}") == expected
    command(*f"{SPLIT} {flags} -o p.csv --certificate proof".split())
    check = f"verify study.csv p.csv --split case --id id {flags} --certificate proof"
    assert command(*check.split()).status == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "name the coordinates with --columns, or all other columns with --exclude"),
        ("--columns bmi", "line 3, column 'bmi': 'NA' marks a missing value. To leave such"),
        ("--columns age --groups stage", "line 4, column 'stage': '.' marks a missing value"),
        ("--columns age --caliper age=-1", "--caliper on 'age': the width must be"),
        ("--columns age --keep height", "no column 'height'"),
    ],
)
def test_an_open_question_is_asked(pairs, flags, cause):
    assert cause in pairs(f"{SPLIT} {flags}")


def test_skipped_rows_are_counted_and_move_no_scale(command):
    flags = "--columns age,bmi --missing skip --standardize --json -o p.csv"
    Path("study.csv").write_text(STUDY + "f,,1,1,,,,\n")
    skipping = json.loads(command(*f"{SPLIT} {flags}".split()).out)
    assert [skipping[f"skipped_{side}"] for side in ("left", "right", "sideless")] == [1, 0, 1]
    Path("study.csv").write_text(STUDY.replace("b,1,60,NA,2021-09-01,south,2,0\n", ""))
    clean = json.loads(command(*f"{SPLIT} {flags}".split()).out)
    assert (skipping["total"], skipping["balance"]) == (clean["total"], clean["balance"])


def test_kept_columns_stay_as_typed_in_text_and_have_types_in_parquet(command):
    Path("study.csv").write_text(STUDY.replace("north", "=A1"))
    line = f"{SPLIT} --columns age --caliper seen=0..30 --keep seen,area,bmi --unmatched".split()
    assert command(*line).out.splitlines()[:3] == [
        "left,right,cost,bmi_left,seen_left,area_left,bmi_right,seen_right,area_right",
        "a,d,9.0,31.2,2021-03-01,'=A1,32.2,2021-03-31,'=A1",
        "b,,,NA,2021-09-01,south,,,",
    ]
    command(*line, "-o", "p.parquet")
    frame = pl.read_parquet("p.parquet")
    assert (frame["seen_right"].dtype, frame["area_left"][0]) == (pl.Date, "=A1")
    assert frame["bmi_left"].to_list() == [31.2, None, None, None]


@pytest.mark.parametrize(
    ("text", "cause", "flag"),
    [
        ("id,v\nŁ,01/02/2021\n", "as in --date-format %d/%m/%Y", "--date-format %d/%m/%Y"),
        ("id;v\nŁ;1.234\n", "as in --decimal .", "--decimal ."),
        ("id:v\nŁ:1\n", "no column", "--separator :"),
        ("id,v\nŁ,1\n".encode("cp1250"), "£-£", "--encoding cp1250"),
    ],
)
def test_a_flag_settles_how_a_file_is_written(pairs, text, cause, flag):
    assert cause in pairs("match a a --id id --columns v", a=text)
    assert pairs(f"match a a --id id --columns v {flag}") == "Ł-Ł"


def test_packed_dates_need_their_format_which_leaves_other_numbers_alone(pairs):
    files = {"a": "pay,seen\n123411,20210228\n", "b": "pay,seen\n123511,20210301\n"}
    line = "match a b --columns pay --caliper seen=1 --caliper pay=100"
    assert "use --date-format %Y%m%d" in pairs(line, **files)
    assert pairs(f"{line} --date-format %Y%m%d") == "0-0"


def test_numbers_may_be_codes(pairs):
    files = {"a": "race,age\n1,30\n", "b": "race,age\n2,30.5\n9,30\n"}
    assert pairs("match a b", **files) == "0-0"
    assert pairs("match a b --categories race") == "0-1"


def test_a_covariance_goes_by_name(pairs):
    files = {"a": "age,pay\n0,0\n", "b": "age,pay\n3,0\n0,5\n", "s": ",pay,age\nage,0,1\npay,100,0"}
    assert pairs("match a b --metric mahalanobis --covariance s", **files) == "0-1"


def test_files_of_values_go_by_id_and_never_shift(pairs):
    costs = ",x,y\nann,1,2\nbob,1,5\n"
    assert pairs("assign c --col-capacity k", c=costs, k="room,beds\ny,0\nx,2\n") == "ann-x bob-x"
    assert "only in k: 'z'" in pairs("assign c --col-capacity k", k="z,0\nx,2\n")
    assert "must hold 2 values" in pairs("assign c --row-groups g --col-groups g", g="p\nq\nq\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("match_weight,unique_id_l,unique_id_r\n9.5,1,11\n4.5,1,12\n3.25,2,11\n", "1-12 2-11"),
        ("note,target,source,cost\nok,x,a,1\n", "a-x"),
        ("9.5,1,11\n4.5,1,12\n", "List the three in that order with --columns"),
    ],
)
def test_edges_find_their_roles_by_name(pairs, text, expected):
    assert expected in pairs("assign e --edges", e=text)


def test_missing_costs_are_skipped_on_request(pairs):
    assert pairs("assign c --missing skip", c=",x,y\nann,1,NA\nbob,3,5\n") == "bob-x"
    assert pairs("assign e --edges --missing skip", e="l,r,cost\na,x,\na,y,7\n") == "a-y"
    assert "--missing skip" in pairs("assign c")
