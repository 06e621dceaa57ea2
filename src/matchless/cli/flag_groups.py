"""Flags that several commands share, declared once as the fields of a dataclass."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return ``command`` with a parameter for each field of its dataclass parameters, for Typer."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flat += inspect.signature(groups[name]).parameters.values()
        else:
            flat.append(parameter)

    def run(**values: Any) -> None:
        for name, group in groups.items():
            fields = dataclasses.fields(group)
            values[name] = group(**{field.name: values.pop(field.name) for field in fields})
        command(**values)

    run.__doc__ = command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return run
