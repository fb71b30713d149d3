"""What stands for arrays while a function is traced, and the containers that hold them."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from workbench.errors import CallError, UnsupportedError
from workbench.schema import arrays
from workbench.schema.dtypes import Array
from workbench.schema.spec import Spec


class Traced:
    """An array that a graph will compute. It can be passed to ops, and returned."""

    def __init__(self, owner: Any, spec: Spec | None) -> None:
        self._owner, self._spec = owner, spec

    def _look(self) -> Spec:
        if self._spec is None:
            raise UnsupportedError(
                "The shape and dtype of this traced value are not known until the graph runs. "
                "Give the op that makes it, and those before, an infer rule."
            )
        self._owner.reads_specs = True
        return self._spec

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._look().shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._look().dtype

    @property
    def ndim(self) -> int:
        return self._look().ndim

    @property
    def size(self) -> int | None:
        return self._look().size

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            _refuse(f"`.{name}`")
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"traced {spell(self._spec)}"


def _refuse(what: str) -> NoReturn:
    raise CallError(
        f"{what} cannot be applied to a traced value, which has no data: a graph holds only op "
        "calls. Wrap it in an op with @wb.op"
    )


def _refusing(what: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: _refuse(what)


_OPERATORS = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift"
for _what, _names in {
    "Arithmetic": [
        *(side + n for n in _OPERATORS.split() for side in ("", "r")),
        "neg",
        "pos",
        "abs",
        "invert",
    ],
    "A comparison": ["lt", "le", "gt", "ge", "eq", "ne", "bool"],
    "Indexing": ["getitem", "setitem", "iter"],
    "A conversion": ["float", "int", "complex", "index"],
    "NumPy": ["array", "array_ufunc", "array_function"],
}.items():
    for _name in _names:
        setattr(Traced, f"__{_name}__", _refusing(_what))


class Number:
    """A bare Python number among a node's inputs. Its dtype follows theirs in each run."""

    def __init__(self, op: str, value: Any) -> None:
        self.op, self.value = op, value

    def beside(self, dtypes: list[np.dtype[Any]]) -> Array:
        try:
            return arrays.number_beside(self.value, dtypes)
        except TypeError as error:
            raise CallError(f"[{self.op}] an input cannot be used: {error}.") from None


def spell(spec: Spec | None) -> str:
    return f"{spec.dtype} {spec.shape}" if spec else "unknown"


def is_container(value: Any) -> bool:
    """A list of numbers is an array, while one of arrays is a container."""
    if isinstance(value, dict):
        return True
    if not isinstance(value, list | tuple):
        return False
    return not value or any(
        is_container(v) or not (arrays.is_number(v) or isinstance(v, list | tuple)) for v in value
    )


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers around other leaves. None is an empty place, and not a leaf."""
    if tree is None:
        return None
    if not is_container(tree):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    items = [map_leaves(function, item) for item in tree]
    return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)


def match_leaves(layout: Any, tree: Any) -> Iterator[Any]:
    """What `tree` has for each leaf of `layout`. None may stand for a whole container."""
    if layout is None:
        if tree is not None:
            raise ValueError(f"{arrays.describe(tree)} where it was traced with None")
    elif not isinstance(layout, list | tuple | dict):
        yield tree
    elif tree is None:
        for part in layout.values() if isinstance(layout, dict) else layout:
            yield from match_leaves(part, None)
    elif isinstance(layout, dict) and isinstance(tree, dict) and tree.keys() == layout.keys():
        for key, part in layout.items():
            yield from match_leaves(part, tree[key])
    elif (
        isinstance(tree, list | tuple) and not isinstance(layout, dict) and len(tree) == len(layout)
    ):
        for pair in zip(layout, tree, strict=True):
            yield from match_leaves(*pair)
    elif isinstance(layout, dict) and isinstance(tree, dict):
        raise ValueError(f"the keys {list(tree)} where it was traced with {list(layout)}")
    else:
        raise ValueError(
            f"{arrays.describe(tree)} where it was traced with {arrays.describe(layout)}"
        )
