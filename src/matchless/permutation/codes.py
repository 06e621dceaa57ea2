"""Spherical codes: many unit vectors, no two of them close.

The three kissing codes are turned so that every coordinate is a multiple of 1/8. Their lengths and
cosines are then exact in floating point, and a cosine of 1/2 never rounds to above the threshold.
The constructions are those of Conway and Sloane, "Sphere Packings, Lattices and Groups".
"""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from matchless.permutation.ranks import (
    KISSING_NUMBERS,
    REED_MULLER_RANK,
    REED_MULLER_SIZE,
    ROUNDING,
)
from matchless.runtime.errors import InputError, Option

# Without a rank from the caller, no wider code is chosen: it would save little over the matrix.
_LARGEST_CHOSEN_RANK = 1024

_Code = tuple[int, float, Callable[[], np.ndarray]]  # Rank, largest cosine, and how to build it.


def spherical_code(n: int, threshold: float = 0.5, rank: int | None = None) -> np.ndarray:
    """Return ``n`` unit rows, no two with a cosine above ``threshold``.

    Without a ``rank``, that is a kissing code wherever the threshold allows one.

    >>> code = spherical_code(240)
    >>> code.shape, float(np.sort(code @ code.T)[:, -2].max())
    ((240, 8), 0.5)
    """
    codes = list(_codes(n, rank))
    for width, cosine, build in codes:
        if cosine <= threshold + ROUNDING:
            rows = build()
            return rows if rank in (None, width) else np.pad(rows, ((0, 0), (0, rank - width)))
    remedy = "raise the rank"
    if codes:
        remedy += f", or the threshold to {min(cosine for _, cosine, _ in codes)!r}"
    raise InputError(
        "{option} {rank} is too small to encode {n:,} rows exactly at threshold {threshold:g}: "
        "{remedy}.",
        option=Option("rank"),
        rank=rank or f"up to {_LARGEST_CHOSEN_RANK:,}",
        n=n,
        threshold=threshold,
        remedy=remedy,
    )


def _codes(n: int, rank: int | None) -> Iterator[_Code]:
    """Yield the codes of ``n`` rows that fit in ``rank``, in order of preference."""
    most = rank or _LARGEST_CHOSEN_RANK
    for width, size, build in (
        (8, KISSING_NUMBERS[7], _e8_roots),
        (24, KISSING_NUMBERS[23], _leech_vectors),
        (REED_MULLER_RANK, REED_MULLER_SIZE, _reed_muller_words),
    ):
        if width <= most and n <= size:
            yield width, 0.5, lambda build=build: build(n)  # type: ignore[misc]
    if (axes := math.ceil(n / 2)) <= most:
        yield axes, 0.0 if n > 2 else -1.0, lambda: np.kron(np.eye(axes), [[1], [-1]])[:n]
    if (roots := math.ceil((1 + math.sqrt(1 + 2 * n)) / 2)) <= most and rank is not None:
        yield roots, 0.5, lambda: _pairs_of_axes(roots)[:n] / math.sqrt(2)
    if circles := min(most // 2, n.bit_length()):
        points = math.ceil(n ** (1 / circles) - 1e-9)
        cosine = 1 - (1 - math.cos(2 * math.pi / points)) / circles
        yield 2 * circles, cosine, lambda: _torus(n, circles, points)


def _span(generators: np.ndarray, count: int) -> np.ndarray:
    """Return the first ``count`` sums modulo 2 of the rows of ``generators``."""
    words = np.zeros((1, generators.shape[1]), dtype=np.int8)
    for generator in generators.astype(np.int8):
        words = np.concatenate([words, words[: count - len(words)] ^ generator])
    return words


def _signed(supports: np.ndarray, even: bool = False) -> np.ndarray:
    """Return rows of 0 and 1 with every choice of signs, or every even number of minus signs."""
    signs = np.array(list(itertools.product((1, -1), repeat=int(supports[0].sum()))), np.int8)
    signs = signs[signs.prod(1) == 1] if even else signs
    rows = np.repeat(supports.astype(np.int8), len(signs), axis=0)
    rows[rows == 1] = np.tile(signs.ravel(), len(supports))
    return rows


def _pairs_of_axes(rank: int) -> np.ndarray:
    axes, (first, second) = np.eye(rank, dtype=np.int8), np.triu_indices(rank, 1)
    return _signed(axes[first] + axes[second])


def _monomials(variables: int, degree: int) -> np.ndarray:
    """Return the generators of a Reed-Muller code: truth tables of products of bits."""
    bits = np.array(list(itertools.product((0, 1), repeat=variables))).T
    choices = (itertools.combinations(range(variables), k) for k in range(degree + 1))
    return np.array([bits[list(chosen)].prod(0) for chosen in itertools.chain(*choices)])


def _e8_roots(n: int) -> np.ndarray:
    hamming = _span(_monomials(3, 1), 16)
    halves = _signed(hamming[hamming.sum(1) == 4]) / 2
    return np.concatenate([_signed(np.eye(8)), halves])[:n].astype(np.float32)


def _leech_vectors(n: int) -> np.ndarray:
    # The Golay code: shifts of 1 + x² + x⁴ + x⁵ + x⁶ + x¹⁰ + x¹¹, with a parity bit.
    polynomial = np.isin(np.arange(23), (0, 2, 4, 5, 6, 10, 11))
    golay = _span(np.array([[*np.roll(polynomial, shift), 1] for shift in range(12)]), 4096)
    odd = (1 - 4 * np.eye(24, dtype=np.int8))[:, None] * (1 - 2 * golay)
    octads = _signed(golay[golay.sum(1) == 8], even=True)
    rows = np.concatenate([4 * _pairs_of_axes(24), 2 * octads, odd.reshape(-1, 24)])[:n]
    # The rows are √32 long. Sums and differences of pairs of coordinates make that 8.
    left, right = rows[:, :12], rows[:, 12:]
    return np.hstack([left + right, left - right]).astype(np.float32) / 8


def _reed_muller_words(n: int) -> np.ndarray:
    # Two words of the second-order code differ in at least 16 of their 64 bits.
    return np.array([1 / 8, -1 / 8], dtype=np.float32)[_span(_monomials(6, 2), n)]


def _torus(n: int, circles: int, points: int) -> np.ndarray:
    """Write each row's number in base ``points``, and each digit as an angle on its own circle."""
    digits = np.arange(n)[:, None] // points ** np.arange(circles) % points
    angles = 2 * np.pi / points * digits
    return np.hstack([np.cos(angles), np.sin(angles)]) / math.sqrt(circles)
