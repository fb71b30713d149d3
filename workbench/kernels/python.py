"""Kernels that are Python functions: the one that defines an op, and those added to it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from workbench import libraries
from workbench.code import listing
from workbench.code.snapshot import Snapshot
from workbench.kernels.base import Kernel
from workbench.schema.rules import form_of, signature_of
from workbench.schema.schema import Arity, Schema


class FirstKernel(Kernel):
    """The function, or the class's `execute`, that the schema was read from."""

    name = "python"

    def bind(self, instance: Any) -> Any:
        program, state = instance.program, instance.object
        code = program.definition.code
        return program.interpreted(program.runnable(code) if state is None else state.execute, code)


@dataclass
class PythonKernel(Kernel):
    """Stored pickles name this class and its fields."""

    name: str
    code: Any
    arrays: str

    @staticmethod
    def accepts(function: object) -> bool:
        return callable(function) and not isinstance(function, type)

    def fit(self, schema: Schema) -> Any:
        return form_of(schema, f"kernel {self.name}", self.code)

    def excerpt(self, snapshot: Snapshot) -> str:
        return listing.excerpt(snapshot, self.code)

    def bind(self, instance: Any) -> Callable[..., Any]:
        schema, function = instance.schema, instance.program.runnable(self.code)
        function = instance.program.interpreted(function, self.code)
        if self.arrays != "numpy":
            function = functools.partial(libraries.named(self.arrays).call, function)
        takes = signature_of(schema.name, self.code).parameters.values()
        if [(p.name, p.kind) for p in takes] == [(p.name, p.passing) for p in schema.parameters]:
            return function  # type: ignore[no-any-return]
        form = self.fit(schema)
        names = [p.name for p in schema.parameters if p.passing < Parameter.KEYWORD_ONLY]
        star = next((p.name for p in schema.inputs if p.passing is Parameter.VAR_POSITIONAL), None)

        def run(*args: Any, **values: Any) -> Any:
            values |= zip(names, args, strict=False)
            if star:
                values[star] = args[len(names) - 1 :]
            inputs = [
                [] if (v := values[p.name]) is None else v if p.arity is Arity.DYNAMIC else [v]
                for p in schema.inputs
            ]
            return form.call(function, inputs, [values[a.name] for a in schema.attributes])

        return run
