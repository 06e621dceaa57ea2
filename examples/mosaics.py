"""Mosaics: learn to reassemble shuffled tiles (Zhang, Hare and Prügel-Bennett 2019).

`--task reconstruct` trains on the squared error of the soft mosaic, and tests the hard one.
`--task classify` never sees the true layout: it trains a ResNet-18 on intact pictures, freezes it,
and trains the mosaic solver by that classifier's loss alone.

It runs on generated digits, or on MNIST, CIFAR-10 or a folder of pictures given by --data.
"""

import argparse
from copy import deepcopy
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy, mse_loss

from matchless.files.images import Images, read_images
from matchless.ordering.mosaics import METHODS, MosaicSolver, arrange, cut_tiles, join_tiles
from matchless.ordering.resnet import resnet18
from matchless.runtime.devices import choose_device
from matchless.runtime.progress import Progress

BATCH = 32
# The bars of a seven-segment display as (top, bottom, left, right), and the ones each digit lights.
BARS = [(0, 3, 0, 12), (8, 11, 0, 12), (16, 19, 0, 12), (0, 11, 0, 3), (0, 11, 9, 12)]
BARS += [(8, 19, 0, 3), (8, 19, 9, 12)]
DIGITS = ["023456", "46", "01245", "01246", "1346", "01236", "012356", "046", "0123456", "012346"]


def generate(count, rng):
    labels = rng.integers(10, size=count)
    pixels = np.zeros((count, 28, 28, 1), np.uint8)
    for picture, label in zip(pixels, labels, strict=True):
        corner = picture[rng.integers(3, 7) :, rng.integers(6, 11) :]
        for top, bottom, left, right in (BARS[int(bar)] for bar in DIGITS[label]):
            corner[top:bottom, left:right] = rng.integers(150, 256)
    return Images(pixels, labels)


