"""An op as a JAX function: a callback that finds its revision when it runs, in a `custom_vjp`."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from workbench.errors import CallError, StaleError, UnsupportedError
from workbench.exports import calls
from workbench.exports.calls import Call, Slot
from workbench.exports.exported import (
    Exported,
    instance_of,
    keeps_state,
    outline,
    refuse_derivative,
    token_of,
)
from workbench.runtime.instance import Instance
from workbench.runtime.lineage import KEPT_REVISIONS
from workbench.runtime.locks import when_collected
from workbench.schema import arrays
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import nested

_TOKEN = jax.ShapeDtypeStruct((), np.int32)

# It is in the key of every `jit` cache, so a new value makes jitted callers trace again.
_context = jax.make_user_context(frozenset())
_context_lock = threading.RLock()


def export(op: Any) -> "JaxFunction":
    return JaxFunction.of(op)


class JaxFunction(Exported):
    def __init__(self, callee: Any) -> None:
        super().__init__(callee)
        instance = self._callee._instance()
        calls.require_infer(instance, "JAX")
        calls.refuse_mutation(instance, "JAX")
        #: A token owns nothing, so these keep the revisions that backward passes may ask for.
        self._ran: deque[Instance] = deque(maxlen=KEPT_REVISIONS)
        self._first = self._outline(instance.program)
        self._announced: object = self._first
        self._catalog = self._lineage.handle._catalog
        self._mark = object()
        notice = weakref.WeakMethod(self._notice)

        def wake() -> None:
            if method := notice():
                method()

        when_collected(self, self._catalog.events.subscribe(wake))

    def _notice(self) -> None:
        """A jitted caller runs no Python of ours, so even a draft has to be announced."""
        current, newest = self._lineage.current, self._catalog.newest(self._lineage)
        if current is None:
            self._ran.clear()
        if current and not (self._lineage.entry.pending and newest is not current.definition):
            self._announce(self._outline(current))
        elif newest:  # A draft has no digest of its own. Whatever is unlike all others will do.
            self._announce(outline(newest) or object())

    def _announce(self, now: object) -> None:
        with _context_lock:
            if now != self._announced:
                self._announced = now
                others = {pair for pair in _context.get_global() if pair[0] is not self._mark}
                mine = {(self._mark, now)} if now != self._first else set()
                _context.set_global(frozenset(others | mine))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        instance = self._callee._instance()
        calls.refuse_mutation(instance, "JAX")
        schema = instance.program.definition.schema
        given: list[Any] = []

        def take(value: Any) -> Slot | None:
            given.extend([value] if value is not None else [])
            return None if value is None else Slot(len(given) - 1)

        args, kwargs = schema.map_inputs(take, args, kwargs)
        call = Call(*arrays.map_nested(self._static, (args, kwargs))).kept()
        site = _Site(self, self._outline(instance.program), call.key(), call)
        return schema.nest_outputs(_jitted(site, *self._as_arrays(given)))

    def _static(self, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise CallError(
                f"[{self.__name__}] an attribute cannot be a traced value. Make it an input, or a "
                "static argument of the jitted function."
            )
        return np.asarray(value) if isinstance(value, jax.Array) else value

    def _as_arrays(self, given: list[Any]) -> list[Any]:
        """A bare number follows the others' dtype, even once `jit` has made an array of it."""
        try:
            values = [jnp.asarray(value) for value in given]
        except (TypeError, ValueError, OverflowError) as error:
            raise CallError(
                f"[{self.__name__}] an input cannot be used: {error} Give arrays or numbers."
            ) from None
        firm = [value.dtype for value in values if not jax.typeof(value).weak_type]

        def settled(value: Any) -> Any:
            if not firm or not jax.typeof(value).weak_type:
                return value
            dtype = arrays.number_beside(np.zeros((), value.dtype).item(), firm).dtype
            return value.astype(jax.dtypes.canonicalize_dtype(dtype))

        return list(map(settled, values))

    def __repr__(self) -> str:
        return f"op {self.__name__} as a JAX function"


