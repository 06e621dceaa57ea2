"""The choices that define one spectral fit."""

from dataclasses import dataclass
from typing import NamedTuple

MODES = ("untruncated", "windowed")


@dataclass(frozen=True)
class Settings:
    """How a model was fitted. ``fit`` takes each of these under the same name.

    Attributes:
        mode: ``"untruncated"`` or ``"windowed"``.
        max_length: The length of the longest substrings that were counted.
        basis: The method that chose the rows and columns of the Hankel matrix.
        basis_size: The size that it was given, if any.
        scaling: The power by which rare strings count for more.
        states: The number of states.
        taper: Whether the weaker half of the states is damped.
    """

    mode: str
    max_length: int
    basis: str
    basis_size: int | None
    scaling: float
    states: int
    taper: bool = False

    def __str__(self) -> str:
        size = "" if self.basis_size is None else f" of size {self.basis_size}"
        return (
            f"{self.mode}, max_length {self.max_length}, {self.basis} basis{size}, "
            f"scaling {self.scaling:g}, {self.states} {'tapered ' if self.taper else ''}states"
        )


class Trial(NamedTuple):
    """One setting that ``learn`` tried.

    Attributes:
        settings: The setting, at its best number of states.
        bits: Its bits per symbol on the held-out data.
    """

    settings: Settings
    bits: float
