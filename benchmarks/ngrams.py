"""The automata's peers that have no library: counting in plain NumPy, and Kneser-Ney smoothing."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from matchless.automata import Hankel
from matchless.automata.counts.alphabet import Alphabet


def numpy_structural_rank(sequences, max_length):
    """Count level by level, assemble by gathers, and match with SciPy. Return size and rank."""
    alphabet, corpus = Alphabet.read(sequences)
    corpus = corpus.wrapped(alphabet.start, alphabet.end)
    codes, width = corpus.codes, alphabet.n_codes
    room = np.repeat(corpus.offsets[1:], corpus.lengths) - np.arange(len(codes))
    ids = np.zeros(len(codes) + 1, np.int32)  # The substring that starts at each position.
    parent, link, starts = [[0]], [[0]], [0, 1]
    for length in range(1, max_length + 1):
        at = np.flatnonzero(room >= length)
        keys = (ids[at] - starts[-2]).astype(np.int64) * width + codes[at + length - 1]
        distinct = np.flatnonzero(np.bincount(keys))
        number = np.zeros(distinct[-1] + 1, np.int32)
        number[distinct] = np.arange(len(distinct))
        found, links = number[keys], np.zeros(len(distinct), np.int32)
        links[found] = ids[at + 1]
        parent.append(distinct // width + starts[-2])
        link.append(links)
        ids[at] = found + starts[-1]
        starts.append(starts[-1] + len(distinct))
    parent, link = (np.concatenate(parts).astype(np.int32) for parts in (parent, link))
    rows, cols = [], []
    for length in range(max_length + 1):
        prefixes, suffixes = (
            [np.arange(*starts[length : length + 2], dtype=np.int32)] for _ in "ps"
        )
        for _ in range(length):
            prefixes.append(parent[prefixes[-1]])
            suffixes.append(link[suffixes[-1]])
        rows += prefixes[::-1]
        cols += suffixes
    rows, cols = np.concatenate(rows), np.concatenate(cols)
    graph = sparse.csr_array((np.ones(len(rows), bool), (rows, cols)))
    return starts[-1], int((maximum_bipartite_matching(graph) >= 0).sum())


def kneser_ney_bits(training, test, order):
    """Return the test bits per symbol of interpolated modified Kneser-Ney (Chen and Goodman)."""
    hankel = Hankel.from_sequences(training, order)
    alphabet, strings = hankel.alphabet, hankel.strings
    # Below the top order a string counts its distinct left neighbours, unless it opens a sequence.
    counts = np.bincount(strings.link[1:], minlength=len(strings))
    counts = np.where(counts > 0, counts, np.rint(hankel.values * hankel.samples)).astype(np.int64)
    counts[0] = counts[strings.last == alphabet.start] = 0
    discounts = np.zeros(len(strings))
    for level in strings.levels[1:]:
        n = np.bincount(np.minimum(counts[level], 5), minlength=6)[1:5] + 1e-9
        table = np.arange(1, 4) - np.arange(2, 5) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:3]
        table = np.append(0, np.clip(table, 0.1, [1, 2, 3]))
        discounts[level] = table[np.minimum(counts[level], 3)]
    totals = np.bincount(strings.parent, counts, len(strings))
    spared = np.bincount(strings.parent, discounts, len(strings))
    keys = (strings.parent.astype(np.int64) * alphabet.n_codes + strings.last)[1:]

    corpus = alphabet.encode(test).wrapped(alphabet.start, alphabet.end)
    shares = np.full(len(corpus.codes), 1 / alphabet.start)
    contexts = np.zeros(len(shares), np.int64)
    for _ in range(order):
        wanted = contexts * alphabet.n_codes + corpus.codes
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        found = np.where(keys[found] == wanted, found + 1, -1)
        kept = np.where(found > 0, counts[found] - discounts[found], 0)
        seen = (contexts >= 0) & (totals[contexts] > 0)
        shares[seen] = (kept + spared[contexts] * shares)[seen] / totals[contexts[seen]]
        contexts = np.where(corpus.first, -1, np.roll(found, 1))
    return float(-np.log2(shares[~corpus.first]).mean())
