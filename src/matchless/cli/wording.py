"""The fields of the library's errors in the command's terms: ``max_cost`` is ``--max-cost``."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from matchless.runtime.errors import Option, Wording


class FlagWording(Wording):
    """Spells options as the flags of one command.

    Args:
        flags: The flag for each keyword of the library. Without it, every keyword is taken to
            have a flag of its own name.

    >>> FlagWording({"max_cost": "--max-cost"}).option(Option("max_cost", 3))
    '--max-cost 3'
    >>> [FlagWording().option(Option("header", value)) for value in (True, False)]
    ['--header', '--no-header']
    """

    def __init__(self, flags: Mapping[str, str] | None = None) -> None:
        self._flags = flags

    @classmethod
    def of_command(cls, command: Any, arguments: Sequence[str]) -> "FlagWording":
        """Return the wording of the subcommand that ``arguments`` call."""
        for word in arguments:
            command = getattr(command, "commands", {}).get(word, command)
        flags = {}
        for parameter in command.params:
            if (flag := max(parameter.opts, key=len)).startswith("-"):
                flags[parameter.name] = flags[flag.lstrip("-").replace("-", "_")] = flag
        return cls(flags)

    def option(self, option: Option) -> str:
        name, value = option
        flag = f"--{name.replace('_', '-')}" if self._flags is None else self._flags.get(name)
        if flag is None:
            return super().option(option)
        if value is None or value is True:
            return flag
        if value is False:
            return f"--no-{flag.lstrip('-')}"
        typed = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        return f"{flag} {shlex.quote(typed)}"
