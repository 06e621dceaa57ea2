"""The entry point: gathers the commands, and turns errors into one-line messages."""

import atexit
import gc
import io
import os
import pkgutil
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Annotated

import typer

from matchless import __version__
from matchless.cli import commands
from matchless.runtime import compiling
from matchless.runtime.extras import MissingExtraError

# Partial collections of garbage between two full ones. Python's own 10 means several at start-up.
_PARTIAL_COLLECTIONS = 100


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"matchless {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Matching without the matrix."""


def build_app(wanted: str = "") -> typer.Typer:
    """Return the application, with the ``wanted`` command if there is one so named, or with all."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    modules = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for module in [name for name in modules if name.replace("_", "-") == wanted] or modules:
        import_module(f"{commands.__name__}.{module}").register(app)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run the command. It always ends in ``SystemExit``."""
    if arguments is None:
        arguments = sys.argv[1:]
        _collect_garbage_seldom()
    command = typer.main.get_command(build_app(*arguments[:1]))
    _buffer_output()
    try:
        try:
            with _notices(arguments):
                command(arguments, prog_name="matchless")
        finally:
            _flush_output()
    except BrokenPipeError:  # The reader has seen enough, as with `| head`.
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}")
    except MemoryError as error:
        _fail(f"out of memory. {error}")
    except MissingExtraError as error:
        _fail(str(error))
    except ValueError as error:
        from matchless.cli.wording import FlagWording
        from matchless.runtime.errors import InputError

        if not isinstance(error, InputError):
            raise  # A fault of ours keeps its traceback.
        _fail(error.worded(FlagWording.of_command(command, arguments)))


def _collect_garbage_seldom() -> None:
    """Spare the searches of all the libraries' objects, as they are imported and at the exit."""
    gc.set_threshold(*gc.get_threshold()[:2], _PARTIAL_COLLECTIONS)
    atexit.register(gc.freeze)


def _notices(arguments: list[str]) -> AbstractContextManager[None]:
    """Announce a long compilation, unless quiet is asked for or a program may read the summary."""
    return nullcontext() if {"--no-progress", "--json"} & set(arguments) else compiling.announced()


def _buffer_output() -> None:
    """Undo ``PYTHONUNBUFFERED``, under which Python ignores a write that falls short."""
    out = sys.__stdout__
    if out is not None and out is sys.stdout and isinstance(out.buffer, io.FileIO):
        stream = io.BufferedWriter(io.FileIO(out.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(stream, out.encoding, out.errors, line_buffering=True)


def _flush_output() -> None:
    """Meet a full disk or a closed pipe here, and not in Python's own report at exit."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from None


def _fail(message: str) -> None:
    print(f"matchless: {message}", file=sys.stderr)
    sys.exit(1)
