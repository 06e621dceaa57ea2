"""The quadratic lower bounds of the tree: fitting them under the prices, and evaluating them.

With ``z`` the offset from a node's centre, a bound is ``base + slope·z + curvature |z|²``. Under
squared distance it stays below the price plus ``factor |z|²``, so that the rest of the cost is
linear in ``z``. Under a plain distance it is a plane, and the distance is replaced by a tangent.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from matchless.costs.distances import ARC, CITYBLOCK, DOT, EUCLIDEAN, SQUARED, Formula
from matchless.runtime.kernel import bare_kernel, kernel, step
from matchless.runtime.rounding import EQUAL, ROUNDOFF
from matchless.runtime.simd import (
    greater,
    lane_sum,
    least,
    lesser,
    load,
    magnitude,
    multiply_add,
    square_root,
    store,
    where_below,
)

LEAF, FAN = 16, 8  # Two vectors of AVX-512 and one.
# A family of eight siblings stores these fields, then three for each axis and two for each caliper.
LEAST, BASE, _CURVATURE, _VERTEX, AXES = range(5)
LOW, HIGH, _SLOPE = range(3)
_FIT_SAMPLE = 32  # The points of a node to which its bound is fitted.
_DEPENDENT = 1e-6  # A term that keeps less of its square than this adds no direction to a fit.
# The series of arcsin(h) / h in h². The long one is exact in float64 up to h = 1/2, and the short
# one up to 1/16, which is 800 km on the Earth.
_ARCSINE = np.array([math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(25)])
_SHORT_SERIES, _SHORT_REACH = 7, 1 / 16
_STEEPEST_CHORD = 1.99  # The arc's tangent is vertical at a chord of 2.


class Tree(NamedTuple):
    """The arrays of a tree.

    Attributes:
        leaves: For each leaf, its points' coordinates, caliper values and prices, a field a row.
        families: For each family of siblings, their fields, a field a row.
        firsts: The first family of each level, from the leaves up.
        cols: The column of each point. The last leaf is padded with copies at an infinite price.
        d, formula: The dimension, and how points make costs.
    """

    leaves: np.ndarray
    families: np.ndarray
    firsts: np.ndarray
    cols: np.ndarray
    d: int
    formula: Formula


@step
def arc_length(chord: Any) -> Any:
    """Return the angles under a vector of chords of the unit sphere, rounded down."""
    half = lesser(chord * 0.5, 1.0)
    short = least(half * -1.0) > -_SHORT_REACH
    # Past 1/2 the series is slow, and arcsin h = π/2 − 2 arcsin √((1 − h) / 2) takes over.
    h = half if short else where_below(half, 0.5, half, square_root(half * -0.5 + 0.5))
    square, series = h * h, h * 0.0
    for k in range(_SHORT_SERIES if short else len(_ARCSINE), 0, -1):
        series = multiply_add(series, square, _ARCSINE[k - 1])
    angle = series * h
    return where_below(half, 0.5, angle, angle * -2.0 + np.pi / 2) * (2 - 2 * EQUAL)


@step
def _centre(families: np.ndarray, family: int, child: int, axis: int) -> float:
    at = AXES + 3 * axis
    return (families[family, at + LOW, child] + families[family, at + HIGH, child]) * 0.5


@bare_kernel
def _press(tree: Tree, family: int, child: int, leaf: int) -> None:
    """Lower a node's bound and least price until they are under all points of a leaf."""
    leaves, families, width = tree.leaves, tree.families, tree.leaves.shape[1] * LEAF
    own = tree.formula.factor if tree.formula.kind == SQUARED else 0.0
    prices = excess = load(leaves, leaf * width + width - LEAF, LEAF)
    size = where_below(excess, np.inf, magnitude(excess), 0.0)
    curve = own - families[family, _CURVATURE, child]
    for a in range(tree.d):
        offset = load(leaves, leaf * width + a * LEAF, LEAF) - _centre(families, family, child, a)
        sloped, square = offset * families[family, AXES + 3 * a + _SLOPE, child], offset * offset
        excess = excess + (square * curve - sloped)
        size = size + square * (abs(own) + abs(curve)) + magnitude(sloped)
    base = least(excess - size * ROUNDOFF)
    families[family, BASE, child] = min(families[family, BASE, child], base)
    families[family, LEAST, child] = min(families[family, LEAST, child], least(prices))