class Pictures:
    """A split of the data, served as tiles in units of the training pixels' deviation."""

    def __init__(self, images, train, device):
        self.pixels = torch.from_numpy(images.pixels).to(device).permute(0, 3, 1, 2)
        self.labels = None if images.labels is None else torch.from_numpy(images.labels).to(device)
        sample = torch.from_numpy(train.pixels[:: 1 + len(train.pixels) // 5000]).to(device).float()
        self.mean = sample.mean((0, 1, 2))[:, None, None]
        self.deviation = sample.std((0, 1, 2))[:, None, None].clamp(min=1)

    def batch(self, rows, grid):
        """Return the tiles in their places, the same shuffled, and the labels."""
        tiles = cut_tiles((self.pixels[rows] - self.mean) / self.deviation, grid)
        shuffled = arrange(tiles, torch.rand(tiles.shape[:2], device=tiles.device).argsort(1))
        return tiles, shuffled, None if self.labels is None else self.labels[rows]

    def batches(self, grid):
        while True:
            for rows in torch.randperm(len(self.pixels), device=self.pixels.device).split(BATCH):
                if len(rows) > 1 or len(self.pixels) == 1:  # Batch norm needs two.
                    yield self.batch(rows, grid)

    @torch.no_grad()
    def average(self, measure, grid):
        """Return the means over all pictures of what ``measure`` gives for each."""
        parts = torch.arange(len(self.pixels), device=self.pixels.device).split(100)
        values = [torch.stack(measure(*self.batch(rows, grid)), 1).float() for rows in parts]
        return torch.cat(values).mean(0).tolist()

    def visible(self, images):
        return (images * self.deviation + self.mean) / 255


def fit(model, loss, batches, steps, decay):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    with Progress("Training", steps) as progress:
        for step, batch in enumerate(islice(batches, steps)):
            if decay:
                optimizer.param_groups[0]["lr"] = 1e-3 * min(1, 3 * (1 - step / steps))
            optimizer.zero_grad()
            loss(*batch).backward()
            optimizer.step()
            progress.advance()
    return model.eval()


def new_solver(train, grid, method, options):
    torch.manual_seed(options.seed)
    _, channels, side, _ = train.pixels.shape
    large = side > 32  # The paper's settings for ImageNet.
    clamp = 10 if large or options.task == "classify" else None
    solver = MosaicSolver(channels, -(-side // grid), grid, method, 128 if large else 64, clamp)
    return solver.to(train.pixels.device)


def reconstruct(train, test, grid, method, options):
    solver = new_solver(train, grid, method, options)

    def loss(tiles, shuffled, _):
        return mse_loss(solver(shuffled), tiles)

    def measure(tiles, shuffled, _):
        errors = (arrange(shuffled, solver.order(shuffled)) - tiles).flatten(1)
        return errors.square().mean(1), (errors == 0).all(1)

    fit(solver, loss, train.batches(grid), options.steps, decay=not options.full)
    error, exact = test.average(measure, grid)
    print(f"{grid} x {grid} {method:9}  MSE {error:.4f}, {exact:.1%} of pictures exact", flush=True)
    return solver, error


def train_classifier(train, test, grid, options):
    torch.manual_seed(options.seed)
    _, channels, side, _ = train.pixels.shape
    classifier = resnet18(channels, int(train.labels.max()) + 1, options.width, small=side <= 32)
    classifier.to(train.pixels.device)
    # This layout is faster, but without AVX-512 torch corrupts memory in it below eight channels.
    if options.width >= 8:
        classifier.to(memory_format=torch.channels_last)

    def loss(tiles, _, labels):
        return cross_entropy(classifier(join_tiles(tiles)), labels)

    def measure(tiles, shuffled, labels):
        return [classifier(join_tiles(each)).argmax(1) == labels for each in (tiles, shuffled)]

    fit(classifier, loss, train.batches(grid), options.classifier_steps, decay=not options.full)
    intact, shuffled = test.average(measure, grid)
    print(f"{grid} x {grid} classifier {intact:.2%} intact, {shuffled:.2%} shuffled", flush=True)
    return classifier.requires_grad_(False), intact


def classify(train, test, grid, method, classifier, options):
    solver = new_solver(train, grid, method, options)

    def loss(_, shuffled, labels):
        return cross_entropy(classifier(join_tiles(solver(shuffled))), labels)

    def measure(_, shuffled, labels):
        mosaics = solver(shuffled), arrange(shuffled, solver.order(shuffled))
        return [classifier(join_tiles(each)).argmax(1) == labels for each in mosaics]

    classifier.train(options.adapt_batch_norm)
    fit(solver, loss, train.batches(grid), options.steps, decay=not options.full)
    classifier.eval()
    soft, hard = test.average(measure, grid)
    print(f"{grid} x {grid} {method:10} {soft:.2%} on soft mosaics, {hard:.2%} on hard", flush=True)
    return solver, soft


def draw(solver, test, grid, stem):
    from matchless.plots import ordering as plots
    from matchless.plots.saving import save_figure

    tiles, shuffled, _ = test.batch(slice(256), grid)
    rows = solver.reconstructions(shuffled[:4]), join_tiles(shuffled[:4]), join_tiles(tiles[:4])
    first = test.visible(tiles[0])
    figures = {
        "steps": plots.plot_reconstruction(*map(test.visible, rows)),
        "comparisons": plots.plot_comparisons(solver.comparisons(tiles[:1])[0], first),
        "pixels": plots.plot_sensitivity(solver.pixel_sensitivity(tiles)),
        "pair": plots.plot_pair_sensitivity(solver.pair_sensitivity(tiles[0], 0, 1), first[:2]),
    }
    for name, figure in figures.items():
        save_figure(figure, f"{stem}-{name}.png")


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="an .npz, MNIST's or CIFAR-10's folder, or a folder of pictures")
    add("--side", type=int, default=64, help="the size to scale a folder's pictures to")
    add("--crops", type=int, default=1, help="random squares to take of each picture of a folder")
    add("--task", choices=["reconstruct", "classify"], default="reconstruct")
    add("--grid", type=int, nargs="+", choices=range(2, 6), default=[3])
    add("--method", nargs="+", choices=METHODS, default=METHODS)
    add("--full", action="store_true", help="as published: 20 epochs at one rate, a wide ResNet")
    add("--steps", type=int, help="training steps of the solver (default: 1500)")
    add("--classifier-steps", type=int, help="those of the classifier (default: 800)")
    add("--width", type=int, help="the classifier's first width (default: 16, or 64 with --full)")
    add("--adapt-batch-norm", action="store_true", help="let the frozen classifier's norms adapt")
    add("--test-size", type=int, help="test on this many pictures at most")
    add("--plots", type=Path, help="a folder for pictures of what each comparator learned")
    add("--seed", type=int, default=0)
    add("--device")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    device, rng = choose_device(options.device), np.random.default_rng(options.seed)
    if options.data:
        known, unseen = read_images(options.data, options.side, options.crops, options.seed)
    else:
        known, unseen = generate(5000, rng), generate(1000, rng)
    if options.task == "classify" and (known.labels is None or unseen.labels is None):
        raise ValueError(f"{options.data} has no classes; put each one's pictures in a subfolder.")
    train, test = Pictures(known, known, device), Pictures(unseen, known, device)
    test.pixels = test.pixels[: options.test_size]

    epoch = -(-len(train.pixels) // BATCH)
    options.steps = options.steps or (20 * epoch if options.full else 1500)
    options.classifier_steps = options.classifier_steps or (20 * epoch if options.full else 800)
    options.width = options.width or (64 if options.full else 16)
    if options.plots:
        options.plots.mkdir(parents=True, exist_ok=True)

    scores = {}
    for grid in options.grid:
        if options.task == "classify":
            classifier, scores[grid, "intact"] = train_classifier(train, test, grid, options)
        for method in options.method:
            if options.task == "classify":
                solver, score = classify(train, test, grid, method, deepcopy(classifier), options)
            else:
                solver, score = reconstruct(train, test, grid, method, options)
            scores[grid, method] = score
            if options.plots and method != "linassign":
                draw(solver, test, grid, options.plots / f"{grid}x{grid}-{method}")
    return scores


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
