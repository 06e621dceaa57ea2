"""The choices that define one spectral fit."""

from dataclasses import dataclass
from typing import NamedTuple

MODES = ("untruncated", "windowed")


@dataclass(frozen=True)
class Settings:
    """The arguments of ``fit``, under the same names."""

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
    """One setting at its best number of states, and its bits per symbol on held-out data."""

    settings: Settings
    bits: float
