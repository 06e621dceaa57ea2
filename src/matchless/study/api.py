"""``match_study``."""

from collections.abc import Mapping
from copy import copy
from typing import Any, get_args

import numpy as np

from matchless import frames
from matchless.files.tables import open_table
from matchless.frames import Missing, Names, Tabular, Width
from matchless.frames.native import is_frame
from matchless.frames.options import PerMember
from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError, Option
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas
from matchless.runtime.types import Device, FilePath
from matchless.study import pairing as designs
from matchless.study.cohort import Cohort, read_cohort
from matchless.study.design import Design, Distance, Estimand, Method
from matchless.study.distances import Pools, find_scores, make_pools
from matchless.study.full import full_matching
from matchless.study.pairing import Pairing
from matchless.study.propensity import redundancy_notes
from matchless.study.result import REASONS, Study
from matchless.study.sets import Pairs


def match_study(
    data: Tabular | FilePath,
    treatment: str,
    covariates: Names,
    *,
    method: Method = "pairs",
    distance: Distance | PerMember = "propensity",
    estimand: Estimand = "ATT",
    ratio: float = 1,
    min_controls: int | None = None,
    max_controls: int | None = None,
    max_treated: int | None = None,
    replace: bool = False,
    caliper: float | None = None,
    calipers: Mapping[str, Width] | None = None,
    exact: Names | None = None,
    fine_balance: str | None = None,
    time: str | None = None,
    entry: str | None = None,
    score: PerMember | None = None,
    categories: Names | None = None,
    outcome: str | None = None,
    missing: Missing = "error",
    seed: int = 0,
    device: Device = None,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Study:
    """Match treated people to controls optimally, in memory that grows only with their number.

    By default this is propensity score matching: each treated person gets one control, and the sum
    of the differences in the logit of the score is the least possible.

    Args:
        data: A pandas, Polars or Arrow frame, a mapping of columns, or the path of a table.
        treatment: A column of 0 and 1, no and yes, or the like. ``"arm=drug"`` names the value that
            marks the treated.
        covariates: The columns to balance: numbers, dates, text or categories.
        method: ``"pairs"`` gives each treated person ``ratio`` controls. ``"full"`` puts everyone
            in a set of one treated person with controls, or one control with treated people.
            ``"risk_set"`` is like pairs, among those at risk on each case's date.
        distance: ``"propensity"``, the difference in the score; ``"mahalanobis"``; or
            ``"robust_mahalanobis"``, on ranks. Anything else is taken as ``score``.
        estimand: Whom the effect is about: the treated (``"ATT"``), the controls (``"ATC"``), for
            whom treated partners are then found, or with full matching everyone (``"ATE"``).
        ratio: Controls for each treated person. As many as possible get a first, then as many as
            possible a second, and so on. With ``max_controls``, it is their mean number.
        min_controls: The fewest controls in a set, where the ratio may vary.
        max_controls: The most controls in a set. Giving it lets the ratio vary.
        max_treated: In full matching, the most treated people in a set.
        replace: Let a control serve in several sets.
        caliper: The largest difference in the score, in standard deviations of it over everyone.
            The fitted score is on the logit scale, where 0.2 is usual.
        calipers: The same for columns: ``{"age": 2, "bmi": "0.5sd", "admitted": "30d"}``.
        exact: Columns on which partners must agree.
        fine_balance: A category whose counts the controls must share with the treated.
        time: For risk sets, the date of each case, and the last date of anyone else.
        entry: For risk sets, the date from which each person was under observation.
        score: A column's name or a value for each row, to use as it is. By default the score is
            fitted, by logistic regression of the treatment on the covariates.
        categories: The covariates whose numbers are codes of categories.
        outcome: What ``effect`` and ``report`` compare. It has no part in the matching.
        missing: With ``"skip"``, people who lack a value are left unmatched, and are counted.
        seed: Breaks ties between equally good matchings at random.
        device: ``"cpu"``, the default, or ``"cuda"``.
        threads: The most threads to use, by default all cores. The answer does not depend on it.
        time_limit: The seconds after which the best matching so far is returned.
        progress: Whether long work shows a progress bar. By default it does in a terminal.

    Example:
        >>> people = {"treat": [1, 1, 0, 0, 0], "age": [30, 50, 31, 48, 70], "y": [5, 9, 4, 6, 0]}
        >>> study = match_study(people, "treat", ["age"])
        >>> study.subclass.tolist(), study.effect("y").estimate
        ([0, 1, 0, 1, -1], 2.0)
    """
    # The study reads the table again later, when the caller may have changed it in place.
    table = open_table(copy(data) if isinstance(data, dict) or is_frame(data) else data)
    kind: Any = distance
    if not isinstance(distance, str) or (distance not in get_args(Distance) and distance in table):
        if score is not None:
            raise InputError(
                "{a} and {b} both give a score; choose one.",
                a=Option("distance"),
                b=Option("score"),
            )
        kind, score = "propensity", distance
    design = Design(
        method=method,
        distance=kind,
        estimand=estimand,
        ratio=ratio,
        min_controls=min_controls,
        max_controls=max_controls,
        max_treated=max_treated,
        replace=replace,
        caliper=caliper,
        fine_balance=fine_balance,
        time=time,
        entry=entry,
        seed=seed,
    )
    with Run(threads, choose_device(device), time_limit, progress, seed=seed) as run:
        cohort = read_cohort(
            table,
            design,
            treatment=treatment,
            covariates=covariates,
            categories=categories,
            score=score,
            exact=exact,
            calipers=calipers,
            outcome=outcome,
            missing=missing,
        )
        with serial_blas():  # So that the scores, and with them the ties, are the same anywhere.
            cohort.notes += redundancy_notes(cohort.covariates)
            scores = find_scores(cohort, design)
            pools = make_pools(cohort, design, scores, run.random())
        run.seed = None  # The pools are in a random order already.
        pairing = _pair(cohort, design, pools, run)
        people = pairing.rows < pools.shape[0]
        rows, cols = pairing.rows[people], pairing.cols[people]
        if not len(rows):
            raise InputError(
                "there is no overlap: no treated person has a control that the design allows. "
                "Widen the calipers, or match exactly on less."
            )
        reasons = _reasons(cohort, design, pools, (rows, cols), run)
    ends = cohort.rows[pools.people[0][rows]], cohort.rows[pools.people[1][cols]]
    treated, controls = ends[::-1] if design.is_flipped else ends
    matched = Pairs.of(treated, controls, pairing.solved.problem.cost.pairs(rows, cols), design)
    return Study(design, cohort, scores, pairing, matched, reasons, outcome, missing)


def _pair(cohort: Cohort, design: Design, pools: Pools, run: Run) -> Pairing:
    if design.method == "full":
        return full_matching(pools, design, run)
    if design.max_controls is not None:
        return designs.variable_ratio(pools, design.fewest, design.ratio, design.max_controls, run)
    if design.replace:
        return designs.with_replacement(pools, int(design.ratio), run)
    if design.fine_balance is not None:
        (levels,) = frames.group_codes([[cohort.columns["fine_balance"]]])
        return designs.finely_balanced(pools, int(design.ratio), levels, design.fine_balance, run)
    return Pairing.of(designs.settle(designs.in_rounds(pools, int(design.ratio)), run))


def _reasons(
    cohort: Cohort, design: Design, pools: Pools, ends: tuple[np.ndarray, np.ndarray], run: Run
) -> np.ndarray:
    """Return, for each row of the table, the position in ``REASONS`` of why it is unmatched."""
    reasons = np.full(len(cohort.table), REASONS.index("missing value"), np.int8)

    def mark(people: np.ndarray, reason: str) -> None:
        reasons[cohort.rows[people]] = REASONS.index(reason)

    mark(np.arange(len(cohort.rows)), "no overlap")
    mark(pools.people[1], "not needed")
    mark(pools.people[1][ends[1]], "")
    sides = (pools, pools.transposed()) if design.method == "full" else (pools,)
    for side, matched in zip(sides, ends, strict=False):
        mark(side.people[0], "")
        alone = side.take(np.flatnonzero(np.bincount(matched, minlength=side.shape[0]) == 0))
        mark(alone.people[0], "partners went to others")
        if alone.calipers and len(alone.people[0]):
            without = designs.prepare(designs.nearest(alone), run).result.unmatched_rows
            reason = "no one at risk" if design.method == "risk_set" else "no partner"
            mark(alone.people[0][without], f"{reason} within the calipers")
        if alone.labels is not None:
            mark(alone.people[0][~np.isin(*alone.labels)], "no partner in the stratum")
    return reasons
