import gc
import inspect
import weakref

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as hnp

import workbench as wb

X = np.arange(6.0).reshape(2, 3)


@pytest.fixture
def same(bench):
    op = bench.op(lambda x: x, name="same")
    op.infer(lambda x: x)
    return op


class Dlpack:
    def __init__(self, array, device=1):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


@st.composite
def strided_arrays(draw):
    shapes = hnp.array_shapes(min_dims=0, min_side=0, max_dims=9, max_side=2)
    dtypes = hnp.boolean_dtypes() | hnp.integer_dtypes() | hnp.floating_dtypes()
    array = draw(hnp.arrays(dtypes | hnp.complex_number_dtypes(), shapes))
    array = array.transpose(draw(st.permutations(range(array.ndim))))
    array = array[(*(draw(st.slices(n)) for n in array.shape), ...)]
    return np.broadcast_to(array, (2, *array.shape)) if draw(st.booleans()) else array


def test_any_strides_rank_and_dtype_survive(same):
    @settings(derandomize=True, max_examples=200, deadline=None, database=None)
    @given(strided_arrays())
    def check(array):
        result = same(array)
        assert result.dtype == array.dtype.newbyteorder("=") and result.flags.writeable
        np.testing.assert_array_equal(result, array.astype(result.dtype), strict=True)

    check()


@pytest.mark.parametrize("shape", [(), (0,), (0, 3)])
def test_empty_and_scalar_shapes_survive_every_path(bench, same, shape):
    same.backward(lambda grad, out, x: grad)
    x = np.ones(shape)
    out, pullback = same.vjp(x)
    results = [out, pullback(x), same(Dlpack(x)), same.holder()(x), same.revisions[0](x)]
    assert {result.shape for result in results} == {shape}


def test_every_bfloat16_bit_pattern_survives(same):
    bits = np.arange(2**16, dtype=np.uint16)
    assert (same(bits.view(ml_dtypes.bfloat16)).view(np.uint16) == bits).all()


@pytest.mark.parametrize("name", ["int4", "float8_e5m2", "float4_e2m1fn", "float8_e4m3fn"])
def test_the_dtypes_of_ml_dtypes_are_accepted(same, name):
    assert same(np.ones(2, getattr(ml_dtypes, name))).dtype.name == name


def test_kernels_get_read_only_views_of_plain_arrays(bench):
    seen = []
    op = bench.op(lambda x: seen.append(x) or x.sum(), name="peek")
    for value in (X.T, Dlpack(X), X.view(np.recarray), memoryview(X)):
        op(value)
    assert all(type(x) is np.ndarray and np.shares_memory(x, X) for x in seen)
    assert not any(x.flags.writeable for x in seen) and X.flags.writeable


def test_a_kept_view_is_never_reused_or_left_dangling(bench):
    kept = []
    keepers = [lambda x: x, lambda x: x[1:], memoryview, weakref.ref, lambda x: x.flat]
    op = bench.op(lambda x, *, keep: kept.append(keep(x)) or x.sum(), name="keeper")
    for value, keep in enumerate(keepers):
        op(np.full(100, value), keep=keep)
        op(np.full(100, -1), keep=len)
    gc.collect()
    assert [kept[0][5], kept[2][5], kept[4][5], kept[6](), kept[8][5]] == [0, 1, 2, None, 4]


def test_a_call_keeps_no_reference_to_its_input(same):
    x = np.ones(3)
    alive = weakref.ref(x)
    same(x)
    del x
    assert alive() is None


@pytest.mark.parametrize(
    ("other", "number", "dtype"),
    [
        ("float32", 2.0, "float32"),
        ("int8", 2, "int8"),
        ("int32", 0.5, "float64"),
        (ml_dtypes.bfloat16, 2.0, "bfloat16"),
    ],
)
def test_a_bare_number_follows_the_other_inputs(bench, other, number, dtype):
    first = bench.op(lambda a, b: a, name="first")
    assert first(number, np.ones(2, other)).dtype.name == dtype


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {}, "missing a required argument: 'w'"),
        ((X, X, X), {}, "too many positional"),
        ((X, X), {"x": X}, "multiple values"),
        ((X, X), {"scal": 2.0}, "no input or attribute 'scal'. Did you mean 'scale'"),
        ((X, None), {}, "input 'w' cannot be used: it is None"),
        ((X, "text"), {}, "not an array of booleans or numbers"),
        ((X, [[1], [1, 2]]), {}, "inhomogeneous"),
        ((X, np.ma.masked_array(X)), {}, "mask would be lost"),
        ((X.astype("uint8"), 300), {}, "300 does not fit in uint8"),
        ((X, Dlpack(X, device=2)), {}, r"on a GPU or other device \(CUDA\).*\.cpu\(\)"),
    ],
)
def test_arguments_that_do_not_fit(bench, args, kwargs, message):
    gain = bench.op(lambda x, w, *, scale=1.0: x * w, name="gain")
    with pytest.raises(wb.CallError, match=rf"\[gain\] .*{message}"):
        gain(*args, **kwargs)


def test_an_undeclared_write_is_refused(bench):
    op = bench.op(lambda x: np.negative(x, out=x), name="negate")
    x = np.ones(2)
    with pytest.raises(ValueError, match="read-only"):
        op(x)
    assert x[0] == 1


