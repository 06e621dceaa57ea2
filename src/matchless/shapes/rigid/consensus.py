"""Rigid motions from pairs of points, of which nearly all may be wrong.

Pairs that agree are found by second-order spatial compatibility (Chen et al., 2022), which
succeeds with far fewer right pairs than RANSAC needs.
"""

import numpy as np

from matchless.runtime.kernel import kernel
from matchless.shapes.clouds import dots
from matchless.shapes.rigid.motions import Pose, nearest_rotations

# Lengths are in the unit that the caller gives. `python -m benchmarks align` set these numbers.
_LENGTH_SLACK = 1.0  # Two pairs agree if the distances between them differ by less than this,
_COSINE_SLACK = 0.2  # and the cosines between their normals by less than this.
_SHORTEST = 3.0  # Pairs that are closer together agree too easily.
_SEEDS = 200  # Even if only 2% of the pairs are right, some seeds are.
_MOST_NEIGHBOURS = 96  # Of a seed. This bounds the work where most pairs are right.
_INLIER_DISTANCE = 2.0
_POSES = 16  # The right pose is nearly always among the first few.


def agreed_poses(
    points: tuple[np.ndarray, np.ndarray],
    normals: tuple[np.ndarray, np.ndarray] | None,
    unit: float,
    reflection: bool,
    random: np.random.Generator,
) -> tuple[list[Pose], np.ndarray]:
    """Return distinct poses, and their falling numbers of inliers.

    Args:
        points: The source's and the target's point of each pair.
        normals: Their normals, if they have any.
        unit: About how far from its true place a right pair's point may be.
        reflection: Whether poses may mirror.
        random: Picks the seeds.
    """
    x, y = points[0] / unit, points[1] / unit
    columns = [
        np.array(both, np.float32).mT.copy() for both in ((x, y), normals or (x[:, :0],) * 2)
    ]
    agree = np.empty((len(x), len(x)), np.bool_)
    _fill_agreement(*columns, agree)
    seeds = random.permutation(len(x))[:_SEEDS]
    cliques = np.zeros((len(seeds), len(x)), np.bool_)
    _grow_cliques(agree, seeds, cliques)

    rotations, translations, inliers = _fitted(x, y, cliques, reflection)
    votes = inliers.sum(1)
    kept: list[int] = []
    left = np.argsort(-votes, kind="stable")
    while len(left) and len(kept) < _POSES:
        # A pose that owes half of its inliers to a better one is a rough copy of that.
        kept.append(best := left[0])
        left = left[2 * inliers[:, inliers[best]].sum(1)[left] < votes[left]]
    return list(map(Pose, rotations[kept], unit * translations[kept])), votes[kept]


def _fitted(
    x: np.ndarray, y: np.ndarray, cliques: np.ndarray, reflection: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit a motion to each clique of pairs and then to its inliers. Return those too.

    Both a Procrustes fit and a squared residual are linear in the same moments of a pair, so that
    all cliques are served by a few matrix products.
    """
    d = x.shape[1]
    moments = np.hstack([x, y, (y[:, :, None] * x[:, None]).reshape(-1, d * d)])
    lengths, inliers = dots(x, x) + dots(y, y), cliques
    for _ in range(2):
        means = (inliers | cliques) @ moments / (inliers | cliques).sum(1, keepdims=True)
        here, there, products = np.split(means, [d, 2 * d], axis=1)
        covariances = products.reshape(-1, d, d) - there[:, :, None] * here[:, None]
        rotations = nearest_rotations(covariances, reflection)
        shifts = there - dots(rotations, here[:, None])
        factors = np.hstack(
            [-dots(rotations.mT, shifts[:, None]), shifts, rotations.reshape(-1, d * d)]
        )
        squares = (lengths + dots(shifts, shifts)[:, None]) - 2 * factors @ moments.T
        inliers = squares < _INLIER_DISTANCE**2
    return rotations, shifts, inliers


@kernel
def _fill_agreement(points: np.ndarray, normals: np.ndarray, agree: np.ndarray) -> None:
    """Mark which two pairs one rigid motion could explain. Arrays are ``(side, axis, pair)``."""
    n = len(agree)
    squares, cosines = np.empty((2, n), np.float32), np.empty((2, n), np.float32)
    for i in range(n):
        squares[:], cosines[:] = 0, 0
        for side in range(2):
            for axis in points[side]:
                own = axis[i]
                for j in range(n):
                    squares[side, j] += (axis[j] - own) * (axis[j] - own)
            for axis in normals[side]:
                own = axis[i]
                for j in range(n):
                    cosines[side, j] += axis[j] * own
        for j in range(n):
            agree[i, j] = (
                (squares[0, j] > _SHORTEST**2)
                & (abs(np.sqrt(squares[0, j]) - np.sqrt(squares[1, j])) < _LENGTH_SLACK)
                & (abs(abs(cosines[0, j]) - abs(cosines[1, j])) < _COSINE_SLACK)
            )


@kernel
def _grow_cliques(agree: np.ndarray, seeds: np.ndarray, cliques: np.ndarray) -> None:
    """Mark, for each seed, pairs that all agree with it and with each other.

    Candidates are taken by how many of the other candidates they agree with. Right pairs all
    agree, so they come first.
    """
    n = len(agree)
    candidates, common = np.empty(_MOST_NEIGHBOURS, np.int64), np.empty(_MOST_NEIGHBOURS, np.int64)
    for row, seed in enumerate(seeds):
        count = 0
        for step in range(n):
            other = step * 7919 % n  # A prime stride spreads the candidates over the cloud.
            if agree[seed, other] and count < _MOST_NEIGHBOURS:
                candidates[count] = other
                count += 1
        for a in range(count):
            common[a] = 0
            for b in range(count):
                common[a] += agree[candidates[a], candidates[b]]
        cliques[row, seed] = True
        while count:
            best = 0
            for a in range(count):
                if common[a] > common[best]:
                    best = a
            member, left = candidates[best], 0
            cliques[row, member] = True
            for a in range(count):
                if agree[member, candidates[a]]:
                    candidates[left], common[left] = candidates[a], common[a]
                    left += 1
            count = left
