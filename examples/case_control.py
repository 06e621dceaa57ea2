"""An observational study: two controls for each treated person, within a caliper on the score.

Run it on generated people, or give it the folder with nsw_mixtape.csv and cps_mixtape.csv (LaLonde
1986; Dehejia and Wahba 1999). There the treated took a job training programme, the controls come
from a population survey, and a randomised experiment tells what the true effect is.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import matchless

COVARIATES = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]


def generate(count=8000, effect=1800):
    """Return people and the true effect. Those who enrol would earn less anyway."""
    rng = np.random.default_rng(0)
    age, educ = rng.integers(17, 56, count), rng.integers(6, 18, count)
    black, hisp, married = rng.random((3, count)) < [[0.3], [0.1], [0.6]]
    re74 = rng.gamma(2, 200 * age)
    re75 = re74 * rng.lognormal(0, 0.2, count)
    enrols = rng.random(count) < 0.35 * np.exp(-(age - 17) / 20 - re75 / 8000)
    re78 = 0.9 * re75 + 300 * educ + effect * enrols + rng.normal(0, 1000, count)
    columns = [enrols, age, educ, black, hisp, married, educ < 12, re74, re75, re78]
    return pl.DataFrame(columns, ["treat", *COVARIATES, "re78"]), effect


def difference(people):
    """Return how much more the treated earn than the others, without any matching."""
    treated = people["treat"].cast(pl.Boolean)
    return people["re78"].filter(treated).mean() - people["re78"].filter(~treated).mean()


def read(folder):
    """Return the trainees with the survey's people, and the effect that the experiment found."""
    experiment, survey = (pl.read_csv(folder / f"{name}_mixtape.csv") for name in ("nsw", "cps"))
    return pl.concat([experiment.filter(treat=1), survey]), difference(experiment)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args(arguments).folder
    people, truth = read(folder) if folder else generate()

    study = matchless.match_study(people, "treat", COVARIATES, ratio=2, caliper=0.2)

    effect, naive = study.effect("re78"), difference(people)
    print(study, effect, sep="\n\n")
    print(f"The true effect is {truth:,.0f}, and the difference without matching {naive:,.0f}.")
    return {"truth": truth, "naive": naive, "matched": effect.estimate}


if __name__ == "__main__":
    main()
