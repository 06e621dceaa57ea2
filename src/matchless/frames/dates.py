"""Dates as people write them, and as days."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
}
_TIME = (
    r"(?:(?:T|,? +|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTH_NUMBERS)})\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SPELLINGS = [
    re.compile(spelling + _TIME, re.IGNORECASE | re.ASCII)
    for spelling in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"{_WEEKDAY}{_DAY}\.?[- /]?{_MONTH_NAME},?[- /]?{_YEAR}",
        rf"{_WEEKDAY}{_MONTH_NAME}[- ]{_DAY},?[- ]{_YEAR}",
        rf"(?P<day>\d\d?)(?P<either>[-/])(?P<month>\d\d?)(?P=either){_YEAR}",
    )
]
_WITHOUT_ZONE = re.compile(r"(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?\n)*+")
_NO_DATE = np.datetime64("NaT", "us")

ISO_DATE = _SPELLINGS[0]


def _parts(text: str) -> dict[str, str] | None:
    found = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    return found and found.groupdict()


def _by_format(text: str, date_format: str | None) -> datetime.datetime | None:
    if date_format:
        with suppress(ValueError, re.error):
            date = datetime.datetime.strptime(text, date_format)
            # strptime lets zeros be left out, which would make a date of most six-digit numbers.
            return date if not text.isdecimal() or date.strftime(date_format) == text else None
    return None


def looks_like_date(text: str, date_format: str | None = None) -> bool:
    """Return whether ``text`` is a date in ``date_format`` or in a spelling that is known."""
    return _parts(text) is not None or _by_format(text, date_format) is not None


def _instant(parts: dict[str, str], month_first: bool = False) -> np.datetime64:
    month, day = parts["month"].lower(), parts["day"]
    if month_first and "either" in parts:
        month, day = day, month
    hour, minute = int(parts["hour"] or 0), int(parts["minute"] or 0)
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    seconds = float(parts["second"] or 0)
    if (zone := (parts["zone"] or "Z").replace(":", ""))[0] in "+-":
        seconds -= 3600 * int(zone[:3]) + 60 * int(zone[0] + (zone[3:] or "0"))
    try:
        date = int(parts["year"]), _MONTH_NUMBERS.get(month) or int(month), int(day)
        start = np.datetime64(datetime.datetime(*date, hour, minute), "us")
    except ValueError:
        return _NO_DATE
    has_century = len(parts["year"]) == 4
    return start + np.timedelta64(round(seconds * 1e6), "us") if has_century else _NO_DATE


def to_instant(value: datetime.date | np.datetime64 | str) -> np.datetime64:
    """Return a date, or its ISO text, to the microsecond. One with a time zone is put in UTC."""
    if isinstance(value, str):
        found = ISO_DATE.fullmatch(value)
        return _instant(found.groupdict()) if found else _NO_DATE
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.array([value], "M8[us]")[0]


def iso_text(instant: np.datetime64) -> str:
    """Return the shortest ISO text of an instant."""
    return str(np.datetime_as_string(instant, "auto"))


def in_days(values: np.ndarray) -> np.ndarray:
    """Return NumPy dates as days since 1970, or durations as days. ``NaT`` becomes NaN."""
    if values.dtype.kind == "M":
        values = values.astype("M8[us]") - np.datetime64(0, "us")
    return values.astype("m8[us]") / np.timedelta64(1, "D")


def parse_dates(texts: Sequence[str], date_format: str | None = None) -> np.ndarray:
    """Return the instant of each text in one column, or ``NaT`` where it has none or may have two.

    ``01/02/2021`` is read only if ``date_format`` or another text shows whether days or months
    come first. A year of two digits needs ``date_format``.

    >>> parse_dates(["01/02/2021", "13/02/2021", "1 Mar 2021"]).astype("M8[D]").astype(str).tolist()
    ['2021-02-01', '2021-02-13', '2021-03-01']
    """
    if date_format is None and _WITHOUT_ZONE.fullmatch("\n".join([*texts, ""])):
        with suppress(ValueError):  # Such as for the 30th of February, which is found below.
            return np.array(texts, "M8[us]")
    readings = np.full((2, len(texts)), _NO_DATE)
    for index, text in enumerate(texts):
        if given := _by_format(text, date_format):
            readings[:, index] = to_instant(given)
        elif parts := _parts(text):
            readings[:, index] = _instant(parts)
            if "either" in parts:
                readings[1, index] = _instant(parts, month_first=True)
    day_first, month_first = readings
    proved = [
        (~np.isnat(mine) & np.isnat(other)).any() for mine, other in (readings, readings[::-1])
    ]
    if proved[0] != proved[1]:
        return day_first if proved[0] else month_first
    return np.where(day_first == month_first, day_first, _NO_DATE)


def date_complaint(text: str) -> tuple[str, str | None]:
    """Return why ``parse_dates`` did not read ``text``, and a format that would settle it."""
    parts = _parts(text)
    if parts is None:
        return "is not a date", None
    mark = parts.get("either") or "/"
    if len(parts["year"]) == 2:
        return "has a year of two digits", f"%d{mark}%m{mark}%y"
    if "either" in parts and not np.isnat([_instant(parts), _instant(parts, True)]).all():
        return "could have the day or the month first", f"%d{mark}%m{mark}%Y"
    return "is not in the calendar", None
