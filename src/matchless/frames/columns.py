"""One column of a table: its kind, its gaps, and its values as numbers, labels or text."""

import datetime
import numbers
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from matchless.frames.dates import (
    date_complaint,
    in_days,
    looks_like_date,
    parse_dates,
    to_instant,
)
from matchless.frames.spellings import (
    MISSING_MARKS,
    MISSING_WORDS,
    TRUTH_VALUES,
    as_text,
    label_key,
    looks_numeric,
    plain_text,
)
from matchless.runtime.devices import is_tensor
from matchless.runtime.errors import InputError, Option

Kind = Literal["number", "truth", "date", "category", "text"]
Place = Callable[[int], str]

# How many values decide what a column of text holds. A later misfit is an error with its place.
VOTERS = 200


class Distinct(NamedTuple):
    """A column as its distinct values: row ``i`` holds ``texts[codes[i]]``, as it was typed."""

    codes: np.ndarray
    texts: list[str]


class Column(ABC):
    """Values of one kind, with gaps.

    Attributes:
        name: What the column is called.
        place: Says where a row's cell is, as in ``people.csv, line 7, column 'age'``.
        kind: ``"number"`` (durations too, in days), ``"truth"``, ``"date"``, ``"category"`` where
            the source declares one, or ``"text"``.
        missing: For each row, whether it has no value, however that is spelled.
        levels: For a declared category, its labels in their declared order.
        stored: The array itself, where the source holds plain numbers without gaps.
        is_from_file: Whether the options of ``read_table`` bear on it.
    """

    kind: Kind
    missing: np.ndarray
    levels: Sequence[str] = ()
    stored: np.ndarray | None = None
    is_from_file = False

    def __init__(self, name: str, place: Place, length: int) -> None:
        self.name, self.place, self._length = name, place, length

    def __len__(self) -> int:
        return self._length

    @abstractmethod
    def floats(self) -> np.ndarray:
        """Like ``numbers``, but NaN also stands for a cell that cannot be read."""

    @abstractmethod
    def distinct(self) -> Distinct:
        """Return the distinct values as text. An empty cell is the empty text."""

    @abstractmethod
    def values(self) -> np.ndarray:
        """Return the values in their own type, for output. A gap is NaN, NaT or ``None``."""

    def keys(self) -> list[Hashable]:
        """Return the ``label_key`` of each text in ``distinct``."""
        return list(map(label_key, self.distinct().texts))

    def integers(self) -> np.ndarray | None:
        """Return int64 to the last digit, or ``None`` unless the column holds only those."""
        stored = self.stored
        if stored is None or stored.dtype.kind not in "iu" or stored.max(initial=0) >= 2**63:
            return None
        return stored.astype(np.int64, copy=False)

    def numbers(self, *, allow_infinite: bool = False) -> np.ndarray:
        """Return float64, with NaN in the gaps. Dates are days since 1970. Do not write to it.

        Raises:
            InputError: At a cell that is not a number, or could be read in two ways.
        """
        values = self.floats()
        bad = (np.isnan(values) if allow_infinite else ~np.isfinite(values)) & ~self.missing
        if bad.any():
            raise self.refusal(int(bad.argmax()), int(bad.sum()) - 1)
        return values

    def text(self) -> np.ndarray:
        """Return each value as it was typed, such as an id. An empty cell is the empty text."""
        codes, texts = self.distinct()
        return np.array(texts, object)[codes]

    def cell(self, row: int) -> str:
        """Return one value as it was typed."""
        codes, texts = self.distinct()
        return texts[codes[row]]

    def take(self, rows: np.ndarray) -> "Column":
        """Return some rows, which keep their places and their kind. Row −1 is a gap."""
        return _Rows(self, rows)

    def complaint(self, row: int) -> tuple[str, Option | None]:
        """Return why a cell that is not missing cannot be read, and an option that settles it."""
        cell = self.cell(row)
        if self.kind == "date":
            cause, example = date_complaint(cell)
            if example and not self.is_from_file:
                return f"{cause}; convert the column to dates", None
            return cause, Option("date_format", example) if example else None
        return f"is not a {'finite ' if looks_numeric(cell) else ''}number", None

    def refusal(self, row: int, others: int = 0) -> InputError:
        """Return the error for a cell that cannot be read."""
        cause, option = self.complaint(row)
        more = f" {others:,} more {'cell is' if others == 1 else 'cells are'} unusable too."
        return InputError(
            "{place}: {cell!r} {cause}"
            + ("; settle it as in {option}" if option else "")
            + ".{more}",
            place=self.place(row),
            cell=self.cell(row)[:40],
            cause=cause,
            option=option,
            more=more if others else "",
        )

    def gap(self, row: int) -> str:
        """Return the start of a sentence about a missing value."""
        cell, place = self.cell(row), self.place(row)
        if cell:
            return f"{place}: {cell!r} marks a missing value"
        return f"{place} is missing" if place.endswith("]") else f"{place}: no value"


