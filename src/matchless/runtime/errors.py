"""The errors that a caller's input causes.

An error keeps the options and members that it names as fields. The library words them as Python
does, as in ``partial=True`` and ``row 3``, and the command words the same fields as flags and ids.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import numpy as np

_MEMBERS_SHOWN = 10  # More would not fit on a line.


class Option(NamedTuple):
    """A keyword argument, and the value that the message speaks of, if any."""

    name: str
    value: object = None


class Members(NamedTuple):
    """Some rows or columns of a problem, by position."""

    side: Literal["row", "column"]
    positions: "Sequence[int] | np.ndarray"


class Wording:
    """How fields are spelled. An interface other than Python overrides ``option`` and ``name``."""

    def option(self, option: Option) -> str:
        """Return ``option`` as the user would type it."""
        return option.name if option.value is None else f"{option.name}={option.value!r}"

    def name(self, side: str, position: int) -> str:
        """Return what the user calls one row or column."""
        return str(position)

    def members(self, members: Members) -> str:
        """Return the first few of ``members`` by name, and the number of the others."""
        side, positions = members
        listed = ", ".join(self.name(side, at) for at in positions[:_MEMBERS_SHOWN])
        hidden = len(positions) - _MEMBERS_SHOWN
        rest = f" and {hidden:,} more" if hidden > 0 else ""
        return f"{side}{'s' if len(positions) > 1 else ''} {listed}{rest}"

    def spell(self, field: object) -> object:
        """Return the text of an option or of members. Other fields stay as they are."""
        if isinstance(field, Option):
            return self.option(field)
        return self.members(field) if isinstance(field, Members) else field


class InputError(ValueError):
    """The input cannot be used as it is.

    Without fields, ``message`` is plain text. With them it is a template for ``str.format``, so
    text that comes from the user must then be a field too.

    >>> str(InputError("{a} is {count}; use {b}.", a=Option("k"), count=0, b=Option("all", True)))
    'k is 0; use all=True.'
    """

    def __init__(self, message: str, /, **fields: object) -> None:
        super().__init__(message)
        self.message, self.fields = message, fields

    def worded(self, wording: Wording) -> str:
        """Return the message with its fields spelled by ``wording``."""
        spelled = {name: wording.spell(field) for name, field in self.fields.items()}
        return self.message.format(**spelled) if spelled else self.message

    def __str__(self) -> str:
        return self.worded(Wording())


class InputTypeError(InputError, TypeError):
    """An argument is of the wrong type."""
