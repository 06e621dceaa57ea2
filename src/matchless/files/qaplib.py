"""Quadratic assignment problems on disk: QAPLIB's files, or one table for each matrix."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from matchless.files.atomic import atomic_path
from matchless.files.problems.matrices import read_costs
from matchless.files.tables import Dialect
from matchless.files.text import read_text
from matchless.frames.members import Labelled
from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath


@dataclass(frozen=True)
class Instance:
    """The matrices of a problem, and what its items and places are called."""

    flow: Any
    distance: Any
    items: np.ndarray
    places: np.ndarray


def _numbers(path: FilePath) -> tuple[np.ndarray, int]:
    """Return all the numbers in a file, and how many of them stand on its first line."""
    text = re.sub(r"#.*", "", read_text(path)).replace(",", " ").replace(";", " ").strip()
    if not text:
        raise InputError(f"{path} is empty.")
    try:
        numbers = np.array(text.split(), np.float64 if re.search("[.eE]", text) else np.int64)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a QAPLIB file of numbers: {str(error)[:80]}") from None
    if not np.isfinite(numbers).all() or numbers[0] < 1 or numbers[0] % 1:
        raise InputError(
            f"{path} is not a QAPLIB file: its size, then finite numbers, must follow."
        )
    return numbers, len(text.partition("\n")[0].split())


def read_instance(path: FilePath) -> Instance:
    """Read a ``.dat`` file: the size ``n``, then two ``n`` × ``n`` matrices, in free form.

    Some copies carry a known cost or two after the size, on the same line.
    """
    numbers, first_line = _numbers(path)
    n = int(numbers[0])
    header = first_line if first_line <= min(3, len(numbers) - 1) else 1
    if len(numbers) - header != 2 * n * n:
        raise InputError(
            f"{path} is cut short, or is not a QAPLIB problem: size {n:,} needs {2 * n * n:,} "
            f"numbers, but {len(numbers) - header:,} follow."
        )
    flow, distance = numbers[header:].reshape(2, n, n)
    return Instance(flow, distance, np.arange(n), np.arange(n))


def read_solution(path: FilePath, instance: Instance) -> np.ndarray:
    """Read a ``.sln`` file, and return the place of each item, counted from 0.

    QAPLIB's own files count from 1 or from 0, and several hold the inverse permutation. That
    reading is taken if it alone gives the cost which the file states.
    """
    numbers, _ = _numbers(path)
    n = len(instance.items)
    if numbers[0] != n or len(numbers) != n + 2:
        raise InputError(
            f"{path} must hold the size {n:,}, a cost and {n:,} places, but it starts with "
            f"{numbers[0]:g} and holds {len(numbers):,} numbers."
        )
    order = numbers[2:] - (numbers[2:].min() == 1)
    if not np.array_equal(np.sort(order), np.arange(n)):
        raise InputError(f"{path} does not hold a permutation of 1 to {n:,}.")
    readings = order.astype(np.int64), np.argsort(order)
    costs = [np.vdot(1.0 * instance.flow, instance.distance[np.ix_(p, p)]) for p in readings]
    direct, inverse = np.isclose(costs, numbers[1], rtol=1e-12, atol=0)
    return readings[1] if inverse and not direct else readings[0]


def write_solution(path: FilePath, permutation: np.ndarray, total: float) -> None:
    """Write a ``.sln`` file atomically, with places counted from 1."""
    with atomic_path(path) as draft:
        draft.write_text(f"{len(permutation)} {total}\n{' '.join(map(str, permutation + 1))}\n")


def read_tables(flow: FilePath, distance: FilePath, dialect: Dialect | None = None) -> Instance:
    """Read each matrix from a table or a NumPy file. Columns are lined up with rows by label."""
    flows, distances = (_matrix(path, dialect).square(str(path)) for path in (flow, distance))
    labels = []
    for path, matrix in (flow, flows), (distance, distances):
        _check_shape(path, matrix.values.shape, (matrix.values.shape[0],) * 2)
        labels.append(np.arange(matrix.values.shape[0]) if matrix.rows is None else matrix.rows)
    return Instance(flows.values, distances.values, *labels)


def read_linear(path: FilePath, instance: Instance, dialect: Dialect | None = None) -> Any:
    """Read the cost of each item in each place, lined up with the instance by label."""
    matrix, wanted = _matrix(path, dialect), (instance.items, instance.places)
    _check_shape(path, matrix.values.shape, (len(instance.items), len(instance.places)))
    items, places = (list(labels) if labels.dtype == object else None for labels in wanted)
    return matrix.in_order(items, places, str(path), "the problem")


def _matrix(path: FilePath, dialect: Dialect | None) -> Labelled:
    matrix = read_costs(path, dialect).labelled()
    if isinstance(matrix.values, np.ndarray):
        finite_array(matrix.values, str(path))
    return matrix


def _check_shape(path: FilePath, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise InputError(
            f"{path} has {shape[0]:,} rows and {shape[1]:,} columns of numbers, "
            f"but must have {wanted[0]:,} and {wanted[1]:,}."
        )
