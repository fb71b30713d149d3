"""Running an `execute` on raw memory, without letting it reach the caller's.

Each input is a copy, written back only if it is declared in place. Every buffer is followed by a
guard, which is checked afterwards.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench import _native
from workbench.dialects.ge import dtypes
from workbench.dialects.ge.attributes import KINDS, Kind
from workbench.dialects.ge.contexts import Context, running
from workbench.dialects.ge.custom_op.proto import OpProtoDescriptor
from workbench.dialects.ge.graph.types import DataType
from workbench.dialects.ge.runtime import Scope, Tensor
from workbench.dialects.ge.shapes import StorageFormat, StorageShape, checked_index, require
from workbench.errors import ContractError, InvalidError, KernelError
from workbench.schema.dtypes import Array
from workbench.schema.schema import Ports

_BYTE = np.dtype(np.uint8)


def lend(scope: Scope, array: Array) -> tuple[Tensor, Array]:
    """A tensor on a guarded copy of the array, and that copy."""
    data_type = dtypes.from_numpy(array.dtype)
    bits = dtypes.PACKED_BITS.get(data_type)
    buffer, address = _native.guarded_copy(dtypes.pack(array, bits) if bits else array)
    return Tensor(scope, address, data_type, array.shape), buffer


class HostCpuOpExecutionContext(Context):
    """Indices count the flattened tensors."""

    def __init__(
        self,
        scope: Scope,
        prototype: OpProtoDescriptor,
        inputs: Ports[Array],
        outputs: list[tuple[str, int | None]],
    ) -> None:
        """`outputs` has each one's label, and the input that it is, if any."""
        self._scope, self._prototype, self._declared = scope, prototype, outputs
        self._originals = [array for port in inputs for array in port]
        self._inputs = [lend(scope, array) for array in self._originals]
        self._given = inputs
        self._outputs: dict[int, tuple[Tensor, Array]] = {}
        self._scratch: list[Array] = []
        self._attributes: dict[str, Any] = {}

    def malloc_output_tensor(
        self, index: int, shape: StorageShape, format: StorageFormat, dtype: DataType
    ) -> Tensor:
        self._live()
        op = self._prototype.op_type
        label, alias = self._declared[checked_index(index, len(self._declared))]
        if alias is not None:
            raise KernelError(f"[{op}] output {label!r} is its input. Use make_output_ref_input.")
        origin, storage = require(shape, StorageShape, "shape")._get()
        first, second, (rule,) = require(format, StorageFormat, "format")._get()
        dtype = dtype if type(dtype) is DataType else DataType(require(dtype, int, "dtype"))
        if storage and min(storage) < 0:
            raise InvalidError(f"[{op}] output {label!r} cannot be allocated as {storage}.")
        if dtype in dtypes.PACKED_BITS:
            buffer, address = _native.guarded_empty([dtypes.byte_count(dtype, storage)], _BYTE)
        else:
            buffer, address = _native.guarded_empty(storage, dtypes.to_numpy(dtype))
        if index in self._outputs:  # The kernel may still write to the earlier one.
            self._scratch.append(self._outputs[index][1])
        tensor = Tensor(self._scope, address, dtype, (*storage,), (*origin,), (first, second, rule))
        self._outputs[index] = tensor, buffer
        return tensor

    def make_output_ref_input(self, output_index: int, input_index: int) -> Tensor:
        self._live()
        label, alias = self._declared[checked_index(output_index, len(self._declared))]
        if alias != checked_index(input_index, len(self._inputs)):
            raise KernelError(
                f"[{self._prototype.op_type}] output {label!r} is not declared to be input "
                f"{input_index}. Declare that with mutates_args."
            )
        self._outputs[output_index] = self._inputs[input_index]
        return self._inputs[input_index][0]

    def get_output_tensor(self, index: int) -> Tensor:
        self._live()
        if checked_index(index, len(self._declared)) not in self._outputs:
            raise KernelError(f"[{self._prototype.op_type}] output {index} has not been allocated.")
        return self._outputs[index][0]

    # The earlier form reads its arguments from the context.

    def _input(self, ir_index: int) -> list[Tensor]:
        self._live()
        first = sum(map(len, self._given[: checked_index(ir_index, len(self._given))]))
        return [pair[0] for pair in self._inputs[first : first + len(self._given[ir_index])]]

    def get_input_num(self) -> int:
        self._live()
        return len(self._inputs)

    def get_input_tensor(self, index: int) -> Tensor:
        return self._inputs[checked_index(index, self.get_input_num())][0]

    def get_required_input_tensor(self, ir_index: int) -> Tensor:
        return self.get_dynamic_input_tensor(ir_index, 0)

    def get_optional_input_tensor(self, ir_index: int) -> Tensor | None:
        return next(iter(self._input(ir_index)), None)

    def get_dynamic_input_num(self, ir_index: int) -> int:
        return len(self._input(ir_index))

    def get_dynamic_input_tensor(self, ir_index: int, index: int) -> Tensor:
        return self._input(ir_index)[checked_index(index, self.get_dynamic_input_num(ir_index))]

    def get_attrs(self) -> "RuntimeAttrs":
        self._live()
        return RuntimeAttrs(
            self._scope, [a.kind for a in self._prototype.attrs], [*self._attributes.values()]
        )

    def _lend_attribute(self, array: Array) -> Tensor:
        tensor, buffer = lend(self._scope, array)
        self._scratch.append(buffer)
        return tensor

    def _finish(self) -> list[Array]:
        """Check the guards, write the in-place inputs back, and give the outputs up."""
        op, inputs, outputs = self._prototype.op_type, self._inputs, self._outputs
        self._inputs, self._outputs, self._given = [], {}, []
        for index, (label, _) in enumerate(self._declared):
            if index not in outputs:
                raise ContractError(
                    f"[{op}] execute never made output {label!r}. Call malloc_output_tensor, or "
                    "make_output_ref_input for one that is an input."
                )
            if _native.overrun(outputs[index][1]):
                raise _overrun(op, f"output {label!r}", outputs[index][1])
        for index, (tensor, buffer) in enumerate(inputs):
            if _native.overrun(buffer):
                raise _overrun(op, f"input {index}", buffer)
            # It is one that is declared in place, or a check wants to see any write.
            if self._originals[index].flags.writeable:
                self._originals[index][...] = _unpacked(tensor, buffer)
        for buffer in self._scratch:
            if _native.overrun(buffer):
                raise _overrun(op, "a workspace or an attribute", buffer)
        results = [
            _unpacked(*outputs[index]) if alias is None else self._originals[alias]
            for index, (_, alias) in enumerate(self._declared)
        ]
        self._originals = []
        return results


