"""Learn the order in which some rows were shuffled, and watch the soft permutation sharpen."""

import argparse
from pathlib import Path

import torch

from matchless.permutation import LowRankPermutation

STEPS_SHOWN = (0, 15, 40, 200)


def draw(path, matrices):
    """Draw the matrix at each of some steps."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.2), layout="constrained")
    panels = figure.subplots(1, len(matrices))
    for axes, (step, matrix) in zip(panels, matrices.items(), strict=True):
        axes.imshow(matrix**0.5, cmap="Blues", vmin=0, vmax=1)  # Roots keep faint entries visible.
        axes.set(title=f"Step {step}", xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--plot", type=Path, help="where to draw the matrix as it learns")
    settings = parser.parse_args(arguments)

    torch.manual_seed(0)
    x, order = torch.randn(settings.rows, 16), torch.randperm(settings.rows)
    p, matrices = LowRankPermutation(settings.rows, rank=8), {}
    optimizer = torch.optim.Adam(p.parameters(), lr=0.1)
    for step in range(STEPS_SHOWN[-1] + 1):
        if settings.plot and step in STEPS_SHOWN:
            matrices[step] = p.to_dense().detach().numpy()
        optimizer.zero_grad()
        ((p @ x - x[order]).square().mean() + 0.01 * p.column_penalty()).backward()
        optimizer.step()

    right = int((p.to_indices() == order).sum())
    print(f"{right} of {settings.rows} rows found their place.")
    if settings.plot:
        draw(settings.plot, matrices)
    return right


if __name__ == "__main__":
    main()
