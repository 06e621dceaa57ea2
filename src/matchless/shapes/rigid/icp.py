"""Iterative closest points: to planes where the clouds are surfaces, and else one to one."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from matchless.runtime.kernel import kernel
from matchless.runtime.threads import Workers
from matchless.shapes.clouds import centre, dots, matched_candidates, radius, search_tree
from matchless.shapes.neighbours import PLANE_NEIGHBOURS, BoxTree
from matchless.shapes.rigid.motions import Pose, procrustes

# Pairs within this many median residuals are inliers. That is 2.4 standard deviations of Gaussian
# noise across a surface, and more in a volume.
INLIER_MEDIANS = 3.5
LEAST_TOLERANCE = 1e-6  # Of the clouds' radius: above the rounding of float32 coordinates.
TRIAL_POINTS = 1000  # Shares of this many points are steady to about 2%.
_NOISE_POINTS = 300  # Enough for a steady median.
# A point that is farther sideways from its nearest neighbour than this share of the
# neighbourhood's extent lies beyond the target's edge.
_SIDEWAYS = 0.5
_STRAY_THICKNESS = 0.55  # Most points of a filled volume have more, and few on a surface do.
_WARP = 0.15  # In voxels. Real scans of one surface differ by this much more than their noise.
# Only so many source points get normals of their own. They correct for the curvature between two
# points, which a denser cloud has no need of.
_SYMMETRIC_POINTS = 2000
_MOST_POINTS = 20_000  # With more, the scans' own warp sets the error.
_DAMPING = 1e-4  # Levenberg and Marquardt's. It keeps a plane or a cylinder from sliding away.
_UNKNOWNS = 6  # Of a motion in three dimensions: the turns about x, y and z, then the shifts.
_IN_THE_PLANE = slice(2, 5)  # Those that keep a curve at z = 0.


class Fit(NamedTuple):
    """A refined pose, and the residual up to which a pair counts as an inlier of it."""

    pose: Pose
    tolerance: float


class Icp(ABC):
    """Refines poses of a source, whose first points are a random sample, against a whole target.

    Attributes:
        spacing: The length that counts as nearby.
        noise: The largest residual that the clouds' own roughness explains.
        settled: A round that moves points by less than this share of the tolerance is the last.
        final_points: How many points the last refinement takes. More would gain little.
        weights: How much each of the first source points counts in judging a pose.
    """

    spacing: float
    noise: float
    settled: float
    final_points: int

    def __init__(self, source: np.ndarray, target: np.ndarray) -> None:
        self.source, self.target = source, target
        self.weights = np.ones(min(len(source), TRIAL_POINTS))

    def share(self, values: np.ndarray) -> float:
        """Return the weighted mean of a value for each of the first source points."""
        weights = self.weights[: len(values)]
        return float(weights @ values / weights.sum())

    def refine(self, start: Fit, points: int, rounds: int) -> Fit:
        """Improve ``start`` on the first ``points`` of the source, for at most ``rounds``."""
        pose, before, sample = start.pose, start.pose, self.source[: min(points, _NOISE_POINTS)]
        tolerance = max(start.tolerance, LEAST_TOLERANCE)
        for _ in range(rounds):
            if (outcome := self._round(pose, before, points, tolerance)) is None:
                break
            before, (pose, median), wider = pose, outcome, tolerance
            tolerance = min(max(INLIER_MEDIANS * median, LEAST_TOLERANCE), wider)
            moved = np.abs(pose.apply(sample) - before.apply(sample)).max()
            if moved + wider - tolerance < self.settled * tolerance:
                break
        return Fit(pose, tolerance)

    def longest_pair(self, fit: Fit, points: int) -> float:
        """Return how far apart two points may be, and still be the same place under ``fit``."""
        moved = fit.pose.apply(self.source[:points])
        inliers = moved[self.residuals(fit.pose, points, fit.tolerance) < np.inf]
        typical = np.median(self._distances(inliers)) if len(inliers) else 0
        return max(INLIER_MEDIANS * typical, fit.tolerance)

    @abstractmethod
    def _distances(self, points: np.ndarray) -> np.ndarray:
        """Return the distance from each of the ``points`` to the nearest point of the target."""

    @abstractmethod
    def _round(
        self, pose: Pose, before: Pose, points: int, tolerance: float
    ) -> tuple[Pose, float] | None:
        """Return the next pose and its inliers' median residual, or ``None`` for too few."""

    @abstractmethod
    def residuals(self, pose: Pose, points: int, limit: float) -> np.ndarray:
        """Return how far each point is from the target, or ``inf`` if it is beyond ``limit``."""

    @abstractmethod
    def slid(self, pose: Pose, points: int, distance: float) -> Pose:
        """Return ``pose``, moved by ``distance`` in the way that the fit resists least."""


