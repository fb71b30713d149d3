import copy
import gc
import os
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest

import workbench as wb


@pytest.fixture
def torch(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    import torch

    torch.compiler.reset()
    return torch


@pytest.fixture(params=["eager", "compiled"])
def way(request, torch):
    if request.param == "eager":
        return lambda function: function
    return lambda function: torch.compile(function, fullgraph=True, backend="aot_eager")


def counting(torch, function, **options):
    from torch._dynamo.testing import CompileCounterWithBackend

    counter = CompileCounterWithBackend("aot_eager")
    return torch.compile(function, fullgraph=True, backend=counter, **options), counter


def test_every_kind_of_argument(torch, mix, way):
    layer = wb.to_torch(mix)
    x, a, b, bias = (torch.arange(3.0).add(i).requires_grad_() for i in range(4))
    result = way(lambda: layer(x, [a, b], bias, k=3, dims=(0, 1)))()
    torch.testing.assert_close(result.total, 3 * x * x + a + b + bias + 1)
    assert result.best.item() == 2 and len(result.parts) == 2
    (result.total.sum() + result.parts[1].sum()).backward()
    assert [t.grad.tolist() for t in (x, a, b, bias)] == [[0, 6, 12], [1] * 3, [3] * 3, [1] * 3]
    assert way(lambda: layer(x, [], 0.5))().total.tolist() == [0.5, 1.5, 4.5]
    assert torch.autograd.gradcheck(lambda x, a: layer(x, [a]).total, (x.double(), a.double()))


def test_dialects_and_backends(torch, in_dialects, way):
    for op in in_dialects:
        layer = wb.to_torch(op)
        assert way(lambda x, layer=layer: layer(x))(torch.ones(3)).tolist() == [2, 2, 2]


def test_it_passes_opcheck(torch, mix, counter, gain):
    x = torch.arange(4.0, requires_grad=True)

    @wb.op(mutates=("x",))
    def bump(step, x):
        x += step
        return x

    bump.infer(lambda step, x: x)
    for op, args in [
        (mix, (x, [torch.ones(4)])),
        (gain(copies=2), (x,)),
        (bump, (torch.ones(4), torch.ones(4))),
    ]:
        assert set(wb.to_torch(op).opcheck(*args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "complex64", "bool"])
def test_nothing_is_copied(torch, bench, dtype):
    seen = []

    @wb.op
    def spy(x):
        out = x.copy()
        seen.extend([x.dtype.name, x.ctypes.data, out.ctypes.data])
        return out

    x = torch.ones(4, 6).to(getattr(torch, dtype)).T[1::2]
    y = wb.to_torch(spy)(x)
    assert seen == [dtype, x.data_ptr(), y.data_ptr()] and y.dtype == x.dtype


def test_all_of_bfloat16_survives_both_passes(torch, bench):
    same = wb.op(lambda x: x[::-1].copy()[::-1], name="same")
    same.backward(lambda grad, out, x: grad.copy())
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    x = bits.view(torch.bfloat16).requires_grad_()
    y = wb.to_torch(same)(x)
    (grad,) = torch.autograd.grad(y, x, x.detach())
    assert torch.equal(y.view(torch.int16), bits) and torch.equal(grad.view(torch.int16), bits)


def test_transforms(torch, gain, mix):
    layer, mixed, x = wb.to_torch(gain(3)), wb.to_torch(mix), torch.arange(6.0).reshape(2, 3)
    torch.testing.assert_close(torch.vmap(layer, 1)(x), 3 * x.T)
    assert torch.vmap(layer)(x[:0]).shape == (0, 3)
    loss = lambda x: mixed(x, [torch.ones(3)]).total.sum()  # noqa: E731
    torch.testing.assert_close(torch.vmap(torch.func.grad(loss))(x), 2 * x)
    torch.testing.assert_close(torch.func.grad(lambda x: torch.vmap(loss)(x).sum())(x), 2 * x)
    torch.testing.assert_close(torch.func.jacrev(layer)(x[0]), 3 * torch.eye(3))
    torch.testing.assert_close(counting(torch, torch.vmap(layer))[0](x), 3 * x)
    torch.vmap(layer)(x.requires_grad_()).sum().backward()
    assert x.grad.unique().tolist() == [3]
    assert layer(x.to("meta")).shape == (2, 3)


def test_kernel_and_backward_edits_need_no_recompile(torch, gain):
    layer = wb.to_torch(gain(2))
    model, counter = counting(torch, lambda x: layer(x, scale=0.5).sum(), dynamic=True)
    for size, factor, slope in [(3, 2, 2), (4, 6, 2), (5, 6, 8)]:
        gain(factor, slope)
        x = torch.ones(size, requires_grad=True)
        (y := model(x)).backward()
        assert (y.item(), x.grad[0].item()) == (size * factor / 2, slope / 2)
    assert counter.frame_count == 1


def test_shape_edits_go_past_the_recompile_limit(torch, gain):
    layer = wb.to_torch(gain())
    model, counter = counting(torch, lambda x: layer(x) + 1)
    for copies in range(1, 12):
        gain(copies=copies)
        assert model(torch.ones(2)).shape == (2 * copies,)
    layer._callee.rollback()
    assert model(torch.ones(2)).shape == (20,) and counter.frame_count == 11


def test_dimensions_stay_dynamic(torch, bench):
    add = wb.op(lambda a, b: a + b, name="add")
    add.infer(lambda a, b: a.replace(shape=np.broadcast_shapes(a.shape, b.shape)))
    positive = wb.op(lambda x: x[x > 0], name="positive")
    positive.infer(lambda x: x.replace(shape=(None,)))
    first, second = wb.to_torch(add), wb.to_torch(positive)
    model, counter = counting(torch, lambda a, b: 2 * second(first(a, b)), dynamic=True)
    for size in (3, 4, 5):
        assert model(torch.zeros(size, 1), torch.tensor([-1.0, 1])).tolist() == [2] * size
    assert counter.frame_count == 1


def test_attributes_that_a_graph_cannot_hold(torch, bench, way):
    cast = wb.op(lambda x, *, dtype=np.float32, table=None: (x * table).astype(dtype), name="cast")
    cast.infer(lambda x, *, dtype: x.replace(dtype=dtype))
    layer, table = wb.to_torch(cast), np.array([1.0, 2.0])
    assert way(lambda x: layer(x, dtype=int, table=2**40))(torch.ones(1)).item() == 2**40
    for dtype in (np.float16, np.dtype("float16"), torch.float16):
        y = way(lambda x, dtype=dtype: layer(x, dtype=dtype, table=table))(torch.ones(2))
        assert (y.dtype, y.tolist()) == (torch.float16, [1, 2])


def test_a_warm_disk_cache_runs_each_edit(torch, python):
    program = """
        import sys, torch
        factor, slope, copies, writes = map(int, sys.argv[1:])

        @wb.op
        def gain(x): return np.tile(factor * x, copies)
        gain.infer(lambda x: x.replace(shape=(copies * x.shape[0],)))
        gain.backward(lambda grad, out, x: slope * sum(np.split(grad, copies)))

        @wb.op(mutates=("x",) * writes)
        def touch(x):
            if writes: x += 1
            return x + 0
        touch.infer(lambda x: x)

        f, g = wb.to_torch(gain), wb.to_torch(touch)
        x, state = torch.ones(2, requires_grad=True), torch.zeros(1)
        y, _ = torch.compile(lambda x, s: (f(x).sum(), g(s)), fullgraph=True)(x, state)
        y.backward()
        hits = torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]
        print(y.item(), x.grad[0].item(), state.item(), hits > 0)
    """
    assert os.environ["TORCHINDUCTOR_CACHE_DIR"]
    assert python(program, 2, 2, 1, 0).startswith("4.0 2.0 0.0")
    assert python(program, 3, 5, 1, 0) == "6.0 5.0 0.0 True"
    assert python(program, 3, 5, 2, 1).startswith("12.0 10.0 1.0")


def test_in_place_ops(torch, bench, way):
    def define(mutates):
        @wb.op(mutates=mutates)
        def bump(step, x):
            if mutates:
                x += step
            return x + 0

        bump.infer(lambda step, x: x)
        return wb.to_torch(bump)

    layer, x = define(()), torch.zeros(2, 2)
    model = way(lambda x: layer(1.0, x[0]) + x[0])
    assert model(x).tolist() == [0, 0]
    define(("x",))
    assert model(x).tolist() == [2, 2] and x.tolist() == [[1, 1], [0, 0]]
    weight = torch.ones(2, 2, requires_grad=True)
    product = (weight * x).sum()
    model(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    torch.vmap(lambda row: layer(1.0, row))(x)
    assert x.tolist() == [[3, 3], [1, 1]]
    with pytest.raises(wb.UnsupportedError, match="no backward rule"):
        layer(1.0, weight)
    assert weight.unique().tolist() == [1]


def test_a_backward_runs_on_the_revision_of_its_forward(torch, gain, way):
    layer, x = wb.to_torch(gain(2)), torch.ones(2, requires_grad=True)
    y = way(lambda x: layer(x).sum())(x)
    first = weakref.ref(layer._callee._instance().program)
    for factor in range(3, 30):
        gain(factor)(np.ones(1))
    gc.collect()
    y.backward()
    assert x.grad.tolist() == [2, 2]
    del y
    gc.collect()
    assert first() is None


@pytest.mark.parametrize("reentrant", [True, False])
def test_an_edit_inside_a_checkpoint_is_refused(torch, gain, reentrant):
    from torch.utils.checkpoint import checkpoint

    layer, x = wb.to_torch(gain(2)), torch.ones(2, requires_grad=True)
    losses = [
        checkpoint(lambda x: layer(x).square().sum(), x, use_reentrant=reentrant) for _ in range(2)
    ]
    losses[0].backward()
    assert x.grad.tolist() == [8, 8]
    gain(3)
    if not reentrant:
        layer(x)
    with pytest.raises(wb.StaleError, match="checkpointed"):
        losses[1].backward()


def test_equal_calls_are_neither_merged_nor_dropped(torch, counter):
    rng = np.random.default_rng(0)
    noise = wb.op(lambda x: x + rng.random(dtype=np.float32), name="noise")
    noise.infer(lambda x: x)
    noise.backward(lambda grad, out, x: grad.copy())
    count, draw = wb.to_torch(counter.holder(start=10)), wb.to_torch(noise)

    @torch.compile(fullgraph=True)
    def model(x):
        count(x)
        return count(x), count(x), draw(x), draw(x)

    a, b, c, d = model(torch.zeros((), requires_grad=True))
    assert (a.item(), b.item()) == (12, 13) and c != d


def test_what_cannot_work_is_an_error(torch, gain):
    layer, x = wb.to_torch(gain()), torch.ones(2, requires_grad=True)
    (grad,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    with pytest.raises(wb.UnsupportedError, match="no second derivative"):
        grad.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        layer(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2)))
    with pytest.raises(wb.UnsupportedError, match="dense"):
        layer(torch.ones(2).to_sparse())
    with pytest.raises(wb.UnsupportedError, match=r"torch\.int4"):
        layer(torch.empty(2, dtype=torch.int4))
    with pytest.raises(wb.CallError, match="stack the list"):
        layer([x, x]).sum().backward()
    bare = wb.to_torch(wb.op(lambda x: x + 1, name="bare"))
    with pytest.raises(wb.UnsupportedError, match="no backward rule"):
        bare(x)
    with pytest.raises(Exception, match="no infer rule"):
        counting(torch, lambda x: bare(x))[0](torch.ones(2))
    with pytest.raises(wb.CallError, match="Give an op"):
        wb.to_torch(np.sin)


def test_a_kernels_exception_and_a_reset_reach_the_caller(torch, bench, way):
    @wb.op
    def picky(x):
        raise FloatingPointError("too small")

    picky.infer(lambda x: x)
    layer = wb.to_torch(picky)
    model = way(lambda x: layer(x))
    with pytest.raises(FloatingPointError, match="too small"):
        model(torch.ones(2))
    bench.reset()
    with pytest.raises(wb.StaleError, match="reset"):
        model(torch.ones(2))


def test_a_tensor_on_another_device_is_copied_with_one_warning(python):
    assert python("""
        import warnings, torch, torch._lazy.ts_backend
        torch._lazy.ts_backend.init()

        @wb.op(mutates=("count",))
        def tick(count) -> None: count += 1

        double = wb.op(lambda x: 2 * x, name="double")
        double.backward(lambda grad, out, x: 2 * grad)
        x, count = torch.ones(2, device="lazy", requires_grad=True), torch.zeros(1, device="lazy")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            y = wb.to_torch(double)(wb.to_torch(double)(x))
            print(sum("copied there and back" in str(each.message) for each in caught))
            wb.to_torch(tick)(count)
        y.sum().backward()
        print(y.device.type, y.cpu().tolist(), x.grad.cpu().tolist(), count.cpu().item())
    """).splitlines() == ["1", "lazy [4.0, 4.0] [4.0, 4.0] 1.0"]


def test_a_copy_follows_edits_and_a_pickle_does_not(torch, gain):
    layer = wb.to_torch(gain(2))
    copied, pickled = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    gain(3)
    assert (copied(torch.ones(1)).item(), pickled(torch.ones(1)).item()) == (3, 2)


def test_a_gradient_is_of_the_call_as_it_was_made(torch, bench):
    apply = wb.op(lambda x, w, *, f, table=1: f(x) * w * table, name="apply")
    apply.backward(lambda grad, out, x, w, *, f: (f(grad) * w, None))
    layer, x, w = wb.to_torch(apply), torch.ones((), requires_grad=True), np.ones((), np.float32)
    both = torch.func.grad(
        lambda x: layer(x, w, f=lambda v: 2 * v) + layer(x, w, f=lambda v: 3 * v)
    )
    assert both(x) == 5
    y = layer(x, w, f=np.positive)
    w[...] = 7
    assert torch.autograd.grad(y, x) == (1,)
    with pytest.raises(wb.CallError, match="given as an attribute"):
        layer(x, w, f=np.positive, table=torch.ones((), requires_grad=True)).backward()


def test_dynamo_never_compiles_a_kernel_when_it_falls_back(torch, bench):
    seen = []
    bare = wb.op(lambda x: seen.append(torch.compiler.is_compiling()) or x[x > 0], name="bare")
    layer = wb.to_torch(bare)
    assert torch.compile(lambda x: layer(x) + 1, backend="aot_eager")(torch.ones(1)) == 2
    assert seen == [False]


def test_an_op_that_only_a_hook_calls_follows_edits(torch, gain):
    layer, x = wb.to_torch(gain(2)), torch.ones(1, requires_grad=True)
    x.register_hook(layer)
    for factor in (2, 3):
        gain(factor)
        assert torch.autograd.grad(x.sum(), x) == (factor,)


def test_a_stored_function_still_opens(torch, use_stored):
    def use(function):
        x = torch.ones(2, requires_grad=True)
        y = function(x)
        assert y.tolist() == torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 2]

    use_stored(Path(__file__).parent / "stored/format1-torch-python3.11.pickle", use)
