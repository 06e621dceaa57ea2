"""The columns to compare, each read from both registers as text and, if it can be, as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from matchless.frames import Column
from matchless.frames.columns import date_keys
from matchless.linkage.tokens import incidence, ngram_sets, word_sets
from matchless.runtime.errors import InputError

# A spreadsheet counts days from 1900, in five digits from 1927 on. A year or 19120623 does agree
# with a date as text.
_DAY_COUNTS = 10_000, 99_999


@dataclass(frozen=True)
class Field:
    """One variable, for the left records and then for the right ones.

    Attributes:
        codes: The number of each record's value, or −1 where it is empty.
        texts: The value that each number stands for.
        numbers: Each record's number, or date in days, with NaN where it has none.
    """

    codes: np.ndarray
    texts: list[str]
    numbers: np.ndarray

    def take(self, records: np.ndarray) -> Self:
        """Return some records."""
        return replace(self, codes=self.codes[records], numbers=self.numbers[records])

    @cached_property
    def ranks(self) -> np.ndarray:
        """About how many records have a lower number. Gaps are NaN.

        The count is smoothed. With true ranks every record would have a nearest neighbour at a
        distance of 1, which would look like a counterpart.
        """
        ordered = np.sort(self.numbers[~np.isnan(self.numbers)])
        pieces = int(np.sqrt(len(ordered)) / 2) + 1
        knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, pieces + 1).astype(int)])
        below, up_to = (np.searchsorted(ordered, knots, side) for side in ("left", "right"))
        ranks = np.interp(self.numbers, knots, (below + up_to) / 2)
        return np.where(np.isnan(self.numbers), np.nan, ranks)

    @cached_property
    def is_quantity(self) -> bool:
        """Whether the values are numbers or dates."""
        return not np.isnan(self.numbers).all()

    @cached_property
    def importance(self) -> float:
        """One more than the entropy of the values, which is low for a sex and high for a name."""
        counts = np.bincount(self.codes[self.codes >= 0])
        shares = counts[counts > 0] / counts.sum()
        return float(1 - (shares * np.log(shares)).sum())


def _numbers(column: Column) -> np.ndarray:
    """Return a column's numbers. A few mistyped ones are NaN, and are compared as text alone."""
    values = column.floats()
    values = np.where(np.isfinite(values), values, np.nan)
    if (
        column.kind != "text"
        and np.isnan(values[~column.missing]).sum() > np.isfinite(values).sum()
    ):
        column.numbers()  # It names the cause, such as dates that can be read in two ways.
    return values


def _keys(column: Column) -> list[str]:
    if column.kind != "date":
        return list(map(str, column.keys()))
    # Spelling the days anew is many times quicker than asking for each text's key.
    rows, texts = column.distinct()
    days = np.full(len(texts), np.nan)
    days[rows] = column.floats()
    keys = date_keys([None] * len(texts), days)
    return [str(key or text) for key, text in zip(keys, texts, strict=True)]


def _refuse_coded_dates(dates: Column, numbers: Column) -> None:
    """Refuse dates that one register has as counts of days, which agree with nothing."""
    values = numbers.floats()
    coded = (values >= _DAY_COUNTS[0]) & (values <= _DAY_COUNTS[1])
    if coded.any():
        raise InputError(
            "{place}: {cell} is a number, but the other register has dates in {name!r}. Give both "
            "as dates. In a spreadsheet, that takes a date format for the cells.",
            place=numbers.place(row := int(coded.argmax())),
            cell=numbers.cell(row),
            name=dates.name,
        )


def read_field(left: Column, right: Column) -> Field:
    """Return one variable from its column in each register."""
    kinds = {column.kind for column in (left, right) if not column.missing.all()}
    if kinds == {"date", "number"}:
        _refuse_coded_dates(*((left, right) if left.kind == "date" else (right, left)))
    is_quantity = kinds in ({"number"}, {"date"}, {"number", "text"})
    numbers = [_numbers(c) for c in (left, right) if is_quantity or c.kind == "date"]
    known: dict[str, int] = {}
    codes = []
    for column in (left, right):
        rows, texts = column.distinct()
        # Keys give one spelling to equal numbers and to equal dates.
        spellings = texts if kinds == {"text"} else _keys(column)
        renumbered = np.array([known.setdefault(text, len(known)) for text in spellings], int)
        codes.append(np.where(column.missing, -1, renumbered[rows]))
    values = np.concatenate(numbers) if is_quantity else np.full(len(left) + len(right), np.nan)
    return Field(np.concatenate(codes), list(known), values)


@dataclass(frozen=True)
class Vocabulary:
    """The words of all fields, numbered together so that a word is found in the wrong field too.

    Attributes:
        fields: For each field, a matrix that says which words each record has in it.
        bigrams, trigrams: Matrices that say which runs of characters each word has.
        is_code: Whether each word has a digit, as a model number does.
        digits: The length of each word that is all digits, and 0 for the others.
    """

    fields: list[sparse.csr_array]
    bigrams: sparse.csr_array
    trigrams: sparse.csr_array
    is_code: np.ndarray
    digits: np.ndarray

    @classmethod
    def of(cls, fields: Sequence[Field]) -> Self:
        """Split each distinct value of ``fields`` into words, once."""
        sets, words = word_sets([text for field in fields for text in field.texts])
        by_field, offset = [], 0
        for field in fields:
            rows = np.flatnonzero(field.codes >= 0)
            shape = len(field.codes), sets.shape[0]
            by_field.append(incidence(rows, offset + field.codes[rows], shape) @ sets)
            offset += len(field.texts)
        is_code = np.array([not word.isalpha() for word in words], bool)
        digits = np.array([len(word) * word.isdigit() for word in words], int)
        return cls(by_field, ngram_sets(words, 2), ngram_sets(words, 3), is_code, digits)
