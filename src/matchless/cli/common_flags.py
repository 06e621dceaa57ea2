"""The flags that mean the same in every command."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

Seed = Annotated[int, Option(min=0, metavar="N", help="Seed of the random choices.")]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="Threads to use. Default: all cores.")
]
Device = Annotated[str | None, Option(metavar="cpu|cuda", help="Where to compute. Default: cpu.")]
ShowProgress = Annotated[bool | None, Option(help="Show a bar. Default: in a terminal only.")]
Maximize = Annotated[bool, Option("--maximize", help="Seek the largest total.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether tables start with column names.")
]


@dataclass(frozen=True)
class MachineFlags:
    """Where the work is done."""

    threads: Threads = None
    device: Device = None
    progress: ShowProgress = None
