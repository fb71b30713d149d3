"""Paddle's `register_op`, for kernels on NumPy arrays."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from workbench import errors
from workbench.errors import CallError, ContractError, DefinitionError
from workbench.kernels.base import Kernel
from workbench.live.op import Op
from workbench.live.workbench import current
from workbench.runtime.definition import Definition
from workbench.runtime.instance import Adapt, Instance
from workbench.schema.annotations import EMPTY
from workbench.schema.arrays import describe
from workbench.schema.attributes import ANY
from workbench.schema.dtypes import Array, as_dtype
from workbench.schema.schema import Arity, Attribute, Input, Port, Ports, Schema
from workbench.schema.signatures import read_names
from workbench.schema.spec import Spec

__all__ = ["MetaTensor", "register_op"]

_P = inspect.Parameter


class MetaTensor:
    """A shape and a dtype: what `infer_meta` takes and returns. -1 is an unknown dimension."""

    def __init__(self, dtype: Any = None, shape: Sequence[int] = ()) -> None:
        self.set_dtype("float32" if dtype is None else dtype)
        self.set_shape(shape)

    def set_shape(self, shape: Sequence[int]) -> None:
        self.shape = list(shape)

    def set_dtype(self, dtype: Any) -> None:
        self.dtype = as_dtype(dtype)

    def copy(self) -> "MetaTensor":
        return MetaTensor(self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"MetaTensor(dtype={self.dtype}, shape={self.shape})"


def register_op(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    infer_meta: Callable[..., Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    inplace_map: Mapping[str, str] | None = None,
) -> Any:
    """Define an op as Paddle does, and return it. It can be used as a decorator.

    Parameters
    ----------
    fn : callable
        In each call, its arguments that are arrays are the inputs, and the rest are constants.
    name : str, optional
    infer_meta : callable
        It takes a `MetaTensor` for each input and the constants, and returns one for each output.
    input_names, output_names : list of str
    inplace_map : dict, optional
        From an input's name to that of the output which is the same array.
    """
    given = {"infer_meta": infer_meta, "input_names": input_names, "output_names": output_names}
    if missing := [option for option, value in given.items() if value is None]:
        raise errors.InvalidError(f"register_op needs {' and '.join(missing)}.")

    def define(function: Callable[..., Any]) -> Op:
        op = name or getattr(function, "__name__", "")
        if not (callable(function) and callable(infer_meta) and op):
            raise DefinitionError("register_op needs a named function, and a callable infer_meta.")
        ins = read_names(op, "input_names", input_names)
        outs = read_names(op, "output_names", output_names)
        for source, target in (inplace_map or {}).items():
            if source not in ins or target not in outs:
                raise errors.InvalidError(
                    f"[{op}] inplace_map has {source!r}: {target!r}. Map an input to an output."
                )
        part = function, infer_meta, ins, outs, tuple((inplace_map or {}).items())
        bench = current()
        return bench.registry._handle(bench._catalog.define(assemble(op, {"paddle": part})))

    return define if fn is None else define(fn)


def assemble(name: str, parts: Mapping[str, Any]) -> Definition:
    """Stored pickles name this function, so it cannot move."""
    function, _, ins, outs, inplace = parts["paddle"]
    signature = inspect.signature(function)
    declared = signature.parameters
    if len(declared) < len(ins) or any(
        p.kind in (_P.VAR_POSITIONAL, _P.VAR_KEYWORD) for p in declared.values()
    ):
        raise DefinitionError(f"[{name}] needs a named parameter for each input, and no * or **.")
    # The parameters that are most likely to get the arrays. The others are the attributes.
    likely = sorted(declared, key=lambda p: (p not in ins, declared[p].default is not EMPTY))
    others = [p for p in declared.values() if p.name not in likely[: len(ins)]]
    parameters: list[Input | Attribute] = [
        *(Input(each, _P.POSITIONAL_ONLY, EMPTY, Arity.ONE, each in dict(inplace)) for each in ins),
        *(Attribute(p.name, _P.KEYWORD_ONLY, p.default, ANY) for p in others),
    ]
    ports = tuple(Port(each, Arity.ONE, False) for each in outs)
    schema = _Schema(name, signature, tuple(parameters), ports, tuple if len(outs) > 1 else None)
    return Definition(
        function,
        schema,
        builtin=[_Kernel()],
        provides=["infer"],
        instance=_Instance,
        parts=parts,
        assemble=assemble,
    )


class _Displaced(NamedTuple):
    """An attribute's value when its parameter got an array, and another parameter the constant."""

    parameter: str
    constant: Any


