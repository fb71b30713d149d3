"""The Python side of one revision, and of its instances. The bridge calls into these."""

import dis
import inspect
import pickle
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench import _native, errors
from workbench.errors import CallError, ContractError
from workbench.runtime import listing
from workbench.runtime.definition import CPP, Definition, Fingerprinted
from workbench.runtime.digests import digest
from workbench.runtime.freezing import Freezer, old_classes_by_name
from workbench.runtime.launches import Declaration, NativeKernel
from workbench.schema.arrays import describe
from workbench.schema.dtypes import Array
from workbench.schema.schema import Ports
from workbench.schema.spec import Spec

_Specs = Ports[tuple[tuple[Any, ...], Any]]


class Program:
    """One revision's code. The native revision refers to it weakly."""

    def __init__(self, source: Fingerprinted, number: int) -> None:
        definition = source.definition
        kernel, infer = definition.kernel, definition.form("infer")
        self.name = definition.name
        self.number = number
        self.source = source
        #: Where its source text comes from, which may be newer by a comment.
        self.shown = source.snapshot
        #: Whether it runs on the bindings in its snapshot, and not on the live ones.
        self.frozen = False
        #: Set when its op is unregistered. Calls in progress and pullbacks still finish.
        self.ended = False
        #: The user's handle on it, once there is one.
        self.handle: Any = None
        #: The holders of such handles, which end with it.
        self.own_holders: weakref.WeakSet[_native.Holder] = weakref.WeakSet()
        self._freezer: Freezer | None = None
        self._instances: weakref.WeakSet[Instance] = weakref.WeakSet()

        # What the bridge reads to make the native revision.
        module, qualname = getattr(kernel, "__module__", ""), getattr(kernel, "__qualname__", "")
        self.key = f"{module}:{qualname}:{self.name}"
        self.capabilities = definition.capabilities
        self.backends = definition.backends
        self.infer_reads = infer.reads if infer else []
        is_method = "infer" in definition.methods and "infer" not in definition.rules
        self.infer_reads_state = is_method and _uses_self(kernel, "infer")
        self.binder = _native.Binder(definition.schema)
        self.native = _native.Revision(self)

    @property
    def definition(self) -> Definition:
        return self.source.definition

    def adopt(self, source: Fingerprinted, *, frozen: bool) -> None:
        """Run on other objects with the same fingerprint. Instances keep their state."""
        if source is not self.source:
            self.shown = source.snapshot
        self.source, self.frozen, self._freezer = source, frozen, None
        for instance in list(self._instances):
            instance.execute = None

    def is_tied_to_own_objects(self, other: Fingerprinted) -> bool:
        """Whether its instances would break on `other`, although the fingerprints are equal.

        They may hold objects of classes that `other` made anew, or have compiled into a table.
        """
        instances = [each for each in list(self._instances) if each.state is not None]
        mine, theirs = self.source.snapshot, other.snapshot
        if not instances or mine is theirs:
            return False
        if "compile" in self.capabilities and mine.containers() - theirs.containers():
            return True
        replaced = mine.classes.keys() - theirs.classes.keys()
        replaced -= set(map(id, self.definition.kernel.__mro__))
        return bool(replaced) and any(
            id(code) in replaced for each in instances for code in digest(each.state).code
        )

    def runnable(self, code: Any) -> Any:
        """The kernel or rule as this revision must run it."""
        if not self.frozen:
            return code
        freezer = self._freezer = self._freezer or Freezer(self.source.snapshot)
        return freezer.freeze(code)

    def create(self, arguments: dict[str, Any]) -> "Instance":
        kernel = self.definition.kernel
        try:
            (inspect.signature(kernel) if self.definition.is_class else inspect.Signature()).bind(
                **arguments
            )
        except TypeError as error:
            raise CallError(
                f"[{self.name}] an instance cannot be made: {error}. "
                "op.holder(...) passes its arguments to the __init__ of an op that is a class."
            ) from None
        except ValueError:
            pass  # A class of an extension, whose signature is unknown.
        state = self.runnable(kernel)(**arguments) if self.definition.is_class else None
        instance = Instance(self, state)
        self._instances.add(instance)
        return instance

    def bind_specs(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[_Specs, tuple[Any, ...]]:
        """The signature of a call whose inputs may be `Spec`s."""

        def hollow(value: Any) -> Any:
            if not isinstance(value, Spec) or value.size is None:
                return value
            return np.ndarray(
                value.shape, value.dtype, np.empty(1, value.dtype), 0, (0,) * value.ndim
            )

        inputs, attributes = self.binder.bind(
            *self.definition.schema.map_inputs(hollow, args, kwargs)
        )
        return [[(array.shape, array.dtype) for array in port] for port in inputs], attributes

    def listing(self) -> str:
        native = self.definition.rules.get(CPP)
        return listing.listing(self.shown) + (f"\n{native.function.listing}\n" if native else "")

    def annotate(self, error: BaseException) -> None:
        note = f"in op {self.name!r}, revision {self.number}"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)

    def locate(self, kind: str) -> str:
        rule = self.definition.rules.get(kind)
        code = rule.function if rule else getattr(self.definition.kernel, kind, None)
        return listing.locate(self.source.snapshot, code, with_line=True)

    def warn(self, message: str) -> None:
        errors.warn(message)


class Instance:
    """What a holder holds: a program and, if its kernel is a class, an object of it."""

    __slots__ = ("__weakref__", "_class", "execute", "program", "state")

    def __init__(self, program: Program, state: Any) -> None:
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

    def find_execute(self) -> Any:
        program, source = self.program, self.program.source
        frozen, kernel = program.frozen, source.definition.kernel
        found = self.object.execute if source.definition.is_class else program.runnable(kernel)
        if program.source is source and program.frozen == frozen:  # No edit came in between.
            self.execute = found
        return found

    def infer(self, inputs: _Specs, attributes: Sequence[Any]) -> _Specs:
        result = self._call_rule("infer", _as_specs(inputs), attributes)
        specs = self.program.definition.schema.convert_specs(result)
        return [[(spec.shape, spec.dtype) for spec in port] for port in specs]

    def compile(self, inputs: _Specs, attributes: Sequence[Any]) -> None:
        self._call_rule("compile", _as_specs(inputs), attributes)

    def declare(self, inputs: _Specs, outputs: _Specs, attributes: Sequence[Any]) -> Declaration:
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
        schema = self.program.definition.schema
        leading = schema.nest_outputs(gradients), schema.nest_outputs(outputs)
        if schema.make_tuple and len(schema.outputs) == 1:
            leading = leading[0][0], leading[1][0]
        return schema.convert_gradients(
            self._call_rule("backward", inputs, attributes, *leading), inputs
        )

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


def _as_specs(ports: _Specs) -> Ports[Spec]:
    return [[Spec(*pair) for pair in port] for port in ports]


def _uses_self(cls: type, name: str) -> bool:
    method = inspect.getattr_static(cls, name)
    if isinstance(method, staticmethod | classmethod):
        return False
    code = getattr(method, "__code__", None)
    if code is None or "super" in code.co_names:
        return True
    first = code.co_varnames[0]
    variables = (s.argval for s in dis.get_instructions(code) if "CONST" not in s.opname)
    return any(first in (v if isinstance(v, tuple) else (v,)) for v in variables)
