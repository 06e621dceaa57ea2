"""Draw the pictures of the tutorials, the allocation page and the solver's page again.

``make pictures`` runs this. A tutorial's picture is the one that its own snippets save.
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial.distance import cdist

import matchless
from docs.tools.snippets import run_page

DOCS = Path(__file__).parents[1]
RED, TEAL, GREY = "#d1495b", "#00798c", "#c8ccd0"
COLORS = 128  # A palette of this size makes the files about a third as large.

PEOPLE, JOBS = ("Ann", "Bob", "Cy"), "XYZ"
COSTS = np.array([[2, 4, 9], [3, 7, 8], [4, 9, 6]])
PRICES = np.array([3, 0, 0])


def draw_choices(axes: Axes, prices: np.ndarray, title: str) -> None:
    """Draw each person's cheapest job at these prices."""
    for row, col in enumerate((COSTS + prices).argmin(1)):
        axes.plot([0, 1], [row, col], color=RED, zorder=0)
        label = f"{COSTS[row, col]} + {prices[col]}"
        axes.text(0.3, 0.7 * row + 0.3 * col, label, ha="center", va="center", backgroundcolor="w")
    for at, (person, job) in enumerate(zip(PEOPLE, JOBS, strict=True)):
        axes.scatter([0, 1], [at, at], s=900, color=[RED, TEAL])
        axes.text(0, at, person, color="white", ha="center", va="center")
        axes.text(1, at, job, color="white", ha="center", va="center")
        axes.text(1.2, at, f"price {prices[at]}", va="center")
    axes.set(title=title, xlim=(-0.25, 1.6), ylim=(2.5, -0.5))
    axes.set_axis_off()


def draw_shortlists(axes: Axes) -> None:
    """Draw the costs that are kept, and each row's bound on the others."""
    bounds = COSTS.max(1)
    for (row, col), cost in np.ndenumerate(COSTS):
        kept = cost < bounds[row]
        axes.scatter(col, row, s=1500, marker="s", color=TEAL if kept else GREY)
        label, color = (f"{cost}", "white") if kept else (f"≥ {cost}", "black")
        axes.text(col, row, label, color=color, ha="center", va="center")
    axes.set(title="Shortlists and bounds", xlim=(-0.6, 2.6), ylim=(2.5, -0.5), frame_on=False)
    axes.set_xticks(range(3), JOBS)
    axes.set_yticks(range(3), PEOPLE)
    axes.tick_params(length=0)


def worked_example() -> Figure:
    """Return the picture of the example that the solver's page checks by hand."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    free, priced, kept = figure.subplots(1, 3, width_ratios=[4, 4, 3])
    draw_choices(free, 0 * PRICES, "Without prices, all want X")
    draw_choices(priced, PRICES, "A price of 3 settles it")
    draw_shortlists(kept)
    return figure


def prices_at_scale(size: int = 1000, thinning: int = 4) -> Figure:
    """Return a picture of how prices from a sample bring each partner near the top of its row."""
    random = np.random.default_rng(0)
    x, y = random.normal(0, 0.45, (size, 2)), random.uniform(-1.5, 1.5, (size, 2))
    result, sample = matchless.match(x, y), matchless.match(x[::thinning], y[::thinning])
    costs = cdist(x, y, "sqeuclidean")
    # Each column gets the lowest price at which no row of the sample would rather have it.
    rough = (sample.row_duals[:, None] - costs[::thinning]).max(0)

    figure = Figure(figsize=(9.6, 3.2), layout="constrained")
    pairs, prices, ranks = figure.subplots(1, 3)
    pairs.add_collection(LineCollection(np.stack([x, y[result.cols]], 1), color=GREY, lw=0.5))
    pairs.scatter(*x.T, s=4, color=RED, linewidths=0, zorder=3)
    pairs.scatter(*y.T, s=4, color=TEAL, linewidths=0, zorder=3)
    pairs.set(title="Rows (red) and their columns", xticks=[], yticks=[], aspect=1)
    dots = prices.scatter(*y.T, s=14, c=result.col_duals.max() - result.col_duals, linewidths=0)
    prices.set(title="The columns' optimal prices", xticks=[], yticks=[], aspect=1)
    figure.colorbar(dots, shrink=0.8)
    for label, charged, color in ("prices from a sample", rough, TEAL), ("no prices", 0, RED):
        values = costs + charged
        better = (values < values[result.rows, result.cols][:, None]).sum(1)
        ranks.ecdf(better + 1, label=label, color=color)
    ranks.set(title="Partners on the shortlist", xlabel="length of the shortlist", xscale="log")
    ranks.yaxis.set_major_formatter("{x:.0%}")
    figure.legend(loc="outside lower right", ncols=2, frameon=False)
    return figure


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in DOCS / "allocation.md", *sorted(DOCS.glob("tutorials/*.md")):
            run_page(page.read_text("utf-8"))
        worked_example().savefig("solver-example.png")
        prices_at_scale().savefig("solver-prices.png")
        for path in Path().glob("*.png"):
            small = Image.open(path).convert("RGB").quantize(COLORS, Image.Quantize.FASTOCTREE)
            small.save(DOCS / "images" / path.name, optimize=True)


if __name__ == "__main__":
    main()
