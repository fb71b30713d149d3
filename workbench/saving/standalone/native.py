"""Writing a NumPy op as a plain function, with a `vjp` if it has a backward."""

import importlib
import inspect
from typing import Any

from workbench.kernels.cpp import CppKernel
from workbench.kernels.parameters import read_prototype
from workbench.live.op import Op
from workbench.saving.standalone import writing
from workbench.saving.standalone.extensions import Extensions
from workbench.saving.standalone.script import BareScript
from workbench.saving.standalone.templates import for_numpy
from workbench.saving.standalone.writing import Text
from workbench.saving.values import Unwritable, joined
from workbench.schema.schema import Arity


class NumpyFunction:
    def __init__(self, script: BareScript, extensions: Extensions, op: Op, kernel: str) -> None:
        self._script, self._extensions, self._kernel = script, extensions, kernel
        self._definition = definition = op._program().definition
        self._schema, self._stem = definition.schema, writing.snake(op.name)
        self._inputs = [p.name for p in self._schema.inputs]
        self._attributes = [Text(p.name) for p in self._schema.attributes]
        self._instance, self.falls_back = "", False
        if definition.is_class:
            if "compile" in definition.methods or definition.misfit({}):
                raise Unwritable(f"{op.name} is a class that needs a holder to set it up")
            cls = script.function(definition.code, f"{op.name}State")
            script.blocks.append(
                f"{(name := script.reserve(f'_{self._stem}', object()))} = {cls}()"
            )
            self._instance = name

    def _helper(self, name: str) -> str:
        return self._script.template(for_numpy, name)

    def _rule(self, kind: str, *leading: Text, spec: str = "") -> str:
        rule = self._definition.rules.get(kind)
        function = (
            self._script.function(rule.value.code, f"{self._stem}_{kind}")
            if rule
            else f"{self._instance}.{kind}"
        )
        return writing.asking(
            self._script, self._schema, self._definition.forms[kind], function, *leading, spec=spec
        )

    def _conversion(self) -> list[str]:
        inputs, numpy = self._schema.inputs, self._script.module("numpy")
        single = [p.name for p in inputs if p.arity is not Arity.DYNAMIC]
        lines = [
            f"{p.name} = [{numpy}.asarray(each) for each in {p.name}]"
            for p in inputs
            if p.arity is Arity.DYNAMIC and p.default is not None
        ]
        if len(inputs) == 1 and inputs[0].arity is Arity.ONE:
            return [f"{single[0]} = {numpy}.asarray({single[0]})"]
        names = ", ".join(single)
        return lines + [
            f"{names if single[1:] else f'({names},)'} = {self._helper('_as_arrays')}({names})"
        ] * bool(single)

    def _forward(self) -> list[str]:
        """Return the lines that leave the outputs in `out`."""
        script, schema, kernel = self._script, self._schema, self._definition.kernels[self._kernel]
        name = f"{self._stem}_{writing.snake(self._kernel)}"
        if isinstance(kernel, CppKernel):
            return self._cpp(kernel)
        if not kernel.code:
            first = (
                f"{self._instance}.execute"
                if self._instance
                else script.function(self._definition.code, name)
            )
            return [f"out = {writing.call(script, first, writing.passed_on(schema.signature))}"]
        function = script.function(kernel.code, name)
        if kernel.arrays != "numpy":
            templates = importlib.import_module(f"{__package__}.templates.for_{kernel.arrays}")
            partial = f"{script.module('functools')}.partial"
            function = (
                f"{partial}({script.template(templates, f'_in_{kernel.arrays}')}, {function})"
            )
        return [f"out = {writing.asking(script, schema, kernel.fit(schema), function)}"]

    def _cpp(self, kernel: CppKernel) -> list[str]:
        schema, run = self._schema, self._extensions.add(self._stem, kernel)
        has_outputs = bool(read_prototype(kernel.cpp.text, schema).outputs)
        lines = [f"like = {self._rule('infer', spec=self._helper('_spec'))}"] if has_outputs else []
        like = ("like" if schema.make_tuple else "[like]") if has_outputs else "[]"
        mutated = (
            {"mutated": [n for n, p in enumerate(schema.inputs) if p.mutated]}
            if schema.mutates
            else {}
        )
        given = Text(run), list(map(Text, self._inputs)), Text(like), self._attributes
        made = writing.call(self._script, self._helper("_run_cpp"), given, mutated)
        if has_outputs:
            return [*lines, f"{'out' if schema.make_tuple else '(out,)'} = {made}"]
        return [made, f"out = {', '.join(schema.mutates[: len(schema.outputs)]) or None}"]

    def _result(self, name: str) -> str:
        script, schema, numpy = self._script, self._schema, self._script.module("numpy")
        maker: Any = getattr(schema.make_tuple, "__self__", schema.make_tuple)
        if not maker:
            is_array = [p.arity for p in schema.outputs] == [Arity.ONE] and not schema.mutates
            return f"{numpy}.asarray(out)" if is_array and self._kernel != "cpp" else "out"
        is_plain = all(p.arity is Arity.ONE for p in schema.outputs)
        items = f"map({numpy}.asarray, out)" if is_plain else "out"
        if not hasattr(maker, "_fields"):
            return f"tuple({items})"
        kind = script.reserve(f"{writing.snake(name).title().replace('_', '')}Result", object())
        making = f"{script.module('collections')}.namedtuple"
        script.blocks.append(f"{kind} = {script.spell.call(making, '', kind, list(maker._fields))}")
        return f"{kind}._make({items})"

    def write(self, name: str) -> None:
        script, names = self._script, writing.parameters(self._script, self._schema.signature)
        *lines, last = [*self._conversion(), *self._forward()]
        if (result := self._result(name)) == "out" and last.startswith("out = "):
            lines.append(f"return {last.removeprefix('out = ')}")
        else:
            lines += [last, f"return {result}"]
        code = self._definition.code
        script.blocks.append(
            writing.definition(name, names, lines, inspect.cleandoc(code.__doc__ or ""))
        )
        if "backward" in self._definition.forms:
            self._write_vjp(name, names)

    def _write_vjp(self, name: str, names: list[str]) -> None:
        script, schema = self._script, self._schema
        rule, fill = self._definition.rules.get("backward"), self._helper("_filled")
        if rule and isinstance(rule.value.code, CppKernel):
            run, star = (
                self._extensions.add(f"{self._stem}_backward", rule.value.code),
                "*" * bool(schema.make_tuple),
            )
            inputs = joined("[", self._inputs, "]")
            given = (
                Text(run),
                [Text(f"{star}grad"), Text(f"{star}out"), Text("*inputs")],
                Text("floats"),
                self._attributes,
            )
            lines = [
                f"inputs = {inputs}",
                'is_float = [x is None or x.dtype.kind not in "biu" for x in inputs]',
                f"floats = list({script.module('itertools')}.compress(inputs, is_float))",
                f"found = iter({writing.call(script, self._helper('_run_cpp'), given)})",
                "return "
                + (
                    "tuple(next(found) if each else None for each in is_float)"
                    if self._inputs[1:]
                    else "next(found)"
                ),
            ]
        else:
            one = "[0]" * bool(schema.make_tuple and len(schema.outputs) == 1)
            lines = [f"return {self._rule('backward', Text(f'grad{one}'), Text(f'out{one}'))}"]
        pullback = writing.definition("pullback", ["grad"], [f"grad = {fill}(grad, out)", *lines])
        out = f"out = {writing.call(script, name, writing.passed_on(schema.signature))}"
        body = [*self._conversion(), out, "", pullback, "", "return out, pullback"]
        about = "Return the result, and a function from its gradient to those of the inputs."
        script.blocks.append(
            writing.definition(vjp := script.reserve(f"{name}_vjp", object()), names, body, about)
        )
        script.blocks.append(f"{name}.vjp = {vjp}")
