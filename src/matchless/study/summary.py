"""A study in words and tables, for the terminal and for the report."""

from typing import TYPE_CHECKING

import numpy as np

from matchless.frames.table import listed

if TYPE_CHECKING:
    from matchless.study.result import Study

BALANCED = 0.1  # The usual limit on a standardized difference (Austin 2009).

Rows = list[list[str]]
_DISTANCES = {
    "mahalanobis": "the Mahalanobis distance",
    "robust_mahalanobis": "the Mahalanobis distance of the ranks",
}


def headline(study: "Study") -> str:
    """Return the verdict on balance."""
    names, before, after = study.comparison
    sizes, was = np.abs(after.difference), np.abs(before.difference).max()
    worst = [f"{names[j]} ({sizes[j]:.3f})" for j in np.argsort(-sizes) if sizes[j] > BALANCED]
    if not worst:
        return (
            f"Balanced: every standardized difference is within {BALANCED}. The largest is "
            f"{sizes.max():.3f}, for {names[sizes.argmax()]}; before matching it was {was:.3f}."
        )
    more = f" and {len(worst) - 8:,} more" if len(worst) > 8 else ""
    return (
        f"Not balanced: the standardized difference stays above {BALANCED} for "
        f"{', '.join(worst[:8])}{more}. Before matching the largest was {was:.3f}."
    )


def _changed_estimand(study: "Study") -> list[str]:
    """Say so if some of those whom the effect should be about were dropped, and how they differ."""
    cohort, estimand = study.cohort, study.design.estimand
    labels, noun = {"ATT": ([1], "treated"), "ATC": ([0], "controls"), "ATE": ([0, 1], "people")}[
        estimand
    ]
    meant = np.isin(cohort.labels, labels)
    dropped = meant & (study.reason_codes > 0)
    if not dropped.any():
        return []
    note = (
        f"Dropping {dropped.sum():,} of the {meant.sum():,} {noun} "
        f"({100 * dropped.sum() / meant.sum():.3g}%) has changed whom the effect is about: it is "
        f"the effect on the {meant.sum() - dropped.sum():,} who were matched, and not the "
        f"{estimand} of the whole table."
    )
    if (lost := dropped[cohort.rows]).any():
        values, (names, before, _) = cohort.covariates.values[0], study.comparison
        means = values[lost].mean(0), values[meant[cohort.rows] & ~lost].mean(0)
        gaps = np.abs(means[0] - means[1]) / np.where(
            before.deviation > 0, before.deviation, np.inf
        )
        if gaps[j := gaps.argmax()] > BALANCED:
            note += (
                f" The dropped differ most in {names[j]}, with a mean of {_figure(means[0][j])} "
                f"against {_figure(means[1][j])}."
            )
    return [note]


def notes(study: "Study") -> list[str]:
    """Return what a reader must know before trusting the effect."""
    design, (names, before, after) = study.design, study.comparison
    found = _changed_estimand(study)
    sizes = np.abs(after.difference)
    if len(worse := np.flatnonzero(sizes > np.maximum(np.abs(before.difference), BALANCED))):
        found.append(f"Matching made the balance worse for {listed(names[j] for j in worse)}.")
    wanted = design.fewest if design.max_controls or design.method == "full" else int(design.ratio)
    if short := int(np.sum(np.bincount(study.matched.sets) < wanted)):
        found.append(f"{short:,} of the sets have fewer than {wanted} partners, for want of more.")
    if unknown := int(np.sum(study.cohort.labels < 0)):
        found.append(f"The treatment is missing in {unknown:,} of the rows, which are left out.")
    if (name := next(iter(study.added_columns()))) != "subclass":
        found.append(
            f"The table has a column named like one that matching adds, so the added ones are "
            f"called {name}, {name.replace('subclass', 'weight')} and so on."
        )
    return [*found, *study.pairing.notes, *study.cohort.notes]


