"""Checking an op that is written in PyTorch or JAX, through twins of it."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.code.digests import digest
from workbench.code.snapshot import Snapshot
from workbench.hosted import trees
from workbench.hosted.target import FIRST, Bound
from workbench.hosted.twins import Twin
from workbench.interpreter.detection import uses_triton
from workbench.live.op import Op
from workbench.runtime.examples import Example
from workbench.schema.dtypes import Array
from workbench.schema.open import OpenForm


@dataclass
class Reference:
    """The user's reference, as one for a twin."""

    twin: Twin
    function: Callable[..., Any]

    @functools.cached_property
    def _asks(self) -> bool:
        """Whether it gets what it names, and not simply the op's own arguments."""
        target = self.twin.target
        function = target.host.unwrap(self.function)
        return inspect.isfunction(function) and (
            target.is_bound or function.__module__.partition(".")[0] != target.host.name
        )

    @functools.cached_property
    def ignored(self) -> set[str]:
        """The op's attributes that it does not get, so that it cannot speak for other values."""
        if not self._asks:
            return set()
        target, layout = self.twin.target, self.twin.layout
        signature = inspect.signature(target.host.unwrap(self.function))
        form, extras = (
            OpenForm(target.schema, "reference", signature),
            target.host.extras(target.code),
        )
        return set(form.arguments(layout.templates, layout.holding, extras)[2])

    def flat(self, bound: Bound) -> Any:
        twin, host = self.twin, self.twin.target.host
        function = host.unwrap(self.function)
        triton = uses_triton(function, Snapshot())
        if self._asks:
            return bound.as_asked("reference", function, triton=triton)
        call = bound.as_written(function, triton=triton)
        count = len(twin.layout.own)
        # A module with the same parameters runs on the case's values of them.
        return lambda arrays: host.with_own(
            function,
            dict(zip(twin.layout.own, arrays[len(arrays) - count :], strict=True)),
            lambda: call(arrays),
        )

    def __call__(self, *arrays: Array, **values: Any) -> list[Any]:
        """None for each output that the function gives None for."""
        twin, given = self.twin, self.twin.values(values)
        ours, found = twin.result, twin.run(Reference, self.flat, arrays, given)
        theirs, twin.result = trees.join(twin.result, iter(found)), ours
        with contextlib.suppress(ValueError):
            aligned = trees.at_leaves(ours, theirs)
            if type(ours) is trees.Branch and sum(each is not None for each in aligned) == len(
                found
            ):
                return aligned
        return found

    def gradients(
        self, arrays: Sequence[Array], values: dict[str, Any], upstream: Sequence[Any]
    ) -> list[Array | None]:
        return self.twin.gradients(Reference, self.flat, arrays, self.twin.values(values), upstream)


def twins_of(op: Op, examples: list[Example]) -> list[tuple[Op, list[Example]]]:
    """A twin for each layout among the examples, with those examples as calls of it."""
    program = op._program()
    hosting, found = program.definition.hosting, dict[str, tuple[Op, list[Example]]]()
    for example in examples:
        twin, call = hosting.twin(program, example, "check")
        layout, host = twin.layout, hosting.host
        constants = {k: v for k, v in layout.templates.items() if k not in twin.attributes}
        form = layout.inputs, twin.attributes, constants, host.settings(twin.target.code)
        key = digest((form, str(twin.device), twin.autocast)).text
        if key not in found:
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
    return twin.as_called(twin.layout.fill(arrays, attrs)[0])


def reworded(message: str, twin: Twin) -> str:
    """Words about a twin, as words about its op, which may have no infer rule and one output."""
    if twin.result is trees.Leaf:
        message = message.replace("'out[0]'", "'out'")
    if "infer" in twin.target.rules:
        return message
    source = "the first kernel"
    if twin.target.host.is_opaque(twin.target.code):
        source = "the fake function"
    message = re.sub(r"^infer gave", f"{source.capitalize()} gives", message)
    message = message.replace(
        "infer agrees with the kernel", "The shapes and dtypes are as inferred"
    )
    return re.sub(r"(so that they agree\.) The rule is at .*?\.(?= |$)", r"\1", message)
