"""The search for a pose: propose, refine, judge, and try harder only where there is doubt."""

from typing import NamedTuple

import numpy as np

from matchless.assignment.api import match
from matchless.runtime.run import Run
from matchless.shapes.clouds import dots, search_tree, subset
from matchless.shapes.neighbours import BoxTree
from matchless.shapes.rigid.consensus import agreed_poses
from matchless.shapes.rigid.curves import lifted, tangent_poses
from matchless.shapes.rigid.descriptors import (
    matched_descriptors,
    neighbour_distances,
    rarities,
    surface_histograms,
)
from matchless.shapes.rigid.icp import TRIAL_POINTS, Fit, Icp, PlaneIcp, PointIcp
from matchless.shapes.rigid.motions import Pose, distinct, moment_poses, random_poses
from matchless.shapes.rigid.race import raced_poses
from matchless.shapes.rigid.verdict import Verdict, judge, score
from matchless.shapes.rigid.voxels import thinned, thinned_alike

_MUCH_LARGER = 1.5  # A source this many times as wide as the target changes places with it.
_COPY_NOISE = 0.2  # In spacings. Noisier copies of a cloud differ in their neighbours' distances.
_MOST_DESCRIBED_DIMENSIONS = 32  # The consensus holds d² numbers for each pair.
_POOL = 25_000  # Thinning sees this many points, which is some twenty for each voxel.
_LEAST_SURFACE = 200  # Fewer points do not show a surface's planes.
_THIN = 0.35  # The median thickness up to which a cloud is a surface. A filled volume has 0.7.
# Voxel sizes to average a noisy scan over, until it is thin, for curves and for surfaces. The
# voxels of a curve are finer.
_SMOOTHING = {1: (0.5, 1.0, 2.0), 2: (0.25, 0.5, 1.0)}
_THICKNESS_POINTS = 200  # Enough for a steady median.
_HEAT_POINTS, _HEAT_ROUNDS = 200, 6  # Enough to tell promising poses from hopeless ones.
# A wrong pose can have a few times the inliers of the right one, where descriptors are alike.
_LEAST_LIKELY, _LIKELY_VOTES = 3, 0.2
_FINALISTS, _FINALIST_SCORE = 4, 0.6  # A pose with less of the best score is no rival to it.
_TRIAL_ROUNDS, _FINAL_ROUNDS = 20, 100


class _Surfaces(NamedTuple):
    """Two clouds as surfaces: thinned to one ``voxel``, and as fine as their noise allows."""

    coarse: list[np.ndarray]
    fine: tuple[BoxTree, BoxTree]
    voxel: float


def find_pose(
    source: np.ndarray, target: np.ndarray, given: Pose, reflection: bool, starts: int, run: Run
) -> Verdict:
    """Return the best pose for two centred clouds of distinct points, of radius at most about 1.

    Its tolerance is a distance between points, also where planes were fitted.
    """
    extents = [np.median(dots(points, points)) ** 0.5 for points in (source, target)]
    if extents[0] > _MUCH_LARGER * extents[1]:  # Few of a sample of it would meet the target.
        best, doubt = find_pose(target, source, given.inverse(), reflection, starts, run)
        return Verdict(Fit(best.pose.inverse(), best.tolerance), doubt)
    random = run.random()

    run.stage("Matching descriptors", 0.3)
    d = source.shape[1]
    search: _SurfaceSearch | _PointSearch
    if surfaces := _as_surfaces(source, target, random, run):
        search = (_CurveSearch if d == 2 else _SurfaceSearch)(surfaces, random, run)
    else:
        search = _PointSearch(random.permutation(source), target, given, reflection, run)
    fits, unlikely = search.described(reflection, random)
    verdict = judge(search.icp, fits, search.attainable)

    # The search for curves has tried every pose already.
    if verdict.doubt and not isinstance(search, _CurveSearch) and not run.late():
        run.stage("Trying random poses", 0.9)
        # Where one cloud is only a part of the other, their centres do not meet.
        slack = np.sqrt(abs(source.var(0).sum() - target.var(0).sum()))
        poses = [given, *moment_poses(source, target, reflection)]
        poses += random_poses(starts, d, slack, reflection, random)
        poses, error = raced_poses(poses, source, target, reflection, random, run)
        fits += search.finalists(poses + unlikely + [given], error)
        verdict = judge(search.icp, fits, search.attainable)

    run.stage("Refining", 1)
    (best,) = _refined([verdict.best], search.icp, search.icp.final_points, run, _FINAL_ROUNDS)
    pose = Pose(best.pose.rotation[:d, :d], best.pose.translation[:d])  # Curves were lifted.
    return Verdict(Fit(pose, search.icp.longest_pair(best, TRIAL_POINTS)), verdict.doubt)


