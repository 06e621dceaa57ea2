"""Matching without the matrix.

The public names are imported on first use, so that ``import matchless`` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchless.assignment.api import assign as assign
    from matchless.assignment.api import match as match
    from matchless.assignment.batch import Matchings as Matchings
    from matchless.assignment.batch import Plans as Plans
    from matchless.assignment.batch import assign_batch as assign_batch
    from matchless.assignment.batch import transport_batch as transport_batch
    from matchless.assignment.loss import matching_loss as matching_loss
    from matchless.assignment.loss import transport_loss as transport_loss
    from matchless.assignment.pot_style import emd as emd
    from matchless.assignment.pot_style import emd2 as emd2
    from matchless.assignment.result import InfeasibleError as InfeasibleError
    from matchless.assignment.result import Matching as Matching
    from matchless.assignment.result import Plan as Plan
    from matchless.assignment.scipy_style import linear_sum_assignment as linear_sum_assignment
    from matchless.assignment.transport import transport as transport
    from matchless.assignment.transport import wasserstein_distance as wasserstein_distance
    from matchless.assignment.verify import Verification as Verification
    from matchless.assignment.verify import verify as verify
    from matchless.linkage import Links as Links
    from matchless.linkage import link as link
    from matchless.quadratic import quadratic_assignment as quadratic_assignment
    from matchless.runtime.errors import InputError as InputError
    from matchless.shapes import align as align
    from matchless.study import match_study as match_study

__version__ = "0.2.0"

_HOMES = {
    "InfeasibleError": "assignment.result",
    "InputError": "runtime.errors",
    "Links": "linkage",
    "Matching": "assignment.result",
    "Matchings": "assignment.batch",
    "Plan": "assignment.result",
    "Plans": "assignment.batch",
    "Verification": "assignment.verify",
    "align": "shapes",
    "assign": "assignment.api",
    "assign_batch": "assignment.batch",
    "emd": "assignment.pot_style",
    "emd2": "assignment.pot_style",
    "linear_sum_assignment": "assignment.scipy_style",
    "link": "linkage",
    "match": "assignment.api",
    "match_study": "study",
    "matching_loss": "assignment.loss",
    "quadratic_assignment": "quadratic",
    "transport": "assignment.transport",
    "transport_batch": "assignment.batch",
    "transport_loss": "assignment.loss",
    "verify": "assignment.verify",
    "wasserstein_distance": "assignment.transport",
}
# The losses are left out, so that `from matchless import *` works without torch.
__all__ = [name for name in _HOMES if not name.endswith("_loss")]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'matchless' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"matchless.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
