"""A judge of tiny problems in exact arithmetic, which looks at no dual.

A flow is optimal if no cycle of its residual graph has a negative cost.
"""

from fractions import Fraction

import numpy as np

_UNIT = 2**1200  # Every float64 is a whole number of these.
_ROUND = 2**2400  # A pair of the last round outweighs all costs.
_NO_ARC = 2**4000


def _whole(value):
    return int(Fraction(value) * _UNIT)


def can_improve(matrix, result, options, rounding=0.0, least_size=0.0):
    """Return whether some valid flow is better than ``result``, which must be valid itself.

    Args:
        options: The keywords of the call, with integer weights for a plan.
        rounding: Each pair that changes counts against the change by this part of its cost, or of
            ``least_size`` if that is larger.
    """
    (n, m), divisible = matrix.shape, hasattr(result, "masses")
    flow = np.zeros((n, m))
    flow[result.rows, result.cols] = result.masses if divisible else 1
    sign, price = -1 if options.get("maximize") else 1, options.get("unmatched_cost")
    source, sink = n + m, n + m + 1
    arcs = np.full((n + m + 2, n + m + 2), _NO_ARC, object)
    for i, j in zip(*np.nonzero(_allowed(matrix, options)), strict=True):
        entry = matrix[i, j].item()
        cost = sign * (_whole(entry) - _whole(price or 0))
        slack = _whole(rounding * max(abs(entry), abs(price or 0), least_size))
        if divisible or not flow[i, j]:
            arcs[i, n + j] = cost + slack
        if flow[i, j]:
            arcs[n + j, i] = slack - cost

    def limit(default, size, *names):
        return np.broadcast_to(next((options[k] for k in names if k in options), default), size)

    def earned(load):
        """What a row's partner of this number earns: more, the earlier its round."""
        counted = price is None and "mass" not in options
        return _ROUND * 1000 ** (10 - int(load)) if "ratio" in options else _ROUND * counted

    most, least = limit(1, n, "row_capacity", "ratio", "a"), limit(0, n, "row_minimum")
    for i, load in enumerate(flow.sum(1)):
        arcs[source, i] = -earned(load + 1) if load < most[i] else _NO_ARC
        arcs[i, source] = earned(load) if load > least[i] else _NO_ARC
    most, least = limit(1, m, "col_capacity", "b"), limit(0, m, "col_minimum")
    for j, load in enumerate(flow.sum(0)):
        arcs[n + j, sink] = 0 if load < most[j] else _NO_ARC
        arcs[sink, n + j] = 0 if load > least[j] else _NO_ARC
    if "mass" not in options:
        arcs[source, sink] = arcs[sink, source] = 0
    for k in range(len(arcs)):
        arcs = np.minimum(arcs, arcs[:, k, None] + arcs[k])
    return bool((arcs.diagonal() < 0).any())


def _allowed(matrix, options):
    allowed = np.isfinite(matrix)
    if "groups" in options:
        allowed &= options["groups"][0][:, None] == options["groups"][1]
    return allowed
