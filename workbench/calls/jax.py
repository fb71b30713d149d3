"""The runner of ops that are written in JAX."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from workbench.calls.call import Call, Tensor
from workbench.calls.hosted import HostedRunner
from workbench.calls.runner import Arrays, Live, outputs_in

_UNOPTIMIZED = {"xla_backend_optimization_level": 0}
_SETTINGS = ["jax_enable_x64", "jax_default_matmul_precision", "jax_numpy_rank_promotion"]
_SETTINGS += ["jax_numpy_dtype_promotion", "jax_default_prng_impl", "jax_platforms"]


def _width(tensors: Mapping[str, Tensor]) -> Any:
    """JAX would quietly round 64-bit arrays to 32 bits."""
    is_wide = any(jax.dtypes.canonicalize_dtype(t.dtype) != t.dtype for t in tensors.values())
    return jax.enable_x64(is_wide or jax.config.jax_enable_x64)


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """One quick compilation for each shape, in place of one for each primitive."""
    jitted = jax.jit(function, compiler_options=_UNOPTIMIZED)

    def run(*arrays: Any) -> Any:
        with contextlib.suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            return jax.block_until_ready(jitted(*arrays))
        return jax.block_until_ready(function(*arrays))  # It looks at values.

    return run


_pull = _compiled(lambda transposed, upstream: transposed(upstream)[0])


class JaxRunner(HostedRunner):
    library, layouts = "jax", ()
    dtypes = ("float64", "float32", "float16", "bfloat16")
    refusals = (IndexError, ZeroDivisionError, jax.errors.JaxRuntimeError)
    has_backward = differentiates = compiles = may_alias = True

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._functions: dict[str, Callable[..., Any]] = {}

    def _describe(self, array: Any) -> tuple[Tensor, object]:
        return Tensor.of(np.array(array), device=self.host.device(array)), None

    def _dense(self, tensor: Tensor) -> Any:
        with _width({"": tensor}):
            return self.host.from_host(tensor.values.astype(tensor.dtype), tensor.device)

    def _views(self, tensors: list[Tensor]) -> list[Any]:
        return list(map(self._dense, tensors))

    def shares_memory(self, one: Any, other: Any) -> bool:
        return False

    def settings(self) -> Any:
        return {name: getattr(jax.config, name) for name in _SETTINGS}

    def configure(self, settings: Any) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)

    def _of(self, call: Call, kernel: str, fixed: Arrays) -> Callable[[Arrays], Any]:
        """Return a function from the other inputs to the float outputs, and all the outputs."""

        def run(free: Arrays) -> tuple[Arrays, Arrays]:
            found = outputs_in(self.prepare(call, kernel, fixed | free)[0]())
            arrays = ((k, y) for k, y in found.items() if isinstance(y, jax.Array))
            return {k: y for k, y in arrays if jax.dtypes.issubdtype(y.dtype, np.inexact)}, found

        return run

    def start(
        self, call: Call, kernel: str, wanted: Collection[str] | None, after: Live | None = None
    ) -> Live:
        def forward(free: Arrays, fixed: Arrays) -> Any:
            function = self._of(call, kernel, fixed)
            return jax.vjp(function, free, has_aux=True) if free else ({}, None, function({})[1])

        # A compiled function is traced for the first call with these constants, and kept.
        key = repr((kernel, call.constants, call.defaulted, list(call.tensors)))
        if key not in self._functions:
            self._functions[key] = _compiled(forward)
        arrays = self.build(call.tensors)
        free = {label: arrays[label] for label in wanted or ()}
        with _width(call.tensors):
            fixed = {label: each for label, each in arrays.items() if label not in free}
            floats, transposed, outputs = self._functions[key](free, fixed)

        def pullback(upstream: Arrays) -> Arrays:
            with _width(call.tensors):
                filled = {k: upstream.get(k, np.zeros(y.shape, y.dtype)) for k, y in floats.items()}
                return dict(_pull(transposed, filled))

        ordered = dict(sorted(outputs.items(), key=lambda pair: (len(pair[0]), pair[0])))
        # The op may have donated the inputs, and cannot have written to them.
        return Live({}, ordered, pullback if free else None, list(floats))

    def second_derivative(
        self, call: Call, kernel: str, upstream: Mapping[str, Tensor], along: Mapping[str, Tensor]
    ) -> Arrays | None:
        arrays, given, direction = map(self.build, (call.tensors, upstream, along))
        function = self._of(call, kernel, arrays)

        def loss(free: Arrays) -> Any:
            outputs = function(free)[0]
            return sum((outputs[label] * each).sum() for label, each in given.items())

        def slope(free: Arrays) -> Any:
            return sum((g * direction[label]).sum() for label, g in jax.grad(loss)(free).items())

        with _width(call.tensors):
            return dict(_compiled(jax.grad(slope))({label: arrays[label] for label in along}))

    def device_uses_tf32(self, call: Call, kernel: str) -> bool:
        is_exact = jax.config.jax_default_matmul_precision in ("highest", "float32")
        return jax.default_backend() == "gpu" and not is_exact
