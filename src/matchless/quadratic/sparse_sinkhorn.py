"""Sinkhorn scaling of an n × n matrix of which only each row's best entries are kept.

One scan computes the softmax of every row. The entries that it does not keep are lumped into one
matrix of rank one with the same row and column sums, so that a kept entry is no surer than it would
be in the whole matrix.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from matchless.runtime.kernel import bare_kernel, signed, step, unsigned
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

# These were set on the graphs benchmark.
_CANDIDATES = 48  # A row keeps this many entries. Fewer lose track of large cliques.
_LEAST_PROBABILITY = 1e-3  # The result has no entry below this.
_LEAST_CANDIDATE = _LEAST_PROBABILITY / 10  # The scaling may yet lift such an entry.
_NEGLIGIBLE_LOGIT = 12.0  # An entry this far below its row's best adds nothing to any sum.
_SINKHORN_ROUNDS = 20  # The prices carry over to the next call, so one need not converge.
# A task returns n sums, so only so many tasks are in flight at once.
_ROWS_PER_TASK, _TASKS_PER_WAVE = 256, 16


class Rows(NamedTuple):
    """A CSR matrix, as kernels take it."""

    starts: np.ndarray
    cols: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        """Return the arrays of ``matrix``."""
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)


def pruned(plan: sparse.csr_array) -> sparse.csr_array:
    """Drop the entries of ``plan`` that are too small to matter, in place, and return it."""
    plan.data[plan.data < _LEAST_PROBABILITY] = 0
    plan.eliminate_zeros()
    return plan


class _Scan(NamedTuple):
    """The arguments of ``sinkhorn``, and the arrays that a scan fills."""

    links: Rows
    messages: Rows
    traits: np.ndarray
    prices: np.ndarray
    base_weights: np.ndarray  # exp(-prices): the weight of a pair without any evidence.
    free: np.ndarray
    cols: np.ndarray  # Receives each row's best columns.
    kept: np.ndarray  # Receives their probabilities, beyond those of their base weights.


def sinkhorn(
    links: sparse.csr_array,
    messages: sparse.csr_array,
    traits: np.ndarray,
    prices: np.ndarray,
    free: np.ndarray,
    run: Run,
) -> sparse.csr_array | None:
    """Return Sinkhorn's scaling of ``exp(logits)``, or ``None`` if time runs out.

    Args:
        links: Float32. The logits are ``links @ messages``, whose entries are not negative.
        messages: Float32.
        traits: Shape ``(2, n)``: a number for each row and for each column. The square of their
            difference is taken from a logit, as far as that stays positive.
        prices: Minus the logarithms of the columns' scales, which are updated in place. A column
            that is closed has an infinite price.
        free: Which rows take part.
        run: Gives the threads and the deadline.
    """
    n = len(prices)
    prices -= prices.min()
    cols, kept = np.zeros((n, _CANDIDATES), np.int32), np.zeros((n, _CANDIDATES))
    scan = _Scan(
        Rows.of(links), Rows.of(messages), traits, prices, np.exp(-prices), free, cols, kept
    )

    def column_sums_left_out(rows: slice) -> np.ndarray:
        left_out = np.zeros(n)
        if run.seconds_left() > 0:
            scratch = np.zeros(n, np.float32), np.empty(n + 1, np.uint32)
            _scan_rows(scan, rows.start, rows.stop, left_out, *scratch)
        return left_out

    tasks, by_col = spans(n, _ROWS_PER_TASK), np.full(n, np.exp(-_NEGLIGIBLE_LOGIT))
    for wave in spans(len(tasks), _TASKS_PER_WAVE):
        by_col += sum(run.map(column_sums_left_out, tasks[wave]))
        if run.seconds_left() <= 0:
            return None
    # What is not kept becomes the outer product of by_row and by_col, which has the same sums.
    by_row = np.maximum(free - kept.sum(1), np.exp(-_NEGLIGIBLE_LOGIT)) / by_col.sum()
    plan = sparse.csr_array((kept.ravel(), cols.ravel(), np.arange(n + 1) * _CANDIDATES), (n, n))
    plan.eliminate_zeros()

    transposed, open_places, u = plan.T, np.isfinite(prices), free.astype(float)
    for _ in range(_SINKHORN_ROUNDS):
        v = open_places / (transposed @ u + by_col * (by_row @ u))
        u = free / (plan @ v + by_row * (by_col @ v))
    prices[open_places] -= np.log(v[open_places])
    plan.data *= np.repeat(u, np.diff(plan.indptr)) * v[plan.indices]
    return pruned(plan).astype(np.float32)


@bare_kernel
def _scan_rows(
    scan: _Scan, start: int, stop: int, left_out: np.ndarray, scores: np.ndarray, seen: np.ndarray
) -> None:
    """Keep the best of each row's softmax, and add all the rest to ``left_out``.

    ``scores`` holds zeros before and after. ``seen`` lists the columns where it is in use.
    """
    total_base, base_share = 0.0, 0.0
    for j in range(len(left_out)):
        total_base += scan.base_weights[j]
    for row in range(start, stop):
        if not scan.free[row]:
            continue
        count, top = _add_messages(scan, row, scores, seen), 0.0
        for j in seen[:count]:
            scores[j] -= (scan.traits[0, row] - scan.traits[1, j]) ** 2
            top = max(top, scores[j] - scan.prices[j])
        # From here on, the scores are the weights beyond the base weights, relative to the top.
        scale = np.exp(-top)
        total, live = scale * total_base, 0
        for j in seen[:count]:
            logit, scores[j] = scores[j] - scan.prices[j] - top, 0
            if logit > -_NEGLIGIBLE_LOGIT:
                scores[j] = max(np.exp(np.float32(logit)) - scale * scan.base_weights[j], 0)
                total += scores[j]
                seen[live] = j
                live += 1
        base_share += scale / total
        _keep_best(scan.cols[row], scan.kept[row], seen[:live], scores, 1 / total, left_out)
    for j in range(len(left_out)):
        left_out[j] += base_share * scan.base_weights[j]


@step
def _add_messages(scan: _Scan, row: int, scores: np.ndarray, seen: np.ndarray) -> int:
    """Add up the messages of the neighbours of ``row``. Return how many columns they reach."""
    links, messages, count = scan.links, scan.messages, unsigned(0)
    tiny = np.float32(1e-30)  # A score that has been touched is never zero.
    for link in range(links.starts[row], links.starts[row + 1]):
        neighbour, weight = signed(links.cols[link]), links.values[link]
        for at in range(
            unsigned(messages.starts[neighbour]), unsigned(messages.starts[neighbour + 1])
        ):
            j = seen[count] = messages.cols[at]
            count += unsigned(scores[j] == 0)
            scores[j] += weight * messages.values[at] + tiny
    return signed(count)


@step
def _keep_best(
    cols: np.ndarray,
    kept: np.ndarray,
    candidates: np.ndarray,
    scores: np.ndarray,
    factor: float,
    left_out: np.ndarray,
) -> None:
    """Move the largest scores into ``kept`` and the others into ``left_out``, times ``factor``."""
    size, least = 0, 0
    for j in candidates:
        value, scores[j] = factor * scores[j], 0
        if value < _LEAST_CANDIDATE or value <= kept[least]:
            left_out[j] += value
            continue
        left_out[cols[least]] += kept[least]
        cols[least], kept[least] = j, value
        size += 1
        if size < len(kept):
            least = size
            continue
        for slot in range(len(kept)):
            if kept[slot] < kept[least]:
                least = slot
