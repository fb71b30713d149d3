"""The script that `report.reproducer()` gives."""

import os
import re
import sys
import textwrap
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from workbench.calls.call import Call, Tensor, dense, storage_of
from workbench.calls.runner import Runner
from workbench.checks.findings import Scales
from workbench.code import origins
from workbench.interpreter import gpus
from workbench.kernels.cpp import CppKernel
from workbench.libraries.nesting import Joiner
from workbench.live.op import Op
from workbench.saving import values, wrapped
from workbench.saving.ops import OpScript
from workbench.saving.values import Unwritable, joined
from workbench.schema.dtypes import Array, is_inexact


class Origin(NamedTuple):
    """What `wb.check` was given."""

    target: Any
    reference: Any
    rtol: float | None
    atol: float | None
    gpu: gpus.Gpu
    is_simulated: bool


class Failed(NamedTuple):
    check: str
    message: str
    call: Call
    scales: Scales
    seed: int
    is_example: bool


class _Variable(str):
    """An expression that is written as it is."""


class _Script(OpScript):
    """A script that loads the user's files, and so sees them mended.

    Code from cells is written out.
    """

    def __init__(self, *, draws: bool) -> None:
        super().__init__(self._large, self._cpp_text)
        #: Whether other random numbers take the place of large inputs, and whether any has.
        self.draws, self.has_drawn = draws, False

    def _cpp_text(self, _: str, kernel: CppKernel) -> str:
        (_, main), *headers = kernel.cpp.files
        for name, header in headers:
            main = main.replace(f'#include "{name}"', header.replace("#pragma once", ""))
        return values.text(main)

    def _large(self, array: Array, hint: str) -> str:
        numpy = self.module("numpy")
        if (
            self.draws
            and is_inexact(array.dtype)
            and array.dtype.kind != "c"
            and np.isfinite(array).all()
        ):
            self.has_drawn = True
            self.helper(f"rng = {numpy}.random.default_rng(0)")
            low, high = (f"{float(each):.6g}" for each in (array.min(), array.max()))
            return f'rng.uniform({low}, {high}, {array.shape}).astype("{array.dtype}")'
        return values.packed(array, self.module)

    def op(self, value: Any) -> str | None:
        if not isinstance(value, Op) or self.written(value):
            return super().op(value)
        lineage, workbench = value._lineage, self.module("workbench")
        if lineage.from_file:
            path = values.text(next(iter(lineage.claims)).paths[0])  # type: ignore[attr-defined]
            found = f"{workbench}.load({path}).ops[{values.text(value.name)}]"
        elif home := self._importable(value._program().definition.code):
            self.blocks.append(home)
            found = f"{workbench}.registry[{values.text(value.name)}]"
        else:
            return self._unless_live(value)
        self.blocks.append(f"{(name := self.reserve(value.name, value))} = {found}")
        return name

    def _unless_live(self, op: Op) -> str:
        """Write the op under a condition, so that in its notebook the live one is checked."""
        start, registry = len(self.blocks), f"{self.module('workbench')}.registry"
        try:
            name = str(super().op(op))
        except Unwritable as error:
            name = self.written(op) or self.reserve(op.name, op)
            self.blocks[start:] = [
                f"raise SystemExit({values.text(f'Define the op first: {error}.')})"
            ]
        self.nest(start, f"if {values.text(op.name)} not in {registry}:")
        self.blocks.append(f"{name} = {registry}[{values.text(op.name)}]")
        return name

    def _importable(self, code: Any) -> str | None:
        """Return an expression that imports the user's module in which the code is at the top
        level.
        """
        inner = wrapped.layers(code)[-1]
        inner = inner if hasattr(inner, "__qualname__") else type(inner)
        module = sys.modules.get(inner.__module__)
        path = getattr(module, "__file__", None)
        if not path or "<" in inner.__qualname__ or not origins.is_users(vars(module)):
            return None
        if inner.__module__ == "__main__" or origins.source_loader(vars(module)):
            return None
        depth = inner.__module__.count(".") + 1 + (os.path.basename(path) == "__init__.py")
        folder = os.path.abspath(os.path.join(path, *[os.pardir] * depth))
        self.helper(f"{self.module('sys')}.path.insert(0, {values.text(folder)})")
        return f"{self.module('importlib')}.import_module({values.text(inner.__module__)})"

    def code(self, value: Any, hint: str) -> str | None:
        if type(value) is _Variable:
            return str(value)
        name = getattr(value, "__name__", "") if callable(value) else ""
        home = sys.modules.get(getattr(wrapped.layers(value)[-1], "__module__", None) or "")
        is_global = not isinstance(value, Op) and name and getattr(home, name, None) is value
        if is_global and (module := self._importable(value)):
            return f"{module}.{name}"
        return super().code(value, hint)

    def target(self, value: Any, hint: str) -> str:
        """Write the op or the reference.

        A function from a cell gives way to the one of that name, where there is one.
        """
        start, expression = len(self.blocks), self.spell(value, hint)
        if expression.isidentifier() and not isinstance(value, Op) and self.blocks[start:]:
            self.nest(start, f"if {values.text(expression)} not in globals():")
        return expression


