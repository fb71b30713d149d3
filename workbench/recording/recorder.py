"""`wb.record`, and what listens to one op for it."""

import contextlib
import functools
import itertools
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from workbench import errors, libraries
from workbench.errors import CallError, InUseError
from workbench.live.op import Op
from workbench.recording import pending, values
from workbench.recording.calls import Call, Calls
from workbench.recording.pending import Extents
from workbench.recording.references import expected_of
from workbench.runtime import looking
from workbench.runtime.examples import REFERENCE, Example
from workbench.runtime.instance import Instance
from workbench.runtime.program import Program
from workbench.schema.arrays import describe
from workbench.schema.schema import Ports, flat

MOST_BYTES = 256 << 20
Finish = Callable[[Any], None]


@contextlib.contextmanager
def record(*ops: Op, limit: int = 8, compare: bool = False) -> Iterator[Calls]:
    """Keep the calls of some ops that a `with` block makes, as their examples.

    It copies the first call of each signature, and always the first that raised or turned finite
    inputs into NaN or infinity. Past 256 MiB it only counts them.

    Parameters
    ----------
    *ops : Op
    limit : int
        The most signatures to keep for an op.
    compare : bool
        Run the reference too on each call, and keep the one that differed most as `worst`.

    Yields
    ------
    sequence
        Its items have `op`, `args`, `attrs` and `count`.
    """
    _validate(ops, limit, compare)
    calls, lock = Calls(ops, MOST_BYTES), threading.RLock()
    recorders = [Recorder(op, calls, lock, limit, compare) for op in dict.fromkeys(ops)]
    for each in recorders:
        each.op._lineage.listen(each)
    began = time.perf_counter()
    try:
        yield calls
    finally:
        calls._seconds = time.perf_counter() - began
        for each in recorders:
            each.op._lineage.listen(None)
            each.close()
    for op, tally in calls._tallies.items():
        if tally.is_hidden:
            errors.warn(
                f"[{op.name}] was called from compiled or transformed code, which hides its "
                "calls. To record those, run it without torch.compile, a CUDA graph, jax.jit, grad "
                "or vmap."
            )
        elif not tally.calls:
            errors.warn(f"[{op.name}] was never called inside wb.record, so it has no new example.")


def _validate(ops: Sequence[Any], limit: Any, compare: bool) -> None:
    if not ops or not all(isinstance(op, Op) for op in ops):
        given = describe(next((op for op in ops if not isinstance(op, Op)), None))
        raise CallError(f"wb.record got {given if ops else 'nothing'}. Give it one or more ops.")
    if type(limit) is not int or limit < 0:
        raise CallError(f"wb.record got {limit!r} for limit. Give it an integer, 0 or more.")
    for op in ops:
        if op._lineage.listener:
            raise InUseError(f"[{op.name}] is being recorded already. Leave that block first.")
        if len(op.backends) < 2 and compare and REFERENCE not in op._catalog.notes(op._lineage):
            raise CallError(f"[{op.name}] has nothing to compare with. Give it an @op.reference.")


def _nothing(_: Any) -> None:
    pass


