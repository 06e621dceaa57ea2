"""The form that the search works on: square, to be minimised, with no fixed pairs or diagonals."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise ``Σ linear[i, p[i]] + ½ Σ flows[t, i, j] * distances[t, p[i], p[j]]``.

    Term ``t = 0`` is the symmetric part of both matrices. Term 1, the antisymmetric part, exists
    only if neither matrix is symmetric. Mixed terms sum to zero.

    Attributes:
        flows: Shape ``(terms, n, n)``, with zero diagonals.
        distances: Likewise.
        linear: Shape ``(n, n)``.
        item_kinds: Items of one kind are interchangeable.
        place_kinds: So are places of one kind.
    """

    flows: np.ndarray
    distances: np.ndarray
    linear: np.ndarray
    item_kinds: np.ndarray
    place_kinds: np.ndarray

    @classmethod
    def from_matrices(cls, flow: np.ndarray, distance: np.ndarray, linear: np.ndarray) -> Self:
        """Return the problem for three float64 matrices of one shape."""
        flows, distances = [flow + flow.T], [(distance + distance.T) / 2]
        if (flow != flow.T).any() and (distance != distance.T).any():
            flows.append(flow - flow.T)
            distances.append((distance - distance.T) / 2)
        kinds = _kinds(*flows, linear), _kinds(*distances, linear.T)
        for matrix in (flows[0], distances[0]):
            np.fill_diagonal(matrix, 0)
        linear = np.ascontiguousarray(linear + np.outer(flow.diagonal(), distance.diagonal()))
        return cls(np.array(flows), np.array(distances), linear, *kinds)

    @property
    def size(self) -> int:
        return len(self.linear)

    def cost(self, permutation: np.ndarray) -> float:
        """Return the objective."""
        moved = self.distances.take(permutation, 1).take(permutation, 2)
        placed = self.linear[np.arange(self.size), permutation]
        return float(np.vdot(self.flows, moved) / 2 + placed.sum())

    def gradient(self, permutation: np.ndarray) -> np.ndarray:
        """Return what each item would cost in each place, were all the others to stay."""
        gradient = self.flows[0] @ self.distances[0][permutation] + self.linear
        if len(self.flows) == 2:
            gradient -= self.flows[1] @ self.distances[1][permutation]
        return gradient

    def lower_bound(self) -> float:
        """Return the cost of pairing the largest flows with the smallest distances.

        The bound is weak, but an isomorphism between two graphs reaches it.
        """
        apart = ~np.eye(self.size, dtype=bool)
        bound = max(self.linear.min(0).sum(), self.linear.min(1).sum())
        for flow, distance in zip(self.flows, self.distances, strict=True):
            bound += np.sort(flow[apart])[::-1] @ np.sort(distance[apart]) / 2
        return float(bound)

    def best_of_all(self) -> np.ndarray:
        """Return the optimum of a tiny problem, by trying every permutation."""
        orders = np.array(list(itertools.permutations(range(self.size))), dtype=np.int64)
        costs = self.linear[np.arange(self.size), orders].sum(1)
        for i, j in itertools.combinations(range(self.size), 2):
            costs += self.flows[:, i, j] @ self.distances[:, orders[:, i], orders[:, j]]
        return orders[costs.argmin()]


def _kinds(*matrices: np.ndarray) -> np.ndarray:
    """Label each row with the first row that equals it in every matrix."""
    first: dict[bytes, int] = {}
    rows = (b"".join(row.tobytes() for row in group) for group in zip(*matrices, strict=True))
    return np.array([first.setdefault(row, i) for i, row in enumerate(rows)], dtype=np.int64)