@bare_kernel
def lower_bounds(tree: Tree, fallen: np.ndarray) -> None:
    """Keep the bounds true above the points whose prices have ``fallen``."""
    for point in fallen:
        node = leaf = point // LEAF
        for level in range(len(tree.firsts) - 1):
            _press(tree, tree.firsts[level] + node // FAN, node % FAN, leaf)
            node //= FAN


@step
def _sample_terms(
    tree: Tree, family: int, child: int, start: int, stop: int, basis: np.ndarray
) -> None:
    """Fill ``basis`` with 1, ``z``, ``|z|²`` and the value to fit, for a sample of the points."""
    leaves, d, points, origin = tree.leaves, tree.d, (stop - start) * LEAF, np.inf
    own = tree.formula.factor if tree.formula.kind == SQUARED else 0.0
    for s in range(_FIT_SAMPLE):
        point = s if points <= _FIT_SAMPLE else s * points // _FIT_SAMPLE
        leaf, lane, square = start + point // LEAF, point % LEAF, 0.0
        used = point < points and leaves[leaf, -1, lane] < np.inf
        for a in range(d):
            centre = _centre(tree.families, family, child, a)
            basis[1 + a, s] = leaves[leaf, a, lane] - centre if used else 0.0
            square += basis[1 + a, s] ** 2
        if used and origin == np.inf:
            origin = leaves[leaf, -1, lane]
        basis[0, s], basis[d + 1, s] = used, square
        basis[d + 2, s] = leaves[leaf, -1, lane] - origin + own * square if used else 0.0


@step
def _least_squares(basis: np.ndarray, terms: int, upper: np.ndarray, weights: np.ndarray) -> None:
    """Fit the first ``terms`` rows of ``basis`` to its last by Gram and Schmidt's method."""
    target = len(basis) - 1
    for t in range(terms):
        column = load(basis, t * _FIT_SAMPLE, _FIT_SAMPLE)
        upper[t, t] = lane_sum(column * column)
    for t in range(terms):
        column = load(basis, t * _FIT_SAMPLE, _FIT_SAMPLE)
        size = lane_sum(column * column)
        inverse = 1 / size if size > _DEPENDENT * upper[t, t] + 1e-290 else 0.0
        for later in range(t + 1, target + 1):
            other = load(basis, later * _FIT_SAMPLE, _FIT_SAMPLE)
            upper[t, later] = lane_sum(column * other) * inverse
            store(basis, later * _FIT_SAMPLE, other - column * upper[t, later])
    weights[target - 1] = 0.0
    for t in range(terms - 1, 0, -1):
        weight = upper[t, target]
        for later in range(t + 1, terms):
            weight -= upper[t, later] * weights[later]
        # Only a convex bound has its least value where `child_bounds` looks for it.
        weights[t] = weight if abs(weight) < 1e250 and (t < target - 1 or weight > 0) else 0.0


@kernel
def fit_bounds(tree: Tree, level: int, first: int, end: int) -> None:
    """Fit a bound to a sample of each node's prices, and then lower it under all of them."""
    families, d, kind = tree.families, tree.d, tree.formula.kind
    terms = d + 2 if kind in (SQUARED, DOT) else d + 1
    basis, upper = np.empty((d + 3, _FIT_SAMPLE)), np.empty((d + 2, d + 3))
    weights = np.empty(d + 2)
    for node in range(first, end):
        family, child = tree.firsts[level] + node // FAN, node % FAN
        start, stop = node * FAN**level, min((node + 1) * FAN**level, len(tree.leaves))
        _sample_terms(tree, family, child, start, stop, basis)
        _least_squares(basis, terms, upper, weights)
        for a in range(d):
            families[family, AXES + 3 * a + _SLOPE, child] = weights[1 + a]
        families[family, _CURVATURE, child] = weights[d + 1]
        families[family, _VERTEX, child] = max(-0.5 / weights[d + 1], -1e300)
        families[family, BASE, child] = families[family, LEAST, child] = np.inf
        for leaf in range(start, stop):
            _press(tree, family, child, leaf)


@step
def _tangent(tree: Tree, start: int, x: np.ndarray, i: int) -> Any:
    """Return a distance's tangent at each centre: its value, and its slope for each unit of offset.

    A distance is at least its projection on the line from the row to the centre, and an arc is a
    convex function of its chord.
    """
    families, factor = tree.families, tree.formula.factor
    length = load(families, start + _CURVATURE * FAN, FAN) * 0.0
    for a in range(tree.d):
        at = start + (AXES + 3 * a) * FAN
        away = (load(families, at, FAN) + load(families, at + FAN, FAN)) * 0.5 - x[i, a]
        length = length + away * away
    length = square_root(length)
    inverse = (length * 0.0 + factor) / greater(length, 1e-150)
    if tree.formula.kind != ARC:
        return length * factor, inverse
    chord = lesser(length, _STEEPEST_CHORD)
    cosine = square_root(chord * chord * -0.25 + 1.0)
    return (arc_length(chord) + (length - chord) / cosine) * factor, inverse / cosine


@step
def child_bounds(
    tree: Tree,
    family: int,
    x: np.ndarray,
    left: np.ndarray,
    widths: np.ndarray,
    i: int,
    limit: float,
) -> Any:
    """Return, for eight siblings, a value that no allowed cost plus price inside them is below.

    It is the better of two: the nearest corner of the box with the least price, and the least of
    the cost plus the quadratic bound over the box.
    """
    families, (kind, factor, _) = tree.families, tree.formula
    start = family * families.shape[1] * FAN
    base = load(families, start + BASE * FAN, FAN)
    curvature = load(families, start + _CURVATURE * FAN, FAN)
    nearest = quadratic = size = steepness = curvature * 0.0
    if kind in (EUCLIDEAN, ARC):
        quadratic, steepness = _tangent(tree, start, x, i)
        size = quadratic
    for a in range(tree.d):
        at, own = start + (AXES + 3 * a) * FAN, x[i, a]
        low, high = load(families, at, FAN), load(families, at + HIGH * FAN, FAN)
        slope = load(families, at + _SLOPE * FAN, FAN)
        centre, gap = (low + high) * 0.5, lesser(greater(low, own), high) - own
        away, down, up = centre - own, low - centre, high - centre
        if kind == CITYBLOCK:
            nearest = nearest + magnitude(gap)
            ends = lesser(magnitude(down + away) + down * slope, magnitude(up + away) + up * slope)
            quadratic = quadratic + lesser(ends, magnitude(gap) + (gap - away) * slope)
            size = size + magnitude(away) + (magnitude(slope) + 1.0) * (up - down)
            continue
        if kind == DOT:
            nearest = nearest + lesser(low * own * factor, high * own * factor)
            gradient, fixed = curvature * 0.0 + own * factor, centre * (own * factor)
            quadratic, size = quadratic + fixed, size + magnitude(fixed)
        elif kind == SQUARED:
            far = greater(magnitude(low - own), magnitude(high - own))
            nearest = nearest + (gap * gap if factor > 0 else far * far)
            gradient, fixed = away * (2 * factor), away * away * factor
            quadratic, size = quadratic + fixed, size + magnitude(fixed)
        else:
            nearest, gradient = nearest + gap * gap, away * steepness
        tilt = gradient + slope
        z = lesser(greater(tilt * load(families, start + _VERTEX * FAN, FAN), down), up)
        quadratic = quadratic + z * (tilt + z * curvature)
        reach = magnitude(gradient) + magnitude(slope) + (up - down) * curvature
        size = size + reach * (up - down)
    if kind == EUCLIDEAN:
        nearest = square_root(nearest)
    elif kind == ARC:  # The first two terms of the series are a bound that is quick to take.
        nearest = square_root(nearest) * (nearest * (1 / 24) + (1 - EQUAL))
    nearest = nearest if kind == DOT else nearest * factor
    size = size + where_below(base, np.inf, magnitude(base), 0.0)
    bound = greater(quadratic + base - size * ROUNDOFF, nearest + load(families, start, FAN))
    bound = where_below(nearest, limit, bound, np.inf)
    for c in range(len(widths)):
        at = start + (AXES + 3 * tree.d + 2 * c) * FAN
        low, high = load(families, at, FAN), load(families, at + FAN, FAN)
        apart = magnitude(lesser(greater(low, left[c, i]), high) - left[c, i])
        bound = where_below(apart * -1.0, -widths[c], np.inf, bound)
    return bound
