import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest

from matchless import frames
from matchless.frames.dates import parse_dates
from matchless.runtime.errors import InputError

DAY = datetime.date(2021, 3, 1)
PEOPLE = {
    "id": [2**60 + 1, 2, 3],
    "age": [30.5, None, 41.0],
    "kids": [1, None, 0],
    "smokes": [True, False, None],
    "town": ["Ulm", "NA", None],
    "seen": [datetime.datetime(2021, 3, 1), None, datetime.datetime(2021, 3, 2, 12)],
    "stay": [datetime.timedelta(days=2), datetime.timedelta(hours=12), None],
    "v": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],
}


@pytest.fixture(params=["pandas", "nullable", "polars", "lazy", "pyarrow"])
def people(request):
    if request.param == "pyarrow":
        return pytest.importorskip("pyarrow").table(PEOPLE)
    if request.param in ("polars", "lazy"):
        frame = pytest.importorskip("polars").DataFrame(PEOPLE)
        return frame.lazy() if request.param == "lazy" else frame
    frame = pytest.importorskip("pandas").DataFrame(PEOPLE, index=["a", "b", "c"])
    return frame.convert_dtypes() if request.param == "nullable" else frame


def test_every_library_gives_the_same_table(people):
    table = frames.as_table(people)
    assert table.names == [*list(PEOPLE)[:-1], "v_0", "v_1"]
    kinds = [table[name].kind for name in ("age", "kids", "town", "seen", "stay")]
    assert kinds == ["number", "number", "text", "date", "number"]
    expected = {"kids": [1, None, 0], "smokes": [1, 0, None], "stay": [2, 0.5, None]}
    for name, values in (expected | {"seen": [18687, None, 18688.5]}).items():
        np.testing.assert_array_equal(table[name].numbers(), np.array(values, float))
    assert table["town"].missing.tolist() == [False, True, True]
    assert table.text("town", allow_empty=True) == ["Ulm", "NA", ""]
    assert table.integers(["id"])[0, 0] == 2**60 + 1
    with pytest.raises(InputError, match=r"data, row 1.*column 'age': no value"):
        table.numbers(["age"])


def test_results_come_back_in_the_callers_kind(people):
    table, rows = frames.as_table(people), np.array([2, 0])
    pairs = frames.pairs_frame(table, table, rows, rows[::-1], {"cost": np.array([0.5, 1])})
    some = frames.rows_frame(table, rows, {"weight": np.ones(2)})
    assert type(pairs) is type(some) is type(table.native)
    pairs, some = frames.as_table(pairs), frames.as_table(some)
    assert pairs.text("left") == (["2", "0"] if table.index is None else ["c", "a"])
    assert pairs.integers(["id_left", "id_right"]).tolist() == [[3, 2**60 + 1], [2**60 + 1, 3]]
    assert some.numbers(["age", "weight"]).tolist() == [[41, 1], [30.5, 1]]
    assert table.index is None or some.index.tolist() == ["c", "a"]