class _Rows(Column):
    def __init__(self, whole: Column, rows: np.ndarray) -> None:
        super().__init__(whole.name, lambda row: whole.place(rows[row]), len(rows))
        self._whole, self._rows, self._absent = whole, rows, rows < 0
        self.kind, self.levels, self.is_from_file = whole.kind, whole.levels, whole.is_from_file
        self.missing = whole.missing[rows] | self._absent
        if whole.stored is not None and not self._absent.any():
            self.stored = whole.stored[rows]

    def floats(self) -> np.ndarray:
        return np.where(self._absent, np.nan, self._whole.floats()[self._rows])

    def distinct(self) -> Distinct:
        codes, texts = self._whole.distinct()
        return Distinct(np.where(self._absent, len(texts), codes[self._rows]), [*texts, ""])

    def keys(self) -> list[Hashable]:
        return [*self._whole.keys(), ""]

    def text(self) -> np.ndarray:
        return np.where(self._absent, "", self._whole.text()[self._rows])

    def values(self) -> np.ndarray:
        return with_gaps(self._whole.values()[self._rows], self._absent)

    def integers(self) -> np.ndarray | None:
        whole = None if self._absent.any() else self._whole.integers()
        return None if whole is None else whole[self._rows]

    def cell(self, row: int) -> str:
        return "" if self._absent[row] else self._whole.cell(self._rows[row])

    def complaint(self, row: int) -> tuple[str, Option | None]:
        return self._whole.complaint(self._rows[row])

    def gap(self, row: int) -> str:
        return self._whole.gap(self._rows[row])


