"""`wb.from_torch` and `wb.from_jax`, and ops for the targets that `wb.check` is given."""

import functools
import inspect
import sys
from collections.abc import Sequence
from typing import Any

from workbench import libraries
from workbench.errors import CallError, DefinitionError
from workbench.hosted import hosts
from workbench.hosted.hosting import assemble
from workbench.libraries import nesting
from workbench.live.op import Op
from workbench.live.workbench import Workbench, current
from workbench.schema.arrays import describe
from workbench.schema.signatures import read_names


def from_torch(target: Any = None, *, name: str | None = None, mutates: Sequence[str] = ()) -> Any:
    """Make an op of PyTorch code as it is, or give an existing op a new revision. A decorator too.

    The op takes and returns what the target does, on any device, and autograd and
    `torch.compile` see through it.

    Parameters
    ----------
    target : function, autograd.Function subclass, custom op, `torch.ops` overload or nn.Module
    name : str, optional
        By default, the target's.
    mutates : tuple of str
        The arguments that it writes to, for `wb.check`.
    """
    decorate = functools.partial(define, "torch", name=name, mutates=mutates)
    return decorate if target is None else decorate(target)


def from_jax(target: Any = None, *, name: str | None = None) -> Any:
    """Make an op of JAX code as it is, or give an existing op a new revision. A decorator too.

    The op takes and returns what the target does, and JAX's transforms see through it.

    Parameters
    ----------
    target : function, which may be jitted or have a custom derivative
    name : str, optional
        By default, the target's.
    """
    decorate = functools.partial(define, "jax", name=name)
    return decorate if target is None else decorate(target)


def define(
    library: str,
    target: Any,
    name: Any = None,
    mutates: Any = (),
    bench: Workbench | None = None,
    *,
    is_method: bool = False,
) -> Op:
    who, host = f"wb.from_{library}", hosts.named(library)
    target = host.unwrap(target.__wrapped__ if isinstance(target, Op) else target)
    if not callable(target):
        raise DefinitionError(
            f"{who} got {describe(target)} as its target, which cannot be called. Give it a "
            "function, and a name as name=...."
        )
    if isinstance(target, type) and host.callable(target) is target:
        raise DefinitionError(f"{who} got the class {target.__name__}. Give it an instance.")
    name = host.name_of(target) if name is None else name
    if not isinstance(name, str) or name == "<lambda>" or not (name.strip() and name.isprintable()):
        raise DefinitionError(f"An op cannot be named {name!r}. Give one as {who}(name=...).")
    parts = {"library": library, "target": target, "mutates": read_names(name, "mutates", mutates)}
    parts |= {"method": True} if is_method else {}
    bench, definition = bench or current(), assemble(name, parts)
    op = bench.registry._handle(bench._catalog.define(definition))
    definition.hosting.adopt(op)
    return op


def as_op(who: str, target: Any, args: Any, attrs: Any, library: str = "") -> Op:
    """Return an op as it is. Any other target becomes one, in a workbench of its own.

    By default, its library is that of the arguments.
    """
    if isinstance(target, Op):
        return target
    if type(target).__module__.startswith("triton.runtime"):
        raise CallError(
            f"{who} got a bare Triton kernel. Give it its wrapper: the function that launches the "
            "kernel, which says what the grid and the outputs are."
        )
    if not callable(target) or hasattr(target, "_lineage") or hasattr(type(target), "_callees"):
        raise CallError(f"{who} got {describe(target)} as its target. Give it an op or a function.")
    given = dict(enumerate(args if isinstance(args, list | tuple) else [args]))
    first: dict[str | None, Any] = {}
    for key, value in (given | (dict(attrs) if isinstance(attrs, dict) else {})).items():
        for leaf in nesting.leaves(nesting.Splitter(libraries.name_of, _name).split(value, "")):
            if type(leaf) is nesting.Slot:
                first.setdefault(leaf.label, key)
    if {"torch", "jax"} <= first.keys():
        raise CallError(
            f"{who} got a PyTorch tensor as argument {first['torch']!r}, and a JAX array as "
            f"argument {first['jax']!r}. Give it the arrays of one library."
        )
    frameworks = [name for name in first if name != "numpy"]
    library = library or (
        str(frameworks[0]) if frameworks else library_of_code(target, has_arrays=bool(first))
    )
    name = hosts.named(library).name_of(hosts.named(library).unwrap(target))
    return define(library, target, name.strip("<>"), bench=Workbench())


def _name(array: Any, *_: object) -> nesting.Slot:
    return nesting.Slot(str(libraries.name_of(array)))


def library_of_code(target: Any, *, has_arrays: bool) -> str:
    """Return the library of a target that is given NumPy arrays, or no arrays."""
    kinds = [*getattr(target, "__mro__", ()), *type(target).__mro__]
    homes = [getattr(each, "__module__", None) for each in (target, *kinds)]
    if not has_arrays and (code := getattr(target, "__code__", None)):
        scope = getattr(inspect.unwrap(target), "__globals__", {})
        named = [getattr(scope.get(name), "__name__", "") for name in code.co_names]
        modules = [each.__name__ for each in scope.values() if inspect.ismodule(each)]
        homes += named if {"numpy", "torch", "jax", "jax.numpy"} & {*named} else named + modules
    packages = {str(home).partition(".")[0].removesuffix("lib") for home in homes}
    return next(
        (name for name in ("torch", "jax") if name in packages and name in sys.modules), "numpy"
    )
