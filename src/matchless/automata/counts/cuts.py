"""Laying strings out in a sparse matrix: one entry for each cut into a prefix and a suffix."""

from dataclasses import dataclass

import numpy as np

from matchless.automata.counts.substrings import Substrings
from matchless.automata.memory import reserve
from matchless.runtime.kernel import kernel
from matchless.runtime.threads import spans

_CUTS_PER_CALL = 1 << 24  # A kernel returns after about this many, so that Ctrl-C is heard.
_BYTES_PER_CUT = 48  # The edge, its value, and the copies that a decomposition makes of them.


@kernel
def _place(
    strings: np.ndarray,
    parent: np.ndarray,
    link: np.ndarray,
    length: np.ndarray,
    row_of: np.ndarray,
    col_of: np.ndarray,
    cursors: np.ndarray,
    indices: np.ndarray,
    sources: np.ndarray,
    earlier: np.ndarray,
    prefixes: np.ndarray,
) -> None:
    """Advance each row's cursor once for each of its cuts, filling whichever arrays have room."""
    for string in strings:
        n, prefix = length[string], string
        for cut in range(n, -1, -1):
            prefixes[cut] = prefix
            prefix = parent[prefix]
        suffix, previous = string, -1
        for cut in range(n + 1):
            row, col = row_of[prefixes[cut]], col_of[suffix]
            suffix = link[suffix]
            if row < 0 or col < 0:
                continue
            edge = cursors[row]
            cursors[row] = edge + 1
            if len(indices):
                indices[edge], sources[edge] = col, string
            if len(earlier):
                earlier[edge], previous = previous, edge


@dataclass(frozen=True)
class Cuts:
    """A bipartite graph of prefixes and suffixes, in CSR form.

    Attributes:
        sources: The string that each edge cuts.
        earlier: The edge that cuts the same string nearer its start, or -1; empty unless asked for.
    """

    indptr: np.ndarray
    indices: np.ndarray
    n_cols: int
    sources: np.ndarray
    earlier: np.ndarray

    @property
    def graph(self) -> tuple[np.ndarray, np.ndarray, int]:
        return self.indptr, self.indices, self.n_cols


def find_cuts(
    strings: Substrings,
    support: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
    chained: bool = False,
) -> Cuts:
    """Return the cuts of the strings in ``support`` into one of ``rows`` and one of ``cols``."""
    row_of, col_of = np.full((2, len(strings)), -1, np.int32)
    row_of[rows], col_of[cols] = np.arange(len(rows)), np.arange(len(cols))
    longest = strings.length[rows].max(initial=0) + strings.length[cols].max(initial=0)
    support = support[: np.searchsorted(strings.length[support], longest, side="right")]
    prefixes = np.empty(len(strings.levels), np.int32)
    trie = (strings.parent, strings.link, strings.length, row_of, col_of)

    def sweep(cursors: np.ndarray, edges: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        earlier = np.empty(edges if chained else 0, np.int64)
        filled = np.empty(edges, np.int32), np.empty(edges, np.int32), earlier
        for span in spans(len(support), _CUTS_PER_CALL // len(prefixes) + 1):
            _place(support[span], *trie, cursors, *filled, prefixes)
        return filled

    indptr = np.zeros(len(rows) + 1, np.int64)
    sweep(indptr[1:], 0)
    edges = int(np.cumsum(indptr, out=indptr)[-1])
    reserve(_BYTES_PER_CUT * edges, f"a Hankel matrix with {edges:,} nonzeros")
    indices, sources, earlier = sweep(indptr[:-1].copy(), edges)
    return Cuts(indptr, indices, len(cols), sources, earlier)
