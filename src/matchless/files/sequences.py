"""Reading sequences: plain text, and the files of the PAutomaC and SPiCe competitions."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from matchless.files.text import read_text
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import FilePath

FORMATS = ("auto", "characters", "words", "counted")
MAX_ALPHABET = 1_000_000
_MAX_MODEL_WEIGHTS = 10**8

_WHOLE = re.compile(r"[0-9]{1,18}")
_WHOLE_NUMBERS = re.compile(r"\s*[0-9]{1,18}(\s+[0-9]{1,18})*\s*")
_MODEL_ENTRY = re.compile(r"\s*\(\s*([0-9]{1,9}(?:\s*,\s*[0-9]{1,9})*)\s*\)\s+(\S+)\s*")
_MODEL_SECTIONS = {"I": 1, "F": 1, "S": 2, "T": 3}


@dataclass(frozen=True)
class SequenceFile:
    """The sequences of a file.

    Attributes:
        sequences: Strings, lists of words, or lists of integers.
        lines: The line that each came from, counted from 1.
        format: How the file was read.
        symbols: The alphabet that a header declares, if there is one.
    """

    sequences: list[Any]
    lines: list[int]
    format: str
    symbols: range = range(0)


def _filled_lines(path: FilePath) -> list[tuple[int, str]]:
    lines = enumerate(read_text(path).split("\n"), start=1)
    filled = [(number, line) for number, line in lines if line.strip()]
    if not filled:
        raise InputError(f"{path} is empty.")
    return filled


def _malformed(path: FilePath, number: int, problem: str) -> InputError:
    return InputError(f"{path}, line {number}: {problem}.")


def _looks_counted(lines: list[tuple[int, str]]) -> bool:
    """Return whether most of the first lines are a length and that many numbers.

    Other separators count too: such a file deserves an error, not to be read as characters.
    """
    rows = [re.findall(r"[^\s,;]+", line[:100_000]) for _, line in lines[:50]]
    if len(rows[0]) == 2 and all(_WHOLE.fullmatch(field) for field in rows[0]):
        return True
    counted = [row for row in rows if row[:1] == [str(len(row) - 1)]]
    counted = [row for row in counted if all(_WHOLE.fullmatch(field) for field in row)]
    return 2 * len(counted) > len(rows) and any(len(row) > 1 for row in counted)


def read_sequences(path: FilePath, format: str = "auto") -> SequenceFile:
    """Read one sequence from each line that is not blank. The file may be compressed.

    Args:
        path: The file.
        format: ``"characters"``, ``"words"`` (split at blanks), or ``"counted"``, the competitions'
            form: a line ``count alphabet_size``, then lines ``length symbol symbol …``. ``"auto"``
            recognises that form, and reads anything else as characters.
    """
    if format not in FORMATS:
        raise InputError(
            "{option} must be one of {known}, but is {given!r}.",
            option=Option("format"),
            known=", ".join(FORMATS),
            given=format,
        )
    lines = _filled_lines(path)
    if format == "auto":
        format = "counted" if _looks_counted(lines) else "characters"
    if format == "counted":
        return _counted(path, lines)
    sequences = [line.split() if format == "words" else line for _, line in lines]
    return SequenceFile(sequences, [number for number, _ in lines], format)


def format_of(symbols: Sequence[Any], text: bool) -> str:
    """Return the format that holds sequences over these symbols."""
    if text:
        return "characters"
    return "words" if symbols and isinstance(symbols[0], str) else "counted"


def parse_sequence(typed: str, format: str) -> Sequence[Any]:
    """Return one sequence as it is typed: characters, words, or numbers without a length."""
    if format != "counted":
        return typed if format == "characters" else typed.split()
    if typed.strip() and not _WHOLE_NUMBERS.fullmatch(typed):
        raise InputError(f"expected whole numbers with blanks between them, not {typed[:30]!r}.")
    return list(map(int, typed.split()))


def format_sequences(sequences: list[Any], format: str, symbols: Sequence[Any]) -> str:
    """Return the text of a file of ``sequences`` over ``symbols``."""
    if format == "counted":
        header = [len(sequences), max(symbols, default=-1) + 1]
        sequences = [header, *([len(sequence), *sequence] for sequence in sequences)]
    separator = "" if format == "characters" else " "
    return "".join(separator.join(map(str, sequence)) + "\n" for sequence in sequences)


def _whole_numbers(path: FilePath, number: int, line: str) -> list[int]:
    fields = line.split()
    if not _WHOLE_NUMBERS.fullmatch(line):
        field = next(field for field in fields if not _WHOLE.fullmatch(field))
        raise _malformed(path, number, f"{field[:30]!r} is not a whole number")
    return list(map(int, fields))


def _counted(path: FilePath, lines: list[tuple[int, str]]) -> SequenceFile:
    (top, header), *body = lines
    if len(header.split()) != 2 or not _WHOLE_NUMBERS.fullmatch(header):
        problem = f"expected the number of sequences and the alphabet's size, not {header[:30]!r}"
        raise _malformed(path, top, f"{problem}; for plain text, name the format")
    count, size = map(int, header.split())
    if size > MAX_ALPHABET:
        raise _malformed(path, top, f"an alphabet of {size} is past the limit of {MAX_ALPHABET:,}")
    sequences = []
    for number, line in body:
        length, *symbols = _whole_numbers(path, number, line)
        if length != len(symbols):
            raise _malformed(
                path, number, f"the length is {length}, but {len(symbols)} symbols follow"
            )
        if symbols and max(symbols) >= size:
            problem = f"symbol {max(symbols)} is outside the declared alphabet of {size}"
            raise _malformed(path, number, problem)
        sequences.append(symbols)
    if count != len(body) or not count:
        raise _malformed(path, top, f"{count} sequences are announced, and {len(body)} follow")
    return SequenceFile(sequences, [number for number, _ in body], "counted", range(size))


def _weight(path: FilePath, number: int, field: str) -> float:
    try:
        value = float(field)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise _malformed(path, number, f"{field.strip()[:30]!r} is not a number of at least 0")
    return value


def read_pautomac_solution(path: FilePath) -> np.ndarray:
    """Read a count, and then the true probability of each test string.

    Args:
        path: A solution file of the PAutomaC competition.
    """
    (top, header), *body = _filled_lines(path)
    if header.split() != [str(len(body))]:
        problem = f"expected the number of probabilities, {len(body)}, not {header[:30]!r}"
        raise _malformed(path, top, problem)
    return np.array([_weight(path, number, line) for number, line in body])


def read_pautomac_model(path: FilePath) -> tuple[np.ndarray, dict[int, np.ndarray], np.ndarray]:
    """Read a true model, as the initial weights, each symbol's matrix and the final weights.

    Args:
        path: A model file of the PAutomaC competition.
    """
    entries: dict[str, dict[tuple[int, ...], float]] = {name: {} for name in _MODEL_SECTIONS}
    section = None
    for number, line in _filled_lines(path):
        if line[1:2] == ":" and line[0] in entries:
            section = line[0]
            continue
        entry = _MODEL_ENTRY.fullmatch(line)
        if not section or not entry or entry[1].count(",") + 1 != _MODEL_SECTIONS[section]:
            raise _malformed(
                path, number, f"{line.strip()[:30]!r} is no heading or entry of a model"
            )
        entries[section][tuple(map(int, entry[1].split(",")))] = _weight(path, number, entry[2])
    if missing := [name for name, found in entries.items() if not found]:
        raise InputError(f"{path} has no entries under {missing[0]}:")
    n = 1 + max(state for found in entries.values() for key in found for state in key[::2])
    symbols = {symbol for _, symbol, _ in entries["T"]}
    if len(symbols) * n * n > _MAX_MODEL_WEIGHTS:
        raise InputError(
            f"{path} has {n:,} states: past {_MAX_MODEL_WEIGHTS:,} weights, the limit."
        )
    initial, final = (np.array([entries[name].get((q,), 0.0) for q in range(n)]) for name in "IF")
    operators = {symbol: np.zeros((n, n)) for symbol in sorted(symbols)}
    for (source, symbol, target), weight in entries["T"].items():
        emitted = (1 - final[source]) * entries["S"].get((source, symbol), 0.0)
        operators[symbol][source, target] = emitted * weight
    return initial, operators, final


def read_spice_targets(path: FilePath, count: int) -> list[tuple[float, dict[int, float]]]:
    """Read, for each of ``count`` prefixes, the best gain and the next symbols' probabilities.

    The end of the sequence is symbol −1. One surplus last line is ignored, as the competition's
    own file for problem 4 has one.

    Args:
        path: A file of targets of the SPiCe competition.
        count: The number of prefixes.
    """
    lines = _filled_lines(path)
    if len(lines) not in (count, count + 1):
        raise InputError(f"{path} has {len(lines)} targets, but there are {count} prefixes.")
    targets = []
    for number, line in lines[:count]:
        first, *fields = line.split()
        if not fields or len(fields) % 2 or not (best := _weight(path, number, first)):
            problem = "expected a denominator above 0, then pairs of a symbol and its probability"
            raise _malformed(path, number, problem)
        shares = {}
        for symbol, share in zip(fields[::2], fields[1::2], strict=True):
            code = -1 if symbol == "-1" else _whole_numbers(path, number, symbol)[0]
            shares[code] = _weight(path, number, share)
        targets.append((best, shares))
    return targets
