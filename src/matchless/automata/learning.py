"""Searching for the settings of a sequence model on held-out data."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from matchless.automata.counts.alphabet import Corpus, Sequences, Symbol
from matchless.automata.fitting import Sample, read_training, split
from matchless.automata.memory import TooLargeError
from matchless.automata.model.ngrams import NGrams
from matchless.automata.model.predictor import Predictor, bits_of_counts
from matchless.automata.model.sequences import SequenceModel
from matchless.automata.model.settings import MODES, Settings, Trial
from matchless.runtime.checks import whole_number
from matchless.runtime.run import Run
from matchless.runtime.threads import limit_blas

_HELD_OUT_SHARE = 0.1
# An untruncated model that is in the running is also tried on these bases.
_OTHER_BASES = (("most-frequent", 2000), ("frequency-first", None))
# Beyond this, following a whole sequence is slow, and the windowed mode has done better.
_UNTRUNCATED_STATES = 200
# A mode is in the running while its bits are within this ratio of the other mode's. On the
# PAutomaC and SPiCe problems, no mode that began further behind went on to win.
_CLOSE = 1.02
_WINDOWED_LENGTHS = range(3, 13)
# A longer window must save this share of the bits, and twice the states this share.
_WORTH_A_LONGER_WINDOW, _WORTH_MORE_STATES = 0.003, 0.001
# A fit that the search itself proposes has at most so many numbers in its factor, basis × states,
# and so many nonzeros in its Hankel matrix. Together they keep it under 4 GB.
_MOST_FACTOR_NUMBERS, _MOST_NONZEROS = 30_000_000, 20_000_000
# With fewer states than this, an automaton is so quick to score that many sizes are tried. Its
# products are also so small that a second BLAS thread only slows them.
_MANY_STATES = 500
# Each size of automaton that is scored takes the progress bar over this share of what is left.
_SHARE_OF_BAR = 0.1

Score = Callable[[int, bool], float]
"""The held-out bits of an automaton's first so many states, tapered or not."""


@dataclass
class _Search:
    """Tries settings on held-out data, and remembers the best."""

    data: Sample
    held_out: Corpus
    fixed_states: bool
    counts: bool
    run: Run
    trials: list[Trial] = field(default_factory=list)
    best: tuple[Trial, Predictor] | None = None

    @property
    def least_bits(self) -> float:
        return math.inf if self.best is None else self.best[0].bits

    def attempt(self, settings: Settings, asked_for: bool, rival: float = math.inf) -> None:
        """Find the best number of states up to ``settings.states``, and record that trial.

        Settings are passed over once time is up, or if they are too large and were not asked for.
        Only two sizes are scored if both are far behind the bits of a ``rival``.
        """
        if self.trials and self.run.late():
            return
        self.run.bar.advance(0, f"Trying {settings}")
        with limit_blas(1 if settings.states < _MANY_STATES else self.run.count):
            try:
                fitted = self.data.fit(settings, "auto", self.run, self.counts)
            except TooLargeError:
                if asked_for or not self.trials:
                    raise
                return
            self._choose_states(fitted, settings, rival)

    def _choose_states(self, fitted: Predictor, settings: Settings, rival: float) -> None:
        scores: dict[tuple[int, bool], float] = {}

        def score(states: int, taper: bool) -> float:
            if (states, taper) in scores or (scores and self.run.late()):
                return scores.get((states, taper), math.inf)
            automaton = fitted.automaton.truncate(states)
            smaller = replace(fitted, automaton=automaton.taper() if taper else automaton)
            predictor, bits = smaller.tuned(self.held_out)
            predictor.automaton.operators.release()
            if bits < self.least_bits:
                self.best = Trial(replace(settings, states=states, taper=taper), bits), predictor
            self.run.advance(_SHARE_OF_BAR)
            scores[states, taper] = bits
            return bits

        most = fitted.automaton.states
        if self.fixed_states:
            score(most, False)
        elif not fitted.history and most >= _MANY_STATES:
            _double_states(score, most)
        elif min(score(most, False), score(math.ceil(most / 8), False)) < _CLOSE * rival:
            _scan_states(score, most)
        states, taper = min(scores, key=scores.__getitem__)
        trial = Trial(replace(settings, states=states, taper=taper), scores[states, taper])
        self.trials.append(trial)

    def choose_window(self, max_length: int | None) -> tuple[int, float]:
        """Return the moment size that suits the counts alone, or the given one, and their bits."""
        best, least = _WINDOWED_LENGTHS[0], math.inf
        for length in _WINDOWED_LENGTHS if max_length is None else [max_length]:
            if least < math.inf and self.run.late():
                break
            hankel = self.data.count(length)
            if least < math.inf and (hankel.strings.length + 1).sum() > _MOST_NONZEROS:
                break
            bits = bits_of_counts(NGrams.from_hankel(hankel), length - 1, self.held_out)
            if bits > (1 - _WORTH_A_LONGER_WINDOW) * least:
                break
            best, least = length, bits
        return best, least


def _scan_states(score: Score, most: int) -> None:
    """Score every halving of ``most``, then sizes near the best, and then tapered ones.

    An untruncated model has a sharp best at the true rank, among many larger sizes that are nearly
    as good, so no halving is left out.
    """

    def bits(states: int) -> float:
        return score(states, False)

    best = states = most
    while states > 1:
        states = (states + 1) // 2
        best = min(states, best, key=bits)
    for ratio in (2 ** (1 / 2), 2 ** (1 / 4), 2 ** (1 / 8)):
        nearby = {max(1, math.floor(best / ratio)), best, min(most, math.ceil(best * ratio))}
        best = min(sorted(nearby), key=bits)
    # Tapering halves the states that count, so it needs room above the best size.
    for ratio in (2, 3):
        if 1.5 * best > most or score(min(ratio * best, most), True) > bits(best):
            break


