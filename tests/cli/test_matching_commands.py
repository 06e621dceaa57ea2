"""``match``, ``assign``, ``verify`` and ``demo``, as a user runs them."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.spatial.distance import cdist

pl = pytest.importorskip("polars")

FILES = {
    "cases.csv": "name,age,income,sex,want\n007,30,1000,f,2\n=NA,50,3000,m,1\n",
    "controls.csv": "Income;AGE;Name;Sex\n1100;48;a;m\n2000,5;31;b;f\n3100;29;c;f\n9000;51;d;m\n",
    "costs.csv": ",x,y,z\nann,5,2,4\nbob,3,1,6\neve,4,3,3\n",
}
PEOPLE = "cases.csv", "controls.csv", "--columns", "age,income", "--id", "name"
COVARIATES = "age,educ,black,hisp,marr,nodegree,re74,re75"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def pairs_of(outcome):
    assert outcome.status == 0, outcome.err
    header, *rows = csv.reader(io.StringIO(outcome.out))
    assert header == ["left", "right", "cost"]
    return " ".join(f"{left}-{right}" for left, right, _ in rows)


def test_match_writes_pairs_and_says_what_they_mean(command):
    outcome = command("match", *PEOPLE)
    assert outcome.out == "left,right,cost\n007,a,10324.0\n'=NA,c,10441.0\n"
    assert "20765, proved optimal" in outcome.err
    assert "sqeuclidean: squared Euclidean distance, in the columns' units" in outcome.err
    assert "income makes up over 99% of the distance" in outcome.err


@pytest.mark.parametrize(
    ("flags", "pairs"),
    [
        ("--standardize", "007-b '=NA-a"),
        ("--standardize --caliper income=100", "007-a '=NA-c"),
        ("--caliper age=1", "007-b '=NA-d"),
        ("--caliper want=Income=2000", "007-a '=NA-b"),
        ("--caliper age=1 --caliper income=1500 --unmatched", "007-b '=NA- -a -c -d"),
        ("--groups sex", "007-b '=NA-a"),
        ("--row-groups sex --col-groups sex", "007-b '=NA-a"),
        ("--groups sex --row-capacity want", "007-b 007-c '=NA-a"),
        ("--row-capacity 2", "007-a 007-b '=NA-c '=NA-d"),
        ("--max-cost 10400", "007-a"),
        ("--metric euclidean --unmatched-cost 102", "007-a"),
        ("--maximize --threads 1 --device cpu --no-progress", "007-d '=NA-a"),
        ("--metric mahalanobis --covariance covariance.txt", "007-b '=NA-a"),
    ],
)
def test_each_option_has_a_flag_that_verify_shares(command, flags, pairs):
    np.savetxt("covariance.txt", np.diag([1, 1e5]))
    outcome = command("match", *PEOPLE, *flags.split(), "--certificate", "proof")
    assert pairs_of(outcome) == pairs
    Path("pairs.csv").write_text(outcome.out)
    flags = [flag for flag in flags.split() if flag != "--unmatched"]
    for proof in [], ["--certificate", "proof"]:
        check = command("verify", *PEOPLE, "pairs.csv", *flags, *proof)
        assert (check.status, "valid and optimal" in check.out) == (0, True), check


@pytest.mark.parametrize("metric", ["sqeuclidean", "cityblock", "cosine"])
def test_arrays_give_scipys_total(command, metric):
    x, y = np.split(np.random.default_rng(0).normal(size=(50, 4)), [20])
    np.save("x.npy", x)
    np.savez("both.npz", x=x, y=y)
    outcome = command(
        "match", "x.npy", "both.npz:y", "--metric", metric, "-o", "p.parquet", "--json"
    )
    costs = cdist(x, y, metric)
    rows, cols = optimize.linear_sum_assignment(costs)
    assert json.loads(outcome.out)["total"] == pytest.approx(costs[rows, cols].sum())
    assert pl.read_parquet("p.parquet")["right"].to_list() == cols.tolist()
    assert command("verify", "x.npy", "both.npz:y", "p.parquet", "--metric", metric).status == 0


def test_sparse_rows_are_vectors(command):
    sparse.save_npz("x.npz", sparse.csr_array(np.eye(3)))
    sparse.save_npz("y.npz", sparse.csr_array(np.eye(3)[[2, 0, 1]]))
    assert pairs_of(command("match", "x.npz", "y.npz", "--metric", "cosine")) == "0-1 1-2 2-0"


def test_split_numbers_rows_as_in_the_file_and_json_gives_the_balance(command):
    Path("all.csv").write_text("treat,v\n0,0.5\n1,7.5\n0,7.5\n0,9.5\n")
    outcome = command("match", "all.csv", "--split", "treat", "--columns", "v", "--json")
    assert pairs_of(outcome) == "1-2"
    summary = json.loads(outcome.err)
    assert (summary["optimal"], summary["unmatched_right"]) == (True, 2)
    assert summary["balance"]["v"]["after"] == 0


def test_assign_uses_the_labels_and_files_of_values(command):
    assert command("assign", "costs.csv").out == "left,right,cost\nann,y,2\nbob,x,3\neve,z,3\n"
    Path("room.txt").write_text("room\n0\n3\n0\n")
    assert pairs_of(command("assign", "costs.csv", "--col-capacity", "room.txt")) == (
        "ann-y bob-y eve-y"
    )
    Path("edges.csv").write_text("from,to,score\na,x,0.9\na,y,0.8\nb,x,0.85\n")
    assert pairs_of(command("assign", "edges.csv", "--edges", "--maximize")) == "a-y b-x"


def test_a_certificate_is_a_warm_start(command):
    first = command("match", *PEOPLE, "--certificate", "proof")
    assert command("match", *PEOPLE, "--warm-start", "proof").out == first.out


def test_stopping_at_the_time_limit_is_never_silent(command):
    x, y = np.random.default_rng(0).normal(size=(2, 3000, 16))
    np.savez("a.npz", x=x, y=y)
    arguments = "match", "a.npz:x", "a.npz:y", "--time-limit", 0
    assert "The time limit passed" in command(*arguments).err
    outcome = command(*arguments, "--json", "-o", "pairs.csv")
    assert json.loads(outcome.out)["optimal"] is False
    assert "NOT proved optimal" in outcome.err


@pytest.mark.parametrize(
    ("pairs", "verdict"),
    [
        ("ann,y\nbob,x\neve,z\n", "valid and optimal"),
        ("cost;RIGHT;Left\n0;z;eve\n0;y;ann\n0;x;bob\n", "valid and optimal"),
        ("left,right\nann,x\nbob,y\neve,z\n", "valid, but NOT proved optimal"),
        ("left,right\nann,y\nbob,y\neve,z\n", "NOT valid"),
        ("left,right\nann,y\n", "valid, but NOT proved optimal"),
        ("left,right\n", "valid, but NOT proved optimal"),
    ],
)
def test_verify_judges_pairs_from_anywhere(command, pairs, verdict):
    Path("pairs.csv").write_text(pairs)
    outcome = command("verify", "costs.csv", "pairs.csv")
    assert outcome.out.startswith(f"Verdict    {verdict}")
    assert outcome.status == ("NOT" in verdict)
    facts = json.loads(command("verify", "costs.csv", "pairs.csv", "--json").out)
    assert (facts["valid"] and facts["optimal"]) == (outcome.status == 0)


def test_verify_speaks_of_ids(command):
    Path("pairs.csv").write_text("left,right\nann,y\nbob,y\neve,z\n")
    assert "right 'y' has 2 partners" in command("verify", "costs.csv", "pairs.csv").out


def test_a_certificate_of_other_costs_proves_nothing(command):
    command("assign", "costs.csv", "-o", "pairs.csv", "--certificate", "proof")
    Path("costs.csv").write_text(FILES["costs.csv"].replace("ann,5", "ann,-50"))
    assert command("verify", "costs.csv", "pairs.csv", "--certificate", "proof").status == 1


@pytest.mark.parametrize(
    ("arguments", "bad", "cause"),
    [
        ("assign bad", ",x,y\na,1,inf\nb,2,inf\n", "infeasible: "),
        (
            "assign bad",
            ",x,y,z\na,1,inf,inf\nb,2,inf,inf\n",
            "left 'a', 'b' may pair only with right 'x'",
        ),
        ("assign bad", ",x\na,inf\nb,inf\n", "right 'x' may not pair at all"),
        ("assign bad", "0,1\n1,0\n", "--header or --no-header"),
        ("assign bad", "", "bad is empty"),
        ("assign missing", "", "missing: No such file"),
        ("assign .", "", "Is a directory"),
        ("assign costs.csv -o costs.csv", "", "also an input"),
        ("assign costs.csv -o bad --col-capacity bad", "", "also an input"),
        ("assign costs.csv -o a --certificate a", "", "named twice"),
        ("assign costs.csv -o nowhere/a.csv", "", "does not exist"),
        ("assign costs.csv -o a.xlsx", "", "name the output"),
        ("assign costs.csv --row-capacity 1.5", "", "whole number"),
        ("assign costs.csv --col-capacity bad", "1\n2\n", "must hold 3 values"),
        ("assign costs.csv --row-groups x", "", "give both"),
        ("assign costs.csv --warm-start bad", "junk", "bad is damaged"),
        ("match bad", "a\n1\n", "give two files"),
        ("match bad bad --metric cosine", "a,b\n1,2\n\n0,0\n", "bad, line 4: every value is zero"),
        ("match bad bad --caliper a", "a\n1\n", "as in age=2"),
        ("match bad bad", "a,b\n1,2\n3,x\n4,5\n", "bad, line 3, column 'b': 'x' is not a number"),
        ("verify costs.csv bad", "left,right\nann,q\n", "line 2, column 'right': 'q' is not in"),
        ("verify costs.csv bad", "left\nann\n", "needs two columns"),
        ("verify costs.csv", "", "give LEFT RIGHT PAIRS"),
    ],
)
def test_errors_are_one_line_in_the_users_terms(command, arguments, bad, cause):
    Path("bad").write_text(bad)
    outcome = command(*arguments.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert cause in outcome.err
    assert Path("costs.csv").read_text() == FILES["costs.csv"]


def test_plot(command):
    pytest.importorskip("matplotlib")
    assert command("match", *PEOPLE, "--plot", "a.svg").status == 0
    assert "<svg" in Path("a.svg").read_text()
    assert "end it in .png" in command("assign", "costs.csv", "--plot", "a.doc").err


def test_demo(command):
    outcome = command("demo", "--size", 300)
    assert outcome.status == 0
    assert "against all 90,000 pairs: valid and optimal" in outcome.out


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from matchless.cli.main import build_app; build_app();"
        "print(*{'numpy', 'numba', 'polars', 'scipy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


def test_nsw_against_cps(command, data):
    tables = data / "assignment" / "tables"
    problem = tables / "nsw_mixtape.csv", tables / "cps_mixtape.csv", "--columns", COVARIATES
    outcome = command("match", *problem, "-o", "pairs.csv", "--certificate", "proof", "--json")
    summary = json.loads(outcome.out)
    assert (summary["pairs"], summary["right"], summary["optimal"]) == (445, 15_992, True)
    assert summary["total"] == pytest.approx(378270202.3532, abs=1e-4)
    assert command("verify", *problem, "pairs.csv", "--certificate", "proof").status == 0


@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("orlib/assign100.txt.gz", 305),
        ("orlib/assign500.txt.gz", 991),
        ("matrices/cost_eps.csv.gz", pytest.approx(224.889950729465, abs=1e-11)),
    ],
)
def test_published_optima(command, data, name, optimum):
    path = data / "assignment" / name
    outcome = command("assign", path, "-o", "pairs.csv", "--certificate", "proof", "--json")
    assert json.loads(outcome.out)["total"] == optimum
    assert command("verify", path, "pairs.csv", "--certificate", "proof").status == 0
