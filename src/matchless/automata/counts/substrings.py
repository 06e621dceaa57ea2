"""The distinct substrings of a corpus, found in one pass.

A trie with suffix links is grown along the text. Each position costs one look-up, for the longest
substring that ends there; shorter ones are visited only when that one is new.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from matchless.automata.counts.alphabet import Corpus
from matchless.automata.memory import reserve
from matchless.runtime.kernel import kernel
from matchless.runtime.threads import spans

_PER_CALL = 1 << 21  # A kernel returns after this many positions, so that Ctrl-C is heard.
_PARENT, _LAST, _LINK, _LENGTH = range(4)


@kernel
def _slot(table: np.ndarray, nodes: np.ndarray, parent: int, code: int) -> int:
    """Return the place in ``table`` that holds this child of ``parent``, or 0 if it is new."""
    mask = len(table) - 1
    slot = ((parent * 0x1E3779B97F4A7C15 + code * 0x42B2AE3D27D4EB4F) >> 31) & mask
    while True:
        node = table[slot]
        if node == 0 or (nodes[node, _PARENT] == parent and nodes[node, _LAST] == code):
            return slot
        slot = (slot + 1) & mask


@kernel
def _rehash(table: np.ndarray, nodes: np.ndarray, start: int, stop: int) -> None:
    for node in range(start, stop):
        table[_slot(table, nodes, nodes[node, _PARENT], nodes[node, _LAST])] = node


@kernel
def _grow(
    codes: np.ndarray,
    first: np.ndarray,
    max_length: int,
    table: np.ndarray,
    nodes: np.ndarray,
    ends: np.ndarray,
    start: int,
    size: int,
) -> int:
    """Fill ``ends`` from ``start`` until ``nodes`` may be full, and return where it stopped."""
    stop = min(len(codes), start + _PER_CALL)
    node = ends[start - 1] if start else 0
    for position in range(start, stop):
        if size + max_length > len(nodes):
            return position
        context = nodes[node, _LINK] if nodes[node, _LENGTH] == max_length else node
        if first[position]:
            context = 0
        code, longer = codes[position], 0
        while True:
            slot = _slot(table, nodes, context, code)
            child = table[slot]
            known = child != 0
            if not known:
                child = table[slot] = size
                size += 1
                nodes[child, _PARENT], nodes[child, _LAST] = context, code
                nodes[child, _LENGTH] = nodes[context, _LENGTH] + 1
            if longer:
                nodes[longer, _LINK] = child
            else:
                node = child
            if known or context == 0:
                break
            context, longer = nodes[context, _LINK], child
        ends[position] = node
    return stop


@dataclass(frozen=True)
class Substrings:
    """Strings numbered by length and then alphabetically; number 0 is the empty string.

    Attributes:
        parent: Each string without its last symbol.
        link: Each string without its first symbol.
        last: The code of each string's last symbol.
        length: Each string's length.
    """

    parent: np.ndarray
    link: np.ndarray
    last: np.ndarray
    length: np.ndarray

    def __len__(self) -> int:
        return len(self.parent)

    @cached_property
    def levels(self) -> list[slice]:
        """The strings of length 0, 1, 2 and so on."""
        bounds = np.searchsorted(self.length, np.arange(self.length[-1] + 2, dtype=np.int32))
        return [slice(int(bounds[i]), int(bounds[i + 1])) for i in range(len(bounds) - 1)]

    def children(self, strings: slice) -> slice:
        """Return the strings that are one of ``strings`` and one more symbol."""
        bounds = np.searchsorted(self.parent[1:], np.array([strings.start, strings.stop], np.int32))
        return slice(int(bounds[0]) + 1, int(bounds[1]) + 1)

    def sum_along(self, shorter: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Add each string's value to all its prefixes (``parent``) or suffixes (``link``)."""
        totals = values.astype(np.float64)
        for level in reversed(self.levels[1:]):
            totals[: level.start] += np.bincount(shorter[level], totals[level], level.start)
        return totals

    def spell(self, string: int) -> list[int]:
        """Return the codes of one string."""
        codes = []
        while string:
            codes.append(int(self.last[string]))
            string = self.parent[string]
        return codes[::-1]


def find_substrings(corpus: Corpus, max_length: int) -> tuple[Substrings, np.ndarray]:
    """Return the substrings up to ``max_length``, and the longest one ending at each position."""
    ends = np.zeros(len(corpus.codes), np.int32)
    nodes, table = np.zeros((1, 4), np.int32), np.zeros(0, np.int32)
    max_length = min(max_length, int(corpus.lengths.max(initial=0)))
    position, size = 0, 1
    while max_length and position < len(ends):
        if size + max_length > len(nodes):
            capacity = 1 << max(4 * len(nodes) - 1, len(ends) // 8, 2 * max_length).bit_length()
            task = f"counting more than {size:,} distinct substrings"
            reserve(np.inf if capacity > 2**30 else 24 * capacity, task)
            nodes, old = np.zeros((capacity, 4), np.int32), nodes
            nodes[:size] = old[:size]
            table = np.zeros(2 * capacity, np.int32)
            for span in spans(size, _PER_CALL):
                _rehash(table, nodes, max(span.start, 1), span.stop)
        start = position
        position = _grow(corpus.codes, corpus.first, max_length, table, nodes, ends, start, size)
        # The newest node is one of the last chain made, whose head is the greatest end.
        size = max(size, int(ends[start:position].max()) + 1)
        while size < len(nodes) and nodes[size, _LENGTH]:
            size += 1
    return _renumber(nodes[:size], ends)


def _renumber(nodes: np.ndarray, ends: np.ndarray) -> tuple[Substrings, np.ndarray]:
    parent, last, link, length = np.ascontiguousarray(nodes.T)
    order = np.argsort(length.astype(np.min_scalar_type(length.max())), kind="stable")
    number = np.zeros(len(order), np.int32)
    bounds = np.cumsum(np.bincount(length))
    for start, stop in pairwise(bounds):
        level = order[start:stop]
        level[:] = level[np.argsort(number[parent[level]].astype(np.int64) << 32 | last[level])]
        number[level] = np.arange(start, stop)
    strings = Substrings(number[parent[order]], number[link[order]], last[order], length[order])
    return strings, number[ends]
