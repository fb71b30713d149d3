"""What a holder holds. The bridge calls its methods, and a dialect may have a subclass."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from workbench.code.freezing import old_classes_by_name
from workbench.errors import CallError, ContractError
from workbench.kernels.launches import Declaration
from workbench.runtime import enums, looking
from workbench.schema.arrays import describe
from workbench.schema.dtypes import Array
from workbench.schema.schema import Ports
from workbench.schema.spec import Spec

if TYPE_CHECKING:
    from workbench.runtime.program import Program

#: Shapes and dtypes as they cross the bridge.
Pairs = Ports[tuple[tuple[Any, ...], Any]]
#: Gives what to call in place of one of the user's functions.
Adapt = Callable[[Any], Any]


class Instance:
    """A program and, if its op is a class, an object of that."""

    __slots__ = (
        "__weakref__",
        "_birth",
        "_class",
        "arguments",
        "functions",
        "program",
        "schema",
        "state",
    )

    def __init__(self, program: "Program", arguments: Mapping[str, Any]) -> None:
        definition = program.definition
        if misfit := definition.misfit(arguments):
            raise CallError(
                f"[{program.name}] an instance cannot be made: {misfit}. "
                "op.holder(...) passes its arguments to the __init__ of an op that is a class."
            )
        self.program, self.schema = program, definition.schema
        self._class = program.runnable(definition.code) if definition.is_class else None
        self.state = self._with_own_members(self._class)(**arguments) if self._class else None
        self.arguments = arguments
        #: A digest of the object as it was made, if data that may change went into it.
        self._birth = program.kept.note_instance(self) if self._class else None
        self.unbind()

    def is_outdated(self) -> bool:
        """Some data that `__init__` reads has changed. It may have kept none of it."""
        if self._birth is None or "compile" in self.program.capabilities:
            return True
        with looking.leaving_no_trace():
            trial = self.program.definition.instance(self.program, self.arguments)
        return trial._birth != self._birth

    def unbind(self) -> None:
        #: For each backend, what the bridge calls with no frame of ours in between, once bound.
        self.functions: list[Any] = [None] * len(self.program.backends)

    def bind(self, backend: int) -> Any:
        functions = self.functions  # An edit that comes in between replaces the list.
        functions[backend] = self._with_own_members(self._kernel(backend).bind(self))
        return functions[backend]

    def _kernel(self, backend: int) -> Any:
        return self.program.definition.kernels[self.program.backends[backend]]

    @property
    def object(self) -> Any:
        """The user's object, moved to the class that the program now runs."""
        if self.state is not None:
            cls = self.program.runnable(self.program.definition.code)
            if cls is not self._class:
                object.__setattr__(self.state, "__class__", cls)
                self._class = cls
        return self.state

    def infer(self, inputs: Pairs, attributes: Sequence[Any]) -> Pairs:
        return as_pairs(self.infer_specs(as_specs(inputs), attributes))

    def infer_specs(
        self, inputs: Ports[Spec], attributes: Sequence[Any], adapt: Adapt = lambda rule: rule
    ) -> Ports[Spec]:
        if form := self.program.definition.forms.get("infer"):
            result = form.call(adapt(self._rule("infer")), inputs, attributes)
        else:
            result = self.dialect_infer(inputs, attributes, adapt)
        return self.schema.convert_specs(result)

    def dialect_infer(self, inputs: Ports[Spec], attributes: Sequence[Any], adapt: Adapt) -> Any:
        raise NotImplementedError

    def compile(self, inputs: Pairs, attributes: Sequence[Any]) -> None:
        form = self.program.definition.forms["compile"]
        form.call(self._rule("compile"), as_specs(inputs), attributes)

    def declare(
        self, inputs: Pairs, outputs: Pairs, attributes: Sequence[Any], backend: int
    ) -> Declaration:
        specs = as_specs(inputs), as_specs(outputs)
        return self._kernel(backend).declare(self, *specs, attributes)  # type: ignore[no-any-return]

    def backward(
        self,
        gradients: Ports[Array | None],
        outputs: Ports[Array],
        inputs: Ports[Array],
        attributes: Sequence[Any],
    ) -> Ports[Array | None]:
        schema = self.schema
        if self.program.listener:
            self.program.listener.note_upstream(inputs, gradients)
        if form := self.program.definition.forms.get("backward"):
            return form.differentiate(
                self._rule("backward"), gradients, outputs, inputs, attributes
            )
        return schema.convert_gradients(self.dialect_backward(gradients, outputs, inputs), inputs)

    def dialect_backward(
        self, gradients: Ports[Any], outputs: Ports[Array], inputs: Ports[Array]
    ) -> Any:
        raise NotImplementedError

    def begin_call(self, inputs: Ports[Array], attributes: Sequence[Any]) -> Any:
        """Return what to give the outputs to, or None if the call fails."""
        listener = self.program.listener
        return listener.begin_native(self, inputs, attributes) if listener else lambda _: None

    def serialize(self) -> bytes:
        try:
            data = self.object.serialize()
        except pickle.PicklingError:
            with old_classes_by_name(self.program.fingerprint.snapshot):
                data = self.object.serialize()
        if not isinstance(data, bytes | bytearray | memoryview):
            raise ContractError(
                f"[{self.program.name}] serialize returned {describe(data)}. Return bytes."
            )
        return bytes(data)

    def deserialize(self, data: bytes) -> None:
        self.object.deserialize(data)

    def _rule(self, kind: str) -> Any:
        rule = self.program.definition.rules.get(kind)
        if rule is None:
            return self._with_own_members(getattr(self.object, kind))
        self.program.warn_if_rule_is_older(kind)
        code = rule.value.code
        return self._with_own_members(self.program.interpreted(self.program.runnable(code), code))

    def _with_own_members(self, function: Any) -> Any:
        program = self.program
        return enums.with_own_members(program.name, program.fingerprint.snapshot, function)


def as_specs(ports: Pairs) -> Ports[Spec]:
    return [[Spec(*pair) for pair in port] for port in ports]


def as_pairs(ports: Ports[Any]) -> Pairs:
    return [[(value.shape, value.dtype) for value in port] for port in ports]
