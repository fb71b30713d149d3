"""Taking a value apart into its arrays and a template, and making new values from the template.

It opens containers, modules and plain Python objects, so a value that is made from a template
shares no state with the original. Code, and objects that it cannot open, are shared.
"""

import dataclasses
import enum
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from types import MethodType, SimpleNamespace
from typing import Any, Literal, NamedTuple

#: Where an array was found: among the arguments, in an object that has methods of its own, among a
#: module's parameters or buffers, or elsewhere in a module.
Role = Literal["input", "field", "parameter", "buffer", "state"]
_TABLES: dict[str, Role] = {"_parameters": "parameter", "_buffers": "buffer", "_modules": "state"}
_PLAIN = (type(None), bool, int, float, str)
_CLOSED = {"workbench", "triton", "numba", "numpy", "jax", "jaxlib", *sys.stdlib_module_names}


class Slot(NamedTuple):
    """The place of an array."""

    label: str


@dataclasses.dataclass(eq=False)
class Node:
    kind: type
    parts: dict[Any, Any]
    #: For a module, the module itself. For a `defaultdict`, its factory.
    origin: Any = None


def is_module(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _blank(kind: type) -> Any:
    return SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)


def _state(value: Any) -> dict[Any, Any] | None:
    """Return the attributes of an object that has no other state, or else None."""
    kind = type(value)
    is_closed = kind.__module__.partition(".")[0] in _CLOSED and kind is not SimpleNamespace
    # A copy of an object with a finalizer would release what the original holds.
    if is_closed or isinstance(value, type | enum.Enum) or hasattr(kind, "__del__"):
        return None
    try:
        _blank(kind)
        state: Any = object.__getstate__(value)
    except TypeError:  # Some of it is native.
        return None
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


class Splitter:
    """`take` is given each array with its label and role, and returns what stands in its place."""

    def __init__(self, is_array: Callable[[Any], object], take: Callable[[Any, str, Role], Any]):
        self._is_array, self._take = is_array, take
        self._seen: dict[int, tuple[Any, Any]] = {}

    def split(self, value: Any, label: str, role: Role = "input") -> Any:
        if type(value) in _PLAIN:
            return value
        is_array = self._is_array(value)
        if id(value) in self._seen and not (is_array and role == "input"):
            return self._seen[id(value)][1]
        if is_array:
            return self._note(value, self._take(value, label, role))
        if is_module(value):
            return self._module(value, label) if role != "state" else value
        if isinstance(value, list | tuple):
            names = getattr(value, "_fields", None)
            labels = [f".{n}" for n in names] if names else [f"[{i}]" for i in range(len(value))]
            parts = [self.split(v, label + end, role) for v, end in zip(value, labels, strict=True)]
            is_same = (type(a) in _PLAIN or a is b for a, b in zip(parts, value, strict=True))
            is_constant = isinstance(value, tuple) and all(is_same)
            return value if is_constant else Node(type(value), dict(enumerate(parts)))
        if isinstance(value, set):
            return Node(type(value), dict(enumerate(value)))
        if type(value) is MethodType or type(value) is functools.partial:
            return self._bound(value)
        if (items := value if isinstance(value, dict) else _state(value)) is None:
            return value
        is_record = dataclasses.is_dataclass(value) or isinstance(value, dict | SimpleNamespace)
        role = "field" if role == "input" and not is_record else role
        factory = value.default_factory if isinstance(value, defaultdict) else None
        node: Node = self._note(value, Node(type(value), {}, factory))
        node.parts = {k: self.split(v, f"{label}.{k}", role) for k, v in items.copy().items()}
        return node

    def _note(self, value: Any, template: Any) -> Any:
        self._seen.setdefault(id(value), (value, template))
        return template

    def _module(self, module: Any, label: str) -> Node:
        """Other modules that it refers to, such as its parent, are shared, and so are hooks."""
        if id(module) in self._seen:
            return self._seen[id(module)][1]  # type: ignore[no-any-return]
        node: Node = self._note(module, Node(type(module), {}, module))
        prefix, members = label and f"{label}.", vars(module).copy()
        for name, role in _TABLES.items():
            table = members[name]
            if isinstance(table, dict):
                parts = {
                    k: self._module(v, prefix + k)
                    if is_module(v)
                    else self.split(v, prefix + k, role)
                    for k, v in table.copy().items()
                }
                node.parts[name] = Node(type(table), parts)
        for name, value in members.items():
            if name.endswith("_hooks") and isinstance(value, dict):
                node.parts[name] = Node(type(value), value.copy())
            elif name not in node.parts:
                node.parts[name] = self.split(value, prefix + name, "state")
        return node

    def _bound(self, function: Any) -> Any:
        """A function that is bound to something in the value is bound to its copy."""
        is_method = type(function) is MethodType
        given = [function.__self__] if is_method else function.args
        if not (given and id(given[0]) in self._seen):
            return function
        first = self._seen[id(given[0])][1]
        if is_method:
            return Node(MethodType, {0: function.__func__, 1: first})
        return Node(functools.partial, {0: function, 1: first})