def _is_array(value: Any) -> bool:
    return not isinstance(value, np.generic | type) and (
        isinstance(value, Spec) or hasattr(type(value), "__array__") or hasattr(value, "__dlpack__")
    )


@dataclass(frozen=True)
class _Schema(Schema):
    def arrange(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The values of the declared parameters. The binder calls this in place of matching."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError:
            self.refuse_call(len(args), tuple(kwargs))
        bound.apply_defaults()
        arrays = [value for value in bound.arguments.values() if _is_array(value)]
        constants = {name: value for name, value in bound.arguments.items() if not _is_array(value)}
        if len(arrays) != len(self.inputs):
            raise CallError(
                f"[{self.name}] input_names has {len(self.inputs)} "
                f"({', '.join(p.name for p in self.inputs)}), but {len(arrays)} of the arguments "
                "are arrays. Numbers and lists count as constants."
            )
        names = [attribute.name for attribute in self.attributes]
        displaced = (_Displaced(*pair) for pair in constants.items() if pair[0] not in names)
        return *arrays, *(
            constants[name] if name in constants else next(displaced) for name in names
        )

    def split(
        self, arrays: Sequence[Any], attributes: Sequence[Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The inverse of `arrange`: the arrays and the constants, by parameter."""
        named = zip((attribute.name for attribute in self.attributes), attributes, strict=True)
        constants = dict(
            value if isinstance(value, _Displaced) else (name, value) for name, value in named
        )
        rest = [name for name in self.signature.parameters if name not in constants]
        return dict(zip(rest, arrays, strict=True)), constants

    def map_inputs(
        self, function: Callable[[Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        def apply(value: Any) -> Any:
            return function(value) if _is_array(value) else value

        return tuple(map(apply, args)), {name: apply(value) for name, value in kwargs.items()}

    def arguments(
        self, inputs: Ports[Any], attributes: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        arrays, _ = self.split([port[0] for port in inputs], [None] * len(self.attributes))
        return (), arrays | attributes


def _call(function: Callable[..., Any], arrays: dict[str, Any], constants: dict[str, Any]) -> Any:
    """The arrays go by name if the function has their names, and else by position."""
    parameters = inspect.signature(function).parameters
    by_name = all(
        name in parameters and parameters[name].kind is not _P.POSITIONAL_ONLY for name in arrays
    )
    return function(**arrays, **constants) if by_name else function(*arrays.values(), **constants)


class _Kernel(Kernel):
    name = "python"

    def bind(self, instance: Any) -> Any:
        function, _, ins, outs, inplace = instance.program.definition.parts["paddle"]
        function, schema = instance.program.runnable(function), instance.schema

        def run(*arrays: Array, **attributes: Any) -> Any:
            result = _call(function, *schema.split(arrays, list(attributes.values())))
            result = tuple(result) if isinstance(result, list) else result
            values = dict(
                zip(outs, result if isinstance(result, tuple) else [result], strict=False)
            )
            for source, target in inplace:
                if values.get(target) is not arrays[ins.index(source)]:
                    raise ContractError(
                        f"[{schema.name}] inplace_map makes {target!r} the input {source!r}, "
                        "but another array was returned for it. Mutate the input, and return it."
                    )
            return result

        return run


class _Instance(Instance):
    __slots__ = ()

    def dialect_infer(self, inputs: Ports[Spec], attributes: Sequence[Any], adapt: Adapt) -> Any:
        program, schema = self.program, cast(_Schema, self.schema)
        metas = [MetaTensor(port[0].dtype, port[0].shape) for port in inputs]
        rule = adapt(program.runnable(program.definition.parts["paddle"][1]))
        arrays, constants = schema.split(metas, attributes)
        takes, declared = inspect.signature(rule).parameters, schema.signature.parameters
        if not any(p.kind is _P.VAR_KEYWORD for p in takes.values()):  # It may ignore defaults.
            constants = {
                k: v for k, v in constants.items() if k in takes or v is not declared[k].default
            }
        result = _call(rule, arrays, constants)

        def spec(meta: Any) -> Spec:
            if not isinstance(meta, MetaTensor):
                raise ContractError(
                    f"[{program.name}] infer_meta returned {describe(meta)}. Return a MetaTensor."
                )
            return Spec([None if dim == -1 else dim for dim in meta.shape], meta.dtype)

        return tuple(map(spec, result)) if isinstance(result, list | tuple) else spec(result)
