"""The object that stands for a kernel, and compiles it for each new set of argument types."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler, errors, registry, typing
from numba.core.compiler_lock import global_compiler_lock

from matchless.runtime import compiling
from matchless.runtime.cache import KernelCache
from matchless.runtime.compiler.pipeline import Pipeline


class Kernel(registry.CPUDispatcher):
    """A function that is compiled whole for Python's calls, and as a part for other kernels.

    Only whole kernels are cached. They hold a copy of their parts.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=Pipeline)
        self._cache = KernelCache(function)
        self._parts: dict[tuple[Any, ...], Any] = {}

    def compile(self, sig: Any) -> Any:
        """Load the whole kernel, or compile it unless another process does so first."""
        with global_compiler_lock, compiling.off_the_clock():
            if sig in self.overloads or self._cache.holds(sig, self.targetctx):
                return super().compile(sig)
            with compiling.in_progress(), self._cache.claim(sig, self.targetctx):
                return super().compile(sig)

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
