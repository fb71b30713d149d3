import dataclasses
import math

import numpy as np


def _as_arrays(*inputs):
    """Convert array-likes. A bare number takes the dtype of the arrays."""
    if {*map(type, inputs)} == {np.ndarray}:
        return inputs
    given = [x for x in inputs if x is not None and type(x) not in (int, float)]
    dtypes = [np.asarray(x).dtype for x in given]

    def convert(x):
        is_number = type(x) in (int, float) and dtypes
        return np.asarray(x, np.result_type(x, *dtypes) if is_number else None)

    return [x if x is None else convert(x) for x in inputs]


def _filled(gradients, outputs):
    """Put zeros in the place of each missing gradient of a float output."""
    if isinstance(outputs, (list, tuple)):
        gradients = [None] * len(outputs) if gradients is None else gradients
        items = map(_filled, gradients, outputs)
        return getattr(outputs, "_make", type(outputs))(items)
    if outputs is None or outputs.dtype.kind in "biu":
        return None
    return np.full_like(outputs, 0 if gradients is None else gradients)


@dataclasses.dataclass
class Spec:
    """The shape and dtype of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __post_init__(self):
        if not isinstance(self.shape, tuple):
            self.shape = tuple(np.ravel(self.shape).tolist())
        self.dtype, self.ndim = np.dtype(self.dtype), len(self.shape)
        self.size = math.prod(self.shape)

    def replace(self, shape=None, dtype=None):
        shape = self.shape if shape is None else shape
        return Spec(shape, self.dtype if dtype is None else dtype)


def _spec(x):
    if isinstance(x, (list, tuple)):
        return [_spec(each) for each in x]
    return x if x is None else Spec(x.shape, x.dtype)


def _run_cpp(run, inputs, like, attributes, mutated=()):
    """Return new arrays that are `like` those, filled by a C++ kernel.

    It takes contiguous arrays, and computes half precision in float32.
    """
    arrays = *inputs, *like
    if (
        all(hasattr(x, "dtype") and x.dtype.itemsize != 2 for x in arrays)
        and not mutated
    ):
        outputs = [np.empty(y.shape, y.dtype) for y in like]
        run(*[np.asarray(x, None, "C") for x in inputs], *outputs, *attributes)
        return outputs

    def wide(dtype):
        return np.float32 if dtype.itemsize == 2 and dtype.kind in "fV" else dtype

    def each(function, *values):
        if isinstance(values[0], (list, tuple)):
            return [each(function, *items) for items in zip(*values, strict=True)]
        return None if values[0] is None else function(*values)

    given = each(lambda x: np.asarray(x, wide(x.dtype), "C"), inputs)
    outputs = each(lambda y: np.empty(y.shape, wide(y.dtype)), like)
    run(*given, *outputs, *attributes)
    for index in mutated:
        each(lambda x, y: x is y or np.copyto(x, y), inputs[index], given[index])
    return each(lambda y, spec: y.astype(spec.dtype, copy=False), outputs, like)
