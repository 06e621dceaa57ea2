"""A study as one HTML page, which needs no other file and runs no script."""

import base64
import io
from html import escape
from typing import TYPE_CHECKING

from matchless import __version__
from matchless.files.atomic import atomic_path
from matchless.plots.study import plot_study
from matchless.runtime.types import FilePath
from matchless.study import summary

if TYPE_CHECKING:
    from matchless.study import Study

_MEASURES = {
    "treated": "Treated mean",
    "control": "Control mean",
    "difference": "Std. diff.",
    "variance_ratio": "Variance ratio",
    "ks": "KS",
}
_UNITS = {"ATT": "the treated", "ATC": "the controls", "ATE": "both groups, pooled,"}
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; background: white;
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
.verdict { padding: .7rem 1rem; border-left: 4px solid #00798c; background: #eef7f8 }
.verdict.poor { border-color: #d1495b; background: #fcf0f1 }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .93em;
  border-block: 1.5px solid }
th, td { padding: .2rem .6rem; text-align: right; vertical-align: bottom }
th:first-child, td:first-child, .design td { text-align: left; vertical-align: top }
thead { border-bottom: 1px solid } th[colspan] { text-align: center; border-bottom: 1px solid #aab }
.poor td:is(:first-child, :nth-child(9)) { font-weight: bold; color: #b02a3d }
.plots { display: flex; flex-wrap: wrap; align-items: flex-start; margin-top: 1.5rem }
.plots img { flex: 1 1 22rem; min-width: 0; max-width: 36rem }
.small { color: #59636e; font-size: .87em }
</style>"""


def _cells(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _balance_table(study: "Study") -> str:
    measures = tuple(f"{name}_{stage}" for stage in ("before", "after") for name in _MEASURES)
    poor = abs(study.comparison.after.difference) > summary.BALANCED
    rows = [
        f"<tr{' class=poor' if is_poor else ''}>{_cells('td', row)}</tr>"
        for row, is_poor in zip(summary.balance_rows(study, measures), poor, strict=True)
    ]
    return (
        "<div class=wide><table><thead>"
        "<tr><th></th><th colspan=5>Before matching</th><th colspan=5>After matching</th></tr>"
        f"<tr>{_cells('th', ['Covariate', *_MEASURES.values(), *_MEASURES.values()])}</tr>"
        f"</thead>{''.join(rows)}</table></div>"
        f"<p class=small>Differences are in standard deviations of {_UNITS[study.design.estimand]} "
        "before matching. KS is the largest gap between the two distribution functions.</p>"
    )


def _image(study: "Study", kind: str, description: str) -> str:
    plot_study(study, kind).savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    encoded = base64.b64encode(content.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{encoded}">'


def write_report(study: "Study", path: FilePath) -> None:
    """Write the page atomically. It has the effect too, if the study was given an outcome."""
    title = escape(f"Matched study of {study.cohort.treatment[0]}")
    is_poor = abs(study.comparison.after.difference).max() > summary.BALANCED
    sizes = "".join(f"<tr>{_cells('td', row)}</tr>" for row in summary.size_rows(study))
    design = "".join(f"<tr>{_cells('td', list(line))}</tr>" for line in summary.design_lines(study))
    parts = [
        f"{_HEAD}\n<title>{title}</title>\n<h1>{title}</h1>",
        f'<p class="verdict{" poor" if is_poor else ""}">{escape(summary.headline(study))}</p>',
        f"<ul>{_cells('li', study.notes)}</ul>" if study.notes else "",
        f"<h2>Balance</h2>{_balance_table(study)}<div class=plots>",
        _image(study, "love", "Standardized differences before and after matching"),
        _image(study, "overlap", "The scores of both groups before and after matching"),
        "</div><h2>People</h2>",
        f"<table><thead><tr>{_cells('th', ['', 'Treated', 'Control'])}</tr></thead>{sizes}</table>",
        f"<h2>Effect</h2><p>{escape(str(study.effect()))}</p>" if study.outcome else "",
        f"<h2>Design</h2><table class=design>{design}</table>",
        f"<p class=small>Made by Matchless {__version__}.</p>\n</html>\n",
    ]
    with atomic_path(path) as draft:
        draft.write_text("\n".join(filter(None, parts)), encoding="utf-8")
