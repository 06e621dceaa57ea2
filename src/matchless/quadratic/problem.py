"""The dense form of a problem: square, to be minimised, with no fixed pairs or diagonals."""

from typing import NamedTuple

import numpy as np

from matchless.costs.duplicates import first_equal_rows
from matchless.runtime.kernel import summing_kernel, unsigned

LANES = 16  # The tabu search reads its rows in vectors of this many numbers.
_ALIASED_WIDTH = 128  # At multiples of this width, a whole column falls into a few cache sets.
# A swap's change adds up four entries of the gradient. While all of those are multiples of 1/2 and
# below this, float32 holds them exactly, and the search is twice as fast.
_FLOAT32_GRADIENT = 2.0**21


class Tables(NamedTuple):
    """A problem as the tabu search reads it, in float32 wherever that is exact.

    The rows of ``distances`` and ``linear`` are padded with zeros to a multiple of ``LANES``.
    Items of one kind are interchangeable, and so are places of one kind.
    """

    flows: np.ndarray
    distances: np.ndarray
    linear: np.ndarray
    item_kinds: np.ndarray
    place_kinds: np.ndarray


class Problem:
    """Minimise ``Σ linear[i, p[i]] + ½ Σ flows[t, i, j] * distances[t, p[i], p[j]]``.

    Term ``t = 0`` is the symmetric part of both matrices. Term 1, the antisymmetric part, exists
    only if neither matrix is symmetric. Mixed terms sum to zero.

    Args:
        flow: Float64, shape ``(n, n)``.
        distance: Likewise.
        linear: Likewise.

    Attributes:
        flows: Shape ``(terms, n, n)``, with zero diagonals.
        distances: Likewise.
        linear: Shape ``(n, n)``. It takes over the cost of the diagonals.
    """

    def __init__(self, flow: np.ndarray, distance: np.ndarray, linear: np.ndarray) -> None:
        self.size = n = len(flow)
        flows, distances = [flow + flow.T], [(distance + distance.T) / 2]
        if (flow != flow.T).any() and (distance != distance.T).any():
            flows.append(flow - flow.T)
            distances.append((distance - distance.T) / 2)
        item_kinds = first_equal_rows(np.hstack([*flows, linear]))
        place_kinds = first_equal_rows(np.hstack([*distances, linear.T]))
        for matrix in (flows[0], distances[0]):
            np.fill_diagonal(matrix, 0)
        linear = linear + np.outer(flow.diagonal(), distance.diagonal())

        largest = np.abs(linear).max() + sum(
            np.abs(a).sum(1).max() * np.abs(b).max() for a, b in zip(flows, distances, strict=True)
        )
        whole = all((matrix == matrix.round()).all() for matrix in (flow, distance, linear))
        dtype = np.float32 if whole and largest < _FLOAT32_GRADIENT else np.float64
        width = n + -n % LANES
        if width % _ALIASED_WIDTH == 0:
            width += LANES
        padded = np.zeros((len(flows), n, width), dtype), np.zeros((n, width), dtype)
        self.flows = np.array(flows, dtype)
        self.distances, self.linear = (table[..., :n] for table in padded)
        self.distances[:], self.linear[:] = distances, linear
        self.tables = Tables(self.flows, *padded, item_kinds, place_kinds)
        self._places_are_geometry = np.count_nonzero(distances[0]) >= np.count_nonzero(flows[0])

    def cost(self, permutation: np.ndarray) -> float:
        """Return the objective."""
        return _cost(self.tables, permutation)

    def gradient(self, permutation: np.ndarray, padded: bool = False) -> np.ndarray:
        """Return what each item would cost in each place, were all the others to stay."""
        flows, distances, linear, *_ = self.tables
        gradient = flows[0] @ distances[0][permutation]
        gradient += linear
        if len(flows) == 2:
            gradient -= flows[1] @ distances[1][permutation]
        return gradient if padded else gradient[:, : self.size]

    def neighbourhood(self, permutation: np.ndarray, item: int) -> np.ndarray:
        """Mark the half of the items that stand nearest to ``item``.

        The two matrices may come in either order, and the one with fewer zeros is the geometry.
        """
        if self._places_are_geometry:
            distances = self.distances[0, permutation[item], permutation]
        else:
            distances = self.flows[0, item]
        return distances <= np.partition(distances, self.size // 2)[self.size // 2]

    def occupants(self, permutation: np.ndarray) -> np.ndarray:
        """Return the kind of item in each place, which is all that the cost depends on."""
        kinds = np.empty(self.size, np.int64)
        kinds[permutation] = self.tables.item_kinds
        return kinds

    def aligned(self, permutation: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Return ``permutation`` with interchangeable items exchanged to agree with ``other``."""
        kinds, occupants = self.tables.item_kinds, self.occupants(permutation)
        moved = np.flatnonzero(occupants[other] != kinds)
        places, result = other[moved], other.copy()
        # The items that cannot agree share out the places that are left, each among its own kind.
        result[moved[kinds[moved].argsort()]] = places[occupants[places].argsort()]
        return result

    def lower_bound(self) -> float:
        """Return the cost of pairing the largest flows with the smallest distances.

        The bound is weak, but an isomorphism between two graphs reaches it.
        """
        apart = ~np.eye(self.size, dtype=bool)
        bound = max(self.linear.min(axis).sum(dtype=float) for axis in (0, 1))
        for flow, distance in zip(self.flows, self.distances, strict=True):
            bound += np.sort(flow[apart])[::-1].astype(float) @ np.sort(distance[apart]) / 2
        return float(bound)


@summing_kernel
def _cost(tables: Tables, place_of: np.ndarray) -> float:
    total = 0.0
    for i in range(len(place_of)):
        here, row = place_of[i], 0.0
        for term in range(len(tables.flows)):
            for j in range(i):  # The terms are symmetric, so this half needs no factor of 1/2.
                distance = tables.distances[term, here, unsigned(place_of[j])]
                row += np.float64(tables.flows[term, i, j]) * distance
        total += row + tables.linear[i, here]
    return total
