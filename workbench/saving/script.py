"""A module that is being written, with each helper and constant before its first user."""

import __future__

import ast
import builtins
import contextlib
import inspect
import linecache
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from workbench.code import origins, wrappers
from workbench.code.snapshot import MISSING, Snapshot, contents
from workbench.hosted.trees import unused
from workbench.saving import purity, statements, wrapped
from workbench.saving.imports import ALIASES, Imports, home_of
from workbench.saving.statements import Statement
from workbench.saving.values import Speller, Unwritable
from workbench.schema.dtypes import Array

Scope = Mapping[str, Any]
_NOTHING: Scope = MappingProxyType({})
#: Decorators that attach a function to something. They are written anew.
_ATTACHING = {"op", "from_torch", "from_jax", "infer", "backward", "kernel", "reference"}
_ATTACHING |= {"on_reset", "defjvp", "register_fake", "register_autograd"}


class Script:
    def __init__(self, large: Callable[[Array, str], str]) -> None:
        self.large, self.spell = large, Speller(self)
        #: Functions have the bindings that they have here, and otherwise the live ones.
        self.snapshot = Snapshot()
        self.blocks: list[str] = []
        self._imports = Imports()
        self.variables: dict[str, Any] = {}
        #: By id, an expression for each object that has been written, and the object.
        self._written: dict[int, tuple[str, Any]] = {}
        self._unfinished: set[str] = set()
        #: The names and values of the containers that were written empty.
        self._tables: list[tuple[str, Any]] = []
        self._depth = 0

    def text(self) -> str:
        parts, was_simple = [str(self._imports)], True
        for block in self.blocks:
            is_simple = not isinstance(ast.parse(block).body[0], ast.FunctionDef | ast.ClassDef)
            near = is_simple and was_simple
            apart = len(parts) == 1 or "\n" in block + parts[-1].strip()
            parts.append("\n" * (1 + apart if near else 3) + block)
            was_simple = is_simple
        return "".join(parts).strip() + "\n"

    def nest(self, start: int, condition: str) -> None:
        """Put the blocks from that one on under an `if`."""
        body = statements.shifted("\n\n".join(self.blocks[start:]), 4)
        self.blocks[start:] = [f"{condition}\n{body}"]

    def reserve(self, wanted: str, value: Any) -> str:
        """A name like that one, which from now on stands for the value."""
        name = stem = unused(wanted, ())
        for number in range(2, len(self.variables) + 3):
            if name not in self.variables and (name == wanted or name not in vars(builtins)):
                break
            name = f"{stem}_{number}"
        self.variables[name] = value
        self._written.setdefault(id(value), (name, value))
        return name

    def written(self, value: Any) -> str | None:
        return self._written.get(id(value), (None,))[0]

    def helper(self, text: str) -> None:
        self.blocks += [text] if text not in self.blocks else []

    def module(self, name: str) -> str:
        module = __import__(name, fromlist=["_"])
        return self.written(module) or self.name(module, ALIASES.get(name, name.split(".")[-1]))

    def op(self, value: Any) -> str | None:
        """An expression for an op or the like."""
        return None

    def code(self, value: Any, hint: str) -> str | None:
        if known := self.op(value) or self.written(value):
            return known
        if isinstance(value, ModuleType):
            if origins.is_users(vars(value)):
                raise Unwritable(f"your module {value.__name__}, as a whole")
            return self.module(value.__name__)
        if callable(value) and (home := home_of(value)):
            return home[1] if home[0] == "builtins" else self.imported(*home)
        return self.define(value, hint) or wrapped.making(value, self.spell, self.module, hint)

    def imported(self, home: str, name: str) -> str:
        first, dot, rest = name.partition(".")
        if "." not in home or self.written(sys.modules.get(home, MISSING)) or home in ALIASES:
            return f"{self.module(home)}.{name}"
        alias = self.reserve(first, getattr(__import__(home, fromlist=[first]), first))
        self._imports.add(home, alias, first)
        return alias + dot + rest

    def name(
        self, value: Any, wanted: str, scope: Scope = _NOTHING, texts: tuple[str, ...] = ()
    ) -> str:
        """A variable with the value, which is the wanted one unless that is taken."""
        if self.variables.get(wanted, MISSING) is value:
            return wanted
        if isinstance(value, ModuleType) and not origins.is_users(vars(value)):
            self._imports.add(value.__name__, name := self.reserve(wanted, value))
            return name
        if made := self.op(value) or (None if self.written(value) else self.define(value, wanted)):
            return self._assign(wanted, value, made)
        if type(value) in (dict, list) and not self.written(value) and self._has_decorated(value):
            self._tables.append((name := self._assign(wanted, value, repr(type(value)())), value))
            return name
        as_bound = self._as_bound(value, wanted, scope, texts)
        return as_bound or self._assign(wanted, value, self.spell(value, wanted))

    def _has_decorated(self, table: Any) -> bool:
        """True if one of the user's own decorators may have put something in it."""
        items = table.values() if isinstance(table, dict) else table
        for found in map(self.statement_of, filter(callable, items)):
            for decorator in found[0].decorators if found else ():
                root = statements.root_of(getattr(decorator, "func", decorator))
                maker = self._scope(found[1]).get(getattr(root, "id", "")) if found else None
                if inspect.isfunction(maker) and origins.is_users(maker.__globals__):
                    return True
        return False

    def fill_tables(self) -> None:
        """Write what is in those containers, once no decorator is left unwritten."""
        while self._tables and not self._depth:
            name, table = self._tables.pop(0)
            items = self.spell(table.copy(), name)
            self.blocks.append(
                f"{name}.update({items})" if type(table) is dict else f"{name}[:] = {items}"
            )

    def _assign(self, wanted: str, value: Any, expression: str) -> str:
        if self.variables.get(wanted, MISSING) is value:
            return wanted
        if wanted in self.variables and expression.isidentifier():
            return expression
        self.blocks.append(f"{(name := self._variable(wanted, value))} = {expression}")
        return name

    def _variable(self, wanted: str, value: Any) -> str:
        name = self.reserve(wanted, value)
        if isinstance(value, int | float | str | bytes | tuple | None):
            self._written.pop(id(value))  # An equal literal elsewhere is not a use of it.
        return name

    def _as_bound(
        self, value: Any, wanted: str, scope: Scope, texts: tuple[str, ...]
    ) -> str | None:
        """By the user's own statement, if that still gives the value."""
        for statement in statements.binding(wanted, texts):
            node = statement.node
            if isinstance(node, ast.ImportFrom):
                taken = next(a.name for a in node.names if (a.asname or a.name) == wanted)
                home = sys.modules.get(node.module or "") if not node.level else None
                if (
                    home
                    and getattr(home, taken, None) is value
                    and not origins.is_users(vars(home))
                ):
                    self._imports.add(home.__name__, name := self._variable(wanted, value), taken)
                    return name
            elif not isinstance(node, ast.Import):
                uses = {statements.root_of(use).id for use in statements.free_names(node.value)}
                unfinished = {wanted, *self._unfinished}
                if not uses & unfinished and purity.gives(node.value, scope, value):
                    self._unfinished.add(wanted)
                    parts = [node.value, *filter(None, [getattr(node, "annotation", None)])]
                    edits = self._edits(parts, scope, texts)
                    self._unfinished.discard(wanted)
                    name = self._variable(wanted, value)
                    target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                    self.blocks.append(statement.text(edits | {target: name}))
                    return name
        return None

    # Functions and classes

    def statement_of(self, value: Any) -> tuple[Statement, Any] | None:
        """The statement that made it, and the bare function or class there."""
        if isinstance(value, type):
            return self._class_statement(value) if origins.is_users_class(value) else None
        *outer, inner = wrapped.layers(value)
        if not (isinstance(inner, FunctionType) and origins.is_users(inner.__globals__)):
            return None
        state = self.snapshot.functions.get(id(inner))
        code = state.code if state else inner.__code__
        lines = self.snapshot.texts.get(id(code), ("", []))[1]
        lines = lines or linecache.getlines(code.co_filename, inner.__globals__)
        source = "".join(lines) or statements.magic_with(code)
        if (statement := statements.of_function(code, source)) is None:
            raise Unwritable(f"the function {inner.__name__}, whose source text is not known")
        bound = inner.__globals__.get(code.co_name)
        decorated = len(self._attaching(statement, inner.__globals__)) < len(statement.decorators)
        made_later = not decorated or any(bound is each for each in (*outer[1:], inner))
        return None if outer and made_later else (statement, inner)

    def is_decorated(self, cls: type) -> bool:
        """True if a decorator of the class's own statement made an op of it."""
        found = self.statement_of(cls)
        return bool(found and self._attaching(found[0], self._scope(cls)))

    def _class_statement(self, cls: type) -> tuple[Statement, Any] | None:
        methods = (each for each in _functions_in(cls) if each.__code__.co_filename != "<string>")
        first = next(filter(None, map(self.statement_of, methods)), None)
        if statement := statements.of_class(cls, first and first[0]):
            return statement, cls
        if not hasattr(cls, "_fields"):
            raise Unwritable(f"the class {cls.__name__}, whose source text is not known")
        return None

    def _attaching(self, statement: Statement, scope: Scope) -> list[ast.expr]:
        def attaches(decorator: Any) -> bool:
            function = decorator.func if isinstance(decorator, ast.Call) else decorator
            if isinstance(function, ast.Name):
                return str(getattr(scope.get(function.id), "__module__", "")).startswith(
                    "workbench"
                )
            return getattr(function, "attr", "") in _ATTACHING

        return list(filter(attaches, statement.decorators))

    def _scope(self, code: Any) -> Scope:
        functions = _functions_in(code) if isinstance(code, type) else [code]
        values: dict[str, Any] = {}
        for function in functions:
            state = self.snapshot.functions.get(id(function))
            cells = state.cells if state else map(contents, function.__closure__ or ())
            values |= state.globals if state else {}
            values |= zip(function.__code__.co_freevars, cells, strict=False)
        home = getattr(sys.modules.get(code.__module__), "__dict__", {})
        bound = {name: value for name, value in values.items() if value is not MISSING}
        return ChainMap(bound, *(each.__globals__ for each in functions), home)

    def define(self, value: Any, hint: str, above: str = "", name: str | None = None) -> str | None:
        """Write its statement, with a decorator `above` and under that `name`, and return the name.

        A lambda with no `hint` gives an expression. None means that no statement made the value.
        """
        if (found := self.statement_of(value)) is None:
            return None
        (statement, bare), scope = found, self._scope(found[1])
        node, without = statement.node, self._attaching(statement, scope)
        if value is bare and not isinstance(bare, type) and scope.get(bare.__name__) is not bare:
            without = statement.decorators
        own = getattr(node, "name", hint)
        name = name or (
            own
            if own in ("", "_") and not hint
            else self.reserve(hint if own == "_" else own, value)
        )
        texts = statement.source, *statements.sources(scope)
        with self._blaming(bare.__name__):
            edits = self._defaults(node, bare, scope)
            parts = [node, *(d for d in statement.decorators if d not in without)]
            edits |= self._edits(parts, scope, texts, {*without, *edits})
            functions = _functions_in(bare) if isinstance(bare, type) else [bare]
            if any(f.__code__.co_flags & __future__.annotations.compiler_flag for f in functions):
                self._imports.add("__future__", "annotations", "annotations")
            if isinstance(node, ast.Lambda):
                whole = statement.segment(node, edits)
                if not name:
                    return whole if "\n" not in whole else f"({whole})"
                body = statement.segment(node.body, edits)
                parameters = whole[len("lambda") : -len(body)].strip("( \n").removesuffix(":")
                body = f"({body})" if "\n" in body else body
                text = f"{above}\ndef {name}({parameters}):\n    return {body}".lstrip()
            else:
                text = _renamed(statement.text(edits, without, above), own, name)
            self.blocks.append(text)
            self.blocks += wrapped.attached(value, name, self.snapshot, self.spell)
            inner = f"{name}.__wrapped__" if above and isinstance(bare, type) else name
            self.blocks += self._assigned_later(node, bare, inner, scope)
            self.blocks += self._methods_put_in(bare, inner) if isinstance(bare, type) else []
        return name

    @contextlib.contextmanager
    def _blaming(self, user: str) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        except Unwritable as error:
            if len(error.args) == 2:
                raise Unwritable(
                    f"{user} uses {error.args[1]!r}, which is {error.args[0]}"
                ) from None
            raise
        finally:
            self._depth -= 1

    def _defaults(self, node: Any, bare: Any, scope: Scope) -> dict[Any, str]:
        """For those whose expressions would now give something else."""
        if isinstance(bare, type):
            return {}
        arguments, named = node.args, bare.__kwdefaults__ or {}
        pairs = [*zip(arguments.defaults, bare.__defaults__ or (), strict=False)]
        keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        pairs += [(each, named[a.arg]) for a, each in keywords if a.arg in named and each]
        return {e: self.spell(v, "default") for e, v in pairs if not purity.gives(e, scope, v)}

    def _assigned_later(self, node: Any, bare: Any, name: str, scope: Scope) -> list[str]:
        """The attributes that a function or class was given outside its statement."""
        if getattr(node, "decorator_list", None) and not isinstance(bare, type):
            return []
        written: dict[str, Any] = {
            target.id: getattr(each, "value", None)
            for each in (node.body if isinstance(node, ast.ClassDef) else ())
            for target in getattr(each, "targets", [getattr(each, "target", None)])
            if isinstance(target, ast.Name)
        }
        return [
            f"{name}.{key} = {self.spell(value, key)}"
            for key, value in vars(bare).items()
            if not (key.startswith("_") or callable(value) or hasattr(type(value), "__get__"))
            if not (isinstance(bare, type) and isinstance(value, bare))
            if not (written.get(key) and purity.gives(written[key], scope, value))
        ]

    def _methods_put_in(self, cls: type, name: str) -> list[str]:
        """Return the statements for the user's functions that were made outside the class."""
        lines = []
        for key, member in vars(cls).items():
            is_wrapped = isinstance(member, staticmethod | classmethod)
            function = member.__func__ if is_wrapped else member
            if not (inspect.isfunction(function) and function in _functions_in(cls)):
                continue
            is_inside = f"{cls.__name__}." in function.__code__.co_qualname
            if not is_inside and function.__code__.co_filename != "<string>":
                made = self.spell(function, function.__name__.strip("<>"))
                made = f"{type(member).__name__}({made})" if is_wrapped else made
                lines.append(f"{name}.{key} = {made}")
        return lines

    def _edits(
        self, nodes: list[Any], scope: Scope, texts: tuple[str, ...], skipped: Any = ()
    ) -> dict[Any, str]:
        """Write all that the nodes use, and give other texts for the names that had to change."""
        edits: dict[Any, str] = {}
        inside = {id(each) for node in skipped for each in ast.walk(node)}
        for node in (each for top in nodes for each in ast.walk(top)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                _require_installed(node)
        for use in (u for n in nodes for u in statements.free_names(n) if id(u) not in inside):
            chain = [use]
            while isinstance(chain[0], ast.Attribute):
                chain.insert(0, chain[0].value)
            node, wanted = chain.pop(0), statements.root_of(use).id
            if wanted not in scope or wanted == "__class__":
                continue
            value, home, where = scope[wanted], scope, texts
            while chain and isinstance(value, ModuleType) and origins.is_users(vars(value)):
                node = chain.pop(0)
                taken = self.snapshot.modules.get(id(value), (None, {}))[1]
                home, wanted = ChainMap(taken, vars(value)), node.attr
                value, where = home[wanted], tuple(statements.sources(home))
            try:
                name = self.name(value, wanted, home, where)
            except Unwritable as error:
                has_user = " uses " in error.args[0]
                raise error if has_user else Unwritable(error.args[0], wanted) from None
            edits |= {node: name} if name != ast.unparse(node) else {}
            if chain and isinstance(value, ModuleType) and name == value.__name__:
                dotted = ".".join([name, *(each.attr for each in chain)])
                for statement in statements.binding(name, texts):
                    for alias in getattr(statement.node, "names", ()):
                        if dotted.startswith(f"{alias.name}.") and not alias.asname:
                            self._imports.add(alias.name, name)
        return edits


def _require_installed(node: ast.Import | ast.ImportFrom) -> None:
    names = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module]
    for name in names:
        module = sys.modules.get(name or "")
        if getattr(node, "level", 0) or (module and origins.is_users(vars(module))):
            raise Unwritable("your own module, imported inside the function", name or ".")


def _functions_in(cls: type) -> list[Any]:
    members = (getattr(m, "__func__", getattr(m, "fget", m)) for m in vars(cls).values())
    inner = (wrapped.layers(each)[-1] for each in members if not wrappers.parts_of(each))
    return [f for f in inner if inspect.isfunction(f) and origins.is_users(f.__globals__)]


def _renamed(text: str, old: str, new: str) -> str:
    node, lines = ast.parse(text).body[0], text.split("\n")
    keyword, _, rest = lines[node.lineno - 1].partition(" ")
    lines[node.lineno - 1] = f"{keyword} {rest.replace(old, new, 1)}"
    return "\n".join(lines)
