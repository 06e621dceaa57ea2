"""What the matching commands say about their work, to people and to programs."""

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from matchless.assignment.result import Matching, Plan
from matchless.cli.problems import Problem
from matchless.cli.wording import FlagWording
from matchless.runtime.errors import Option

if TYPE_CHECKING:
    from matchless.assignment.verify import Verification

_UNITS = {
    "sqeuclidean": "squared Euclidean distance, in {} squared",
    "euclidean": "Euclidean distance, in {}",
    "cityblock": "sum of absolute differences, in {}",
    "cosine": "1 - cosine of the angle, without unit",
    "dot": "minus the inner product, in {} squared",
    "mahalanobis": "Mahalanobis distance, in standard deviations",
    "haversine": "great-circle distance, in kilometres",
}


def units(problem: Problem) -> str:
    """Return what a cost means."""
    if not problem.has_vectors:
        return "as given"
    unit = "standard deviations" if problem.standardized else "the columns' units"
    return _UNITS[problem.sides.metric].format(unit)


def number(value: float) -> str:
    """Return an integer in full, and anything else to 13 digits."""
    return str(value) if isinstance(value, int) else f"{value:.13g}"


def as_json(summary: dict[str, Any]) -> str:
    """Return strict JSON, in which a number that is not finite is null."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        value = value.item() if hasattr(value, "item") else value
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(summary), indent=2)


def _notes(problem: Problem) -> list[str]:
    return [note.worded(FlagWording()) for note in problem.notes]


def summarise(problem: Problem, result: Matching | Plan, seconds: float) -> dict[str, Any]:
    """Return the facts of a run."""
    summary = {
        "left": len(problem.left),
        "right": len(problem.right),
        "pairs": len(result.rows),
        "unmatched_left": len(problem.left) - len(np.unique(result.rows)),
        "unmatched_right": len(problem.right) - len(np.unique(result.cols)),
        "skipped_left": len(problem.sides.skipped[0]),
        "skipped_right": len(problem.sides.skipped[1]),
        "skipped_sideless": problem.sideless,
        "total": result.total,
        "optimal": result.optimal,
        "gap": result.gap,
        "seconds": round(seconds, 3),
        "notes": _notes(problem),
    }
    if isinstance(result, Plan):
        summary["mass"] = math.fsum(result.masses)
    if problem.has_vectors:
        names = problem.sides.coordinates and problem.sides.coordinates.names
        summary |= {"metric": problem.sides.metric, "units": units(problem)}
        summary |= {"standardized": problem.standardized, "columns": names}
        if names and not problem.divisible:
            before, after = problem.sides.balance(result.rows, result.cols)
            summary["balance"] = {
                name: {"before": before.difference[j], "after": after.difference[j]}
                for j, name in enumerate(names)
            }
    return summary


def shortfall(result: Matching | Plan) -> str:
    """Return the warning for a result that is not proved optimal."""
    bound = (
        f"the best are better by at most {number(result.gap)}"
        if math.isfinite(result.gap)
        else "there is no bound yet, and rows may be unmatched that need not be"
    )
    return f"{result.reason} These pairs are NOT proved optimal: {bound}."


def as_text(summary: dict[str, Any]) -> str:
    """Return the facts of a run as a few lines."""
    lines = [
        f"Pairs      {summary['pairs']:,}, from {summary['left']:,} left and {summary['right']:,} "
        f"right, in {summary['seconds']:.2f} s",
        f"Total      {number(summary['total'])}{', proved optimal' * summary['optimal']}",
    ]
    if "mass" in summary:
        lines.append(f"Moved      {number(summary['mass'])}")
    if summary["unmatched_left"] or summary["unmatched_right"]:
        left, right = summary["unmatched_left"], summary["unmatched_right"]
        lines.append(f"Unmatched  {left:,} left, {right:,} right")
    sides = {"left": "left", "right": "right", "sideless": "on neither side"}
    if skipped := [f"{n:,} {sides[key]}" for key in sides if (n := summary[f"skipped_{key}"])]:
        lines.append(f"Skipped    {', '.join(skipped)}, for missing values")
    if "metric" in summary:
        lines.append(f"Metric     {summary['metric']}: {summary['units']}")
    if names := summary.get("columns"):
        more = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
        lines.append(f"Columns    {', '.join(names[:12])}{more}")
    return "\n".join(lines + [f"Note       {note}" for note in summary["notes"]])


def summarise_verdict(problem: Problem, verdict: "Verification", pairs: int) -> dict[str, Any]:
    """Return the facts of a check."""
    facts = "valid", "optimal", "total", "gap", "tolerance"
    return {name: getattr(verdict, name) for name in facts} | {
        "pairs": pairs,
        "problems": [problem.in_own_terms(sentence) for sentence in verdict.problems],
        "notes": _notes(problem),
    }


def other_options(saved: dict[str, Any] | None, given: dict[str, Any]) -> list[str]:
    """Return a note if a certificate was made with other options than it is checked with."""
    if saved is None or saved == given:
        return []
    then, now = (
        " ".join(
            FlagWording().option(Option(*item))
            for item in mine.items()
            if item not in other.items()
        )
        for mine, other in ((saved, given), (given, saved))
    )
    then, now = then or "fewer flags", now or "fewer"
    return [f"The certificate was made with {then}, and this check has {now}."]


def verdict_as_text(summary: dict[str, Any]) -> str:
    """Return the facts of a check as a few lines."""
    if not summary["valid"]:
        verdict = "NOT valid"
    else:
        verdict = "valid and optimal" if summary["optimal"] else "valid, but NOT proved optimal"
    lines = [f"Verdict    {verdict}", f"Pairs      {summary['pairs']:,}"]
    if summary["valid"]:
        lines.append(f"Total      {number(summary['total'])}")
        lines.append(f"Gap        {summary['gap']:.6g} (tolerance {summary['tolerance']:.3g})")
    lines += [f"Problem    {sentence}" for sentence in summary["problems"]]
    return "\n".join(lines + [f"Note       {note}" for note in summary["notes"]])
