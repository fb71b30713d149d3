"""OneFlow's Python kernel modules: `forward(args)` and perhaps `backward(args)`."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from workbench.errors import ContractError, DefinitionError, UnsupportedError
from workbench.kernels.base import Kernel
from workbench.live.op import Op
from workbench.live.workbench import current
from workbench.runtime.attachments import Rule
from workbench.runtime.definition import Definition
from workbench.runtime.instance import Instance
from workbench.schema.annotations import EMPTY
from workbench.schema.arrays import describe
from workbench.schema.dtypes import Array
from workbench.schema.schema import Arity, Input, Port, Ports, Schema
from workbench.schema.signatures import read_names

__all__ = ["register"]

_SUFFIX = "_py_kernel"


def register(
    name: str,
    module: object,
    *,
    inputs: Sequence[str] = ("x",),
    outputs: Sequence[str] = ("y",),
    saves: Sequence[str] = ("y",),
    infer: Callable[..., Any] | None = None,
) -> Op:
    """Make a kernel module the op `name`, along with `name_forward` and `name_backward`.

    Parameters
    ----------
    name : str
    module : module or namespace
        Its `forward` and `backward` each take one list of arrays, and are looked up on each call.
    inputs, outputs : tuple of str
    saves : tuple of str
        The inputs and outputs that `backward` gets, before the outputs' gradients.
    infer : callable, optional
        A rule as for `@op.infer`.
    """
    if not isinstance(name, str) or not name:
        raise DefinitionError(f"An op cannot be named {name!r}. Give register a name first.")
    ins, outs = read_names(name, "inputs", inputs), read_names(name, "outputs", outputs)
    saved = outs if saves == ("y",) and "y" not in ins + outs else read_names(name, "saves", saves)
    if unknown := [each for each in saved if each not in ins + outs]:
        raise DefinitionError(
            f"[{name}] saves names {unknown[0]!r}, which is none of {', '.join(ins + outs)}. "
            "Name what backward needs with saves=(...)."
        )
    gradients = [tuple(f"{each}_grad" for each in names) for names in (outs, ins)]
    calls = {
        f"{name}_backward": ("backward", saved + gradients[0], gradients[1], None),
        f"{name}_forward": ("forward", ins, outs, None),
        name: ("forward", ins, outs, saved),
    }
    definitions = [assemble(op, {"oneflow": (module, *call)}) for op, call in calls.items()]
    if infer is not None:
        definitions[1:] = [each.attach(Rule("infer", infer), own=True) for each in definitions[1:]]
    bench = current()
    return [bench.registry._handle(bench._catalog.define(each)) for each in definitions][-1]


def after_running(module: ModuleType, defined: set[str]) -> None:
    """The loader calls this for each `<m>_py_kernel.py`, with the ops that it defined itself."""
    stem = os.path.basename(str(module.__file__)).removesuffix(".py")
    name = stem.removesuffix(_SUFFIX) or stem
    if not defined:
        _function(name, module, "forward")
        register(name, module)


def _function(op: str, module: object, name: str) -> Any:
    function = module.get(name) if isinstance(module, Mapping) else getattr(module, name, None)
    if not callable(function):
        raise UnsupportedError(f"[{op}] its kernel module has no {name}. Add `def {name}(args)`.")
    return function


def assemble(name: str, parts: Mapping[str, Any]) -> Definition:
    """Stored pickles name this function, so it cannot move."""
    module, function, ins, outs, saved = parts["oneflow"]
    either = inspect.Parameter.POSITIONAL_OR_KEYWORD
    try:
        signature = inspect.Signature([inspect.Parameter(each, either) for each in ins])
    except ValueError as error:
        raise DefinitionError(f"[{name}] its inputs cannot be named so: {error}.") from None
    inputs = tuple(Input(each, either, EMPTY, Arity.ONE, mutated=False) for each in ins)
    ports = tuple(Port(each, Arity.ONE, False) for each in outs)
    schema = Schema(name, signature, inputs, ports, tuple if len(outs) > 1 else None)
    kernel = getattr(module, function, None) or _function
    return Definition(
        kernel,
        schema,
        builtin=[_Kernel()],
        provides=[] if saved is None else ["backward"],
        instance=_Instance,
        parts=parts,
        assemble=assemble,
    )


class _Kernel(Kernel):
    name = "python"

    def bind(self, instance: "_Instance") -> Any:
        _, function, _, outs, _ = instance.program.definition.parts["oneflow"]

        def run(*arrays: Array) -> Any:
            values = instance.call(function, arrays, len(outs))
            return tuple(values) if len(outs) > 1 else values[0] if outs else None

        return run


class _Instance(Instance):
    __slots__ = ()

    def call(self, function: str, arrays: Sequence[Any], count: int) -> list[Any]:
        program = self.program
        module = program.runnable(program.definition.parts["oneflow"][0])
        result = _function(program.name, module, function)(list(arrays))
        values = list(result) if isinstance(result, list | tuple) else [result]
        if len(values) != count:
            raise ContractError(
                f"[{program.name}] {function} returned {describe(result)}, where {count} arrays "
                "are declared. Say what it takes and gives with oneflow.register(...)."
            )
        return values

    def dialect_backward(
        self, gradients: Ports[Any], outputs: Ports[Array], inputs: Ports[Array]
    ) -> Any:
        _, _, ins, outs, saved = self.program.definition.parts["oneflow"]
        by_name = {name: port[0] for name, port in zip(ins + outs, inputs + outputs, strict=True)}
        given = [*(by_name[name] for name in saved), *(port[0] for port in gradients)]
        values = self.call("backward", given, len(ins))
        return values[0] if len(ins) == 1 else values
