"""Maximum bipartite matching, and the vertex cover that proves it, on CSR arrays.

Row ``i`` may be paired with the columns ``indices[indptr[i]:indptr[i + 1]]``. Beside the graph,
memory is a few integers for each row and column.
"""

import math

import numpy as np

from matchless.runtime.errors import InputError
from matchless.runtime.kernel import kernel

_EDGES_PER_CALL = 1 << 24
_CLOSED = -1

# How a search treats the columns that it visits.
_REOPEN = 0  # They open again after a success. After a failure no path can ever use them.
_FORWARD = 1  # They stay closed for the phase, so its paths are disjoint (Pothen and Fan).
_BACKWARD = 2  # The same, reading each row from its end.
_LAYERED = 3  # The same, along shortest paths only (Hopcroft and Karp).


@kernel
def _search(
    indptr: np.ndarray,
    indices: np.ndarray,
    roots: np.ndarray,
    mode: int,
    col_of: np.ndarray,
    row_of: np.ndarray,
    gate: np.ndarray,
    unseen: np.ndarray,
    path_rows: np.ndarray,
    path_edges: np.ndarray,
    visited: np.ndarray,
    hints: np.ndarray,
    edge_rows: np.ndarray,
) -> int:
    """Augment depth-first from each free root in turn, and return how many roots were done.

    A column may be entered while its ``gate`` is not closed, and in a layered search only at the
    depth that its gate holds. No edge of row ``i`` before ``unseen[i]`` has a free column.
    """
    step = -1 if mode == _BACKWARD else 1
    work = 0
    for done in range(len(roots)):
        if work > _EDGES_PER_CALL:
            return done
        row = roots[done]
        if col_of[row] >= 0:
            continue
        depth, n_visited, entering, found = 0, 0, True, False
        path_rows[0] = row
        while depth >= 0 and not found:
            row = path_rows[depth]
            first, end = indptr[row], indptr[row + 1]
            edge = path_edges[depth] + step
            if entering:
                work += end - first + 1
                if mode != _LAYERED:
                    edge = unseen[row]
                    while edge < end and row_of[indices[edge]] >= 0:
                        edge += 1
                    unseen[row] = edge
                    if edge < end:
                        path_edges[depth], found = edge, True
                        break
                edge = first if step > 0 else end - 1
            while first <= edge < end:
                level = gate[indices[edge]]
                if level == depth or (level != _CLOSED and mode != _LAYERED):
                    break
                edge += step
            entering = first <= edge < end
            if not entering:
                depth -= 1
                continue
            col = indices[edge]
            gate[col], visited[n_visited], path_edges[depth] = _CLOSED, col, edge
            n_visited += 1
            found = row_of[col] < 0
            if not found:
                depth += 1
                path_rows[depth] = row_of[col]
        if not found:
            continue
        for k in range(depth + 1):
            row, col = path_rows[k], indices[path_edges[k]]
            col_of[row], row_of[col] = col, row
        if mode == _REOPEN:
            for k in range(n_visited):
                gate[visited[k]] = 0
        for k in range(depth + 1 if len(hints) else 0):
            edge = hints[path_edges[k]]
            while edge >= 0:
                row, col = edge_rows[edge], indices[edge]
                if col_of[row] < 0 and row_of[col] < 0:
                    col_of[row], row_of[col] = col, row
                edge = hints[edge]
    return len(roots)


