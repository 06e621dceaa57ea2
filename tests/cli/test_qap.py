import numpy as np
import pytest
from scipy import sparse

PROBLEM = "3\n0 9 0\n9 0 1\n0 1 0\n\n0 5 2\n5 0 1\n2 1 0\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.dat").write_text(PROBLEM)


def test_a_qaplib_file(command, tmp_path):
    outcome = command("qap", "a.dat")
    assert outcome.out == "item,place\n0,1\n1,2\n2,0\n"
    assert "Total 22: optimal" in outcome.err
    assert command("qap", "a.dat", "-o", "a.sln").out == ""
    assert (tmp_path / "a.sln").read_text() == "3 22\n2 3 1\n"
    assert "Total 94" in command("qap", "a.dat", "--maximize", "--start", "a.sln").err


def test_labelled_tables_are_lined_up_by_label(command, tmp_path):
    pytest.importorskip("polars")
    (tmp_path / "flow.csv").write_text(",lab,desk,ward\nward,9,0,0\nlab,0,1,9\ndesk,1,0,0\n")
    (tmp_path / "far.csv").write_text("room,A,B,C\nA,0,5,2\nB,5,0,1\nC,2,1,0\n")
    (tmp_path / "rent.csv").write_text(",C,B,A\ndesk,0,0,0\nward,0,0,0\nlab,99,99,0\n")
    assert command("qap", "flow.csv", "far.csv").out == "item,place\nward,B\nlab,C\ndesk,A\n"
    assert "ward,C\nlab,B" in command("qap", "flow.csv", "far.csv", "--fix", "ward=C").out
    assert "lab,A" in command("qap", "flow.csv", "far.csv", "--linear", "rent.csv").out
    assert "only in its rows: 'desk'" in command("qap", "rent.csv", "far.csv").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.dat"], "No such file"),
        (["a.dat", "--fix", "0=7"], "no place '7'"),
        (["a.dat", "--fix", "0=1", "--fix", "0=2"], "item 0 more than once"),
        (["a.dat", "-o", "a.dat"], "also an input"),
        (["a.dat", "--start", "a.dat"], "a cost and 3 places"),
    ],
)
def test_mistakes_get_one_line(command, tmp_path, arguments, message):
    outcome = command("qap", *arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err
    assert (tmp_path / "a.dat").read_text() == PROBLEM


def test_labels_are_found_in_any_letter_case(command, tmp_path):
    pytest.importorskip("polars")
    (tmp_path / "flow.csv").write_text(",LAB,DESK\ndesk,0,0\nlab,0,9\n")
    (tmp_path / "far.csv").write_text(",A,a\na,1,0\nA,0,5\n")
    assert command("qap", "flow.csv", "far.csv").out == "item,place\ndesk,A\nlab,a\n"


def test_sparse_graphs_are_matched_and_a_search_without_time_says_so(command):
    graph = sparse.csr_array(np.random.default_rng(0).random((40, 40)) < 0.1).astype(int)
    sparse.save_npz("a.npz", graph)
    sparse.save_npz("b.npz", graph[::-1, ::-1])
    assert f"Total {graph.nnz}: optimal" in command("qap", "a.npz", "b.npz", "--maximize").err
    assert "cut short" in command("qap", "a.npz", "b.npz", "--maximize", "--time-limit", 0).err
