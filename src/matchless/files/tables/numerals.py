"""Numbers as people spell them: either decimal mark, and thousands set apart or not."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

_GAP = r"[ '’\u00a0\u202f]"
_OTHER = {".": ",", ",": "."}
_EITHER_WAY = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def _grammar(mark: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{_OTHER[mark]}][0-9]{{3}})+|(?:{_GAP}[0-9]{{3}})+)"
    return rf"^[+-]?(?:{grouped}|[0-9]*)(?:[{mark}][0-9]+)?(?:[eE][+-]?[0-9]+)?$"


def _readings(cells: "pl.Series") -> dict[str, "pl.Series"]:
    """Return each cell's value under each decimal mark, null where it has none."""
    cells = cells.str.replace("−", "-", literal=True)
    readings = {}
    for mark, other in _OTHER.items():
        plain = cells.str.replace_all(rf"[{other}]|{_GAP}", "").str.replace(",", ".", literal=True)
        fits = cells.str.contains(_grammar(mark)).fill_null(False)
        readings[mark] = plain.cast(float, strict=False).set(~fits, None)
    return readings


def _marks(readings: dict[str, "pl.Series"]) -> set[str]:
    return {
        mark
        for mark, other in _OTHER.items()
        if (readings[mark].is_not_null() & readings[other].is_null()).any()
    }


def decimal_marks(cells: "pl.Series") -> set[str]:
    """Return the decimal marks that ``cells`` prove to be in use: ``1,5`` does, ``1,500`` not."""
    return _marks(_readings(cells))


def reads_either_way(cell: str) -> bool:
    """Return whether ``cell`` is like ``1,234``, whose value depends on the decimal mark."""
    return re.match(_EITHER_WAY, cell.replace("−", "-")) is not None


def parse_numbers(cells: "pl.Series", file_marks: set[str], trust_points: bool) -> "pl.Series":
    """Return the value of each cell, or null where it has none or might have two.

    Args:
        cells: One column of stripped text.
        file_marks: The decimal marks seen elsewhere in the file. The column's own count first.
        trust_points: Whether ``1.234`` is a fraction when nothing shows the mark.
    """
    readings = _readings(cells)
    marks = _marks(readings) or file_marks
    first = next(iter(marks)) if len(marks) == 1 else "."
    values = readings[first].fill_null(readings[_OTHER[first]])
    # What is left may be "inf", "5." or a truth value.
    words = cells.str.to_lowercase().replace({"true": "1", "false": "0"})
    values = values.fill_null(words.cast(float, strict=False))
    if len(marks) == 1:
        return values
    doubtful = readings["."] != readings[","]
    if trust_points:
        doubtful &= cells.str.contains(",", literal=True)
    return values.set(doubtful.fill_null(False), None)
