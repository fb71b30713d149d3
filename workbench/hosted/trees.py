"""Taking the arrays out of nested arguments and results, and putting others back."""

import keyword
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple


class Leaf:
    """The place of one array."""


class Branch(NamedTuple):
    #: The container's type, or for one that JAX knows, its description.
    kind: Any
    keys: tuple[Any, ...]
    children: tuple[Any, ...]


def _open(value: Any) -> tuple[Any, dict[Any, Any]] | None:
    if isinstance(value, dict):
        return type(value), dict(value)
    if isinstance(value, list | tuple):
        keys = getattr(value, "_fields", range(len(value)))
        return type(value), dict(zip(keys, value, strict=True))
    jax = sys.modules.get("jax")
    if jax and value is not None and not jax.tree_util.all_leaves([value]):
        leaves, structure = jax.tree.flatten(value)
        return structure, dict(enumerate(leaves))
    return None


def split(value: Any, is_array: Callable[[Any], object], name: str) -> tuple[Any, dict[str, Any]]:
    """Return a template, and the arrays by names such as `name_0`.

    With no array, it is the value.
    """
    if is_array(value):
        return Leaf, {name: value}
    kind, items = _open(value) or (None, {})
    children, arrays = [], dict[str, Any]()
    for key, item in items.items():
        child, found = split(item, is_array, f"{name}_{key}")
        children.append(child)
        for label, array in found.items():
            arrays[unused(label, arrays)] = array
    return (Branch(kind, tuple(items), tuple(children)), arrays) if arrays else (value, {})


def unused(name: str, taken: Any) -> str:
    """Return an identifier like that name, which is not among those taken."""
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in name)
    name = name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"
    while name in taken:
        name += "_"
    return name


def join(template: Any, arrays: Iterator[Any]) -> Any:
    if template is Leaf:
        return next(arrays)
    if type(template) is not Branch:
        return template
    kind, values = template.kind, [join(child, arrays) for child in template.children]
    if hasattr(kind, "unflatten"):
        return kind.unflatten(values)
    if dict in kind.__mro__:
        pairs = dict(zip(template.keys, values, strict=True))
        return pairs if kind is defaultdict else kind(pairs)
    return kind._make(values) if hasattr(kind, "_make") else kind(values)


def at_leaves(template: Any, value: Any) -> list[Any]:
    """Return what a value of the same nesting has in the arrays' places.

    None stands for all inside.
    """
    if type(template) is not Branch:
        return [value] if template is Leaf else []
    opened = _open(value)
    items: Sequence[Any] = [None] * len(template.keys)
    if opened and isinstance(value, dict):
        items = [value.get(key) for key in template.keys]
    elif opened or value is not None:
        items = list(opened[1].values()) if opened else [value]
    if len(items) != len(template.children):
        raise ValueError(f"it has {len(items)} items where {len(template.children)} belong")
    return [
        each for pair in zip(template.children, items, strict=True) for each in at_leaves(*pair)
    ]
