"""Slow, obvious versions of the counts and of the Hankel matrix, and known sources of sequences."""

from collections import Counter
from itertools import product

import numpy as np

from matchless.automata import WeightedAutomaton

PAPER_TABLE = dict.fromkeys(["", "aab", "b", "bb", "c", "ca", "cb"], 1.0)


def all_strings(letters, longest):
    return ["".join(x) for n in range(longest + 1) for x in product(letters, repeat=n)]


def random_strings(rng, count, letters="abc", longest=9):
    return ["".join(rng.choice(list(letters), rng.integers(longest + 1))) for _ in range(count)]


def statistics(strings, max_length, statistic):
    counts = Counter()
    for x in strings:
        cuts = range(len(x) + 1)
        spans = {
            "string": [(0, len(x))],
            "prefix": [(0, j) for j in cuts],
            "substring": [(i, j) for i in cuts for j in cuts if i <= j],
        }
        counts.update(x[i:j] for i, j in spans[statistic] if j - i <= max_length)
    return {x: count / len(strings) for x, count in counts.items()}


def dense_hankel(table, prefixes, suffixes, middle=""):
    return np.array([[table.get(p + middle + s, 0.0) for s in suffixes] for p in prefixes])


def random_source(rng, states=3, letters="ab", stop=0.2):
    """Return a probabilistic automaton."""
    operators = rng.dirichlet(np.full(len(letters) * states, 0.3), states) * (1 - stop)
    operators = dict(zip(letters, np.split(operators, len(letters), axis=1), strict=True))
    return WeightedAutomaton.from_operators(np.eye(states)[0], operators, np.full(states, stop))


def parity_strings(rng, count):
    """Return strings that end only after an even number of a's, which no window can tell."""
    strings = ["".join(rng.choice(["a", "b"], n - 1)) for n in rng.geometric(0.15, 2 * count)]
    return [x for x in strings if x.count("a") % 2 == 0]
