"""What ``matchless compile`` runs: small jobs that between them call every kernel."""

from collections.abc import Callable
from importlib.util import find_spec

from matchless.cli.rehearsals import methods, solver


def parts() -> dict[str, list[Callable[[], None]]]:
    """Return the rehearsals of each part that is installed, the longest first."""
    others = [methods.studies, methods.clustering, methods.linkage, methods.quadratic]
    others += [methods.shapes, methods.automata]
    others += [methods.similarity, methods.layers] if find_spec("torch") else []
    return {
        "matching": [solver.vectors, solver.precisions, solver.small, solver.matrices],
        "transport": [solver.small_transport, solver.loads],
        **{rehearsal.__name__: [rehearsal] for rehearsal in others},
    }
