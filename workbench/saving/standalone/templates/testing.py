import numpy as np


def _leaves(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, (list, tuple)):
        return [leaf for each in value for leaf in _leaves(each)]
    return [] if value is None else [value]


def _pattern(shape):
    """Return numbers that have no simple sum, for an upstream gradient."""
    return np.sin(0.7 * np.arange(np.prod(shape)) + 1).reshape(shape) + 0.25


def _assert_close(found, expected, exact=None):
    """Each has the values, the gradients, the dtype's spacing and the largest input.

    The op may err a few times as much as the reference does against `exact` results.
    Where the reference is not finite, it may give anything.
    """
    _, _, spacing, largest = found
    for power, name in enumerate(("result", "gradient")):
        truths = (exact or expected)[power]
        for got, want, truth in zip(found[power], expected[power], truths, strict=True):
            assert got.shape == want.shape
            kept = np.isfinite(want) & np.isfinite(truth)
            atol = 4 * np.abs(want - truth)[kept].max(initial=0)
            share = max(1e-4 if power else 2e-5, 4 * spacing * (1 + power))
            atol += share * np.abs(truth[kept]).max(initial=0) * (spacing > 0)
            atol += min(spacing, 1e-6) * largest ** (1 + power)
            np.testing.assert_allclose(got[kept], truth[kept], 0, atol, err_msg=name)


def _compare(results, op, reference, case):
    """`case` makes the arguments anew for each call."""
    try:
        exact = results(reference, *case(), wide=True)
    except (RuntimeError, TypeError, ValueError, AssertionError):
        exact = None  # It does not take float64.
    _assert_close(results(op, *case()), results(reference, *case()), exact)


def _summary(values, gradients, inputs, spacings):
    def exactly(arrays):
        return [np.asarray(x, complex if np.iscomplexobj(x) else float) for x in arrays]

    sizes = (np.abs(x[np.isfinite(x)]).max(initial=0) for x in exactly(inputs))
    return exactly(values), exactly(gradients), max([0, *spacings]), max([0, *sizes])


def _spacings(arrays):
    halves = {"bfloat16": 2**-7}
    floats = (x.dtype for x in arrays if "float" in x.dtype.name or x.dtype.kind == "c")
    return [halves.get(each.name) or float(np.finfo(each).eps) for each in floats]


def _strided(array, strides):
    """Return the same values with those strides, which count elements."""
    steps = [step * (n - 1) for step, n in zip(strides, array.shape, strict=True)]
    memory = np.full(sum(map(abs, steps)) + 1, 77).astype(array.dtype)
    start = memory[-sum(step for step in steps if step < 0) :]
    view = np.lib.stride_tricks.as_strided(
        start, array.shape, np.multiply(strides, array.itemsize)
    )
    view[...] = array
    return view


def _numpy_results(function, args, kwargs, wide=False, slope=False, mutated=False):
    """With `slope`, the gradient is one slope, by `vjp` or else by differences."""

    def is_float(x):
        return isinstance(x, np.ndarray) and x.dtype.kind == "f"

    def moved(step):
        return [x + step * _pattern(x.shape) if is_float(x) else x for x in args]

    def loss(step):
        outputs = map(np.asarray, _leaves(function(*moved(step), **kwargs)))
        return sum((y * _pattern(y.shape)).sum() for y in outputs if is_float(y))

    np.random.seed(0)
    args, slopes = moved(0) if wide else args, []
    inputs = [x.copy() for x in _leaves(args) if is_float(x)]
    values = _leaves([function(*args, **kwargs), args if mutated else None])
    values = [np.asarray(y) for y in values]
    if slope and hasattr(function, "vjp"):
        out, pullback = function.vjp(*args, **kwargs)
        upstream = [_pattern(y.shape) for y in _leaves(out)]
        found = pullback(upstream if isinstance(out, (list, tuple)) else upstream[0])
        pairs = zip(args, found if isinstance(found, tuple) else [found], strict=False)
        terms = (
            (g * _pattern(x.shape)).sum()
            for x, g in pairs
            if is_float(x) and g is not None
        )
        slopes.append(sum(terms))
    elif slope:
        left, right = (loss(0) - loss(-1e-6)) / 1e-6, (loss(1e-6) - loss(0)) / 1e-6
        slopes.append((left + right) / 2 if np.isclose(left, right, 1e-3) else np.nan)
    return _summary(values, slopes, inputs, _spacings([*inputs, *values]))
