"""Many small problems at once, across CPU threads or in one launch on a GPU."""

from matchless.assignment.batch.api import assign_batch, fits
from matchless.assignment.batch.results import Matchings
from matchless.assignment.batch.transport import Plans, transport_batch

__all__ = ["Matchings", "Plans", "assign_batch", "fits", "transport_batch"]
