"""The entry point: gathers the commands, and turns errors into one-line messages."""

import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from matchless import __version__
from matchless.cli import commands
from matchless.runtime.extras import MissingExtraError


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


def build_app() -> typer.Typer:
    """Return the application, with every command in ``matchless.cli.commands``."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run the command. It always ends in ``SystemExit``."""
    try:
        build_app()(arguments, prog_name="matchless")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}")
    except MemoryError as error:
        _fail(f"out of memory. {error}")
    except (ValueError, MissingExtraError) as error:
        _fail(str(error))


def _fail(message: str) -> None:
    print(f"matchless: {message}", file=sys.stderr)
    sys.exit(1)