class _SurfaceSearch:
    """Proposes and refines poses for two scans of a surface, whose points need not coincide."""

    def __init__(self, surfaces: _Surfaces, random: np.random.Generator, run: Run) -> None:
        (ours, theirs), fine, self.voxel = surfaces
        tree, other = (BoxTree(points, fine[0].curve) for points in (ours, theirs))
        self.rough = PlaneIcp(tree, other, self.voxel, random, run)
        self.icp, self.run = PlaneIcp(*fine, self.voxel, random, run), run
        self.attainable = min(len(theirs) / len(ours), 1)
        weights = rarities(ours / self.voxel, tree.tangent_planes(ours).normals)
        for icp in (self.rough, self.icp):
            # A voxel's weight is shared among its points, since a scan is densest near the scanner.
            voxels = tree.nearest(icp.source[:TRIAL_POINTS], 1)[1][:, 0]
            icp.weights = weights[voxels] / np.bincount(voxels)[voxels]

    def described(
        self, reflection: bool, random: np.random.Generator
    ) -> tuple[list[Fit], list[Pose]]:
        """Return the fits that descriptors make likely, and other poses to try if those fail."""
        x, y = self.rough.source, self.rough.target
        (x_normals, ours), (y_normals, theirs) = self.run.map(
            surface_histograms, (x / self.voxel, y / self.voxel)
        )
        rows, cols = matched_descriptors(ours, theirs, self.run.count)
        points, normals = (x[rows], y[cols]), (x_normals[rows], y_normals[cols])
        poses, votes = agreed_poses(points, normals, self.voxel, reflection, random)
        likely = max(_LEAST_LIKELY, (votes >= _LIKELY_VOTES * votes[0]).sum())
        return self.finalists(poses[:likely], self.voxel), poses[likely:]

    def finalists(self, poses: list[Pose], error: float) -> list[Fit]:
        """Improve all poses on the thinned clouds, and the best few on the fine ones."""
        rough, starts = self.rough, [Fit(pose, min(error, self.voxel)) for pose in poses]
        poses = [fit.pose for fit in _refined(starts, rough, _HEAT_POINTS, self.run, _HEAT_ROUNDS)]
        poses, scores = _ranked(poses, rough, 2 * _HEAT_POINTS, rough.noise / 2)
        kept = distinct(poses, rough.source, self.voxel, _FINALISTS)
        poses = [poses[index] for index in kept if scores[index] >= _FINALIST_SCORE * scores[0]]
        tolerance = max(self.icp.noise, self.voxel / 2)
        return _refined([Fit(pose, tolerance) for pose in poses], self.icp, TRIAL_POINTS, self.run)


class _CurveSearch(_SurfaceSearch):
    """The same for two curves in the plane."""

    def described(
        self, reflection: bool, random: np.random.Generator
    ) -> tuple[list[Fit], list[Pose]]:
        """Return the best fits among all poses at which the curves touch."""
        x, y = self.rough.source, self.rough.target
        poses = tangent_poses(x, y, self.voxel, reflection, self.run)
        return self.finalists(poses, self.voxel), []


