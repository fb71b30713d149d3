"""A call with its framework's arrays taken out, to be made again on other arrays or on specs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.code.digests import digest
from workbench.errors import CallError, UnsupportedError
from workbench.runtime.instance import Adapt, Instance
from workbench.schema.arrays import copied, map_nested
from workbench.schema.dtypes import Array
from workbench.schema.rules import wanting
from workbench.schema.schema import Ports, flat
from workbench.schema.spec import Spec


class Slot:
    """The place of one array among a call's arguments."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        self.index = index


_DATA = Slot, type(None), int, float, complex, str, bytes, np.ndarray, np.generic, np.dtype


@dataclass(slots=True)
class Call:
    """It keeps the arguments as they were written, so that edits to the defaults are followed."""

    #: None if they are just the arrays, in order, and `kwargs` has none. Most calls are so.
    args: tuple[Any, ...] | None
    kwargs: dict[str, Any]

    def on(self, arrays: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.args is None:
            return tuple(arrays), self.kwargs

        def fill(value: Any) -> Any:
            return arrays[value.index] if type(value) is Slot else value

        return map_nested(fill, self.args), map_nested(fill, self.kwargs)

    def kept(self) -> "Call":
        """With its own copies of constant arrays and containers, which the caller may reuse."""
        return Call(copied(self.args), copied(self.kwargs))

    def key(self) -> str:
        """Equal for equal calls. Objects other than plain data count by identity too."""

        def identities(value: Any) -> list[int]:
            if type(value) in (list, tuple, dict):
                items = value.values() if type(value) is dict else value
                return [each for item in items for each in identities(item)]
            is_dtype = isinstance(value, type) and issubclass(value, np.generic)
            return [] if is_dtype or isinstance(value, _DATA) else [id(value)]

        parts = self.args, self.kwargs
        types = [each.__name__ for each in digest(parts).code]
        return digest((parts, identities(parts), types)).text

    def places(self, instance: Instance, dtypes: Sequence[Any]) -> "Places":
        """Bind it without data."""
        stand_ins = [np.zeros((), dtype) for dtype in dtypes]
        inputs, attributes = instance.program.binder.bind(*self.on(stand_ins))
        slots = {id(array): Slot(index) for index, array in enumerate(stand_ins)}
        ports = [[slots.get(id(a), a) for a in port] for port in inputs]
        return Places(instance, ports, attributes, stand_ins)

    def gradients(
        self,
        instance: Instance,
        arrays: Sequence[Array],
        outputs: Ports[Array],
        upstream: Ports[Array | None],
        needs: Sequence[bool] | None = None,
    ) -> list[Array | None]:
        """One for each of `arrays`, from the backward rule of the instance that ran forward."""
        program = instance.program
        inputs, attributes = program.binder.bind(*self.on(arrays))
        wanted = {id(array) for index, array in enumerate(arrays) if not needs or needs[index]}
        with wanting([any(id(each) in wanted for each in port) for port in inputs]):
            found = program.native.backward(instance, inputs, attributes, outputs, upstream)
        by_input = dict(zip(map(id, flat(inputs)), flat(found), strict=True))
        return [by_input.get(id(array)) for array in arrays]


class Places(NamedTuple):
    """Where a call's arrays go among the op's inputs. The other inputs are constants."""

    instance: Instance
    inputs: Ports[Slot | Array]
    attributes: tuple[Any, ...]
    stand_ins: list[Array]

    def mutated(self) -> list[int]:
        written = flat(self.instance.schema.mutated(self.inputs))
        return [each.index for each in written if isinstance(each, Slot)]

    def require_inputs(self, wanted: Iterable[bool]) -> None:
        """The arrays whose gradients are wanted have to be inputs, each by itself."""
        found = {each.index for port in self.inputs for each in port if isinstance(each, Slot)}
        if any(needs and index not in found for index, needs in enumerate(wanted)):
            raise CallError(
                f"[{self.instance.program.name}] a tensor that requires grad was given as an "
                "attribute, or in a list for one array, so its gradient would be lost. Make it an "
                "input, stack the list, or detach it."
            )

    def infer(self, shapes: Sequence[Any], needed_for: str, *adapt: Adapt) -> Ports[Spec]:
        """The rule is run afresh, since shapes may be symbolic, and so of no use as a key."""
        program = self.instance.program
        require_infer(self.instance, needed_for)
        for index in program.infer_reads:
            value = self.attributes[index]
            if isinstance(value, np.ndarray) and any(value.base is a for a in self.stand_ins):
                raise UnsupportedError(
                    f"[{program.name}] its infer rule takes an array attribute, which has no "
                    f"values under {needed_for}. Leave it out of the rule's parameters."
                )

        def spec(each: Slot | Array) -> Spec:
            if isinstance(each, Slot):
                return Spec(shapes[each.index], self.stand_ins[each.index].dtype)
            return Spec(each.shape, each.dtype)

        specs = [[spec(each) for each in port] for port in self.inputs]
        try:
            return self.instance.infer_specs(specs, self.attributes, *adapt)
        except Exception as error:
            program.annotate(error)
            raise


def require_infer(instance: Instance, needed_for: str) -> None:
    if "infer" not in instance.program.capabilities:
        raise UnsupportedError(
            f"[{instance.program.name}] has no infer rule, which {needed_for} needs. "
            "Attach one with @op.infer."
        )


def refuse_mutation(instance: Instance, framework: str) -> None:
    if mutates := instance.program.definition.schema.mutates:
        raise UnsupportedError(
            f"[{instance.program.name}] writes to {', '.join(mutates)}, but arrays in {framework} "
            "never change. Wrap it in an op that copies them, calls it and returns the copies."
        )
