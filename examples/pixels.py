"""Rearrange the pixels of one picture so that it looks as much as possible like another.

Every pixel is used exactly once and keeps its colour. Run it on two generated pictures, or give it
two image files. It needs the extra "plot".
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import matchless
from matchless.files.atomic import atomic_path, check_output


def ramp(position, *colours):
    """Return colours that blend evenly from the first at position 0 to the last at 1."""
    stops = np.array([list(bytes.fromhex(colour)) for colour in colours], float)
    knots = np.linspace(0, 1, len(stops))
    return np.stack([np.interp(position, knots, channel) for channel in stops.T], axis=-1)


def sunset(size):
    """Return ranges of hills under an evening sky."""
    rng = np.random.default_rng(4)
    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]
    sun = np.hypot(x - 0.64, y - 0.42)
    picture = ramp(y / 0.6, "123a63", "2f7ba3", "c98aa0", "f9965b", "ffd27a")
    picture += ((255, 250, 225) - picture) * np.clip(1.7 * np.exp(-sun / 0.13), 0, 1)[..., None]
    hills = ["d9677a", "f7a072"], ["8a3f72", "c9627a"], ["41285c", "7d4079"], ["0d1030", "232050"]
    for depth, colours in enumerate(hills):
        waves = [np.sin(5 * 1.9**k * x + rng.uniform(0, 7)) / 2**k for k in range(6)]
        below = y - (0.54 + 0.11 * depth + 0.035 * sum(waves))
        picture[below > 0] = ramp(below / 0.16, *colours)[below > 0]
    return picture


def spirals(size):
    """Return a Julia set, coloured by how long each point takes to escape."""
    y, x = np.mgrid[-0.42 : 0.42 : size * 1j, -0.42 : 0.42 : size * 1j]
    z, steps = x + 1j * y + (-0.52 + 0.07j), np.zeros(x.shape)
    for _ in range(400):
        free = np.abs(z) < 30
        z[free] = z[free] ** 2 + (-0.765 + 0.12j)
        steps += free
    smooth = steps - np.log2(np.log(np.maximum(np.abs(z), 30)))
    level = np.clip(np.log(np.maximum(smooth, 20) / 20) / 2.2, 0, 1)
    cool = ramp(level, "03121a", "0f6a80", "7fd1d8", "ffffff")
    warm = ramp(level, "1a1203", "8a7a1f", "e3dc8f", "ffffff")
    return cool + (warm - cool) * np.clip(0.6 + 1.2 * (x + y), 0, 1)[..., None]


def generate(size):
    """Return the two pictures, drawn large and scaled down for smooth edges."""
    drawn = (paint(2 * size).reshape(size, 2, size, 2, 3) for paint in (sunset, spirals))
    return [picture.mean(axis=(1, 3)).round().astype(np.uint8) for picture in drawn]


def read(path, size):
    """Return the middle square of an image file."""
    with Image.open(path) as image:
        return np.asarray(ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (size, size)))


def draw(panels, path):
    """Save square pictures side by side under their titles, pixel for pixel."""
    size = len(next(iter(panels.values())))
    gap, head = size // 32, size // 8
    width, height = len(panels) * (size + gap) - gap, size + head
    figure = Figure(figsize=(8, 8 * height / width), dpi=width / 8)
    for k, (title, picture) in enumerate(panels.items()):
        axes = figure.add_axes((k * (size + gap) / width, 0, size / width, size / height))
        axes.imshow(picture, interpolation="none")
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    with atomic_path(path) as draft:
        figure.savefig(draft)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="*", type=Path, help="the source and the target")
    parser.add_argument("--size", type=int, default=320, help="pixels along each edge")
    parser.add_argument("-o", "--output", type=Path, default=Path("pixels.png"))
    options = parser.parse_args(arguments)
    if len(options.pictures) not in (0, 2):
        parser.error("give two pictures, or none")
    check_output(options.output, options.pictures)
    source, target = [read(p, options.size) for p in options.pictures] or generate(options.size)
    x, y = source.reshape(-1, 3), target.reshape(-1, 3)

    started = time.perf_counter()
    result = matchless.match(x, y)
    seconds = time.perf_counter() - started

    moved = np.empty_like(x)
    moved[result.cols] = x[result.rows]
    titles = "These pixels,", "each used exactly once,", "best imitate this picture"
    draw(
        dict(zip(titles, (source, moved.reshape(source.shape), target), strict=True)),
        options.output,
    )
    matrix = 8 * len(x) ** 2 / 1e9
    print(f"{len(x):,} pixels in {seconds:.1f} s, without a matrix of {matrix:,.1f} GB: {result}")
    before, after = np.mean((x - y.astype(float)) ** 2) ** 0.5, (result.total / x.size) ** 0.5
    print(f"Colour error, of 255: {before:.1f} before, {after:.1f} after; see {options.output}")
    return {"before": before, "after": after}


if __name__ == "__main__":
    main()
