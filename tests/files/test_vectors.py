from types import SimpleNamespace

import numpy as np
import pytest

from matchless.files.problems.vectors import gather_vectors
from matchless.files.tables import parse_table
from matchless.frames.sides import vector_sides
from matchless.frames.table import ArrayTable

pytest.importorskip("polars")


def gather(*sources, **options):
    tables = [
        parse_table(source.encode(), name) if isinstance(source, str) else source
        for source, name in zip(sources, ("left.csv", "right.csv"), strict=False)
    ]
    found = gather_vectors(*tables, **options)
    left, right = found.left.table, found.right.table
    sides = vector_sides(left, right, columns=found.columns, groups=options.get("groups"))
    x, y = sides.arrays
    names = sides.coordinates and sides.coordinates.names
    return SimpleNamespace(**vars(found), x=x, y=y, names=names, groups=sides.groups)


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
    vectors = gather(table, ArrayTable("y.npy", np.array([[3, 4]])))
    assert (vectors.x.tolist(), vectors.y.tolist()) == ([[1, 2]], [[3, 4]])


@pytest.mark.parametrize(
    ("labels", "split"),
    [("0 1.0 0.0 1", "t"), ("no Yes no Yes", "T"), ("a b c b", "t=b"), ("2 1 2 1", "t")],
)
def test_one_file_is_split_and_keeps_its_row_numbers(labels, split):
    rows = "".join(f"{label},{row}.5\n" for row, label in enumerate(labels.split()))
    vectors = gather("t,v\n" + rows, split=split, columns=["v"])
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
        (["a,b\n1,2\n", "a\n1\n"], {}, "only left.csv has 'b'"),
        (["a,b\n1,2\n", "a,b\n1,x\n"], {}, "right.csv, line 2, column 'b'"),
        (["a,b\n1,2\n", "a,b\n1,\n"], {}, "right.csv, line 2, column 'b': no value"),
        (["1,2\n", "1,2,3\n"], {}, "left.csv has 2 columns, but right.csv has 3"),
        (["a\nx\n"] * 2, {}, "no column of numbers"),
        (["n,v\na,1\nb,1\na,1\n"] * 2, {"id_column": "n"}, "line 4.*'a' was used at.*line 2"),
        (["n,v\na,1\n,1\n"] * 2, {"id_column": "n"}, "line 3, column 'n': no value"),
        (["t,v\na,1\nb,1\n"], {"split": "t"}, "Say which is the left side"),
        (["t,v\n0,1\n1,1\nNA,1\n"], {"split": "t"}, "line 4, column 't': 'NA' marks a missing"),
        (["t,v\n0,1\n1,1\n"], {"split": "t"}, "so that no outcome becomes a covariate"),
        (["name,row,col\na,1,5\n"] * 2, {}, "'row' looks like an id, by its name"),
        (["t,v\n1,1\n1,1\n"], {"split": "t"}, "splits nothing"),
    ],
)
def test_doubtful_input_is_refused(texts, options, cause):
    with pytest.raises(ValueError, match=cause):
        gather(*texts, **options)
