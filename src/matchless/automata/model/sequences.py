"""A probability distribution over sequences, read off a weighted automaton."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from matchless.automata.counts.alphabet import Alphabet, Corpus, Marker, Sequences, Symbol
from matchless.automata.memory import reserve
from matchless.automata.model.automaton import WeightedAutomaton
from matchless.automata.model.deterministic import deterministic_automaton
from matchless.automata.model.ngrams import NGrams
from matchless.automata.model.predictor import Predictor
from matchless.automata.model.settings import Settings, Trial
from matchless.files.models import load_model, save_model
from matchless.runtime.checks import whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import FilePath

_KIND = "sequence model"


class Predictions(NamedTuple):
    """The likeliest continuations of some prefixes.

    Attributes:
        symbols: For each prefix, the next symbols or ``END``, best first.
        probabilities: Their probabilities, with a row for each prefix.
    """

    symbols: list[list[Symbol | Marker]]
    probabilities: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class SequenceModel:
    """What ``learn`` and ``fit`` return. Every sequence has a probability above zero.

    All symbols from outside the alphabet count as one outcome, ``UNKNOWN``.

    Attributes:
        predictor: The automaton and its interpolation.
        settings: How it was fitted.
        trials: What ``learn`` tried, with the held-out score of each.
    """

    predictor: Predictor
    settings: Settings
    trials: tuple[Trial, ...] = ()

    @property
    def automaton(self) -> WeightedAutomaton:
        """The automaton, which estimates the mean occurrences of a substring, with markers."""
        return self.predictor.automaton

    @property
    def alphabet(self) -> Alphabet:
        """The symbols that the model knows."""
        return self.automaton.alphabet

    @property
    def outcomes(self) -> tuple[Symbol | Marker, ...]:
        """What can come next: the symbols, ``END`` and ``UNKNOWN``."""
        return self.alphabet.labels[:-1]

    def _coded(self, sequences: Sequences, complete: bool) -> Corpus:
        alphabet = self.alphabet
        return alphabet.encode(sequences).wrapped(
            alphabet.start, alphabet.end if complete else None
        )

    def log_probability(self, sequences: Sequences, *, complete: bool = True) -> np.ndarray:
        """Return the natural logarithm of each sequence's probability.

        Args:
            sequences: The sequences, in the form that the model was trained on.
            complete: Whether each sequence ends there. If not, the result is the probability of
                starting that way, whatever follows.
        """
        corpus = self._coded(sequences, complete)
        return np.add.reduceat(self.predictor.log_probabilities(corpus), corpus.offsets[:-1])

    def bits_per_symbol(self, sequences: Sequences) -> float:
        """Return the mean of −log₂ P(symbol | what precedes it). Each end counts as a symbol.

        Args:
            sequences: The sequences, in the form that the model was trained on.
        """
        corpus = self._coded(sequences, complete=True)
        if not len(corpus):
            raise InputError("there are no sequences to score.")
        total = self.predictor.log_probabilities(corpus).sum()
        return float(-total / math.log(2) / (len(corpus.codes) - len(corpus)))

    def next_probabilities(self, prefixes: Sequences) -> np.ndarray:
        """Return the probability of each of ``outcomes`` after each prefix; rows sum to 1.

        Args:
            prefixes: The beginnings of sequences, in the form that the model was trained on.
        """
        corpus = self._coded(prefixes, complete=False)
        shape = (len(corpus), len(self.outcomes))
        reserve(8 * shape[0] * shape[1], f"a table of shape {shape}", "use predict instead")
        table = np.empty(shape)
        for span, block in self.predictor.next_blocks(corpus):
            table[span] = block
        return table

    def predict(self, prefixes: Sequences, k: int = 5) -> Predictions:
        """Rank the ``k`` likeliest continuations of each prefix, among the symbols and ``END``.

        Args:
            prefixes: The beginnings of sequences, in the form that the model was trained on.
            k: How many continuations to return for each.
        """
        k = min(whole_number(k, "k", least=1), self.alphabet.unknown)
        corpus = self._coded(prefixes, complete=False)
        codes, probabilities = np.empty((len(corpus), k), np.int64), np.empty((len(corpus), k))
        for span, block in self.predictor.next_blocks(corpus):
            best = np.sort(np.argpartition(-block[:, :-1], k - 1, axis=1)[:, :k], axis=1)
            order = np.argsort(-np.take_along_axis(block, best, 1), axis=1, kind="stable")
            codes[span] = np.take_along_axis(best, order, 1)
            probabilities[span] = np.take_along_axis(block, codes[span], 1)
        labels = self.alphabet.labels
        return Predictions(
            [[labels[code] for code in row] for row in codes.tolist()], probabilities
        )

    def sample(
        self,
        count: int = 1,
        *,
        prefix: Sequence[Symbol] = (),
        max_symbols: int = 1000,
        seed: int = 0,
    ) -> list[str] | list[list[Symbol]]:
        """Draw new sequences. ``UNKNOWN`` is never drawn.

        Args:
            count: How many sequences to draw.
            prefix: The symbols that each of them begins with.
            max_symbols: A sequence that has not ended after this many new symbols is cut off.
            seed: The seed of the draws.
        """
        count, max_symbols = whole_number(count, "count"), whole_number(max_symbols, "max_symbols")
        reserve(100 * count, f"drawing {count:,} sequences", "draw fewer")
        predictor, end, rng = self.predictor, self.alphabet.end, np.random.default_rng(seed)
        opening = predictor.read(self._coded([prefix], complete=False))
        drawn: list[list[int]] = [[] for _ in range(count)]
        for span in predictor.batches(count):
            running = np.arange(span.start, span.stop)
            states = opening.take(np.zeros(len(running), np.int64))
            for _ in range(max_symbols):
                ladder = np.cumsum(predictor.distributions(states)[:, :-1], axis=1)
                codes = (ladder < rng.random((len(running), 1)) * ladder[:, -1:]).sum(axis=1)
                going = codes != end
                running, codes = running[going], codes[going]
                if not len(running):
                    break
                for index, code in zip(running.tolist(), codes.tolist(), strict=True):
                    drawn[index].append(code)
                states = predictor.push(states.take(going), codes)
        head: Any = "".join(map(str, prefix)) if self.alphabet.text else list(prefix)
        return [head + self.alphabet.decode(codes) for codes in drawn]

    def deterministic(self, states: int = 100) -> WeightedAutomaton:
        """Approximate the model by a deterministic automaton whose weights are probabilities.

        Its states are the most frequent contexts, so it can be read, drawn and exported to
        OpenFst. For a windowed model it is exact once every context has a state.

        Args:
            states: The most states, at least 2.
        """
        return deterministic_automaton(self.predictor, whole_number(states, "states", least=2))

    def to_dot(self, *, max_states: int = 30, max_arcs: int = 150) -> str:
        """Return Graphviz text for the learned automaton, whose weights are signed.

        Args:
            max_states: How many of the first states to draw.
            max_arcs: How many of their heaviest arcs to draw.
        """
        return self.automaton.to_dot(max_states=max_states, max_arcs=max_arcs)

    def to_openfst(self) -> tuple[str, str]:
        """Return the learned automaton's distribution as an OpenFst acceptor and symbol table.

        Raises:
            InputError: The model is windowed or has negative weights, as nearly every fit does.
                Use ``deterministic().to_openfst()``.
        """
        if not self.predictor.history:
            raise InputError(
                "a windowed automaton gives no weight to long sequences; export its "
                "{deterministic} form.",
                deterministic=Option("deterministic"),
            )
        marked = self.automaton
        initial = marked.initial @ marked.operator(Marker.START)
        final = marked.operator(Marker.END) @ marked.final
        operators = {symbol: marked.operator(symbol) for symbol in self.alphabet.symbols}
        return WeightedAutomaton.from_operators(initial, operators, final).to_openfst()

    def save(self, path: FilePath) -> None:
        """Write the model atomically, in the format that all Matchless models share.

        Args:
            path: The file to write.
        """
        predictor = self.predictor
        arrays, header = self.automaton.pack()
        if predictor.gates is not None:
            arrays["gates"] = predictor.gates
        if predictor.ngrams is not None:
            arrays |= predictor.ngrams.pack()
        header |= {"window": predictor.window, "history": predictor.history}
        header["settings"] = asdict(self.settings)
        header["trials"] = [[asdict(settings), bits] for settings, bits in self.trials]
        save_model(path, _KIND, arrays, header)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a saved model.

        Args:
            path: A file that ``save`` wrote.
        """
        arrays, header = load_model(path, _KIND)
        automaton = WeightedAutomaton.unpack(arrays, header)
        gates, ngrams = arrays.get("gates"), NGrams.unpack(arrays, automaton.alphabet.n_codes)
        predictor = Predictor(automaton, header["window"], header["history"], gates, ngrams)
        trials = tuple(Trial(Settings(**settings), bits) for settings, bits in header["trials"])
        return cls(predictor, Settings(**header["settings"]), trials)

    def __repr__(self) -> str:
        return f"SequenceModel({self.settings})"
