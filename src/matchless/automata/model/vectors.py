"""The automaton's state vector after each context of a corpus, a block at a time."""

from collections.abc import Iterator

import numpy as np

from matchless.automata.counts.alphabet import Corpus
from matchless.automata.counts.substrings import Substrings
from matchless.automata.memory import memory_limit
from matchless.automata.model.automaton import WeightedAutomaton
from matchless.runtime.kernel import kernel
from matchless.runtime.threads import spans

_BLOCK_NUMBERS = 1 << 23  # This is 64 MB in float64, and one block is held for each level.
_PRODUCTS_PER_CALL = 1 << 29  # A kernel returns after about this many, so that Ctrl-C is heard.
# A vector that shrinks by this much in one step has met a symbol that cannot come there.
_LOST = 1e-12
# Along a sequence, a vector keeps its length between these multiples of the initial one's. Within
# them its scores are true rates, which tells the gates that a prefix is a common one.
_SHORTEST, _LONGEST = 1e-6, 1e3


def block_size(automaton: WeightedAutomaton) -> int:
    """Return how many state vectors, or rows of scores, to hold at once.

    Each block reads every operator, so a large automaton needs many vectors to a block.
    """
    numbers = _BLOCK_NUMBERS
    if (wanted := 3 * automaton.states**2) > numbers:
        numbers = min(wanted, 8 * _BLOCK_NUMBERS, int(memory_limit() / 300))
    return max(1, numbers // max(automaton.states, automaton.alphabet.n_codes))


def window_vectors(
    automaton: WeightedAutomaton, strings: Substrings
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield the vector of each string that is the context of a longer one, computed once.

    Each item is a range of ``strings``, the contexts among them, and those contexts' vectors.
    """
    is_context = np.zeros(len(strings), bool)
    is_context[strings.parent[1:]] = True
    size = block_size(automaton)

    def descend(
        contexts: np.ndarray, vectors: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        children = strings.children(slice(contexts[0], contexts[-1] + 1))
        yield children, contexts, vectors
        longer = children.start + np.flatnonzero(is_context[children])
        for span in spans(len(longer), size):
            parents = np.searchsorted(contexts, strings.parent[longer[span]])
            codes = strings.last[longer[span]]
            yield from descend(longer[span], automaton.operators.advance(vectors[parents], codes))

    return descend(np.zeros(1, np.int64), automaton.initial[None])


@kernel
def _keep_in_range(vector: np.ndarray, previous: np.ndarray, initial: np.ndarray) -> None:
    new, old, usual = 0.0, 0.0, 0.0
    for i in range(len(vector)):
        new += vector[i] ** 2
        old += previous[i] ** 2
        usual += initial[i] ** 2
    lost = not new > old * _LOST**2
    scale = np.sqrt(min(max(new, usual * _SHORTEST**2), usual * _LONGEST**2) / new)
    for i in range(len(vector)):
        vector[i] = initial[i] if lost else vector[i] * scale


@kernel
def keep_in_range(vectors: np.ndarray, previous: np.ndarray, initial: np.ndarray) -> None:
    """Rescale each row after a step from ``previous``; a lost one starts again from ``initial``."""
    for row in range(len(vectors)):
        _keep_in_range(vectors[row], previous[row], initial)


@kernel
def _follow(
    table: np.ndarray,
    initial: np.ndarray,
    codes: np.ndarray,
    first: np.ndarray,
    vector: np.ndarray,
    before: np.ndarray,
) -> None:
    """Record ``vector`` before each code, and then move it on."""
    n = len(vector)
    for position in range(len(codes)):
        for i in range(n):
            before[position, i] = initial[i] if first[position] else vector[i]
            vector[i] = 0.0
        code = codes[position]
        for i in range(n):
            weight = before[position, i]
            for j in range(n):
                vector[j] += weight * table[code, i, j]
        _keep_in_range(vector, before[position], initial)


def history_vectors(
    automaton: WeightedAutomaton, corpus: Corpus
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions, each once, and the vector of all that precedes each in its sequence."""
    initial, table, size = automaton.initial, automaton.operators.table, block_size(automaton)
    if table is not None:
        vector = initial.copy()
        for span in spans(len(corpus.codes), min(size, _PRODUCTS_PER_CALL // table[0].size)):
            before = np.empty((span.stop - span.start, len(vector)))
            _follow(table, initial, corpus.codes[span], corpus.first[span], vector, before)
            yield np.arange(span.start, span.stop), before
        return
    for span in spans(len(corpus), size):
        vectors = np.tile(initial, (span.stop - span.start, 1))
        for running, positions in corpus.take(span).steps():
            positions = positions + corpus.offsets[span.start]
            before = vectors[running]
            yield positions, before
            moved = automaton.operators.advance(before, corpus.codes[positions])
            keep_in_range(moved, before, initial)
            vectors[running] = moved
