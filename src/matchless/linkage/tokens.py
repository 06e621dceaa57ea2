"""Records as sets of tokens, in which a rare token counts for more than a common one."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse

from matchless.runtime.kernel import kernel, unsigned
from matchless.runtime.threads import Workers, spans

_ACCENTS = re.compile("[\u0300-\u036f]")
_PUNCTUATION = re.compile(r"[^\w\s]|_")
_CODE_POINT_BITS = 21
_PAIRS_A_TASK = 1 << 17
# Each scale of intervals is this many times as wide as the one before.
_WIDENING = 4


def words_of(text: str) -> list[str]:
    """Return the words of ``text`` without case or accents. A compound also gives its parts.

    >>> words_of("Émile's PS-LX350")
    ['emiles', 'pslx350', 'emile', 's', 'ps', 'lx350']
    """
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    text = text.casefold()
    parted, marks = _PUNCTUATION.subn(" ", text)
    if not marks:
        return text.split()
    return list(dict.fromkeys(_PUNCTUATION.sub("", text).split() + parted.split()))


def incidence(rows: np.ndarray, tokens: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return the matrix that is true at each of ``rows`` and ``tokens``."""
    places = rows.astype(np.int32), tokens.astype(np.int32)
    return sparse.csr_array((np.ones(len(rows), bool), places), shape)


def word_sets(texts: Sequence[str]) -> tuple[sparse.csr_array, list[str]]:
    """Return which words each of ``texts`` has, and the words."""
    lists = list(map(words_of, texts))
    every = list(chain.from_iterable(lists))
    numbers = {word: number for number, word in enumerate(dict.fromkeys(every))}
    rows = np.repeat(np.arange(len(lists)), np.fromiter(map(len, lists), int, len(lists)))
    tokens = np.fromiter(map(numbers.__getitem__, every), int, len(every))
    return incidence(rows, tokens, (len(lists), len(numbers))), list(numbers)


def ngram_sets(words: Sequence[str], length: int) -> sparse.csr_array:
    """Return which runs of up to three characters each word has, with a space at either end."""
    padded = "".join(f" {word} " for word in words).encode("utf-32-le", "surrogatepass")
    characters = np.frombuffer(padded, "<u4").astype(np.int64)
    owners = np.repeat(np.arange(len(words)), np.fromiter(map(len, words), int, len(words)) + 2)
    starts = np.flatnonzero(owners[: 1 - length] == owners[length - 1 :])
    keys = sum(characters[starts + k] << _CODE_POINT_BITS * k for k in range(length))
    distinct, tokens = np.unique(keys, return_inverse=True)
    return incidence(owners[starts], tokens, (len(words), len(distinct)))


def interval_sets(ranks: np.ndarray) -> sparse.csr_array:
    """Return the intervals, of all widths, that hold each rank. Near ranks share many of them."""
    rows = np.flatnonzero(~np.isnan(ranks))
    tokens: list[np.ndarray] = []
    count, width = 0, _WIDENING
    while width < len(rows) / _WIDENING or not tokens:
        for shift in (0, width // 2):  # Neighbours that one grid parts are together in the other.
            tokens.append(count + (ranks[rows] + shift) // width)
            count += len(rows) // width + 2
        width *= _WIDENING
    return incidence(np.tile(rows, len(tokens)), np.concatenate(tokens), (len(ranks), count))


@dataclass(frozen=True)
class TokenSets:
    """The tokens of each record: first those of the left register, then those of the right."""

    members: sparse.csr_array

    @cached_property
    def counts(self) -> np.ndarray:
        """How many records have each token."""
        return np.bincount(self.members.indices, minlength=self.members.shape[1])

    @cached_property
    def weights(self) -> np.ndarray:
        """Each token's inverse document frequency."""
        return np.log1p(self.members.shape[0] / np.maximum(self.counts, 1)).astype(np.float32)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The total weight of each record's tokens."""
        return self.members @ self.weights

    def vectors(self, importance: float = 1) -> sparse.csr_array:
        """Return rows whose inner products are ``importance`` times the cosines of the sets."""
        tokens, starts = self.members.indices, self.members.indptr
        shares = self.weights[tokens] / np.repeat(self.sizes, np.diff(starts))
        values = np.sqrt(np.float32(importance) * shares)
        return sparse.csr_array((values, tokens.copy(), starts), self.members.shape)

    def shared(
        self, first: np.ndarray, second: np.ndarray, workers: Workers, weighted: bool = True
    ) -> np.ndarray:
        """Return the weight, or the number, of the tokens that both records of each pair have."""
        totals = np.empty(len(first), np.float32)
        weights = self.weights if weighted else np.ones(self.members.shape[1], np.float32)
        sets = self.members.indptr, self.members.indices, weights
        workers.map(
            lambda part: _sum_shared(*sets, first[part], second[part], totals[part]),
            spans(len(first), _PAIRS_A_TASK),
        )
        return totals


@kernel
def _sum_shared(
    starts: np.ndarray,
    tokens: np.ndarray,
    weights: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Spread out the weights of a first record once, for all the pairs in a row that have it."""
    spread = np.zeros(len(weights), np.float32)
    for pair in range(len(first)):
        i, j = first[pair], second[pair]
        if pair == 0 or first[pair - 1] != i:
            for at in range(starts[i], starts[i + 1]):
                spread[tokens[at]] = weights[tokens[at]]
        total = 0.0
        for at in range(unsigned(starts[j]), unsigned(starts[j + 1])):
            total += float(spread[unsigned(tokens[at])])
        totals[pair] = total
        if pair + 1 < len(first) and first[pair + 1] != i:
            for at in range(starts[i], starts[i + 1]):
                spread[tokens[at]] = 0
