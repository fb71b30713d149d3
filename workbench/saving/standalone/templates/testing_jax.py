import jax
import jax.numpy as jnp

from workbench.saving.standalone.templates.testing import _pattern, _spacings, _summary


def _jax_results(function, args, kwargs, wide=False, gradients=False):
    """`wide` is float32, unless JAX has been set to 64 bits."""
    leaves, tree = jax.tree.flatten((args, kwargs))

    def is_float(x):
        return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)

    def call(*floats):
        rest = iter(floats)
        args, kwargs = tree.unflatten(
            [next(rest) if is_float(x) else x for x in leaves]
        )
        return jax.tree.leaves(function(*args, **kwargs))

    def loss(floats):
        return sum((y * _pattern(y.shape)).sum() for y in call(*floats) if is_float(y))

    inputs = [x.astype(float) if wide else x for x in leaves if is_float(x)]
    values, found = call(*inputs), jax.grad(loss)(inputs) if gradients else []
    return _summary(
        values, found, inputs, _spacings(filter(is_float, [*inputs, *values]))
    )