@dataclass(frozen=True)
class _Site:
    """All that is static in a call."""

    function: JaxFunction
    outline: str
    key: str
    call: Call = field(compare=False)

    def forward(self, inputs: Sequence[Any]) -> tuple[Any, Any]:
        """The outputs' ports, and a token for the instance that made them."""
        function, instance = self.function, self.function._callee._instance()
        places = self.call.places(instance, [x.dtype for x in inputs])
        specs = places.infer([x.shape for x in inputs], "JAX")
        expected = [(spec.shape, spec.dtype) for port in specs for spec in port]
        for shape, dtype in expected:
            _require_possible(function.__name__, shape, dtype)

        def run(given: list[Array]) -> list[Any]:
            args, kwargs = self.call.on(given)
            result, ran = function._callee._call_with_instance(*args, **kwargs)
            ports = ran.program.definition.schema.ports_of(result)
            if not function._ran or function._ran[-1] is not ran:
                function._ran.append(ran)
            outputs = [output for port in ports for output in port]
            if [(output.shape, output.dtype) for output in outputs] != expected:
                function._announce(object())  # Something that the infer rule reads has changed.
                raise StaleError(
                    f"[{function.__name__}] its outputs' shapes or dtypes have changed since JAX "
                    "traced this call. Call it again, or compile it again if that was done by hand."
                )
            return [*outputs, np.int32(token_of(ran))]

        results = [*(jax.ShapeDtypeStruct(*each) for each in expected), _TOKEN]
        way = _in_order if keeps_state(instance.program.definition) else _callback
        *outputs, token = _final(function.__name__, way, run, results, inputs)
        return nested([len(port) for port in specs], outputs), token

    def backward(self, inputs: Sequence[Any], outputs: Any, token: Any, upstream: Any) -> list[Any]:
        counts, name = [len(port) for port in outputs], self.function.__name__
        flat = [output for port in outputs for output in port]
        floats = [
            g for y, g in zip(flat, jax.tree.leaves(upstream), strict=True) if is_inexact(y.dtype)
        ]
        wanted = [index for index, x in enumerate(inputs) if is_inexact(x.dtype)]

        def run(given: list[Array]) -> list[Any]:
            # JAX's complex gradients are the conjugates of those that rules take and give.
            (ticket,), xs, ys, gs = nested([1, len(inputs), len(flat), len(floats)], given)
            rest = iter(gs)
            gradients = nested(
                counts, [_conjugate(next(rest)) if is_inexact(y.dtype) else None for y in ys]
            )
            found = self.call.gradients(
                instance_of(int(ticket), name), xs, nested(counts, ys), gradients
            )
            return [
                np.zeros_like(xs[i]) if found[i] is None else _conjugate(found[i]) for i in wanted
            ]

        results = [jax.ShapeDtypeStruct(inputs[i].shape, inputs[i].dtype) for i in wanted]
        found = iter(_final(name, _callback, run, results, [token, *inputs, *flat, *floats]))
        return [next(found) if is_inexact(x.dtype) else None for x in inputs]


def _conjugate(array: Any) -> Any:
    return np.asarray(array.conj()) if array.dtype.kind == "c" else array


def _require_possible(op: str, shape: tuple[Any, ...], dtype: Any) -> None:
    if None in shape:
        raise UnsupportedError(
            f"[{op}] infer gave the shape {shape}, but JAX needs every dimension. Pad the result."
        )
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise UnsupportedError(
            f"[{op}] has an output of {dtype}, which JAX has only after "
            'jax.config.update("jax_enable_x64", True). Do that, or return a narrower dtype.'
        )


Run = Callable[[list[Array]], list[Any]]


def _final(op: str, way: Any, run: Run, results: list[Any], inputs: Sequence[Any]) -> Any:
    """A callback whose derivative is refused with the op's name."""
    call = jax.custom_jvp(lambda *given: way(run, results, given))
    call.defjvp(lambda *_: refuse_derivative(op, "second derivative"))
    return call(*inputs)


def _callback(run: Run, results: list[Any], inputs: Sequence[Any]) -> Any:
    def fill(_: object, outputs: list[Any], *buffers: Any) -> None:
        # The buffers die after the call, and a kernel may keep what it is given.
        made = run([np.asarray(buffer).copy() for buffer in buffers])
        for buffer, array in zip(outputs, made, strict=True):
            np.asarray(buffer)[...] = array

    return buffer_callback(fill, results, vmap_method="sequential")(*inputs)


def _in_order(run: Run, results: list[Any], inputs: Sequence[Any]) -> Any:
    """It is slower, but XLA may not merge, drop or reorder it."""

    @jax.custom_batching.sequential_vmap  # type: ignore[untyped-decorator]
    def ordered(*given: Any) -> Any:
        return io_callback(lambda *xs: run(list(map(np.array, xs))), results, *given, ordered=True)

    return ordered(*inputs)


def _plain(site: _Site, *inputs: Any) -> Any:
    return site.forward(inputs)[0]


def _forward(site: _Site, *inputs: Any) -> Any:
    if "backward" not in site.function._callee._instance().program.capabilities:
        outputs = _plain(site, *inputs)
        if any(is_inexact(output.dtype) for port in outputs for output in port):
            raise UnsupportedError(
                f"[{site.function.__name__}] has no backward rule. Attach one with @op.backward, "
                "or put its inputs through jax.lax.stop_gradient."
            )
        return outputs, (inputs, outputs, None)
    outputs, token = site.forward(inputs)
    return outputs, (inputs, outputs, token)


def _backward(site: _Site, kept: Any, upstream: Any) -> Any:
    inputs, outputs, token = kept
    if token is None:
        return (None,) * len(inputs)
    return tuple(site.backward(inputs, outputs, token, upstream))


_differentiable = jax.custom_vjp(_plain, nondiff_argnums=(0,))
_differentiable.defvjp(_forward, _backward)
_jitted = jax.jit(_differentiable, static_argnums=0)
