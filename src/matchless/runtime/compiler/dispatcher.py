"""Kernels that call one another without each being turned into machine code."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler, errors, typing

from matchless.runtime.cache import CachedKernel
from matchless.runtime.compiler.pipeline import Pipeline


class QuickKernel(CachedKernel):
    """A function that is compiled whole for Python's calls, and as a part for other kernels.

    Only whole kernels are cached. They hold a copy of their parts.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, options, Pipeline)
        self._parts: dict[tuple[Any, ...], Any] = {}

    def get_call_template(self, args: Any, kws: Any) -> tuple[Any, ...]:
        """Compile the part that another kernel calls, and tell Numba its signature."""
        parameters, args = self.fold_argument_types(args, kws)
        try:  # Numba would compile it once more for each constant that an argument starts as.
            signature = self._part(tuple(map(types.unliteral, args)))
        except errors.TypingError:  # It needs the constant, as for the width of a vector.
            signature = self._part(tuple(args))
        name = self.py_func.__name__
        return typing.make_concrete_template(name, name, [signature]), parameters, args, {}

    def get_overload(self, args: Any) -> Any:
        """Return the key under which Numba finds the code of a part."""
        return self, tuple(args)

    def _part(self, args: tuple[Any, ...]) -> Any:
        if args not in self._parts:
            flags: Any = compiler.Flags()
            self.targetdescr.options.parse_as_flags(flags, self.targetoptions)
            flags.no_compile = flags.no_cpython_wrapper = True
            contexts = self.typingctx, self.targetctx
            part = compiler.compile_extra(
                *contexts, self.py_func, args, None, flags, {}, pipeline_class=Pipeline
            )
            self.targetctx.insert_user_function((self, args), part.fndesc, [part.library])
            self._parts[args] = part.signature
        return self._parts[args]
