"""Writing ops as the statements that a user would define them with."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from workbench.code.wrappers import parts_of
from workbench.hosted.capturing import Capture
from workbench.kernels.cpp import CppKernel
from workbench.live.op import OnBackend, Op
from workbench.runtime.choice import choose
from workbench.runtime.definition import Definition
from workbench.runtime.examples import INPUTS, REFERENCE
from workbench.runtime.fingerprints import Fingerprint
from workbench.saving.script import Script
from workbench.saving.values import Unwritable, joined, text
from workbench.saving.wrapped import layers
from workbench.schema.dtypes import Array


class OpScript(Script):
    def __init__(
        self,
        large: Callable[[Array, str], str],
        cpp: Callable[[str, CppKernel], str],
        examples: Callable[[Op], str] | None = None,
    ) -> None:
        """Each gives an expression: for a large array, a C++ source, and a file of examples."""
        super().__init__(large)
        self._cpp, self._examples = cpp, examples
        self.ops: list[Op] = []

    def op(self, value: Any) -> str | None:
        if isinstance(value, OnBackend):
            return f"{self.op(value._op)}.on({text(str(value._backend))})"
        if not isinstance(value, Op):
            return None
        if value not in self.ops:
            if any(other.name == value.name for other in self.ops):
                raise Unwritable(f"a second op named {value.name}")
            self.ops.append(value)
            program, outer = value._program(), self.snapshot
            latest = program.fingerprint if program.frozen else Fingerprint.of(program.definition)
            self.snapshot = latest.snapshot
            self._write(value, program.definition, program.chosen)
            self.fill_tables()
            self.snapshot = outer
        return self.written(value)

    def _write(self, op: Op, definition: Definition, chosen: str) -> None:
        name = self._define(op, definition)
        for other in op._lineage.originals():  # It may look one up by name.
            self.op(other.handle)
        for kind, rule in definition.rules.items():
            if isinstance(rule.value.code, CppKernel):
                self._attach_cpp(name, f"{op.name}_{kind}", rule.value.code, backward=True)
            else:
                self._attach(f"{name}.{kind}", rule.value.code)
        hosting, bare = definition.hosting, replace(definition, attached={})
        for each in definition.attached.values():
            kernel = each.value
            if isinstance(kernel, CppKernel):
                self._attach_cpp(name, op.name, kernel)
            elif getattr(kernel, "name", None) in definition.added and kernel.code:
                usual = kernel.arrays == (hosting.host.name if hosting else "numpy")
                arrays = {} if usual else {"arrays": kernel.arrays}
                adding = self.spell.call(f"{name}.kernel", "", kernel.name, **arrays)
                self._attach(adding, kernel.code)
            if kernel.code:
                bare = bare.attach(kernel, own=True)
        if chosen and choose(bare)[0] != chosen:
            self.blocks.append(f"{name}.use({text(chosen)})")
        notes = op._catalog.notes(op._lineage)
        if hosting and notes.get(REFERENCE) is definition.code:  # Capturing has seen to it.
            del notes[REFERENCE]
        for note, method in ((REFERENCE, "reference"), (INPUTS, "inputs")):
            if note in notes:
                self._attach(f"{name}.{method}", notes.pop(note))
        self.blocks += [self.spell.call(f"{name}.waive", "", *note) for note in notes.items()]
        if self._examples and op._lineage.examples:
            self.blocks.append(joined(f"{name}.load_examples(", [self._examples(op)]))

    def _define(self, op: Op, definition: Definition) -> str:
        code, hosting = definition.code, definition.hosting
        if definition.parts and not hosting:
            raise Unwritable(f"{op.name} is written for another framework, and keeps its own file")
        if capture := next(
            (k.giver for k in op._lineage.given if isinstance(k.giver, Capture)), None
        ):
            place = [capture.owner, *([capture.name] if not capture.is_method else [])]
            call = self.spell.call(f"{self.module('workbench')}.capture", op.name, *place)
            is_free = op.name not in self.variables and not capture.is_method
            self.blocks.append(
                f"{(name := self.reserve(op.name + '_op' * (not is_free), op))} = {call}"
            )
            return name
        outputs, mutates = (None, hosting.target.mutates) if hosting else definition.options
        # Some are used by their own names, which the op must not take.
        is_bare_class = hosting and isinstance(code, type) and not self.is_decorated(code)
        is_named = is_bare_class or any(map(parts_of, layers(code)))
        wanted = op.name + ("_op" if is_named or not self.statement_of(code) else "")
        name, library = self.reserve(wanted, op), hosting.host.name if hosting else "numpy"
        options = {"name": op.name if name != op.name else None, "outputs": outputs}
        options = {
            k: v for k, v in (options | {"mutates": mutates or None}).items() if v is not None
        }
        maker = f"{self.module('workbench')}.{'op' if library == 'numpy' else f'from_{library}'}"
        is_decorated = not is_named and not self.written(code)
        if is_decorated and (found := self.statement_of(code)):
            own = getattr(found[0].node, "name", name)
            if own == op.name or own == name:
                above = self.spell.call(maker, "", **options) if options else maker
                self._written[id(code)] = f"{name}.__wrapped__", code
                self.define(code, name, f"@{above}", name)
                return name
        options = {"name": op.name} | options
        self.blocks.append(f"{name} = {self.spell.call(maker, f'{name}_code', code, **options)}")
        return name

    def _attach_cpp(self, op: str, label: str, kernel: CppKernel, **options: Any) -> None:
        options |= {"flags": list(kernel.cpp.flags)} if kernel.cpp.flags else {}
        named = (f"{key}={self.spell(value, key)}" for key, value in options.items())
        self.blocks.append(joined(f"{op}.cpp(", [self._cpp(label, kernel), *named]))

    def _attach(self, method: str, function: Any) -> None:
        found = None if self.written(function) else self.statement_of(function)
        if found and hasattr(found[0].node, "name"):
            self.define(function, "", f"@{method}")
        else:
            self.blocks.append(joined(f"{method}(", [self.spell(function, "")]))