def _double_states(score: Score, most: int) -> None:
    """Score a quarter, a half and all of ``most``, for as long as that pays.

    A windowed model's score changes smoothly with its size, and its cost with the square of that.
    So the smallest size also decides whether to taper.
    """
    taper = score(most // 4, True) < score(most // 4, False)
    for states in (most // 2, most):
        if score(states, taper) > (1 - _WORTH_MORE_STATES) * score(states // 2, taper):
            break


def learn(
    sequences: Sequences,
    *,
    validation: Sequences | None = None,
    mode: str | None = None,
    max_length: int | None = None,
    basis: str | None = None,
    basis_size: int | None = None,
    scaling: float | None = None,
    states: int | None = None,
    max_states: int = 2000,
    counts: bool = True,
    symbols: Iterable[Symbol] = (),
    seed: int = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> SequenceModel:
    """Learn a model, choosing its mode, moment size, basis and states on held-out data.

    A setting that you give is kept fixed. ``model.trials`` lists what was tried.

    Args:
        sequences: The sequences, as strings of characters, or as lists or arrays of tokens or
            integers.
        validation: The held-out sequences. By default a tenth of ``sequences`` is set aside, and
            the best setting is fitted again to all of them.
        mode: ``"windowed"`` learns the counts of strings up to ``max_length`` and predicts from the
            last ``max_length - 1`` symbols, as the paper does. It suits text. ``"untruncated"``
            takes its basis from strings under half that length and carries its state along the
            whole sequence. It suits data from a small automaton or a hidden Markov model. By
            default both are tried.
        max_length: The moment size, which is the length of the longest substrings that are counted.
        basis: How the rows and columns of the Hankel matrix are chosen, as one of the methods of
            ``select_basis``.
        basis_size: The size of a basis whose method needs one.
        scaling: Rows and columns of the Hankel matrix are weighted by (frequency + 5) ** -scaling.
            The default is 0.25 in the windowed mode, and otherwise 0.375.
        states: The number of states. There are fewer if the rank of the counts is lower.
        max_states: The most states to consider. Time grows with its square.
        counts: Whether a windowed model interpolates with the counts themselves.
        symbols: Symbols that belong to the alphabet even if they never occur.
        seed: The seed of the held-out split, of random bases and of the randomized decomposition.
        threads: The most threads to use. The default is all cores.
        time_limit: Seconds after which nothing further is tried. The best is then still fitted.
        progress: Whether to show a progress bar. By default it appears only in a terminal.

    Example:
        >>> model = learn(["ab" * n for n in range(1, 4)] * 50)
        >>> model.predict(["aba"], k=1).symbols
        [['b']]
    """
    max_states = whole_number(max_states, "max_states", least=1)
    run = Run(threads, time_limit=time_limit, progress=progress, description="Learning", seed=seed)
    with run, run.limit_libraries():
        data, given = read_training(sequences, validation, symbols)
        training, held_out = _hold_out(data, given, run)
        search = _Search(training, held_out, states is not None, counts, run)
        run.stage("Learning", 1)

        def settings_of(mode: str, most: int) -> Settings:
            most = min(most, max_states) if states is None else states
            return data.settings(mode, max_length, basis, basis_size, scaling, most)

        modes = [mode] if mode else MODES[max_length is not None and max_length < 3 :]
        first = {each: settings_of(each, _UNTRUNCATED_STATES) for each in modes}
        length, counted = 0, math.inf
        if "windowed" in first:
            length, counted = search.choose_window(max_length and first["windowed"].max_length)
        if "untruncated" in first:
            search.attempt(first["untruncated"], asked_for=True, rival=counted)
            if basis is None and basis_size is None and search.least_bits < _CLOSE * counted:
                for other, size in _OTHER_BASES:
                    tried = replace(first["untruncated"], basis=other, basis_size=size)
                    search.attempt(tried, asked_for=False)
        if "windowed" in first:
            most = max_states if counted < _CLOSE * search.least_bits else _UNTRUNCATED_STATES
            if max_length is None:
                most = min(most, _MOST_FACTOR_NUMBERS // training.count(length).structural_rank + 1)
            tried = replace(settings_of("windowed", most), max_length=length)
            search.attempt(tried, asked_for=max_length is not None, rival=search.least_bits)

        assert search.best is not None
        (settings, _), predictor = search.best
        if given is None:
            run.bar.advance(0, f"Fitting {settings}")
            predictor = replace(data.fit(settings, "auto", run, counts), gates=predictor.gates)
    settings = replace(settings, states=predictor.automaton.states)
    return SequenceModel(predictor, settings, tuple(search.trials))


def _hold_out(data: Sample, given: Corpus | None, run: Run) -> tuple[Sample, Corpus]:
    """Return what to fit the trials to, and what to score them on."""
    n_codes = data.alphabet.n_codes
    if given is not None:
        return data, split(given, 1, n_codes, run.random())[1]
    rest, held_out = split(data.corpus, _HELD_OUT_SHARE, n_codes, run.random())
    share = len(rest.codes) / len(data.corpus.codes)
    return Sample(data.alphabet, rest, share * data.samples) if share else data, held_out
