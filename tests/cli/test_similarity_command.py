import csv
import io

import pytest

from matchless.similarity import TwoTower
from tests.similarity.reference import planted

pl = pytest.importorskip("polars")


def rows_of(outcome):
    assert outcome.status == 0, outcome.err
    return list(csv.DictReader(io.StringIO(outcome.out)))


@pytest.fixture
def folder(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    train, test = (
        pl.DataFrame({"user": [f"u{i}" for i in part.row], "item": part.col})
        for part in (matrix.tocoo() for matrix in planted())
    )
    train.write_csv("train.csv")
    test.select("item", "user").write_parquet("test.parquet")
    shelf = "".join(f"k{item % 4},{item}\n" for item in range(61))
    (tmp_path / "items.csv").write_text("kind,item\n" + shelf)
    flags = ["--dimension", 4, "--omega", 0.1, "--regularization", 1, "--col-features", "items.csv"]
    done = command("similarity", "fit", "train.csv", "-o", "model", *flags)
    assert "120 rows ('user') and 61 columns ('item')" in done.err
    return tmp_path


def test_fit_recommend_evaluate(folder, command):
    (scores,) = rows_of(command("similarity", "evaluate", "model", "test.parquet", "-k", 5))
    assert float(scores["ndcg"]) > 0.9
    listed = rows_of(command("similarity", "recommend", "model", "u1", "u2", "-k", 3))
    assert [(row["row"], row["rank"]) for row in listed[2:4]] == [("u1", "3"), ("u2", "1")]
    expected = TwoTower.load("model").recommend(["u1", "u2"], 3)[0]
    assert [int(row["col"]) for row in listed] == expected.ravel().tolist()

    (folder / "allow.txt").write_text("item\n60\n")
    (folder / "who.txt").write_text("u0\nu5\n")
    flags = ["--allow", "allow.txt", "--rows-from", "who.txt", "-o", "out.parquet"]
    assert command("similarity", "recommend", "model", *flags).status == 0
    assert pl.read_parquet("out.parquet")["row", "col"].rows() == [("u0", 60), ("u5", 60)]


def test_the_summary_says_how_the_values_were_read(tmp_path, command):
    (tmp_path / "pairs.csv").write_text("user,film,rating\nann,1,5\nann,2,1\nbo,1,4\n")
    fit = ["similarity", "fit", tmp_path / "pairs.csv", "-o", tmp_path / "model"]
    assert "'rating' as ratings out of 5: those above 3 are likes" in command(*fit).err
    assert "'rating' as counts" in command(*fit, "--values", "counts").err


def test_fit_draws_its_history(folder, command):
    pytest.importorskip("matplotlib")
    flags = ["--dimension", 2, "--max-steps", 4, "--plot", "history.png"]
    assert "Best of" in command("similarity", "fit", "train.csv", "-o", "other", *flags).err
    assert (folder / "history.png").read_bytes().startswith(b"\x89PNG")


def test_bad_files_get_one_line_and_lose_nothing(folder, command):
    before = (folder / "model").read_bytes()
    files = {
        "empty.csv": b"",
        "header.csv": b"user,item\n",
        "cut.csv": b"user,item\na,1\nb,2\nc,",
        "cut.parquet": (folder / "test.parquet").read_bytes()[:200],
        "nan.csv": b"user,item,rating\na,1,5\nb,2,NaN\n",
        "model.csv": before,
    }
    attempts = [("fit", name, "-o", "model") for name in files]
    attempts += [
        ("fit", "train.csv", "-o", "train.csv"),
        ("fit", "train.csv", "-o", "new", "--checkpoint", "new"),
        ("fit", "train.csv", "-o", "model", "--dimension", 10**9),
        ("fit", "train.csv", "-o", "model", "--col-features", "header.csv"),
        ("recommend", "train.csv"),
        ("recommend", "model", "nobody"),
        ("recommend", "model", "-o", "model"),
        ("evaluate", "model", "train.csv"),
        ("evaluate", "model", "absent.csv"),
    ]
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    for arguments in attempts:
        outcome = command("similarity", *arguments)
        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1), arguments
    assert (folder / "model").read_bytes() == before
