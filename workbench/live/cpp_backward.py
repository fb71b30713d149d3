"""A backward rule in C++. It runs as the kernel of a private op, which gives the gradients."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.code.snapshot import Snapshot
from workbench.errors import BuildError, DefinitionError
from workbench.kernels.cpp import CppKernel
from workbench.kernels.texts import CppText, code_only
from workbench.live import copies
from workbench.runtime.attachments import Rule
from workbench.runtime.definition import Definition
from workbench.runtime.instance import Instance
from workbench.schema.attributes import ANY
from workbench.schema.dtypes import is_inexact
from workbench.schema.open import OpenSchema
from workbench.schema.rules import needs_of
from workbench.schema.schema import Arity, Attribute, Input, Port, Ports, Schema

_P = inspect.Parameter


class CppBackward(CppKernel):
    function = "backward"

    def __init__(self, cpp: CppText, recipe: str | None = None) -> None:
        super().__init__(cpp, recipe)
        self._ops: dict[object, Any] = {}
        declared, code = self.parameters(), code_only(cpp.text)
        self._takes = [p for p in declared if p.access == "In"]
        #: For each gradient, whether the kernel asks if it is there, as in `if (dw)`.
        self._optional = [
            bool(re.search(rf"(\bif\s*\(|&&|\|\|)\s*!?\s*{p.name}\s*(\)|&&|\|\|)", code))
            for p in declared
            if p.access == "Out"
        ]
        self.attributes = [p.name for p in declared if not p.access]

    def __reduce__(self) -> Any:
        """Stored pickles name this class."""
        return CppBackward, (self.cpp, self._recipe)

    def gradients(
        self,
        op: str,
        leading: Ports[Any],
        inputs: Mapping[str, list[Any]],
        attributes: Mapping[str, Any],
        needs: Sequence[bool],
    ) -> Ports[Any]:
        """One for each array of `inputs`. `leading` are the outputs' gradients, and the outputs."""
        floats = [not port or is_inexact(port[0].dtype) for port in inputs.values()]
        if len(self._takes) != len(leading) + len(inputs) or sum(floats) != len(self._optional):
            of = ", ".join(name for name, is_float in zip(inputs, floats, strict=True) if is_float)
            raise _misfit(op, len(leading) // 2, list(inputs), of, list(attributes))
        optional = iter(self._optional)
        wanted = {
            index: not next(optional) or needed
            for index, (is_float, needed) in enumerate(zip(floats, needs, strict=True))
            if is_float
        }
        if (key := (*inputs, *wanted.items(), *attributes)) not in self._ops:
            self._ops[key] = self._private_op(op, list(inputs), wanted, list(attributes))
        ports = [*leading, *inputs.values()]
        given = (
            port if p.is_list else next(iter(port), None)
            for p, port in zip(self._takes, ports, strict=True)
        )
        found = iter(self._ops[key](*given, **attributes))
        results: Ports[Any] = []
        for index, port in enumerate(inputs.values()):
            gradient = next(found) if index in wanted else None
            results.append(
                gradient or [None] * len(port)
                if isinstance(gradient, list)
                else [gradient] * len(port)
            )
        return results

    def _private_op(
        self, op: str, inputs: list[str], wanted: dict[int, bool], attributes: list[str]
    ) -> Any:
        start = len(self._takes) - len(inputs)
        names = [
            f"_{p.name}" if p.name in inputs else p.name or f"_{i}"
            for i, p in enumerate(self._takes[:start])
        ]
        arities = [Arity.DYNAMIC if p.is_list else Arity.OPTIONAL for p in self._takes]
        parameters: list[Any] = [
            Input(
                name=name, passing=_P.POSITIONAL_ONLY, default=_P.empty, arity=arity, mutated=False
            )
            for name, arity in zip([*names, *inputs], arities, strict=True)
        ]
        parameters += [Attribute(name, _P.KEYWORD_ONLY, _P.empty, ANY) for name in attributes]
        outputs = tuple(Port(f"d{inputs[i]}", arities[start + i], False) for i in wanted)
        signature = inspect.Signature([_P(p.name, p.passing) for p in parameters])
        schema = Schema(op, signature, tuple(parameters), outputs, tuple)
        like = _Like({start + index: is_wanted for index, is_wanted in wanted.items()})
        return copies.private(
            Definition(like, schema, (None, ()), [self], ["infer"], instance=_Gradients)
        )


class _Like(NamedTuple):
    #: For each gradient, the input whose shape it has, and whether it is computed.
    places: dict[int, bool]


class _Gradients(Instance):
    __slots__ = ()

    def infer_specs(self, inputs: Any, *_: Any, **__: Any) -> Any:
        places = self.program.definition.code.places
        return [inputs[index] if is_wanted else [] for index, is_wanted in places.items()]


def _misfit(
    op: str, outputs: int, inputs: list[str], floats: str, attributes: list[str]
) -> BuildError:
    s = "s" if outputs != 1 else ""
    return BuildError(
        f"[{op}] the C++ backward has the wrong parameters. It takes a wb::In for the "
        f"gradient{s} of the output{s}, the output{s} and the inputs ({', '.join(inputs)}), then a "
        f"wb::Out for the gradient of each float input{floats and f' ({floats})'}"
        + (f", then the attributes ({', '.join(attributes)})." if attributes else ".")
    )


@dataclass
class CppRule(Rule):
    """Stored pickles name this class and its fields."""

    def fit(self, schema: Schema) -> Any:
        if isinstance(schema, OpenSchema):  # Only a call tells its arrays.
            return _Form(schema)
        if schema.mutates:
            raise DefinitionError(
                f"[{schema.name}] writes to its inputs, so it cannot have a backward."
            )
        rule, inputs = self.code, [p.name for p in schema.inputs]
        counts = len(rule._takes), len(rule.attributes)
        fits = counts == (2 * len(schema.outputs) + len(inputs), len(schema.attributes))
        if rule.parameters() and not (fits and 0 < len(rule._optional) <= len(inputs)):
            raise _misfit(
                schema.name, len(schema.outputs), inputs, "", [a.name for a in schema.attributes]
            )
        return _Form(schema)

    def outline(self, schema: Schema) -> object:
        return self.code.outline(schema)

    def excerpt(self, snapshot: Snapshot) -> str:
        return ".cpp("


class _Form(NamedTuple):
    schema: Schema

    def differentiate(
        self,
        rule: CppBackward,
        gradients: Ports[Any],
        outputs: Ports[Any],
        inputs: Ports[Any],
        values: Sequence[Any],
    ) -> Ports[Any]:
        schema = self.schema
        named = {p.name: port for p, port in zip(schema.inputs, inputs, strict=True)}
        attributes = {a.name: value for a, value in zip(schema.attributes, values, strict=True)}
        given = [[g for g in port if g is not None] for port in gradients]
        return rule.gradients(schema.name, [*given, *outputs], named, attributes, needs_of(inputs))
