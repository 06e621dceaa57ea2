"""The one parser: from the arguments of a public function to a checked problem."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matchless.assignment.constraints import Constraints, Options, check_size, matching_constraints
from matchless.assignment.network import Flow
from matchless.assignment.weights import Weights
from matchless.costs.base import Cost
from matchless.costs.given import GivenMatrix
from matchless.costs.metrics import Metric, metric_cost
from matchless.costs.scaling import Scaling
from matchless.frames.options import SIDE_OF
from matchless.frames.selection import refuse_unclaimed_weights
from matchless.frames.sides import NO_ONE_SKIPPED, Sides, cost_sides, vector_sides
from matchless.runtime.checks import real_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.rounding import EXACT_INTEGERS, WIDEST_INTEGERS
from matchless.runtime.run import Run

_ONLY_VECTORS = "columns", "exclude", "categories", "standardize", "calipers", "covariance"


@dataclass(frozen=True, eq=False)
class Problem:
    """A question, as both the solver and the checker see it.

    Attributes:
        cost: The costs to minimise, which are the caller's after ``scaling``.
        constraints: Which flows are allowed.
        scaling: Its ``factor`` and ``offset`` lead from the caller's units to the solver's.
        integer: Whether the caller's costs are integers.
        matrix: The caller's own entries, if the costs were given.
        weights: The real weights of a transport problem.
        unit: The mass that one unit of flow stands for.
        skipped: The rows and the columns that lack a value, and so have no capacity.
        widest: An answer with an integer cost this large is refused, so that duals fit in int64.
    """

    cost: Cost
    constraints: Constraints
    scaling: Scaling
    integer: bool = False
    matrix: GivenMatrix | None = None
    weights: Weights | None = None
    unit: float = 1
    skipped: tuple[np.ndarray, np.ndarray] = NO_ONE_SKIPPED
    widest: float = WIDEST_INTEGERS

    @property
    def price(self) -> float:
        """``unmatched_cost`` in the solver's units, or zero."""
        if self.constraints.goal != "price":
            return 0.0
        return float((self.constraints.price - self.scaling.offset) * self.scaling.factor)

    @property
    def exact(self) -> bool:
        """Whether costs and price are integers, so that the answer is owed no tolerance."""
        return self.integer and self.price % 1 == 0 and abs(self.price) <= EXACT_INTEGERS

    def callers_costs(self, flow: Flow) -> np.ndarray:
        """Return the costs of the arcs of ``flow`` in the caller's units and type."""
        if self.matrix is not None:
            return self.matrix.entries(flow.rows, flow.cols)
        costs = 0.0 + self.scaling.factor * flow.costs
        return costs.astype(np.int64) if self.integer else costs


def _plain_sides(x: Any, y: Any, metric: Metric | None, options: Options, divisible: bool) -> Sides:
    """Return tables, and the options that name their columns, as plain arrays."""
    if isinstance(x, Sides):
        return x
    amounts = {name: getattr(options, name) for name in SIDE_OF if options.has(name)}
    if y is None:
        if metric is not None or any(map(options.has, _ONLY_VECTORS)):
            name = next(filter(options.has, _ONLY_VECTORS), "metric")
            raise InputError("{option} needs both x and y, not a cost matrix.", option=Option(name))
        return cost_sides(x, groups=options.groups, amounts=amounts, missing=options.missing)
    named = {name: getattr(options, name) for name in (*_ONLY_VECTORS, "groups", "missing")}
    sides = vector_sides(x, y, metric, amounts=amounts, **named)
    if divisible and sides.coordinates and options.columns is None and not amounts:
        refuse_unclaimed_weights(sides.coordinates.names)
    return sides


def parse(
    x: Any, y: Any, metric: Metric | None, options: Options, run: Run, divisible: bool = False
) -> Problem:
    """Check two sides and a metric or, if ``y`` is ``None``, the matrix of costs ``x``.

    Args:
        divisible: Whether it is a problem of transport, with weights in the place of capacities.
    """
    sides = _plain_sides(x, y, metric, options, divisible)
    if plain := sides.keywords(divisible):
        options = replace(options, **plain)
    matrix = None
    if len(sides.arrays) == 1:
        check_size(getattr(sides.arrays[0], "shape", ()))
        price = options.unmatched_cost
        price = None if price is None else real_number(price, "unmatched_cost")
        matrix = GivenMatrix(sides.arrays[0], options.maximize, options.limit, run, price)
        cost, scaling = matrix.capped(), matrix.scaling
    else:
        x, y = sides.arrays
        limits = options.limit, sides.covariance, sides.calipers
        cost = metric_cost(x, y, sides.metric, options.maximize, *limits)
        check_size(cost.shape)
        scaling = Scaling(-1.0 if options.maximize else 1.0)
    integer = matrix is not None and matrix.integer
    if not divisible:
        return Problem(
            cost,
            matching_constraints(options, cost.shape),
            scaling,
            integer,
            matrix,
            skipped=sides.skipped,
        )
    weights = Weights.check(options, cost.shape)
    constraints, unit = weights.constraints(options)
    return Problem(cost, constraints, scaling, integer, matrix, weights, unit, sides.skipped)
