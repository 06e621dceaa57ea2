import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import special_ortho_group

from benchmarks.shapes import scans
from matchless.runtime.errors import InputError
from matchless.shapes import align, procrustes
from matchless.shapes.rigid import search
from matchless.shapes.rigid.descriptors import surface_histograms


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
    assert result.reliable
    assert np.linalg.det(result.rotation) == pytest.approx(1)
    aligned = source @ result.rotation.T + result.translation
    np.testing.assert_allclose(aligned, target[order], atol=1e-9 * unit)


@pytest.mark.parametrize("d", [2, 3, 8])
def test_parts_of_one_set_of_points_are_found_in_any_dimension(d):
    points = np.random.default_rng(d).normal(size=(400, d))
    part = points[points[:, 0] > -0.7]
    result = align(source := moved(part), points[points[:, 0] < 0.7], starts=0)
    assert result.reliable
    np.testing.assert_allclose(result.apply(source), part, atol=1e-9)


def test_a_large_source_is_laid_on_a_small_target():
    whole, part = terrain(0, 12_000), terrain(0, 9000)
    result = align(source := moved(whole), part[(abs(part[:, :2] - 0.3) < 0.35).all(1)], starts=0)
    assert result.reliable
    assert np.abs(result.apply(source) - whole).max() < 0.02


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
        (np.full((4, 3), np.nan), {}, "source has only holes"),
        (np.eye(3), {"max_distance": 0}, "must be positive"),
    ],
)
def test_bad_input_is_named(source, options, message):
    with pytest.raises(InputError, match=message):
        align(source, np.eye(3), **options)


def terrain(seed, count=4000, span=(-1, 1)):
    """Return new points on the hills that ``seed`` picks."""
    waves = np.random.default_rng(seed).normal(0, 3, (2, 10))
    random = np.random.default_rng(count)
    ground = random.uniform([span[0], -1], [span[1], 1], (count, 2))
    heights = 0.06 * np.sin(ground @ waves + np.arange(10)).sum(1)
    return np.column_stack([ground, heights + 0.001 * random.normal(size=count)])


@pytest.mark.parametrize("seed", range(3))
def test_scans_that_share_two_fifths_need_no_random_starts(seed):
    part = terrain(seed, 3000, (-1.6, 0.4))
    result = align(source := moved(part, seed), terrain(seed, 5000, (-0.4, 1.6)), starts=0)
    assert result.reliable
    assert np.abs(result.apply(source) - part).max() < 0.01


def test_a_small_mirrored_part_is_found_in_the_whole():
    part = terrain(0, 1500, (0.2, 0.9))
    result = align(source := moved(part * [1, 1, -1]), terrain(0, 9000), reflection=True, starts=0)
    assert result.reliable
    assert np.abs(result.apply(source) - part).max() < 0.01


def test_noise_wider_than_the_spacing_is_averaged_out():
    clean, random = terrain(0, 30_000), np.random.default_rng(0)
    noisy = [
        points + random.normal(0, 0.015, points.shape) for points in (clean, terrain(0, 31_000))
    ]
    result = align(moved(noisy[0]), noisy[1], starts=0)
    assert np.abs(result.apply(moved(noisy[0])) - noisy[0]).max() < 0.01
    assert result.reliable


@pytest.mark.parametrize("mirror", [1, -1])
def test_arcs_of_one_outline_are_found_without_shared_points(mirror):
    pairs = scans.outlines(np.random.default_rng(2))
    for _ in range(3):
        part, target = next(pairs)
        result = align(source := moved(part * [1, mirror]), target, reflection=mirror < 0)
        assert result.reliable or mirror < 0  # Twice the poses can leave a short arc in doubt.
        assert np.abs(result.apply(source) - part).max() < 0.03


@pytest.mark.parametrize("d", [2, 3])
def test_walls_alone_do_not_make_two_rooms_the_same(d, monkeypatch):
    monkeypatch.setattr(search, "raced_poses", lambda *_: ([], 0.1))  # It would only add rivals.
    rooms = scans.rooms(d, np.random.default_rng(100))
    pairs = [next(rooms) for _ in range(10)]
    for (source, _), (_, target) in zip(pairs[6:], pairs[5:], strict=False):
        assert not align(moved(source), target).reliable
    part, target = max(pairs, key=lambda pair: scans.overlap(*pair))
    result = align(source := moved(part), target)
    assert result.reliable
    assert np.abs(result.apply(source) - part).max() < 0.05


def test_descriptors_ignore_motion_and_mirroring():
    points = 15 * terrain(0, 800)
    np.testing.assert_allclose(
        surface_histograms(moved(-points))[1], surface_histograms(points)[1], atol=1e-3
    )


def cylinder(seed):
    angles, heights = np.random.default_rng(seed).uniform(0, 4, (2, 3000))
    return np.column_stack([np.cos(angles), np.sin(angles), heights])


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (terrain(1), terrain(2)),
        (cylinder(0), cylinder(1)),
        (cylinder(0)[:, :2], cylinder(1)[:, :2]),
        (
            terrain(0, 3000) * [1, 1, 0.001] + 1e-3 * np.sin(terrain(0, 3000) * 1e5),
            terrain(0) * [1, 1, 0.001],
        ),
        np.random.default_rng(0).random((2, 150, 3)),
        np.random.default_rng(0).random((2, 150, 1)),
        np.random.default_rng(0).random((2, 8, 3)),
    ],
    ids=[
        "unrelated surfaces",
        "a cylinder",
        "an arc of a circle",
        "a plane",
        "unrelated volumes",
        "unrelated numbers",
        "few",
    ],
)
def test_a_pose_that_the_clouds_do_not_fix_is_doubted(source, target):
    result = align(moved(source), target, starts=0)
    assert not result.reliable
    assert result.doubt


@pytest.mark.parametrize("hole", [0, np.nan, np.inf])
def test_holes_and_repeats_change_nothing_but_the_row_numbers(hole):
    source, target = moved(terrain(0, 600)), terrain(0, 700) + 2
    clean, holes = align(source, target), np.full((600, 3), hole)
    result = align(np.vstack([holes, source, source[:300]]), np.vstack([holes, target]))
    assert result.reliable
    np.testing.assert_array_equal(result.matrix, clean.matrix)
    assert result.overlap == clean.overlap
    assert np.array_equal(result.matching.rows, clean.matching.rows + 600)
    assert np.array_equal(result.matching.cols, clean.matching.cols + 600)


def test_threads_do_not_change_the_pose_and_a_search_cut_short_says_so():
    source, target = moved(terrain(0, 3000)), terrain(0)
    one, two = (align(source, target, threads=threads).matrix for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert not align(source, target, time_limit=0).reliable


def test_real_scans_that_share_under_half_land_on_their_reference_poses(data):
    cases = scans.bunny(data, np.random.default_rng(0))
    posed, target = next(case for case in cases if 0.4 < scans.overlap(*case) < 0.5)
    result = align(source := moved(posed), target)
    assert result.reliable
    assert np.linalg.norm(result.apply(source) - posed, axis=1).max() < 0.0005
