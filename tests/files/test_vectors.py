import numpy as np
import pytest

from matchless.files.arrays import ArrayTable
from matchless.files.problems.vectors import gather_vectors
from matchless.files.scales import balance, standardize
from matchless.files.tables import parse_table

pytest.importorskip("polars")


def gather(*texts, **options):
    names = "left.csv", "right.csv"
    tables = [parse_table(text.encode(), name) for text, name in zip(texts, names, strict=False)]
    return gather_vectors(*tables, **options)


def test_columns_meet_by_name_and_labels_stay_out():
    vectors = gather("id,a,town,b\n17,1,Ulm,2\n", "B,A,userId\n4,3,99\n")
    assert (vectors.x.tolist(), vectors.y.tolist()) == ([[1, 2]], [[3, 4]])
    assert vectors.names == ["a", "b"]
    assert "left out of the distance, as text or ids: id, town" in vectors.notes[0]


def test_columns_by_pattern_and_by_two_names():
    vectors = gather(
        "case,v1,v2,w\nc,1,2,3\n",
        "ctl,u,v2,v1\nd,6,5,4\n",
        columns=["v*, w=u"],
        id_column="case=ctl",
    )
    assert (vectors.x.tolist(), vectors.y.tolist()) == ([[1, 2, 3]], [[4, 5, 6]])
    assert (vectors.left.ids[0], vectors.right.ids[0]) == ("c", "d")


def test_an_array_meets_a_table_in_order():
    table = parse_table(b"name,a,b\nn,1,2\n", "left.csv")
    vectors = gather_vectors(table, ArrayTable("y.npy", np.array([[3, 4]])))
    assert (vectors.x.tolist(), vectors.y.tolist()) == ([[1, 2]], [[3, 4]])


@pytest.mark.parametrize(
    ("labels", "split"),
    [("0 1.0 0.0 1", "t"), ("no Yes no Yes", "T"), ("a b c b", "t=b"), ("2 1 2 1", "t")],
)
def test_one_file_is_split_and_keeps_its_row_numbers(labels, split):
    rows = "".join(f"{label},{row}.5\n" for row, label in enumerate(labels.split()))
    vectors = gather("t,v\n" + rows, split=split)
    assert (vectors.left.ids.tolist(), vectors.right.ids.tolist()) == ([1, 3], [0, 2])
    assert vectors.x.tolist() == [[1.5], [3.5]]


def test_groups_agree_in_every_column_however_a_number_is_spelled():
    left, right = gather("g,h,v\n1,a,0\n1,b,0\n", "g,h,v\n1.0,b,0\n2,a,0\n", groups=["g,h"]).groups
    assert np.equal.outer(left, right).tolist() == [[False, False], [True, False]]


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (["p,v\n1,5\n2,5\n3,5\n"] * 2, {}, "'p' looks like an id"),
        (["v,p\n5,007\n5,003\n"] * 2, {}, "'p' looks like an id"),
        (["a,b\n1,2\n", "a\n1\n"], {}, "left.csv has the column 'b', but right.csv has not"),
        (["a,b\n1,2\n", "a,b\n1,x\n"], {}, "right.csv, line 2, column 'b'"),
        (["a,b\n1,2\n", "a,b\n1,\n"], {}, "right.csv, line 2, column 'b': no value"),
        (["1,2\n", "1,2,3\n"], {}, "left.csv has 2 columns of numbers, but right.csv has 3"),
        (["a\nx\n"] * 2, {}, "no column of numbers"),
        (["n,v\na,1\nb,1\na,1\n"] * 2, {"id_column": "n"}, "line 4.*'a' was used at.*line 2"),
        (["n,v\na,1\n,1\n"] * 2, {"id_column": "n"}, "line 3, column 'n': no value"),
        (["t,v\na,1\nb,1\n"], {"split": "t"}, "Say which is the left side"),
        (["t,v\n0,1\n1,1\nNA,1\n"], {"split": "t"}, "values are '0', '1', 'NA'"),
        (["t,v\n1,1\n1,1\n"], {"split": "t"}, "splits nothing"),
    ],
)
def test_doubtful_input_is_refused(texts, options, cause):
    with pytest.raises(ValueError, match=cause):
        gather(*texts, **options)


def test_standardizing_is_a_z_score_at_any_scale():
    both = np.random.default_rng(0).normal(size=(9, 3))
    expected = (both - both.mean(axis=0)) / both.std(axis=0) * [1, 1, 0]
    scaled = both * [1e200, 1e-200, 0] + [0, 0, 0.1]
    assert np.allclose(np.concatenate(standardize(scaled[:4], scaled[4:])), expected)


def test_balance_counts_each_left_row_once():
    x, y = np.array([[0.0], [2]]), np.array([[1.0], [3], [5]])
    before, after = balance(x, y, np.array([0, 1, 1]), np.array([0, 1, 2]))
    assert np.allclose([before, after], np.array([[-2], [-1.5]]) / np.sqrt(3))