def _unpacked(tensor: Tensor, buffer: Array) -> Array:
    packed = tensor._type in dtypes.PACKED_BITS
    return dtypes.unpack(buffer, tensor._type, tensor._storage) if packed else buffer


def _overrun(op: str, what: str, buffer: Array) -> ContractError:
    return ContractError(
        f"[{op}] the kernel wrote past the end of {what}, which is {buffer.nbytes} bytes long. "
        "Check its sizes and loop bounds."
    )


class EagerOpExecutionContext(HostCpuOpExecutionContext):
    def malloc_workspace(self, size: int) -> int:
        self._live()
        if require(size, int, "size") < 0:
            raise InvalidError(f"A workspace cannot have {size} bytes.")
        buffer, address = _native.guarded_empty([size], _BYTE)
        self._scratch.append(buffer)
        return address

    def get_stream(self) -> int:
        """Always the null stream: work is done by the time that `execute` returns."""
        self._live()
        return 0


class RuntimeAttrs(Context):
    """It has a getter by index for each type of attribute: `get_int`, `get_list_str`, and so on."""

    def __init__(self, scope: Scope, kinds: list[Kind], values: Sequence[Any]) -> None:
        self._scope, self._kinds, self._values = scope, kinds, values

    def get_attr_num(self) -> int:
        self._live()
        return len(self._values)

    def _get(self, kind: Kind, index: int) -> Any:
        if self._kinds[checked_index(index, self.get_attr_num())] != kind:
            raise TypeError(f"Attribute {index} is {self._kinds[index]!r}, not {kind!r}.")
        return self._values[index]


for _name, _kind in KINDS.items():
    _getter: Callable[..., Any] = RuntimeAttrs._get
    setattr(RuntimeAttrs, f"get_{_name}", functools.partialmethod(_getter, _kind))


def get_execute_ctx() -> Any:
    """The context of the `execute` that is running."""
    return running(HostCpuOpExecutionContext, "get_execute_ctx", "execute")
