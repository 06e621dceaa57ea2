"""Next-symbol probabilities from an automaton of substring counts, on coded sequences.

The automaton's score for outcome σ after context c is f(cσ) = αᵀ A_c A_σ β.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from matchless.automata.counts.alphabet import Corpus
from matchless.automata.counts.substrings import Substrings, find_substrings
from matchless.automata.model import mixing, vectors
from matchless.automata.model.automaton import WeightedAutomaton
from matchless.automata.model.mixing import N_FEATURES, Evidence
from matchless.automata.model.ngrams import UNSEEN, NGrams
from matchless.runtime.threads import spans

_EVENTS_PER_BLOCK = 1 << 16  # Their evidence then takes tens of megabytes.


class Contexts(NamedTuple):
    """Where each level stands after some prefixes.

    Attributes:
        vectors: The automaton's state, shape (levels, prefixes, states). It is zero where the
            level's context is longer than the prefix.
        numbers: The context's number among the counts, shape (levels, prefixes).
    """

    vectors: np.ndarray
    numbers: np.ndarray

    def take(self, prefixes: np.ndarray) -> "Contexts":
        """Return those after the chosen ``prefixes``."""
        return Contexts(self.vectors[:, prefixes], self.numbers[:, prefixes])


@dataclass(frozen=True, eq=False)
class Predictor:
    """An automaton, and the levels of context that it is asked about.

    Attributes:
        automaton: Of substring statistics, with markers.
        window: There is a level for the last 0, 1, …, ``window`` symbols.
        history: Whether a last level reads the whole sequence so far.
        gates: How far each proposal is trusted; ``None`` uses the longest that has any weight.
        ngrams: Counts, which make a second proposal at each level. They need gates, and no history.
    """

    automaton: WeightedAutomaton
    window: int
    history: bool
    gates: np.ndarray | None = None
    ngrams: NGrams | None = None

    @property
    def n_outcomes(self) -> int:
        """The symbols, the end and the unknown symbol: every code but the start."""
        return self.automaton.alphabet.start

    @property
    def n_levels(self) -> int:
        return self.window + 1 + self.history

    @cached_property
    def _outputs(self) -> np.ndarray:
        return self.automaton.operators.times(self.automaton.final)[: self.n_outcomes].T

    def _propose(self, states: np.ndarray, gated: bool) -> Evidence:
        shares = states @ self._outputs
        return Evidence(shares, mixing.propose(shares, gated))

    def _evidence(self, corpus: Corpus, gated: bool) -> Iterator[tuple[np.ndarray, Evidence]]:
        """Yield the positions of ``corpus``, other than start markers, with their evidence."""
        strings, ends = find_substrings(corpus, self.window + 1)
        # Each string is an event: its last symbol after the rest. A spare one says nothing.
        shares, features = np.zeros(len(strings) + 1), np.zeros((len(strings) + 1, N_FEATURES))
        last = np.minimum(strings.last, self.n_outcomes - 1)
        for events, contexts, states in vectors.window_vectors(self.automaton, strings):
            proposed = self._propose(states, gated)
            rows = np.searchsorted(contexts, strings.parent[events])
            shares[events] = proposed.shares[rows, last[events]]
            features[events] = proposed.features[rows]
        counted = None if self.ngrams is None else self.ngrams.of_events(strings)

        def gather(positions: np.ndarray) -> Evidence:
            events = _events_by_level(strings, ends[positions], self.window, self.n_levels)
            own = Evidence(shares, features).take(events)
            return own if counted is None else mixing.interleave(own, counted.take(events))

        is_event = corpus.codes < self.n_outcomes
        if not self.history:
            every = np.flatnonzero(is_event)
            for span in spans(len(every), _EVENTS_PER_BLOCK):
                yield every[span], gather(every[span])
            return
        for positions, states in vectors.history_vectors(self.automaton, corpus):
            proposed = self._propose(states, gated)
            rows = np.flatnonzero(is_event[positions])
            evidence = gather(positions[rows])
            evidence.shares[-1] = proposed.shares[rows, corpus.codes[positions[rows]]]
            evidence.features[-1] = proposed.features[rows]
            yield positions[rows], evidence

    def log_probabilities(self, corpus: Corpus) -> np.ndarray:
        """Return the log-probability of each position given what precedes it; 0 for a start."""
        logs = np.zeros(len(corpus.codes))
        for positions, evidence in self._evidence(corpus, gated=self.gates is not None):
            logs[positions] = np.log(mixing.mix(evidence, self.gates, self.n_outcomes))
        return logs

    def tuned(self, corpus: Corpus, interpolate: bool = True) -> tuple[Self, float]:
        """Return a copy with gates fitted to ``corpus``, and its bits per symbol there."""
        blocks = [evidence for _, evidence in self._evidence(corpus, gated=interpolate)]
        evidence = Evidence(*(np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True)))
        gates = mixing.fit_gates(evidence, self.n_outcomes) if interpolate else None
        return replace(self, gates=gates), mixing.bits(evidence, gates, self.n_outcomes)

    def read(self, prefixes: Corpus) -> Contexts:
        """Return where each level stands after each prefix."""
        automaton, shape = self.automaton, (self.n_levels, len(prefixes))
        states = np.zeros((*shape, automaton.states), automaton.initial.dtype)
        numbers = np.full(shape, UNSEEN)
        states[0], numbers[0] = automaton.initial, 0
        for back in range(self.window, 0, -1):
            rows = np.flatnonzero(prefixes.lengths >= back)
            codes = prefixes.codes[prefixes.offsets[rows + 1] - back]
            reached = self.window - back + 1
            moved = self._advance(Contexts(states[:reached, rows], numbers[:reached, rows]), codes)
            states[1 : reached + 1, rows], numbers[1 : reached + 1, rows] = moved
        if self.history:
            padded = prefixes.wrapped(after=automaton.alphabet.end)
            owner = np.full(len(padded.codes), -1)
            owner[padded.offsets[1:] - 1] = np.arange(len(padded))
            for positions, before in vectors.history_vectors(automaton, padded):
                final = owner[positions] >= 0
                states[-1, owner[positions[final]]] = before[final]
        return Contexts(states, numbers)

    def _advance(self, contexts: Contexts, codes: np.ndarray) -> Contexts:
        states, numbers = contexts
        flat = states.reshape(-1, states.shape[2])
        moved = self.automaton.operators.advance(flat, np.tile(codes, len(states)))
        if self.ngrams is not None:
            numbers = self.ngrams.extend(numbers, codes)
        return Contexts(moved.reshape(states.shape), numbers)

    def push(self, contexts: Contexts, codes: np.ndarray) -> Contexts:
        """Return what ``read`` would give with one more code after each prefix."""
        growing = Contexts(*(np.delete(part, self.window, axis=0) for part in contexts))
        moved = self._advance(growing, codes)
        if self.history:
            before = np.ascontiguousarray(contexts.vectors[-1])
            vectors.keep_in_range(moved.vectors[-1], before, self.automaton.initial)
        parts = zip(contexts, moved, strict=True)
        return Contexts(*(np.concatenate([old[:1], new]) for old, new in parts))

    def distributions(self, contexts: Contexts) -> np.ndarray:
        """Return the probability of every outcome, shape (prefixes, outcomes)."""
        states, numbers = contexts
        proposed = self._propose(states.reshape(-1, states.shape[2]), self.gates is not None)
        evidence = Evidence(*(part.reshape(*numbers.shape, -1) for part in proposed))
        if self.ngrams is not None:
            evidence = mixing.interleave(evidence, self.ngrams.after(numbers))
        return mixing.mix(evidence, self.gates, self.n_outcomes)

    def batches(self, count: int) -> list[slice]:
        """Cut ``count`` prefixes into as many as ``read`` should hold at once."""
        return spans(count, max(1, 2 * vectors.block_size(self.automaton) // self.n_levels))

    def next_blocks(self, prefixes: Corpus) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield batches of prefixes with their distributions."""
        for span in self.batches(len(prefixes)):
            yield span, self.distributions(self.read(prefixes.take(span)))


def _events_by_level(strings: Substrings, ends: np.ndarray, window: int, levels: int) -> np.ndarray:
    """Return the string of each length up to ``window`` + 1 that ends as ``ends`` do, or -1."""
    events = np.full((levels, len(ends)), -1)
    for level in range(window, -1, -1):
        reaches = strings.length[ends] > level
        events[level] = np.where(reaches, ends, -1)
        ends = np.where(reaches, strings.link[ends], ends)
    return events


def bits_of_counts(ngrams: NGrams, window: int, corpus: Corpus) -> float:
    """Return the bits per symbol of the counts alone, interpolated to suit ``corpus``.

    This needs no decomposition, so it is a cheap guide to how long a window is worth having.
    """
    strings, ends = find_substrings(corpus, window + 1)
    n_outcomes = ngrams.n_codes - 1
    events = _events_by_level(strings, ends[corpus.codes < n_outcomes], window, window + 1)
    evidence = ngrams.of_events(strings).take(events)
    return mixing.bits(evidence, mixing.fit_gates(evidence, n_outcomes), n_outcomes)
