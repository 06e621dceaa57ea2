"""Time against size, for Matchless and every peer, as a table and as the README's plot."""

import io

from benchmarks import peers
from benchmarks.contest import ONE_CORE, OURS
from benchmarks.harness import print_row
from benchmarks.race import Case, parser, race

SIZES = [250, 1000, 2000, 4000, 8000, 16_000, 32_000, 64_000]
_COLOURS = 256  # A palette makes the file a third of the size.
_LEAST_GROWTH = 4  # A peer reads every pair, so it takes this many times as long at twice the size.


def draw(curves, family, path):
    """Plot each solver's seconds, which ``curves[name][size]`` holds, on logarithmic axes."""
    from matplotlib.figure import Figure
    from PIL import Image

    figure = Figure(figsize=(7.2, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        own = {"color": "black", "linewidth": 2} if name in (OURS, ONE_CORE) else {"linewidth": 1.2}
        line = "o--" if name == ONE_CORE else "o-"
        axes.loglog(list(curve), list(curve.values()), line, markersize=3.5, label=name, **own)
    sizes = list(curves[OURS])
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize=9)
    axes.yaxis.set_major_formatter("{x:g} s")
    axes.minorticks_off()
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(title=f"Time to match two sets exactly ({family})", xlabel="Points a side")
    axes.legend(frameon=False, fontsize=9, loc="lower right", ncols=2, handlelength=3)
    figure.savefig(picture := io.BytesIO(), dpi=100)
    Image.open(picture).convert("RGB").quantize(_COLOURS).save(path, optimize=True)


def main(arguments):
    options = parser(__doc__, limit=10, repeats=2)
    options.add_argument("--family", default="gaussian-64d", help="default: %(default)s")
    options.add_argument("--image", help="the file for the plot")
    options.set_defaults(patient=True)
    settings = options.parse_args(arguments)
    running = {} if settings.no_peers else peers.FROM_POINTS
    curves = {name: {} for name in (OURS, ONE_CORE, *running)}
    print_row("Points a side", *curves, header=True)
    for size in [size for size in SIZES if size <= (settings.size or size)]:
        if (runs := race(Case(settings.family, size), running, settings)) is None:
            raise SystemExit(f"{settings.family} needs --data")
        cells = {name: run.failure or f"{run.seconds:.3g} s" for name, run in runs.items()}
        print_row(f"{size:,}", *(cells.get(name, "") for name in curves))
        for name, run in runs.items():
            if not run.failure:
                curves[name][size] = run.seconds
        running = {
            name: peer
            for name, peer in running.items()
            if _LEAST_GROWTH * runs[name].seconds <= settings.limit
        }
    if settings.image:
        draw(curves, settings.family, settings.image)
