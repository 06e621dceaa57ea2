"""The users' own names for rows and columns: whole numbers or text."""

import numbers
import re
from functools import cached_property
from typing import Any

import numpy as np

from matchless.frames.spellings import plain_spaces
from matchless.runtime.devices import is_tensor
from matchless.runtime.errors import InputError

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Ids:
    """Distinct ids, as int64 or as ``str`` objects. The id 7 and the id ``"7"`` are the same."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.values, kind="stable")

    @cached_property
    def _places(self) -> dict[str, int]:
        return {plain_spaces(str(value)): place for place, value in enumerate(self.values.tolist())}

    def find(self, values: np.ndarray) -> np.ndarray:
        """Return the position of each id, or -1 where it is unknown."""
        if object in (values.dtype, self.values.dtype) or len(self) == 0:
            keys = map(plain_spaces, map(str, values.tolist()))
            return np.array([self._places.get(key, -1) for key in keys], np.int64)
        near = np.searchsorted(self.values, values, sorter=self._order)
        places = self._order[np.minimum(near, len(self) - 1)]
        return np.where(self.values[places] == values, places, -1)

    def positions(self, values: Any, name: str) -> np.ndarray:
        """Return the position of each id, or raise an error that names the unknown ones."""
        ids, codes = encode_ids(values, name)
        places = self.find(ids.values)
        if len(unknown := ids.values[places < 0]):
            raise InputError(f"{name} holds ids that the model does not know: {listed(unknown)}.")
        return places[codes]

    def extended(self, other: "Ids") -> "Ids":
        """Return these ids followed by those of ``other`` that are new."""
        new = other.values[self.find(other.values) < 0]
        if len(new) == 0:
            return self
        if new.dtype == self.values.dtype:
            return Ids(np.concatenate([self.values, new]))
        return Ids(np.array([str(v) for v in (*self.values.tolist(), *new.tolist())], object))

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Return the ids at ``positions``. Position -1 gives -1, or ``None`` among text ids."""
        found = self.values[positions]
        found[positions < 0] = None if found.dtype == object else -1
        return found


def listed(values: np.ndarray, shown: int = 5) -> str:
    """Return the first few ids, for a message."""
    rest = f" and {len(values) - shown:,} more" if len(values) > shown else ""
    return ", ".join(repr(value)[:60] for value in values[:shown].tolist()) + rest


def encode_ids(values: Any, name: str, *, untyped: bool = False) -> tuple[Ids, np.ndarray]:
    """Return the distinct ids among ``values``, sorted, and each value's position among them.

    With ``untyped``, as for a text file, ids that are all plain integers become integers.

    >>> ids, codes = encode_ids(["b", "a", "b"], "users")
    >>> ids.values.tolist(), codes.tolist()
    (['a', 'b'], [1, 0, 1])
    """
    if np.iterable(values) and not (isinstance(values, str) or hasattr(values, "__array__")):
        values = list(values)
    else:
        array = np.atleast_1d(values.cpu() if is_tensor(values) else np.asarray(values))
        if array.ndim != 1:
            raise InputError(f"{name} must be a flat list of ids, but has shape {array.shape}.")
        if np.can_cast(array.dtype, np.int64) and array.dtype != bool:
            distinct, codes = np.unique(array, return_inverse=True)
            return Ids(distinct.astype(np.int64)), codes
        values = array.tolist()
    first: dict[Any, int] = {}
    try:
        codes = np.fromiter(
            (first.setdefault(v, len(first)) for v in values), np.int64, len(values)
        )
    except TypeError:
        raise InputError(f"{name} must be a flat list of ids.") from None
    clean = [_clean(value, name, codes, code) for value, code in first.items()]
    if all(isinstance(v, int) or (untyped and _PLAIN_INTEGER.fullmatch(v)) for v in clean):
        keys = np.array([int(value) for value in clean], np.int64)
    else:
        # Ids that no reader can tell apart are one, in the spelling that comes first.
        spellings: dict[str, str] = {}
        texts = [spellings.setdefault(plain_spaces(text), text) for text in map(str, clean)]
        keys = np.array(texts, object)
    distinct, places = np.unique(keys, return_inverse=True)
    return Ids(distinct), places[codes]


def _clean(value: Any, name: str, codes: np.ndarray, code: int) -> int | str:
    if isinstance(value, str) and value:
        return value
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value) if -(2**63) <= int(value) < 2**63 else str(value)
    # Data frames hold whole numbers as floats; past 2⁵³ those have already lost digits.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    place = int(np.argmax(codes == code))
    raise InputError(f"{name}[{place}] is {value!r}; an id must be text or a whole number.")
