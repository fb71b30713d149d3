"""The op under check, and running it on a case with holders and arrays of our own."""

import contextlib
import enum
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

from workbench import _native
from workbench.checks import refusals
from workbench.checks.case import LAYOUTS, Case
from workbench.errors import StaleError, WorkbenchError
from workbench.hosted.twins import calling_with
from workbench.interpreter import detection, inspection
from workbench.live.handle import Handle
from workbench.live.op import Op
from workbench.runtime import limits, looking
from workbench.runtime.definition import Definition
from workbench.runtime.instance import Instance
from workbench.runtime.program import Program
from workbench.schema.arrays import copied
from workbench.schema.dtypes import Array
from workbench.schema.schema import Ports, Schema, flat, labelled
from workbench.schema.spec import Spec

_P = inspect.Parameter


class Fence(enum.IntEnum):
    NONE = 0
    AFTER = 1
    BEFORE = 2


@dataclass(frozen=True)
class Run:
    """A finished call. The arrays are the very ones that the kernel got and gave."""

    schema: Schema
    instance: Instance
    inputs: Ports[Array]
    attributes: tuple[Any, ...]
    outputs: Ports[Array]

    def results(self) -> dict[str, Array]:
        """Copies of the outputs and the mutated inputs, by what a message calls them."""
        return {
            f"{role} {label!r}": array.copy()
            for role, declared, ports in (
                ("output", self.schema.outputs, self.outputs),
                ("mutated input", self.schema.inputs, self.schema.mutated(self.inputs)),
            )
            for label, array in labelled(declared, ports).items()
        }

    def backward(self, inputs: Ports[Array], upstream: Ports[Any]) -> Ports[Array | None]:
        native = self.instance.program.native
        arguments = self.instance, inputs, self.attributes, self.outputs, upstream
        return limits.limited(lambda: native.backward(*arguments))

    def gradients(self, inputs: Ports[Array], upstream: Ports[Any]) -> dict[str, Array]:
        found = labelled(self.schema.inputs, self.backward(inputs, upstream))
        return {f"the gradient of {k!r}": v for k, v in found.items() if v is not None}