def test_a_mutated_input_is_written_in_place_and_returned_as_itself(bench):
    op = bench.op(lambda x: np.negative(x, out=x), name="negate", mutates=("x",))
    whole = np.ones(4)
    part = whole[::2]
    assert op(part) is part and whole.tolist() == [-1, 1, -1, 1]
    if np.lib.NumpyVersion(np.__version__) < "2.2.5":
        with pytest.raises(wb.CallError, match=r"needs NumPy 2\.2\.5"):
            op(Dlpack(whole))
    else:
        op(Dlpack(whole))
        assert whole[0] == 1
    for unwritable in ([1.0], 1.0, np.broadcast_to(1.0, 2), np.ones(2, ">f8")):
        with pytest.raises(wb.CallError, match="the op writes to it"):
            op(unwritable)


def test_a_result_that_anything_else_holds_is_copied(bench):
    buffer = np.zeros(3)

    @bench.op(outputs=("view", "kept", "first", "second", "broadcast"))
    def leaky(x):
        twice = x + 1
        return x[0], buffer[:2], twice, twice, np.broadcast_to(np.ones(1), 3)

    results = [*leaky(X), X, buffer]
    assert all(result.flags.writeable for result in results)
    assert not any(np.shares_memory(a, b) for a in results for b in results if a is not b)


def test_a_result_that_nothing_else_holds_is_not_copied(bench):
    addresses = []

    @bench.op
    def fresh(x):
        result = (x + 1).reshape(-1)[1:]
        addresses.append(result.ctypes.data)
        return result

    assert fresh(X).ctypes.data == addresses[0]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned None"),
        ("text", "returned 'text'"),
        ((X, X), "is one array, but the kernel returned a tuple of 2"),
        (np.array(["a"]), "<U1"),
        (
            X.T,
            r"infer gave float64 \(2, 3\) for output 'out', but the kernel returned float64 \(3, 2\)",
        ),
        (X.astype("float32"), r"returned float32 \(2, 3\).*test_calls.py:\d+:\n    op.infer"),
    ],
)
def test_results_are_checked(bench, result, message):
    op = bench.op(lambda x: result, name="wrong")
    op.infer(lambda x: x)
    with pytest.raises(wb.ContractError, match=rf"\[wrong\] .*{message}"):
        op(X)


def test_infer_runs_once_for_what_it_reads(bench):
    runs = []
    op = bench.op(lambda x, *, k, unread=0: x[x > 0], name="positive")
    op.infer(lambda x, *, k: runs.append(k) or x.replace(shape=(None,)))
    values = [
        1,
        1.0,
        True,
        -1,
        -2,
        (1,),
        [1],
        np.float32(1),
        "1",
        np.float32,
        np.dtype("f4"),
        X,
        X + 1,
    ]
    for unread, k in enumerate(values * 2):
        op(X, k=k, unread=unread)
    assert len(runs) == len(values)


def test_a_cached_shape_is_not_blamed_after_a_shared_object_changes(bench):
    settings = {"width": 1}
    op = bench.op(lambda x: np.zeros(settings["width"]), name="zeros")
    op.infer(lambda x: wb.Spec((settings["width"],), float))
    for settings["width"] in (1, 1, 2, 2, 1):
        assert op(X).shape == (settings["width"],)


def test_a_kernel_error_points_at_the_kernel(bench):
    error = FloatingPointError("scale underflowed")

    @bench.op
    def rescale(x):
        raise error

    with pytest.raises(FloatingPointError) as caught:
        rescale(X)
    assert caught.value is error and error.__notes__ == ["in op 'rescale', revision 1"]
    assert [entry.name for entry in caught.traceback][1:] == ["rescale"]


def test_an_op_looks_like_its_kernel(bench):
    def gain(x, *, scale: float = 1.0):
        """Scale x."""

    op = bench.op(gain)
    assert (op.__name__, op.__doc__, op.__wrapped__) == ("gain", "Scale x.", gain)
    assert inspect.signature(op) == inspect.signature(gain)


def test_a_class_with_infer_alone_cannot_execute(bench):
    @bench.op
    class ShapeOnly:
        def infer(self, xs: list[wb.Spec]) -> wb.Spec:
            return xs[0]

    with pytest.raises(wb.UnsupportedError, match=r"\[ShapeOnly\].*no execute"):
        ShapeOnly([X])


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (wb.DefinitionError, TypeError),
        (wb.CallError, TypeError),
        (wb.ContractError, ValueError),
        (wb.UnsupportedError, NotImplementedError),
        (wb.InUseError, RuntimeError),
        (wb.StaleError, RuntimeError),
        (wb.LoadError, ImportError),
        (wb.BuildError, RuntimeError),
    ],
)
def test_errors_derive_from_ours_and_a_builtin(error, builtin):
    assert issubclass(error, wb.WorkbenchError) and issubclass(error, builtin)


@pytest.mark.heavy
def test_torch_tensors_cross_without_a_copy(bench, same):
    import torch

    bits = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    result = same(bits.view(torch.bfloat16))
    assert result.dtype == ml_dtypes.bfloat16 and (result.view(np.int16) == bits.numpy()).all()
    tensor = torch.ones(2, 2, dtype=torch.bfloat16)
    bench.op(lambda x: x.fill(3), name="fill", mutates="x")(tensor.T[0])
    assert tensor.tolist() == [[3, 1], [3, 1]]
    assert same(torch.tensor([1 + 2j]).conj().imag) == -2
    for refused in (torch.ones(1, requires_grad=True), torch.ones(1, device="meta")):
        with pytest.raises(wb.CallError, match="cannot be used"):
            same(refused)