def script(origin: Origin, runner: Runner, failed: Failed) -> str:
    tensors = failed.call.tensors.values()
    if any(each.values.size > values.MOST_INLINE and each.device != "meta" for each in tensors):
        short = _Script(draws=True)
        start, arguments = _write(short, origin, runner, failed)
        if short.has_drawn and _fails(short, start, arguments, origin):
            return _with_heading(short, runner.op.name, failed, origin)
    _write(exact := _Script(draws=False), origin, runner, failed)
    return _with_heading(exact, runner.op.name, failed, origin)


def _with_heading(written: _Script, op: str, failed: Failed, origin: Origin) -> str:
    words = f"{op} fails the {failed.check} check. {failed.message.splitlines()[0]}"
    lines = [f"# {line}" for line in textwrap.wrap(words, 86)]
    if origin.is_simulated:  # Before the imports, since libraries look for a GPU as they load.
        lines += ["import workbench", "", f'workbench.simulate_cuda("{origin.gpu.name}")', ""]
    return "\n".join([*lines, written.text()])


def _variables(written: _Script, call: Call, library: str) -> dict[str, _Variable]:
    """Write each tensor with its strides and offset, and return the variables by label."""

    def assign(hint: str, expression: str) -> _Variable:
        name = _Variable(written.reserve(re.sub(r"\W+", "_", hint).strip("_"), object()))
        written.blocks.append(f"{name} = {expression}")
        return name

    def spell(array: Array, label: str, tensor: Tensor) -> str:
        if library != "torch":
            return written.spell.numpy(array, label)
        if tensor.device == "meta":
            torch = written.module("torch")
            return f'{torch}.empty({array.shape}, dtype={torch}.{array.dtype}, device="meta")'
        return written.spell.torch(array, label, tensor.device or "cpu")

    found, storages = dict[str, _Variable](), dict[str, _Variable]()
    for label, tensor in ((k, t) for k, t in call.tensors.items() if not t.same):
        strides = tensor.strides or dense(tensor.shape)
        if tensor.storage:
            views = [each for each in call.tensors.values() if each.storage == tensor.storage]
            if tensor.storage not in storages:
                storages[tensor.storage] = assign(
                    "storage", spell(storage_of(views), label, tensor)
                )
            made = (
                f"{storages[tensor.storage]}.as_strided({tensor.shape}, {strides}, {tensor.offset})"
            )
        else:
            made = spell(tensor.array(), label, tensor)
            if not tensor.is_plain:
                strided = written.imported("workbench.checks.replay", "strided")
                made = joined(f"{strided}(", [made, str(strides), f"offset={tensor.offset}"])
        found[label] = assign(
            label, made + ".requires_grad_()" * (tensor.requires_grad and not tensor.is_own)
        )
    return {label: found[tensor.same or label] for label, tensor in call.tensors.items()}


def _write(
    written: _Script, origin: Origin, runner: Runner, failed: Failed
) -> tuple[int, list[str]]:
    """Return the index of the first block that is about the call, and the call's arguments."""
    draws, written.draws, call = written.draws, False, failed.call
    head, options = [written.target(origin.target, "target")], dict[str, Any]()
    if origin.reference is not None:
        options["reference"] = _Variable(written.target(origin.reference, "reference"))
    start, written.draws = len(written.blocks), draws
    hosting = runner.program.definition.hosting
    is_method = hosting and hosting.target.is_method
    # A layer that is an argument is written whole, with its own arrays.
    loose = {k: t for k, t in call.tensors.items() if not (t.is_own and is_method)}
    variables = _variables(written, replace(call, tensors=loose), runner.library)
    written.draws, joiner = False, Joiner(variables)
    args, attrs = runner.spread(call, {k: joiner.join(v) for k, v in call.arguments.items()})
    attrs |= {"self": runner.arguments(call)[1]["self"]} if is_method else {}
    options |= {
        "parameters": {k: variables[k] for k, t in loose.items() if t.is_own},
        "library": runner.library * (runner.library == "jax"),
        "upstream": list(call.upstream),
        "autocast": call.autocast,
        "configuration": call.configuration,
        "gpu": "" if origin.gpu == gpus.DEFAULT else origin.gpu.name,
        "seed": failed.seed,
        "is_example": failed.is_example,
    }
    options = {name: value for name, value in options.items() if value}
    options |= {k: v for k, v in (("rtol", origin.rtol), ("atol", origin.atol)) if v is not None}
    options["magnitudes"] = tuple(float(f"{each:.3g}") for each in failed.scales[:5])
    head += [written.spell(each, "argument") for each in (failed.check, args, attrs)]
    head += [f"{name}={written.spell(value, name)}" for name, value in options.items()]
    written.blocks.append(
        joined(f"{written.imported('workbench.checks.replay', 'reproduce')}(", head)
    )
    return start, head


def _fails(written: _Script, start: int, arguments: list[str], origin: Origin) -> bool:
    """True if the call alone fails here, on the live op."""
    scope = dict(written.variables) | {"_target": origin.target, "_reference": origin.reference}
    rest = ", ".join(each for each in arguments[1:] if not each.startswith("reference="))
    try:
        exec("\n".join(written.blocks[start:-1]), scope)
        eval(f"reproduce(_target, {rest}, reference=_reference)", scope)
    except Exception as error:
        return isinstance(error, AssertionError)
    return False
