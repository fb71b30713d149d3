"""One recorded call, and what it means for the revision that it would run now."""

import contextlib
import linecache
import os
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from workbench import _native
from workbench.code import listing
from workbench.errors import ContractError, UnsupportedError
from workbench.graphs.values import Number, Traced
from workbench.live.holder import Holder
from workbench.runtime.program import Program
from workbench.schema import arrays
from workbench.schema.dtypes import Array
from workbench.schema.schema import Arity, Ports, Schema, flat
from workbench.schema.spec import Spec


@dataclass
class Binding:
    """A node as the native plan reads it, once the values in it are numbered."""

    holder: _native.Holder
    program: Program
    backend: str | None
    inputs: Ports[Any]
    attributes: tuple[Any, ...]
    outputs: Ports[Any]

    @property
    def mutated(self) -> list[Any]:
        return flat(self.program.definition.schema.mutated(self.inputs))


class Node:
    def __init__(
        self, index: int, callee: Any, holder: Holder, backend: str | None, caller: FrameType
    ) -> None:
        self.index, self.callee, self.holder, self.backend = index, callee, holder, backend
        #: As they were written, so that an edit to the op's defaults or signature is followed.
        self.args: tuple[Any, ...] = ()
        self.kwargs: dict[str, Any] = {}
        self.outputs: Ports[Traced] | None = None
        self._filename, self._number = caller.f_code.co_filename, caller.f_lineno
        self._line = linecache.getline(self._filename, self._number).strip()

    def __str__(self) -> str:
        file = "its cell" if listing.is_cell(self._filename) else os.path.basename(self._filename)
        place = f"called at line {self._number} of {file}"
        name = self.holder._lineage.name
        return f"node {self.index} ({name}), {place}: {self._line}".rstrip(": ")

    def blame(self, error: BaseException) -> None:
        error.add_note(f"in {self}")

    @contextlib.contextmanager
    def blaming(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.blame(error)
            raise

    def bind(self, owner: object) -> Binding:
        """Infer and compile for the holder's current revision. Sets the outputs' specs."""
        while True:
            program = self.holder._program()
            program.require_schema("traced into a graph")
            inputs, attributes, specs = self._bind_inputs(program)
            native, prepared = self.holder._native, None
            if specs is not None:
                prepared = program.prepare(native, "all", specs, attributes, self.backend)
            if native.follow().program is program:
                break
        outputs = self._outputs(owner, program, prepared.outputs if prepared else None)
        return Binding(native, program, self.backend, inputs, attributes, outputs)

    def defaulted(self, schema: Schema) -> dict[int, Any]:
        """By position, the defaults of the inputs that the call leaves to them."""
        found = {
            i: p for i, p in enumerate(schema.inputs) if p.has_default and p.default is not None
        }
        given = schema.signature.bind_partial(*self.args, **self.kwargs).arguments if found else {}
        return {index: p.default for index, p in found.items() if p.name not in given}

    def _bind_inputs(
        self, program: Program
    ) -> tuple[Ports[Any], tuple[Any, ...], Ports[Any] | None]:
        """The operands, the attributes, and the inputs' specs if they are all known."""
        stand_ins: dict[int, tuple[Array, Any]] = {}

        def stand_in(value: Any) -> Any:
            if isinstance(value, Traced) or arrays.is_number(value):
                array = np.empty(())
                stand_ins[id(array)] = array, value
                return array
            return value

        args, kwargs = program.definition.schema.map_inputs(stand_in, self.args, self.kwargs)
        ports, attributes = program.binder.bind(args, kwargs)
        operands: Ports[Any] = [[stand_ins.get(id(a), (a, a))[1] for a in port] for port in ports]
        for index, default in self.defaulted(program.definition.schema).items():
            operands[index] = [default] if arrays.is_number(default) else operands[index]
        operands = [
            [Number(program.name, v) if arrays.is_number(v) else v for v in port]
            for port in operands
        ]
        known = [
            _spec(value) for port in operands for value in port if not isinstance(value, Number)
        ]
        if any(spec is None or spec.size is None for spec in known):
            return operands, attributes, None
        dtypes = [spec.dtype for spec in known if spec]

        def pair(value: Any) -> tuple[Any, Any]:
            spec: Any = value.beside(dtypes) if isinstance(value, Number) else _spec(value)
            return spec.shape, spec.dtype

        return operands, attributes, [[pair(value) for value in port] for port in operands]

    def _outputs(
        self, owner: object, program: Program, inferred: Ports[Any] | None
    ) -> Ports[Traced]:
        declared = program.definition.schema.outputs
        specs: Ports[Spec | None]
        if inferred is not None:
            specs = inferred
        elif any(port.arity is Arity.DYNAMIC for port in declared):
            raise UnsupportedError(
                f"[{program.name}] returns a list, whose length a graph has to know. Give it, and "
                "the ops before it, infer rules with no unknown dimensions."
            )
        else:
            specs = [[None] for _ in declared]
        if self.outputs is None:
            self.outputs = [[Traced(owner, None) for _ in port] for port in specs]
        if len(specs) != len(self.outputs) or any(
            len(new) != len(old) and port.arity is not Arity.OPTIONAL
            for port, new, old in zip(declared, specs, self.outputs, strict=True)
        ):
            raise ContractError(
                f"[{program.name}] now has other outputs than it was traced with. Trace it again."
            )
        for port, new in zip(self.outputs, specs, strict=True):
            for value, spec in zip(port, new, strict=False):
                value._spec = spec
        return self.outputs


def _spec(value: Traced | Array) -> Spec | None:
    return value._spec if isinstance(value, Traced) else Spec(value.shape, value.dtype)
