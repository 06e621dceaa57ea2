"""A Kronecker approximation of the Gauss-Newton matrix, one block of parameters at a time."""

import torch
from torch import Tensor

from matchless.runtime.threads import spans
from matchless.similarity.objective.all_pairs import Point
from matchless.similarity.objective.shards import Embedding
from matchless.similarity.placement import CACHED_ROWS, gramian
from matchless.similarity.towers.base import Blocks, Factors

# Where the factors see little curvature they are least to be trusted. Counting λ three times there
# keeps the first steps of an MLP from overshooting, and changes nothing about the system solved.
_DAMPING = 3


class Kronecker:
    """The inverse of ``first ⊗ second + 3λ`` on each block, built at one point.

    Row i's own Gauss-Newton matrix is ω aᵢ QᵀBQ + Σⱼ (ℓ''ᵢⱼ − wᵢⱼ) qⱼqⱼᵀ. It is taken to be its
    trace, the row's importance, times one output factor that all rows share. The tower carries
    both down through its layers.

    ``floor`` times a dense factor's largest eigenvalue is added to each of its eigenvalues.
    """

    def __init__(self, point: Point, floor: float = 0.0) -> None:
        self._floor = floor
        self._objective = objective = point.objective
        left, right = point.left, point.right
        # For each entity, two sums over its pairs: of excess · ‖partner‖², and of excess.
        by_row = objective.pattern.times(point.excess, _squares_and_ones(point.all_right))
        by_col = point.to_columns(point.excess, _squares_and_ones(left.vectors))
        factors: dict[str, tuple[Tensor, Tensor]] = {}
        for name, first, second in (
            *self._factors(left, by_row[:, 0], right, by_col[:, 1:]),
            *self._factors(right, by_col[:, 0], left, by_row[:, 1:]),
        ):
            factors[name] = (
                _merge(factors[name], first, second) if name in factors else (first, second)
            )
        self._spectra = {name: tuple(map(self._spectrum, pair)) for name, pair in factors.items()}

    def _factors(self, side: Embedding, norms: Tensor, other: Embedding, excess: Tensor) -> Factors:
        omega, placement = self._objective.omega, self._objective.placement
        weights = side.shard.weights[:, 0]
        everywhere = omega * float(other.gramian.trace()) * weights[side.shard.own]
        importance = (everywhere + norms).clamp_(min=0)
        output = torch.zeros_like(other.gramian, device=placement.store)
        for rows in other.shard.chunks:
            output += gramian(other.vectors[rows] * excess[rows], other.vectors[rows])
        output = placement.total(output).to(placement.device)
        output += omega * float(weights.sum()) * other.gramian
        output = (output / output.trace().clamp(min=1e-300)).to(placement.dtype)
        sums: Blocks = {}
        for rows, run in side.passes():
            run.measure(importance[rows].to(placement.device), output, sums)
        sums = {name: placement.total(part) for name, part in sums.items()}
        return side.shard.network.factors(side.weights, sums, output)

    def _spectrum(self, factor: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return eigenvalues and eigenvectors; a diagonal has no need of the latter."""
        placement = self._objective.placement
        if factor.ndim == 1:
            return placement.tensor(factor), None
        # Small matrices decompose faster on the host, and in float64 always converge.
        values, vectors = torch.linalg.eigh(factor.to("cpu", torch.float64))
        values = values.clamp_(min=0) + self._floor * values[-1]
        return placement.tensor(values), placement.tensor(vectors)

    def __call__(self, residual: Tensor) -> Tensor:
        objective = self._objective
        result = objective.placement.zeros(len(residual))
        given, solved = objective.layout.split(residual), objective.layout.split(result)
        damping = objective.placement.tensor(_DAMPING * objective.regularization)
        for name, ((first, rows_basis), (second, cols_basis)) in self._spectra.items():
            block, out = (each[name].view(len(first), -1) for each in (given, solved))
            # A long table is done in pieces that stay in the cache.
            piecemeal = rows_basis is None and block.is_cpu
            for rows in spans(len(first), CACHED_ROWS if piecemeal else len(first)):
                x = block[rows] if rows_basis is None else rows_basis.T @ block
                x = x if cols_basis is None else x @ cols_basis
                x = x / torch.addr(damping, first[rows], second)
                x = x if cols_basis is None else x @ cols_basis.T
                out[rows] = x if rows_basis is None else rows_basis @ x
        return result


def _squares_and_ones(vectors: Tensor) -> Tensor:
    squares = torch.linalg.vector_norm(vectors, dim=1).square_()
    return torch.stack([squares, torch.ones_like(squares)], dim=1)


def _merge(earlier: tuple[Tensor, Tensor], first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return one pair of factors for a block that both towers use, with the trace of the sum."""
    sizes = [(f.sum() if f.ndim == 1 else f.trace()).item() for f in (earlier[0], first)]
    mixed = (sizes[0] * earlier[1] + sizes[1] * second) / max(sum(sizes), 1e-30)
    return earlier[0] + first, mixed
