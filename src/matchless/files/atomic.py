"""Writing a file so that it is either complete or unchanged."""

import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

_DRAFT = re.compile(r"\.matchless-[0-9a-f]{16}(\.\w+)?")
_DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}


def _descriptor(path: FilePath) -> int | None:
    """Return the open file that ``path`` stands for, as ``/dev/stdout`` does for 1."""
    name = str(Path(path).absolute())
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name)
    return int(numbered[1]) if numbered else _DESCRIPTORS.get(name)


def _is_stream(path: Path) -> bool:
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Refuse, before any work is done, an output that is an input or cannot be written."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the output a file name.")
    if path.is_file() and any(Path(other).exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is also an input; give the output another name.")
    if _is_stream(path):
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {path.parent} is read-only.")
    try:
        with suppress(FileNotFoundError):
            path.open("rb+").close()
    except PermissionError:
        raise InputError(f"cannot write {path}: it is read-only, or open elsewhere.") from None


def _lock(file: IO[bytes]) -> None:
    """Mark a draft as in use until it is closed, or raise ``OSError`` if it is already."""
    if sys.platform != "win32":  # Windows itself refuses to remove a file that is open.
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned_drafts(folder: Path) -> None:
    """Remove what killed processes left behind. A live writer holds a lock on its draft."""
    for draft in folder.glob(".matchless-*"):
        if _DRAFT.fullmatch(draft.name) and draft.is_file():
            with suppress(OSError):
                with draft.open("rb+") as file:
                    _lock(file)
                draft.unlink()


@contextmanager
def _draft(folder: Path, suffix: str, mode: int) -> Iterator[tuple[Path, IO[bytes]]]:
    """Yield a new hidden file and its locked handle, and remove it unless it was renamed."""
    _remove_abandoned_drafts(folder)
    suffix = suffix if re.fullmatch(r"\.\w{1,16}", suffix) else ""
    draft = folder / f".matchless-{secrets.token_hex(8)}{suffix}"
    try:
        with open(draft, "xb+", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with suppress(OSError):  # Some network drives have no locks.
                _lock(file)
            yield draft, file
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    # A new file gets the rights that the user's umask allows, and a replaced one keeps its own.
    mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
    with _draft(target.parent, target.suffix, mode) as (draft, file):
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        if sys.platform == "win32":
            file.close()  # Windows cannot rename an open file.
        draft.replace(target)


@contextmanager
def _appending(stream: Path) -> Iterator[Path]:
    with _draft(Path(tempfile.gettempdir()), stream.suffix, 0o600) as (draft, _):
        yield draft
        sys.stdout.flush()
        descriptor = _descriptor(stream)
        sink = stream.open("ab") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")
        with sink, draft.open("rb") as written:
            shutil.copyfileobj(written, sink)


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """Yield a draft path to write; it replaces ``path`` only if the block ends without error.

    A pipe, a device or ``/dev/stdout`` is not replaced: the finished draft is copied into it.
    """
    check_output(path)
    target = Path(path)
    try:
        with _appending(target) if _is_stream(target) else _replacing(target.resolve()) as draft:
            yield draft
    except OSError as error:
        if error.errno and (error.filename is None or _DRAFT.search(str(error.filename))):
            error.filename = os.fspath(path)  # The user knows nothing of the draft.
        raise


def write_standard_output(data: bytes) -> None:
    """Write all of ``data``, or raise ``OSError``. Unbuffered, one write may take only a part."""
    if not hasattr(sys.stdout, "buffer"):  # A notebook's output takes only text.
        sys.stdout.write(data.decode())
        return
    try:
        sys.stdout.flush()
        rest = memoryview(data)
        while rest:
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        error.filename = "standard output"
        raise
