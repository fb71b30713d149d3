"""The function that `vjp` returns."""

from typing import Any

import numpy as np

from workbench.errors import CallError, UnsupportedError
from workbench.live import text
from workbench.runtime.instance import Instance
from workbench.schema import arrays
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Arity, Port, Ports
from workbench.schema.spec import Spec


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

    @text.saying_what_it_takes(
        lambda self: f"[{self._schema.name}] the pullback takes the gradient of the op's result."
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
        ports = self._on_ports(
            [self._split(*each) for each in zip(schema.outputs, self._outputs, given, strict=True)]
        )
        nested = tuple(p.nest(port) for p, port in zip(schema.inputs, ports, strict=True))
        return nested[0] if len(nested) == 1 else nested

    def _split(self, port: Port, outputs: list[Array], given: Any) -> list[Any]:
        if given is None or port.arity is not Arity.DYNAMIC:
            given = [given] * len(outputs)
        if not isinstance(given, list | tuple) or len(given) != len(outputs):
            raise CallError(
                f"[{self._schema.name}] output {port.name!r} is a list of {len(outputs)}, but its "
                f"gradient is {arrays.describe(given)}. Give a list of that length."
            )
        return list(given)

    def _on_ports(self, given: Ports[Any]) -> Ports[Array | None]:
        schema = self._schema
        gradients = [
            [
                as_gradient(schema.name, f"output {port.label(i)!r}", *pair)
                for i, pair in enumerate(zip(outputs, values, strict=True))
            ]
            for port, outputs, values in zip(schema.outputs, self._outputs, given, strict=True)
        ]
        return self._instance.program.native.backward(
            self._instance, self._inputs, self._attributes, self._outputs, gradients
        )

    def __reduce__(self) -> Any:
        raise UnsupportedError(
            f"[{self._schema.name}] a pullback cannot be pickled or copied. "
            "Pickle the op, and call vjp where it arrives."
        )

    def __repr__(self) -> str:
        return f"pullback of {self._schema.name}, revision {self._instance.program.number}"


def as_gradient(op: str, label: str, output: Array | Spec, given: Any) -> Array | None:
    """The gradient that a caller gave for an output. None becomes zeros; integers have none."""
    if not is_inexact(output.dtype):
        return None
    if given is None:
        return np.zeros(output.shape, output.dtype)
    try:
        bare = arrays.is_number(given)
        gradient = arrays.number_beside(given, [output.dtype]) if bare else arrays.as_array(given)
    except TypeError as error:
        raise CallError(f"[{op}] the gradient of {label} cannot be used: {error}.") from None
    if (gradient.shape, gradient.dtype) != (output.shape, output.dtype):
        raise CallError(
            f"[{op}] {label} is {output.dtype} {output.shape}, but its gradient is "
            f"{arrays.describe(gradient)}. Give one of the same shape and dtype."
        )
    return gradient
