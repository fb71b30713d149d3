"""The pytest file beside a standalone module."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench import libraries
from workbench.code.digests import is_tensor
from workbench.hosted.target import FIRST
from workbench.live.op import Op
from workbench.runtime.examples import REFERENCE
from workbench.saving.standalone import cases, writing
from workbench.saving.standalone.cases import Case
from workbench.saving.standalone.hosted import Arguments, call_of_reference
from workbench.saving.standalone.module import Module
from workbench.saving.standalone.script import BareScript
from workbench.saving.standalone.templates import testing
from workbench.saving.standalone.writing import Text
from workbench.saving.values import Speller, joined, text
from workbench.schema.dtypes import Array
from workbench.schema.rules import form_of


class _CaseSpeller(Speller):
    """It keeps an array's strides, and puts a tensor on the test's device."""

    def __init__(self, script: BareScript) -> None:
        super().__init__(script)
        self._script = script

    def torch(self, array: Array, hint: str, device: Any) -> str:
        return f"{super().torch(array, hint, 'cpu')}.to(device)"

    def _array(self, value: Any, hint: str) -> str | None:
        if type(value) is np.ndarray and value.size and not value.flags.c_contiguous:
            strides = tuple(step // value.itemsize for step in value.strides)
            return joined(
                f"{self._script.template(testing, '_strided')}(",
                [self.numpy(value, hint), str(strides)],
            )
        if (
            is_tensor(value)
            and value.numel()
            and (value.storage_offset() or not value.is_contiguous())
        ):
            strided = self._script.template(cases.results_template("torch")[0], "_strided")
            made = (
                self.torch(libraries.to_host(value), hint, None),
                str(value.stride()),
                str(value.storage_offset() % 1024),
            )
            if type(value).__name__ != "Parameter":
                return joined(f"{strided}(", made) + ".requires_grad_()" * bool(value.requires_grad)
        return super()._array(value, hint)


class Tests:
    def __init__(self, module: Module, stem: str, large: Callable[[Array, str], str]) -> None:
        self._module, self._stem = module, stem
        self.script = script = BareScript(
            large, lambda op, kernel: f"{self._home}.{module.function_of(op, kernel)}"
        )
        self._home = script.import_module(stem)
        for name, value in module.script.variables.items():
            if inspect.isclass(value) or inspect.isfunction(value):
                script.know(value, f"{self._home}.{name}")
        #: What the verifying process is to run: the op's name in the module, the case's function,
        #: the `results` function with its keywords, the device, and what the live op gave.
        self.trials: list[tuple[str, str, str, dict[str, bool], str, Any]] = []

    def _standard(self, op: Op, stem: str) -> str:
        """Return a function with the op's parameters that it has to agree with, if there is one."""
        script, program = self.script, op._program()
        definition, reference = program.definition, op._catalog.notes(op._lineage).get(REFERENCE)
        if reference is None and (program.chosen == FIRST or definition.is_class):
            return ""
        reference = definition.code if reference is None else reference
        if original := reference is definition.code and self._module.script.written(reference):
            script.know(reference, f"{self._home}.{original}")
        if definition.hosting:
            given = Arguments(op)
            signature, first = given.target.signature, ["self"] * given.target.is_method
            call = call_of_reference(script, given, reference, f"{stem}_reference")
            lines = self._tying(op, reference) if given.has_module and not first else []
        else:
            signature, first, lines = definition.schema.signature, [], []
            function = script.function(reference, f"{stem}_reference")
            call = writing.call(script, function, writing.passed_on(signature))
            if inspect.isfunction(reference):
                call = writing.asking(
                    script,
                    definition.schema,
                    form_of(definition.schema, "reference", reference),
                    function,
                )
        function, _, given_as = call.partition("(")
        if (
            not lines
            and given_as[:-1].split(", ") == first + writing.passed_on(signature)
            and reference is definition.code
        ):
            return function
        name = script.reserve(f"expected_{stem}", object())
        script.blocks.append(
            writing.definition(
                name, first + writing.parameters(script, signature), [*lines, f"return {call}"]
            )
        )
        return name

    def _tying(self, op: Op, reference: Any) -> list[str]:
        """A reference that is a module gets the weights of an op that is one."""
        code = op._program().definition.code
        layer = (
            self._module.script.written(getattr(code, "__self__", code))
            or self._module.names[op, ""]
        )
        if not hasattr(reference, "load_state_dict"):
            return [f"self = {self._home}.{layer}"]
        state = f"{self._home}.{layer}.state_dict()"
        return [f"{self.script.written(reference)}.load_state_dict({state}, strict=False)"]

    def _case(self, op: Op, stem: str, case: Case) -> str:
        script, name = self.script, self.script.reserve(f"{stem}_{case.name}", object())
        args, kwargs = cases.arguments_of(op, case.example, case.observed.trains)
        spell = _CaseSpeller(script)
        lines = [f"args = {spell(list(args), name)}", f"return args, {spell(kwargs, name)}"]
        about = "A call that a check has failed on." * case.is_failure
        script.blocks.append(
            writing.definition(name, ["device"] * (cases.library_of(op) == "torch"), lines, about)
        )
        return name

    def _devices(self, op: Op) -> list[str]:
        program = op._program()
        if cases.library_of(op) != "torch":
            return []
        triton = program.definition.hosting.target_of(program).triton
        if not {program.chosen, "backward"} & triton:
            return ["cpu"]
        return ["cpu"] * (op in self._module.fall_back) + ["cuda"]

    def add(self, op: Op, found: list[Case]) -> None:
        script, stem = self.script, writing.snake(op.name)
        function, devices = f"{self._home}.{self._module.names[op, '']}", self._devices(op)
        given = ["device"] * bool(devices)
        if not found:
            body = [f"assert callable({function})"]
            script.blocks.append(
                writing.definition(
                    f"test_{stem}_is_there", [], body, "It had no example to be tested on."
                )
            )
            return
        standard = self._standard(op, stem)
        refuses = any(each.is_failure and each.observed.refusal for each in found)
        marks, pytest = "", script.pytest() if devices or refuses else ""
        if devices:
            if "cuda" in devices:
                has_gpu = f"{script.module('torch')}.cuda.is_available()"
                skip = f'{pytest}.mark.skipif(not {has_gpu}, reason="needs a GPU")'
                script.helper(f'GPU = {pytest}.param(\n    "cuda",\n    marks={skip},\n)')
            listed = ", ".join("GPU" if each == "cuda" else text(each) for each in devices)
            marks = f'@{pytest}.mark.parametrize("device", [{listed}])\n'
        for case in found:
            make, observed = self._case(op, stem, case), case.observed
            results, options = (
                script.template(*cases.results_template(cases.library_of(op))),
                cases.options_of(op, observed),
            )
            made = Text(f"*{make}({', '.join(given)})")
            if observed.refusal and case.is_failure:  # It has been mended by declining such calls.
                body = [
                    f"args, kwargs = {made[1:]}",
                    f"with {pytest}.raises({observed.refusal}):",
                    f"    {function}(*args, **kwargs)",
                ]
                if "cpu" in devices and "cuda" in devices:
                    body.insert(
                        0, f'if device == "cpu":\n    {pytest}.skip("only the kernel declines it")'
                    )
            elif standard:
                partial = f"{script.module('functools')}.partial" if options else ""
                measure = (
                    writing.call(script, partial, [Text(results)], options) if options else results
                )
                case_of = f"lambda: {make}(device)" if devices else make
                body = [
                    writing.call(
                        script,
                        script.template(testing, "_compare"),
                        map(Text, [measure, function, standard, case_of]),
                    )
                ]
            else:
                body = [f"found = {writing.call(script, results, [Text(function), made], options)}"]
                if observed.results:
                    body.append(f"saved = {script.spell(observed.results[:2], f'{make}_result')}")
                body.append(
                    f"{script.template(testing, '_assert_close')}(found, saved)"
                    if observed.results
                    else "assert found"
                )
            script.blocks.append(marks + writing.definition(f"test_{make}", given, body))
            if observed.results and not case.is_failure:
                self.trials.append(
                    (
                        self._module.names[op, ""],
                        make,
                        results,
                        options,
                        "".join(devices[-1:]),
                        observed.results,
                    )
                )

    def text(self) -> str:
        about = f"Tests of {self._stem}.py, on its examples and on the calls that have failed."
        return f'"""{about}"""\n\n{self.script.text()}'