def test_mappings_and_arrays_need_no_frame_library():
    script = (
        "import sys; from matchless import frames; t = frames.as_table({'a': ['x'], 'b': [1]});"
        "frames.encode([[t['a']], [t['b']]]); frames.to_frame({'c': [1]}, t);"
        "print(*{'narwhals', 'polars', 'pandas', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


@pytest.mark.parametrize(
    "spellings",
    [
        [1, 1.0, "1", " 1.00", np.int8(1), Decimal("1.0"), True, "true", "TRUE"],
        [0.1, np.float32(0.1), "0.10", ".1", "1e-01"],
        [100000, 1e5, "1e+05"],
        [DAY, np.datetime64(DAY, "ns"), "2021-03-01", "2021/3/1", "2021-03-01T01:00+01:00"],
        [datetime.timedelta(days=1), np.timedelta64(24, "h")],
        ["Zoë K", "Zoe\u0308\u00a0K "],
    ],
)
def test_spellings_of_one_label(spellings):
    assert len(set(map(frames.label_key, spellings))) == 1
    columns = [frames.as_column([value], "a") for value in spellings]
    assert np.concatenate(frames.encode_labels(*columns).codes).tolist() == [0] * len(spellings)


def test_labels_that_differ():
    labels = ["007", 7, "1E5", 100000, "a", "A", 2**60, 2**60 + 1, "2021-02-30", ("a", 1)]
    assert len(set(map(frames.label_key, labels))) == len(labels)


def test_groups_agree_where_every_variable_does():
    random = np.random.default_rng(0)
    left, right = random.integers(3, size=(2, 3, 40))
    variables = [
        (frames.as_column(a, "a"), frames.as_column([str(float(v)) for v in b], "b"))
        for a, b in zip(left, right, strict=True)
    ]
    mine, theirs = frames.group_codes(variables)
    assert np.array_equal(mine[:, None] == theirs, (left[..., None] == right[:, None]).all(0))


@pytest.mark.parametrize(
    "text",
    ["2021-03-01", "2021/3/1", "01.03.2021", "1 Mar 2021", "01mar2021", "March 1st, 2021"],
)
def test_spellings_of_one_date(text):
    assert parse_dates([text, f"{text} 6:30 pm"]).tolist() == [
        datetime.datetime(2021, 3, 1),
        datetime.datetime(2021, 3, 1, 18, 30),
    ]


def test_the_order_of_day_and_month_is_never_guessed():
    assert parse_dates(["03/01/2021", "03/31/2021"])[0] == np.datetime64(DAY)
    assert parse_dates(["01/03/21"], "%d/%m/%y")[0] == np.datetime64(DAY)
    for texts in ["01/03/2021"], ["01/03/2021", "13/01/2021", "01/13/2021"], ["31/03/21"]:
        assert np.isnat(parse_dates(texts)[0])


def test_a_declared_category_keeps_its_order_and_its_label_na():
    pd = pytest.importorskip("pandas")
    column = frames.as_column(pd.Series(["EU", "NA", "AS"], dtype="category"), "area")
    column = frames.as_column(pd.Series(pd.Categorical(column.text(), ["NA", "EU", "AS"])), "area")
    found = frames.encode([[column]])
    assert found.names == ["area=NA", "area=EU", "area=AS"]
    (points,) = found.for_distance()
    assert ((points[0] - points[1]) ** 2).sum() == pytest.approx(1)


@pytest.mark.parametrize("values", [["1.5", "2"], ["$1,200", "$900"], ["5%", "7%"], ["3 kg"]])
def test_numbers_as_text_are_no_categories_unless_asked(values):
    column = frames.as_column(values, "a")
    with pytest.raises(InputError, match="text that looks like a number"):
        frames.encode([[column]])
    assert frames.encode([[column]], categories=[0]).values[0].max() == 1


def test_a_gap_is_an_error_with_its_place_or_is_skipped():
    table = frames.as_table({"a": [1, 2, np.nan], "b": ["x", ".", "y"]})
    with pytest.raises(InputError, match=r"row 1, column 'b': '\.' marks a missing value\. 1 more"):
        frames.complete_rows([table["a"], table["b"]], 3)
    assert frames.complete_rows([table["a"], table["b"]], 3, "skip").tolist() == [1, 0, 0]


def test_standardizing_is_a_z_score_at_any_scale():
    both = np.random.default_rng(0).normal(size=(9, 3))
    expected = (both - both.mean(axis=0)) / both.std(axis=0) * [1, 1, 0]
    scaled = both * [1e200, 1e-200, 0] + [0, 0, 0.1]
    assert np.allclose(np.concatenate(frames.standardize(scaled[:4], scaled[4:])), expected)


def test_balance_against_its_definitions():
    random = np.random.default_rng(0)
    x, y = (random.integers([2, 9], size=(n, 2)).astype(float) for n in (30, 50))
    weights = frames.pair_weights(np.array([0, 0, 1, 2, 5]), np.array([3, 4, 4, 7, 9]), (30, 50))
    assert weights[1][[3, 4, 7, 9]].tolist() == [0.5, 1.5, 1, 1]
    found = frames.Balance(x, y, weights, scale="left")
    sides = list(zip((x, y), weights, strict=True))
    left, right = (np.average(side, 0, w) for side, w in sides)
    share = x[:, 0].mean()
    assert np.allclose(found.deviation**2, [share * (1 - share), x[:, 1].var(ddof=1)])
    assert np.allclose(found.difference, (left - right) / found.deviation)
    left, right = (np.cov(side[:, 1], aweights=w) for side, w in sides)
    assert np.allclose(found.variance_ratio, [np.nan, left / right], equal_nan=True)
    left, right = (np.average(side[..., None] <= np.arange(9), 0, w) for side, w in sides)
    assert np.allclose(found.largest_gap, np.abs(left - right).max(axis=1))
    assert found.effective_sizes == pytest.approx((4, 16 / 4.5))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("ends", [(-10, 10), (0, 7), (-3, -1), (0, None), (None, -11), (0, 0)])
def test_a_caliper_allows_what_the_typed_digits_allow(ends, dtype):
    left, right = np.random.default_rng(0).integers(250, 350, (2, 80))
    columns = [frames.as_column((tenths / 10).astype(dtype), "a") for tenths in (left, right)]
    a, b, width = frames.caliper(*columns, tuple(end and end / 10 for end in ends))
    low, high = (sign * np.inf if e is None else e for sign, e in zip((-1, 1), ends, strict=True))
    steps = right - left[:, None]
    assert np.array_equal(np.abs(a[:, None] - b) <= width, (low <= steps) & (steps <= high))


def test_widths_in_deviations_and_days():
    left, right = frames.as_column([50, 51], "a"), frames.as_column([70, 40], "a")
    assert frames.caliper(left, right, "0.2sd").width == pytest.approx(2.50533, 1e-5)
    left, right = frames.as_column([DAY], "a"), frames.as_column(["31 Mar 2021", "2021-04-01"], "a")
    for width in 30, "30d", datetime.timedelta(30), "0..30":
        a, b, limit = frames.caliper(left, right, width)
        assert (np.abs(a - b) <= limit).tolist() == [True, False]
    for width in -1, "2 years", (3, 1), None, np.nan:
        with pytest.raises(InputError, match="must be at least 0"):
            frames.caliper(left, right, width)
