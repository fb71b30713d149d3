import jax
import numpy as np


def _arrays_in(value):
    kinds = jax.Array, np.ndarray
    return [x for x in jax.tree.leaves(value) if isinstance(x, kinds)]


def _with_arrays(value, arrays):
    rest = iter(arrays)
    return jax.tree.map(lambda x: next(rest) if _arrays_in(x) else x, value)


def _with_vjp(forward, gradients, args):
    def flat(*inputs):
        return forward(*_with_arrays(args, inputs))

    call = jax.custom_vjp(flat)
    call.defvjp(
        lambda *inputs: (out := flat(*inputs), (inputs, out)),
        lambda saved, grad: tuple(gradients(*saved, grad)),
    )
    return call(*_arrays_in(args))


def _with_backward(forward, backward, *args):
    """Return `forward(*args)`, whose gradient is `backward(grad, out, needs, *args)`.

    That returns a gradient for each argument with arrays.
    """
    counts = [len(_arrays_in(each)) for each in args if _arrays_in(each)]

    def gradients(inputs, out, grad):
        needs = (True,) * len(counts)
        found = backward(grad, out, needs, *_with_arrays(args, inputs))
        for count, each in zip(counts, found if counts[1:] else [found], strict=True):
            yield from [None] * count if each is None else jax.tree.leaves(each)

    return _with_vjp(forward, gradients, args)


def _with_gradient_of(original, kernel, *args):
    """Return `kernel(*args)`. The backward pass runs `original` to get its gradient."""

    def gradients(inputs, _, grad):
        return jax.vjp(lambda *xs: original(*_with_arrays(args, xs)), *inputs)[1](grad)

    return _with_vjp(kernel, gradients, args)


def _result_like(original, *args):
    inputs = _arrays_in(args)
    return jax.eval_shape(lambda *xs: original(*_with_arrays(args, xs)), *inputs)


def _in_numpy(kernel, original, *args):
    """Call a NumPy function on JAX's arrays."""

    def call(*inputs):
        return kernel(*_with_arrays(args, map(np.asarray, inputs)))

    like = _result_like(original, *args)
    return jax.pure_callback(call, like, *_arrays_in(args), vmap_method="sequential")


def _in_jax(kernel, *args, **kwargs):
    """Call a JAX function on NumPy arrays."""
    inputs = _arrays_in((args, kwargs))
    with jax.enable_x64(any(x.itemsize >= 8 for x in inputs)):
        args, kwargs = _with_arrays((args, kwargs), map(jax.numpy.asarray, inputs))
        return jax.tree.map(np.array, kernel(*args, **kwargs))


def _run_cpp(run, inputs, like, attributes):
    """Return new arrays that are `like` those, filled by a C++ kernel.

    It takes contiguous arrays, and computes half precision in float32.
    """
    forms, tree = jax.tree.flatten(like, lambda y: y is None)

    def wide(x):
        return np.float32 if x.dtype.itemsize == 2 and x.dtype.kind in "fV" else x.dtype

    def call(*given):
        given = [x if x is None else np.asarray(x, wide(x), "C") for x in given]
        outputs = [y if y is None else np.empty(y.shape, wide(y)) for y in forms]
        run(*given, *outputs, *attributes)
        return jax.tree.map(
            lambda y, x: y.astype(x.dtype), tree.unflatten(outputs), like
        )

    like = jax.tree.map(lambda y: jax.ShapeDtypeStruct(y.shape, y.dtype), like)
    return jax.pure_callback(call, like, *inputs, vmap_method="sequential")
