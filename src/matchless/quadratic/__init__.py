"""Quadratic assignment: a relaxation for the start, then tabu search under a population."""

from matchless.quadratic.api import QuadraticAssignment, layout_total, quadratic_assignment

__all__ = ["QuadraticAssignment", "layout_total", "quadratic_assignment"]
