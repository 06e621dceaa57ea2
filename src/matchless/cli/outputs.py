"""What every command checks about its outputs, before it does any work."""

from collections.abc import Iterable
from pathlib import Path

from matchless.runtime.extras import require

_PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg")


def check_outputs(
    *others: Path | None,
    table: Path | None = None,
    plot: Path | None = None,
    inputs: Iterable[Path | None],
) -> None:
    """Refuse outputs that cannot be written, or that would destroy an input or each other."""
    from matchless.files.atomic import check_output
    from matchless.files.output import check_table_format
    from matchless.files.text import split_member
    from matchless.runtime.errors import InputError

    sources = [split_member(path)[0] for path in inputs if path is not None]
    taken = set()
    for path in filter(None, (*others, table, plot)):
        check_output(path, sources)
        if path.resolve() in taken:
            raise InputError(f"{path} is named twice; give each output a file of its own.")
        taken.add(path.resolve())
    if table is not None:
        check_table_format(table)
    if plot is not None:
        require("matplotlib")
        if plot.suffix.lower() not in _PLOT_FORMATS:
            raise InputError(f"cannot draw {plot}: end it in {', '.join(_PLOT_FORMATS)}.")
