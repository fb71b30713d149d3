"""What users stored of their PyTorch, JAX and Triton code with a release goes on working."""

import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import workbench as wb

STORED = Path(__file__).parent / "stored"
X = torch.linspace(-2, 3, 12).reshape(3, 4)
#: By reproducer, whose name starts with its format, the check that it fails, and an edit that mends its op.
REPRODUCERS = {
    "1_numpy_layout": ("layout", 'ravel("K")', "ravel()"),
    "1_numpy_attribute": ("reference", "x.mean(-1,", "x.mean(axis,"),
    "1_numpy_integers": ("reference", "a % b", "np.fmod(a, b)"),
    "1_numpy_long_half": ("mutation", "x.size > 256", "False"),
    "1_torch_module": ("gradient", "3 * grad", "2 * grad"),
    "1_jax": ("reference", " * 1.5", ""),
    "1_triton": ("reference", "else 3", "else 2"),
    "2_numpy": ("layout", 'ravel("K")', "ravel()"),
    "2_torch_module": ("gradient", "3 * grad", "2 * grad"),
}


@pytest.mark.parametrize("name", REPRODUCERS)
def test_a_reproducer_fails_until_its_op_is_mended(tmp_path, name):
    check, wrong, right = REPRODUCERS[name]
    text = (STORED.parents[1] / f"checks/stored/reproducer_{name}.txt").read_text()
    (tmp_path / "wrong.py").write_text(text)
    (tmp_path / "mended.py").write_text(text.replace(wrong, right))
    with wb.Workbench(), pytest.raises(AssertionError, match=f"{check} failed"):
        runpy.run_path(str(tmp_path / "wrong.py"))
    with wb.Workbench():
        runpy.run_path(str(tmp_path / "mended.py"))


def test_a_pickled_function_keeps_its_kernel_and_its_backward(use_stored):
    def use(op):
        y = op(x := X.clone().requires_grad_())
        assert op.backends == ["python", "power"] and torch.equal(y, X * X)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 3 * X)

    use_stored(STORED / "format2-torch-python3.11.pickle", use)


def test_a_pickled_capture_runs_on_a_layer(use_stored):
    def use(op):
        assert op.backends == ["python", "mine"]
        torch.testing.assert_close(op(torch.nn.RMSNorm(4, 0.5), X), F.rms_norm(X, (4,), eps=0.5))

    use_stored(STORED / "format2-captured-python3.11.pickle", use)


def test_a_saved_layer_has_its_kernel_and_its_recorded_call(bench, tmp_path):
    for each in STORED.glob("saved_1_layer.*"):
        (tmp_path / each.name.removesuffix(".txt")).write_bytes(each.read_bytes())
    op = wb.load(tmp_path / "saved_1_layer.py").RMSNorm
    (example,) = op._lineage.examples
    (x,), attrs = example.arguments()
    torch.testing.assert_close((x, attrs["self"].weight), (X, torch.linspace(1, 2, 4)))
    assert op.backends == ["python", "mine"] and example.upstream[0].shape == (3, 4)
    wb.check(op).raise_if_failed()
