"""Run the code on a page of the manual, as a reader would from top to bottom."""

import contextlib
import io
import re
import shlex
from collections.abc import Callable

from matchless.cli.main import main

BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OUTPUT = 'text title="Output"'  # Such a block shows what the snippet before it prints.


def shell_lines(block: str) -> list[list[str]]:
    """Return the words of each command in a shell snippet."""
    lines = block.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def run_command(words: list[str]) -> None:
    """Run a ``matchless`` command in this process, which saves starting and compiling again."""
    if words[0] == "matchless":
        try:
            main(words[1:])
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"{shlex.join(words)} ended with status {stop.code}") from None


def run_page(text: str, shell: Callable[[list[str]], None] = run_command) -> list[tuple[str, str]]:
    """Run a page's snippets in one namespace and in the current folder.

    Args:
        text: The page's Markdown.
        shell: What is done with the words of each shell command.

    Returns:
        For each block of output, what the page shows and what was printed.
    """
    namespace, outputs, printed = {"__name__": "snippet"}, [], io.StringIO()
    for language, block in BLOCK.findall(text):
        if language == OUTPUT:
            outputs.append((block, printed.getvalue()))
        elif language == "python":
            with contextlib.redirect_stdout(printed := io.StringIO()):
                exec(compile(block, "<snippet>", "exec"), namespace)
        elif language in ("sh", "console"):
            with contextlib.redirect_stdout(printed := io.StringIO()):
                for words in shell_lines(block):
                    shell(words)
    return outputs
