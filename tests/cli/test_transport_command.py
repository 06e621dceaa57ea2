"""``transport``, and the flags for loads, scores and ties."""

import json
from pathlib import Path

import pytest

pytest.importorskip("polars")

FILES = {
    "mines.csv": "name,x,supply\na,0,3\nb,10,1\n",
    "mills.csv": "name,x,demand\nc,1,2\nd,9,2\n",
    "costs.csv": ",c,d,supply\na,1,9,3\nb,9,1,1\n",
    "demand.csv": "d,2\nc,2\n",
    "study.csv": "id,case,age,want\na,1,50,2\nb,1,53,1\nc,0,50,\nd,0,51,\ne,0,80,\n",
    "links.csv": "id_l,id_r,match_weight\n1,1,9.0\n1,2,-6.0\n2,1,-5.0\n",
    "van.csv": "name,longitude,latitude\nvan,-21.9,64.1\n",
    "stops.csv": "name,latitude,longitude\nnorth,64.25,-21.9\neast,64.1,-21.7\n",
}
POINTS = "mines.csv mills.csv --id name --metric euclidean --weights supply=demand"
CASES = "study.csv --split case --id id --columns age --caliper age=3"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"transport {POINTS}", "a,c,2.0 a,d,1.0 b,d,1.0"),
        (f"transport {POINTS} --normalize", "a,c,0.5 a,d,0.25 b,d,0.25"),
        (f"transport {POINTS} --mass 3", "a,c,2.0 b,d,1.0"),
        (f"transport {POINTS} --max-cost 5 --partial", "a,c,2.0 b,d,1.0"),
        (
            "transport costs.csv --row-weights supply --col-weights demand.csv",
            "a,c,2.0 a,d,1.0 b,d,1.0",
        ),
        (f"match {CASES} --ratio 2 --seed 1", "a,c b,d"),
        (f"match {CASES} --row-capacity 2", "a,c b,d"),
        (f"match {CASES} --row-capacity want", "a,c b,d"),
        (
            "assign costs.csv --exclude supply --col-capacity 2 --maximize --col-minimum 1",
            "a,d b,c",
        ),
        ("assign links.csv --edges --maximize --unmatched-cost 0", "1,1"),
        ("assign links.csv --edges --maximize --min-score 0", "1,1"),
        ("match van.csv stops.csv --id name", "van,east"),
    ],
)
def test_each_answer_is_verified_with_and_without_its_certificate(command, line, expected):
    outcome = command(*line.split(), "-o", "out.csv", "--certificate", "proof")
    assert outcome.status == 0, outcome.err
    rows = Path("out.csv").read_text().splitlines()[1:]
    assert " ".join(row.rpartition(",")[0] for row in rows) == expected
    for proof in [], ["--certificate", "proof"]:
        check = command("verify", *line.split()[1:], "out.csv", *proof)
        assert (check.status, "certificate was made" in check.out) == (0, False), check


@pytest.mark.parametrize(
    ("plan", "verdict"),
    [
        ("a,c,1\na,d,2\nb,c,1\nb,d,0\n", "valid, but NOT proved optimal"),
        ("a,c,3\nb,d,1\n", "right 'c' has 3.0 of mass"),
    ],
)
def test_verify_judges_a_plan_from_anywhere(command, plan, verdict):
    Path("plan.csv").write_text(f"left,right,mass\n{plan}")
    outcome = command("verify", *POINTS.split(), "plan.csv")
    assert (outcome.status, verdict in outcome.out) == (1, True), outcome


def test_a_certificate_says_which_question_it_answers(command):
    command("match", *CASES.split(), "--ratio", 2, "-o", "out.csv", "--certificate", "proof")
    check = command("verify", *CASES.split(), "out.csv", "--certificate", "proof")
    assert "The certificate was made with --ratio 2" in check.out
    assert (
        "not of a transport plan"
        in command("transport", *CASES.split(), "--warm-start", "proof").err
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("transport mines.csv mines.csv", "Name the weights with --row-weights and --col-weights"),
        ("transport mines.csv mills.csv --columns x --row-weights supply", "Use --normalize to"),
        (f"transport {POINTS} --max-cost 5", "may pair only with"),
        (f"match {CASES} --ratio 3 --col-minimum 1", "--col-minimum cannot be met: right 'e'"),
        ("assign costs.csv --maximize --max-cost 3", "use --min-score to forbid"),
    ],
)
def test_errors_speak_of_flags_and_ids(command, line, cause):
    assert cause in command(*line.split()).err


def test_summary_and_plots(command):
    pytest.importorskip("matplotlib")
    summary = json.loads(command("transport", *POINTS.split(), "--json", "--plot", "a.svg").err)
    assert (summary["mass"], summary["total"]) == (4, 12)
    command("match", "van.csv", "stops.csv", "--plot", "map.svg")
    assert "°W" in Path("map.svg").read_text()


@pytest.mark.parametrize(
    "text",
    ["Demand in May,\n,\nmill,t\nd,1\nc,3\n", "sep=,\nmill,t\nd,1\nc,3\n", "t,mill\n1,d\n3,c\n"],
)
def test_weights_by_id_may_have_a_title_or_come_before_the_ids(command, text):
    Path("demand.csv").write_text(text)
    line = "transport costs.csv --row-weights supply --col-weights demand.csv"
    assert command(*line.split()).out.split()[1:] == ["a,c,3.0,1", "b,d,1.0,1"]


def test_weights_by_id_with_a_third_column_are_refused_for_that(command):
    Path("demand.csv").write_text("mill,t,note\nd,1,new\nc,3,\n")
    line = "transport costs.csv --row-weights supply --col-weights demand.csv"
    assert "has 3 columns, but must have two" in command(*line.split()).err
