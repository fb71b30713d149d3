"""An op's inputs, attributes and outputs, and the checks of values against them.

The native binder takes plain arrays and exact attribute types by itself, and calls the
`convert_*` and `refuse_*` methods for everything else. Values travel as *ports*: a list with
one list for each declared input or output.
"""

import enum
import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from workbench.errors import CallError, ContractError, suggest
from workbench.schema import arrays
from workbench.schema.annotations import EMPTY
from workbench.schema.arrays import describe
from workbench.schema.attributes import AttributeType
from workbench.schema.dtypes import Array
from workbench.schema.spec import Spec

T = TypeVar("T")
Ports: TypeAlias = list[list[T]]


def flat(ports: Ports[T]) -> list[T]:
    return [value for port in ports for value in port]


def nested(counts: Iterable[int], values: Iterable[T]) -> Ports[T]:
    each = iter(values)
    return [list(itertools.islice(each, count)) for count in counts]


def spell_signature(name: str, signature: inspect.Signature) -> str:
    """Without annotations or defaults."""
    bare = [p.replace(annotation=EMPTY, default=EMPTY) for p in signature.parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


class Arity(enum.IntEnum):
    ONE = 0
    OPTIONAL = 1
    DYNAMIC = 2


@dataclass(frozen=True)
class Port:
    """A declared input or output."""

    name: str
    arity: Arity
    mutated: bool

    def label(self, index: int) -> str:
        return f"{self.name}[{index}]" if self.arity is Arity.DYNAMIC else self.name

    def takes(self, count: int) -> bool:
        absent = self.arity is Arity.OPTIONAL and count == 0
        return count == 1 or absent or self.arity is Arity.DYNAMIC

    def nest(self, values: Sequence[Any]) -> Any:
        """This port's values as user code sees them: a list, one value, or None."""
        return list(values) if self.arity is Arity.DYNAMIC else values[0] if values else None


def labelled(declared: Sequence[Port], ports: Ports[T]) -> dict[str, T]:
    pairs = zip(declared, ports, strict=True)
    return {port.label(i): value for port, values in pairs for i, value in enumerate(values)}


@dataclass(frozen=True)
class Parameter:
    name: str
    passing: inspect._ParameterKind
    default: Any

    @property
    def has_default(self) -> bool:
        return self.default is not EMPTY


@dataclass(frozen=True)
class Input(Port, Parameter):
    pass


@dataclass(frozen=True)
class Attribute(Parameter):
    type: AttributeType


@dataclass(frozen=True)
class Schema:
    name: str
    signature: inspect.Signature
    parameters: tuple[Input | Attribute, ...]
    outputs: tuple[Port, ...]
    #: Makes the result from the outputs, if it is a tuple.
    make_tuple: Callable[[Iterable[Any]], Any] | None

    @cached_property
    def inputs(self) -> list[Input]:
        return [p for p in self.parameters if isinstance(p, Input)]

    @cached_property
    def attributes(self) -> list[Attribute]:
        return [p for p in self.parameters if isinstance(p, Attribute)]

    @cached_property
    def mutates(self) -> tuple[str, ...]:
        return tuple(p.name for p in self.inputs if p.mutated)

    @property
    def outline(self) -> object:
        """The parameters' names and kinds: all that a rule needs to keep fitting."""
        return [(p.name, p.arity) for p in self.inputs], {p.name for p in self.attributes}

    def mutated(self, inputs: Ports[T]) -> Ports[T]:
        """The ports, with those that the op only reads left empty."""
        return [port if p.mutated else [] for p, port in zip(self.inputs, inputs, strict=True)]

    def spell_call(self) -> str:
        return spell_signature(self.name, self.signature)

    def nest_outputs(self, ports: Ports[Any]) -> Any:
        """Values for the outputs, in the form of the op's result."""
        values = [output.nest(port) for output, port in zip(self.outputs, ports, strict=True)]
        return self.make_tuple(values) if self.make_tuple else values[0] if values else None

    def arguments(
        self, inputs: Ports[Any], attributes: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The `args` and `kwargs` for these inputs, and for attributes given by name."""
        ports, args, kwargs = iter(inputs), [], dict(attributes)
        for p in self.parameters:
            if p.passing is inspect.Parameter.VAR_POSITIONAL:
                args += next(ports)
            elif isinstance(p, Input):
                args.append(p.nest(next(ports)))
            elif p.passing is not inspect.Parameter.KEYWORD_ONLY:
                if p.name not in kwargs and not p.has_default:
                    raise CallError(f"[{self.name}] attribute {p.name!r} is missing. Give it.")
                args.append(kwargs.pop(p.name, p.default))
        return tuple(args), kwargs

    def map_inputs(
        self, function: Callable[[Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A call's arguments, with `function` applied to each one that stands for an array."""

        def apply(p: Input | Attribute | None, value: Any) -> Any:
            if not isinstance(p, Input):
                return value
            is_list = p.arity is Arity.DYNAMIC and p.passing is not inspect.Parameter.VAR_POSITIONAL
            if is_list and isinstance(value, list | tuple):
                return list(map(function, value))
            return function(value)

        positional = [p for p in self.parameters if p.passing < inspect.Parameter.KEYWORD_ONLY]
        last = positional[-1] if positional else None
        taking = itertools.chain(positional, itertools.repeat(last))
        by_name = {p.name: p for p in self.parameters}
        named = {k: apply(by_name.get(k), v) for k, v in kwargs.items()}
        return tuple(map(apply, taking, args)), named

    def refuse_call(self, positional: int, keywords: tuple[str, ...]) -> NoReturn:
        names = self.signature.parameters
        unknown = [name for name in keywords if name not in names]
        problem = "the arguments do not fit."
        if unknown:
            problem = f"has no input or attribute {unknown[0]!r}.{suggest(unknown[0], names)}"
        else:
            try:
                self.signature.bind(*[None] * positional, **dict.fromkeys(keywords))
            except TypeError as error:
                problem = f"{error} (got {positional} by position)."
        raise CallError(f"[{self.name}] {problem} Call it as {self.spell_call()}.")

    def convert_attribute(self, index: int, value: Any) -> Any:
        attribute = self.attributes[index]
        try:
            return attribute.type.convert(value)
        except TypeError:
            got = repr(value)[:80] if isinstance(value, list | tuple) else describe(value)
            raise CallError(
                f"[{self.name}] attribute {attribute.name!r} is {attribute.type.text}, "
                f"but got {got}. Pass such a value, or change the annotation."
            ) from None

    def convert_inputs(self, values: list[Any]) -> Ports[Array]:
        ports = [self._split_input(*pair) for pair in zip(self.inputs, values, strict=True)]
        pairs = zip(self.inputs, ports, strict=True)
        places = [(p, port, i) for p, port in pairs for i in range(len(port))]
        # Bare numbers go last, because they follow the dtypes of the others.
        places.sort(key=lambda place: arrays.is_number(place[1][place[2]]))
        dtypes: list[np.dtype[Any]] = []
        for p, port, i in places:
            try:
                if arrays.is_number(port[i]) and not p.mutated:
                    port[i] = arrays.number_beside(port[i], dtypes)
                else:
                    port[i] = (arrays.as_writable_array if p.mutated else arrays.as_array)(port[i])
                    dtypes.append(port[i].dtype)
            except TypeError as error:
                raise CallError(
                    f"[{self.name}] input {p.label(i)!r} cannot be used: {error}."
                ) from error.__cause__
        return ports

    def _split_input(self, p: Input, value: Any) -> list[Any]:
        if value is None and (p.arity is Arity.OPTIONAL or p.default is None):
            return []
        if p.arity is not Arity.DYNAMIC:
            return [value]
        if not isinstance(value, list | tuple):
            raise CallError(
                f"[{self.name}] input {p.name!r} is a list of arrays, but got {describe(value)}. "
                "Put it in a list."
            )
        return list(value)

    def convert_result(self, result: Any) -> Ports[Array]:
        def convert(value: Any, output: str) -> Array:
            return self._result_array(value, f"the kernel returned {{}} for output {output!r}")

        return self._convert_outputs(result, "the kernel", convert)

    def convert_specs(self, result: Any) -> Ports[Spec]:
        def convert(value: Any, output: str) -> Spec:
            if isinstance(value, Spec):
                return value
            raise ContractError(
                f"[{self.name}] infer returned {describe(value)} for output {output!r}. "
                "Return a wb.Spec(shape, dtype)."
            )

        return self._convert_outputs(result, "infer", convert)

    def convert_gradients(self, result: Any, inputs: Ports[Array]) -> Ports[Array | None]:
        """What a backward rule returned. The core checks the counts, shapes and dtypes."""
        count = len(self.inputs)
        values = [result] if count == 1 else result
        if not isinstance(values, list | tuple) or len(values) != count:
            raise ContractError(
                f"[{self.name}] backward returned {describe(result)}. Return a tuple with a "
                f"gradient or None for each of {', '.join(p.name for p in self.inputs)}."
            )
        ports: Ports[Array | None] = []
        for p, given, value in zip(self.inputs, inputs, values, strict=True):
            if value is None:
                value = [None] * len(given)
            elif p.arity is not Arity.DYNAMIC:
                value = [value]
            elif not isinstance(value, list | tuple):
                raise ContractError(
                    f"[{self.name}] backward returned {describe(value)} for input {p.name!r}. "
                    "Return a list with a gradient for each of its arrays."
                )
            complaint = f"backward returned {{}} for input {p.name!r}"
            ports.append([v if v is None else self._result_array(v, complaint) for v in value])
        return ports

    def _result_array(self, value: Any, complaint: str) -> Array:
        """An array that user code returned. `complaint` has a `{}` for what came instead."""
        if isinstance(value, np.ndarray | np.generic) or arrays.is_number(value):
            try:
                return arrays.as_array(value)
            except TypeError:
                pass
        raise ContractError(
            f"[{self.name}] {complaint.format(describe(value))}. "
            "Return a plain NumPy array of booleans or numbers."
        )

    def _convert_outputs(self, result: Any, who: str, convert: Callable[[Any, str], T]) -> Ports[T]:
        ports = self.ports_of(result, f"{who} returned")
        return [
            [convert(value, output.label(i)) for i, value in enumerate(port)]
            for output, port in zip(self.outputs, ports, strict=True)
        ]

    def ports_of(self, result: Any, gave: str = "it gave") -> Ports[Any]:
        """The inverse of `nest_outputs`."""
        names = ", ".join(output.name for output in self.outputs)
        if self.make_tuple and isinstance(result, tuple) and len(result) == len(self.outputs):
            values = list(result)
        elif len(self.outputs) == 1:
            values = [result]
        elif not self.outputs and result is None:
            values = []
        else:
            declared = f"a tuple of {len(self.outputs)} outputs ({names})" if names else "no output"
            raise ContractError(
                f"[{self.name}] declares {declared}, but {gave} {describe(result)}. "
                "Change one of them so that they agree."
            )
        ports: Ports[Any] = []
        for output, value in zip(self.outputs, values, strict=True):
            dynamic = output.arity is Arity.DYNAMIC
            if value is None and output.arity is Arity.OPTIONAL:
                ports.append([])
            elif dynamic == isinstance(value, list | tuple):
                ports.append(list(value) if dynamic else [value])
            else:
                raise ContractError(
                    f"[{self.name}] output {output.name!r} is "
                    f"{'a list of arrays' if dynamic else 'one array'}, but {gave} "
                    f"{describe(value)}. Declare what the op returns with outputs=(...) or a "
                    "return annotation."
                )
        return ports
