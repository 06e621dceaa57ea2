"""Searching for the settings of a sequence model on held-out data."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from matchless.automata.counts.alphabet import Corpus, Sequences
from matchless.automata.fitting import Training, read_training, split
from matchless.automata.memory import TooLargeError
from matchless.automata.model.predictor import Predictor
from matchless.automata.model.sequences import SequenceModel
from matchless.automata.model.settings import MODES, Settings, Trial
from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.progress import Progress
from matchless.runtime.threads import limit_blas, thread_count

_OTHER_BASES: dict[str, list[tuple[str, int | None]]] = {
    "untruncated": [("most-frequent", 2000), ("frequency-first", None)],
    "windowed": [("frequency-first", None)],
}
_UNTRUNCATED_STATES = 200
_WINDOWED_LENGTHS = range(3, 13)
# A longer window must save this share of the bits for the next one to be tried.
_WORTHWHILE = 0.005
# The most numbers, basis × states, in a fit that the search itself proposes.
_FACTOR_SIZE = 50_000_000
# With fewer states, the products are so small that a second BLAS thread only slows them.
_THREADED_STATES = 500


@dataclass
class _Search:
    """Tries settings on held-out data, and remembers the best."""

    data: Training
    held_out: Corpus
    fixed_states: bool
    seed: int
    threads: int | None
    deadline: float
    bar: Progress
    trials: list[Trial] = field(default_factory=list)
    best: tuple[Trial, Predictor] | None = None

    def attempt(self, settings: Settings, asked_for: bool = False) -> Trial | None:
        """Return the best number of states up to ``settings.states``, with its score.

        A setting is passed over once time is up, or if it is too large and was not asked for.
        """
        if self.trials and time.monotonic() > self.deadline:
            return None
        with limit_blas(1 if settings.states < _THREADED_STATES else thread_count(self.threads)):
            return self._attempt(settings, asked_for)

    def _attempt(self, settings: Settings, asked_for: bool) -> Trial | None:
        self.bar.advance(description=f"Trying {settings}")
        try:
            if settings.mode == "windowed" and not (asked_for or self.fixed_states):
                rank = self.data.count(settings.max_length).structural_rank
                settings = replace(settings, states=min(settings.states, _FACTOR_SIZE // rank + 1))
            whole = self.data.fit(settings, "auto", self.seed, self.threads)
        except TooLargeError:
            if asked_for or not self.trials:
                raise
            return None
        most = whole.automaton.states
        scores: dict[tuple[int, bool], float] = {}

        def bits(states: int, taper: bool = False) -> float:
            if (states, taper) not in scores:
                automaton = whole.automaton.truncate(states)
                smaller = replace(whole, automaton=automaton.taper() if taper else automaton)
                predictor, score = smaller.tuned(self.held_out)
                scores[states, taper] = score
                predictor.automaton.operators.release()
                if self.best is None or score < self.best[0].bits:
                    trial = Trial(replace(settings, states=states, taper=taper), score)
                    self.best = trial, predictor
                self.bar.advance()
            return scores[states, taper]

        if self.fixed_states:
            bits(most)
        else:
            sharp = _best_states(bits, most, thorough=whole.history)
            for ratio in (2, 3):
                if 1.5 * sharp > most or bits(min(ratio * sharp, most), True) > bits(sharp):
                    break
        states, taper = min(scores, key=scores.__getitem__)
        trial = Trial(replace(settings, states=states, taper=taper), scores[states, taper])
        self.trials.append(trial)
        return trial

    def grow_window(self, settings: Settings) -> Settings | None:
        """Lengthen the window while that pays, and return the best one's settings."""
        best, best_bits, states = None, math.inf, settings.states
        for max_length in _WINDOWED_LENGTHS:
            tried = replace(settings, max_length=max_length, states=states)
            trial = self.attempt(tried)
            if trial is None or trial.bits >= best_bits:
                break
            if not self.fixed_states:
                growth = 2 if trial.settings.taper else 4
                states = min(settings.states, growth * trial.settings.states + 200)
            best = replace(tried, states=min(states, tried.states))
            gain, best_bits = best_bits - trial.bits, trial.bits
            if gain < _WORTHWHILE * best_bits:
                break
        return best


def _best_states(bits: Callable[[int], float], most: int, thorough: bool) -> int:
    """Return the number of states with the fewest bits, halving from ``most`` and then refining.

    A windowed model's score changes smoothly with its size. An untruncated one has a sharp best at
    the true rank, among many larger sizes that are nearly as good, so all halvings are tried.
    """
    best = states = most
    while states > 1 and (thorough or 3 * states > 2 * best):
        states = (states + 1) // 2
        best = min(states, best, key=bits)
    for ratio in (1.41, 1.19, 1.09) if thorough else (1.41,):
        nearby = {max(1, math.floor(best / ratio)), best, min(most, math.ceil(best * ratio))}
        best = min(sorted(nearby), key=bits)
    return best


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
    symbols: Iterable[Any] = (),
    seed: int = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> SequenceModel:
    """Learn a model, choosing its mode, moment size, basis and states on held-out data.

    Any setting of ``fit`` that is given here is kept fixed. ``model.trials`` lists what was tried.

    Args:
        sequences: Strings, or lists or arrays of tokens or integers.
        validation: The held-out sequences. By default a tenth of ``sequences`` is set aside, and
            the best setting is fitted again to all of them.
        max_states: The most states to consider. Time grows with its square.
        time_limit: Seconds after which no further setting is started.
        progress: Whether to show a bar; by default only in a terminal.

    Example:
        >>> model = learn(["ab" * n for n in range(1, 4)] * 50)
        >>> model.predict(["aba"], k=1).symbols
        [['b']]
    """
    limit = math.inf if time_limit is None else real_number(time_limit, "time_limit", least=0)
    deadline = time.monotonic() + limit
    max_states = whole_number(max_states, "max_states", least=1)
    data, given = read_training(sequences, validation, symbols)
    alphabet, rng = data.alphabet, np.random.default_rng(seed)
    if given is None:
        rest, held_out = split(data.corpus, 0.1, alphabet.n_codes, rng)
        share = len(rest.codes) / len(data.corpus.codes)
        training = Training(alphabet, rest, share * data.samples) if share else data
    else:
        training, held_out = data, split(given, 1, alphabet.n_codes, rng)[1]

    modes = [mode] if mode else MODES[max_length is not None and max_length < 3 :]
    with limit_blas(thread_count(threads)), Progress("Learning", show=progress) as bar:
        search = _Search(training, held_out, states is not None, seed, threads, deadline, bar)
        for each in modes:
            most = max_states if each == "windowed" else min(max_states, _UNTRUNCATED_STATES)
            most = most if states is None else states
            first = data.settings(each, max_length, basis, basis_size, scaling, most)
            if each == "windowed" and max_length is None:
                first = search.grow_window(first) or first
            else:
                search.attempt(first, asked_for=True)
            leads = search.best is not None and search.best[0].settings.mode == each
            if leads and basis is None and basis_size is None:
                for other, size in _OTHER_BASES[each]:
                    search.attempt(replace(first, basis=other, basis_size=size))
        assert search.best is not None
        (settings, _), predictor = search.best
        if given is None:
            bar.advance(description=f"Fitting {settings}")
            predictor = replace(data.fit(settings, "auto", seed, threads), gates=predictor.gates)
    settings = replace(settings, states=predictor.automaton.states)
    return SequenceModel(predictor, settings, tuple(search.trials))
