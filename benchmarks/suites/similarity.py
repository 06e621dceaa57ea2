"""Two-tower learning: speed beside other optimisers and ``implicit``, quality, and scale."""

import argparse
from pathlib import Path

from benchmarks.harness import print_row
from benchmarks.similarity import data, quality, scale, speed

HEADERS = {
    "mlp": ("optimizer", "objective", "seconds", "times ours"),
    "softmax": ("its best NDCG@10", "its seconds", "our seconds", "times ours"),
    "als": ("objective", "implicit (s)", "ours (s)", "times ours"),
    "quality": ("Model", "NDCG@10", "CPU seconds, with tuning", "Chosen"),
    "cold": ("ALS, then ridge", "TwoTower()", "Linear(ids=False)"),
}


def main(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks similarity", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=[*HEADERS, "scale", "gpu"])
    parser.add_argument("--movielens", type=Path, help="folder of ml-100k.inter and ml-100k.item")
    parser.add_argument("--citeulike", type=Path, help="folder of users.dat and item-tag.dat")
    parser.add_argument("--lastfm", type=Path, help="folder of HetRec 2011's user_artists.dat")
    parser.add_argument(
        "--als-dimensions", type=int, default=256, help="the most, for quality and cold"
    )
    parser.add_argument("--features", action="store_true", help="also fit with them, for quality")
    parser.add_argument("--no-generated", action="store_true", help="run on real data only")
    parser.add_argument("--seeds", type=int, default=3, help="for mlp and cold")
    parser.add_argument("--share", type=float, default=1.0, help="of the size, for scale and gpu")
    parser.add_argument("--plot", type=Path, help="where to draw the curves of mlp")
    options = parser.parse_args(arguments)
    sets = [data.movielens(options.movielens)] if options.movielens else []
    sets += [data.citeulike(options.citeulike)] if options.citeulike else []
    sets += [data.lastfm(options.lastfm)] if options.lastfm else []
    sets += [] if options.no_generated else [data.generated()]
    jobs = {
        "mlp": lambda each: speed.mlp(each, options.seeds),
        "softmax": speed.softmax,
        "als": speed.als,
        "quality": lambda each: quality.warm(each, options.als_dimensions, options.features),
        "cold": lambda each: quality.cold(each, options.seeds, options.als_dimensions),
    }
    for part in options.parts:
        if len(options.parts) > 1:
            print(f"\n### {part}\n")
        if part not in jobs:
            (scale.on_cpu if part == "scale" else scale.on_gpu)(options.share)
            continue
        print_row("Data", *HEADERS[part], header=True)
        results = {each.name: jobs[part](each) for each in sets}
        if part == "mlp" and options.plot:
            speed.draw_curves(results, options.plot)
