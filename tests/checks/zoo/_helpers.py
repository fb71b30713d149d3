import numpy as np

import workbench as wb

rng = np.random.default_rng(7)


def normal(*shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def op(*args, infer=lambda x, *_, **__: x, backward=None, reference=None, options=None, **attrs):
    def define(kernel):
        made = wb.op(kernel, **(options or {}))
        if infer:
            made.infer(infer)
        if backward:
            made.backward(backward)
        made.example(*args, **attrs)
        if reference:
            made.reference(reference)
        made.parts = kernel, args, attrs, backward, reference, options
        return made

    return define


def unbroadcast(grad, shape):
    grad = grad.sum(tuple(range(grad.ndim - len(shape))))
    return grad.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


def broadcast(*xs):
    return xs[0].replace(shape=np.broadcast_shapes(*(x.shape for x in xs)))


def reduced(x, **attrs):
    axis, keepdims = attrs.get("axis", -1), attrs.get("keepdims", False)
    return x.replace(shape=np.broadcast_to(0, x.shape).sum(axis, keepdims=keepdims).shape)


def sigmoid_of(x):
    return np.exp(-np.logaddexp(0, -x))


def softmax_of(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return e / e.sum(axis, keepdims=True)
