"""Matching a graph with a shuffled noisy copy, beside SciPy's FAQ and graspologic."""

import argparse
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.harness import measure, print_row


def adjacency(edges, n):
    """Return the undirected graph of ``edges``, without loops or repeats."""
    edges = edges[edges[:, 0] != edges[:, 1]]
    directed = sparse.csr_array((np.ones(len(edges)), edges.T), (n, n))
    return (directed + directed.T).sign()


def preferential_edges(n, per_node, random):
    """Return a Barabási-Albert graph, in which new nodes link to old ones by their degrees."""
    ends, edges = list(range(per_node)), []
    for node in range(per_node, n):
        chosen = {ends[index] for index in random.integers(len(ends), size=per_node)}
        edges += [(node, other) for other in chosen]
        ends += [*chosen, *[node] * len(chosen)]
    return np.array(edges)


def power_law_edges(n, degree, random):
    """Return a Chung-Lu graph whose degrees have a tail of exponent 2.5."""
    weights = (np.arange(n) + 3.0) ** (-2 / 3)
    ends = random.choice(n, (n * degree // 2, 2), p=weights / weights.sum())
    return np.unique(np.sort(ends, axis=1), axis=0)


def noisy_copy(edges, n, noise, random):
    """Return ``edges`` with a share of them moved to random pairs of nodes."""
    kept = edges[random.random(len(edges)) >= noise]
    return np.vstack([kept, random.integers(n, size=(len(edges) - len(kept), 2))])


def problem(name, data, seed):
    """Return two graphs and the true place of each node, for a name such as ``chung-lu 500``."""
    (family, number), random = name.split(), np.random.default_rng(seed)
    if family == "yeast":
        files = (data / f"graphs/yeast{noise}_Y2H1.txt" for noise in (0, number))
        first, second = (np.loadtxt(file, int) for file in files)
        n = first.max() + 1
    else:
        n = int(number)
        make, size = (power_law_edges, 10) if family == "chung-lu" else (preferential_edges, 4)
        first = make(n, size, random)
        second = noisy_copy(first, n, 0.1, random)
    order = random.permutation(n)
    return adjacency(first, n), adjacency(order[second], n), order


def ours(first, second):
    from matchless import quadratic_assignment

    return quadratic_assignment(first, second, maximize=True, progress=False).permutation


def scipy_faq(first, second):
    from scipy.optimize import quadratic_assignment

    options = {"maximize": True, "rng": np.random.default_rng(0)}
    return quadratic_assignment(first.toarray(), second.toarray(), options=options).col_ind


def graspologic(first, second):
    from graspologic.match import graph_match

    return graph_match(first, second, rng=0).indices_B


SOLVERS = {"matchless": ours, "scipy": scipy_faq, "graspologic": graspologic}


def prepare(solver, name, data, seeds):
    problems = [problem(name, data, seed) for seed in range(1, seeds + 1)]
    SOLVERS[solver](*problem(f"chung-lu {600 if solver == 'matchless' else 50}", data, 0)[:2])
    return lambda: [SOLVERS[solver](first, second) for first, second, _ in problems]


def judge(permutations, name, data):
    """Return the share of nodes that are right, and how often the true overlap is reached."""
    right, as_good = [], 0
    for seed, found in enumerate(permutations, 1):
        first, second, order = problem(name, data, seed)
        right.append((found == order).mean())
        overlaps = [first.multiply(second[p][:, p]).sum() for p in (found, order)]
        as_good += overlaps[0] >= overlaps[1]
    if len(right) == 1:
        return f"{right[0]:.1%}"
    return f"{np.mean(right):.2%}, median {np.median(right):.1%}; full overlap on {as_good}"


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="A folder with graphs/ in it.")
    add("--sizes", type=int, nargs="*", default=[500, 1000, 2000, 5000])
    add(
        "--solvers",
        nargs="+",
        choices=SOLVERS,
        default=[name for name in SOLVERS if find_spec(name)],
    )
    add("--only", default="", help="A pattern for the names.")
    add("--limit", type=float, default=600, help="Seconds after which a solver is stopped.")
    add("--seeds", type=int, default=1, help="With more than one, accuracy alone is given.")
    settings = parser.parse_args(arguments)

    names = ["yeast 5", "yeast 25"] if settings.data else []
    names += [f"{family} {n}" for n in settings.sizes for family in ("chung-lu", "barabasi-albert")]
    print_row("Graphs", *settings.solvers, header=True)
    for name in filter(re.compile(settings.only).search, names):
        cells = []
        for solver in settings.solvers:
            run = measure(
                prepare, solver, name, settings.data, settings.seeds, limit=settings.limit
            )
            cost = f", {run}" if settings.seeds == 1 else ""
            cells.append(run.failure or judge(run.value, name, settings.data) + cost)
        print_row(name, *cells)
