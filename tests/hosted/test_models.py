"""Capturing and recording the layers of a model from `transformers`."""

import copy
import gc
import itertools
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
import torch
import transformers
import triton
import triton.language as tl
from transformers.models.llama import modeling_llama as llama

import workbench as wb
from workbench.recording import values

IDS = torch.arange(1, 7)[None]
CPP = """
template <class T>
void kernel(wb::In<T> x, wb::In<T> weight, wb::Out<T> y, double variance_epsilon) {
  for (int64_t row = 0, n = weight.size; row < x.size; row += n) {
    T sum = 0;
    for (int64_t i = 0; i < n; ++i) sum += x[row + i] * x[row + i];
    const T scale = 1 / std::sqrt(sum / n + T(variance_epsilon));
    for (int64_t i = 0; i < n; ++i) y[row + i] = x[row + i] * scale * weight[i];
  }
}"""


@triton.jit
def _norm(x, w, y, n, eps, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0).to(tl.int64) * n + at
    v = tl.load(x + row, at < n, 0).to(tl.float32)
    tl.store(y + row, v * tl.rsqrt(tl.sum(v * v) / n + eps) * tl.load(w + at, at < n), at < n)


def in_triton(hidden_states, weight, *, variance_epsilon):
    x, n = hidden_states.contiguous(), len(weight)
    y = torch.empty_like(x, dtype=torch.result_type(x, weight))
    _norm[(x.numel() // n,)](
        x, weight.contiguous(), y, n, variance_epsilon, triton.next_power_of_2(n)
    )
    return y


def in_torch(x, weight, *, variance_epsilon):
    wide = x.float()
    return weight * (wide * (wide.square().mean(-1, keepdim=True) + variance_epsilon).rsqrt()).to(
        x.dtype
    )


def tiny():
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    model = llama.LlamaForCausalLM(llama.LlamaConfig(vocab_size=32, num_hidden_layers=2, **sizes))
    for each in model.parameters():
        torch.nn.init.normal_(each, 0, 0.5)
    return model


@pytest.fixture
def model(bench):
    return tiny()


def step(model):
    model.zero_grad()
    result = model(IDS, labels=IDS)
    result.loss.backward()
    return [result.logits, *(each.grad.clone() for each in model.parameters())]


def greedy(model):
    return model.generate(IDS, max_new_tokens=4, do_sample=False, pad_token_id=0).tolist()


def captures():
    return (
        wb.capture(llama.LlamaRMSNorm),
        wb.capture(llama.LlamaMLP),
        wb.capture(llama, "apply_rotary_pos_emb"),
    )


def test_capturing_changes_no_bit_and_release_leaves_no_trace(model):
    places = llama, llama.LlamaRMSNorm, llama.LlamaMLP
    expected, before = step(model), [dict(vars(each)) for each in places]
    ops = captures()
    with wb.record(*ops) as calls:
        assert all(map(torch.equal, step(model), expected))
    assert [call.count for call in calls] == [5, 2, 2] and captures() == ops
    assert all(call._example.upstream[0].any() for call in calls)
    for call in calls:
        wb.check(call.op, call.args, call.attrs, effort=0.1).raise_if_failed()
    for op in ops:
        op.release()
    assert [dict(vars(each)) for each in places] == before


def test_each_kind_of_kernel_is_checked_and_trains_and_generates(model):
    norm, text, gradients = wb.capture(llama.LlamaRMSNorm), greedy(model), step(model)
    with wb.record(norm):
        step(model), greedy(model)
    for add in (
        lambda: norm.cpp(CPP),
        lambda: norm.kernel("torch")(in_torch),
        lambda: norm.kernel("triton")(in_triton),
    ):
        add()
        assert greedy(model) == text
        torch.testing.assert_close(step(model), gradients, atol=1e-4, rtol=1e-4)
    wb.check(norm).raise_if_failed()
    assert [row.backend for row in wb.timeit(norm)[:4]] == ["triton", "python", "cpp", "torch"]


def test_a_compiled_model_follows_kernels_edits_and_rollbacks(model):
    norm, compiled = (
        wb.capture(llama.LlamaRMSNorm),
        torch.compile(model.model, backend="aot_eager", fullgraph=True),
    )

    def run():
        return compiled(IDS, use_cache=False).last_hidden_state

    expected = run()
    for add in (
        lambda: norm.cpp(CPP),
        lambda: norm.kernel("new")(in_triton),
        lambda: norm.kernel("new")(in_torch),
    ):
        add()
        torch.testing.assert_close(run(), expected, atol=1e-4, rtol=1e-4)
    norm.kernel("new")(lambda self, x: 0 * x)
    assert not run().any()
    norm.rollback()
    with pytest.warns(UserWarning, match="hides its calls"), wb.record(norm):
        torch.testing.assert_close(run(), expected, atol=1e-4, rtol=1e-4)


def test_compare_names_the_layer_where_half_precision_overflows(model):
    norm = wb.capture(llama.LlamaRMSNorm)
    model.model.layers[0].mlp.down_proj.weight.data *= 300
    norm.kernel("naive")(
        lambda x, weight, *, variance_epsilon: (
            weight * x * (x.square().mean(-1, True) + variance_epsilon).rsqrt()
        )
    )
    with wb.record(norm, compare=True) as calls, torch.inference_mode():
        model.half()(IDS)
    worst = calls.worst
    assert worst.error > 0.5 > calls[
        0
    ].error and "call 3, in model.layers.1.input_layernorm" in repr(calls)
    assert wb.playground(norm, worst.args, worst.attrs)._panel._plot.value
    assert "reference" in wb.check(norm, worst.args, worst.attrs).failed


def test_recording_is_safe_to_leave_on(model):
    ops = captures()
    with wb.record(*ops, limit=20) as calls:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: model(IDS), range(3)))
        with torch.autocast("cpu", torch.bfloat16):
            step(model)
        model.gradient_checkpointing_enable()
        step(model.train())
        probe = weakref.ref(x := torch.ones(9, 16, requires_grad=True))
        model.model.norm(x)
    del x
    gc.collect()
    assert probe() is None and calls[0].count == 25 and not any(each._trouble for each in calls)
    assert not any(each.args[0].requires_grad for each in calls)