def design_lines(study: "Study") -> list[tuple[str, str]]:
    """Return the design as headings and phrases, in enough detail to repeat it."""
    design, cohort = study.design, study.cohort
    own = cohort.columns.get("score")
    score = "the logit of the propensity score" if own is None else f"the score {own.name!r}"
    kind = f"1:{design.ratio:g} matching {'with' if design.replace else 'without'} replacement"
    if design.method == "full":
        limits = {
            "at least {} controls": design.min_controls,
            "at most {} controls": design.max_controls,
            "at most {} treated": design.max_treated,
        }
        phrases = [f"{text.format(limit)} a set" for text, limit in limits.items() if limit]
        kind = ", ".join(["full matching", *phrases])
    elif design.max_controls:
        kind = (
            f"{design.fewest} to {design.max_controls} partners each, {design.ratio:g} on average"
        )
    if design.method == "risk_set":
        entry = f", entered on {design.entry!r}" if design.entry else ""
        kind += f", in risk sets by {design.time!r}{entry}"
    calipers = [f"{width} on {column.name!r}" for column, width in cohort.calipers]
    if design.caliper is not None:
        calipers.insert(0, f"{design.caliper:g} standard deviations of {score}")
    lines = {
        "Treated": "where {!r} is {}".format(*cohort.treatment),
        "Design": f"{kind}, for the {design.estimand}, with seed {design.seed}",
        "Distance": _DISTANCES.get(design.distance, f"the difference in {score}"),
        "Calipers": "; ".join(calipers),
        "Exact on": listed(column.name for column in cohort.exact),
        "Fine balance": repr(design.fine_balance) if design.fine_balance else "",
        "Total distance": f"{study.total:,.6g} in {study.matched.sets.max() + 1:,} sets, "
        + (
            "proved optimal"
            if study.optimal
            else f"not proved. {study.pairing.solved.result.reason}"
        ),
    }
    return [(heading, phrase) for heading, phrase in lines.items() if phrase]


def _figure(value: float) -> str:
    """Return a mean to about four digits."""
    size = abs(value)
    if 0 < size < 1e-3 or size >= 1e12:
        return f"{value:.2e}"
    return f"{value:,.{3 if size < 10 else 2 if size < 100 else 1 if size < 1000 else 0}f}"


def balance_rows(study: "Study", measures: tuple[str, ...]) -> Rows:
    """Return a row of text for each covariate, with some columns of the balance table."""
    columns = study.balance_columns()

    def cell(measure: str, value: float) -> str:
        is_mean = measure.startswith(("treated", "control"))
        return "" if np.isnan(value) else _figure(value) if is_mean else f"{value:z.3f}"

    return [
        [name, *(cell(measure, columns[measure][j]) for measure in measures)]
        for j, name in enumerate(columns["covariate"])
    ]


def size_rows(study: "Study") -> Rows:
    """Return the counts of people as rows of text."""
    return [
        [name, *(f"{count:,.{1 if name == 'effective' else 0}f}" for count in counts)]
        for name, *counts in zip(*study.size_columns().values(), strict=True)
    ]


def _aligned(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def as_text(study: "Study") -> str:
    """Return the summary. Balance comes first, since a proof of optimality says nothing of it."""
    measures = "difference_before", "difference_after", "treated_after", "control_after"
    heading = [
        ["", "std. diff.", "std. diff.", "treated", "control", "variance"],
        ["covariate", "before", "after", "mean", "mean", "ratio"],
    ]
    blocks = [
        headline(study),
        _aligned(heading + balance_rows(study, (*measures, "variance_ratio_after"))),
        _aligned([["people", "treated", "control"], *size_rows(study)]),
        "\n".join(study.notes),
        "\n".join(f"{heading}: {phrase.rstrip('.')}." for heading, phrase in design_lines(study)),
    ]
    text = "\n\n".join(filter(None, blocks))
    # A name or label must not steer the terminal.
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
