"""The text of a standalone module."""

import ast
import importlib.metadata
import sys
from collections.abc import Callable
from types import ModuleType

from workbench.hosted.capturing import Capture
from workbench.live.op import Op
from workbench.runtime.fingerprints import Fingerprint
from workbench.saving.imports import home_of
from workbench.saving.standalone import writing
from workbench.saving.standalone.extensions import Extensions
from workbench.saving.standalone.hosted import HostedFunction
from workbench.saving.standalone.native import NumpyFunction
from workbench.saving.standalone.script import BareScript
from workbench.saving.values import Unwritable
from workbench.schema.dtypes import Array


class Module:
    def __init__(self, stem: str, large: Callable[[Array, str], str]) -> None:
        self.script = BareScript(large, self.function_of)
        self.extensions = Extensions(self.script, stem)
        #: By op and kernel, the name of its function. No kernel is the one that calls run.
        self.names: dict[tuple[Op, str], str] = {}
        #: The ops that also run on tensors that are not on a GPU, although they launch kernels.
        self.fall_back: set[Op] = set()
        #: For each captured op: the attribute to replace, its function, and the original.
        self._swaps: list[tuple[str, str, str]] = []

    def function_of(self, op: Op, kernel: str) -> str:
        program = op._program()
        kernel = "" if kernel == program.chosen else kernel
        if (op, kernel) in self.names:
            return self.names[op, kernel]
        definition, script, outer = program.definition, self.script, self.script.snapshot
        if definition.parts and not definition.hosting:
            raise Unwritable(f"{op.name} is written for another framework")
        if (kernel or program.chosen) not in program.backends:
            raise Unwritable(
                f"{op.name} has no kernel {kernel!r}" if kernel else f"{op.name} has no kernel"
            )
        if any(other.name == op.name and other is not op for other, _ in self.names):
            raise Unwritable(f"a second op named {op.name}")
        script.snapshot = (
            program.fingerprint if program.frozen else Fingerprint.of(definition)
        ).snapshot
        capture = next((k.giver for k in op._lineage.given if isinstance(k.giver, Capture)), None)
        place = self._place_of(capture) if capture and not script.written(definition.code) else ""
        wanted = f"{op.name}_on_{writing.snake(kernel)}" if kernel else op.name
        wanted += "_forward" * (
            bool(place) and wanted in script.variables
        )  # Its class is here too.
        name = self.names[op, kernel] = script.reserve(wanted, object() if kernel else op)
        if not kernel and name != op.name and not place and op.name.isidentifier():
            raise Unwritable(f"it uses something else that is named {op.name}")
        kind = HostedFunction if definition.hosting else NumpyFunction
        (function := kind(script, self.extensions, op, kernel or program.chosen)).write(name)
        self.fall_back |= {op} if function.falls_back and not kernel else set()
        script.fill_tables()
        if place:
            self._swaps.append(
                (place, self.function_of(op, ""), str(script.written(definition.code)))
            )
        script.snapshot = outer
        return name

    def _place_of(self, capture: Capture) -> str:
        """Return an expression for the captured function, and keep that under another name."""
        script, owner = self.script, capture.owner
        if not isinstance(owner, type | ModuleType):
            raise Unwritable(f"it has captured a method of one object, {capture}")
        if home := isinstance(owner, type) and home_of(owner):
            place = f"{script.module(home[0])}.{home[1]}.{capture.name}"
        else:
            place = f"{script.spell(owner, owner.__name__)}.{capture.name}"
        name = script.reserve(f"_original_{writing.snake(capture.op.name)}", object())
        script.know(capture.original, name)
        script.blocks.append(f"{name} = {place}")
        return place

    def text(self) -> str:
        script, ops = self.script, dict.fromkeys(op.name for op, _ in self.names)
        for name, index, about in (
            ("install", 1, "Put the kernels in place of the originals, for all callers."),
            ("uninstall", 2, "Put the originals back."),
        )[: 2 * bool(self._swaps)]:
            lines = (f"{each[0]} = {each[index]}" for each in self._swaps)
            script.blocks.append(
                writing.definition(script.reserve(name, object()), [], lines, about)
            )
        names = ", ".join(each.replace('"', "'").replace("\\", "/") for each in ops)
        return f'"""Ops: {names}."""\n\n{script.text()}'


def dependencies(text: str) -> list[str]:
    """Return the distributions that a module imports. Its extensions take NumPy's arrays."""
    nodes = [x for x in ast.walk(ast.parse(text)) if isinstance(x, ast.Import | ast.ImportFrom)]
    names = {(getattr(x, "module", None) or x.names[0].name).partition(".")[0] for x in nodes}
    known = importlib.metadata.packages_distributions()
    return sorted(
        {known[each][0] for each in {"numpy", *names} - sys.stdlib_module_names if each in known}
    )