@dataclass
class Subject:
    op: Op
    reference: Callable[..., Any] | None
    rtol: float | None
    atol: float | None
    #: For the `__init__` of an op that is a class.
    arguments: dict[str, Any]
    #: It is NONE except in a process of its own, which a fault may end.
    fence: Fence = Fence.NONE
    #: One revision throughout, even if a watched file is saved meanwhile.
    program: Program = field(init=False)

    def __post_init__(self) -> None:
        self.program = self.op._program()

    def __reduce__(self) -> Any:
        return Subject, (self.op, self.reference, self.rtol, self.atol, self.arguments)

    @property
    def schema(self) -> Schema:
        return self.program.definition.schema

    @property
    def twin(self) -> Any:
        """If the op stands for one in PyTorch or JAX."""
        return self.program.definition.twin

    @property
    def compiles(self) -> bool:
        """Whether each new kind of call costs a compilation."""
        return bool(self.twin and self.twin.target.host.compiles)

    @property
    def layouts(self) -> list[str]:
        """PyTorch has no negative strides, and its kernels often ask only for dense rows."""
        return [each for each in LAYOUTS if each != ("reversed" if self.twin else "padded")]

    @property
    def is_random(self) -> bool:
        """Whether it has been seen to draw numbers, which depend on dtypes and strides."""
        return bool(self.twin and self.twin.is_random)

    @cached_property
    def backends(self) -> list[str]:
        """Those that cannot crash come first, so that they get to decline a case."""
        kernels = self.program.definition.kernels
        return sorted(self.program.backends, key=lambda name: kernels[name].uses_addresses)

    @cached_property
    def authority(self) -> str | None:
        """The first kernel, if it is plain Python. What it declines is outside the op's domain."""
        first = next(iter(self.program.definition.builtin), None)
        is_bare = first and (
            first.uses_addresses or first.name in ((self.twin and self.twin.target.triton) or ())
        )
        return first.name if first and not is_bare else None

    @cached_property
    def _programs(self) -> list[Program]:
        """Its own, and those of the ops that it can call."""
        found = [self.program]
        for program in found:  # It grows as ops turn up.
            for each in program.fingerprint.snapshot.opaque():
                with contextlib.suppress(StaleError):
                    if isinstance(each, Handle) and (callee := each._program()) not in found:
                        found.append(callee)
        return found

    @cached_property
    def names(self) -> set[str]:
        """The globals and attributes that all that code mentions."""
        return {name for p in self._programs for name in p.fingerprint.snapshot.names()}

    def tests_for(self, label: int) -> bool:
        """Whether an op in PyTorch or JAX has that integer in its code."""
        states = (s for p in self._programs for s in p.fingerprint.snapshot.functions.values())
        written = (k for s in states if s.users for k in s.code.co_consts if type(k) is int)
        return bool(self.twin) and label in written

    @cached_property
    def interprets(self) -> bool:
        """Whether it can launch a Triton kernel."""

        def pieces(definition: Definition) -> list[Any]:
            attached = (each.value.code for each in definition.attached.values())
            return [definition.code, definition.parts.get("target"), *attached]

        return any(
            detection.uses_triton(code, program.fingerprint.snapshot)
            for program in self._programs
            for code in pieces(program.definition)
        )

    @property
    def inspection(self) -> inspection.Inspection:
        return inspection.current.get() or inspection.Inspection()

    @cached_property
    def _launches(self) -> bool:
        definitions = [program.definition for program in self._programs]
        return any(k.uses_addresses for d in definitions for k in (*d.kernels.values(), *d.native))

    @property
    def uses_addresses(self) -> bool:
        return self._launches or self.interprets

    @cached_property
    def has_raw_python(self) -> bool:
        return self.can_crash and not self._launches

    @cached_property
    def can_crash(self) -> bool:
        return any(
            kernel.can_crash(program.fingerprint.snapshot)
            for program in self._programs
            for kernel in (*program.definition.kernels.values(), *program.definition.native)
        )

    @cached_property
    def _hides_its_raises(self) -> bool:
        """Compiled code leaves no frame, and a library's own function has none of its own."""
        snapshot = self.program.fingerprint.snapshot
        target = self.twin.target.code if self.twin else self.program.definition.code
        home = sys.modules.get(getattr(target, "__module__", None) or type(target).__module__)
        written = any(state.users for state in snapshot.functions.values())
        is_library = not written and refusals.is_library(getattr(home, "__dict__", {}))
        return is_library or "numba" in snapshot.packages()

    def might_decline(self, error: BaseException) -> bool:
        """Whether it could be the op's way of saying that it does not take such a call."""
        theirs = self.twin.target.host.refusals if self.twin else ()
        by_library = isinstance(error, theirs) and not isinstance(error, WorkbenchError)
        by_numba = type(error).__module__.startswith("numba.")
        return by_library or by_numba or refusals.could_be_deliberate(error)

    def declines(self, error: BaseException) -> bool:
        """Whether it surely is."""
        hidden = self._hides_its_raises and self.might_decline(error)
        return hidden or refusals.is_deliberate(error)

    def new_holder(self) -> _native.Holder:
        looking.drop_stand_ins()
        return self.op._lineage.open_holder(self.arguments, self.program, listed=False)

    @cached_property
    def _stateless_holder(self) -> _native.Holder:
        return self.new_holder()

    def holder(self) -> _native.Holder:
        """One that no earlier call has left state in, nor in the ops that it calls."""
        looking.drop_stand_ins()
        return self.new_holder() if self.program.definition.is_class else self._stateless_holder

    def scrutinize(self, fill: int = 0, fence: Fence | None = None) -> int:
        """Set up new memory from here on. Return the bytes allocated since the last time.

        It holds zeros unless told otherwise, so that only one check sees uninitialised memory.
        """
        if not self.interprets:  # The memory check can say more about those.
            self.inspection.fill = inspection.GARBAGE if fill else 0
        return _native.scrutinize(fill, fence or self.fence, self.has_raw_python)

    def run(
        self,
        case: Case,
        backend: str | None = None,
        *,
        shielded: bool = False,
        holder: _native.Holder | None = None,
    ) -> Run:
        """Unless `shielded`, a write or a wrong infer rule does not stop it, and is not hidden."""
        holder, self.inspection.configuration = holder or self.holder(), case.configuration[0]
        record = holder.observe if shielded else holder.expose
        arguments = case.arguments(self.schema)
        with calling_with(case.arrays) if self.twin else contextlib.nullcontext():
            recorded = limits.limited(lambda: record(*arguments, backend or case.backends[0]))
        return Run(self.schema, *recorded[1:])

    def results(self, case: Case, backend: str | None = None) -> dict[str, Array]:
        return self.run(case, backend).results()

    def infer(self, case: Case) -> list[Spec]:
        specs = self.program.bind_specs(*case.arguments(self.schema))
        prepared = self.program.prepare(self.holder(), "infer", *specs)
        return flat(prepared.outputs or []) if prepared else []

    def require_reference_for(self, case: Case) -> None:
        """Raise as a NumPy op's reference does, when it is given an attribute that it lacks."""
        ignored = case.varied and self.twin and {*case.varied} & self.reference.ignored  # type: ignore[union-attr]
        if ignored:
            raise TypeError(f"it has no parameter {min(ignored)!r}")

    def call_reference(self, case: Case) -> tuple[Ports[Array], Any]:
        """The inputs as the reference left them, and what it returned."""
        inputs, call = self.reference_call(case)
        return inputs, limits.limited(call)

    def reference_call(self, case: Case) -> tuple[Ports[Array], Callable[[], Any]]:
        """New inputs, and the reference's call on them.

        It need not take the attributes that keep the example's values.
        """
        assert self.reference is not None
        self.require_reference_for(case)
        schema, inputs = self.schema, case.contiguous().laid_out()
        defaults = {a.name: a.default for a in schema.attributes if a.has_default}
        attrs = copied(defaults | case.attrs)
        # Its own names for the inputs do not matter, even in a dialect that goes by name.
        args, _ = Schema.arguments(schema, inputs, attrs)
        named = [a.name for a in schema.attributes if a.passing is _P.KEYWORD_ONLY]
        try:
            parameters = inspect.signature(self.reference).parameters
        except (TypeError, ValueError):
            parameters = MappingProxyType({})
        wanted = {*parameters, *case.varied}
        if not parameters or any(p.kind is _P.VAR_KEYWORD for p in parameters.values()):
            wanted |= {*case.attrs}
        while args and args[-1] is None:
            args = args[:-1]
        return inputs, partial(self.reference, *args, **{k: attrs[k] for k in named if k in wanted})
