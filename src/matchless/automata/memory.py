"""Refusing a step that would not fit in memory, before it starts."""

from matchless.runtime.errors import InputError, Option
from matchless.runtime.machine import usable_memory

# The rest is left to the data, the interpreter and other programs.
_SHARE_OF_MEMORY = 0.8


class TooLargeError(InputError):
    """A step needs more memory than the machine has."""


def memory_limit() -> float:
    """Return the bytes that one step may use."""
    return _SHARE_OF_MEMORY * usable_memory()


def reserve(size: float, task: str, remedy: str = "lower {max_length}") -> None:
    """Raise unless ``size`` bytes fit in memory. ``remedy`` may name the options in braces."""
    if size > (limit := memory_limit()):
        raise TooLargeError(
            "{task} needs about {size:,.1f} GB of memory, and {limit:,.1f} GB can be used here; "
            f"{remedy}.",
            task=task,
            size=size / 1e9,
            limit=limit / 1e9,
            **{name: Option(name) for name in ("max_length", "states", "basis_size")},
        )