class PointIcp(Icp):
    """Pairs points one to one, each among its nearest few. It works in any dimension."""

    settled = 1e-3  # Pairs of points creep towards the answer, so small moves still add up.
    final_points = 4000
    _CANDIDATES = 8  # A point's partner in the exact matching is seldom farther down its list.
    _MOMENTUM = 0.8  # Curves and surfaces slide only slowly, so pairs are sought this far ahead.

    def __init__(self, source: np.ndarray, target: np.ndarray, reflection: bool) -> None:
        super().__init__(source, target)
        self.tree, self.reflection = search_tree(target), reflection
        gaps = self.tree.query(target[:: 1 + len(target) // _NOISE_POINTS], [2])[0]
        self.spacing = min(float(np.median(gaps)), 1.0)  # A single point has no neighbour.
        self.noise = INLIER_MEDIANS * self.spacing

    def _distances(self, points: np.ndarray) -> np.ndarray:
        return self.tree.query(points)[0]

    def _round(
        self, pose: Pose, before: Pose, points: int, tolerance: float
    ) -> tuple[Pose, float] | None:
        sample = self.source[:points]
        ahead = (1 + self._MOMENTUM) * pose.apply(sample) - self._MOMENTUM * before.apply(sample)
        distances, cols = self.tree.query(ahead, self._CANDIDATES, distance_upper_bound=tolerance)
        if not (distances**2 < tolerance**2).any():
            return None
        rows, cols = matched_candidates(distances**2, cols, tolerance**2)
        ours, theirs = sample[rows], self.target[cols]
        pose = procrustes(ours, theirs, reflection=self.reflection)
        return pose, np.median(np.linalg.norm(pose.apply(ours) - theirs, axis=1))

    def residuals(self, pose: Pose, points: int, limit: float) -> np.ndarray:
        return self.tree.query(pose.apply(self.source[:points]), distance_upper_bound=limit)[0]

    def slid(self, pose: Pose, points: int, distance: float) -> Pose:
        sample = self.source[:points] - self.source[:points].mean(0)
        longest_axis = np.linalg.eigh(sample.T @ sample)[1][:, -1]
        return Pose(pose.rotation, pose.translation + distance * pose.rotation @ longest_axis)


class _Surface:
    """A cloud whose planes are fitted on first use, since most of a large one is never needed."""

    def __init__(self, tree: BoxTree, workers: Workers) -> None:
        self.tree, self.workers = tree, workers
        self.normals, self.extents = np.zeros(tree.points.shape), np.full(len(tree.points), np.nan)

    def fit_planes(self, rows: np.ndarray) -> None:
        if len(new := rows[np.isnan(self.extents[rows])]):
            planes = self.tree.tangent_planes(self.tree.points.take(new, 0), self.workers)
            # A stray has no plane. Its normal is NaN, so that it is never in contact.
            planes.normals[planes.thickness > _STRAY_THICKNESS] = np.nan
            self.normals[new], self.extents[new] = planes.normals, planes.extent

    def roughness(self) -> float:
        """Return the median height of a close neighbour above a point's plane."""
        points = self.tree.points
        some = points[:: 1 + len(points) // _NOISE_POINTS]
        others = points[self.tree.nearest(some, PLANE_NEIGHBOURS // 3)[1][:, -1]]
        return float(np.median(abs(dots(self.tree.tangent_planes(some).normals, others - some))))


class _Contacts(NamedTuple):
    """Moved source points near the target, each with a normal and a signed distance along it."""

    rows: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    residuals: np.ndarray


class PlaneIcp(Icp):
    """Minimises distances along the mean of both normals, as in Rusinkiewicz's symmetric ICP.

    Args:
        source: A surface in three dimensions, or a curve at z = 0.
        target: Another.
        voxel: The scale at which the surfaces were described.
        random: Picks the sample.
        workers: For searching the trees.
    """

    settled = 0.03  # Planes converge in a few rounds, after which pairs only flicker.
    final_points = _SYMMETRIC_POINTS + _MOST_POINTS

    def __init__(
        self,
        source: BoxTree,
        target: BoxTree,
        voxel: float,
        random: np.random.Generator,
        workers: Workers,
    ) -> None:
        # The first points are a random sample. The others follow in the order of their tree,
        # in which searching for them is twice as fast.
        n = len(source.points)
        sample = random.choice(n, min(n, _SYMMETRIC_POINTS), replace=False)
        others = source.order[:: 1 + n // _MOST_POINTS]
        self._order = np.append(sample, others[~np.isin(others, sample, kind="table")])
        super().__init__(source.points.take(self._order, 0), target.points)
        self._ours, self._theirs = _Surface(source, workers), _Surface(target, workers)
        self.spacing, self.workers = voxel, workers
        roughness = max(self._ours.roughness(), self._theirs.roughness())
        self.noise = INLIER_MEDIANS * roughness + _WARP * voxel

    def _distances(self, points: np.ndarray) -> np.ndarray:
        return self._theirs.tree.nearest(points, 1)[0][:, 0]

    def _contacts(self, pose: Pose, points: int, limit: float) -> _Contacts:
        moved, ours, theirs = pose.apply(self.source[:points]), self._ours, self._theirs
        cols = theirs.tree.nearest(moved, 1, limit + self.spacing, self.workers)[1][:, 0]
        rows = np.flatnonzero(cols >= 0)
        cols = cols[rows]
        own = self._order[rows]
        ours.fit_planes(own[rows < _SYMMETRIC_POINTS])
        theirs.fit_planes(cols)
        normals = ours.normals.take(own, 0) @ pose.rotation.T
        contacts = _Contacts(rows, moved.take(rows, 0), normals, np.empty(len(rows)))
        count = _measure_contacts(
            contacts, cols, self.target, theirs.normals, theirs.extents, limit
        )
        return _Contacts(*(values[:count] for values in contacts))

    def _round(
        self, pose: Pose, before: Pose, points: int, tolerance: float
    ) -> tuple[Pose, float] | None:
        # Tukey's weights fall to zero at twice the tolerance, where they lose little efficiency.
        contacts = self._contacts(pose, points, 2 * tolerance)
        if (weighed := np.searchsorted(contacts.rows, len(self.weights))) < _UNKNOWNS:
            return None
        # Under a plain median, a floor that fits would shut out all that does not fit yet.
        weights = self.weights[contacts.rows[:weighed]]
        median = _weighted_median(abs(contacts.residuals[:weighed]), weights)
        pivot, hessian, gradient = _normal_equations(contacts, 2 * tolerance)
        hessian += _DAMPING * np.diag(hessian.diagonal() + _DAMPING * hessian.trace())
        return _twisted(pose, np.linalg.solve(hessian, gradient), pivot), median

    def residuals(self, pose: Pose, points: int, limit: float) -> np.ndarray:
        contacts = self._contacts(pose, points, limit)
        residuals = np.full(min(points, len(self.source)), np.inf)
        residuals[contacts.rows] = abs(contacts.residuals)
        return residuals

    def slid(self, pose: Pose, points: int, distance: float) -> Pose:
        if len((contacts := self._contacts(pose, points, self.noise)).rows) < _UNKNOWNS:
            return pose
        pivot, hessian, _ = _normal_equations(contacts, self.noise)
        # A turn is measured by how far it moves a typical contact, to compare it with a shift.
        units = np.repeat([1 / radius(contacts.points, "source"), 1], 3)
        free = _IN_THE_PLANE if self._theirs.tree.curve else slice(None)
        weakest = np.zeros(_UNKNOWNS)
        weakest[free] = np.linalg.eigh((units[:, None] * hessian * units)[free, free])[1][:, 0]
        return _twisted(pose, distance * units * weakest, pivot)


@kernel
def _measure_contacts(
    contacts: _Contacts,
    cols: np.ndarray,
    target: np.ndarray,
    target_normals: np.ndarray,
    extents: np.ndarray,
    limit: float,
) -> int:
    """Give ``contacts`` their mean normals and residuals, and move those that count to the front.

    They arrive with the source's normals, or zeros. Return how many lie over the target, within
    ``limit``.
    """
    rows, points, normals, residuals = contacts
    count = 0
    for i, j in enumerate(cols):
        square = height = source_height = cosine = own = 0.0
        for a in range(3):
            offset = target[j, a] - points[i, a]
            square += offset * offset
            height += offset * target_normals[j, a]
            source_height += offset * normals[i, a]
            own += normals[i, a] ** 2
            cosine += normals[i, a] * target_normals[j, a]
        side, length = 1.0 if cosine >= 0 else -1.0, np.sqrt(1 + own + 2 * abs(cosine))
        residual = (height + side * source_height) / length
        if square - height**2 <= (_SIDEWAYS * extents[j]) ** 2 and abs(residual) < limit:
            rows[count], residuals[count] = rows[i], residual
            for a in range(3):
                points[count, a] = points[i, a]
                normals[count, a] = (target_normals[j, a] + side * normals[i, a]) / length
            count += 1
    return count


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort()
    totals = weights[order].cumsum()
    return values[order[totals.searchsorted(totals[-1] / 2)]]


def _normal_equations(
    contacts: _Contacts, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a pivot, and the least squares equations of a small turn about it and a shift."""
    pivot, sums = centre(contacts.points), np.zeros((_UNKNOWNS, _UNKNOWNS + 1))
    _sum_equations(contacts, pivot, cutoff, sums)
    return pivot, sums[:, :-1], sums[:, -1]


@kernel
def _sum_equations(contacts: _Contacts, pivot: np.ndarray, cutoff: float, sums: np.ndarray) -> None:
    """Add each contact's equation to ``sums``, under Tukey's weight. The right side comes last."""
    _, points, normals, residuals = contacts
    for i, residual in enumerate(residuals):
        x, y, z = points[i, 0] - pivot[0], points[i, 1] - pivot[1], points[i, 2] - pivot[2]
        u, v, w = normals[i, 0], normals[i, 1], normals[i, 2]
        row = y * w - z * v, z * u - x * w, x * v - y * u, u, v, w, residual
        weight = (1 - (residual / cutoff) ** 2) ** 2
        for a in range(_UNKNOWNS):
            for b in range(_UNKNOWNS + 1):
                sums[a, b] += weight * row[a] * row[b]


def _twisted(pose: Pose, twist: np.ndarray, pivot: np.ndarray) -> Pose:
    """Return ``pose``, then a turn about ``pivot`` by Rodrigues's formula, and then a shift."""
    (x, y, z), angle = twist[:3], math.hypot(*twist[:3]) + 1e-100
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) / angle
    turn = np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
    return Pose(turn @ pose.rotation, turn @ (pose.translation - pivot) + pivot + twist[3:])
