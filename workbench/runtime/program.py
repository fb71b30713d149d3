"""The Python side of one revision."""

import dis
import inspect
from typing import Any

import numpy as np

from workbench import _native, errors
from workbench.errors import CallError
from workbench.runtime import listing
from workbench.runtime.definition import CPP, Definition, Fingerprinted
from workbench.runtime.digests import digest
from workbench.runtime.freezing import Freezer
from workbench.runtime.instance import Instance, Specs, Translated
from workbench.runtime.locks import WeakSet
from workbench.schema.spec import Spec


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
        self.own_holders: WeakSet[_native.Holder] = WeakSet()
        self._freezer: Freezer | None = None
        self._instances: WeakSet[Instance] = WeakSet()

        # What the bridge reads to make the native revision.
        module, qualname = getattr(kernel, "__module__", ""), getattr(kernel, "__qualname__", "")
        self.key = f"{module}:{qualname}:{self.name}"
        self.capabilities = definition.capabilities
        self.backends = definition.backends
        self.usual_backend = [*self.backends.values(), False].index(False)
        self.infer_reads = infer.reads if infer else range(len(definition.schema.attributes))
        is_method = "infer" in definition.methods and "infer" not in definition.rules
        self.infer_reads_state = is_method and uses_self(kernel, "infer")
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

    def create(self, arguments: dict[str, Any]) -> Instance:
        if isinstance(self.definition, Translated):
            instance = self.definition.instantiate(self, arguments)
        else:
            instance = Instance(self, self.new_object(arguments))
        self._instances.add(instance)
        return instance

    def new_object(self, arguments: dict[str, Any]) -> Any:
        """An object of the kernel's class, or None if the kernel is a function."""
        definition = self.definition
        if misfit := definition.misfit(arguments):
            raise CallError(
                f"[{self.name}] an instance cannot be made: {misfit}. "
                "op.holder(...) passes its arguments to the __init__ of an op that is a class."
            )
        return self.runnable(definition.kernel)(**arguments) if definition.is_class else None

    def bind_specs(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Specs, tuple[Any, ...]]:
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
        code = (
            rule.function if rule else getattr(self.definition.kernel, kind, self.definition.kernel)
        )
        return listing.locate(self.source.snapshot, code, with_line=True)

    def warn(self, message: str) -> None:
        errors.warn(message)


def uses_self(cls: type, name: str) -> bool:
    method = inspect.getattr_static(cls, name)
    if isinstance(method, staticmethod | classmethod):
        return False
    code = getattr(method, "__code__", None)
    if code is None or "super" in code.co_names:
        return True
    first = code.co_varnames[0]
    variables = (s.argval for s in dis.get_instructions(code) if "CONST" not in s.opname)
    return any(first in (v if isinstance(v, tuple) else (v,)) for v in variables)
