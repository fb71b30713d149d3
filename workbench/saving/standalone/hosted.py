"""Writing an op in PyTorch or JAX as a plain function of that library.

Its kernels and its backward are each made to take the op's arguments in order, after any module.
"""

import functools
import importlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

from workbench.code.snapshot import Snapshot
from workbench.hosted import layout as layouts, trees
from workbench.hosted.target import FIRST, Bound
from workbench.interpreter import detection
from workbench.kernels.cpp import CppKernel
from workbench.live.op import Op
from workbench.runtime import looking
from workbench.runtime.examples import REFERENCE
from workbench.saving.standalone import writing
from workbench.saving.standalone.extensions import Extensions
from workbench.saving.standalone.script import BareScript
from workbench.saving.standalone.writing import Text
from workbench.saving.values import Unwritable
from workbench.schema.open import OpenForm
from workbench.schema.rules import NEEDS_GRAD

_P = inspect.Parameter
_LEADING = ("grad", "out", NEEDS_GRAD)


class _Members(dict[str, Text]):
    """Without an example, a module may have a member of any name."""

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Text:
        return Text("self" if name == "self" else f"self.{name}")


class Arguments:
    """What a hosted op is called with, as far as its signature and its last example tell."""

    def __init__(self, op: Op) -> None:
        program = op._program()
        self.target = target = program.definition.hosting.target_of(program)
        parameters = target.signature.parameters
        self.is_starred = any(
            p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values()
        )
        self.has_module = target.is_method or bool(target.host.extras(target.code))
        self.names = ["self"] * self.has_module + list(parameters)
        #: The arguments with arrays, a module's members, and the names of its arrays.
        self.holding = [k for k, p in parameters.items() if p.default is p.empty]
        self.members: Mapping[str, Text] = _Members() if target.is_method else {}
        self.own: list[str] = []
        self.call: tuple[Any, layouts.Layout, list[Any]] | None = None
        if examples := op._lineage.examples:
            self.call = target, layout, _ = layouts.of_call(target, *examples[-1].arguments())
            self.holding = layout.holding
        if not target.is_method:
            self.members = {k: _Members()[k] for k in target.host.extras(target.code)}
            self.own = list(target.host.own_arrays(target.code))

    def for_function(self, kind: str, function: Any) -> tuple[list[Any], dict[str, Any]]:
        """Return what a kernel, a rule or a reference asks for."""
        signature = inspect.signature(function)
        given = {name: Text(name) for name in self.target.signature.parameters}
        if kind == "backward" and NEEDS_GRAD in signature.parameters:
            given = {NEEDS_GRAD: Text(NEEDS_GRAD)} | given
        asked, members = list(signature.parameters)[2 * (kind == "backward") :], self.members
        if isinstance(members, _Members):  # Arguments under other names come before members.
            others = [name for name in asked if name not in given and name != "self"]
            spare = sum(name not in asked for name in self.holding)
            members = {name: members[name] for name in ["self", *others[spare:]]}
        form = OpenForm(self.target.schema, kind, signature)
        return form.arguments(given, self.holding, members)[:2]