class Joiner:
    """It makes values from templates, with those arrays by label.

    `in_place` puts each module's state into the original module, for closures that refer to it.
    Where a module has one of the integers in `sizes`, it gets the other.
    """

    def __init__(
        self, arrays: Mapping[str, Any], sizes: Mapping[int, int] = {}, *, in_place: bool = False
    ) -> None:
        self._arrays, self._sizes, self._in_place = arrays, sizes, in_place
        self._made: dict[int, Any] = {}

    def join(self, template: Any, in_module: bool = False) -> Any:
        if type(template) is Slot:
            return self._arrays[template.label]
        if type(template) is not Node:
            return self._resized(template) if in_module and self._sizes else template
        if id(template) in self._made:
            return self._made[id(template)]
        kind: Any = template.kind
        if issubclass(kind, dict):
            made = self._made[id(template)] = kind.__new__(kind)
            if isinstance(made, defaultdict):
                made.default_factory = template.origin
            for key, part in template.parts.items():
                made[key] = self.join(part, in_module)
            return made
        if issubclass(kind, list | tuple | set | MethodType | functools.partial):
            items = [self.join(part, in_module) for part in template.parts.values()]
            if kind is functools.partial:
                old, first = items
                return kind(old.func, first, *old.args[1:], **old.keywords)
            return kind(*items) if kind is MethodType or hasattr(kind, "_make") else kind(items)
        is_reused = self._in_place and template.origin is not None
        made = template.origin if is_reused else _blank(kind)
        self._made[id(template)], in_module = made, in_module or template.origin is not None
        state = {key: self.join(part, in_module) for key, part in template.parts.items()}
        for name in state.keys() & _slots(kind):
            object.__setattr__(made, name, state.pop(name))
        if is_reused:
            vars(made).clear()
        if state:
            vars(made).update(state)
        return made

    def _resized(self, value: Any) -> Any:
        if type(value) is int:
            return self._sizes.get(value, value)
        is_shape = isinstance(value, tuple) and all(type(each) is int for each in value)
        return (
            type(value)(map(self._resized, value))
            if is_shape and not hasattr(value, "_make")
            else value
        )


@functools.lru_cache(maxsize=256)
def _slots(kind: type) -> frozenset[str]:
    members = (pair for base in kind.__mro__ for pair in vars(base).items())
    return frozenset(name for name, each in members if type(each).__name__ == "member_descriptor")


def leaves(template: Any) -> list[Any]:
    """Return the slots and the constants in a template."""
    queue, seen = [template], set()
    for each in queue:
        if type(each) is Node and each not in seen:
            seen.add(each)
            queue += each.parts.values()
    return [each for each in queue if type(each) is not Node]


def copied(value: Any, is_array: Callable[[Any], object], copy: Callable[[list[Any]], Any]) -> Any:
    """Return a copy that shares no state. `copy` is given all the arrays at once."""
    arrays: dict[str, Any] = {}

    def take(array: Any, *_: object) -> Slot:
        arrays[label := str(id(array))] = array
        return Slot(label)

    template = Splitter(is_array, take).split(value, "")
    return Joiner(dict(zip(arrays, copy(list(arrays.values())), strict=True))).join(template)
