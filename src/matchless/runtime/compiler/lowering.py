"""Writing fewer LLVM instructions.

Numba passes each variable, and each array that it indexes, through a slot on the stack, and leaves
it to LLVM to remove the slots. For a named tuple of arrays that is most of the code.
"""

from collections import Counter
from typing import Any

from numba import types
from numba.core import cgutils, ir, lowering
from numba.core.analysis import compute_cfg_from_blocks


class Lower(lowering.Lower):
    """Numba's translation from its own instructions to LLVM's, with shortcuts."""

    def init(self) -> None:
        super().init()
        self._assignments = Counter(
            statement.target.name
            for block in self.blocks.values()
            for statement in block.find_insts(ir.Assign)
        )
        self._dominators = compute_cfg_from_blocks(self.blocks).dominators()
        self._labels = {id(block): label for label, block in self.blocks.items()}
        self._assigned_once: dict[str, tuple[int, Any]] = {}

    def pre_block(self, block: ir.Block) -> None:
        super().pre_block(block)
        self._label = self._labels[id(block)]

    def post_block(self, block: ir.Block) -> None:
        """Tell LLVM not to unroll loops of unknown length, which takes it a third of its time.

        It still vectorises them, and still unrolls those whose length is a constant.
        """
        super().post_block(block)
        for head in self._dominators[self._label].intersection(block.terminator.get_targets()):
            hint = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
            loop = self.module.add_metadata([hint, str(head)])
            loop.operands = loop, hint  # LLVM knows a loop by a node that refers to itself.
            self.builder.block.terminator.set_metadata("llvm.loop", loop)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        super().storevar(value, name, argidx)
        if self._assignments[name] == 1 and not self.generator_info:
            self._assigned_once[name] = self._label, value

    def loadvar(self, name: str) -> Any:
        """Use a value as it is, if it is assigned in one place that every path here has passed."""
        label, value = self._assigned_once.get(name, (None, None))
        return value if label in self._dominators[self._label] else super().loadvar(name)

    def delvar(self, name: str) -> None:
        """Do nothing at the end of a variable's life, unless there is a reference to give up."""
        if self.context.enable_nrt and self._model(name).contains_nrt_meminfo():
            super().delvar(name)

    def lower_binop(self, resty: Any, expr: ir.Expr, op: Any) -> Any:
        """Skip the search for a version with a constant operand, which only powers have."""
        if expr.static_lhs is not ir.UNDEFINED or expr.static_rhs is not ir.UNDEFINED:
            return super().lower_binop(resty, expr, op)
        context, signature = self.context, self.fndesc.calltypes[expr]
        function = context.typing_context.resolve_value_type(op)
        resolved = function.get_call_type(context.typing_context, signature.args, {})
        operands = tuple(map(self._cast_var, (expr.lhs, expr.rhs), signature.args))
        result = context.get_function(function, resolved)(self.builder, operands)
        return context.cast(self.builder, result, signature.return_type, resty)

    def lower_getitem(self, resty: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        if not self._is_entry(array, index):
            return super().lower_getitem(resty, expr, array, index, signature)
        dtype = self.typeof(array.name).dtype
        entry = self.context.unpack_value(self.builder, dtype, self._address(array, index))
        return self.context.cast(self.builder, entry, dtype, resty)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if not self._is_entry(array, index):
            return super().lower_setitem(array, index, value, signature)
        dtype, address = self.typeof(array.name).dtype, self._address(array, index)
        return self.context.pack_value(self.builder, dtype, self._cast_var(value, dtype), address)

    def _model(self, name: str) -> Any:
        return self.context.data_model_manager[self.typeof(name)]

    def _is_tuple(self, index: ir.Var) -> bool:
        return isinstance(self.typeof(index.name), types.BaseTuple)

    def _axes(self, index: ir.Var) -> list[Any]:
        kind = self.typeof(index.name)
        return [*kind] if self._is_tuple(index) else [kind]

    def _is_entry(self, array: ir.Var, index: ir.Var) -> bool:
        """Return whether ``index`` picks one entry of a plain array, with no check of bounds."""
        kind, axes = self.typeof(array.name), self._axes(index)
        return (
            type(kind) is types.Array
            and kind.aligned
            and kind.layout == "C"
            and isinstance(kind.dtype, types.Number | types.Boolean | types.Record)
            and len(axes) == kind.ndim
            and all(isinstance(axis, types.Integer) for axis in axes)
            and not self.context.enable_boundscheck
        )

    def _address(self, array: ir.Var, index: ir.Var) -> Any:
        builder, model, fields = self.builder, self._model(array.name), self.loadvar(array.name)
        shape = cgutils.unpack_tuple(builder, model.get(builder, fields, "shape"))
        given, places = [self.loadvar(index.name)], []
        if self._is_tuple(index):
            given = cgutils.unpack_tuple(builder, given[0])
        for axis, place, size in zip(self._axes(index), given, shape, strict=True):
            place = self.context.cast(builder, place, axis, types.intp)
            if axis.signed:  # A negative index counts from the end.
                negative = builder.icmp_signed("<", place, place.type(0))
                place = builder.select(negative, builder.add(place, size), place)
            places.append(place)
        data = model.get(builder, fields, "data")
        return cgutils.get_item_pointer2(self.context, builder, data, shape, None, "C", places)
