"""Turning text, tokens or integers into one flat array of codes, and back."""

import enum
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self, TypeAlias

import numpy as np

from matchless.runtime.errors import InputError, InputTypeError

Symbol: TypeAlias = str | int
Sequences: TypeAlias = Iterable[Sequence[Symbol] | np.ndarray] | str
"""Strings of characters, or lists or arrays of tokens or integers. A string is one sequence."""


class Marker(enum.Enum):
    """What can stand in a sequence beside its symbols."""

    END = "</s>"
    UNKNOWN = "<unk>"
    START = "<s>"

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Corpus:
    """Coded sequences end to end: number ``i`` is ``codes[offsets[i]:offsets[i + 1]]``."""

    codes: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, codes: np.ndarray, lengths: np.ndarray) -> Self:
        return cls(codes.astype(np.int32, copy=False), np.append(0, np.cumsum(lengths)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def first(self) -> np.ndarray:
        """Whether each position opens a sequence."""
        first = np.zeros(len(self.codes) + 1, bool)
        first[self.offsets] = True
        return first[:-1]

    def slices(self, starts: np.ndarray, lengths: np.ndarray) -> "Corpus":
        """Return the given stretches of ``codes`` as sequences."""
        shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        return Corpus.from_lengths(self.codes[np.arange(len(shifts)) + shifts], lengths)

    def take(self, chosen: np.ndarray | slice) -> "Corpus":
        return self.slices(self.offsets[:-1][chosen], self.lengths[chosen])

    def wrapped(self, before: int | None = None, after: int | None = None) -> "Corpus":
        """Return the sequences with a code put before each, after each, or both."""
        sides = [(self.offsets[1:], after), (self.offsets[:-1], before)]
        places = [place for place, code in sides if code is not None]
        if not places:
            return self
        codes = np.insert(self.codes, np.concatenate(places), 0)
        wrapped = Corpus.from_lengths(codes, self.lengths + len(places))
        if before is not None:
            wrapped.codes[wrapped.offsets[:-1]] = before
        if after is not None:
            wrapped.codes[wrapped.offsets[1:] - 1] = after
        return wrapped

    def steps(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each step in time, the sequences still running and their positions."""
        running = np.arange(len(self))
        for step in range(self.lengths.max(initial=0)):
            running = running[self.lengths[running] > step]
            yield running, self.offsets[running] + step


def _flatten(sequences: Sequences) -> tuple[str | list[Any], np.ndarray]:
    """Return all symbols end to end, as one string if every sequence is one, and the lengths."""
    items: list[Any] = [sequences] if isinstance(sequences, str) else list(sequences)
    try:
        lengths = np.fromiter(map(len, items), np.int64, len(items))
    except TypeError:
        index = next(i for i, item in enumerate(items) if not hasattr(item, "__len__"))
        raise InputTypeError(
            f"sequences[{index}] is {items[index]!r}, not a string or a list of symbols; "
            "give a single sequence as [sequence]."
        ) from None
    if items and all(isinstance(item, str) for item in items):
        return "".join(items), lengths
    lists = (item.tolist() if hasattr(item, "tolist") else item for item in items)
    return list(chain.from_iterable(lists)), lengths


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def _distinct(symbols: Iterable[Any]) -> list[Any]:
    """Return the distinct symbols in order, as plain strings or plain integers."""
    try:
        found = set(symbols)
    except TypeError as error:
        raise InputTypeError(f"symbols must be strings or integers: {error}.") from None
    if all(isinstance(symbol, str) for symbol in found):
        return sorted(map(str, found))
    for symbol in found:
        if not isinstance(symbol, numbers.Integral):
            raise InputTypeError(
                f"symbols must be all strings or all integers, but one is {symbol!r}."
            )
    return sorted(map(int, found))


@dataclass(frozen=True)
class Alphabet:
    """The symbols of a model. Their codes are their positions; the three markers come next.

    Attributes:
        symbols: Strings or integers, in order.
        text: Whether sequences are strings of characters rather than lists.
    """

    symbols: tuple[Any, ...]
    text: bool = False

    @classmethod
    def read(cls, sequences: Sequences, extra: Iterable[Symbol] = ()) -> tuple[Self, Corpus]:
        """Return the alphabet of ``sequences`` and ``extra`` symbols, and the coded sequences."""
        flat, lengths = _flatten(sequences)
        if not len(lengths):
            raise InputError("there are no sequences to learn from.")
        seen: Iterable[Any] = flat
        if isinstance(flat, str):
            seen = map(chr, np.flatnonzero(np.bincount(_code_points(flat))))
        symbols = _distinct(chain(seen, extra))
        text = isinstance(flat, str) and all(isinstance(s, str) and len(s) == 1 for s in symbols)
        alphabet = cls(tuple(symbols), text)
        return alphabet, alphabet._encode(flat, lengths)

    @property
    def end(self) -> int:
        return len(self.symbols)

    @property
    def unknown(self) -> int:
        return len(self.symbols) + 1

    @property
    def start(self) -> int:
        return len(self.symbols) + 2

    @property
    def n_codes(self) -> int:
        return len(self.symbols) + 3

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        """What each code stands for."""
        return (*self.symbols, *Marker)

    @cached_property
    def code_of(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.labels)}

    def encode(self, sequences: Sequences) -> Corpus:
        """Code ``sequences``. Symbols from outside the alphabet become ``UNKNOWN``."""
        return self._encode(*_flatten(sequences))

    def _encode(self, flat: str | list[Any], lengths: np.ndarray) -> Corpus:
        if isinstance(flat, str) and self.text:
            points = _code_points(flat)
            known = _code_points("".join(self.symbols))
            table = np.full(max(points.max(initial=0), known.max(initial=0)) + 1, self.unknown)
            table[known] = np.arange(len(known))
            return Corpus.from_lengths(table.astype(np.int32)[points], lengths)
        if isinstance(flat, str) and flat:
            raise InputTypeError(
                "this alphabet holds tokens or integers: give each sequence as a list."
            )
        codes = np.fromiter(map(self.code_of.get, flat, repeat(self.unknown)), np.int32, len(flat))
        unseen = {flat[i] for i in np.flatnonzero(codes == self.unknown)} - {Marker.UNKNOWN}
        _distinct([*self.symbols[:1], *unseen])  # A symbol of the wrong type is a mistake.
        if ((codes == self.end) | (codes == self.start)).any():
            raise InputError("START and END cannot stand inside a sequence.")
        return Corpus.from_lengths(codes, lengths)

    def decode(self, codes: Iterable[int]) -> Any:
        """Return one sequence, as a string if the alphabet is text and as a list otherwise."""
        labels = [self.labels[code] for code in codes]
        return "".join(map(str, labels)) if self.text else labels
