import csv
import gzip
from contextlib import suppress

import numpy as np
import pytest

from matchless.files.qaplib import read_instance, read_solution, write_solution
from matchless.quadratic import layout_total

BODY = "0 1 2\n3 0 4\n5 6 0\n\n0 10 20\n30 0 70\n50 90 0\n"


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "file"

    return write


@pytest.mark.parametrize(
    "content",
    [
        f"3\n\n{BODY}",
        f" 3 1234\r\n{BODY}",
        f"3 {BODY}",
        f"# by hand\n3\n{BODY.replace(' ', ', ')}",
        f"3\n{BODY}".encode("utf-16"),
        gzip.compress(f"3\n{BODY}".encode(), mtime=0),
    ],
)
def test_spellings_of_one_problem(file, content):
    problem = read_instance(file(content))
    assert problem.flow.tolist() == [[0, 1, 2], [3, 0, 4], [5, 6, 0]]
    assert problem.distance.tolist() == [[0, 10, 20], [30, 0, 70], [50, 90, 0]]
    assert problem.flow.dtype == np.int64


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (f"3\n{BODY[:-4]}", "cut short"),
        (f"3 1234\n{BODY[:-3]}", "cut short"),  # As many numbers as a whole file without a cost.
        (f"3\n{BODY} 7", "needs 18 numbers, but 19 follow"),
        ("1000000000000\n1 2", "cut short"),
        ("name,x\nAnn,1\n", "not a QAPLIB file"),
        (f"3\n{BODY.replace('70', '1e999')}", "finite"),
        ("2\n0 1,5\n1 0\n0 1\n1 0\n", "needs 8 numbers"),
    ],
)
def test_bad_problems_are_named(file, content, message):
    with pytest.raises(ValueError, match=message):
        read_instance(file(content))


def test_solutions_with_their_quirks(file, tmp_path):
    problem = read_instance(file(f"3\n{BODY}"))
    total = layout_total(problem.flow, problem.distance, [1, 2, 0])
    for text in (f"3 {total}\n2 3 1", f"3 {total}\n1,2,0", f"3 {total}\n3 1 2", "3 1\n2 3 1"):
        assert read_solution(file(text), problem).tolist() == [1, 2, 0]
    write_solution(tmp_path / "out.sln", np.array([1, 2, 0]), total)
    assert (tmp_path / "out.sln").read_text() == f"3 {total}\n2 3 1\n"
    for text, message in (("3 5\n1 2", "3 places"), ("3 5\n1 2 2", "permutation")):
        with pytest.raises(ValueError, match=message):
            read_solution(file(text), problem)


def test_damage_never_crashes(file):
    random, whole = np.random.default_rng(0), 0
    for _ in range(200):
        content = np.frombuffer(f"3\n{BODY}".encode(), np.uint8).copy()
        content[random.integers(len(content))] = random.choice(list(b"0123-.e \n#x\xff"))
        with suppress(ValueError):
            whole += read_instance(file(content.tobytes())).flow.shape == (3, 3)
    assert 0 < whole < 200


def test_every_solution_of_qaplib_costs_the_best_known(data):
    with (data / "qaplib/best_known.csv").open() as table:
        best = {row["name"]: int(row["best_known"]) for row in csv.DictReader(table)}
    best["tai100a"] = 21052466  # Its file is behind the record.
    for path in data.glob("qaplib/*.sln"):
        problem = read_instance(path.with_suffix(".dat"))
        total = layout_total(problem.flow, problem.distance, read_solution(path, problem))
        assert total == best[path.stem], path.name
