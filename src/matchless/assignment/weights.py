"""Real weights as the integers that the solvers move, and the flow as real masses again.

The larger total becomes about 2⁶⁰ units, so a unit is far below the rounding of float64 sums. The
solvers choose the arcs. The masses on those arcs are then computed from the weights as given.
"""

import math
from typing import NamedTuple

import numpy as np

from matchless.assignment.constraints import Constraints, Options
from matchless.assignment.network import Flow, Side, sum_by
from matchless.frames.options import PerMember
from matchless.runtime.checks import real_array, real_number
from matchless.runtime.errors import InputError, Members, Option
from matchless.runtime.kernel import kernel
from matchless.runtime.rounding import OPTIMAL, exact_total

_TOTAL_BITS = 60
# Weights that were normalised in their own precision miss their total by a few roundings, and by
# more the more of them there are. This many are allowed for each doubling.
_ROUNDINGS = 4
_SMALL_MULTIPLE = 2**20  # Weights that are multiples of the least, up to this, are used as such.


class Weights(NamedTuple):
    """The checked weights of both sides.

    Attributes:
        a, b: The weights in float64. Where all must move, ``b`` is scaled to the total of ``a``.
        mass: The total to move, if that was asked for.
        balanced: Whether all of both must move.
    """

    a: np.ndarray
    b: np.ndarray
    mass: float | None
    balanced: bool

    @classmethod
    def check(cls, options: Options, shape: tuple[int, int]) -> "Weights":
        (a, a_error), (b, b_error) = (
            _checked(options.a, "a", shape[0]),
            _checked(options.b, "b", shape[1]),
        )
        totals = exact_total(a), exact_total(b)
        if options.normalize:
            a, b, totals = a / totals[0], b / totals[1], (1.0, 1.0)
        agree = abs(totals[0] - totals[1]) <= (a_error + b_error) * max(totals)
        mass = None if options.mass is None else real_number(options.mass, "mass", least=0)
        if mass is not None and mass > min(totals) * (1 + a_error + b_error):
            raise InputError(
                "{option} is {mass}, but the smaller side has only {total}.",
                option=Option("mass"),
                mass=mass,
                total=min(totals),
            )
        if mass is not None or options.partial:
            return cls(a, b, None if mass is None else min(mass, *totals), False)
        if not agree:
            raise InputError(
                "the rows' weights add up to {a} and the columns' to {b}. Use {normalize} to scale "
                "each side to 1, or {partial} to move only the smaller total.",
                a=totals[0],
                b=totals[1],
                normalize=Option("normalize", True),
                partial=Option("partial", True),
            )
        return cls(a, b * (totals[0] / totals[1]), None, True)

    def constraints(self, options: Options) -> tuple[Constraints, float]:
        """Return the constraints in integers, and the mass of one unit."""
        supply, capacity, unit = self._in_units()
        rows, cols = Side.optional(supply), Side.optional(capacity)
        labels = options.labels
        leeway = OPTIMAL * float(max(supply.sum(), capacity.sum()))
        if self.balanced:
            sides = rows.filled(), cols.filled()
            return Constraints("rows", *sides, labels, divisible=True, leeway=leeway), unit
        if self.mass is None:
            return Constraints("most", rows, cols, labels, divisible=True, leeway=leeway), unit
        volume = int(min(round(self.mass / unit), supply.sum(), capacity.sum()))
        return Constraints("volume", rows, cols, labels, 0, 1, True, volume, leeway), unit

    def _in_units(self) -> tuple[np.ndarray, np.ndarray, float]:
        a, b = self.a, self.b
        if (
            self.balanced
            and (small := _small_multiples(a)) is not None
            and (other := _small_multiples(b)) is not None
        ):
            # Equal weights and counts stay exact, and equal weights on equal sides an assignment.
            totals = int(small.sum()), int(other.sum())
            if (common := math.lcm(*totals)) < 2**_TOTAL_BITS:
                units = small * (common // totals[0]), other * (common // totals[1])
                return *units, exact_total(a) / common
        # No member can move more than twice the smaller total, and still has room if cut to it.
        most = 2 * min(a.sum(), b.sum())
        a, b = np.minimum(a, most), np.minimum(b, most)
        exponent = math.frexp(max(a.sum(), b.sum()))[1] - _TOTAL_BITS
        supply, capacity = (np.ceil(np.ldexp(side, -exponent)).astype(np.int64) for side in (a, b))
        if self.balanced:
            excess = int(supply.sum() - capacity.sum())
            lighter = capacity if excess > 0 else supply
            lighter[lighter.argmax()] += abs(excess)
        return supply, capacity, math.ldexp(1.0, exponent)

    def masses(self, flow: Flow, constraints: Constraints, unit: float) -> np.ndarray:
        """Return the mass on each arc of ``flow``, so that the members it fills get their weights.

        The arcs form a forest. Each leaf's arc must carry that leaf's weight, which in turn tells
        its neighbour's next arc. What rounding leaves over ends at a member with room, or else at
        the heaviest of its tree.
        """
        n, m = constraints.shape
        weights, masses = np.r_[self.a, self.b], flow.amounts * unit
        full = (
            np.concatenate(flow.loads(n, m))
            == np.r_[constraints.rows.capacity, constraints.cols.capacity]
        )
        ends = np.r_[flow.rows, flow.cols + n]
        if np.array_equal(sum_by(ends, np.tile(masses, 2), n + m)[full], weights[full]):
            return masses
        incident = np.argsort(ends, kind="stable")
        starts = np.r_[0, np.cumsum(np.bincount(ends, minlength=n + m))]
        roots = np.argsort(np.where(full, -weights, -np.inf), kind="stable")
        _peel_leaves((starts, incident, ends), roots, np.where(full, weights, -1.0), masses)
        return masses


def _checked(weights: PerMember | None, name: str, size: int) -> tuple[np.ndarray, float]:
    """Return one side's weights, and the relative error that rounding may leave in their total."""
    noun = "row" if name == "a" else "column"
    if not size:
        raise InputError(f"there are no {noun}s, so there is no mass to move.")
    given = np.full(size, 1 / size) if weights is None else real_array(weights, name)
    if given.shape != (size,):
        raise InputError(
            "{option} must have one weight for each {noun}, {size} in all, "
            "but its shape is {shape}.",
            option=Option(name),
            noun=noun,
            size=size,
            shape=given.shape,
        )
    values = given.astype(np.float64)
    if len(bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        raise InputError(
            "{option} is {value} for {member}. A weight is finite and not negative; use 0 to leave "
            "a member out.",
            option=Option(name),
            value="NaN" if np.isnan(values[bad[0]]) else values[bad[0]],
            member=Members("row" if name == "a" else "column", bad[:1]),
        )
    if not 0 < exact_total(values) < np.inf:
        raise InputError(
            "{option} adds up to {total}; the total must be positive and finite.",
            option=Option(name),
            total=exact_total(values),
        )
    precision = np.finfo(given.dtype if given.dtype.kind == "f" else np.float64).eps
    return values, max(
        _ROUNDINGS * float(precision) * math.log2(2 * size), OPTIMAL * math.sqrt(size)
    )


def _small_multiples(weights: np.ndarray) -> np.ndarray | None:
    """Return ``weights`` as multiples of the least positive one, if they are small ones exactly."""
    least = weights[weights > 0].min()
    if weights.max() / _SMALL_MULTIPLE > least:
        return None
    multiples = np.rint(weights / least)
    return multiples.astype(np.int64) if np.array_equal(multiples * least, weights) else None


@kernel
def _peel_leaves(forest: tuple, roots: np.ndarray, due: np.ndarray, masses: np.ndarray) -> None:
    """Give each member's arc toward its root what is ``due`` to it, unless that is negative.

    ``forest`` lists each member's halves of arcs, and the member at each half. The first of
    ``roots`` in each tree is its root.
    """
    starts, incident, ends = forest
    arcs, links = len(masses), np.full(len(due), -2)
    order, count, done = np.empty(len(due), np.int64), 0, 0
    for root in roots:
        if links[root] == -2:
            links[root], order[count], count = -1, root, count + 1
        while done < count:
            for at in range(starts[order[done]], starts[order[done] + 1]):
                other = ends[(incident[at] + arcs) % (2 * arcs)]
                if links[other] == -2:
                    links[other], order[count], count = incident[at] % arcs, other, count + 1
            done += 1
    for member in order[::-1]:
        if links[member] >= 0 and due[member] >= 0:
            left = due[member]
            for at in range(starts[member], starts[member + 1]):
                left -= masses[incident[at] % arcs] * (incident[at] % arcs != links[member])
            masses[links[member]] = max(left, 0.0)
