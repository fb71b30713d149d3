"""What a holder holds. The bridge calls its methods, and each dialect has a subclass."""

import abc
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench import errors
from workbench.errors import ContractError
from workbench.runtime.definition import CPP, Definition
from workbench.runtime.freezing import old_classes_by_name
from workbench.runtime.launches import Declaration, NativeKernel
from workbench.schema.arrays import describe
from workbench.schema.dtypes import Array
from workbench.schema.schema import Ports
from workbench.schema.spec import Spec

if TYPE_CHECKING:
    from workbench.runtime.program import Program

#: Shapes and dtypes as they cross the bridge.
Specs = Ports[tuple[tuple[Any, ...], Any]]


@dataclass(frozen=True)
class Translated(Definition, abc.ABC):
    """A dialect's definition, whose code is called in that dialect's way."""

    @abc.abstractmethod
    def instantiate(self, program: "Program", arguments: dict[str, Any]) -> "Instance": ...


class Instance:
    """What a holder holds: a program and, if its kernel is a class, an object of it."""

    __slots__ = ("__weakref__", "_class", "execute", "program", "state")

    def __init__(self, program: "Program", state: Any) -> None:
        self.program = program
        self.state = state
        self._class = program.runnable(program.definition.kernel) if state is not None else None
        #: What the bridge calls, with no frame of ours in between. None until it is looked up.
        self.execute: Callable[..., Any] | None = None

    @property
    def object(self) -> Any:
        """The user's object, moved to the class that the program now runs."""
        if self.state is not None:
            cls = self.program.runnable(self.program.definition.kernel)
            if cls is not self._class:
                object.__setattr__(self.state, "__class__", cls)
                self._class = cls
        return self.state

    def kernel(self, backend: str) -> Any:
        """What to call for that backend, with the parameters that the schema declares."""
        definition = self.program.definition
        return (
            self.object.execute if definition.is_class else self.program.runnable(definition.kernel)
        )

    def find_execute(self, backend: int) -> Any:
        program = self.program
        source, frozen = program.source, program.frozen
        found = self.kernel([*program.backends][backend])
        # It is kept unless an edit came in between.
        if (
            backend == program.usual_backend
            and program.source is source
            and program.frozen == frozen
        ):
            self.execute = found
        return found

    def run_infer(self, inputs: Ports[Spec], attributes: Sequence[Any]) -> Any:
        return self._call_rule("infer", inputs, attributes)

    def infer(self, inputs: Specs, attributes: Sequence[Any]) -> Specs:
        result = self.run_infer(_as_specs(inputs), attributes)
        specs = self.program.definition.schema.convert_specs(result)
        return [[(spec.shape, spec.dtype) for spec in port] for port in specs]

    def compile(self, inputs: Specs, attributes: Sequence[Any]) -> None:
        self._call_rule("compile", _as_specs(inputs), attributes)

    def declare(
        self, inputs: Specs, outputs: Specs, attributes: Sequence[Any], backend: int
    ) -> Declaration:
        definition = self.program.definition
        kernel: NativeKernel = definition.rules[CPP].function
        return kernel.declare(definition.schema, _as_specs(inputs), _as_specs(outputs), attributes)

    def backward(
        self,
        gradients: Ports[Array | None],
        outputs: Ports[Array],
        inputs: Ports[Array],
        attributes: Sequence[Any],
    ) -> Ports[Array | None]:
        result = self.run_backward(gradients, outputs, inputs, attributes)
        return self.program.definition.schema.convert_gradients(result, inputs)

    def run_backward(
        self,
        gradients: Ports[Any],
        outputs: Ports[Array],
        inputs: Ports[Array],
        attributes: Sequence[Any],
    ) -> Any:
        schema = self.program.definition.schema
        leading = schema.nest_outputs(gradients), schema.nest_outputs(outputs)
        if schema.make_tuple and len(schema.outputs) == 1:
            leading = leading[0][0], leading[1][0]
        return self._call_rule("backward", inputs, attributes, *leading)

    def serialize(self) -> bytes:
        try:
            data = self.object.serialize()
        except pickle.PicklingError:
            with old_classes_by_name(self.program.source.snapshot):
                data = self.object.serialize()
        if not isinstance(data, bytes | bytearray | memoryview):
            raise ContractError(
                f"[{self.program.name}] serialize returned {describe(data)}. Return bytes."
            )
        return bytes(data)

    def deserialize(self, data: bytes) -> None:
        self.object.deserialize(data)

    def _call_rule(
        self, kind: str, inputs: Ports[Any], attributes: Sequence[Any], *leading: Any
    ) -> Any:
        program, definition = self.program, self.program.definition
        rule = definition.rules.get(kind)
        if rule is None or rule.form is None:
            method = getattr(self.object, kind)
            return definition.methods[kind].call(method, inputs, attributes, *leading)
        if rule.outdated and not rule.warned:
            rule.warned = True
            errors.warn(
                f"[{program.name}] its {kind} rule is older than its kernel. "
                "Check that the rule still holds, and run its cell again."
            )
        return rule.form.call(program.runnable(rule.function), inputs, attributes, *leading)


def _as_specs(ports: Specs) -> Ports[Spec]:
    return [[Spec(*pair) for pair in port] for port in ports]
