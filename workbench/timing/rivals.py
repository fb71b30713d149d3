"""The things that are timed, each ready to run on copies of one call's arguments."""

import functools
import sys
import tracemalloc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench import _native
from workbench.calls.hosted import HostedRunner
from workbench.calls.native import NativeRunner
from workbench.calls.runner import REFERENCE
from workbench.calls.samples import runner_for
from workbench.live.holder import holder_arguments
from workbench.live.op import Op
from workbench.live.revision import Revision
from workbench.recording import values
from workbench.runtime.examples import Example
from workbench.runtime.program import Program
from workbench.schema.dtypes import is_inexact
from workbench.schema.schema import flat


class Rival(NamedTuple):
    forward: Callable[[], Any]
    #: The outputs of a first call, and any mutated inputs. None for one that it does not cover.
    results: list[Any]
    inputs: list[Any]
    #: Makes a function for a forward and a backward pass, if there is a gradient.
    both: Callable[[], Callable[[], Any]] | None = None
    wait: Callable[[], None] = lambda: None

    @property
    def gpu(self) -> Any:
        """The CUDA device that it runs on, if any."""
        return next((x.device for x in self.inputs if getattr(x, "is_cuda", False)), None)


def make(op: Op, program: Program, backend: str, example: Example, reference: Any = None) -> Rival:
    """Of a kernel, or of the reference if that is given."""
    if program.definition.hosting:
        runner = runner_for(op, program, reference)
        assert isinstance(runner, HostedRunner)
        return _hosted(runner, REFERENCE if reference else backend, example)
    args, kwargs = example.arguments()
    inputs = flat(program.binder.bind(args, kwargs)[0])
    if reference:
        native = NativeRunner(op, program, reference, {})
        described = native.read(args, kwargs)
        live = native.start(described, REFERENCE, None)
        mutated = [v for k, v in live.inputs.items() if k in native.writable(described)]
        found = [
            each if each is None else np.asarray(each)
            for each in (*live.outputs.values(), *mutated)
        ]
        return Rival(
            native.reference_call(described, native.build(described.tensors)), found, inputs
        )
    call, schema = Revision(op._lineage, program, backend), program.definition.schema
    holder = call._target = op._lineage.open_holder(holder_arguments(op), program, listed=False)

    def both() -> Any:
        _, instance, inputs, values, outputs = holder.record(args, kwargs, backend)
        upstream = [[y if is_inexact(y.dtype) else None for y in port] for port in outputs]
        return program.native.backward(instance, inputs, values, outputs, upstream)

    _, _, given, _, outputs = holder.observe(*example.arguments(), backend)
    results = [each.copy() for each in flat(outputs) + flat(schema.mutated(given))]
    has_backward = "backward" in program.capabilities
    return Rival(
        lambda: call(*args, **kwargs),
        results,
        inputs,
        (lambda: both) if has_backward else None,
    )


def _hosted(runner: HostedRunner, kernel: str, example: Example) -> Rival:
    host, (args, kwargs) = runner.host, (example._args, example._kwargs)
    outputs = values.arrays_in(runner.on_copies(kernel, args, kwargs)[0]())
    forward, call, arrays = runner.on_copies(kernel, args, kwargs)
    free = [k for k, t in call.tensors.items() if t.role in ("input", "parameter")]
    inputs = [arrays[label] for label in free]

    def flat_call(given: Sequence[Any]) -> list[Any]:
        function = runner.prepare(call, kernel, arrays | dict(zip(free, given, strict=True)))[0]
        return values.arrays_in(function())

    if call.has_objects:
        forward = functools.partial(flat_call, inputs)  # An object, such as a cache, may grow.
    both = functools.partial(host.backward_pass, flat_call, inputs, outputs)
    return Rival(
        forward,
        outputs,
        inputs,
        both if host.differentiates else None,
        lambda: host.wait([*inputs, *outputs]),
    )


def peak_memory(rival: Rival) -> int | None:
    """The most bytes that one call holds at a time, its results included."""
    arrays = [each for each in (*rival.inputs, *rival.results) if each is not None]
    if any(type(each).__module__.startswith("jax") for each in arrays):
        return None  # XLA allocates where nothing here can see.
    was_tracing, counter = tracemalloc.is_tracing(), _torch_counter(arrays)
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()[0], _native.scrutinize(-1, 0, False)
        rival.forward()
        traced = tracemalloc.get_traced_memory()[1] - before + _native.scrutinize(-1, 0, False)
    finally:
        if not was_tracing:
            tracemalloc.stop()
    return max(traced, counter(rival.forward))


def _torch_counter(arrays: list[Any]) -> Callable[[Callable[[], Any]], int]:
    if all(isinstance(each, np.ndarray | np.generic) for each in arrays):
        return lambda _: 0
    torch = sys.modules["torch"]
    held: dict[int, int] = {}
    given, peaks = {each.untyped_storage().data_ptr() for each in arrays}, [0]

    class Counting(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc, name-defined]
        def __torch_dispatch__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = function(*args, **(kwargs or {}))
            tensors = [torch.utils._pytree.tree_leaves(each) for each in (args, result)]
            old, new = (
                {t.untyped_storage().data_ptr(): t for t in ts if isinstance(t, torch.Tensor)}
                for ts in tensors
            )
            for address in new.keys() - old.keys() - given - held.keys():
                held[address] = (storage := new[address].untyped_storage()).nbytes()
                weakref.finalize(storage, held.pop, address)
            peaks.append(sum(held.values()))
            return result

    def count(call: Callable[[], Any]) -> int:
        with Counting():
            call()
        return max(peaks)

    return count
