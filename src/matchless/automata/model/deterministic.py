"""A deterministic probabilistic automaton that approximates a predictor."""

import heapq

import numpy as np
from scipy import sparse

from matchless.automata.counts.alphabet import Corpus
from matchless.automata.memory import reserve
from matchless.automata.model.automaton import WeightedAutomaton
from matchless.automata.model.operators import Operators
from matchless.automata.model.predictor import Predictor

Context = tuple[int, ...]


def _likeliest_contexts(predictor: Predictor, count: int) -> dict[Context, np.ndarray]:
    """Return the most frequent contexts with their distributions, each after its own prefix."""
    alphabet = predictor.automaton.alphabet
    longest = count if predictor.history else max(predictor.window, 1)
    found: dict[Context, np.ndarray] = {}
    waiting: list[tuple[float, Context]] = [(-1.0, ()), (-1.0, (alphabet.start,))]
    while waiting and len(found) < count:
        rate, context = heapq.heappop(waiting)
        corpus = Corpus.from_lengths(np.array(context), np.array([len(context)]))
        found[context] = shares = predictor.distributions(predictor.read(corpus))[0]
        if context == (alphabet.start,):
            rate = -found[()][alphabet.end]  # Sequences start as often as they end.
        if len(context) < longest:
            for code in np.argsort(-shares[: alphabet.end], kind="stable")[:count].tolist():
                heapq.heappush(waiting, (rate * shares[code], (*context, code)))
    return found


def deterministic_automaton(predictor: Predictor, states: int) -> WeightedAutomaton:
    """Return an automaton of string probabilities whose states are the most frequent contexts.

    Each symbol leads to the longest context that ends the sequence so far.
    """
    alphabet = predictor.automaton.alphabet
    task = f"a deterministic automaton with {states:,} states"
    reserve(200 * states * (states + alphabet.n_codes), task, "ask for fewer")
    found = _likeliest_contexts(predictor, states)
    contexts, n = sorted(found, key=len), len(found)
    number = {context: state for state, context in enumerate(contexts)}
    # As in Aho and Corasick's matcher, a missing arc is taken from the longest proper suffix.
    targets, suffixes = np.zeros((n, alphabet.n_codes), np.int64), np.zeros(n, np.int64)
    children: list[list[Context]] = [[] for _ in contexts]
    for context in contexts[1:]:
        children[number[context[:-1]]].append(context)
    for state in range(n):
        targets[state] = targets[suffixes[state]]
        for child in children[state]:
            suffixes[number[child]] = targets[state, child[-1]]
            targets[state, child[-1]] = number[child]

    weights = np.zeros(targets.shape)
    weights[:, : alphabet.start] = [found[context] for context in contexts]
    final = weights[:, alphabet.end].copy()
    weights[:, alphabet.end] = 0
    places = np.arange(weights.size + 1)
    cores = sparse.csr_array((weights.T.ravel(), targets.T.ravel(), places), (weights.size, n))
    identity = np.eye(n)
    operators = Operators(identity, identity, cores, places[:-1] % n, places[::n])
    separator = "" if alphabet.text else " "
    names = tuple(separator.join(map(str, alphabet.decode(context))) or "ε" for context in contexts)
    initial = identity[number[alphabet.start,]]
    return WeightedAutomaton(alphabet, initial, operators, final, state_names=names)