def with_gaps(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return ``values`` with NaN, NaT or ``None`` in ``gaps``. Integers keep every digit."""
    if not gaps.any():
        return values
    values = values.copy() if values.dtype.kind in "fmM" else values.astype(object)
    values[gaps] = None
    return values


class ArrayColumn(Column):
    """Numbers, truth values, dates or durations in a NumPy array."""

    def __init__(
        self, name: str, place: Place, values: np.ndarray, gaps: np.ndarray | None = None
    ) -> None:
        super().__init__(name, place, len(values))
        self._values, code = values, values.dtype.kind
        self.kind = "date" if code == "M" else "truth" if code == "b" else "number"
        self.missing = np.isnan(values) if code in "fmM" else np.zeros(len(values), bool)
        if gaps is not None:
            self.missing |= gaps
        if code in "biuf" and not self.missing.any():
            self.stored = values

    def floats(self) -> np.ndarray:
        values = self._values
        values = in_days(values) if values.dtype.kind in "mM" else np.asarray(values, np.float64)
        return with_gaps(values, self.missing)

    @cached_property
    def _distinct(self) -> Distinct:
        values = self.floats() if self._values.dtype.kind == "m" else self._values
        found, codes = np.unique(values, return_inverse=True)
        texts = map(str, found.tolist()) if values.dtype.kind in "iu" else map(as_text, found)
        return Distinct(np.where(self.missing, len(found), codes), [*texts, ""])

    def distinct(self) -> Distinct:
        return self._distinct

    def keys(self) -> list[Hashable]:
        return list(self._distinct.texts) if self._values.dtype.kind in "iu" else super().keys()

    def values(self) -> np.ndarray:
        return with_gaps(self._values, self.missing)

    def gap(self, row: int) -> str:
        return super().gap(row) + " (NaN)" * (self._values.dtype.kind == "f")


def kind_of_texts(texts: Iterable[str], date_format: str | None = None) -> Kind:
    """Return what most of the first ``texts`` of a column spell. None may be a missing mark."""

    def kind(text: str) -> Kind:
        if looks_like_date(text, date_format):
            return "date"
        return "number" if looks_numeric(text) or text.lower() in TRUTH_VALUES else "text"

    voters = [text for text in islice(texts, VOTERS) if text not in MISSING_WORDS]
    votes = Counter(map(kind, voters))
    if voters and all(text.lower() in TRUTH_VALUES for text in voters):
        return "truth"
    kinds: tuple[Kind, ...] = "number", "date", "text"  # In this order on a tie.
    return max(kinds, key=votes.__getitem__) if voters else "text"


def _is_gap(value: Any) -> bool:
    """Return whether ``value`` is ``None`` or does not equal itself, like NaN and pandas's NA."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def _as_float(value: Any) -> float:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(in_days(np.array([value], "m8[us]"))[0])
    if isinstance(value, str) and (not value.isascii() or "_" in value):
        return np.nan
    try:
        return float(TRUTH_VALUES.get(value.lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


class ObjectColumn(Column):
    """Text, categories or other Python objects, each distinct one held once.

    Args:
        values: One for each row.
        levels: The labels of a declared category. They are never taken for missing marks.
        marks: The texts that stand for a missing value.
    """

    def __init__(
        self,
        name: str,
        place: Place,
        values: Sequence[Any],
        levels: Sequence[Any] | None = None,
        marks: frozenset[str] = MISSING_MARKS,
    ) -> None:
        super().__init__(name, place, len(values))
        try:
            index = {value: code for code, value in enumerate(dict.fromkeys(values))}
        except TypeError:  # Lists of tags, for one.
            values = list(map(_hashable, values))
            index = {value: code for code, value in enumerate(dict.fromkeys(values))}
        self._codes = np.fromiter(map(index.__getitem__, values), np.int64, len(values))
        self._objects = list(index)
        self._texts = list(map(_text_of, index))
        marks = marks if levels is None else frozenset([""])
        self.levels = [] if levels is None else list(map(_text_of, levels))
        self.kind = self._kind(marks) if levels is None else "category"
        marks = marks if self.kind in ("text", "category") else marks | MISSING_WORDS
        self._gaps = np.array([text in marks for text in self._texts], bool)
        self.missing = self._gaps[self._codes]

    def _kind(self, marks: frozenset[str]) -> Kind:
        pairs = zip(self._objects, self._texts, strict=True)
        voters = list(islice(((value, text) for value, text in pairs if text not in marks), VOTERS))
        if any(isinstance(value, _QUANTITIES) for value, _ in voters):
            numeric = sum(not np.isnan(_as_float(value)) for value, _ in voters)
            return "number" if 2 * numeric >= len(voters) else "text"
        # Text that spells numbers stays text, as its source says. Dates often have no other type.
        kind = kind_of_texts(text for _, text in voters)
        return "text" if kind == "number" else kind

    @cached_property
    def _floats(self) -> np.ndarray:
        values, used = np.full(len(self._texts), np.nan), np.flatnonzero(~self._gaps).tolist()
        if self.kind == "date":
            values[used] = in_days(parse_dates([self._texts[code] for code in used]))
        else:
            values[used] = [_as_float(self._objects[code]) for code in used]
        return values

    def floats(self) -> np.ndarray:
        return self._floats[self._codes]

    def distinct(self) -> Distinct:
        return Distinct(self._codes, self._texts)

    def gap(self, row: int) -> str:
        return super().gap(row) + " (NaN)" * isinstance(self._objects[self._codes[row]], float)

    def keys(self) -> list[Hashable]:
        keys = list(map(label_key, self._objects))
        return date_keys(keys, self._floats) if self.kind == "date" else keys

    def values(self) -> np.ndarray:
        objects = np.fromiter(self._objects, object, len(self._objects))
        return with_gaps(objects, np.array([not text for text in self._texts], bool))[self._codes]


_QUANTITIES = (numbers.Real, Decimal, np.bool_, datetime.timedelta)


def date_keys(keys: list[Hashable], days: np.ndarray) -> list[Hashable]:
    """Return ``keys`` with those of dates that were read, as ``days``, in their ISO spelling."""
    read = np.flatnonzero(~np.isnan(days))
    instants = np.rint(days[read] * 86_400e6).astype("M8[us]")
    for code, text in zip(read, np.datetime_as_string(instants, "auto").tolist(), strict=True):
        if not isinstance(keys[code], str) or np.isnat(to_instant(str(keys[code]))):
            keys[code] = text
    return keys


def _is_list(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes)


def _hashable(value: Any) -> Hashable:
    if not _is_list(value):
        return value
    return tuple(map(str, value.items() if isinstance(value, Mapping) else value))


def _text_of(value: Any) -> str:
    if isinstance(value, str):
        return plain_text(value)
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if _is_gap(value):
        return ""
    # A pandas Period stands for its start.
    return as_text(getattr(value, "start_time", value))


def column_of(
    values: Any, name: str, place: Place | None = None, marks: frozenset[str] = MISSING_MARKS
) -> Column:
    """Return a list, NumPy array or tensor of one value a row as a column."""
    place = place or (lambda row: f"{name}[{row}]")
    if is_tensor(values):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.itemsize < 4 else values
    if hasattr(values, "__array__"):
        array = np.asarray(values)
        if array.ndim == 1 and array.dtype.kind in "biufmM":
            gaps = np.ma.getmaskarray(values) if isinstance(values, np.ma.MaskedArray) else None
            return ArrayColumn(name, place, array, gaps)
        if array.ndim != 1:
            raise InputError(f"{name} must hold one value a row, but its shape is {array.shape}.")
        values = (values if isinstance(values, np.ndarray) else array).tolist()
    elif not _is_list(values):
        raise InputError(f"{name} must hold one value a row, but is {values!r:.40}.")
    values = list(values)
    types = set(map(type, values))
    if types <= {float, np.float64, type(None)}:
        return ArrayColumn(name, place, np.array(values, np.float64))
    if types in ({int}, {bool}) and (array := np.array(values)).dtype.kind in "biu":
        return ArrayColumn(name, place, array)
    return ObjectColumn(name, place, values, marks=marks)
