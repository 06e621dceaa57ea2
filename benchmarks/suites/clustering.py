"""`BalancedKMeans` beside k-means-constrained, from the same start."""

import argparse
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import measure, print_row

# Points, features, clusters and steps. With 300, both stop by their default tolerance.
CASES = {
    "wide": (15_000, 50, 100, 5),
    "plane": (50_000, 2, 20, 5),
    "wide-converged": (15_000, 50, 100, 300),
    "plane-converged": (50_000, 2, 20, 300),
    "million": (1_000_000, 16, 100, 20),
}


def blobs(count, features, clusters):
    """Return overlapping Gaussian blobs of uneven sizes, so that the bounds bind."""
    rng = np.random.default_rng(0)
    blob = rng.choice(clusters, count, p=rng.dirichlet(np.full(clusters, 2)))
    points = rng.normal(size=(count, features))
    points += rng.normal(size=(clusters, features))[blob] * 8 / np.sqrt(features)
    return points


def prepare(ours, count, features, clusters, steps):
    if ours:
        from matchless.clustering import BalancedKMeans as Estimator
    else:
        from k_means_constrained import KMeansConstrained as Estimator
    points = blobs(count, features, clusters)

    def fit(some, steps):
        sizes = {"size_min": len(some) // clusters, "size_max": len(some) // clusters}
        stop = {"max_iter": steps, "tol": 1e-4 if steps == 300 else 0}
        model = Estimator(clusters, **sizes, **stop, init=some[:clusters], n_init=1)
        return model.fit(some).inertia_

    fit(points[: 15_000 if ours else 2 * clusters], 8)  # Loads the code.
    return lambda: fit(points, steps)


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--limit", type=float, default=120, help="Seconds for each fit.")
    parser.add_argument("--repeats", type=int, default=1, help="Fits of each contestant.")
    parser.add_argument("--alone", action="store_true", help="Leave the peer out.")
    settings = parser.parse_args(arguments)
    has_peer = find_spec("k_means_constrained") and not settings.alone
    peer_columns = ["k-means-constrained", "Its inertia", "Speed-up"] if has_peer else []
    own_columns = ["`BalancedKMeans`", "On one core", "Inertia"]
    print_row("Points", "Clusters", "Steps", *own_columns, *peer_columns, header=True)
    for name in settings.cases:
        count, features, clusters, steps = case = CASES[name]
        run = partial(measure, prepare, limit=settings.limit, repeats=settings.repeats)
        ours = run(True, *case)
        cells = [ours, f"{run(True, *case, cores=1).seconds:.3g} s", _inertia(ours)]
        # The peer would need an arc for each of a hundred million pairs.
        if has_peer and name == "million":
            cells += ["not run", "", ""]
        elif has_peer:
            peer = run(False, *case)
            cells += [
                peer,
                _inertia(peer),
                "" if peer.failure else f"{peer.seconds / ours.seconds:.3g}×",
            ]
        print_row(
            f"{count:,} × {features}", clusters, "until settled" if steps == 300 else steps, *cells
        )


def _inertia(run):
    return "" if run.failure else f"{run.value:,.0f}"
