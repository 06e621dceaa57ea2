"""A case-control study: two controls for each case, in the same group and of nearly the same age.

Run it on generated people, or give it the folder with nsw_mixtape.csv and cps_mixtape.csv (LaLonde
1986; Dehejia and Wahba 1999). There the cases took a job training programme, the controls come
from a population survey, and a randomised experiment tells what the true effect is.
"""

import argparse
from pathlib import Path

import numpy as np

import matchless
from matchless.files.tables import read_table
from matchless.frames import Balance, pair_weights

COVARIATES = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]
AGE, BLACK = 0, 2


def generate(count=8000, effect=1800):
    """Return cases, controls and the true effect. Those who enrol would earn less anyway."""
    rng = np.random.default_rng(0)
    age, educ = rng.integers(17, 56, count), rng.integers(6, 18, count)
    black, hisp, married = rng.random((3, count)) < [[0.3], [0.1], [0.6]]
    re74 = rng.gamma(2, 200 * age)
    re75 = re74 * rng.lognormal(0, 0.2, count)
    enrols = rng.random(count) < 0.35 * np.exp(-(age - 17) / 20 - re75 / 8000)
    re78 = 0.9 * re75 + 300 * educ + effect * enrols + rng.normal(0, 1000, count)
    people = np.column_stack([age, educ, black, hisp, married, educ < 12, re74, re75, re78])
    return people[enrols], people[~enrols], effect


def read(folder):
    """Return the trainees, the survey's people, and the effect that the experiment found."""
    columns = [*COVARIATES, "re78"]
    experiment = read_table(folder / "nsw_mixtape.csv")
    people, trained = experiment.numbers(columns), experiment.numbers(["treat"])[:, 0] == 1
    effect = people[trained, -1].mean() - people[~trained, -1].mean()
    return people[trained], read_table(folder / "cps_mixtape.csv").numbers(columns), effect


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args(arguments).folder
    cases, controls, truth = read(folder) if folder else generate()
    x, y = cases[:, :-1], controls[:, :-1]

    result = matchless.match(
        x,
        y,
        metric="mahalanobis",
        covariance=np.cov(x.T),  # Differences are judged by how much the cases vary.
        calipers={AGE: 2},
        groups=(x[:, BLACK], y[:, BLACK]),
        row_capacity=2,
    )

    print(f"{len(cases):,} cases, {len(controls):,} controls: {result}")
    print("standardized difference   before   after")
    for name, before, after in zip(
        COVARIATES,
        Balance(x, y).difference,
        Balance(x, y, pair_weights(result.rows, result.cols, (len(x), len(y)))).difference,
        strict=True,
    ):
        print(f"{name:>23} {before:8.2f} {after:7.2f}")
    # A case with one control counts as much as a case with two.
    weights = 1 / np.bincount(result.rows)[result.rows]
    matched = np.average(cases[result.rows, -1] - controls[result.cols, -1], weights=weights)
    naive = cases[:, -1].mean() - controls[:, -1].mean()
    print(
        f"Effect on earnings: {truth:,.0f} in truth, {naive:,.0f} unmatched, {matched:,.0f} matched"
    )
    return {"truth": truth, "naive": naive, "matched": matched}


if __name__ == "__main__":
    main()
