import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.stats import special_ortho_group

from matchless.shapes import align, procrustes


def moved(points, seed=0):
    random, d = np.random.default_rng(seed), points.shape[1]
    rotation = special_ortho_group.rvs(d, random_state=random) if d > 1 else np.eye(1)
    return points @ rotation + random.normal(size=d) * points.std() * 10


@pytest.mark.parametrize(
    ("n", "d", "unit"), [(50, 1, 1), (60, 2, 1e-9), (700, 3, 1e9), (600, 20, 1)]
)
def test_a_shuffled_copy_is_recovered_exactly(n, d, unit):
    random = np.random.default_rng(0)
    target, order = unit * random.normal(size=(n, d)), random.permutation(n)
    result = align(source := moved(target[order]), target, starts=4)
    assert np.array_equal(result.matching.cols, order)
    assert result.overlap == 1
    assert np.linalg.det(result.rotation) == pytest.approx(1)
    aligned = source @ result.rotation.T + result.translation
    np.testing.assert_allclose(aligned, target[order], atol=1e-9 * unit)


def test_noisy_parts_with_strays():
    random = np.random.default_rng(0)
    x, y = random.uniform(-1, 1, (2, 1500))
    surface = np.column_stack([x, y, 0.4 * np.sin(3 * x + y * y * 3) + 0.3 * x * y])
    part = surface[x > -0.7]
    source = moved(
        np.vstack([part + 0.002 * random.normal(size=part.shape), random.normal(size=(50, 3))])
    )
    result = align(source, surface[x < 0.7], starts=40)
    assert np.abs(result.apply(source)[: len(part)] - part).max() < 0.015
    assert 0.7 < result.overlap < 0.9
    assert result.rms == pytest.approx(0.002 * 3**0.5, rel=0.15)


def test_the_matching_is_the_best_partial_one():
    source, target = np.random.default_rng(0).random((2, 40, 2))
    result = align(source[:30], target, max_distance=0.1, starts=2)
    savings = np.minimum(cdist(result.apply(source[:30]), target, "sqeuclidean") - 0.01, 0)
    assert (result.matching.costs - 0.01).sum() == pytest.approx(
        savings[linear_sum_assignment(savings)].sum()
    )


def test_a_mirror_image_fits_only_when_allowed():
    target = np.random.default_rng(0).exponential(size=(40, 3))
    mirrored = moved(target * [1, 1, -1])
    assert align(mirrored, target, reflection=True, starts=2).rms < 1e-9
    assert np.linalg.det(align(mirrored, target, starts=2).rotation) == pytest.approx(1)
    assert np.linalg.det(procrustes(mirrored, target).rotation) == pytest.approx(1)


@pytest.mark.parametrize("points", [[[1, 2, 3]], [[1, 2]] * 5, [[0, 0, 0], [1, 1, 1], [3, 3, 3]]])
def test_degenerate_clouds(points):
    result = align(points, np.add(points, 7), starts=2)
    assert result.overlap == 1
    assert result.rms < 1e-9


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.ones((0, 3)), {}, "source has no points"),
        (np.ones((4, 2)), {}, "target must have 2 coordinates"),
        (np.full((4, 3), np.nan), {}, r"source\[0, 0\] is NaN"),
        (np.eye(3), {"max_distance": 0}, "must be positive"),
    ],
)
def test_bad_input_is_named(source, options, message):
    with pytest.raises(ValueError, match=message):
        align(source, np.eye(3), **options)


def test_a_real_scan_lands_on_its_reference_pose(data):
    with np.load(data / "meshes/bunny_scans.npz") as scans:
        scan, pose, target = scans["bun315"][::3], scans["bun315_pose"], scans["bun000"]
    turn = Rotation.random(rng=0)
    posed = scan @ pose[:3, :3].T + pose[:3, 3]
    result = align(source := turn.apply(posed) + 1, target, starts=60)
    assert np.degrees((Rotation.from_matrix(result.rotation) * turn).magnitude()) < 1
    assert np.linalg.norm(result.apply(source) - posed, axis=1).max() < 0.002
