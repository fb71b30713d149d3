"""A module that is being written, in which nothing may come from the workbench."""

import ast
import inspect
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from workbench.live.op import OnBackend, Op
from workbench.saving import statements
from workbench.saving.script import Scope, Script
from workbench.saving.standalone.templates import for_numpy
from workbench.saving.values import Unwritable
from workbench.schema.dtypes import Array
from workbench.schema.spec import Spec


def _is_ours(value: Any) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(home).partition(".")[0] == "workbench"


class BareScript(Script):
    def __init__(self, large: Callable[[Array, str], str], op: Callable[[Op, str], str]) -> None:
        """`op` gives the name of the function for an op, on a kernel or else as calls run it."""
        super().__init__(large)
        self._op, self._aliases = op, dict[str, str]()

    def op(self, value: Any) -> str | None:
        if isinstance(value, OnBackend):
            return self._op(value._op, str(value._backend))
        if value is Spec:
            return self.template(for_numpy, "Spec")
        return self._op(value, "") if isinstance(value, Op) else None

    def code(self, value: Any, hint: str) -> str | None:
        if _is_ours(value) and not (
            isinstance(value, Op | OnBackend) or value is Spec or self.written(value)
        ):
            raise Unwritable(f"the workbench's {getattr(value, '__name__', type(value).__name__)}")
        return super().code(value, hint)

    def know(self, value: Any, expression: str) -> None:
        self._written[id(value)] = expression, value

    def import_module(self, name: str) -> str:
        """Import one that need not exist yet."""
        if name not in self._aliases:
            self._aliases[name] = alias = self.reserve(name, object())
            self._imports.add_own(name, alias)
        return self._aliases[name]

    def pytest(self) -> str:
        self._imports.add_plain("pytest")
        return "pytest"

    def function(self, code: Any, name: str) -> str:
        """Write a kernel or a rule. It keeps its own name, unless that is taken or says nothing."""
        if known := self.written(code):
            return known
        found = self.statement_of(code)
        own = getattr(found[0].node, "name", "_") if found else ""
        if own and (own == "_" or own in self.variables):
            return str(self.define(code, name, name=self.reserve(name, code)))
        spelled = self.spell(code, name)
        is_name = all(map(str.isidentifier, spelled.split(".")))
        return spelled if is_name else self._assign(name, code, spelled)

    def template(self, module: ModuleType, name: str) -> str:
        """Copy something from one of the templates, after all that it uses."""
        value = getattr(module, name)
        if known := self.written(value):
            return known
        own = self.reserve(name, value)
        is_code = inspect.isfunction(value) or inspect.isclass(value)
        module = inspect.getmodule(value) or module if is_code else module
        text = inspect.getsource(value).strip() if is_code else f"{name} = {value!r}"
        used = (
            statements.root_of(each).id for each in statements.free_names(ast.parse(text).body[0])
        )
        names = {name: own}
        for each in dict.fromkeys(each for each in used if each in vars(module) and each != name):
            is_module = isinstance(other := getattr(module, each), ModuleType)
            names[each] = self.written(other) or (
                self.name(other, each) if is_module else self.template(module, each)
            )
        pattern = rf"(?<![\w.])({'|'.join(names)})\b"
        self.blocks.append(re.sub(pattern, lambda match: names[match[0]], text))
        return own

    def _edits(
        self, nodes: list[Any], scope: Scope, texts: tuple[str, ...], skipped: Any = ()
    ) -> dict[Any, str]:
        """Replace what the nodes take from the workbench or from an op, or refuse it."""
        edits: dict[Any, str] = {}
        inside = {id(each) for node in skipped for each in ast.walk(node)}
        every = [each for top in nodes for each in ast.walk(top) if id(each) not in inside]
        calls = {each.func: each for each in every if isinstance(each, ast.Call)}
        for use in (u for top in nodes for u in statements.free_names(top) if id(u) not in inside):
            node, value = use, scope.get(statements.root_of(use).id)
            while isinstance(getattr(node, "value", None), ast.Attribute):
                node = node.value
            member = getattr(node, "attr", "")
            if isinstance(value, Op) and member == "on":
                call = calls.get(node)
                if not (call and call.args and isinstance(call.args[0], ast.Constant)):
                    raise Unwritable("a choice of kernel at run time", ast.unparse(node))
                edits[call] = self._op(value, str(call.args[0].value))
            elif isinstance(value, Op) and member == "__wrapped__":
                edits[node] = self._op(value, value.backends[0])
            elif isinstance(value, ModuleType) and _is_ours(value) and member == "Spec":
                edits[node] = self.template(for_numpy, "Spec")
            elif isinstance(value, Op) and member not in (
                "",
                "apply",
                "vjp" * (not value._program().definition.hosting),
            ):
                raise Unwritable("a member of a live op", ast.unparse(node))
            elif isinstance(value, ModuleType) and _is_ours(value):
                raise Unwritable("part of the workbench", ast.unparse(node))
        for each in (x for x in every if isinstance(x, ast.Import | ast.ImportFrom)):
            if re.match(r"(from|import) workbench\b", ast.unparse(each)):
                raise Unwritable("part of the workbench", ast.unparse(each))
        return edits | super()._edits(nodes, scope, texts, {*skipped, *edits})

    def _as_bound(self, value: Any, *rest: Any) -> str | None:
        return None if _is_ours(value) else super()._as_bound(value, *rest)
