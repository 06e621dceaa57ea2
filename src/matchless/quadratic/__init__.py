"""Quadratic assignment and graph matching.

Dense problems start from ``frank_wolfe`` and go on with ``tabu`` searches under a ``memetic``
population. Sparse ``graphs`` start from ``graduated`` assignment and go on with ``annealing``.
"""

from matchless.quadratic.api import QuadraticAssignment, layout_total, quadratic_assignment

__all__ = ["QuadraticAssignment", "layout_total", "quadratic_assignment"]
