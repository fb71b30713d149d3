"""Recording NumPy and C++ ops, capturing functions, and examples as a file."""

import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import workbench as wb
from workbench.recording import recorder

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def root(bench):
    @wb.op
    def root(x, *, power=0.5):
        if x.size == 7:
            raise ValueError("not seven")
        with np.errstate(all="ignore"):
            return x**power

    root.infer(lambda x: x)
    root.backward(lambda grad, out, x, *, power: grad * power * out / (x + 1))
    return root


def test_it_keeps_the_first_of_each_signature_and_any_trouble(root):
    x = X.copy()
    with wb.record(root, limit=3) as calls:
        root.vjp(x)[1](2 * X)
        x += 1
        root(x), root(x[:, ::2]), root(x, power=2.0), root(x[0]), root(-x), root(-2 * x)
        with pytest.raises(ValueError):
            root(np.ones(7))
    assert [call.count for call in calls] == [3, 1, 1, 1, 1]
    assert np.array_equal(calls[0].args[0], X) and calls[1].args[0].strides == (16, 8)
    assert calls[2].attrs == {"power": 2.0} and np.array_equal(calls[3].args[0], -x)
    assert np.array_equal(root._lineage.examples[0].upstream[0], 2 * X)
    assert all(words in repr(calls) for words in ("8 calls", "past the limit", "it raised", "NaN"))
    root(X[:1])
    assert len(root._lineage.examples) == 5


def test_it_hears_cpp_graphs_and_threads_but_not_checks(root):
    root.cpp(
        "void kernel(wb::In<float> x, wb::Out<float> y, double p) { for (int i = 0; i < x.size; ++i) y[i] = x[i] < 12 ? std::pow(x[i], p) : 0; }"
    )
    graph = wb.trace(lambda x: root(root(x)), X)
    with wb.record(root, compare=True) as calls, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: root(X), range(40)))
        graph(X), root.diff(), root(X + 5)
    assert calls[0].count == 43 and calls[0].error < 1e-6
    assert calls.worst.error == 1 and np.array_equal(calls.worst.args[0], X + 5)


def test_past_its_bytes_it_only_counts(root, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_BYTES", 1 << 20)
    with wb.record(root) as calls:
        root(np.ones(10**6)), root(X)
    assert len(calls) == 1 and "1 only counted, past the limit of 1 MiB" in repr(calls)


def test_bad_input_and_silence_are_reported(root):
    with (
        pytest.warns(UserWarning, match="never called"),
        wb.record(root),
        pytest.raises(wb.InUseError),
    ):
        wb.record(root).__enter__()
    for ops, options in [
        ((), {}),
        ((np.sqrt,), {}),
        ((root,), {"limit": -1}),
        ((root,), {"compare": True}),
    ]:
        with pytest.raises(wb.CallError), wb.record(*ops, **options):
            pass


@pytest.fixture
def modules(monkeypatch):
    made = [types.ModuleType(name) for name in ("theirs", "importer", "renamer")]
    texts = (
        "import numpy as np\ndef act(x): return np.tanh(x)",
        "from theirs import act",
        "from theirs import act as f",
    )
    for module, text in zip(made, texts, strict=True):
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(text, vars(module))
    return made


@pytest.mark.parametrize(
    "end",
    [lambda op: op.release(), lambda op: wb.reset(), lambda op: wb.registry.unregister("act")],
)
def test_a_captured_function_is_replaced_everywhere_and_put_back(bench, modules, end):
    (theirs, importer, _), original = modules, modules[0].act
    with pytest.warns(UserWarning, match="renamer.f is still the original"):
        op = wb.capture(theirs, "act")
    assert wb.capture(theirs, "act") is op is theirs.act
    op.kernel("zero")(lambda x: 0 * x)
    assert not importer.act(X).any() and wb.check(op, X).failed == ["reference"]
    op.cpp("void kernel(wb::In<float> x, wb::Out<float> y) { for (float& each : y) each = 1; }")
    assert importer.act(X).all()
    end(op)
    assert theirs.act is original is importer.act


def test_what_cannot_be_captured_is_named(bench, modules):
    for target, words in [
        ((modules[0], "akt"), "There are: act"),
        ((np.ndarray, "sum"), "built in"),
        ((dict,), "subclass of nn.Module"),
    ]:
        with pytest.raises(wb.DefinitionError, match=words):
            wb.capture(*target)
    assert not bench.registry


def stacked():
    op = wb.op(lambda x, rest, *, mode="a", limits=(0, 1.5): x + 0, name="stacked")
    return op


def test_examples_keep_their_dtypes_and_strides_in_a_file(bench, tmp_path):
    op = stacked()
    arrays = [
        X.T,
        X[::-1, ::2],
        np.broadcast_to(X[0], (5, 4)),
        X.astype(ml_dtypes.bfloat16),
        X + 1j,
        np.ones((0, 2), bool),
        np.array(3),
    ]
    for each in arrays:
        op.example(each, X, mode="é", limits=(np.inf, None))
    op.save_examples(tmp_path / "calls.safetensors")
    wb.reset()
    stacked().load_examples(tmp_path / "calls.safetensors")
    for array, example in zip(arrays, op._lineage.examples, strict=True):
        (x, _), attrs = example.arguments()
        assert (x.dtype, x.shape) == (array.dtype, array.shape) and np.array_equal(x, array)
        assert (x.strides == array.strides or not x.size) and attrs == {
            "mode": "é",
            "limits": (np.inf, None),
        }


def test_the_stored_file_of_format_1_opens(root):
    root.load_examples(Path(__file__).parent / "stored/examples_1.safetensors")
    (example,) = root._lineage.examples
    (x,), attrs = example.arguments()
    assert np.array_equal(x, X.T) and x.strides == (4, 16) and attrs == {"power": 2.0}
    assert np.array_equal(example.upstream[0], 2 * X.T)


def test_a_bad_file_changes_nothing_and_a_failed_save_keeps_the_old_one(
    root, tmp_path, monkeypatch
):
    root.example(X)
    root.save_examples(path := tmp_path / "calls.safetensors")
    whole, other = path.read_bytes(), stacked()
    for data, words in [
        (whole, "has examples for root"),
        (whole[:-9], "cut short"),
        (b"x,y\n", "not a safetensors"),
        (safetensors.numpy.save({"w": X}), "did not write it"),
    ]:
        (tmp_path / "bad").write_bytes(data)
        with pytest.raises(wb.LoadError, match=words):
            other.load_examples(tmp_path / "bad")
    assert not other._lineage.examples
    root.example(X + 1)
    monkeypatch.setattr(os, "replace", lambda *_: open(tmp_path / "no/such/folder"))  # noqa: SIM115
    with pytest.raises(OSError):
        root.save_examples(path)
    assert path.read_bytes() == whole and sorted(os.listdir(tmp_path)) == ["bad", path.name]
