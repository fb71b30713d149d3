"""All the files of a standalone module."""

from pathlib import Path

from workbench.live.op import Op
from workbench.saving import values
from workbench.saving.bundles import Bundle, blaming, with_footer
from workbench.saving.standalone import cases, verifying
from workbench.saving.standalone.module import Module, dependencies
from workbench.saving.standalone.tests import Tests
from workbench.schema.dtypes import Array


class Standalone(Bundle):
    def of(self, ops: list[Op]) -> dict[str, bytes]:
        # pip would install no file beside a module, so one that has to be built holds its arrays.
        self._is_built = any(op._program().definition.native for op in ops)
        self._module = module = Module(self.stem, self._constant)
        found = {op: cases.cases_of(op) for op in dict.fromkeys(ops)}
        for op in found:
            with blaming(op, "stand alone"):
                module.function_of(op, "")
        self._tests = tests = Tests(module, self.stem, self._test_data)
        for op, each in found.items():
            with blaming(op, "be tested alone"):
                tests.add(op, each)
        text, test = module.text(), f"test_{self.name}"
        files = self.files | module.extensions.project(
            dependencies(text) if module.extensions.files else []
        )
        return with_footer(files | {test: tests.text().encode(), self.name: text.encode()}, test)

    def _constant(self, array: Array, hint: str) -> str:
        script = self._module.script
        return (
            values.packed(array, script.module)
            if self._is_built
            else self.array(script, array, hint)
        )

    def _test_data(self, array: Array, hint: str) -> str:
        return self.array(self._tests.script, array, hint, "test_data")

    def verify(self, module: Path) -> None:
        self._module.extensions.build(module.parent)
        verifying.verify(module, self._tests.trials)
