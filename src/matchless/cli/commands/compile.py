"""``matchless compile``: fill the cache of compiled code ahead of time."""

import time
from typing import Annotated

import typer

from matchless.cli.common_flags import ShowProgress, Threads


def compile_kernels(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PART]...", help="Such as matching or transport. Default: all."),
    ] = None,
    threads: Threads = None,
    progress: ShowProgress = None,
) -> None:
    """Compile ahead of time, so that no first call has to.

    Run it while you build a container image, or before you make an install read-only. The code is
    made for this processor.
    """
    from matchless.cli.rehearsals import parts
    from matchless.runtime.cache import folders
    from matchless.runtime.errors import InputError
    from matchless.runtime.rehearsal import rehearse_all
    from matchless.runtime.run import Run

    known, (tried, folder) = parts(), folders()
    if unknown := [name for name in names or [] if name not in known]:
        raise InputError(f"there is no part named {unknown[0]}; choose from {', '.join(known)}.")
    if folder is None:
        places = " or ".join(map(str, tried))
        raise InputError(f"cannot write to {places}; set NUMBA_CACHE_DIR to another folder.")
    started = time.monotonic()
    with Run(threads, progress=progress, description="Compiling") as run:
        rehearse_all([job for name in names or known for job in known[name]], run.count, run.bar)
    files = list(folder.glob("*.nbc"))
    size, seconds = sum(file.stat().st_size for file in files), time.monotonic() - started
    print(f"{folder} holds {len(files)} kernels in {size / 1e6:.1f} MB, after {seconds:.0f} s.")


def register(app: typer.Typer) -> None:
    app.command("compile")(compile_kernels)
