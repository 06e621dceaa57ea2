"""Learn to sort from examples in [0, 1], then sort numbers far outside it.

The layer is trained on the squared error between its soft output and the sorted set, and scored by
the share of sets whose hard order is entirely right (Zhang, Hare and Prügel-Bennett 2019).
By default one layer, trained on sets of 5, sorts every size; --full trains one for each size.
"""

import argparse
from pathlib import Path

import torch

from matchless.ordering import PermutationOptimization
from matchless.runtime.devices import choose_device
from matchless.runtime.progress import Progress

INTERVALS = [(0, 1), (0, 10), (0, 1000), (1, 2), (10, 11), (100, 101), (1000, 1001)]


def train(n, options, device):
    torch.manual_seed(options.seed)
    layer = PermutationOptimization(1, hidden=16, steps=6).to(device)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
    batch = options.batch or max(1, min(512, 2**23 // n**2))
    with Progress(f"Training on sets of {n}", options.steps) as progress:
        for _ in range(options.steps):
            x = torch.rand(batch, n, 1, device=device)
            optimizer.zero_grad()
            (layer(x) - x.sort(1).values).square().mean().backward()
            optimizer.step()
            progress.advance()
    return layer


def share_sorted(order, n, sets, low, high, device):
    """Return the share of random sets that ``order`` sorts. Float32 draws would collide."""
    x = low + (high - low) * torch.rand(sets, n, 1, dtype=torch.float64, device=device)
    orders = torch.cat([order(part) for part in x.split(max(1, 2**20 // n**2))])
    return (x[..., 0].gather(1, orders).diff() >= 0).all(1).double().mean().item()


def draw(layer, path, device):
    from matchless.plots.ordering import plot_comparator
    from matchless.plots.saving import save_figure

    x = torch.linspace(0, 1, 100, device=device)[None, :, None]
    save_figure(plot_comparator(x.flatten(), layer.comparator(x, x)[0, 0]), path)


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sizes", type=int, nargs="+", default=[5, 10, 15, 80, 100, 120, 1024])
    add("--full", action="store_true", help="a layer for each size, and 512 test sets of each")
    add("--steps", type=int, default=512, help="training steps")
    add("--batch", type=int, help="sets in each (default: 512, or fewer above a size of 128)")
    add("--sets", type=int, help="test sets for each interval (default: fewer as they grow)")
    add(
        "--round",
        choices=["logits", "permutation", "row-sums"],
        default="logits",
        help="what gives the hard order; row-sums is the baseline that sorts those of C",
    )
    add("--plot", type=Path, help="a file for a picture of the comparator")
    add("--seed", type=int, default=0)
    add("--device")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    device = choose_device(options.device)

    @torch.no_grad()
    def order(x):
        if options.round == "row-sums":
            return layer.comparisons(x).sum((1, 3)).argsort(1)
        return layer.order(x, source=options.round)

    layer, shares = None, {}
    print("    n  sets", *(f"{low}-{high}".rjust(9) for low, high in INTERVALS))
    for n in options.sizes:
        if options.full or layer is None:
            layer = train(n if options.full else 5, options, device)
        sets = options.sets or (512 if options.full else max(2, min(512, 2**21 // n**2)))
        shares[n] = [share_sorted(order, n, sets, *interval, device) for interval in INTERVALS]
        print(f"{n:5} {sets:5}", *(f"{share:9.1%}" for share in shares[n]), flush=True)
    if options.plot:
        draw(layer, options.plot, device)
    return shares


if __name__ == "__main__":
    main()
