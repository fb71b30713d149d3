"""JAX. Its arrays never change, so those that it shares with NumPy are read-only."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from workbench.schema.arrays import map_nested
from workbench.schema.dtypes import Array


def owns(value: object) -> bool:
    return isinstance(value, jax.Array)


def to_host(array: Any) -> Array:
    return np.asarray(array)


def from_host(array: Array) -> Any:
    return jax.device_put(array, jax.local_devices(backend="cpu")[0], may_alias=True)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    arrays = [each for each in jax.tree.leaves((args, kwargs)) if isinstance(each, np.ndarray)]
    # Without this, JAX would quietly round 64-bit inputs to 32 bits.
    narrowed = any(jax.dtypes.canonicalize_dtype(a.dtype) != a.dtype for a in arrays)
    with jax.enable_x64(narrowed or jax.config.jax_enable_x64):
        args, kwargs = map_nested(
            lambda each: from_host(each) if isinstance(each, np.ndarray) else each, (args, kwargs)
        )
        result = function(*args, **kwargs)
    return jax.tree.map(lambda each: to_host(each) if owns(each) else each, result)
