"""Choosing the rows and columns of a Hankel matrix to learn from."""

from typing import NamedTuple

import numpy as np

from matchless.assignment.presolve.maximum_matching import ordered_matching
from matchless.automata.counts.hankel import Hankel
from matchless.runtime.checks import one_of, whole_number
from matchless.runtime.errors import InputError

MATCHINGS = ("matching", "shifted-matching", "frequency-first")
SIZED = ("most-frequent", "highest-norm", "random-cuts")
BASES = (*MATCHINGS, *SIZED, "length", "full")


class Basis(NamedTuple):
    """Rows and columns of a Hankel matrix, as numbers that ``Hankel.spell`` turns into strings.

    Attributes:
        prefixes: The string of each row.
        suffixes: The string of each column.
    """

    prefixes: np.ndarray
    suffixes: np.ndarray


def check_basis(method: str, size: int | None) -> int | None:
    """Return ``size`` as a plain integer, if ``method`` exists and the two go together."""
    one_of(method, "basis", BASES)
    if size is None:
        if method == "length":
            raise InputError("the length basis needs a size: the length of its longest strings.")
        return None
    if method not in (*SIZED, "length"):
        raise InputError(f"the {method} basis finds its own size; leave the size out.")
    return whole_number(size, "the basis size", least=1)


def select_basis(
    hankel: Hankel,
    method: str = "frequency-first",
    size: int | None = None,
    *,
    longest: int | None = None,
    seed: int = 0,
) -> Basis:
    """Return a basis of ``hankel``.

    Args:
        hankel: The matrix to choose from.
        method: ``"matching"`` is a maximum matching, grown from the longest prefixes as in the
            paper, and ``"shifted-matching"`` adds the paper's shifted pairs. ``"frequency-first"``
            is the maximum matching whose strings are the most frequent. ``"most-frequent"``,
            ``"highest-norm"`` and ``"random-cuts"`` take ``size`` strings on each side: the most
            frequent, those of the largest rows and columns, or halves of strings that are drawn by
            frequency. ``"length"`` takes all strings of at most ``size`` symbols, and ``"full"``
            takes everything.
        size: The number of strings on each side, by default the structural rank. For ``"length"``
            it is the greatest length, and must be given.
        longest: Only strings of at most this many symbols are chosen.
        seed: The seed of the random cuts.

    Example:
        >>> hankel = Hankel.from_table({"ab": 2, "b": 1})
        >>> [hankel.spell(side) for side in select_basis(hankel)]
        [['', 'a', 'ab'], ['', 'b', 'ab']]
    """
    size = check_basis(method, size)
    if method == "length" and size is not None:
        longest = size if longest is None else min(size, longest)
    rows, cols = hankel.prefixes, hankel.suffixes
    if longest is not None:
        rows, cols = (side[hankel.strings.length[side] <= longest] for side in (rows, cols))
    if method in MATCHINGS:
        return _matched(hankel, rows, cols, method)
    if method not in SIZED:
        return Basis(rows, cols)
    size = size or hankel.structural_rank
    if method == "most-frequent":
        merits = hankel.prefix_frequencies[rows], hankel.suffix_frequencies[cols]
    elif method == "highest-norm":
        squares = hankel.block(rows, cols).power(2)
        merits = squares.sum(axis=1), squares.sum(axis=0)
    else:
        merits = _draw_cuts(hankel, rows, cols, np.random.default_rng(seed))
    best_rows, best_cols = (np.sort(_falling(merit)[:size]) for merit in merits)
    return Basis(rows[best_rows], cols[best_cols])


def _falling(merit: np.ndarray) -> np.ndarray:
    """Order by falling merit. Ties go to the lower number, so to the shorter string."""
    return np.argsort(-merit, kind="stable")


def _matched(hankel: Hankel, rows: np.ndarray, cols: np.ndarray, method: str) -> Basis:
    if method != "frequency-first":
        shifted = method == "shifted-matching"
        cuts = hankel.cuts(rows, cols, chained=shifted)
        longest_first = np.arange(len(rows))[::-1]
        col_of = ordered_matching(*cuts.graph, longest_first, cuts.earlier if shifted else None)
        return Basis(rows[col_of >= 0], cols[np.sort(col_of[col_of >= 0])])
    # Each side is chosen on its own. By the Mendelsohn-Dulmage theorem, one maximum matching
    # still covers both choices.
    block = hankel.block(rows, cols)
    sides = []
    for strings, graph, frequencies in (
        (rows, block, hankel.prefix_frequencies),
        (cols, block.T.tocsr(), hankel.suffix_frequencies),
    ):
        order = _falling(frequencies[strings])
        partners = ordered_matching(graph.indptr, graph.indices, graph.shape[1], order)
        sides.append(strings[partners >= 0])
    return Basis(*sides)


def _draw_cuts(
    hankel: Hankel, rows: np.ndarray, cols: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return minus the time at which endless random draws first meet each prefix and suffix.

    Each cut is drawn as a Poisson process, so its first arrival can be sampled directly.
    """
    cuts = hankel.cuts(rows, cols)
    rates = (np.abs(hankel.values) / (hankel.strings.length + 1))[cuts.sources]
    arrivals = rng.exponential(size=len(rates)) / rates
    row_times, col_times = np.full(len(rows), np.inf), np.full(len(cols), np.inf)
    np.minimum.at(row_times, np.repeat(np.arange(len(rows)), np.diff(cuts.indptr)), arrivals)
    np.minimum.at(col_times, cuts.indices, arrivals)
    return -row_times, -col_times
