"""The things that are timed, each ready to run on copies of one call's arguments."""

import functools
import sys
import tracemalloc
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench import _native
from workbench.checks import running
from workbench.checks.properties.reference import reference_results
from workbench.checks.subject import Run, Subject
from workbench.checks.twins import Reference
from workbench.hosted import layout as layouts
from workbench.hosted.target import Bound
from workbench.live.holder import holder_arguments
from workbench.live.op import Op
from workbench.live.revision import Revision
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


def make(op: Op, program: Program, backend: str, example: Example, reference: Any = None) -> Rival:
    """Of a kernel, or of the reference if that is given."""
    if program.definition.hosting:
        return _hosted(program, backend, example, reference)
    args, kwargs = example.arguments()
    inputs = flat(program.binder.bind(args, kwargs)[0])
    if reference:
        subject = Subject(op, reference, None, None, {})
        case = running.as_case(subject, example, 0)
        found = reference_results(subject, case)
        labels = subject.results(case, program.backends[0])  # It may leave out a mutated input.
        return Rival(subject.reference_call(case)[1], list(map(found.get, labels)), inputs)
    call, schema = Revision(op._lineage, program, backend), program.definition.schema
    holder = call._target = op._lineage.open_holder(holder_arguments(op), program, listed=False)

    def both() -> Any:
        run = Run(schema, *holder.record(args, kwargs, backend)[1:])
        upstream = [[y if is_inexact(y.dtype) else None for y in port] for port in run.outputs]
        return program.native.backward(
            run.instance, run.inputs, run.attributes, run.outputs, upstream
        )

    results = Run(schema, *holder.observe(*example.arguments(), backend)[1:]).results()
    has_backward = "backward" in program.capabilities
    return Rival(
        lambda: call(*args, **kwargs),
        [*results.values()],
        inputs,
        (lambda: both) if has_backward else None,
    )


def _hosted(program: Program, backend: str, example: Example, reference: Any) -> Rival:
    hosting, host = program.definition.hosting, program.definition.hosting.host
    target, args, kwargs = hosting.target_of(program).called(*example.arguments())
    # On copies of a module's parameters and buffers, which a call may update.
    own = {name: host.copy(each) for name, each in host.own_arrays(target.code).items()}
    (layout, inputs), entry = (
        layouts.read(target, args, kwargs, own),
        target.on_module(hosting.entry(program, backend)),
    )
    bound, twin = Bound(target, layout), hosting.make_twin(program, target, layout, inputs, "call")
    function = Reference(twin, reference).flat(bound) if reference else bound.as_written(entry)
    outputs = function(list(map(host.copy, inputs)))
    is_direct = not (twin.state or twin.mutated - {*layout.inputs[: len(inputs) - len(own)]})
    forward: Any = functools.partial(function, inputs)
    if is_direct and not reference:
        forward = functools.partial(entry, *args, **kwargs)
    elif is_direct and _takes(host.callable(reference), args, kwargs) and not own:
        forward = functools.partial(host.callable(reference), *args, **kwargs)
    both = functools.partial(host.backward_pass, function, inputs, outputs)
    return Rival(
        forward,
        outputs,
        inputs,
        both if host.differentiates else None,
        lambda: host.wait([*inputs, *outputs]),
    )


def _takes(function: Any, args: Any, kwargs: Any) -> bool:
    try:
        function(*args, **kwargs)
    except TypeError:
        return False
    return True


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
