"""From a user's two collections and a metric to a cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from matchless.costs.base import Cost
from matchless.costs.distances import ARC, CITYBLOCK, DOT, EUCLIDEAN, SQUARED, Calipers, Formula
from matchless.costs.function import CostFunction, FunctionCost
from matchless.costs.given import canonical_csr, is_sparse
from matchless.costs.scaling import Scaling
from matchless.costs.sparse_rows import SparseRowCost
from matchless.costs.vectors import VectorCost
from matchless.frames import Caliper
from matchless.runtime.checks import finite_array, real_array
from matchless.runtime.errors import InputError, Option
from matchless.runtime.threads import serial_blas
from matchless.runtime.types import Array

Metric = str | CostFunction
EARTH_RADIUS = 6371.0088  # The mean radius in kilometres, as the IUGG defines it.

# Between unit vectors, 1 - cos is half the squared distance, which is exact near zero too.
METRICS = {
    "sqeuclidean": Formula(SQUARED, 1.0),
    "euclidean": Formula(EUCLIDEAN, 1.0),
    "cosine": Formula(SQUARED, 0.5),
    "dot": Formula(DOT, -1.0),
    "cityblock": Formula(CITYBLOCK, 1.0),
    "mahalanobis": Formula(EUCLIDEAN, 1.0),
    "haversine": Formula(ARC, EARTH_RADIUS),
}
_LARGEST = 1e140  # Squares, and sums of them, must stay within float64.
_ASYMMETRY = 1e-6  # A correlation matrix that was stored in float32 is wrong by less than this.
_NO_VARIANCE = 1e-12  # What rounding leaves, for each column, along a direction that is constant.


def metric_cost(
    x: Any,
    y: Any,
    metric: Metric,
    maximize: bool = False,
    limit: float | None = None,
    covariance: Array | None = None,
    calipers: Sequence[Caliper] = (),
) -> Cost:
    """Check the arguments of ``match``, and return the cost to minimise.

    ``limit`` is the greatest cost that is allowed or, under ``maximize``, the least score.
    """
    if not callable(metric) and (not isinstance(metric, str) or metric not in METRICS):
        raise InputError(
            "{option} must be a function or one of {known}, but is {metric!r}.",
            option=Option("metric"),
            known=", ".join(METRICS),
            metric=metric,
        )
    if covariance is not None and metric != "mahalanobis":
        raise InputError(
            "{option} has a meaning only with {metric}.",
            option=Option("covariance"),
            metric=Option("metric", "mahalanobis"),
        )
    x, y = _side(x, "x", callable(metric)), _side(y, "y", callable(metric))
    sign = -1.0 if maximize else 1.0
    if callable(metric):
        return FunctionCost(metric, x, y, Scaling(sign, limit=limit), _calipers(calipers, x, y))
    if x.shape == (0, 1) or y.shape == (0, 1):  # An empty list has no width of its own.
        x, y = (
            side if side.shape[0] else np.empty((0, max(x.shape[1], y.shape[1]))) for side in (x, y)
        )
    if x.shape[1] != y.shape[1]:
        raise InputError(
            f"x and y must have the same width, but x has {x.shape[1]} columns "
            f"and y has {y.shape[1]}."
        )
    if not x.shape[1] and x.shape[0] and y.shape[0]:
        raise InputError("x and y have no columns to compare.")
    limits = _calipers(calipers, x, y)
    formula = Formula(
        METRICS[metric].kind,
        sign * METRICS[metric].factor,
        np.inf if limit is None else sign * limit,
    )
    if is_sparse(x) or is_sparse(y):
        return _sparse_cost(x, y, metric, formula, limits)
    if metric not in ("dot", "cosine", "haversine") and x.dtype.kind in "iu" and x.size and y.size:
        x, y = _near_zero(x, y)
    # Float32 also holds flags, pixels and short integers exactly.
    dtype = np.float32 if np.result_type(x, y, np.float32) == np.float32 else np.float64
    x, y = np.ascontiguousarray(x, dtype), np.ascontiguousarray(y, dtype)
    if metric == "cosine":
        x, y = _unit(x, "x"), _unit(y, "y")
    elif metric == "haversine":
        x, y = on_sphere(x, "x"), on_sphere(y, "y")
    elif metric == "mahalanobis":
        x, y = _whiten(x, y, covariance)
    return VectorCost(x, y, formula, limits)


def _side(values: Any, name: str, opaque: bool) -> Any:
    """Return one side as rows. An ``opaque`` side is for a function, which may read it any way."""
    if is_sparse(values):
        rows = canonical_csr(values, name).astype(np.float64)
        if len(bad := np.flatnonzero(~(np.abs(rows.data) <= _LARGEST))):
            i = np.searchsorted(rows.indptr, bad[0], side="right") - 1
            _refuse(f"{name}[{i}, {rows.indices[bad[0]]}]", rows.data[bad[0]])
        return rows
    array = real_array(values, name)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 and not (opaque and array.ndim):
        raise InputError(f"{name} must have one row for each item, but its shape is {array.shape}.")
    if array.dtype.kind == "f" and array.size and not opaque:
        low, high = float(array.min()), float(array.max())
        if not -_LARGEST <= low <= high <= _LARGEST:
            i, j = np.argwhere(~(np.abs(array) <= np.float64(_LARGEST)))[0]
            _refuse(f"{name}[{i}, {j}]", array[i, j])
    return array


def _refuse(where: str, value: float) -> None:
    found = "NaN" if np.isnan(value) else value
    raise InputError(
        f"{where} is {found}; every value must be finite and at most {_LARGEST:g} in size."
    )


def _near_zero(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move 64-bit integers, such as times in nanoseconds, to where float64 holds them best."""
    if x.dtype != y.dtype or x.itemsize < 8:
        return x, y
    origin = np.minimum(x.min(0), y.min(0))
    return (x - origin).view(np.uint64), (y - origin).view(np.uint64)


