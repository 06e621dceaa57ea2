"""Type inference that remembers its answers.

Numba types ``a + b`` by trying every definition of addition that it knows. It does so for each
operation, in each round of inference, and once more when it writes the code.
"""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from numba import types
from numba.core import typing
from numba.extending import lower_builtin, models, register_model


def _extreme(beats: Callable[..., Any], context: Any, builder: Any, sig: Any, values: Any) -> Any:
    """Write the code of ``min`` or ``max``. As in Python, a later NaN never wins."""
    compare = context.get_function(beats, types.boolean(sig.return_type, sig.return_type))
    best, *others = values
    for other in others:
        best = builder.select(compare(builder, (other, best)), other, best)
    return best


# Numba compiles these as functions of their own, for each type and each set of options.
_EXTREMES = {min: partial(_extreme, operator.lt), max: partial(_extreme, operator.gt)}
for _write in _EXTREMES.values():
    lower_builtin(_write, types.VarArg(types.Number))(_write)


class _Function(types.Function):
    """The type of an operator or a built-in function, with the signatures that it has resolved."""

    _impl_keys: dict[tuple[Any, ...], Any]  # Where Numba looks for the code of each signature.

    def __init__(self, templates: Any, owner: object) -> None:
        self._owner = owner
        self._resolved: dict[tuple[Any, ...], Any] = {}
        super().__init__(templates)

    @property
    def key(self) -> tuple[Any, ...]:
        return *super().key, self._owner

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if kws:
            return super().get_call_type(context.shared, args, kws)
        if (args := tuple(args)) not in self._resolved:
            self._resolved[args] = self._resolve(context.shared, args)
        return self._resolved[args]

    def _resolve(self, context: Any, args: tuple[Any, ...]) -> Any:
        plain = [types.unliteral(arg) for arg in args]
        real = all(isinstance(arg, types.Integer | types.Float) for arg in plain)
        if self.typing_key in _EXTREMES and real and len(args) > 1:
            common = context.unify_types(*plain)
            signature = common(*[common] * len(args))
            self._impl_keys[signature.args] = _EXTREMES[self.typing_key]
            return signature
        return super().get_call_type(context, args, {})


register_model(_Function)(models.OpaqueModel)


class _Context:
    """Stands in for Numba's typing context, and gives functions the type above."""

    def __init__(self, shared: typing.Context) -> None:
        self.shared = shared
        self._functions: dict[Any, _Function] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.shared, name)

    def resolve_value_type(self, value: Any) -> Any:
        kind = self.shared.resolve_value_type(value)
        if type(kind) is not types.Function:
            return kind
        if kind not in self._functions:
            self._functions[kind] = _Function(kind.templates, self)
        return self._functions[kind]

    resolve_setitem = typing.Context.resolve_setitem

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        if isinstance(function, _Function):
            return function.get_call_type(self, args, kws)
        return self.shared.resolve_function_type(function, args, kws)


@cache
def remembering(shared: typing.Context, options: str) -> Any:
    """Return the context for kernels with these options, on which a function's code may depend."""
    return _Context(shared)
