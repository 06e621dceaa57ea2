"""Writing a file so that it is either complete or unchanged."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

_DRAFT = ".matchless-"


def check_output(path: str | PathLike[str], inputs: Iterable[str | PathLike[str]] = ()) -> None:
    """Refuse, before any work is done, an output that is an input or has no folder to write in."""
    path = Path(path)
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give the output a file name.")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write {path}: the folder {path.parent} does not exist.")
    is_stream = path.exists() and not path.is_file()
    if not is_stream and not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"cannot write {path}: the folder {path.parent} is read-only.")
    if path.exists() and any(Path(other).exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"{path} is also an input; give the output another name.")


@contextmanager
def atomic_path(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a draft path to write; it replaces ``path`` only if the block ends without error."""
    check_output(path)
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # A pipe or a device holds nothing to lose, and must not be replaced.
        return
    target = Path(path).resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=target.parent) as folder:
            draft = Path(folder) / target.name
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        if error.errno and (error.filename is None or _DRAFT in str(error.filename)):
            error.filename = os.fspath(path)  # The user knows nothing of the draft.
        raise
