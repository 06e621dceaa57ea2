"""Many small problems at once, across CPU threads or in one launch on a GPU."""

from matchless.assignment.batch.api import assign_batch, fits
from matchless.assignment.batch.results import Matchings

__all__ = ["Matchings", "assign_batch", "fits"]
