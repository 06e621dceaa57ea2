"""Next-symbol probabilities from an automaton of substring counts, on coded sequences.

The automaton's score for outcome σ after context c is f(cσ) = αᵀ A_c A_σ β.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from matchless.automata.counts.alphabet import Corpus
from matchless.automata.counts.substrings import find_substrings
from matchless.automata.model import mixing, vectors
from matchless.automata.model.automaton import WeightedAutomaton
from matchless.automata.model.mixing import N_FEATURES, Evidence
from matchless.runtime.threads import spans

_EVENTS_PER_BLOCK = 1 << 18


@dataclass(frozen=True, eq=False)
class Predictor:
    """An automaton, and the levels of context that it is asked about.

    Attributes:
        automaton: Of substring statistics, with markers.
        window: There is a level for the last 0, 1, …, ``window`` symbols.
        history: Whether a last level reads the whole sequence so far.
        gates: How far each level is trusted; ``None`` uses the longest that has any weight.
    """

    automaton: WeightedAutomaton
    window: int
    history: bool
    gates: np.ndarray | None = None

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

    def _propose(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = states @ self._outputs
        return shares, mixing.propose(shares, gated=self.gates is not None)

    def _evidence(self, corpus: Corpus) -> Iterator[tuple[np.ndarray, Evidence]]:
        """Yield the positions of ``corpus``, other than start markers, with their evidence."""
        strings, ends = find_substrings(corpus, self.window + 1)
        # Each string is an event: its last symbol after the rest. A spare one says nothing.
        shares, features = np.zeros(len(strings) + 1), np.zeros((len(strings) + 1, N_FEATURES))
        last = np.minimum(strings.last, self.n_outcomes - 1)
        for events, contexts, states in vectors.window_vectors(self.automaton, strings):
            proposed, traits = self._propose(states)
            rows = np.searchsorted(contexts, strings.parent[events])
            shares[events], features[events] = proposed[rows, last[events]], traits[rows]

        def gather(positions: np.ndarray) -> Evidence:
            chain, event = np.full((self.n_levels, len(positions)), -1), ends[positions]
            for level in range(self.window, -1, -1):
                reaches = strings.length[event] > level
                chain[level] = np.where(reaches, event, -1)
                event = np.where(reaches, strings.link[event], event)
            return Evidence(shares[chain], features[chain])

        is_event = corpus.codes < self.n_outcomes
        if not self.history:
            every = np.flatnonzero(is_event)
            for span in spans(len(every), _EVENTS_PER_BLOCK):
                yield every[span], gather(every[span])
            return
        for positions, states in vectors.history_vectors(self.automaton, corpus):
            proposed, traits = self._propose(states)
            rows = np.flatnonzero(is_event[positions])
            evidence = gather(positions[rows])
            evidence.shares[-1] = proposed[rows, corpus.codes[positions[rows]]]
            evidence.features[-1] = traits[rows]
            yield positions[rows], evidence

    def log_probabilities(self, corpus: Corpus) -> np.ndarray:
        """Return the log-probability of each position given what precedes it; 0 for a start."""
        logs = np.zeros(len(corpus.codes))
        for positions, evidence in self._evidence(corpus):
            logs[positions] = np.log(mixing.mix(evidence, self.gates, self.n_outcomes))
        return logs

    def tuned(self, corpus: Corpus, interpolate: bool = True) -> tuple[Self, float]:
        """Return a copy with gates fitted to ``corpus``, and its bits per symbol there."""
        blank = replace(self, gates=np.zeros((self.n_levels, N_FEATURES)) if interpolate else None)
        blocks = [evidence for _, evidence in blank._evidence(corpus)]
        evidence = Evidence(*(np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True)))
        gates = mixing.fit_gates(evidence, self.n_outcomes) if interpolate else None
        bits = -np.log2(mixing.mix(evidence, gates, self.n_outcomes)).mean()
        return replace(self, gates=gates), float(bits)

    def read(self, prefixes: Corpus) -> np.ndarray:
        """Return each level's vector after each prefix, shape (levels, prefixes, states).

        A level whose context is longer than the prefix holds zeros.
        """
        automaton = self.automaton
        states = np.zeros((self.n_levels, len(prefixes), automaton.states))
        states[0] = automaton.initial
        for back in range(self.window, 0, -1):
            rows = np.flatnonzero(prefixes.lengths >= back)
            codes = prefixes.codes[prefixes.offsets[rows + 1] - back]
            reached = self.window - back + 1
            states[1 : reached + 1, rows] = self._advance(states[:reached, rows], codes)
        if self.history:
            padded = prefixes.wrapped(after=automaton.alphabet.end)
            owner = np.full(len(padded.codes), -1)
            owner[padded.offsets[1:] - 1] = np.arange(len(padded))
            for positions, before in vectors.history_vectors(automaton, padded):
                final = owner[positions] >= 0
                states[-1, owner[positions[final]]] = before[final]
        return states

    def _advance(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        flat = states.reshape(-1, states.shape[2])
        moved = self.automaton.operators.advance(flat, np.tile(codes, len(states)))
        return moved.reshape(states.shape)

    def push(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return what ``read`` would give with one more code after each prefix."""
        moved = self._advance(np.delete(states, self.window, axis=0), codes)
        if self.history:
            vectors.keep_in_range(
                moved[-1], np.ascontiguousarray(states[-1]), self.automaton.initial
            )
        return np.concatenate([states[:1], moved])

    def distributions(self, states: np.ndarray) -> np.ndarray:
        """Return the probability of every outcome, shape (prefixes, outcomes)."""
        shares, features = self._propose(states.reshape(-1, states.shape[2]))
        shape = states.shape[:2]
        evidence = Evidence(shares.reshape(*shape, -1), features.reshape(*shape, -1))
        return mixing.mix(evidence, self.gates, self.n_outcomes)

    def batches(self, count: int) -> list[slice]:
        """Cut ``count`` prefixes into as many as ``read`` should hold at once."""
        return spans(count, max(1, 2 * vectors.block_size(self.automaton) // self.n_levels))

    def next_blocks(self, prefixes: Corpus) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield runs of prefixes with their distributions."""
        for span in self.batches(len(prefixes)):
            yield span, self.distributions(self.read(prefixes.take(span)))
