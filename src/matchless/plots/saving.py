"""Writing a figure to disk."""

from os import PathLike
from pathlib import Path

from matplotlib.figure import Figure

from matchless.files.atomic import atomic_path


def save_figure(figure: Figure, path: str | PathLike[str]) -> None:
    """Write ``figure`` atomically, in the format that the suffix of ``path`` names."""
    with atomic_path(path) as draft:
        figure.savefig(draft, format=Path(path).suffix[1:] or "png", dpi=120)
