"""Checking an op that is written in PyTorch or JAX, through twins of it."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.code.digests import digest
from workbench.hosted import trees
from workbench.hosted.target import FIRST, Bound
from workbench.hosted.twins import Twin
from workbench.live.op import Op
from workbench.runtime.examples import Example
from workbench.schema.dtypes import Array


@dataclass
class Reference:
    """The user's reference, as one for a twin."""

    twin: Twin
    function: Callable[..., Any]

    def _flat(self, bound: Bound) -> Any:
        twin, host = self.twin, self.twin.target.host
        function = host.unwrap(self.function)
        if inspect.isfunction(function) and function.__module__.partition(".")[0] != host.name:
            return bound.as_asked("reference", function)
        call = bound.as_written(function)
        count = len(twin.layout.own)
        # A module with the same parameters runs on the case's values of them.
        return lambda arrays: host.with_own(
            function,
            dict(zip(twin.layout.own, arrays[len(arrays) - count :], strict=True)),
            lambda: call(arrays),
        )

    def __call__(self, *arrays: Array, **values: Any) -> list[Array]:
        return self.twin.run(Reference, self._flat, arrays, self.twin.values(values))

    def gradients(
        self, arrays: Sequence[Array], values: dict[str, Any], upstream: Sequence[Any]
    ) -> list[Array | None]:
        return self.twin.gradients(
            Reference, self._flat, arrays, self.twin.values(values), upstream
        )


def twins_of(op: Op, examples: list[Example], *, lenient: bool) -> list[tuple[Op, list[Example]]]:
    """A twin for each layout among the examples, with those examples as calls of it."""
    program = op._program()
    hosting, found = program.definition.hosting, dict[str, tuple[Op, list[Example]]]()
    for example in examples:
        twin, call = hosting.twin(program, example, "check")
        layout, host = twin.layout, hosting.host
        constants = {k: v for k, v in layout.templates.items() if k not in twin.attributes}
        key = digest((layout.inputs, twin.attributes, constants, str(twin.device))).text
        if key not in found:
            twin.lenient = lenient
            twin.is_random = bool(trees.split(constants, _is_key, "")[1])
            if host.may_write(twin.target.code, layout.templates)[1]:
                twin.mutated |= _written(twin, call)
            found[key] = hosting.register(twin, program), []
        found[key][1].append(call)
    return list(found.values())


def _is_key(value: Any) -> bool:
    """Of all arrays, only a key for random numbers stays among the constants."""
    return hasattr(type(value), "dtype") and hasattr(type(value), "shape")


def _written(twin: Twin, call: Example) -> set[str]:
    (before, values), (after, _) = call.arguments(), call.arguments()
    with contextlib.suppress(Exception):  # The check reports it.
        twin.run_kernel(FIRST, after, twin.values(values))
    pairs = zip(twin.layout.inputs, before, after, strict=True)
    return {name for name, old, new in pairs if old.tobytes() != new.tobytes()} or set(
        twin.layout.inputs[:1]
    )


def as_called(
    twin: Twin, args: tuple[Any, ...], attrs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call of a twin, as one of its op."""
    arrays = (twin.target.host.from_host(array, twin.device) for array in args)
    return twin.layout.arguments(twin.layout.fill(arrays, attrs)[0])
