"""Iterative closest points: to planes where the clouds are surfaces, and else one to one."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from matchless.assignment.api import assign
from matchless.runtime.kernel import kernel
from matchless.shapes.clouds import (
    PLANE_NEIGHBOURS,
    centre,
    dots,
    query_threads,
    radius,
    search_tree,
    tangent_planes,
)
from matchless.shapes.rigid.motions import Pose, procrustes

# Pairs within this many median residuals are inliers. That is 2.4 standard deviations of Gaussian
# noise across a surface, and more in a volume.
INLIER_MEDIANS = 3.5
LEAST_TOLERANCE = 1e-6  # Of the clouds' radius: above the rounding of float32 coordinates.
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
_UNKNOWNS = 6  # Of a motion in three dimensions.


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
    """

    spacing: float
    noise: float
    settled: float
    final_points: int

    def __init__(self, source: np.ndarray, target: KDTree) -> None:
        self.source, self.target, self.tree = source, target.data, target

    def refine(self, start: Fit, points: int, rounds: int) -> Fit:
        """Improve ``start`` on the first ``points`` of the source, for at most ``rounds``."""
        pose, before, sample = start.pose, start.pose, self.source[: min(points, _NOISE_POINTS)]
        tolerance = max(start.tolerance, LEAST_TOLERANCE)
        for _ in range(rounds):
            if (outcome := self._round(pose, before, points, tolerance)) is None:
                break
            before, (pose, residuals), wider = pose, outcome, tolerance
            tolerance = min(max(INLIER_MEDIANS * np.median(residuals), LEAST_TOLERANCE), wider)
            moved = np.abs(pose.apply(sample) - before.apply(sample)).max()
            if moved + wider - tolerance < self.settled * tolerance:
                break
        return Fit(pose, tolerance)

    def longest_pair(self, fit: Fit, points: int) -> float:
        """Return how far apart two points may be, and still be the same place under ``fit``."""
        moved = fit.pose.apply(self.source[:points])
        inliers = moved[self.residuals(fit.pose, points, fit.tolerance) < np.inf]
        typical = np.median(self.tree.query(inliers)[0]) if len(inliers) else 0
        return max(INLIER_MEDIANS * typical, fit.tolerance)

    @abstractmethod
    def _round(
        self, pose: Pose, before: Pose, points: int, tolerance: float
    ) -> tuple[Pose, np.ndarray] | None:
        """Return the next pose and its inliers' residuals, or ``None`` if there are too few."""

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
        super().__init__(source, search_tree(target))
        self.reflection = reflection
        gaps = self.tree.query(target[:: 1 + len(target) // _NOISE_POINTS], [2])[0]
        self.spacing = min(float(np.median(gaps)), 1.0)  # A single point has no neighbour.
        self.noise = INLIER_MEDIANS * self.spacing

    def _round(
        self, pose: Pose, before: Pose, points: int, tolerance: float
    ) -> tuple[Pose, np.ndarray] | None:
        sample = self.source[:points]
        ahead = (1 + self._MOMENTUM) * pose.apply(sample) - self._MOMENTUM * before.apply(sample)
        distances, cols = self.tree.query(ahead, self._CANDIDATES, distance_upper_bound=tolerance)
        if not (near := np.isfinite(distances)).any():
            return None
        in_play, cols = np.unique(cols[near], return_inverse=True)
        starts, shape = np.append(0, near.sum(1).cumsum()), (len(sample), len(in_play))
        costs = sparse.csr_array((distances[near] ** 2, cols, starts), shape)
        pairs = assign(costs, unmatched_cost=tolerance**2, threads=1, progress=False)
        ours, theirs = sample[pairs.rows], self.target[in_play[pairs.cols]]
        pose = procrustes(ours, theirs, reflection=self.reflection)
        return pose, np.linalg.norm(pose.apply(ours) - theirs, axis=1)

    def residuals(self, pose: Pose, points: int, limit: float) -> np.ndarray:
        return self.tree.query(pose.apply(self.source[:points]), distance_upper_bound=limit)[0]

    def slid(self, pose: Pose, points: int, distance: float) -> Pose:
        sample = self.source[:points] - self.source[:points].mean(0)
        longest_axis = np.linalg.eigh(sample.T @ sample)[1][:, -1]
        return Pose(pose.rotation, pose.translation + distance * pose.rotation @ longest_axis)


class _Surface:
    """A cloud whose planes are fitted on first use, since most of a large one is never needed."""

    def __init__(self, tree: KDTree, threads: int) -> None:
        self.tree, self.threads = tree, threads
        self.normals, self.extents = np.zeros((tree.n, 3)), np.full(tree.n, np.nan)

    def fit_planes(self, rows: np.ndarray) -> None:
        if len(new := rows[np.isnan(self.extents[rows])]):
            planes = tangent_planes(self.tree, self.tree.data[new], self.threads)
            # A stray has no plane. Its normal is NaN, so that it is never in contact.
            planes.normals[planes.thickness > _STRAY_THICKNESS] = np.nan
            self.normals[new], self.extents[new] = planes.normals, planes.extent

    def roughness(self) -> float:
        """Return the median height of a close neighbour above a point's plane."""
        some = self.tree.data[:: 1 + self.tree.n // _NOISE_POINTS]
        others = self.tree.data[self.tree.query(some, [PLANE_NEIGHBOURS // 3])[1][:, 0]]
        return float(np.median(abs(dots(tangent_planes(self.tree, some).normals, others - some))))


class _Contacts(NamedTuple):
    """Moved source points near the target, each with a normal and a signed distance along it."""

    rows: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    residuals: np.ndarray


class PlaneIcp(Icp):
    """Minimises distances along the mean of both normals, as in Rusinkiewicz's symmetric ICP.

    Args:
        source: A surface in three dimensions.
        target: Another.
        voxel: The scale at which the surfaces were described.
        random: Picks the sample.
        threads: For searching the trees.
    """

    settled = 0.03  # Planes converge in a few rounds, after which pairs only flicker.
    final_points = _SYMMETRIC_POINTS + _MOST_POINTS

    def __init__(
        self,
        source: KDTree,
        target: KDTree,
        voxel: float,
        random: np.random.Generator,
        threads: int,
    ) -> None:
        # The first points are a random sample. The others follow in the order of their tree,
        # in which searching for them is twice as fast.
        sample = random.choice(source.n, min(source.n, _SYMMETRIC_POINTS), replace=False)
        others = source.indices[:: 1 + source.n // _MOST_POINTS]
        self._order = np.append(sample, others[~np.isin(others, sample, kind="table")])
        super().__init__(source.data.take(self._order, 0), target)
        self._ours, self._theirs = _Surface(source, threads), _Surface(target, threads)
        self.spacing, self.threads = voxel, threads
        roughness = max(self._ours.roughness(), self._theirs.roughness())
        self.noise = INLIER_MEDIANS * roughness + _WARP * voxel

    def _contacts(self, pose: Pose, points: int, limit: float) -> _Contacts:
        moved, ours, theirs = pose.apply(self.source[:points]), self._ours, self._theirs
        distances, cols = self.tree.query(
            moved,
            distance_upper_bound=limit + self.spacing,
            workers=query_threads(moved, self.threads),
        )
        rows = np.flatnonzero(distances < np.inf)
        cols = cols[rows]
        own = self._order[rows]
        ours.fit_planes(own[rows < _SYMMETRIC_POINTS])
        theirs.fit_planes(cols)
        normals = ours.normals.take(own, 0) @ pose.rotation.T
        contacts = _Contacts(rows, moved.take(rows, 0), normals, distances[rows])
        count = _measure_contacts(
            contacts, cols, self.target, theirs.normals, theirs.extents, limit
        )
        return _Contacts(*(values[:count] for values in contacts))

    def _round(
        self, pose: Pose, before: Pose, points: int, tolerance: float
    ) -> tuple[Pose, np.ndarray] | None:
        # Tukey's weights fall to zero at twice the tolerance, where they lose little efficiency.
        contacts = self._contacts(pose, points, 2 * tolerance)
        if len(contacts.rows) < _UNKNOWNS:
            return None
        pivot, hessian, gradient = _normal_equations(contacts, 2 * tolerance)
        hessian += _DAMPING * np.diag(hessian.diagonal() + _DAMPING * hessian.trace())
        return _twisted(pose, np.linalg.solve(hessian, gradient), pivot), abs(contacts.residuals)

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
        weakest = np.linalg.eigh(units[:, None] * hessian * units)[1][:, 0]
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


def _normal_equations(
    contacts: _Contacts, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a pivot, and the least squares equations of a small turn about it and a shift."""
    pivot, jacobian = centre(contacts.points), np.empty((len(contacts.rows), _UNKNOWNS))
    (x, y, z), (u, v, w) = (contacts.points - pivot).T, contacts.normals.T
    jacobian[:, 0], jacobian[:, 1], jacobian[:, 2] = y * w - z * v, z * u - x * w, x * v - y * u
    jacobian[:, 3:] = contacts.normals
    weighted = jacobian.T * (1 - (contacts.residuals / cutoff) ** 2) ** 2
    return pivot, weighted @ jacobian, weighted @ contacts.residuals


def _twisted(pose: Pose, twist: np.ndarray, pivot: np.ndarray) -> Pose:
    """Return ``pose``, then a turn about ``pivot`` by Rodrigues's formula, and then a shift."""
    (x, y, z), angle = twist[:3], math.hypot(*twist[:3]) + 1e-100
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) / angle
    turn = np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
    return Pose(turn @ pose.rotation, turn @ (pose.translation - pivot) + pivot + twist[3:])
