"""Pairs, features and flows find their roles by name."""

import numpy as np
import pytest

from matchless.quadratic import layout_total, quadratic_assignment
from matchless.runtime.errors import InputError

pytest.importorskip("torch")
pytest.importorskip("polars")

from matchless.similarity.data.features import read_features
from matchless.similarity.data.interactions import read_interactions


@pytest.fixture
def pairs(tmp_path):
    def read(text):
        (tmp_path / "f").write_text(text)
        return read_interactions(tmp_path / "f")

    return read


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,7,1\n2,8,-1\n", [1, -1]),
        ("1::7::4::1000000000\n2::8::5::1000000001\n", [4, 5]),
        ("1,7,1000000000\n2,8,1000000001\n", [1, 1]),
        ("timestamp,who,what\n5,1,7\n6,2,8\n", [1, 1]),
        ("id,rating,user_id,item_id\n5,3,1,7\n6,2,2,8\n", [3, 2]),
        ("item,user\n7,1\n8,2\n", [1, 1]),
    ],
)
def test_roles(pairs, text, values):
    found = pairs(text)
    assert (found.rows.values.tolist(), found.cols.values.tolist()) == ([1, 2], [7, 8])
    assert found.values.data.tolist() == values


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("who,a,b,c\nann,5,,1\nbo,1,2,\n", "looks like a matrix"),
        ("a,b,c\n" + "0,1,1\n1,0,1\n" * 9, "looks like a matrix"),
        ("user,item,thumb\n1,7,1\n2,8,-1\n", "'thumb' that may be dislikes"),
    ],
)
def test_unclear_roles_are_asked_about(pairs, text, cause):
    with pytest.raises(InputError, match=cause):
        pairs(text)


def test_a_no_break_space_makes_no_second_id(pairs):
    assert pairs("user,item\nann,green tea\nbo,green\u00a0tea\n").values.shape == (2, 1)


def test_postcodes_are_words_and_a_mistyped_age_is_an_error(pairs, tmp_path):
    ids, path = pairs("user,item\n1,a\n2,a\n3,a\n").rows, tmp_path / "users"
    path.write_text("user,zip\n1,90210\n2,90210\n3,K2P1L\n")
    assert read_features(path, "users", ids, "user")[3].columns[0]["words"] == ["90210"]
    path.write_text("user,age\n1,30\n2,31\n3,3O\n")
    with pytest.raises(InputError, match="line 4, column 'age'"):
        read_features(path, "users", ids, "user")


def test_labelled_flows_are_lined_up():
    pd = pytest.importorskip("pandas")
    flow = pd.DataFrame([[0, 9, 0], [9, 0, 1], [0, 1, 0]], list("abc"), list("abc"))
    distance = pd.DataFrame([[0, 1, 5], [1, 0, 2], [5, 2, 0]], list("xyz"), list("xyz"))
    linear = pd.DataFrame(np.diag([1, 2, 4]), flow.index, distance.index)
    shuffled = flow[list("cab")], distance[list("zyx")], [0, 1, 2], linear.iloc[::-1, [1, 2, 0]]
    assert layout_total(*shuffled) == 22 + 7
    with pytest.raises(InputError, match="only in its rows: 'c'"):
        quadratic_assignment(flow.rename(columns={"c": "d"}), distance)