@kernel
def _spread(
    indptr: np.ndarray,
    indices: np.ndarray,
    col_of: np.ndarray,
    row_of: np.ndarray,
    levels: np.ndarray,
    queue: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Carry on a breadth-first search of alternating paths; ``ends`` bounds the waiting rows."""
    head, tail, work = ends[0], ends[1], 0
    while head < tail and work <= _EDGES_PER_CALL:
        row = queue[head]
        head += 1
        level = levels[col_of[row]] + 1 if col_of[row] >= 0 else 0
        work += indptr[row + 1] - indptr[row] + 1
        for edge in range(indptr[row], indptr[row + 1]):
            col = indices[edge]
            if levels[col] == _CLOSED:
                levels[col] = level
                if row_of[col] >= 0:
                    queue[tail] = row_of[col]
                    tail += 1
    ends[0], ends[1] = head, tail


class _Graph:
    """A checked graph, with a matching that only grows."""

    def __init__(self, indptr: np.ndarray, indices: np.ndarray, n_cols: int) -> None:
        indptr, indices = np.ascontiguousarray(indptr, np.int64), np.asarray(indices)
        if not len(indptr) or indptr[0] or indptr[-1] > len(indices) or (np.diff(indptr) < 0).any():
            raise InputError("indptr must rise from 0 to at most the length of indices.")
        n_rows, indices = len(indptr) - 1, indices[: indptr[-1]]
        if max(n_rows, n_cols) >= 2**31:
            raise InputError(f"a graph of {n_rows} x {n_cols} is past the limit of 2**31 a side.")
        if len(indices) and not 0 <= indices.min() <= indices.max() < n_cols:
            raise InputError(f"indices must lie between 0 and {n_cols - 1}.")
        self.indptr, self.indices = indptr, np.ascontiguousarray(indices, np.int32)
        self.col_of = np.full(n_rows, -1, np.int32)
        self.row_of = np.full(n_cols, -1, np.int32)
        self.unseen = indptr[:-1].copy()

    def free_rows(self) -> np.ndarray:
        return np.flatnonzero(self.col_of < 0)

    def gates(self, value: int) -> np.ndarray:
        return np.full(len(self.row_of), value, np.int32)

    def augment(
        self, roots: np.ndarray, mode: int, gate: np.ndarray, hints: np.ndarray | None = None
    ) -> bool:
        """Search once from each of the free ``roots``; return whether the matching grew."""
        if hints is None:
            hints = edge_rows = np.zeros(0, np.int64)
        else:
            edge_rows = np.repeat(np.arange(len(self.col_of)), np.diff(self.indptr))
        longest = min(len(self.col_of), len(self.row_of)) + 1
        scratch = [np.empty(longest, np.int64) for _ in range(3)]
        state = (self.col_of, self.row_of, gate, self.unseen, *scratch, hints, edge_rows)
        done = 0
        while done < len(roots):
            done += _search(self.indptr, self.indices, roots[done:], mode, *state)
        return bool((self.col_of[roots] >= 0).any())

    def levels(self) -> np.ndarray:
        """Return the pairs that a path from a free row crosses to reach each column, or -1."""
        free, levels = self.free_rows(), self.gates(_CLOSED)
        queue = np.empty(len(self.col_of), np.int64)
        queue[: len(free)] = free
        ends = np.array([0, len(free)])
        while ends[0] < ends[1]:
            _spread(self.indptr, self.indices, self.col_of, self.row_of, levels, queue, ends)
        return levels

    def maximize(self, free_phases: int) -> None:
        """Run phases of unrestricted paths, which are usually quickest, then of shortest ones."""
        self.augment(self.free_rows(), _FORWARD, self.gates(_CLOSED))  # Greedy: no column opens.
        for phase in range(free_phases):
            mode = _BACKWARD if phase % 2 else _FORWARD
            if self.row_of.min(initial=0) >= 0:
                return
            if not self.augment(self.free_rows(), mode, self.gates(0)):
                return
        while self.augment(self.free_rows(), _LAYERED, self.levels()):
            pass


def maximum_matching(indptr: np.ndarray, indices: np.ndarray, n_cols: int) -> np.ndarray:
    """Return the column of each row in a matching with as many pairs as possible, or -1.

    The time is O(edges × √rows) at worst.

    >>> maximum_matching(np.array([0, 2, 3, 4]), np.array([0, 1, 0, 0]), n_cols=2).tolist()
    [1, 0, -1]
    """
    graph = _Graph(indptr, indices, n_cols)
    graph.maximize(free_phases=math.isqrt(min(len(graph.col_of), n_cols)))
    return graph.col_of.astype(np.int64)


def ordered_matching(
    indptr: np.ndarray,
    indices: np.ndarray,
    n_cols: int,
    order: np.ndarray,
    hints: np.ndarray | None = None,
) -> np.ndarray:
    """Return a maximum matching of the rows in ``order``, augmenting from each in turn.

    A row is left out only if it cannot be matched along with the matched rows before it. So with
    rows in order of falling weight, the matched ones have the largest possible total weight. The
    time is O(edges × pairs) at worst.

    Args:
        indptr, indices, n_cols: The graph.
        order: The rows to match, the most wanted first.
        hints: For each edge, the position in ``indices`` of another one, or -1, without cycles.
            When an edge joins the matching, so does each edge down its chain of hints whose ends
            are both free. Those rows jump the queue.

    >>> ordered_matching(np.array([0, 2, 3, 4]), np.array([0, 1, 0, 0]), 2, [2, 1, 0]).tolist()
    [1, -1, 0]
    """
    graph = _Graph(indptr, indices, n_cols)
    order = np.ascontiguousarray(order, np.int64)
    if len(order) and not 0 <= order.min() <= order.max() < len(graph.col_of):
        raise InputError(f"order must list rows between 0 and {len(graph.col_of) - 1}.")
    if hints is not None:
        hints = np.ascontiguousarray(hints, np.int64)
        if len(hints) != len(graph.indices) or hints.max(initial=-1) >= len(hints):
            raise InputError("hints must hold the position of an edge, or -1, for each edge.")
    graph.augment(order, _REOPEN, graph.gates(0), hints)
    return graph.col_of.astype(np.int64)


def vertex_cover(
    indptr: np.ndarray, indices: np.ndarray, n_cols: int, matching: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of rows and of columns that touch every edge, one end of each pair (König).

    The rows outside the cover are those that some maximum matching leaves out. All their edges go
    to the cover's columns, which are fewer by the number of unmatched rows: this is the proof that
    they cannot all be matched.

    Args:
        indptr, indices, n_cols: The graph.
        matching: The column of each row, or -1, in a maximum matching.

    >>> vertex_cover(np.array([0, 2, 3, 4]), np.array([0, 1, 0, 0]), 2, np.array([1, 0, -1]))
    (array([ True, False, False]), array([ True, False]))
    """
    graph = _Graph(indptr, indices, n_cols)
    graph.col_of[:] = matching
    matched = np.flatnonzero(graph.col_of >= 0)
    graph.row_of[graph.col_of[matched]] = matched
    cols = graph.levels() != _CLOSED
    if (graph.row_of[cols] < 0).any():
        raise InputError("matching is not maximum: one more pair can be made.")
    rows = graph.col_of >= 0
    rows[graph.row_of[cols]] = False
    return rows, cols