def _check_lengths(lengths: np.ndarray, name: str) -> None:
    if not lengths.all():
        row = np.argmin(lengths)
        raise InputError(f"row {row} of {name} is a zero vector, whose cosine is undefined.")


def _unit(points: np.ndarray, name: str) -> np.ndarray:
    tops = np.maximum(points.max(1, initial=0), -points.min(1, initial=0)).astype(np.float64)
    _check_lengths(tops, name)
    points = points / tops[:, None]
    points /= np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
    return points


def on_sphere(degrees: np.ndarray, name: str) -> np.ndarray:
    """Return latitudes and longitudes as unit vectors, which have no poles and no date line."""
    if not len(degrees):
        return np.empty((0, 3))
    if degrees.shape[1] != 2:
        raise InputError(
            "{metric} needs two columns, latitude and longitude, but {name} has {count}.",
            metric=Option("metric", "haversine"),
            name=name,
            count=degrees.shape[1],
        )
    for column, (noun, most) in enumerate((("latitude", 90), ("longitude", 360))):
        if len(outside := np.flatnonzero(np.abs(degrees[:, column]) > most)):
            raise InputError(
                f"row {outside[0]} of {name} has the {noun} {degrees[outside[0], column]:g}, "
                f"outside ±{most} degrees. Latitude comes first: are the two columns swapped?"
            )
    latitude, longitude = degrees.astype(np.float64).T
    # Each place gets one vector, also where it has several names, as the poles and 180° E have.
    radius = np.sin(np.radians(90 - np.abs(latitude)))
    longitude = np.radians(longitude - 360 * np.floor(longitude / 360 + 0.5))
    axes = radius * np.cos(longitude), radius * np.sin(longitude), np.sin(np.radians(latitude))
    return np.stack(axes, axis=1) + 0.0


def _whiten(x: np.ndarray, y: np.ndarray, covariance: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return both sides in coordinates whose Euclidean distance is the Mahalanobis distance."""
    d = x.shape[1]
    if not len(x) or not len(y):
        return x, y
    x, y = x - x[0].astype(np.float64), y - x[0].astype(np.float64)
    with serial_blas():
        if covariance is None:
            # Taking a side's first row off makes a constant column exactly zero.
            spreads = [moved - moved.mean(0) for moved in (x, y - y[0])]
            matrix = sum(spread.T @ spread for spread in spreads) / max(len(x) + len(y) - 2, 1)
        else:
            matrix = np.atleast_2d(finite_array(covariance, "covariance")).astype(np.float64)
            if matrix.shape != (d, d):
                raise InputError(f"covariance must be {d} x {d}, but its shape is {matrix.shape}.")
        scales = np.sqrt(np.abs(np.diagonal(matrix)))
        scales[scales == 0] = np.inf
        correlation = matrix / scales / scales[:, None]
        variances, axes = np.linalg.eigh(correlation)
        if variances[0] < -_ASYMMETRY or not np.allclose(
            correlation, correlation.T, atol=_ASYMMETRY
        ):
            raise InputError(
                "covariance must be symmetric, with no negative variance in any direction."
            )
        varied = variances > _NO_VARIANCE * d  # Columns that repeat others add nothing.
        if not varied.any():
            raise InputError("the Mahalanobis distance is undefined, since no column varies.")
        transform = axes[:, varied] / np.sqrt(variances[varied]) / scales[:, None]
        return x @ transform, y @ transform


def _sparse_cost(x: Any, y: Any, metric: str, formula: Formula, calipers: Calipers) -> Cost:
    from scipy.sparse import csr_array

    if metric in ("mahalanobis", "haversine"):
        raise InputError(f"metric={metric!r} needs dense rows; convert them with .toarray().")
    x, y = (csr_array(side, dtype=np.float64) for side in (x, y))
    used = np.unique(np.r_[x.indices, y.indices])  # Hashed features can number billions.
    x, y = (
        csr_array(
            (s.data, np.searchsorted(used, s.indices), s.indptr), (s.shape[0], max(len(used), 1))
        )
        for s in (x, y)
    )
    if metric != "cosine":
        return SparseRowCost(x, y, formula, 0.0, calipers)
    for side, name in ((x, "x"), (y, "y")):
        lengths = np.sqrt(side.power(2).sum(axis=1))
        _check_lengths(lengths, name)
        side.data = side.data / np.repeat(lengths, np.diff(side.indptr))
    sign = 2 * formula.factor
    return SparseRowCost(x, y, Formula(DOT, -sign, formula.limit), sign, calipers)


def _calipers(calipers: Sequence[Caliper], x: Any, y: Any) -> Calipers:
    left, right = (np.empty((len(calipers), side.shape[0])) for side in (x, y))
    for c, caliper in enumerate(calipers):
        left[c], right[c] = caliper.left, caliper.right
    return Calipers(left, right, np.array([caliper.width for caliper in calipers], float))
