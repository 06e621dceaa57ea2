import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from matchless.similarity import Linear, TwoTower
from matchless.similarity.data.ids import encode_ids
from matchless.similarity.data.interactions import read_interactions

PAIRS = [("ann", 7), ("bo", 7), ("ann", 30), ("cy", -2), ("ann", 7)]
USERS, ITEMS = map(list, zip(*PAIRS, strict=True))


def as_dict(pairs):
    entries = pairs.values.tocoo()
    keys = zip(pairs.rows.values[entries.row], pairs.cols.values[entries.col], strict=True)
    return dict(zip(keys, entries.data, strict=True))


@pytest.mark.parametrize("form", ["list", "tuple", "dict", "pandas", "polars", "csv"])
def test_every_form_of_table_reads_alike(form, tmp_path):
    source = {"list": PAIRS, "tuple": (np.array(USERS), np.array(ITEMS, float))}.get(form)
    source = source or {"user": USERS, "item": ITEMS, "day": [0, 1, 2, 3, 4]}
    if form in ("pandas", "polars"):
        source = pytest.importorskip(form).DataFrame(source)
    if form == "csv":
        pytest.importorskip("polars")
        source = tmp_path / "pairs.csv"
        source.write_text("user;item\n" + "".join(f"{user};{item}\n" for user, item in PAIRS))
    assert as_dict(read_interactions(source)) == dict.fromkeys(PAIRS, 1)


def test_a_file_of_text_ids_without_a_heading_keeps_its_first_pair(tmp_path):
    pytest.importorskip("polars")
    (tmp_path / "pairs.csv").write_text("ann,tea\nbo,jam\nann,oil\n")
    assert ("ann", "tea") in as_dict(read_interactions(tmp_path / "pairs.csv"))


def test_values_are_averaged_and_zero_is_no_pair():
    table = {"when": range(5), "u": USERS, "i": ITEMS, "stars": [5, 0, -1, 2, 4]}
    expected = {("ann", 7): 4.5, ("ann", 30): -1, ("cy", -2): 2}
    assert as_dict(read_interactions(table, columns=["u", "I", "stars"])) == expected
    assert (
        as_dict(read_interactions({"u": USERS, "i": ITEMS, "Rating": table["stars"]})) == expected
    )


def test_duplicates_and_stored_zeros_in_a_matrix_change_nothing():
    clean = sparse.csr_array([[1, 0, 1], [0, 1, 1]])
    messy = sparse.csr_array(([0.5, 1, 0.5, 0, 1, 1], [2, 0, 2, 1, 1, 2], [0, 4, 6]), (2, 3))
    first, second = (TwoTower(2).fit(matrix).col_embeddings for matrix in (clean, messy))
    assert (first == second).all()
    assert messy.indices.tolist() == [2, 0, 2, 1, 1, 2]


@given(st.lists(st.integers(-(2**70), 2**70) | st.text(min_size=1, max_size=3)), st.booleans())
def test_ids_come_back_as_they_were_given(values, untyped):
    ids, codes = encode_ids(values, "ids", untyped=untyped)
    assert list(map(str, ids.values[codes])) == list(map(str, values))
    assert ids.positions(values, "ids").tolist() == codes.tolist()


def test_leading_zeros_keep_ids_apart():
    assert encode_ids(["007", "7"], "ids", untyped=True)[0].values.tolist() == ["007", "7"]


@pytest.mark.parametrize(
    ("interactions", "more", "message"),
    [
        (np.eye(3), {}, "scipy.sparse.csr_array"),
        ([], {}, "no pair with a positive value"),
        (sparse.csr_array((3, 4)), {}, "no pair with a positive value"),
        (sparse.csr_array([[1, np.nan]]), {}, r"pair \(0, 1\) is NaN"),
        (sparse.csr_array([[1e300]]), {}, "too large"),
        (sparse.coo_array(([1], ([0], [10**10]))), {}, "pass a table"),
        ([("a", 1), (None, 2)], {}, r"\[1\] is None"),
        ((np.array([1.0, np.nan]), [1, 2]), {}, r"\[1\] is nan"),
        ([("a", 1, np.nan)], {}, "NaN"),
        ({"u": [1], "i": [1, 2]}, {}, "one length"),
        ({"u": [1]}, {}, "two columns"),
        (PAIRS, {"columns": ["row", "nope"]}, "no column 'nope'"),
        (PAIRS, {"validation": 1.5}, "below 1"),
        (PAIRS, {"validation": PAIRS}, "no like that is new"),
        (PAIRS, {"row_weights": [1, 1, 1]}, "dictionary"),
        (PAIRS, {"row_weights": {"ann": -1}}, "negative"),
        (PAIRS, {"imputed": (np.ones((3, 1)), np.ones((2, 1)))}, "shapes"),
        (PAIRS, {"col_features": np.eye(3)}, r"\(ids, matrix\)"),
        (PAIRS, {"col_features": ([7, 7], np.eye(2))}, "more than one row for 7"),
        (PAIRS, {"col_features": ([1, 2], np.eye(2))}, "none of the ids"),
        (PAIRS, {"col_features": {"id": [7, 30], "x": [1, np.nan]}}, "NaN"),
        (PAIRS, {"col_features": {"id": [7, 30], "x": ["a", "b"]}}, "no usable features"),
        (sparse.eye_array(3), {"row_features": np.eye(2)}, "must have 3 rows"),
    ],
)
def test_bad_input_names_its_cause(interactions, more, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TwoTower(2).fit(interactions, **more)


@pytest.mark.parametrize("as_matrix", [np.array, sparse.csr_matrix])
def test_features_are_lined_up_by_id(as_matrix):
    rows = {99: [0, 1.0], 30: [1, 0], 7: [2, 5]}

    def fit(order, **options):
        features = (order, as_matrix([rows[key] for key in order]))
        return TwoTower(2, **options).fit(PAIRS, col_features=features)

    model = fit([99, 30, 7])
    assert model.col_ids.tolist() == [-2, 7, 30, 99]
    assert model.col_embeddings == pytest.approx(fit([7, 99, 30]).col_embeddings, abs=1e-4)
    assert model.embed_cols([rows[99]])[0] == pytest.approx(model.col_embeddings[3], abs=1e-5)
    with pytest.raises(ValueError, match="no row for -2"):
        fit([99, 30, 7], col_tower=Linear(ids=False))


def test_values_in_front_are_not_taken_for_ids():
    pairs = read_interactions({"rating": [5, 3], "user": ["ann", "bo"], "item": [7, 8]})
    assert pairs.names == ("user", "item", "rating")
    assert read_interactions({"text": ["a", "b"], "label": ["x", "y"]}).names == ("text", "label")
