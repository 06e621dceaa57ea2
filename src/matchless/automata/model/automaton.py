"""The weighted automaton."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from matchless.automata.counts.alphabet import Alphabet, Marker, Sequences, Symbol
from matchless.automata.counts.hankel import STATISTICS
from matchless.automata.model import export
from matchless.automata.model.operators import Operators
from matchless.files.models import load_model, save_model
from matchless.runtime.checks import finite_array, whole_number
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

_KIND = "weighted automaton"


@dataclass(frozen=True, eq=False, repr=False)
class WeightedAutomaton:
    """The function f(x) = initialᵀ A_x₁ ⋯ A_xₜ final. Weights may be negative.

    ``recover``, ``from_operators`` and ``load`` make one.

    Attributes:
        alphabet: The symbols.
        initial: The weight of starting in each state.
        operators: The matrix of each symbol, in factored form. ``operator`` returns one.
        final: The weight of ending in each state.
        singular_values: After a spectral fit, the strength of each state, in falling order.
        state_names: The labels of the states in a drawing, if there are any.

    Example:
        >>> count_a = WeightedAutomaton.from_operators(
        ...     [1, 0], {"a": [[1, 1], [0, 1]], "b": [[1, 0], [0, 1]]}, [0, 1]
        ... )
        >>> count_a.weight(["abaa", "b"]).tolist()
        [3.0, 0.0]
    """

    alphabet: Alphabet
    initial: np.ndarray
    operators: Operators
    final: np.ndarray
    singular_values: np.ndarray | None = None
    state_names: tuple[str, ...] = ()

    @classmethod
    def from_operators(
        cls,
        initial: ArrayLike,
        operators: Mapping[str, ArrayLike] | Mapping[int, ArrayLike],
        final: ArrayLike,
    ) -> Self:
        """Build an automaton from two vectors and a square matrix for each symbol.

        Args:
            initial: The weight of starting in each state.
            operators: For each symbol, the weights of going from each state to each state.
            final: The weight of ending in each state.
        """
        initial = finite_array(initial, "initial", ndim=1).astype(np.float64)
        final = finite_array(final, "final", ndim=1).astype(np.float64)
        n = len(initial)
        if not n or len(final) != n:
            raise InputError(f"initial has {n} states and final {len(final)}; both need the same.")
        symbols = Alphabet.read([list(operators)])[0].symbols
        alphabet = Alphabet(symbols, all(isinstance(s, str) and len(s) == 1 for s in symbols))
        table = np.zeros((alphabet.n_codes, n, n))
        for code, symbol in enumerate(symbols):
            matrix = finite_array(operators[symbol], f"operators[{symbol!r}]", ndim=2)
            if matrix.shape != (n, n):
                raise InputError(f"operators[{symbol!r}] is {matrix.shape}, not {(n, n)}.")
            table[code] = matrix
        return cls(alphabet, initial, Operators.from_dense(table), final)

    @property
    def states(self) -> int:
        """The number of states."""
        return len(self.initial)

    def operator(self, symbol: Symbol | Marker) -> np.ndarray:
        """Return the matrix of one symbol or marker. It is zero for an unknown symbol.

        Args:
            symbol: A symbol, ``START`` or ``END``.
        """
        code = self.alphabet.code_of.get(symbol, self.alphabet.unknown)
        return self.operators.dense(code).copy()

    def weight(self, sequences: Sequences, *, start: bool = False, end: bool = False) -> np.ndarray:
        """Return f of each sequence.

        Args:
            sequences: The sequences, as strings of characters, or as lists or arrays of tokens or
                integers.
            start: Whether to put the ``START`` marker before each.
            end: Whether to put the ``END`` marker after each.
        """
        alphabet = self.alphabet
        corpus = alphabet.encode(sequences)
        corpus = corpus.wrapped(alphabet.start if start else None, alphabet.end if end else None)
        vectors = np.tile(self.initial, (len(corpus), 1))
        for running, positions in corpus.steps():
            vectors[running] = self.operators.advance(vectors[running], corpus.codes[positions])
        return vectors @ self.final

    def truncate(self, states: int) -> Self:
        """Keep the first ``states``. For a spectral fit, that is the fit with fewer states.

        Args:
            states: How many states to keep.
        """
        n = whole_number(states, "states", least=1)
        values = None if self.singular_values is None else self.singular_values[:n]
        parts = (self.initial[:n], self.operators.leading(n), self.final[:n])
        return type(self)(self.alphabet, *parts, values, self.state_names[:n])

    def taper(self) -> Self:
        """Damp the weaker half of a spectral fit's states, which hold most of its noise.

        A state of singular value σ is weighted by 1 / (1 + (median / σ)⁸).
        """
        if self.singular_values is None:
            raise InputError("only an automaton from a spectral fit can be tapered.")
        weights = 1 / (1 + (np.median(self.singular_values) / self.singular_values) ** 8)
        weights = weights.astype(self.final.dtype)
        return replace(self, operators=self.operators.damped(weights), final=self.final * weights)

    def convert(self, source: str, target: str) -> Self:
        """Turn an automaton of one statistic into one of another, for data without markers.

        The formulas are those of Balle et al. (2014).

        Args:
            source: What this automaton computes: ``"string"``, ``"prefix"`` or ``"substring"``.
            target: What the result is to compute, from the same three.
        """
        if source not in STATISTICS or target not in STATISTICS:
            raise InputError(f"statistics are {STATISTICS}, not {source!r} and {target!r}.")
        total = self.operators.total()
        rest = np.eye(self.states) - total
        old, new = STATISTICS.index(source), STATISTICS.index(target)
        if new > old and (radius := np.abs(np.linalg.eigvals(total)).max()) > 1 - 1e-12:
            raise InputError(f"the sum over strings diverges: the spectral radius is {radius:.3g}.")
        initial, final = self.initial, self.final
        if (old >= 1) != (new >= 1):
            final = np.linalg.solve(rest, final) if new > old else rest @ final
        if (old == 2) != (new == 2):
            initial = np.linalg.solve(rest.T, initial) if new > old else initial @ rest
        return replace(self, initial=initial, final=final)

    def to_dot(self, *, max_states: int = 30, max_arcs: int = 150) -> str:
        """Return Graphviz text that draws the first states and their heaviest arcs.

        Args:
            max_states: How many of the first states to draw.
            max_arcs: How many of their heaviest arcs to draw.
        """
        shown = self.truncate(max_states)
        parts = (shown.alphabet, shown.initial, shown.operators, shown.final, shown.state_names)
        return export.to_dot(*parts, self.states, whole_number(max_arcs, "max_arcs"))

    def to_openfst(self) -> tuple[str, str]:
        """Return an acceptor and its symbol table in OpenFst's text form, for the log semiring.

        Raises:
            InputError: A weight is negative, which that semiring cannot hold.
        """
        return export.to_openfst(self.alphabet, self.initial, self.operators, self.final)

    def pack(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the arrays and settings of a model file."""
        operators, cores = self.operators, self.operators.cores
        arrays = {"initial": self.initial, "final": self.final, "left": operators.left}
        if not np.array_equal(operators.left, operators.right):
            arrays["right"] = operators.right
        if self.singular_values is not None:
            arrays["singular_values"] = self.singular_values
        arrays |= {"data": cores.data, "indices": cores.indices, "indptr": cores.indptr}
        arrays |= {"rows": operators.rows, "starts": operators.starts}
        settings = {"symbols": list(self.alphabet.symbols), "text": self.alphabet.text}
        return arrays, settings | {"state_names": list(self.state_names)}

    @classmethod
    def unpack(cls, arrays: Mapping[str, np.ndarray], settings: Mapping[str, Any]) -> Self:
        """Return the automaton that ``pack`` took apart.

        Args:
            arrays: The first result of ``pack``.
            settings: Its second result.
        """
        left, rows = arrays["left"], arrays["rows"]
        right = arrays.get("right", left)
        parts = (arrays["data"], arrays["indices"], arrays["indptr"])
        cores = sparse.csr_array(parts, shape=(len(rows), len(right)))
        operators = Operators(left, right, cores, rows, arrays["starts"])
        alphabet = Alphabet(tuple(settings["symbols"]), settings["text"])
        values, names = arrays.get("singular_values"), tuple(settings["state_names"])
        return cls(alphabet, arrays["initial"], operators, arrays["final"], values, names)

    def save(self, path: FilePath) -> None:
        """Write the automaton atomically.

        Args:
            path: The file to write.
        """
        save_model(path, _KIND, *self.pack())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a saved automaton.

        Args:
            path: A file that ``save`` wrote.
        """
        return cls.unpack(*load_model(path, _KIND))

    def __repr__(self) -> str:
        return f"WeightedAutomaton(states={self.states}, symbols={len(self.alphabet.symbols)})"