class _PointSearch:
    """The same for any other clouds: volumes, curves in space, few points or many dimensions."""

    def __init__(
        self, source: np.ndarray, target: np.ndarray, given: Pose, reflection: bool, run: Run
    ) -> None:
        self.guesses = [given, *moment_poses(source, target, reflection)]
        self.icp, self.run = PointIcp(source, target, reflection), run
        self.attainable = min(len(target) / len(source), 1)

    def described(
        self, reflection: bool, random: np.random.Generator
    ) -> tuple[list[Fit], list[Pose]]:
        """Return the fits for clouds that share points, or whose principal axes agree."""
        icp = self.icp
        poses = _ranked(self.guesses, icp, TRIAL_POINTS, icp.noise)[0][:_FINALISTS]
        fits = self.finalists(poses, icp.noise)
        if icp.source.shape[1] <= _MOST_DESCRIBED_DIMENSIONS:
            x, y = icp.source[:TRIAL_POINTS], icp.target
            ours = neighbour_distances(search_tree(icp.source), x)
            pairs = match(
                ours, neighbour_distances(icp.tree, y), threads=self.run.count, progress=False
            )
            unit = _COPY_NOISE * icp.spacing
            agreed = agreed_poses((x[pairs.rows], y[pairs.cols]), None, unit, reflection, random)
            fits += self.finalists(agreed[0][:_FINALISTS], 2 * unit)
        return fits, []

    def finalists(self, poses: list[Pose], error: float) -> list[Fit]:
        """Improve poses that may be off by ``error``."""
        return _refined([Fit(pose, error) for pose in poses], self.icp, TRIAL_POINTS, self.run)


def _as_surfaces(
    source: np.ndarray, target: np.ndarray, random: np.random.Generator, run: Run
) -> _Surfaces | None:
    """Return the clouds as surfaces, or ``None`` unless they are surfaces or planar curves."""
    d = source.shape[1]
    if d not in (2, 3) or min(len(source), len(target)) < _LEAST_SURFACE:
        return None
    if any(np.linalg.matrix_rank(x.T @ x, rtol=1e-10) < d for x in (source, target)):
        return None  # In a flat drawing, only the points themselves can fix the pose.
    if d == 2:
        source, target = lifted(source), lifted(target)
    coarse, voxel = thinned_alike([subset(x, _POOL, random) for x in (source, target)], d - 1)
    ours, theirs = run.map(lambda points: _smoothed(points, voxel, d - 1), (source, target))
    if ours is None or theirs is None or min(map(len, coarse)) < _LEAST_SURFACE // 4:
        return None
    return _Surfaces(coarse, (ours, theirs), voxel)


def _smoothed(points: np.ndarray, voxel: float, dimension: int) -> BoxTree | None:
    """Return the cloud, averaged no more than it takes to make it a thin surface."""
    for share in (None, *_SMOOTHING[dimension]):
        smooth = points if share is None else thinned(points, share * voxel)
        tree = BoxTree(smooth, curve=dimension == 1)
        some = smooth[:: 1 + len(smooth) // _THICKNESS_POINTS]
        if np.median(tree.tangent_planes(some).thickness) < _THIN:
            return tree
    return None


def _refined(
    fits: list[Fit], icp: Icp, points: int, run: Run, rounds: int = _TRIAL_ROUNDS
) -> list[Fit]:
    return [icp.refine(fit, points, 1 if run.late() else rounds) for fit in fits]


def _ranked(
    poses: list[Pose], icp: Icp, points: int, limit: float
) -> tuple[list[Pose], np.ndarray]:
    """Return the poses and their scores, best first."""
    scores = np.array([score(icp, icp.residuals(pose, points, limit), limit) for pose in poses])
    order = np.argsort(-scores, kind="stable")
    return [poses[index] for index in order], scores[order]
