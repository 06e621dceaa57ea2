"""Finding equal rows by hashing, in linear time."""

import numpy as np

from matchless.runtime.kernel import kernel
from matchless.runtime.threads import Workers, spans

_WORDS_PER_TASK = 2**21  # A few milliseconds of hashing.
_MIXERS = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93  # Odd constants whose bits are well spread.


def first_equal_rows(points: np.ndarray, workers: Workers | None = None) -> np.ndarray:
    """Return, for each row of numbers of 32 or 64 bits, the first row that has the same bits.

    >>> first_equal_rows(np.array([[1.0, 2], [3, 4], [1, 2]])).tolist()
    [0, 1, 0]
    """
    words = np.ascontiguousarray(points).view(np.uint32)
    words.flags.writeable = False
    hashes, firsts = np.empty(len(points), np.uint64), np.empty(len(points), np.int64)
    tasks = spans(len(points), max(_WORDS_PER_TASK // max(words.shape[1], 1), 1))
    (workers or Workers(1)).map(lambda task: _hash(words[task], hashes[task]), tasks)
    _find_firsts(words, hashes, np.full(2 << len(points).bit_length(), -1, np.int32), firsts)
    return firsts


@kernel
def _hash(words: np.ndarray, hashes: np.ndarray) -> None:
    half = np.uint64(32)
    for i in range(len(words)):
        total = np.uint64(0)
        for a in range(words.shape[1]):
            word = (np.uint64(words[i, a]) + (np.uint64(a + 1) << half)) * np.uint64(_MIXERS[0])
            total += (word ^ (word >> half)) * np.uint64(_MIXERS[1])
        hashes[i] = total ^ (total >> half)


@kernel
def _find_firsts(
    words: np.ndarray, hashes: np.ndarray, table: np.ndarray, firsts: np.ndarray
) -> None:
    """Enter the rows in an open-addressing ``table``, whose length is a power of two."""
    mask = len(table) - 1
    for i in range(len(words)):
        slot = np.int64(hashes[i]) & mask
        while table[slot] >= 0:
            other, same = table[slot], hashes[table[slot]] == hashes[i]
            for a in range(words.shape[1] if same else 0):
                same &= words[i, a] == words[other, a]
            if same:
                break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = i
        firsts[i] = table[slot]