class HostedFunction:
    def __init__(self, script: BareScript, extensions: Extensions, op: Op, kernel: str) -> None:
        self._script, self._extensions, self._op, self._kernel = script, extensions, op, kernel
        self._definition, self._given = op._program().definition, Arguments(op)
        self._target, self._stem = self._given.target, writing.snake(op.name)
        self._library = self._target.host.name
        #: Once it is written, whether it has another way for tensors that are not on a GPU.
        self.falls_back = False

    def _helper(self, name: str) -> str:
        templates = importlib.import_module(f"{__package__}.templates.for_{self._library}")
        return self._script.template(templates, name)

    def _through(self, helper: str, *functions: str) -> str:
        if self._given.is_starred:
            raise Unwritable(
                f"{self._op.name} takes *args or **kwargs, and has an added kernel or backward"
            )
        return writing.call(
            self._script, self._helper(helper), map(Text, [*functions, *self._given.names])
        )

    def _adapter(self, name: str, lines: list[str], leading: tuple[str, ...] = ()) -> str:
        name = self._script.reserve(f"_{self._stem}_{name}", object())
        self._script.blocks.append(writing.definition(name, [*leading, *self._given.names], lines))
        return name

    def _in_order(self, name: str, call: str, leading: tuple[str, ...] = ()) -> str:
        """Return a function that makes that call, from the op's arguments in order."""
        function, _, given = call.partition("(")
        if given.replace(",", " ").replace(")", " ").split() == [*leading, *self._given.names]:
            return function
        return self._adapter(name, [f"return {call}"], leading)

    def _asking(self, kind: str, code: Any, name: str, *leading: str) -> str:
        function = self._script.function(code, f"{self._stem}_{writing.snake(name)}")
        if self._given.is_starred:
            return writing.call(self._script, function, writing.passed_on(self._target.signature))
        args, kwargs = self._given.for_function(kind, code)
        return writing.call(self._script, function, [*map(Text, leading), *args], kwargs)

    def _as_written(self, code: Any, name: str, *, takes_module: bool) -> str:
        is_class = isinstance(code, type)
        function = self._script.function(
            code, f"{code.__name__}Function" if is_class else f"{self._stem}_{name}"
        )
        given = writing.passed_on(self._target.signature)
        return writing.call(
            self._script, function + ".apply" * is_class, [Text("self")] * takes_module + given
        )

    @functools.cached_property
    def _first_call(self) -> str:
        name = "triton" if FIRST in self._target.triton else FIRST
        return self._as_written(self._definition.code, name, takes_module=self._target.is_method)

    @functools.cached_property
    def _first(self) -> str:
        return self._in_order("original", self._first_call)

    def _cpp_arguments(self, kernel: CppKernel, skipped: int) -> tuple[list[Text], list[Text]]:
        """Return its inputs, but for the first few, and its attributes."""
        given, parameters = self._given, self._target.signature.parameters
        if given.call and any(
            type(each) is trees.Branch for each in given.call[1].templates.values()
        ):
            raise Unwritable(f"the C++ of {self._op.name} takes nested arrays")
        if self._target.mutates:
            raise Unwritable(f"the C++ of {self._op.name} writes to its inputs")
        own = {
            trees.unused(name, ()): Text(re.sub(r"\.(\d+)", r"[\1]", f"self.{name}"))
            for name in given.own
        }

        def fill(names: list[str], spare: list[Text]) -> list[Text]:
            known = {**own, **{k: Text(k) for k in parameters}}
            spare = [each for each in spare if each not in (known.get(name) for name in names)]

            def is_member(name: str) -> bool:
                return name in given.members and not (spare and isinstance(given.members, _Members))

            return [
                known.get(n) or (given.members[n] if is_member(n) else spare.pop(0)) for n in names
            ]

        declared = kernel.parameters()
        inputs = fill(
            [p.name for p in declared if p.access == "In"][skipped:],
            [*map(Text, given.holding), *own.values()],
        )
        rest = [Text(name) for name in parameters if name not in inputs]
        return inputs, fill([p.name for p in declared if not p.access], rest)

    @functools.cached_property
    def _forward_call(self) -> str:
        script, kernel = self._script, self._definition.kernels[self._kernel]
        if isinstance(kernel, CppKernel):
            inputs, attributes = self._cpp_arguments(kernel, 0)
            like = f"like = {self._through('_result_like', self._first)}"
            given = Text(self._extensions.add(self._stem, kernel)), inputs, Text("like"), attributes
            function = self._adapter(
                "cpp", [like, f"return {writing.call(script, self._helper('_run_cpp'), given)}"]
            )
            return writing.call(script, function, map(Text, self._given.names))
        if not kernel.code:
            return self._first_call
        call = self._asking(f"kernel {self._kernel}", kernel.code, self._kernel)
        if kernel.arrays == self._library:
            return call
        if kernel.arrays != "numpy":
            raise Unwritable(
                f"{self._op.name} is in {self._library}, and its kernel in {kernel.arrays}"
            )
        args, kwargs = self._given.for_function(f"kernel {self._kernel}", kernel.code)
        function = script.function(kernel.code, "")
        if self._given.has_module:  # Its tensors have to be among what is converted.
            names = [f"arg{n}" for n in range(len(args) + len(kwargs))]
            inner = writing.call(
                script,
                function,
                map(Text, names[: len(args)]),
                dict(zip(kwargs, map(Text, names[len(args) :]), strict=True)),
            )
            adapter = f"lambda {', '.join(names)}: {inner}" if kwargs else function
            return writing.call(
                script, self._helper("_in_numpy"), [Text(adapter), None, *args, *kwargs.values()]
            )
        return self._through("_in_numpy", self._in_order("numpy", call), self._first)

    @functools.cached_property
    def _backward(self) -> str:
        code = self._definition.rules["backward"].value.code
        if not isinstance(code, CppKernel):
            return self._in_order(
                "gradients", self._asking("backward", code, "backward", *_LEADING[:2]), _LEADING
            )
        taken = sum(p.access == "In" for p in code.parameters())
        count = (taken - len(self._given.holding) - len(self._given.own)) // 2
        inputs, attributes = self._cpp_arguments(code, 2 * count)
        star, run = "*" * (count > 1), self._extensions.add(f"{self._stem}_backward", code)
        given = (
            Text(run),
            [Text(f"{star}grad"), Text(f"{star}out"), Text("*inputs")],
            Text("floats"),
            attributes,
        )
        lines = [
            f"inputs = [{', '.join(inputs)}]",
            'floats = [x for x in inputs if "float" in str(x.dtype)]',
            f"found = iter({writing.call(self._script, self._helper('_run_cpp'), given)})",
            "return "
            + (
                '[next(found) if "float" in str(x.dtype) else None for x in inputs]'
                if inputs[1:]
                else "next(found)"
            ),
        ]
        return self._adapter("backward", lines, _LEADING)

    def _is_forward_only(self) -> bool:
        """True if the library cannot differentiate all of the kernel."""
        kernel, launches = (
            self._definition.kernels[self._kernel],
            self._kernel in self._target.triton,
        )
        if kernel.launches or kernel.arrays != self._library:
            return True
        if not self._given.call:
            (snapshot := Snapshot()).add("", kernel.code)
            return launches and "apply" not in snapshot.names()
        target, layout, inputs = self._given.call
        with looking.leaving_no_trace():
            return not target.host.differentiates_all(
                Bound(target, layout).forward(self._kernel), inputs, launches
            )

    def _differentiable(self, call: str, name: str) -> str:
        return self._through("_with_backward", self._in_order(name, call), self._backward)

    def _fallback(self) -> str:
        """Return the call for tensors that are not on a GPU, if it needs one and has one."""
        triton, reference = (
            self._target.triton,
            self._op._catalog.notes(self._op._lineage).get(REFERENCE),
        )
        has_rule = "backward" in self._definition.rules
        if self._kernel not in triton and "backward" not in triton:
            return ""
        if FIRST not in triton:
            return (
                self._differentiable(self._first_call, "on_cpu")
                if has_rule and "backward" not in triton
                else self._first_call
            )
        if reference is None or detection.uses_triton(reference, Snapshot()):
            return ""
        return call_of_reference(self._script, self._given, reference, f"{self._stem}_reference")

    def write(self, name: str) -> None:
        script, code, target = self._script, self._definition.code, self._target
        has_rule = "backward" in self._definition.rules and self._library != "numpy"
        is_bare = self._kernel == FIRST and not (has_rule or self._fallback_is_needed())
        if is_bare and not isinstance(code, type) and not script.written(code):
            if script.statement_of(code):
                script.know(code, name)
                script.define(code, name, name=name)
            else:
                script.blocks.append(f"{name} = {script.spell(code, f'{self._stem}_code')}")
            return
        call, lines = self._forward_call, list[str]()
        if has_rule:
            call = self._differentiable(call, "forward")
        elif self._kernel != FIRST and target.host.differentiates and self._is_forward_only():
            call = self._through("_with_gradient_of", self._first, self._in_order("forward", call))
        if self._given.has_module and not target.is_method:
            lines.append(
                f"self = {script.function(getattr(code, '__self__', code), f'{self._stem}_layer')}"
            )
        if fallback := self._fallback():
            self.falls_back = True
            lines += [
                f"if not {self._is_on_gpu()}:",
                "    return " + fallback.replace("\n", "\n    "),
            ]
        names = ["self"] * target.is_method + writing.parameters(script, target.signature)
        about = code.__doc__ if inspect.isfunction(code) and script.statement_of(code) else None
        script.blocks.append(
            writing.definition(
                name, names, [*lines, f"return {call}"], about and inspect.cleandoc(about)
            )
        )
        script.blocks += [f"{name}.apply = {name}"] if isinstance(code, type) else []

    def _fallback_is_needed(self) -> bool:
        reference = self._op._catalog.notes(self._op._lineage).get(REFERENCE)
        return FIRST in self._target.triton and reference is not None

    def _is_on_gpu(self) -> str:
        given, parameters = self._given, self._target.signature.parameters
        flat = [
            k
            for k in given.holding
            if k in parameters
            and parameters[k].default is _P.empty
            and given.call
            and given.call[1].templates[k] is trees.Leaf
        ]
        if flat:
            return f"{flat[0]}.is_cuda"
        return f"any(x.is_cuda for x in {self._helper('_tensors_in')}([{', '.join(parameters)}]))"


def call_of_reference(script: BareScript, given: Arguments, reference: Any, name: str) -> str:
    """Return a call of the reference, inside a function that has the op's parameters."""
    target, reference = given.target, given.target.host.unwrap(reference)
    function = script.function(reference, name) + ".apply" * isinstance(reference, type)
    is_libraries = str(getattr(reference, "__module__", "")).partition(".")[0] == target.host.name
    is_original = target.is_method and inspect.unwrap(reference) is inspect.unwrap(target.code)
    if is_original or given.is_starred or not inspect.isfunction(reference) or is_libraries:
        return writing.call(
            script, function, [Text("self")] * is_original + writing.passed_on(target.signature)
        )
    return writing.call(script, function, *given.for_function("reference", reference))
