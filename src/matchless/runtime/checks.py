"""Input checks for the public boundary. Each names the argument and what arrived."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from matchless.runtime.devices import is_tensor
from matchless.runtime.errors import InputError, InputTypeError, Option


def real_array(value: Any, name: str, ndim: int | None = None) -> np.ndarray:
    """Return a list, array, data frame or tensor as a NumPy array of booleans, integers or floats.

    An array is not copied, so the result must not be written to.
    """
    if is_tensor(value):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # NumPy has no bfloat16.
    if np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries; fill them first.")
    try:
        array = np.asarray(value)
        if array.dtype == object:
            if any(isinstance(item, str | bytes) for item in array.flat):
                raise TypeError("it holds text")
            integers = all(isinstance(item, numbers.Integral) for item in array.flat)
            array = array.astype(np.int64 if integers else np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputTypeError(f"{name} must hold real numbers, but its type is {array.dtype}.")
    if ndim is not None and array.ndim != ndim:
        raise InputError(f"{name} must have {ndim} dimensions, but its shape is {array.shape}.")
    return array


def finite_array(value: Any, name: str, ndim: int | None = None) -> np.ndarray:
    """Like ``real_array``, and refuse NaN and infinity with the position of the first."""
    array = real_array(value, name, ndim)
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        position = np.unravel_index(np.argmin(finite), array.shape)
        place = ", ".join(str(index) for index in position)
        found = "NaN" if np.isnan(array[position]) else array[position]
        raise InputError(f"{name}[{place}] is {found}; every value must be finite.")
    return array


def _refusal(kind: type[InputError], name: str, rule: str, value: object) -> InputError:
    shown = repr(value) if kind is InputTypeError else str(value)
    return kind(
        "{option} must be {rule}, but is {value}.", option=Option(name), rule=rule, value=shown
    )


def whole_number(value: object, name: str, least: int = 0) -> int:
    """Return ``value`` as an int of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise _refusal(InputTypeError, name, "a whole number", value)
    if int(value) < least:
        raise _refusal(InputError, name, f"at least {least}", value)
    return int(value)


def real_number(value: object, name: str, least: float = -math.inf) -> float:
    """Return ``value`` as a finite float of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _refusal(InputTypeError, name, "a number", value)
    if not math.isfinite(value):
        raise _refusal(InputError, name, "finite", value)
    if float(value) < least:
        raise _refusal(InputError, name, f"at least {least:g}", value)
    return float(value)


def one_of(value: object, name: str, choices: Collection[object]) -> None:
    """Refuse a ``value`` of the option ``name`` that is not among ``choices``."""
    if value not in tuple(choices):
        listed = ", ".join(map(str, choices))
        raise InputError(
            "{option} must be one of {choices}, but is {value!r}.",
            option=Option(name),
            choices=listed,
            value=value,
        )
