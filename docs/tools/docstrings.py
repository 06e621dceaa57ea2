"""A Griffe extension that prepares the source's docstrings for the API reference."""

from typing import Any

import griffe


class Prepare(griffe.Extension):
    """Hides private constructors, and has doctests drawn as code."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """Hide the constructor of a result or an error, which documents no arguments."""
        if constructor := cls.members.get("__init__"):
            texts = (owner.docstring.value for owner in (cls, constructor) if owner.docstring)
            if not any("Args:" in text for text in texts):
                cls.del_member("__init__")

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Griffe takes doctests for code only under the heading in the plural."""
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
