"""Problems that another process solves during a first call, to compile on a second core.

``runtime.rehearsal`` runs them. They bear on the time of that first call alone.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from matchless.assignment.network import Network
from matchless.assignment.solvers.few_columns import has_few_columns

_SIZE = 1000  # Just too large for the dense method.
_WEIGHTS = 1000  # Capacities above this stand for real weights.


def _assign(cost: Any, **options: Any) -> None:
    from matchless.assignment.api import assign  # Not at the top, since that imports this module.

    assign(cost, threads=1, **options)


def _sparse() -> Any:
    from scipy import sparse

    random = np.random.default_rng(0)
    edges = sparse.random_array((5 * _SIZE,) * 2, density=2 / _SIZE, rng=random)
    return (edges + sparse.eye_array(5 * _SIZE)).tocsr()


def ahead_of(network: Network) -> Callable[[], None]:
    """Return the rehearsal that starts with the kernels which ``network`` will need last."""
    if has_few_columns(network):
        return columns
    if not network.is_standard or network.rows.capacity.max(initial=0) > _WEIGHTS:
        return simplex
    # Vectors first compile their scans, which leaves the time for the auction too.
    return paths if network.cost.geometry is None else auction


def auction() -> None:
    """The auction and the shortest paths. A sparse matrix has the least to compile before them."""
    _assign(_sparse())


def paths() -> None:
    """The shortest paths first, since rows with many columns to choose from need no auction."""
    _assign(np.random.default_rng(0).random((_SIZE // 2, 2 * _SIZE)))
    auction()


def simplex() -> None:
    """The simplex, which minimum loads go to at once."""
    _assign(_sparse(), col_capacity=3, col_minimum=1)


def columns() -> None:
    """The search among few columns, and then the simplex, which serves its coarsest levels."""
    _assign(np.random.default_rng(0).random((200, 4)), col_capacity=50)
    simplex()
