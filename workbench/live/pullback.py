"""The function that `vjp` returns."""

from typing import Any

import numpy as np

from workbench import _native
from workbench.errors import CallError
from workbench.runtime.program import Instance
from workbench.schema import arrays
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Arity, Port, Ports


def vjp(
    holder: _native.Holder, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, "Pullback"]:
    record = holder.record(args, kwargs)
    return record[0], Pullback(*record[1:])


class Pullback:
    """Maps gradients of a call's outputs to gradients of its inputs.

    It keeps the revision that ran, and copies of the call's arrays, so nothing that happens
    later changes its answer.
    """

    def __init__(
        self,
        instance: Instance,
        inputs: Ports[Array],
        attributes: tuple[Any, ...],
        outputs: Ports[Array],
    ) -> None:
        self._instance = instance
        self._schema = instance.program.definition.schema
        self._inputs, self._attributes, self._outputs = map(
            arrays.copied, (inputs, attributes, outputs)
        )

    def __call__(self, grad: Any) -> Any:
        """Return a gradient or None for each declared input: bare if there is one, else a tuple.

        Parameters
        ----------
        grad
            Laid out as the op's result. None stands for an output that was not used.
        """
        schema = self._schema
        if schema.make_tuple and isinstance(grad, list) and len(schema.outputs) > 1:
            grad = tuple(grad)
        given = grad if schema.make_tuple and isinstance(grad, tuple) else (grad,)
        if len(given) != len(schema.outputs):
            raise CallError(
                f"[{schema.name}] the pullback got {arrays.describe(grad)}. Give it a tuple with a "
                f"gradient or None for each of {', '.join(p.name for p in schema.outputs)}."
            )
        gradients = [
            self._port(*each) for each in zip(schema.outputs, self._outputs, given, strict=True)
        ]
        ports = self._instance.program.native.backward(
            self._instance, self._inputs, self._attributes, self._outputs, gradients
        )
        nested = tuple(p.nest(port) for p, port in zip(schema.inputs, ports, strict=True))
        return nested[0] if len(nested) == 1 else nested

    def _port(self, port: Port, outputs: list[Array], given: Any) -> list[Array | None]:
        if given is None or port.arity is not Arity.DYNAMIC:
            given = [given] * len(outputs)
        if not isinstance(given, list | tuple) or len(given) != len(outputs):
            raise CallError(
                f"[{self._schema.name}] output {port.name!r} is a list of {len(outputs)}, but its "
                f"gradient is {arrays.describe(given)}. Give a list of that length."
            )
        return [
            self._gradient(port.label(i), *pair)
            for i, pair in enumerate(zip(outputs, given, strict=True))
        ]

    def _gradient(self, label: str, output: Array, given: Any) -> Array | None:
        if not is_inexact(output.dtype):
            return None
        if given is None:
            return np.zeros_like(output)
        try:
            bare = arrays.is_number(given)
            gradient = (
                arrays.number_beside(given, [output.dtype]) if bare else arrays.as_array(given)
            )
        except TypeError as error:
            raise CallError(
                f"[{self._schema.name}] the gradient of {label!r} cannot be used: {error}."
            ) from None
        if (gradient.shape, gradient.dtype) != (output.shape, output.dtype):
            raise CallError(
                f"[{self._schema.name}] output {label!r} is {arrays.describe(output)}, but its "
                f"gradient is {arrays.describe(gradient)}. Give one of the same shape and dtype."
            )
        return gradient

    def __repr__(self) -> str:
        return f"pullback of {self._schema.name}, revision {self._instance.program.number}"
