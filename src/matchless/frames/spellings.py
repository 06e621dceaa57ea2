"""How people spell names, numbers, missing values and labels, and when two spellings are equal."""

import datetime
import numbers
import re
import unicodedata
from collections.abc import Hashable
from decimal import Decimal

import numpy as np

from matchless.frames.dates import ISO_DATE, iso_text, to_instant

# Besides white space: what fixed-width exports and joined files leave around a value.
PADDING = " \t\n\r\0\u00a0\u202f\u200b\ufeff\u3000"

# What R, pandas, SQL, SAS, Stata, Excel and typists write for a missing value. Letter case counts,
# since "none" is often an answer, "Na" an element and "Nan" a name.
MISSING_MARKS = frozenset(
    {"", "NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NAN", "NaT"}
    | {"NULL", "Null", "null", "(null)", "None", "\\N", "?", "-", "--", "–", "—", ".", ".."}
    | {"#N/A", "#NA", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!"}
    | {f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"}
)
# Among numbers and dates, these words can mean nothing else.
MISSING_WORDS = frozenset(
    spell(word)
    for word in ("na", "nan", "-nan", "none", "nil", "missing", "unknown")
    for spell in (str.lower, str.upper, str.capitalize)
)
TRUTH_VALUES = {"true": 1, "false": 0}

_NUMBER = re.compile(r"[+\-−]?((\d[\d.,'’\s]*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
# Leading zeros make a code, such as 007, and so does an exponent without a sign, as in 1E5.
_PLAIN_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][+-][0-9]{1,3})?")
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|seqn|identifier)|id[\W_]\D*|.*_id_[lr]|rownames?"
    r"|unnamed: 0|__index_level_0__)|.*[a-z]I[Dd]"
)
_MAYBE_ID_NAME = re.compile(r"index|key|name|label|row|nr|no\.?", re.IGNORECASE)


def name_key(name: str) -> str:
    """Return what two spellings of one column name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def name_words(name: str) -> set[str]:
    """Return the words of a column's name, as in ``userId`` or ``match_weight``, in lower case."""
    return set(re.split(r"[\W_]+", name_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))))


def looks_numeric(cell: str) -> bool:
    """Return whether ``cell`` is a number in some spelling."""
    return _NUMBER.fullmatch(cell) is not None


def names_an_id(name: str) -> bool:
    """Return whether a column of this name identifies its rows.

    >>> [names_an_id(name) for name in ["ID", "patient_id", "userId", "paid", "row"]]
    [True, True, True, False, False]
    """
    return _ID_NAME.fullmatch(name) is not None


def may_name_an_id(name: str) -> bool:
    """Like ``names_an_id``, and also true for a name such as ``row``, which may go either way."""
    return names_an_id(name) or _MAYBE_ID_NAME.fullmatch(name) is not None


def plain_spaces(text: str) -> str:
    """Return ``text`` with ordinary spaces for no-break ones, and with its accents composed."""
    if text.isascii():
        return text
    return re.sub("[\u00a0\u2007\u2009\u202f]", " ", unicodedata.normalize("NFC", text))


def plain_text(text: str) -> str:
    """Return ``text`` without the differences that no reader can see."""
    return plain_spaces(text).strip(PADDING)


def as_text(value: object) -> str:
    """Return a typed value as a person would write it: 7.0 is ``7``, and midnight has no time."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e16:
        return str(int(value))
    if isinstance(value, datetime.date | np.datetime64):
        return iso_text(to_instant(value))
    return str(value)


def _number_key(text: str) -> str:
    digits = f"{Decimal(text):f}"
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def label_key(label: object) -> Hashable:
    """Return what all spellings of one label have in common. This is the one rule of equality.

    Numbers are equal by value, whatever their type, and ``True`` is 1. Dates are equal by the
    instant, whatever their unit. Text that spells a number, a truth value or an ISO date is that
    value. Other text counts letter by letter, case included, so ``"007"`` is not 7.

    >>> {label_key(label) for label in [1, 1.0, "1.00", True, "TRUE"]}
    {'1'}
    >>> label_key(np.datetime64("2021-03-01", "ns")) == label_key("2021-03-01 00:00")
    True
    """
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return label_key(np.timedelta64(label) / np.timedelta64(1, "D"))
    if isinstance(label, numbers.Integral):
        return str(int(label))
    if isinstance(label, numbers.Real | Decimal | np.bool_ | datetime.date | np.datetime64):
        label = as_text(label)
    if not isinstance(label, str):
        return label
    text = plain_text(label)
    if _PLAIN_NUMBER.fullmatch(text):
        return _number_key(text)
    if ISO_DATE.fullmatch(text) and not np.isnat(instant := to_instant(text)):
        return iso_text(instant)
    return str(TRUTH_VALUES.get(text.lower(), text))