class Recorder:
    def __init__(self, op: Op, calls: Calls, lock: Any, limit: int, compare: bool) -> None:
        self.op, self._calls, self.lock = op, calls, lock
        self._limit, self._compare, self.tally = limit, compare, calls._tallies[op]
        self._by_signature: dict[Any, Call] = {}
        #: The first call with each kind of trouble, and the one with the largest error.
        self._troubled: dict[str, Call] = {}
        self._worst: Call | None = None
        self._pending = pending.Queue()
        #: The bytes of each copy that has been made.
        self._sizes = weakref.WeakKeyDictionary[Example, int]()

    def close(self) -> None:
        """Add the examples, the most telling last, where the playground and `wb.timeit` start."""
        self._pending.drain(0)
        kept = [*self._by_signature.values(), *self._troubled.values()]
        kept += [self._worst] if self._worst and self._worst.error else []
        for call in kept if self.op.name in self.op._bench.registry else ():
            self.op._catalog.add_example(self.op._lineage, call._example)

    def around(self, program: Program, entry: Callable[..., Any]) -> Callable[..., Any]:
        """Return the entry of an op in PyTorch or JAX, with its calls recorded."""
        hosting, tally = program.definition.hosting, self.tally
        is_torch = hosting.host.name == "torch"
        is_compiling = sys.modules["torch"].compiler.is_dynamo_compiling if is_torch else bool

        def run(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                tally.is_hidden = True
                return entry(*args, **kwargs)
            finish = self.begin(program, args, kwargs)
            try:
                result = entry(*args, **kwargs)
            except Exception:
                finish(None)
                raise
            finish(values.arrays_in(result))
            return result

        writes = program.definition.schema.mutates or hosting.target.mutates
        if not is_torch or self._compare or writes:
            return run
        from workbench.recording.repeats import with_shortcut

        return with_shortcut(self, program, entry, run)

    def settled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Call | None]:
        """Return the call that is kept for a signature, or None if none will be, or nothing if
        unsure.
        """
        call = self._by_signature.get(_key(args, kwargs, []))
        return [call] if call or len(self._by_signature) >= self._limit else []

    def begin_native(self, instance: Instance, inputs: Ports[Any], attributes: Any) -> Finish:
        finish = self.begin(instance.program, *_arguments(instance, inputs, attributes))
        return lambda outputs: finish(outputs if outputs is None else flat(outputs))

    def note_upstream(self, inputs: Ports[Any], gradients: Ports[Any]) -> None:
        for key in [] if looking.active() else list(self._by_signature):
            if example := self._awaiting(key, flat(inputs), leniently=True):
                example.upstream = [g if g is None else g.copy() for g in flat(gradients)]
                return

    def _awaiting(self, key: Any, arrays: list[Any], *, leniently: bool = False) -> Example | None:
        """Return the kept example with those very inputs, if it has no upstream gradient yet.

        An export leaves out the values that a rule does not read, which `leniently` allows for.
        """
        call = self._by_signature.get(key)
        if call is None or any(each is not None for each in call._example.upstream):
            return None
        kept = values.arrays_in((call._example._args, call._example._kwargs))
        for ours, theirs in zip(kept, arrays, strict=False):
            a, b = libraries.to_host(ours), libraries.to_host(theirs)
            is_hollow = leniently and not any(b.strides)
            if a.shape != b.shape or not (is_hollow or a.tobytes() == b.tobytes()):
                return None
        return call._example

    def begin(self, program: Program, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Finish:
        arrays: list[Any] = []
        key = _key(args, kwargs, arrays)
        tally, hosting = self.tally, program.definition.hosting
        if looking.active():
            return _nothing
        on_gpu = any(getattr(each, "is_cuda", False) for each in arrays)
        if any(map(values.has_no_values, arrays)) or (on_gpu and pending.is_capturing()):
            tally.is_hidden = True
            return _nothing
        if hosting and values.is_recomputation():
            again = self._awaiting(key, arrays)
            return functools.partial(_await_upstream, again) if again else _nothing
        made: list[Example | None] = []

        def copy() -> Example | None:  # `functools.cache` would cost more than the rest of this.
            if not made:
                made.append(self._copy(program, args, kwargs, arrays))
            return made[0]

        with self.lock:
            tally.calls += 1
            number, call = tally.calls, self._by_signature.get(key)
            has_room = call is None and len(self._by_signature) < self._limit
            if has_room and (example := copy()):
                call = self._by_signature[key] = self._keep(example, number)
            tally.past_limit += call is None and not has_room
        is_new = call is not None and call._number == number
        if program.definition.schema.mutates or (hosting and hosting.target.mutates):
            copy()  # It may turn out to be wanted, and by then its inputs have changed.
        expected = expected_of(self.op, program, args, kwargs) if self._compare else None

        def conclude(seconds: float, given: Extents, made: Extents | None, error: Any) -> Any:
            """Count the call. Return it if it is one that is kept."""
            ends, first = list(made or ()), next(filter(None, given), None)
            trouble = "it raised" if made is None else ""
            if not all(map(values.is_finite, ends)) and all(map(values.is_finite, [first, *given])):
                trouble = "it made NaN or infinity of finite inputs"
            with self.lock:
                tally.seconds += seconds
                mine = call if is_new else None
                if trouble and trouble not in self._troubled and (mine or (example := copy())):
                    mine = self._troubled[trouble] = mine or self._keep(example, number)  # type: ignore[arg-type]
                    mine._trouble = trouble
                if counted := mine or call:
                    counted._count(first, next(filter(None, ends), None))
                return mine if error is None else self._rank(mine, copy, number, error)

        if on_gpu and not (is_new or self._compare):
            copy()
            return self._pending.begin(arrays, conclude)
        rest = map(values.extent, arrays)
        given = itertools.chain([next(filter(None, rest), None)], rest)
        began = time.perf_counter()

        def finish(outputs: list[Any] | None) -> None:
            if hosting and outputs:
                hosting.host.wait(outputs)
            seconds = time.perf_counter() - began
            error = None if expected is None or outputs is None else values.error(outputs, expected)
            ends = None if outputs is None else list(map(values.extent, outputs))
            if (mine := conclude(seconds, given, ends, error)) and outputs:
                _await_upstream(mine._example, outputs)

        return finish

    def _copy(self, program: Program, args: Any, kwargs: Any, arrays: list[Any]) -> Example | None:
        """Return the call as an example, or None if there is no room or it cannot be one."""
        own, hosting = {}, program.definition.hosting
        try:
            if hosting:
                target = hosting.target.called(args, kwargs)[0]
                own = hosting.host.own_arrays(target.code)
            # Twice the inputs, to leave room for the upstream gradient.
            size = sum(map(values.size, [*arrays, *arrays, *own.values()]))
            if self._calls._bytes + size > self._calls._most_bytes:
                self.tally.too_large += 1
                return None
            example: Example = hosting.example(args, kwargs) if hosting else Example(args, kwargs)
        except (CallError, RuntimeError):
            self.tally.unfit += 1
            return None
        if hosting and hosting.host.name == "torch":
            example.autocast = hosting.host.autocast()
            example.own = (
                {} if target.is_bound else {k: hosting.host.copy(v) for k, v in own.items()}
            )
        self._sizes[example] = size
        return example

    def _keep(self, example: Example, number: int) -> Call:
        self._calls._bytes += self._sizes[example]
        self._calls._calls.append(call := Call(self.op, example, number, values.layer_name()))
        return call

    def _rank(self, call: Call | None, copy: Any, number: int, error: float) -> Call | None:
        calls, is_worst = self._calls, self._worst is None or error > (self._worst.error or 0)
        if is_worst and call is None and (example := copy()):
            call = Call(self.op, example, number, values.layer_name())
            call.count = 1
        if call:
            call.error = error
        if call and is_worst:
            self._worst = call
            if calls.worst is None or error > (calls.worst.error or 0):
                calls.worst = call
        return call


def _key(args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[Any]) -> Any:
    return values.signature(args, arrays), values.signature(kwargs, arrays) if kwargs else ()


def _arguments(instance: Instance, inputs: Ports[Any], attributes: Any) -> Any:
    """Return a native call's arguments, with defaults left out as in any example."""
    pairs = zip(instance.schema.attributes, attributes, strict=True)
    return instance.schema.arguments(inputs, {a.name: v for a, v in pairs if v is not a.default})


def _await_upstream(example: Example, outputs: list[Any] | None) -> None:
    """Give the example its upstream gradient, once a backward pass brings one.

    The hooks hold the example, and it holds nothing of the graph.
    """
    upstream: list[Any] = [None] * len(outputs or ())

    def keep(index: int, gradient: Any) -> None:
        if upstream[index] is None and gradient is not None and not values.has_no_values(gradient):
            upstream[index], example.upstream = np.array(libraries.to_host(gradient)), upstream

    for index, output in enumerate(outputs or ()):
        if getattr(output, "grad_fn", None):
            output.register_hook(functools.partial(keep, index))
