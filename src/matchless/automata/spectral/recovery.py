"""Recovering a weighted automaton from a block of its Hankel matrix."""

import numpy as np
from scipy import linalg, sparse

from matchless.automata.counts.hankel import Hankel
from matchless.automata.memory import reserve
from matchless.automata.model.automaton import WeightedAutomaton
from matchless.automata.model.operators import Operators
from matchless.automata.spectral.bases import Basis, select_basis
from matchless.automata.spectral.svd import leading_spectrum
from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.threads import limit_blas, thread_count

# This is added to each count before scaling, so that strings seen once do not dominate.
_SMOOTHING = 5
_DIRECT_SIDE = 2000  # Up to this side, a dense decomposition takes a few seconds at most.
_REMEDY = "lower {max_length}, {states} or {basis_size}"


def recover(
    hankel: Hankel,
    states: int,
    basis: Basis | None = None,
    *,
    scaling: float = 0.0,
    svd: str = "auto",
    seed: int = 0,
    threads: int | None = None,
) -> WeightedAutomaton:
    """Return an automaton that computes the function in ``hankel``, as nearly as it can.

    With H ≈ U Σ Vᵀ on the basis, the automaton is α = h_Sᵀ V, A_σ = Σ⁻¹ Uᵀ H_σ V, β = Σ⁻¹ Uᵀ h_P.
    If the basis reaches past ``hankel.max_length``, what is learned is the truncated function,
    which is zero on longer strings. A basis of strings up to ``(max_length - 1) // 2`` never does.

    Args:
        hankel: The statistics.
        states: The most states. There are fewer if the block's rank is lower.
        basis: From ``select_basis``; the default is the frequency-first matching.
        scaling: Rows and columns are weighted by (frequency + 5) ** -scaling before the
            decomposition, so that rare strings count for more. The paper uses 0; 0.5 evens out
            the noise of counting.
        svd: ``"exact"``, ``"randomized"``, or ``"auto"``, which is exact up to a structural rank of
            1,000, or where about half of all states are wanted. ``"fast"`` works in float32, and
            suits the full basis with a scaling of 0.2 or more.
        seed: For the randomized decomposition.
        threads: The most threads to use.

    Example:
        >>> automaton = recover(Hankel.from_table({"ab": 2, "b": -1}), states=10)
        >>> automaton.states, (automaton.weight(["ab", "b", "ba"]).round(9) + 0).tolist()
        (3, [2.0, -1.0, 0.0])
    """
    states = whole_number(states, "states", least=1)
    scaling = real_number(scaling, "scaling", least=0)
    if scaling > 1:
        raise InputError(
            "{scaling} must be between 0 and 1, but is {value}.",
            scaling=Option("scaling"),
            value=scaling,
        )
    rows, cols = select_basis(hankel) if basis is None else basis
    block = hankel.block(rows, cols)
    if not block.nnz:
        raise InputError(
            "the Hankel block holds only zeros; raise {max_length} or the basis size.",
            max_length=Option("max_length"),
        )
    row_scale = (hankel.prefix_frequencies[rows] + _SMOOTHING) ** -scaling
    col_scale = (hankel.suffix_frequencies[cols] + _SMOOTHING) ** -scaling
    block.data *= np.repeat(row_scale, np.diff(block.indptr)) * col_scale[block.indices]
    # The decomposition works on squares, which must neither overflow nor vanish.
    unit = np.abs(block.data).max()
    block.data /= unit

    whole = block.shape == hankel.shape
    states = min(states, *block.shape)
    with limit_blas(thread_count(threads)):
        if not scaling and svd in ("auto", "exact") and max(block.shape) <= _DIRECT_SIDE:
            # Raw counts span so many orders of magnitude that squaring them loses states.
            u, values, vt = linalg.svd(block.toarray(), full_matrices=False)
            n = min(
                states, int((values > values[0] * max(block.shape) * np.finfo(float).eps).sum())
            )
            u, values, v = u[:, :n], values[:n], vt[:n].T
        else:
            spectrum = leading_spectrum(block, states, svd, seed, threads)
            values = spectrum.values
            if whole:
                parts = _from_shifts(hankel, rows, row_scale, spectrum.factor, spectrum.coordinates)
                return WeightedAutomaton(hankel.alphabet, *parts, unit * values)
            task = f"a basis of {len(rows):,} x {len(cols):,} with {len(values):,} states"
            reserve(16 * sum(block.shape) * len(values), task, _REMEDY)
            u = spectrum.factor @ spectrum.coordinates
            v = block.T @ (u / values)
    left, right = u * row_scale[:, None] / (unit * values), v * col_scale[:, None]
    longer, sources = _extensions(hankel, rows)
    starts = np.searchsorted(hankel.strings.last[longer], np.arange(hankel.alphabet.n_codes + 1))
    operators = Operators(left, right, hankel.block(longer, cols), sources, starts)
    initial, final = hankel.values[cols] @ right, hankel.values[rows] @ left
    return WeightedAutomaton(hankel.alphabet, initial, operators, final, unit * values)


def _positions(hankel: Hankel, strings: np.ndarray) -> np.ndarray:
    positions = np.full(len(hankel.strings), -1)
    positions[strings] = np.arange(len(strings))
    return positions


def _extensions(hankel: Hankel, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each prefix pσ with p among ``rows``, in order of σ, and the position of its p."""
    sources = _positions(hankel, rows)[hankel.strings.parent]
    longer = np.flatnonzero((sources >= 0) & (hankel.prefix_frequencies > 0))
    longer = longer[longer > 0]
    longer = longer[np.argsort(hankel.strings.last[longer], kind="stable")]
    return longer, sources[longer]


def _from_shifts(
    hankel: Hankel,
    rows: np.ndarray,
    row_scale: np.ndarray,
    factor: sparse.csr_array,
    coordinates: np.ndarray,
) -> tuple[np.ndarray, Operators, np.ndarray]:
    """Return α, the A_σ and β of the whole matrix without ever forming its singular vectors.

    Row p of H_σ is row pσ of H, so A_σ = Uᵀ D S_σ D⁻¹ U, where S_σ shifts rows, D scales them, and
    U = ``factor @ coordinates``.
    """
    rank = factor.shape[1]
    longer, sources = _extensions(hankel, rows)
    positions = _positions(hankel, rows)
    targets = positions[longer]
    degrees = np.diff(factor.indptr).astype(np.int64)
    task = f"shifting the {len(rows):,} rows of the whole Hankel matrix"
    reserve(64 * degrees[sources].sum(), task)
    before = (sparse.diags_array(row_scale[sources] / row_scale[targets]) @ factor[sources]).tocoo()
    keys = hankel.strings.last[longer].astype(np.int64)[before.row] * rank + before.col
    keys, stacked = np.unique(keys, return_inverse=True)
    gather = sparse.csr_array((before.data, (stacked, before.row)), shape=(len(keys), len(longer)))
    widths = np.minimum(np.bincount(stacked, degrees[targets][before.row]), rank)
    reserve(12 * widths.sum(), task, "lower {max_length}, or use a matching basis")
    starts = np.searchsorted(keys, np.arange(hankel.alphabet.n_codes + 1) * rank)
    cores = (gather @ factor[targets]).astype(coordinates.dtype, copy=False)
    operators = Operators(coordinates, coordinates, cores, keys % rank, starts)
    empty = positions[:1]
    ends = factor[empty].toarray()[0] / row_scale[empty], (hankel.values[rows] * row_scale) @ factor
    initial, final = np.array(ends, coordinates.dtype) @ coordinates
    return initial, operators, final
