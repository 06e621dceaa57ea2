"""The flags that mean the same in every command."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from matchless.files.tables import Dialect


class MissingRule(StrEnum):
    error = "error"
    skip = "skip"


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
Missing = Annotated[
    MissingRule, Option(help="What a missing value does: stop the run, or leave its row unmatched.")
]


@dataclass(frozen=True)
class ReadingFlags:
    """How tables are written, where they leave it open."""

    header: Header = None
    separator: Annotated[
        str | None, Option(metavar="TEXT", help="What parts the cells, such as ';' or tab.")
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Default: UTF-8, UTF-16 or Windows-1252.")
    ] = None
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None
    date_format: Annotated[
        str | None, Option(metavar="FORMAT", help="How dates are written, such as %d/%m/%Y.")
    ] = None
    na_values: Annotated[
        str | None,
        Option(metavar="A,B", help="What marks a missing value, in place of NA, '.' and the like."),
    ] = None

    def dialect(self) -> "Dialect":
        """Return these flags as the readers take them."""
        from matchless.files.tables import Dialect

        spelled = {"tab": "\t", "\\t": "\t", "space": " "}
        separator = self.separator and spelled.get(self.separator, self.separator)
        marks = None if self.na_values is None else self.na_values.split(",")
        return Dialect(self.header, separator, self.encoding, self.decimal, self.date_format, marks)


@dataclass(frozen=True)
class MachineFlags:
    """Where the work is done."""

    threads: Threads = None
    device: Device = None
    progress: ShowProgress = None
