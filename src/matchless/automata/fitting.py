"""Fitting a sequence model once, with given settings."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from matchless.automata.counts.alphabet import Alphabet, Corpus, Sequences, Symbol
from matchless.automata.counts.hankel import Hankel
from matchless.automata.model.ngrams import NGrams
from matchless.automata.model.predictor import Predictor
from matchless.automata.model.sequences import SequenceModel
from matchless.automata.model.settings import MODES, Settings
from matchless.automata.spectral.bases import SIZED, check_basis, select_basis
from matchless.automata.spectral.recovery import recover
from matchless.runtime.checks import one_of, real_number, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.run import Run

MAX_LENGTH = 64  # Each string has as many cuts as symbols, and no data supports longer ones.
# These scalings did best on the PAutomaC problems and on Penn Treebank respectively.
_SCALING = {"untruncated": 0.375, "windowed": 0.25}
_DEFAULT_BASIS = {"untruncated": "most-frequent", "windowed": "full"}
_DEFAULT_WINDOW_LENGTH = 5  # The moment size of the paper's main experiment.
_BASIS_SIZE = (
    500  # This is ample for an automaton of tens of states, and takes a tenth of a second.
)
# An untruncated model falls back on contexts of up to this length.
_FALLBACK_WINDOW = 2
# Twice as many held-out symbols improve the gates by 0.001 bits. A large alphabet gets fewer, so
# that symbols × outcomes stays under the second number, but not fewer than the third.
_HELD_OUT_EVENTS, _HELD_OUT_SCORES, _FEWEST_HELD_OUT = 25_000, 1e8, 5000
# Long sequences are cut into at least so many pieces, of a length within these bounds.
_FEWEST_PIECES, _PIECE_LENGTHS = 40, (4, 1000)
# The fast decomposition is used from so many states and so high a structural rank, below which the
# exact one is quick. With less scaling than this, the singular values span too much for float32.
_FAST_STATES, _FAST_RANK, _FAST_SCALING = 256, 500, 0.2


@dataclass
class Sample:
    """Marked sequences, or pieces worth ``samples`` of them, with their latest counts."""

    alphabet: Alphabet
    corpus: Corpus
    samples: float
    hankel: Hankel | None = None

    def count(self, max_length: int) -> Hankel:
        if self.hankel is None or self.hankel.max_length != max_length:
            self.hankel = Hankel.from_corpus(self.alphabet, self.corpus, max_length, self.samples)
        return self.hankel

    def fit(self, settings: Settings, svd: str, run: Run, counts: bool) -> Predictor:
        """Return a predictor without gates. A windowed one has the ``counts`` too, if asked."""
        hankel, seed = self.count(settings.max_length), run.seed or 0
        history = settings.mode == "untruncated"
        longest = (settings.max_length - 1) // 2 if history else None
        basis = select_basis(
            hankel, settings.basis, settings.basis_size, longest=longest, seed=seed
        )
        suits_float32 = (
            not history and settings.basis == "full" and settings.scaling >= _FAST_SCALING
        )
        large = settings.states >= _FAST_STATES
        if svd == "auto" and suits_float32 and large and hankel.structural_rank >= _FAST_RANK:
            svd = "fast"
        automaton = recover(
            hankel,
            settings.states,
            basis,
            scaling=settings.scaling,
            svd=svd,
            seed=seed,
            threads=run.count,
        )
        window = _FALLBACK_WINDOW if history else settings.max_length - 1
        ngrams = NGrams.from_hankel(hankel) if counts and not history else None
        automaton = automaton.taper() if settings.taper else automaton
        return Predictor(automaton, window, history, ngrams=ngrams)

    def default_length(self, mode: str) -> int:
        """An untruncated fit counts far enough to have a few thousand likely basis strings."""
        if mode == "windowed":
            return _DEFAULT_WINDOW_LENGTH
        shares = np.bincount(self.corpus.codes[self.corpus.codes < self.alphabet.end])
        shares = shares[shares > 0] / shares.sum()
        entropy = max(-shares @ np.log(shares), 0.1)
        return 2 * int(np.clip(round(math.log(4 * _BASIS_SIZE) / entropy), 2, 8)) + 1

    def settings(
        self,
        mode: str,
        max_length: int | None,
        basis: str | None,
        basis_size: int | None,
        scaling: float | None,
        states: int,
    ) -> Settings:
        """Check the caller's choices, and fill in the mode's defaults."""
        one_of(mode, "mode", MODES)
        if max_length is None:
            max_length = self.default_length(mode)
        max_length = whole_number(max_length, "max_length", least=1 if mode == "windowed" else 3)
        if max_length > MAX_LENGTH:
            raise InputError(
                "{max_length} must be at most {most}, but is {value}.",
                max_length=Option("max_length"),
                most=MAX_LENGTH,
                value=max_length,
            )
        basis = basis or (_DEFAULT_BASIS[mode] if basis_size is None else "most-frequent")
        if basis_size is None and mode == "untruncated" and basis in SIZED:
            basis_size = _BASIS_SIZE
        basis_size = check_basis(basis, basis_size)
        scaling = _SCALING[mode] if scaling is None else real_number(scaling, "scaling", least=0)
        states = whole_number(states, "states", least=1)
        return Settings(mode, max_length, basis, basis_size, scaling, states)


def read_training(
    sequences: Sequences, validation: Sequences | None, symbols: Iterable[Symbol]
) -> tuple[Sample, Corpus | None]:
    alphabet, corpus = Alphabet.read(sequences, symbols)
    data = Sample(alphabet, corpus.wrapped(alphabet.start, alphabet.end), len(corpus))
    if validation is None:
        return data, None
    held_out = alphabet.encode(validation).wrapped(alphabet.start, alphabet.end)
    if not len(held_out):
        raise InputError("{validation} holds no sequences.", validation=Option("validation"))
    return data, held_out


def _pieces(corpus: Corpus) -> Corpus:
    """Cut long sequences, so that even a single one can be split. Markers stay at the true ends."""
    size = int(np.clip(len(corpus.codes) // _FEWEST_PIECES, *_PIECE_LENGTHS))
    within = np.arange(len(corpus.codes)) - np.repeat(corpus.offsets[:-1], corpus.lengths)
    return Corpus(corpus.codes, np.append(np.flatnonzero(within % size == 0), len(within)))


def split(
    corpus: Corpus, share: float, n_codes: int, rng: np.random.Generator
) -> tuple[Corpus, Corpus]:
    """Return the rest, and a random ``share`` of ``corpus``, or less if that is slow to score."""
    wanted = min(
        share * len(corpus.codes),
        _HELD_OUT_EVENTS,
        max(_HELD_OUT_SCORES / n_codes, _FEWEST_HELD_OUT),
    )
    pieces = _pieces(corpus)
    order = rng.permutation(len(pieces))
    cut = int(np.searchsorted(np.cumsum(pieces.lengths[order]), wanted)) + 1
    return pieces.take(np.sort(order[cut:])), pieces.take(np.sort(order[:cut]))


def fit(
    sequences: Sequences,
    states: int,
    *,
    mode: str = "windowed",
    max_length: int | None = None,
    basis: str | None = None,
    basis_size: int | None = None,
    scaling: float | None = None,
    taper: bool = False,
    validation: Sequences | None = None,
    counts: bool = True,
    symbols: Iterable[Symbol] = (),
    svd: str = "auto",
    seed: int = 0,
    threads: int | None = None,
) -> SequenceModel:
    """Fit one model with the given settings.

    Args:
        sequences: The sequences, as strings of characters, or as lists or arrays of tokens or
            integers.
        states: The number of states. There are fewer if the rank of the counts is lower.
        mode: ``"windowed"`` learns the counts of strings up to ``max_length`` and predicts from the
            last ``max_length - 1`` symbols, as the paper does. It suits text. ``"untruncated"``
            takes its basis from strings under half that length and carries its state along the
            whole sequence. It suits data from a small automaton or a hidden Markov model.
        max_length: The moment size, which is the length of the longest substrings that are counted.
            The default is 5 in the windowed mode, and otherwise depends on the alphabet.
        basis: One of the methods of ``select_basis``. The default is ``"full"`` in the windowed
            mode, and otherwise the 500 most frequent strings.
        basis_size: The size of a basis whose method needs one.
        scaling: Rows and columns of the Hankel matrix are weighted by (frequency + 5) ** -scaling.
            The default is 0.25 in the windowed mode, and otherwise 0.375.
        taper: Whether to damp the weaker half of the states.
        validation: Sequences on which to fit the interpolation over context lengths. Without them
            the longest context is used alone, with 0.1% of uniform noise.
        counts: Whether a windowed model's interpolation takes in the counts themselves, beside the
            automaton's estimates of them. It has no effect without ``validation``.
        symbols: Symbols that belong to the alphabet even if they never occur.
        svd: The decomposition, which is ``"exact"``, ``"randomized"``, ``"fast"`` or ``"auto"``, as
            ``recover`` describes. A large windowed fit on the full basis takes ``"auto"`` to mean
            ``"fast"``.
        seed: The seed of random bases and of the randomized decomposition.
        threads: The most threads to use. The default is all cores.

    Example:
        >>> model = fit(["abab", "ab", "ababab"], states=10, max_length=3)
        >>> model.predict(["aba"], k=1).symbols
        [['b']]
    """
    data, held_out = read_training(sequences, validation, symbols)
    settings = data.settings(mode, max_length, basis, basis_size, scaling, states)
    settings = replace(settings, taper=bool(taper))
    with Run(threads, seed=seed) as run, run.limit_libraries():
        predictor = data.fit(settings, svd, run, counts and held_out is not None)
        if held_out is not None:
            held_out = split(held_out, 1, data.alphabet.n_codes, run.random())[1]
            predictor = predictor.tuned(held_out)[0]
    return SequenceModel(predictor, replace(settings, states=predictor.automaton.states))
