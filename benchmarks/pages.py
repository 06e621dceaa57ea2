"""Writing what a suite prints into the manual, between comments that name its command."""

import io
import platform
import re
import sys
from contextlib import redirect_stdout
from itertools import groupby
from pathlib import Path

from matchless.files.atomic import atomic_path
from matchless.runtime.machine import usable_cores

ROOT = Path(__file__).parent.parent

# Fenced code comes first, so that an example of the comments is not taken for a block.
_BLOCK = re.compile(
    r"^```.*?^```"
    r"|^<!-- benchmark: (?P<command>[^\n]+) -->\n"
    r"(?P<body>(?:(?!<!-- benchmark:).)*?)^<!-- end -->",
    re.MULTILINE | re.DOTALL,
)
_PLACEHOLDER = re.compile(r"[A-Z]{2,}")


def _names(command, words):
    """Return whether a comment's command is ``words``. A word in capitals stands for any one."""
    wanted = command.split()
    return len(wanted) == len(words) and all(
        want == word or _PLACEHOLDER.fullmatch(want)
        for want, word in zip(wanted, words, strict=True)
    )


def blocks(root=ROOT):
    """Yield the page, the command and the text of every block in the README and the manual."""
    for page in [*root.glob("README.md"), *sorted(root.glob("docs/**/*.md"))]:
        for block in _BLOCK.finditer(page.read_text(encoding="utf-8")):
            if block["command"]:
                yield page, block["command"], block["body"]


def _processor():
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return named[1] if named else platform.machine()


def _as_markdown(printed):
    """Return the text with one empty line around each table, which Markdown needs."""
    kinds = groupby(printed.splitlines(), lambda line: (line[:1] == "|", bool(line.strip())))
    return "\n\n".join("\n".join(lines) for (_, filled), lines in kinds if filled)


class _Copying(io.StringIO):
    """Keeps what is printed, and shows it at once, since a suite may run for minutes."""

    def __init__(self, shown):
        super().__init__()
        self._shown = shown

    def write(self, text):
        print(text, end="", file=self._shown, flush=True)
        return super().write(text)


def write(words, run, root=ROOT):
    """Call ``run``, and put what it prints into each block whose command is ``words``."""
    pages = {page for page, command, _ in blocks(root) if _names(command, words)}
    if not pages:
        near = sorted({each for _, each, _ in blocks(root) if each.split()[0] == words[0]})
        raise SystemExit(
            f"No page has a block from <!-- benchmark: {' '.join(words)} --> to <!-- end -->."
            + "".join(f"\nThere is one for: {command}" for command in near)
        )
    with redirect_stdout(_Copying(sys.stdout)) as printed:
        run()
    if not (text := _as_markdown(printed.getvalue())):
        raise SystemExit("The suite printed nothing, so the pages stay as they were.")

    def filled(block):
        command = block["command"]
        if not command or not _names(command, words):
            return block[0]
        source = f"From `python -m benchmarks {command}`, on {usable_cores()} cores"
        caption = f"<sub>{source} ({_processor()}).</sub>"
        return f"<!-- benchmark: {command} -->\n\n{text}\n\n{caption}\n\n<!-- end -->"

    for page in pages:  # Each is read only now, since it may have been edited during the run.
        with atomic_path(page) as draft:
            draft.write_text(_BLOCK.sub(filled, page.read_text(encoding="utf-8")), encoding="utf-8")
