"""Finding a functional map: many starts, each refined by ZoomOut, of which ever fewer go on.

A functional map (Ovsjanikov et al., 2012) is a small matrix that turns one surface's Laplacian
eigenfunctions into the other's. ZoomOut (Melzi et al., 2019) alternates between that matrix and
the nearest pairs of points under it, with more eigenfunctions each time.

Eigenfunctions cannot tell a shape from its mirror image. So here the cost of a pair also compares
the two tangent planes in the space of eigenfunctions, with their orientation. A map that swaps
left and right, or front and back, turns those planes over.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from matchless.runtime.kernel import summing_kernel
from matchless.runtime.run import Run
from matchless.shapes.clouds import distinct_rows, dots
from matchless.shapes.rigid.motions import nearest_rotations
from matchless.shapes.spectral.surface import Surface


class _Heat(NamedTuple):
    """How many maps take part, on how many samples, and the eigenfunctions of each round."""

    maps: int
    samples: int
    sizes: tuple[int, ...]


# The first 14 pairs of each collection of `python -m benchmarks shapes` set all these numbers.
_STARTS = _Heat(600, 100, (6,))
_HEATS = (
    _Heat(128, 150, (6, 8, 10)),
    _Heat(32, 300, (12, 15, 18, 22)),
    _Heat(6, 600, (26, 30, 35, 40)),
    _Heat(1, 1000, (46, 53, 60)),
)
# A map mixes only eigenfunctions whose eigenvalues are alike. These are the widths of that band,
# in the logarithm of the eigenvalues' ratio, for a random start and for a fitted map.
_START_BAND, _FITTED_BAND = 0.5, 1.2
_ORIENTATION_WEIGHT, _DESCRIPTOR_WEIGHT = 0.5, 0.15  # The eigenfunctions have weight 1.
# Times of diffusion, in which heat spreads over about that share of the area.
_HEAT_TIMES, _CURVATURE_TIMES = np.geomspace(1 / 60, 1 / 6, 5), np.array([0.01, 0.03])
# Two maps are the same if they send 60 samples to places whose first ten eigenfunctions differ by
# a mean square of less than 0.1. Unrelated places differ by 2.
_PROBES, _PROBE_FUNCTIONS, _SAME_MAP = 60, 10, 0.1


class Pairs(NamedTuple):
    """A map as pairs of points, and their mean cost. The first pairs are the source's samples."""

    rows: np.ndarray
    cols: np.ndarray
    cost: float


def best_pairs(source: Surface, target: Surface, initial: Pairs | None, run: Run) -> Pairs:
    """Return the best map that ``initial`` leads to, or that random starts do."""
    descriptors = _descriptors(source), _descriptors(target)
    if initial is None:
        level = _Level(source, target, descriptors, _STARTS.samples, _STARTS.sizes[0])
        maps = [level.nearest_pairs(start) for start in level.random_maps(run.random())]
    else:
        maps = [initial]
    # A given map is trusted with the eigenfunctions that the first heat has to guess.
    for heat in _HEATS if initial is None else _HEATS[1:]:
        maps = _best_distinct(maps, target, heat.maps)
        for size in heat.sizes:
            maps = run.map(_Level(source, target, descriptors, heat.samples, size).improved, maps)
            run.advance(0.2)
    return min(maps, key=lambda pairs: pairs.cost)


def weighted(functions: np.ndarray) -> np.ndarray:
    """Scale eigenfunctions to a mean squared length of 1, giving the steadier low ones more."""
    weights = 1 / np.sqrt(np.arange(functions.shape[1], dtype=np.float32) + 3)
    return functions * (weights / np.linalg.norm(weights))


