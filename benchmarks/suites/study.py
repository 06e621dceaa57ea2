"""Whole studies, from the frame to the balance table, beside R's MatchIt and psmpy.

``speed`` times them. ``agreement`` gives MatchIt our sets and compares its figures with ours.
``coverage`` counts how often the interval holds a known effect.
"""

import argparse
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.contest import contest, print_races
from benchmarks.harness import Run, measure, print_row
from matchless import match_study

COVARIATES = [f"x{j}" for j in range(8)]
DESIGNS = {
    "pairs": {},
    "full": {"method": "full"},
    "greedy": {"ratio": 2, "caliper": 0.2},
    "mahalanobis": {"distance": "mahalanobis", "caliper": 0.2},
    "replace": {"ratio": 2, "replace": True},
    "variable": {"ratio": 1.5, "max_controls": 4},
    "fine": {"fine_balance": "x7"},
    "limits": {"method": "full", "max_controls": 8, "max_treated": 3},
}
# Each case has a design, a size, the treated share, and its peers.
CASES = [
    *(
        (design, size, 1 / 3, ["MatchIt"])
        for size in (5000, 20_000)
        for design in ("pairs", "full")
    ),
    ("greedy", 50_000, 1 / 3, ["MatchIt", "psmpy"]),
    *((design, 20_000, 1 / 3, []) for design in ("replace", "variable", "fine", "limits")),
    *((design, 1_000_000, 1 / 10, []) for design in ("pairs", "mahalanobis", "full")),
]
EFFECT = 1.0
_R_START = 4  # Seconds that R gets beyond the limit, to load MatchIt, read the file and warm up.


def generate(size, share, seed=0):
    """Return people with five normal and three binary covariates, which all confound."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(size, 8))
    x[:, 5:] = x[:, 5:] > 0.3
    risk = (x - x.mean(0)).sum(1)
    treat = 1 * (0.3 * risk + random.logistic(size=size) > 1.1 * np.log(1 / share - 1))
    outcome = EFFECT * treat + 0.3 * risk + random.normal(size=size)
    return pd.DataFrame(x, columns=COVARIATES).assign(treat=treat, y=outcome)


def ours(design, size, share):
    def job(people):
        study = match_study(people, "treat", COVARIATES, **DESIGNS[design])
        assert study.optimal
        return study.balance

    job(generate(4000, share, seed=1))
    people = generate(size, share)
    return lambda: job(people)


def with_psmpy(size, share):
    from psmpy import PsmPy

    def register(size, share):
        return generate(size, share).drop(columns="y").rename_axis("id").reset_index()

    def job(people):
        model = PsmPy(people, treatment="treat", indx="id", exclude=[])
        model.logistic_ps(balance=False)
        model.kdtree_matched_12n(matcher="propensity_logit", how_many=2)  # It takes no caliper.

    job(register(200, 1 / 10))
    return partial(job, register(size, share))


def run_r(options, *arguments, limit=None):
    script = Path(__file__).with_suffix(".R")
    return subprocess.check_output([options.rscript, script, *arguments], text=True, timeout=limit)


def with_matchit(options, design, size, share, limit, repeats):
    generate(size, share).to_csv(path := options.folder / "people.csv", index=False)
    times = []
    with suppress(subprocess.TimeoutExpired):
        for _ in range(repeats):
            times.append(float(run_r(options, "time", path, design, limit=limit + _R_START)))
    return Run(min(times)) if times else Run.past(limit)


def speed(options):
    def race(design, size, share, peers):
        entrants = {
            "MatchIt": partial(with_matchit, options, design, size, share),
            "psmpy": partial(measure, with_psmpy, size, share),
        }
        entrants = {name: entrants[name] for name in peers if name in options.peers}
        runs = contest(partial(measure, ours, design, size, share), entrants, options)
        return f"{design}, {size:,}", runs

    sizes = range(options.smallest, options.largest + 1)
    cases = [case for case in CASES if case[0] in options.designs and case[1] in sizes]
    with_peers = any(set(case[3]) & set(options.peers) for case in cases)
    print_races((race(*case) for case in cases), with_peers, mean=False)


def figures(study):
    """Return our figures under the names, and in the order, that the R script prints."""
    measures = "treated", "control", "difference", "variance_ratio", "ks"
    found = {
        stage: np.concatenate([study.balance[f"{name}_{stage}"] for name in measures])
        for stage in ("before", "after")
    }
    effect = study.effect("y")
    return found | {
        "score": study.score,
        "weights": study.weights,
        "effective": study.comparison.after.effective_sizes,
        "effect": [effect.estimate, effect.standard_error],
    }


def agreement(options):
    people = generate(600, 0.3).drop(columns=COVARIATES[3:6])
    people.insert(0, "area", pd.cut(generate(600, 0.3)["x3"], [-9, -0.5, 0.5, 9], labels=[*"abc"]))
    people.to_csv(path := options.folder / "people.csv", index=False)
    names = ["before", "after", "score", "weights", "effective", "effect"]
    print_row("Largest gap to R", *names, "Total less optmatch's", header=True)
    for kind, design in (
        *(("pairs", {"distance": name}) for name in ("propensity", "mahalanobis")),
        ("pairs", {"distance": "robust_mahalanobis"}),
        *(("full", {"method": "full", "estimand": name}) for name in ("ATT", "ATC", "ATE")),
        ("rounds", {"ratio": 3, "caliper": 0.2}),
        ("rounds", {"estimand": "ATC", "caliper": 0.2}),
        ("replace", {"ratio": 3, "caliper": 0.05, "replace": True}),
    ):
        study = match_study(people, "treat", list(people.columns[:-2]), **design)
        study.pairs.to_csv(pairs := options.folder / "pairs.csv", index=False)
        chosen = study.design.estimand, kind, study.design.distance
        lines = run_r(options, "agree", path, pairs, *chosen).replace("NA", "nan").splitlines()
        theirs = {name: np.array(rest, float) for name, *rest in map(str.split, lines)}
        mine = figures(study)
        gaps = [f"{np.nanmax(np.abs(mine[name] - theirs[name])):.0e}" for name in names]
        print_row(
            design, *gaps, f"{study.total - theirs['total'][0]:.0e}" if "total" in theirs else ""
        )


def coverage(options):
    print_row("Design", "Intervals that hold the effect", header=True)
    designs = [DESIGNS[name] for name in ("pairs", "greedy", "full", "replace", "mahalanobis")]
    for design in [*designs, {"method": "full", "estimand": "ATE"}]:
        effects = [
            match_study(generate(1000, 0.15, seed), "treat", COVARIATES, **design).effect("y")
            for seed in range(options.studies)
        ]
        print_row(design, f"{np.mean([e.low <= EFFECT <= e.high for e in effects]):.1%}")


def main(arguments):
    parts = {part.__name__: part for part in (speed, agreement, coverage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="speed")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--peers", nargs="*", default=["MatchIt", "psmpy"])
    parser.add_argument("--smallest", type=int, default=0)
    parser.add_argument("--largest", type=int, default=1_000_000)
    parser.add_argument("--limit", type=float, default=120, help="Seconds for each peer.")
    parser.add_argument("--patient", action="store_true", help="Let a peer that has lost go on.")
    parser.add_argument("--repeats", type=int, default=2, help="Calls of each solver.")
    parser.add_argument("--studies", type=int, default=400, help="Studies for each coverage.")
    parser.add_argument("--rscript", default=shutil.which("Rscript") or "Rscript")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        options.folder = Path(folder)
        parts[options.part](options)
