import csv
import io

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import check_estimator

from matchless.clustering import BalancedKMeans
from matchless.runtime.errors import InputError


def uneven_blobs(count, seed=0):
    rng = np.random.default_rng(seed)
    blobs = rng.choice(4, count, p=[0.6, 0.25, 0.1, 0.05])
    return rng.normal(size=(4, 3))[blobs] * 4 + rng.normal(size=(count, 3))


def least_labels(points, centres, least, most):
    """Solve the assignment as a linear program, whose corners are whole numbers."""
    n, k = len(points), len(centres)
    loads = np.tile(np.eye(k), n)
    best = linprog(
        cdist(points, centres, "sqeuclidean").ravel(),
        A_ub=np.r_[loads, -loads],
        b_ub=[most] * k + [-least] * k,
        A_eq=np.eye(n).repeat(k, axis=1),
        b_eq=np.ones(n),
    )
    return best.x.reshape(n, k).argmax(axis=1), best.fun


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_checks_of_scikit_learn():
    results = check_estimator(BalancedKMeans(), on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize(
    ("given", "bounds"),
    [((None, None), (16, 17)), ((10, 25), (10, 25)), ((12, None), (12, 83)), ((None, 20), (1, 20))],
)
def test_each_step_is_that_of_a_linear_program(given, bounds):
    points = uneven_blobs(83)
    centres = points[:5]
    model = BalancedKMeans(5, *given, init=centres, max_iter=3, tol=0).fit(points)
    for factor in (1, 1.5, 1):
        labels, _ = least_labels(points, centres, *bounds)
        means = np.array([points[labels == label].mean(axis=0) for label in range(5)])
        centres = centres + factor * (means - centres)
    labels, inertia = least_labels(points, centres, *bounds)
    np.testing.assert_allclose(model.cluster_centers_, centres)
    assert model.labels_.tolist() == labels.tolist()
    assert model.inertia_ == pytest.approx(inertia)


@pytest.mark.parametrize("bounds", [(None, None), (150, 500)])
def test_new_points_fall_into_the_same_shares(bounds):
    old, new = np.split(uneven_blobs(3000) + 1e8, 2)
    model = BalancedKMeans(5, *bounds).fit(old)
    assert np.count_nonzero(model.predict(old) != model.labels_) < 5
    assert np.abs(np.bincount(model.predict(new)) - np.bincount(model.labels_)).max() < 80
    assert -model.score(old) == pytest.approx(model.inertia_, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_finished_fit_has_its_centres_at_the_means(seed):
    points = uneven_blobs(300, seed)
    model = BalancedKMeans(6, tol=0).fit(points)
    means = [points[model.labels_ == label].mean(axis=0) for label in range(6)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    assert model.n_iter_ < 100


@pytest.mark.parametrize(("given", "bounds"), [((), (900, 901)), ((700, 1001), (700, 1001))])
def test_large_clusters_start_on_a_sample_and_end_exact(given, bounds):
    points = uneven_blobs(2701)
    model = BalancedKMeans(3, *given).fit(points)
    sizes = np.bincount(model.labels_)
    assert bounds[0] <= sizes.min() <= sizes.max() <= bounds[1]
    priced = cdist(points, model.cluster_centers_, "sqeuclidean") + model.prices_
    np.testing.assert_allclose(priced[np.arange(2701), model.labels_], priced.min(axis=1))


def test_equal_points_and_empty_clusters():
    assert np.bincount(BalancedKMeans(3).fit_predict(np.ones((9, 2)))).tolist() == [3, 3, 3]
    model = BalancedKMeans(2, size_min=0, init=[[0], [100]]).fit([[0], [1], [2]])
    assert model.cluster_centers_.tolist() == [[1], [100]]


def test_more_starts_are_no_worse():
    points = uneven_blobs(200).astype(np.float32)
    one, five = (BalancedKMeans(7, n_init=starts).fit(points) for starts in (1, 5))
    assert five.inertia_ <= one.inertia_
    assert five.cluster_centers_.dtype == np.float32


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_clusters": 11}, "n_clusters=11 is more than there are points"),
        ({"n_clusters": 3, "size_min": 4}, "size_min=4 cannot be met .* at most 3"),
        ({"n_clusters": 3, "size_max": 3}, "size_max=3 cannot be met .* at least 4"),
        ({"size_min": 0.5}, "size_min must be a whole number"),
        ({"init": "best"}, "init must be .* but is 'best'"),
        ({"init": [[0, 0, 0]]}, r"shape \(8, 3\), but is of shape \(1, 3\)"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(InputError, match=cause):
        BalancedKMeans(**options).fit(uneven_blobs(10))


def clusters_of(text):
    return [row["cluster"] for row in csv.DictReader(io.StringIO(text))]


def test_the_command_keeps_the_rows_and_skips_gaps_on_request(command, tmp_path):
    file = tmp_path / "shops.csv"
    file.write_text("id;town;x;y\n007;a;0;0\n2;b;1,5;0\n3;c;;1\n4;d;2;1\n5;e;30;1\n")
    assert "line 4, column 'x'" in command("cluster", file, "-k", 2).err
    done = command("cluster", file, "-k", 2, "--missing", "skip")
    assert clusters_of(done.out) in (["0", "0", "", "1", "1"], ["1", "1", "", "0", "0"])
    assert done.out.splitlines()[1].startswith("007,a,0,0,")
    assert "'x' makes up 100% of the distance; see --standardize" in done.err
    done = command("cluster", file, "-k", 2, "--columns", "y", "--size-max", 2)
    assert "--size-max 2 cannot be met" in done.err


def test_the_command_joins_places_across_the_date_line(command, tmp_path):
    file = tmp_path / "islands.csv"
    file.write_text("lon,lat\n179.5,-17\n-179.5,-17\n170.5,-17\n171.5,-17\n")
    a, b, c, d = clusters_of(command("cluster", file, "-k", 2).out)
    assert a == b != c == d


def test_the_command_on_an_array(command, tmp_path):
    np.save(tmp_path / "points.npy", uneven_blobs(40))
    done = command("cluster", tmp_path / "points.npy", "-k", 4, "--standardize")
    assert sorted(clusters_of(done.out)) == sorted("0123" * 10)
