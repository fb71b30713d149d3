"""A holder of a GE op: it gives each callback the values and the context that GE would."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench.dialects.ge import dtypes
from workbench.dialects.ge.compiling import OpCompileContext, this_machine
from workbench.dialects.ge.contexts import Context
from workbench.dialects.ge.custom_op import impl
from workbench.dialects.ge.custom_op.proto import PROTOTYPE, OpProtoDescriptor
from workbench.dialects.ge.declaring import AnnotatedArgsContext, Placeholder
from workbench.dialects.ge.executing import EagerOpExecutionContext, HostCpuOpExecutionContext, lend
from workbench.dialects.ge.runtime import Scope, Tensor, TensorDesc, TensorPlacement
from workbench.errors import (
    CallError,
    ContractError,
    DefinitionError,
    KernelError,
    UnsupportedError,
)
from workbench.kernels.base import Kernel
from workbench.kernels.launches import FRESH, Declaration, Slot, SlotKind
from workbench.runtime.instance import Adapt, Instance, Pairs, as_specs
from workbench.runtime.program import Program
from workbench.schema.arrays import describe
from workbench.schema.dtypes import Array
from workbench.schema.schema import Arity, Ports, nested
from workbench.schema.spec import Spec

_BACKENDS = {
    "host": (HostCpuOpExecutionContext, TensorPlacement.ON_HOST),
    "device": (EagerOpExecutionContext, TensorPlacement.ON_DEVICE_HBM),
}


class CallbackKernel(Kernel):
    """An `execute` method, for the host or for the device."""

    uses_addresses = True

    def __init__(self, name: str) -> None:
        self.name = name

    def bind(self, instance: "GeInstance") -> Any:
        return instance.callback(self.name)


class LaunchKernel(Kernel):
    name = "launch"
    launches = uses_addresses = True

    def declare(self, instance: "GeInstance", *signature: Any) -> Declaration:
        return instance.launch_args(*signature)


class GeInstance(Instance):
    __slots__ = ("_options", "_platform")

    def __init__(self, program: Program, arguments: Mapping[str, Any]) -> None:
        if PROTOTYPE not in program.definition.parts:
            raise UnsupportedError(
                f"[{program.name}] needs a prototype. Graph Engine would take it from C++; here, "
                f"write one:\n    @register_op(op_type={program.name!r})\n"
                "    def infer(x: TensorDesc, *, alpha: float = 1.0) -> TensorDesc:\n"
                "        return TensorDesc(x.shape, x.data_type)"
            )
        if program.definition.defect:
            raise DefinitionError(str(program.definition.defect))
        self._options, given = arguments.get("options", {}), arguments.get("platform", {})
        self._platform = this_machine()
        mappings = isinstance(self._options, Mapping) and isinstance(given, Mapping)
        unknown = arguments.keys() - {"options", "platform"}
        if not mappings or unknown or given.keys() - self._platform.keys():
            raise CallError(
                f"[{program.name}] a holder takes only options={{...}} and platform={{...}}, "
                f"whose keys are {', '.join(self._platform)}."
            )
        self._platform |= given
        super().__init__(program, {})

    @property
    def _prototype(self) -> OpProtoDescriptor:
        prototype: OpProtoDescriptor = self.program.definition.parts[PROTOTYPE]
        return prototype

    def _attributes(
        self, values: Sequence[Any], tensor: Callable[[Array], Tensor]
    ) -> dict[str, Any]:
        pairs = zip(self._prototype.attrs, values, strict=True)
        return {a.name: a.kind.for_callbacks(value, tensor) for a, value in pairs}

    def _run(
        self, context: Context, callback: Any, args: list[Any], attributes: Sequence[Any]
    ) -> Any:
        buffers = []

        def tensor(array: Array) -> Tensor:
            lent, buffer = lend(context._scope, array)
            buffers.append(buffer)
            return lent

        return context._run(callback, args, self._attributes(attributes, tensor))

    def _require_none(self, method: str, result: object) -> None:
        if result is not None:
            raise DefinitionError(
                f"[{self.program.name}] {method} returned {describe(result)}. It must return None."
            )

    def dialect_infer(self, inputs: Ports[Spec], attributes: Sequence[Any], adapt: Adapt) -> Any:
        program, schema = self.program, self.schema
        args = [
            port.nest([TensorDesc([*spec.shape], dtypes.from_numpy(spec.dtype)) for spec in specs])
            for port, specs in zip(schema.inputs, inputs, strict=True)
        ]
        context = Context(Scope(TensorPlacement.ON_HOST))
        rule = adapt(program.runnable(self._prototype.infer_func))
        result = self._run(context, rule, args, attributes)

        def convert(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return type(value)(map(convert, value))
            if not isinstance(value, TensorDesc):
                raise ContractError(
                    f"[{program.name}] its prototype returned {describe(value)}. "
                    "Return a TensorDesc."
                )
            dims = value.shape.storage_shape.dims
            return Spec(
                [None if dim == -1 else dim for dim in dims], dtypes.to_numpy(value.data_type)
            )

        if isinstance(result, tuple) and len(result) == len(schema.outputs) == 1:
            (result,) = result
        return None if result is None else convert(result)

    def _aliases(self, inputs: Ports[Any], counts: Sequence[int]) -> list[tuple[str, int | None]]:
        """Each flattened output's label, and the flattened input that it is, if any."""
        schema, ends = self.program.definition.schema, itertools.accumulate(map(len, inputs))
        spans = {
            p.name: range(end - len(port), end)
            for p, port, end in zip(schema.inputs, inputs, ends, strict=True)
        }
        flat: list[tuple[str, int | None]] = []
        for port, count in zip(schema.outputs, counts, strict=True):
            span = spans.get(port.name)
            if span is not None and len(span) != count:
                raise ContractError(
                    f"[{schema.name}] output {port.name!r} is that input, but has "
                    f"{count} tensors to its {len(span)}."
                )
            flat += [(port.label(i), span[i] if span else None) for i in range(count)]
        return flat

    def callback(self, backend: str) -> Any:
        definition, prototype = self.program.definition, self._prototype
        schema, name = definition.schema, impl.kernels_of(definition.code)[backend]
        method, earlier = getattr(self.object, name), impl.takes_context(definition.code, name)
        context_type, placement = _BACKENDS[backend]
        plain = all(port.arity is Arity.ONE for port in (*schema.inputs, *schema.outputs))
        dynamic = any(port.arity is Arity.DYNAMIC for port in schema.outputs)
        ones = [1] * len(schema.outputs)
        usual = self._aliases([[None]] * len(schema.inputs), ones) if plain else []

        def run(*arrays: Any, **attributes: Any) -> Any:
            inputs = [a if type(a) is list else [] if a is None else [a] for a in arrays]
            counts = ones
            if dynamic:
                specs = [[(a.shape, a.dtype) for a in port] for port in inputs]
                counts = list(map(len, self.infer(specs, [*attributes.values()])))
            declared = usual if plain else self._aliases(inputs, counts)
            context = context_type(Scope(placement), prototype, inputs, declared)
            if attributes:
                context._attributes = self._attributes(
                    [*attributes.values()], context._lend_attribute
                )
            if earlier:
                self._require_success(context._run(method, [context], {}))
            else:
                if plain:
                    args = [pair[0] for pair in context._inputs]
                else:
                    args = [port.nest(context._input(i)) for i, port in enumerate(schema.inputs)]
                if (result := context._run(method, args, context._attributes)) is not None:
                    self._require_none("execute", result)
            outputs = context._finish()
            if plain and len(outputs) == 1:
                return outputs[0]
            return schema.nest_outputs(nested(counts, outputs))

        return run

    def _require_success(self, status: object) -> None:
        is_zero = isinstance(status, int) and status == 0 and status is not False
        if not (status is None or status is True or is_zero):
            raise KernelError(
                f"[{self.program.name}] execute returned the status {describe(status)}. "
                "Only None, True and 0 mean success."
            )

    def _without_data(
        self, scope: Scope, inputs: Ports[Spec], outputs: Ports[Spec]
    ) -> tuple[list[Any], list[list[Tensor]]]:
        """The positional arguments of a callback, and the flattened inputs and outputs."""
        schema, args, flat = self.program.definition.schema, [], []
        for kind, declared, ports in (
            (SlotKind.INPUT, schema.inputs, inputs),
            (SlotKind.OUTPUT, schema.outputs, outputs),
        ):
            tensors: list[Tensor] = []
            for port, specs in zip(declared, ports, strict=True):
                for spec in specs:
                    dims = [-1 if dim is None else dim for dim in spec.shape]
                    address = Placeholder(Slot(kind, len(tensors)))
                    tensors.append(Tensor(scope, address, dtypes.from_numpy(spec.dtype), dims))
                args.append(port.nest(tensors[len(tensors) - len(specs) :]))
            flat.append(tensors)
        return args, flat

    def compile(self, inputs: Pairs, attributes: Sequence[Any]) -> None:
        scope, specs = Scope(TensorPlacement.ON_DEVICE_HBM), as_specs(inputs)
        args, _ = self._without_data(scope, specs, self.infer_specs(specs, attributes))
        context = OpCompileContext(scope, self._options, self._platform)
        self._require_none("compile", self._run(context, self.object.compile, args, attributes))

    def launch_args(
        self, inputs: Ports[Spec], outputs: Ports[Spec], attributes: Sequence[Any]
    ) -> Declaration:
        scope = Scope(TensorPlacement.ON_DEVICE_HBM)
        args, tensors = self._without_data(scope, inputs, outputs)
        context = AnnotatedArgsContext(scope, *tensors)
        result = self._run(context, self.object.declare_launch_args, args, attributes)
        self._require_none("declare_launch_args", result)
        if outputs and not context._launches:
            raise ContractError(
                f"[{self.program.name}] declare_launch_args added no launch. Call add_launch."
            )
        aliases = self._aliases(inputs, list(map(len, outputs)))
        return context._finish([FRESH if alias is None else alias for _, alias in aliases])

    def serialize(self) -> bytes:
        data = super().serialize()
        if not data:
            raise ContractError(f"[{self.program.name}] serialize returned no bytes. Return some.")
        return data
