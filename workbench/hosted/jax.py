"""Ops written in JAX."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from workbench.hosted.hosts import Backward, Flat, Host
from workbench.schema.dtypes import Array, is_inexact

_NO_DERIVATIVE = re.compile(
    r"[Dd]ifferentiation (rule|does not|not)|not support JVP|Linearization failed|[Tt]ranspose rule"
)
_UNOPTIMIZED = {"xla_backend_optimization_level": 0}
# It is in the key of every `jit` cache, so a new value makes jitted callers trace again.
_edits = jax.make_user_context(0)


def _is_key(array: Any) -> bool:
    raw = array.dtype == np.uint32 and array.shape == (2,)
    return bool(raw or jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def _has_no_derivative(error: Exception) -> bool:
    return isinstance(error, NotImplementedError) or bool(_NO_DERIVATIVE.search(str(error)))


class _Jax(Host):
    name, title, differentiates, compiles = "jax", "JAX", True, True

    def is_input(self, value: Any) -> bool:
        """True for an array. A key for random numbers is a constant, as a seed is."""
        return isinstance(value, jax.Array | np.ndarray) and not _is_key(value)

    is_output = is_input

    def copy(self, array: Any) -> Any:
        return jax.numpy.array(array)  # The op may donate it.

    def device(self, array: Any) -> Any:
        is_placed = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
        return min(each.id for each in array.devices()) if is_placed else None

    def from_host(self, array: Array, device: Any) -> Any:
        return jax.device_put(array, jax.devices()[device or 0])

    def wait(self, arrays: Sequence[Any]) -> None:
        jax.block_until_ready(arrays)

    @contextlib.contextmanager
    def looking(self, arrays: Sequence[Any], autocast: str = "") -> Iterator[None]:
        wide = any(jax.dtypes.canonicalize_dtype(a.dtype) != a.dtype for a in arrays)
        with jax.enable_x64(wide or jax.config.jax_enable_x64):
            yield

    def prepared(self, function: Flat) -> Flat:
        """Return it jitted, so that a shape costs one compilation, and not one a primitive."""
        jitted = jax.jit(lambda xs: function(xs), compiler_options=_UNOPTIMIZED)

        def run(arrays: Sequence[Any]) -> list[Any]:
            try:
                return list(jitted(arrays))
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # It looks at values.
                return function(arrays)

        return run

    def vjp(self, function: Flat, arrays: Sequence[Any]) -> tuple[list[Any], Flat]:
        try:
            outputs, transposed = jax.vjp(lambda *xs: function(xs), *arrays)
        except Exception as error:
            if not _has_no_derivative(error):
                raise
            return function(arrays), lambda _: [None] * len(arrays)

        def pullback(upstream: Sequence[Any]) -> list[Any]:
            filled = [
                np.zeros(y.shape, y.dtype if is_inexact(y.dtype) else jax.dtypes.float0)
                if g is None or not is_inexact(y.dtype)
                else g.astype(y.dtype)
                for y, g in zip(outputs, upstream, strict=True)
            ]
            try:
                return [None if g.dtype == jax.dtypes.float0 else g for g in transposed(filled)]
            except Exception as error:
                if not _has_no_derivative(error):
                    raise
                return [None] * len(arrays)

        return outputs, pullback

    def specs(self, function: Flat, specs: Sequence[Any], device: Any) -> list[tuple[Any, Any]]:
        shapes = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in specs]
        with self.looking(shapes):
            return [(y.shape, y.dtype) for y in jax.eval_shape(lambda xs: function(xs), shapes)]

    def with_gradient(self, forward: Flat, backward: Backward, arrays: Sequence[Any]) -> list[Any]:
        def keeping(*xs: Any) -> Any:
            outputs = forward(xs)
            return outputs, (xs, outputs)

        call: Any = jax.custom_vjp(lambda *xs: forward(xs))
        call.defvjp(keeping, lambda saved, upstream: tuple(backward(saved[0], saved[1], upstream)))
        return list(call(*arrays))

    def with_fallback(
        self, forward: Flat, backward: Backward, launches: bool, arrays: Sequence[Any]
    ) -> list[Any]:
        is_traced = any(isinstance(x, jax.core.Tracer) for x in arrays)
        if is_traced and not self.differentiates_all(forward, arrays, launches):
            return self.with_gradient(forward, backward, arrays)
        return forward(arrays)

    def differentiates_all(self, forward: Flat, arrays: Sequence[Any], launches: bool) -> bool:
        def transposed(*xs: Any) -> Any:
            outputs, pullback = jax.vjp(lambda *given: forward(given), *xs)
            return pullback(
                [
                    y if is_inexact(y.dtype) else np.zeros(y.shape, jax.dtypes.float0)
                    for y in outputs
                ]
            )

        try:
            jax.eval_shape(transposed, *arrays)
        except Exception:
            return False
        return True

    def export(self, op: Any) -> Any:
        from workbench.exports.jax import export

        return export(op)

    def announce_edit(self) -> None:
        _edits.set_global(_edits.get_global() + 1)


HOST = _Jax()
