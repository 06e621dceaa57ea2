"""Observational studies: from one table to a matched cohort, its balance and an effect.

``api`` checks the ``design``, reads the ``cohort``, and turns it into ``distances`` with the help
of the ``propensity`` score. ``pairing`` or ``full`` finds the pairs, and ``sets`` weights them.
The package states each design as a flow for the solver, and holds no search of its own.
"""

from matchless.study.api import match_study
from matchless.study.effect import Effect
from matchless.study.result import Study

__all__ = ["Effect", "Study", "match_study"]