@pytest.mark.parametrize("limit", [0, 1])
def test_a_repeated_signature_is_still_counted_and_watched(bench, limit):
    def inverse(x, *, scale=1.0):
        assert x[0] < 5
        return scale / x

    op = wb.from_torch(inverse)
    with wb.record(op, limit=limit) as calls:
        for value in (1.0, 2.0, -4.0, 0.0, 1.0):
            op(torch.full((20,), value), scale=2.0)
        with pytest.raises(AssertionError):
            op(torch.full((20,), 9.0), scale=2.0)
        wb.timeit(op, (torch.ones(20),), {"scale": 2.0})
    *usual, infinite, raised = calls
    assert (infinite._number, infinite.args[0][0], raised.args[0][0]) == (4, 0, 9)
    assert [(each.count, each._ranges) for each in usual] == [(4, [[-4, 2], [-0.5, 2]])] * limit
    assert "6 calls" in repr(calls) and ("6 only counted" in repr(calls)) == (not limit)


@pytest.mark.parametrize("special", ["0", "1e-42", "-1e-42", "inf", "-inf", "nan", "-nan"])
def test_the_range_of_a_tensor_is_pytorchs(special):
    torch.manual_seed(0)
    for size, centre in itertools.product((1, 15, 16, 17, 33, 1000), (-9, 0, 9)):
        x = torch.randn(size) + centre
        x[torch.randint(size, ())] = float(special)
        for each in (x, x[::2], x[size // 3 :], x.double()):
            expected = each.min().item(), each.max().item()
            assert values.extent(each) == pytest.approx(expected, 0, 0, nan_ok=True)


def test_recorded_tensors_can_still_be_resized(bench):
    op = wb.from_torch(lambda x: 2 * x, name="double")
    with wb.record(op):
        pairs = [(x := torch.ones(32), op(x)) for _ in range(2)]
    assert [each.resize_(99).shape for pair in pairs for each in pair] == [(99,)] * 4


def test_a_kernel_that_asks_for_what_the_module_lacks_is_told_what_there_is(model):
    norm = wb.capture(llama.LlamaRMSNorm)
    with pytest.raises(wb.DefinitionError, match=r"'bias'.*There are: .*variance_epsilon, weight"):
        norm.kernel("new")(lambda x, weight, bias: x)
    norm.cpp(CPP.replace("variance_epsilon", "eps"))
    with pytest.raises(wb.DefinitionError, match=r"'eps'.*variance_epsilon"):
        model(IDS)
    with pytest.raises(wb.CallError, match="Give it the module first"):
        norm(torch.ones(16))


def test_looking_for_instances_finds_subclasses_and_leaves_unfinished_tuples_alone(bench):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return x

    class Scaled(Layer):
        def __getattribute__(self, name):
            if name == "_buffers" and paused.is_set():  # The workbench is looking at it.
                resume.set()
                building.exception()
            return super().__getattribute__(name)

    def items():
        yield []
        paused.set()
        resume.wait(60)

    paused, resume = threading.Event(), threading.Event()
    layer, op = Scaled(), wb.capture(Layer)
    layer.scale = 2
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(tuple, items())
        paused.wait()
        op.kernel("scaled")(lambda x, scale: x * scale)
        assert resume.is_set() and building.result() == ([],)
    assert layer(torch.ones(1)) == 2


def test_saved_ops_and_calls_are_checked_without_the_model(model, tmp_path):
    norm, mlp, _ = ops = captures()
    with wb.record(*ops, limit=1):
        step(model)
    norm.kernel("torch")(in_torch)
    mlp.kernel("plain")(
        lambda x, gate_proj, up_proj, down_proj: down_proj(
            torch.nn.functional.silu(gate_proj(x)) * up_proj(x)
        )
    )
    wb.save(ops, tmp_path / "layers.py")
    for command in (
        ["workbench", "check", "--require", "reference", "--effort", "0.2"],
        ["ruff", "check", "--isolated"],
    ):
        subprocess.run([sys.executable, "-m", *command, "layers.py"], cwd=tmp_path, check=True)


def test_jax_ops_and_exports_are_recorded(bench):
    ours, theirs = wb.op(lambda x: 2 * x, name="double"), wb.from_jax(jax.nn.gelu)
    ours.infer(lambda x: x)
    ours.backward(lambda grad, out, x: 2 * grad)
    with wb.record(ours, theirs) as calls:
        wb.to_torch(ours)(torch.ones(3, requires_grad=True)).sum().backward()
        theirs(jax.jit(wb.to_jax(ours))(jax.numpy.ones(4)))
    assert [call.args[0].shape for call in calls] == [(3,), (4,), (4,)]
    assert calls[0]._example.upstream[0].tolist() == [1, 1, 1]
    with pytest.warns(UserWarning, match="hides its calls"), wb.record(theirs):
        jax.jit(theirs)(jax.numpy.ones(4))


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2"])
def test_a_real_model(bench, name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected, text, layer = (
        step(model),
        greedy(model),
        next(each for each in model.modules() if "Norm" in type(each).__name__),
    )
    mlp = next(type(each) for each in model.modules() if type(each).__name__.endswith("MLP"))
    norm, *_ = ops = (
        wb.capture(type(layer)),
        wb.capture(mlp),
        wb.capture(llama, "apply_rotary_pos_emb"),
    )
    with wb.record(*ops[: 2 + ("Smol" in name)]) as calls:
        assert all(map(torch.equal, step(model), expected)) and greedy(model) == text
    assert {call.args[0].shape[1] for call in calls if call.op is norm} == {1, 6}
    if "Smol" in name:
        norm.cpp(CPP), norm.kernel("triton")(in_triton)
    norm.kernel("torch")(
        in_torch
        if "Smol" in name
        else lambda self, x: torch.layer_norm(
            x, self.normalized_shape, self.weight, self.bias, self.eps
        )
    )
    wb.check(norm, effort=0.02).raise_if_failed()  # Another test has these kernels' full check.
    assert all(greedy(norm.use(each) and model) == text for each in norm.backends)


def test_a_cpp_kernel_takes_mixed_precision_and_a_parameter_that_is_none(bench):
    layers = torch.nn.RMSNorm(4), torch.nn.RMSNorm(4, elementwise_affine=False)
    wb.capture(torch.nn.RMSNorm).cpp("""
    template <class T> void kernel(wb::In<T> x, wb::In<T> weight, wb::Out<T> y) {
      for (int64_t i = 0; i < x.size; ++i) y[i] = weight ? 3 * weight[i] : 7;
    }""")
    assert [layer(torch.ones(4).bfloat16())[0].item() for layer in layers] == [3, 7]


def test_a_sparse_call_is_counted_and_not_disturbed(bench):
    op = wb.from_torch(lambda x: x * 2, name="double")
    with wb.record(op) as calls:
        assert op(torch.eye(2).to_sparse()).to_dense().sum() == 4
    assert "cannot be examples" in repr(calls)


@triton.jit
def _twice(x, y):
    tl.store(y + tl.program_id(0), 2 * tl.load(x + tl.program_id(0)))


@pytest.mark.parametrize("residual", [0, 1])
def test_a_launch_between_two_layers_trains_them_both(bench, residual):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

        def forward(self, x):
            return self.down((2 + residual) * self.up(x))

    def fused(x, up, down):
        _twice[(x.numel(),)](h := up(x), y := torch.empty_like(h))
        return down(y + h if residual else y)

    def gradients():
        return torch.autograd.grad(block(x).sum(), [x, *block.parameters()])

    block, x = Block(), torch.randn(2, 4, requires_grad=True)
    expected = gradients()
    wb.capture(Block).kernel("fused")(fused)
    torch.testing.assert_close(gradients(), expected)


def test_layers_with_other_settings_or_hooks_are_other_calls(bench):
    layers = [torch.nn.Conv1d(2, 2, 3, padding=n, dilation=n) for n in (1, 1, 2, 1)]
    layers[3].register_forward_hook(lambda module, args, out: None)
    with wb.record(wb.capture(torch.nn.Conv1d)) as calls:
        torch.nn.Sequential(*layers, *layers)(torch.randn(1, 2, 8))
    assert [call.count for call in calls] == [4, 2, 2]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_of_a_captured_object_has_its_own_weights(bench, clone):
    layer, x = torch.nn.Linear(4, 4), torch.ones(4)
    wb.capture(layer, "forward").kernel("mine")(lambda input: input + 1)
    twin = clone(layer)
    twin(x).sum().backward()
    assert layer.weight.grad is None and twin.weight.grad.any() and torch.equal(layer(x), x + 1)


def test_comparing_with_the_reference_leaves_the_cache_alone(model):
    expected = model(IDS).logits
    with wb.record(wb.capture(llama.LlamaAttention), compare=True):
        result = model(IDS)
    assert torch.equal(result.logits, expected) and result.past_key_values.get_seq_length() == 6
