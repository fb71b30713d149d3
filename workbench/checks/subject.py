"""The op under check, and running it on a case with holders and arrays of our own."""

import contextlib
import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

from workbench import _native
from workbench.checks.case import Case
from workbench.errors import BuildError, CallError, ContractError, KernelError, StaleError
from workbench.live.handle import Handle
from workbench.live.op import Op
from workbench.runtime import limits, looking
from workbench.runtime.instance import Instance
from workbench.runtime.program import Program
from workbench.schema.arrays import copied
from workbench.schema.dtypes import Array
from workbench.schema.schema import Ports, Schema, flat, labelled
from workbench.schema.spec import Spec

_P = inspect.Parameter
_REFUSALS = (ValueError, TypeError, AssertionError, NotImplementedError, KernelError, BuildError)


class Fence(enum.IntEnum):
    NONE = 0
    AFTER = 1
    BEFORE = 2


def is_write(error: BaseException) -> bool:
    """Whether it is NumPy refusing a write to an input."""
    return isinstance(error, ValueError | TypeError) and "read-only" in str(error)


def declines(error: BaseException) -> bool:
    """Whether it is the op's way of saying that it does not take such a call."""
    return isinstance(error, _REFUSALS) and not (
        isinstance(error, ContractError) or is_write(error)
    )


def spell_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": .")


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
        return self.program.definition.parts.get("twin")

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
        return first.name if first and not first.uses_addresses else None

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

    @cached_property
    def uses_addresses(self) -> bool:
        return any(k.uses_addresses for p in self._programs for k in p.definition.kernels.values())

    @cached_property
    def has_raw_python(self) -> bool:
        return self.can_crash and not self.uses_addresses

    @cached_property
    def can_crash(self) -> bool:
        return any(
            kernel.can_crash(program.fingerprint.snapshot)
            for program in self._programs
            for kernel in program.definition.kernels.values()
        )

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
        holder = holder or self.holder()
        record = holder.observe if shielded else holder.expose
        arguments = case.arguments(self.schema)
        recorded = limits.limited(lambda: record(*arguments, backend or case.backends[0]))
        return Run(self.schema, *recorded[1:])

    def results(self, case: Case, backend: str | None = None) -> dict[str, Array]:
        return self.run(case, backend).results()

    def infer(self, case: Case) -> list[Spec]:
        specs = self.program.bind_specs(*case.arguments(self.schema))
        prepared = self.program.prepare(self.holder(), "infer", *specs)
        return flat(prepared.outputs or []) if prepared else []

    def call_reference(self, case: Case) -> tuple[Ports[Array], Any]:
        """The inputs as the reference left them, and what it returned.

        It need not take the attributes that keep the example's values.
        """
        assert self.reference is not None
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
        return inputs, self.reference(*args, **{k: attrs[k] for k in named if k in wanted})


def holder_arguments(op: Op) -> dict[str, Any]:
    """Empty if the op's class can do without, and otherwise those of its newest open holder."""
    misfit = op._program().definition.misfit({})
    if not misfit:
        return {}
    for holder in reversed(list(op._bench.holders.values())):
        if holder._lineage is op._lineage and holder._native.arguments:
            return dict(holder._native.arguments)
    raise CallError(
        f"[{op.name}] cannot be made without arguments ({misfit}). Give them defaults, or "
        "keep an op.holder(...) open, whose arguments are then used."
    )
