"""The passes from a kernel's bytecode to machine code.

Numba optimises every function and turns it into machine code, and then does both again inside each
of its callers. Here a *part*, which is a kernel as another one calls it, is only simplified. The
kernel that Python calls gathers all its parts, and is optimised as a whole.
"""

from types import CodeType
from typing import Any

from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import register_pass

from matchless.runtime.compiler.inference import remembering
from matchless.runtime.compiler.lowering import Lower


class _Whole(codegen.JITCodeLibrary):
    """The code of a kernel that Python calls."""

    def _optimize_functions(self, module: Any) -> None:
        """Simplify each function, as Numba does, but pass over those that are only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _BareWhole(_Whole):
    """The same without reference counts, which Numba's first, cheap round serves to remove."""

    def _optimize_final_module(self) -> None:
        # These are the solver's inner loops, and a second full round gains them 3% to 5%.
        for _ in range(2):
            passes, builder = self._codegen._module_pass_manager()
            passes.run(self._final_module, builder)


class _Part(_Whole):
    """The code of a kernel that another calls."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "matchless_lowering"
    lowering_class = Lower


class Pipeline(compiler.Compiler):
    """Numba's usual passes, less those that would find nothing to do."""

    def define_pipelines(self) -> list[Any]:
        state, flags = self.state, self.state.flags
        library = _Part if flags.no_compile else _Whole if flags.nrt else _BareWhole
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = remembering(state.typingctx, f"{flags.nrt} {flags.fastmath}")
        state.targetctx.typing_context = state.typingctx  # This target is a copy for one function.

        # The first fuses arithmetic on whole arrays, and the second serves `inspect_types`.
        idle: set[type] = {typed_passes.NopythonRewrites, typed_passes.AnnotateTypes}
        if not any(isinstance(each, CodeType) for each in state.func_id.code.co_consts):
            idle.add(untyped_passes.InlineClosureLikes)
        (manager,) = super().define_pipelines()
        manager.passes = [
            (_Lowering if each is typed_passes.NativeLowering else each, description)
            for each, description in manager.passes
            if each not in idle
        ]
        manager.finalize()
        return [manager]
