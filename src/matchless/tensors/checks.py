"""Checks of the options that the layers share."""

from collections.abc import Sequence

from matchless.runtime.errors import InputError, Option


def one_of(value: object, name: str, choices: Sequence[object]) -> None:
    """Refuse a ``value`` of the option ``name`` that is not among ``choices``."""
    if value not in choices:
        *others, last = map(repr, choices)
        raise InputError(
            "{option} must be {others} or {last}, but is {value!r}.",
            option=Option(name),
            others=", ".join(others),
            last=last,
            value=value,
        )
