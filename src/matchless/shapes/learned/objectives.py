"""The two training losses of the shape network. Shapes next to each other in a batch are pairs."""

from typing import Literal, get_args

import torch
from torch import Tensor
from torch.nn.functional import normalize

from matchless.permutation import LowRankPermutation

Form = Literal["streamed", "stochastic", "full", "unnormalized"]
FORMS = get_args(Form)

_RIDGE = 1e-8  # Of the Gram matrix's mean diagonal: too small to bias a basis of full rank.
_SCALE = 40.0  # The paper's multiplier of cosines in the softmax.
_SHARPNESS = 20.0  # Its multiplier of distances in the full form.
_AGREEING_POINTS = 512  # The descriptors' own loss takes n² time, so it sees only this many.
_PAPER_POINTS = 1000  # The loss is scaled to clouds of the paper's size.


def least_squares(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a⁺ b``, in float64 and with a small ridge, so that a flat basis does no harm."""
    wide = a.double()
    gram = wide.mT @ wide
    size = gram.detach().diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
    ridge = (_RIDGE * size + 1e-30) * torch.eye(a.shape[-1], dtype=gram.dtype, device=a.device)
    return torch.linalg.solve(gram + ridge, wide.mT @ b.double()).to(a.dtype)


def estimated_map(first: Tensor, second: Tensor) -> Tensor:
    """Return the ``C`` with ``first ≈ C @ second``, for descriptors written in their own bases.

    That is ``first @ second⁺``, but the identity in any direction that the descriptors miss.
    """
    identity = torch.eye(first.shape[-2], dtype=first.dtype, device=first.device)
    return identity + least_squares(second.mT, (first - second).mT).mT


def basis_loss(basis: Tensor, points: Tensor, form: Form, k: int, seed: int) -> Tensor:
    """Return how far the soft permutations between bases move points from where they belong.

    Args:
        basis: Shape ``(batch, n, rank)``. Point ``i`` is the same place on every shape.
        points: Shape ``(batch, n, 3)``.
        form: How the permutation is computed; see ``ShapeNetwork.fit``.
        k: The wrong columns that each row sees in the stochastic form.
        seed: Of their draw.
    """
    v, w, x = basis[:-1] @ least_squares(basis[:-1], basis[1:]), basis[1:], points[1:]
    n = x.shape[1]
    if form == "unnormalized":
        moved = (-_distances(v, w)).softmax(-2) @ x
    elif form == "full":
        moved = (-_SHARPNESS * _distances(normalize(v, dim=-1), normalize(w, dim=-1))).softmax(
            -1
        ) @ x
    else:
        p = LowRankPermutation.from_factors(v, w, form="softmax", scale=_SCALE, seed=seed)
        moved = (p if form == "streamed" else p.sample(torch.arange(n), min(k, n - 1))) @ x
    return _PAPER_POINTS / n * (moved - x).square().sum()


def descriptor_loss(basis: Tensor, descriptors: Tensor, agreement: float) -> Tensor:
    """Return how far the maps that descriptors give are from the true maps between the bases.

    With few steps, that loss alone settles on the identity map for every pair. So ``agreement``
    weighs in a second one: each point should pick out its partner by its descriptors.
    """
    coefficients = least_squares(basis, descriptors)
    estimate = estimated_map(coefficients[:-1], coefficients[1:])
    loss = (estimate - least_squares(basis[:-1], basis[1:])).square().mean()
    some = descriptors[:, :_AGREEING_POINTS]  # They come in random order.
    p = LowRankPermutation.from_factors(some[:-1], some[1:], form="softmax", scale=_SHARPNESS)
    return loss - agreement * p.log_likelihood(torch.arange(some.shape[1])).mean()


def _distances(v: Tensor, w: Tensor) -> Tensor:
    # Its gradient at distance zero is zero, where a square root's would be infinite.
    return torch.cdist(v, w, compute_mode="use_mm_for_euclid_dist")