class _Level:
    """Two surfaces, as seen through their first ``samples`` and ``size`` eigenfunctions."""

    def __init__(
        self,
        source: Surface,
        target: Surface,
        descriptors: tuple[np.ndarray, np.ndarray],
        samples: int,
        size: int,
    ) -> None:
        size = min(size, len(source.eigenvalues), len(target.eigenvalues))
        self.rows, self.cols = source.samples[:samples], target.samples[:samples]
        self.source_basis, self.target_basis = source.basis[:, :size], target.basis[:, :size]
        self.ours, self.theirs = source.basis[self.rows, :size], target.basis[self.cols, :size]
        self.theirs = weighted(self.theirs)
        self.planes = [_tangent_planes(surface, samples, size) for surface in (source, target)]
        self.ratios = np.log(source.eigenvalues[:size, None] / target.eigenvalues[:size])
        self.band = np.exp(-((self.ratios / _FITTED_BAND) ** 2), dtype=np.float32)
        unlike = cdist(descriptors[0][:samples], descriptors[1][:samples], "sqeuclidean")
        fixed = _DESCRIPTOR_WEIGHT * unlike + dots(self.theirs, self.theirs) + _ORIENTATION_WEIGHT
        self.fixed_costs = fixed.astype(np.float32)

    def random_maps(self, random: np.random.Generator) -> np.ndarray:
        """Return orthogonal maps that flip eigenfunctions, and mix those of like eigenvalues."""
        band = np.exp(-(((self.ratios - self.ratios.diagonal().mean()) / _START_BAND) ** 2))
        noise = random.normal(size=(_STARTS.maps, *band.shape))
        return nearest_rotations(band * noise, reflection=True).astype(np.float32)

    def improved(self, pairs: Pairs) -> Pairs:
        """Return the result of one round of ZoomOut."""
        products = self.source_basis[pairs.rows].T @ self.target_basis[pairs.cols]
        return self.nearest_pairs(self.band * products / len(pairs.rows))

    def nearest_pairs(self, functional_map: np.ndarray) -> Pairs:
        """Return each sample of either surface with its cheapest partner."""
        ours, (n, m) = weighted(self.ours @ functional_map), self.fixed_costs.shape
        cols, rows = np.empty(n, np.int32), np.empty(m, np.int32)
        cost = _pick_cheapest(
            self.fixed_costs,
            dots(ours, ours),
            ours @ self.theirs.T,
            self.planes[0] @ functional_map @ self.planes[1].T,
            cols,
            rows,
        )
        return Pairs(
            np.append(self.rows, self.rows[rows]), np.append(self.cols[cols], self.cols), cost
        )


@summing_kernel
def _pick_cheapest(
    fixed_costs: np.ndarray,
    lengths: np.ndarray,
    products: np.ndarray,
    tangent_products: np.ndarray,
    cols: np.ndarray,
    rows: np.ndarray,
) -> float:
    """Fill in each row's cheapest column and each column's cheapest row. Return the mean cost.

    The determinant of the products of two planes' tangents is 1 if the planes are the same, and -1
    if one is the other turned over.
    """
    n, m = products.shape
    costs, least, total = np.empty(m, np.float32), np.empty(m, np.float32), 0.0
    least[:] = np.inf
    for i in range(n):
        first, second = tangent_products[i], tangent_products[n + i]
        for j in range(m):
            determinant = first[j] * second[m + j] - first[m + j] * second[j]
            costs[j] = fixed_costs[i, j] + lengths[i] - np.float32(2) * products[i, j]
            costs[j] -= np.float32(_ORIENTATION_WEIGHT) * determinant
        for j in range(m):
            if costs[j] < least[j]:
                least[j], rows[j] = costs[j], i
        best, lowest = 0, costs[0]
        for j in range(m):
            if costs[j] < lowest:
                best, lowest = j, costs[j]
        cols[i] = best
        total += lowest
    for j in range(m):
        total += least[j]
    return total / (n + m)


def _tangent_planes(surface: Surface, samples: int, size: int) -> np.ndarray:
    """Return two orthonormal tangents for each sample: all the first ones, then all the second."""
    frequencies = np.sqrt(surface.eigenvalues[:size], dtype=np.float32)
    first, second = surface.gradients[:, :samples, :size] / frequencies

    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.sqrt(dots(rows, rows) + 1e-35)[:, None]

    first = unit(first)
    return np.vstack([first, unit(second - dots(first, second)[:, None] * first)])


def _descriptors(surface: Surface) -> np.ndarray:
    """Return the samples' heat kernel signatures, and their mean curvature at a few scales.

    The curvature is how far a point stands out of the smoothed surface. It changes with the pose,
    but it tells a face from the back of a head, which look alike from within the surface.
    """
    basis, decay = surface.basis[surface.samples], surface.eigenvalues[:, None] / (-4 * np.pi)
    signatures = np.log1p(basis**2 @ np.exp(decay * _HEAT_TIMES))
    coordinates = surface.basis.T @ (surface.areas[:, None] * surface.points)
    smoothed = basis @ (np.exp(decay * _CURVATURE_TIMES).T[..., None] * coordinates)
    heights = dots(surface.points[surface.samples] - smoothed, surface.normals[surface.samples]).T
    return np.hstack([_standardised(signatures), _standardised(heights)])


def _standardised(columns: np.ndarray) -> np.ndarray:
    """Return centred columns of equal spread, whose rows have a mean squared length of 1."""
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-6) / np.sqrt(columns.shape[1])


def _best_distinct(maps: list[Pairs], target: Surface, count: int) -> list[Pairs]:
    maps = sorted(maps, key=lambda pairs: pairs.cost)
    images = np.array([target.basis[pairs.cols[:_PROBES], :_PROBE_FUNCTIONS] for pairs in maps])
    kept = distinct_rows(images.reshape(len(maps), -1), _SAME_MAP, count)
    return [maps[index] for index in kept]
