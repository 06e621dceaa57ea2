"""The library's errors in the command's terms: ``max_cost`` is ``--max-cost`` here."""

import re
from collections.abc import Collection, Sequence
from typing import Any

# Quoted text and paths are the user's, so they are matched first, to be left alone.
_WORD = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*")|[\w./\\-]*[./\\-]\w[\w./\\-]*"""
    r"|\b(?P<name>[a-z][a-z_]*)\b(?:='(?P<value>\w+)')?"
)
_AS_SUBJECT = re.compile(r" (must|cannot|asks|is '|has a meaning)")


def flags_of(command: Any, arguments: Sequence[str]) -> set[str]:
    """Return the flags of the subcommand that ``arguments`` call."""
    for word in arguments:
        command = getattr(command, "commands", {}).get(word, command)
    return {flag for parameter in command.params for flag in parameter.opts}


def with_flags(message: str, flags: Collection[str], arguments: Sequence[str] = ()) -> str:
    """Return ``message`` with the names of Python arguments spelled as ``flags``.

    A name that is also a plain word is only respelled as the subject of the sentence, and one
    that the user typed, such as a column's, not at all.

    >>> with_flags("maximize cannot go with max_cost in max_cost.csv", ["--maximize", "--max-cost"])
    '--maximize cannot go with --max-cost in max_cost.csv'
    >>> with_flags("no device for 'a_b'; use device='cpu'.", ["--device", "--a-b"])
    "no device for 'a_b'; use --device cpu."
    """

    def respell(found: re.Match[str]) -> str:
        name = found["name"] or ""
        flag = f"--{name.replace('_', '-')}"
        if flag not in flags or name in arguments:
            return found[0]
        if found["value"]:
            return f"{flag} {found['value']}"
        is_subject = found.start() == 0 and _AS_SUBJECT.match(message, found.end())
        return flag if "_" in name or is_subject else name

    return _WORD.sub(respell, message)
