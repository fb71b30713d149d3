"""Finding the user's own text for a function, a class or a variable, and the names in it."""

import ast
import contextlib
import functools
import linecache
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from workbench.code.bytecode import nested_code, usage_of
from workbench.code.listing import is_cell

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Statement(NamedTuple):
    """It may be a lambda, too."""

    source: str
    node: Any

    @property
    def decorators(self) -> list[ast.expr]:
        return list(getattr(self.node, "decorator_list", ()))

    def segment(self, node: Any, edits: Mapping[Any, str]) -> str:
        """The text of a node, with other texts for some of the nodes inside it."""
        return self._between(*self._span(node), edits)

    def text(
        self, edits: Mapping[Any, str], without: Sequence[ast.expr] = (), above: str = ""
    ) -> str:
        """With its comments, at the left margin. `above` goes before the remaining decorators."""
        node, lines = self.node, self.source.split("\n")
        first = top = min(each.lineno for each in (node, *self.decorators))
        while top > 1 and re.match(r"\s*#(?!!|.*coding[:=]| *%%)", lines[top - 2]):
            top -= 1
        start, end = self._span(node)
        rest = lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode()
        kept = (f"@{self.segment(each, edits)}" for each in self.decorators if each not in without)
        body = self._between(start, end, edits) + (rest if rest.lstrip().startswith("#") else "")
        comments = (line.strip() for line in lines[top - 1 : first - 1])
        whole = "\n".join(filter(None, [*comments, above, *kept, body]))
        return shifted(whole, len(lines[node.lineno - 1].lstrip()) - len(lines[node.lineno - 1]))

    def _span(self, node: Any) -> tuple[int, int]:
        lines = self.source.encode().split(b"\n")
        ends = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        start, end = (sum(map(len, lines[: n - 1])) + n - 1 + column for n, column in ends)
        return start, end

    def _between(self, start: int, end: int, edits: Mapping[Any, str]) -> str:
        data, parts = self.source.encode(), []
        for (low, high), text in sorted((self._span(node), text) for node, text in edits.items()):
            if start <= low and high <= end:
                parts += [data[start:low].decode(), text]
                start = high
        return "".join(parts) + data[start:end].decode()


def shifted(text: str, width: int) -> str:
    """To the right, or if negative to the left.

    The lines inside a string stay as they are, unless it is a docstring.
    """
    nodes = list(ast.walk(ast.parse(text)))
    documents = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    strings = (n for n in nodes if isinstance(n, ast.Constant | ast.JoinedStr))
    inside = {
        number
        for node in strings
        if id(node) not in documents
        for number in range(node.lineno, node.end_lineno or 0)
    }
    return "\n".join(
        line
        if number in inside or not line
        else re.sub(rf"^\s{{0,{max(-width, 0)}}}", " " * width, line)
        for number, line in enumerate(text.split("\n"))
    )


@functools.lru_cache(maxsize=256)
def _nodes(source: str) -> list[Any]:
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []


def of_function(code: CodeType, source: str) -> Statement | None:
    def matches(node: Any) -> bool:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        return first == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name

    def likeness(node: Any) -> tuple[int, int]:
        """Lambdas on one line are told apart by the places of their instructions."""
        body = node.body if isinstance(node, ast.Lambda) else node
        low, high = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        places = (p for p in code.co_positions() if p[3])
        return sum(low <= (a, c) and (b, d) <= high for a, b, c, d in places), body.col_offset

    found = [node for node in _nodes(source) if isinstance(node, _FUNCTIONS) and matches(node)]
    return Statement(source, max(found, key=likeness)) if found else None


def of_class(cls: type, method: Statement | None) -> Statement | None:
    """`method` is one that is written in it, if there is any."""
    namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    for source in [method.source] if method else sources(namespace):
        for node in reversed(_nodes(source)):
            named = isinstance(node, ast.ClassDef) and node.name == cls.__name__
            if named and (not method or node.lineno < method.node.lineno <= node.end_lineno):
                return Statement(source, node)
    return None


def sources(namespace: Mapping[str, Any]) -> list[str]:
    """The text of a module, or of a notebook's cells, the latest first."""
    path = namespace.get("__file__")
    names = [path] if isinstance(path, str) else filter(is_cell, list(linecache.cache)[::-1])
    texts = ("".join(linecache.getlines(name, dict(namespace))) for name in names)
    return [each for text in texts for each in (*_magic_bodies(text), text)]


def _magic_bodies(cell: str) -> list[str]:
    """IPython turns a cell with `%%time` into a call that has the rest of it as a string."""
    calls = (n for n in _nodes(cell) if isinstance(n, ast.Call)) if "run_cell_magic" in cell else ()
    named = (each for each in calls if getattr(each.func, "attr", "") == "run_cell_magic")
    return [str(each.args[-1].value) for each in named if isinstance(each.args[-1], ast.Constant)]


def magic_with(code: CodeType) -> str:
    """Return the text that a magic compiled to make the function, or nothing."""
    for source in (each for each in sources({}) if code.co_name.strip("<>") in each):
        with contextlib.suppress(SyntaxError, ValueError):
            compiled = nested_code(compile(source, "", "exec", dont_inherit=True))
            same = (each for each in compiled if each.co_firstlineno == code.co_firstlineno)
            if any(usage_of(each).digest == usage_of(code).digest for each in same):
                return source
    return ""


def binding(name: str, texts: Sequence[str]) -> Iterator[Statement]:
    """The plain assignments and the imports that bind the name, the latest first."""
    for source in (each for each in texts if name in each):
        for node in reversed(_nodes(source)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                bound = [each.asname or each.name.partition(".")[0] for each in node.names]
                yield from ([Statement(source, node)] if name in bound else [])
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                yield from (
                    [Statement(source, node)] if list(map(ast.unparse, targets)) == [name] else []
                )


def free_names(node: ast.AST, scopes: tuple[set[str], ...] = ()) -> Iterator[Any]:
    """Each use of a name from outside, with the attributes that are taken from it."""
    if isinstance(root := root_of(node), ast.Name):
        if all(root.id not in scope for scope in scopes):
            yield node
        return
    outer, inner, own = list(ast.iter_child_nodes(node)), list[Any](), set[str]()
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        inner = node.body if isinstance(node.body, list) else [node.body]
        outer = [child for child in outer if child not in inner]
        parameters = [] if isinstance(node, ast.ClassDef) else ast.iter_child_nodes(node.args)
        own = {each.arg for each in parameters if isinstance(each, ast.arg)} | _bound(inner)
    elif isinstance(node, _COMPREHENSIONS):
        first, *others = node.generators
        inner = [*(c for c in outer if c not in node.generators), *first.ifs, *others]
        outer, own = [first.iter], _bound([each.target for each in node.generators])
    for child in outer:
        yield from free_names(child, scopes)
    visible = tuple(scope for scope in scopes if _CLASS not in scope)
    own |= {_CLASS} if isinstance(node, ast.ClassDef) else set()
    for child in inner:
        yield from free_names(child, (*visible, own))


#: Marks a class's scope, which the functions in it do not see.
_CLASS = "<class>"


def root_of(node: Any) -> Any:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node


def _bound(body: Sequence[ast.AST]) -> set[str]:
    names, declared, queue = set[str](), set[str](), list(body)
    for node in queue:
        if isinstance(node, ast.Global | ast.Nonlocal):
            declared.update(node.names)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names.add(name)
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            skipped = node.target if isinstance(node, ast.comprehension) else None
            queue += [child for child in ast.iter_child_nodes(node) if child is not skipped]
    return names - declared
