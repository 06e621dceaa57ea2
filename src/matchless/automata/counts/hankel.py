"""The sparse Hankel matrix of a function on strings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from matchless.assignment.presolve.maximum_matching import maximum_matching
from matchless.automata.counts.alphabet import Alphabet, Corpus, Marker, Sequences, Symbol
from matchless.automata.counts.cuts import Cuts, find_cuts
from matchless.automata.counts.rank import numeric_rank
from matchless.automata.counts.substrings import Substrings, find_substrings
from matchless.runtime.checks import finite_array, one_of, whole_number

STATISTICS = ("string", "prefix", "substring")


@dataclass(frozen=True, eq=False, repr=False)
class Hankel:
    """The matrix H[p, s] = f(ps) of a function f that is zero beyond ``max_length``.

    Strings are known by their numbers, which ``spell`` turns back into symbols. Memory grows with
    the number of distinct substrings.

    Attributes:
        alphabet: The symbols.
        strings: Every substring of a string on which f is not zero.
        values: f of each of ``strings``.
        max_length: The moment size. Markers count towards it.
        samples: The number of sequences counted, so ``values * samples`` are counts.

    Example:
        >>> hankel = Hankel.from_sequences(["abab", "ba"], max_length=3)
        >>> hankel.size, hankel.structural_rank
        (17, 8)
    """

    alphabet: Alphabet
    strings: Substrings
    values: np.ndarray
    max_length: int
    samples: float = 1

    @classmethod
    def from_sequences(
        cls,
        sequences: Sequences,
        max_length: int = 5,
        *,
        statistic: str = "substring",
        markers: bool | None = None,
    ) -> Self:
        """Count strings of up to ``max_length`` symbols.

        Args:
            sequences: Strings, or lists or arrays of tokens or integers.
            max_length: The moment size.
            statistic: f(x) is the mean number of occurrences of x in a sequence (``"substring"``),
                the share of sequences that start with x (``"prefix"``), or that equal it
                (``"string"``).
            markers: Whether to put ``START`` and ``END`` around each sequence. The default is to
                do so for substrings only.
        """
        max_length = whole_number(max_length, "max_length", least=1)
        one_of(statistic, "statistic", STATISTICS)
        alphabet, corpus = Alphabet.read(sequences)
        markers = statistic == "substring" if markers is None else markers
        if markers:
            corpus = corpus.wrapped(alphabet.start, alphabet.end)
        samples = len(corpus)
        if statistic == "substring":
            hankel = cls.from_corpus(alphabet, corpus, max_length, samples)
            if not markers:
                hankel.values[0] += 1  # The empty string also occurs after the last symbol.
            return hankel
        if statistic == "string":
            corpus = corpus.take(corpus.lengths <= max_length)
        corpus = corpus.slices(corpus.offsets[:-1], np.minimum(corpus.lengths, max_length))
        strings, counts = _tabulate(corpus, np.ones(len(corpus)))
        if statistic == "prefix":
            counts = strings.sum_along(strings.parent, counts)
        return cls(alphabet, strings, counts / samples, max_length, samples)

    @classmethod
    def from_corpus(
        cls, alphabet: Alphabet, corpus: Corpus, max_length: int, samples: float
    ) -> Self:
        """Count the substrings of sequences that are already coded.

        Args:
            alphabet: The symbols that the codes stand for.
            corpus: The coded sequences, with their markers if they are to have any.
            max_length: The moment size.
            samples: The number of sequences that the counts are divided by.
        """
        strings, ends = find_substrings(corpus, max_length)
        counts = strings.sum_along(strings.link, np.bincount(ends, minlength=len(strings)))
        return cls(alphabet, strings, counts / samples, max_length, samples)

    @classmethod
    def from_table(
        cls,
        table: Mapping[str, float]
        | Mapping[tuple[Symbol, ...], float]
        | Iterable[tuple[Sequence[Symbol], float]],
        max_length: int | None = None,
    ) -> Self:
        """Take f from a table of its values. It is zero on all other strings.

        Args:
            table: ``{sequence: value}``, or such pairs, where repeats add up.
            max_length: Longer strings are left out. By default none is.

        Example:
            >>> Hankel.from_table(dict.fromkeys(["", "aab", "b", "bb", "c", "ca", "cb"], 1)).shape
            (9, 9)
        """
        pairs: list[Any] = list(table.items() if isinstance(table, Mapping) else table)
        alphabet, corpus = Alphabet.read([sequence for sequence, _ in pairs])
        weights = finite_array([value for _, value in pairs], "values", ndim=1)
        if max_length is None:
            max_length = max(int(corpus.lengths.max()), 1)
        kept = corpus.lengths <= whole_number(max_length, "max_length", least=1)
        return cls(alphabet, *_tabulate(corpus.take(kept), weights[kept]), max_length)

    @cached_property
    def _support(self) -> np.ndarray:
        return np.flatnonzero(self.values)

    def _frequencies(self, shorter: np.ndarray) -> np.ndarray:
        if (self.values > 0).all() and (self.values[shorter] >= self.values).all():
            return self.values * self.samples  # These are counts of each string's occurrences.
        return self.strings.sum_along(shorter, np.abs(self.values)) * self.samples

    @cached_property
    def prefix_frequencies(self) -> np.ndarray:
        """How often each string was seen as a prefix; for a table, the weight in its row."""
        return self._frequencies(self.strings.parent)

    @cached_property
    def suffix_frequencies(self) -> np.ndarray:
        """How often each string was seen as a suffix; for a table, the weight in its column."""
        return self._frequencies(self.strings.link)

    @cached_property
    def prefixes(self) -> np.ndarray:
        """The string of each row of ``matrix``."""
        return np.flatnonzero(self.prefix_frequencies)

    @cached_property
    def suffixes(self) -> np.ndarray:
        """The string of each column of ``matrix``."""
        return np.flatnonzero(self.suffix_frequencies)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.prefixes), len(self.suffixes)

    @property
    def size(self) -> int:
        """The longer side. For substrings it is their number, the empty one included."""
        return max(self.shape)

    def cuts(self, prefixes: np.ndarray, suffixes: np.ndarray, chained: bool = False) -> Cuts:
        """Return the graph that joins a prefix to a suffix where f of the two is not zero.

        Args:
            prefixes: The distinct string numbers of the rows.
            suffixes: The distinct string numbers of the columns.
            chained: Whether to link each cut of a string to its earlier one, which the matching
                with shifted pairs needs.
        """
        return find_cuts(self.strings, self._support, prefixes, suffixes, chained)

    def block(self, prefixes: np.ndarray, suffixes: np.ndarray) -> sparse.csr_array:
        """Return the block H[prefixes, suffixes] as a sparse matrix.

        Args:
            prefixes: The distinct string numbers of the rows.
            suffixes: The distinct string numbers of the columns.
        """
        cuts = self.cuts(prefixes, suffixes)
        indptr = cuts.indptr.astype(sparse.get_index_dtype(maxval=len(cuts.indices)))
        parts = (self.values[cuts.sources], cuts.indices, indptr)
        return sparse.csr_array(parts, shape=(len(prefixes), len(suffixes)))

    @property
    def matrix(self) -> sparse.csr_array:
        """The whole matrix, assembled anew."""
        return self.block(self.prefixes, self.suffixes)

    @cached_property
    def structural_rank(self) -> int:
        """The size of a maximum matching: the highest rank that this pattern of zeros allows."""
        return int((maximum_matching(*self.cuts(self.prefixes, self.suffixes).graph) >= 0).sum())

    def numeric_rank(self, basis: tuple[np.ndarray, np.ndarray] | None = None) -> int:
        """Return the rank of the block that ``basis`` selects, or of the whole matrix.

        Rows and columns are balanced first. In a large block, pivots under 1e-10 count as zero.

        Args:
            basis: The prefixes and suffixes, as ``select_basis`` returns them.
        """
        return numeric_rank(self.matrix if basis is None else self.block(*basis))

    def spell(self, numbers: Iterable[int]) -> list[str] | list[list[Symbol | Marker]]:
        """Return the strings with these numbers.

        Args:
            numbers: String numbers, such as one side of a ``Basis``.
        """
        return [self.alphabet.decode(self.strings.spell(number)) for number in numbers]

    def __repr__(self) -> str:
        return f"Hankel(shape={self.shape}, max_length={self.max_length})"


def _tabulate(corpus: Corpus, weights: np.ndarray) -> tuple[Substrings, np.ndarray]:
    """Return all substrings of ``corpus``, and the total weight of the sequences equal to each."""
    strings, ends = find_substrings(corpus, len(corpus.codes))
    whole = np.where(corpus.lengths > 0, np.append(0, ends)[corpus.offsets[1:]], 0)
    return strings, np.bincount(whole, weights, len(strings)).astype(np.float64)
