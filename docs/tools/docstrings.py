"""A Griffe extension that prepares the source's docstrings for the API reference."""

import re
import textwrap
from typing import Any

import griffe

_BARE_DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


def _under_heading(doctest: re.Match[str]) -> str:
    return "Examples:\n" + textwrap.indent(doctest[0], "    ")


class Prepare(griffe.Extension):
    """Hides private constructors, and has doctests drawn as code."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """Hide the constructor of a result or an error, which documents no arguments."""
        if constructor := cls.members.get("__init__"):
            texts = (owner.docstring.value for owner in (cls, constructor) if owner.docstring)
            if not any("Args:" in text for text in texts):
                cls.del_member("__init__")

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Put each doctest under "Examples", the only heading under which Griffe finds one."""
        if obj.docstring:
            text = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
            obj.docstring.value = _BARE_DOCTEST.sub(_under_heading, text)
