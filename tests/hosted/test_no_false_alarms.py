"""PyTorch's and JAX's own functions pass. `make accuracy` and `make sweep` check them all."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import workbench as wb
from accuracy import confirming, pytorch

torch.manual_seed(0)
X, Y, W = torch.randn(4, 6), torch.randn(4, 6), torch.randn(5, 6)
LABELS, IMAGE, HEADS = (
    torch.tensor([1, 5, 0, 3]),
    torch.randn(2, 3, 8, 8),
    torch.randn(3, 2, 2, 5, 4),
)
SQUARE = torch.randn(4, 4) + 4 * torch.eye(4)
POSITIVE = SQUARE @ SQUARE.T
ACTIVATIONS = "relu gelu silu elu selu softplus sigmoid log_sigmoid leaky_relu hard_tanh mish glu softmax log_softmax standardize"
JAX = {
    **{name: (getattr(jax.nn, name), X) for name in ACTIVATIONS.split()},
    "logsumexp": (jax.nn.logsumexp, X, -1),
    "one_hot": (jax.nn.one_hot, LABELS.int(), 6),
    "attention": (jax.nn.dot_product_attention, *HEADS),
    "conv": (jax.lax.conv, IMAGE, torch.randn(4, 3, 3, 3), (1, 1), "SAME"),
    "reduce_window": (
        lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (2, 2), (2, 2), "VALID"),
        X,
    ),
    "take_along_axis": (jnp.take_along_axis, X, LABELS[:, None].int(), 1),
    "segment_sum": (jax.ops.segment_sum, X, LABELS.int(), 6),
    "where": (jnp.where, X > 0, X, Y),
    "sort": (jnp.sort, X),
    "top_k": (jax.lax.top_k, X, 2),
    "cumsum": (jnp.cumsum, X, -1),
    "var": (jnp.var, X),
    "matmul": (jnp.matmul, X, W.T.contiguous()),
    "norm": (jnp.linalg.norm, X),
    "solve": (jnp.linalg.solve, SQUARE, X),
    "cholesky": (jnp.linalg.cholesky, POSITIVE),
    "kl_div": (jax.scipy.special.kl_div, X.softmax(-1), Y.softmax(-1)),
}


def chosen(table, *few):
    return list(table) if os.environ.get("WORKBENCH_SWEEP") else few


@pytest.fixture(scope="module")
def described():
    return pytorch.entries()


@pytest.mark.parametrize("index", range(40))
def test_a_seeded_slice_of_op_db_and_module_db(described, index):
    name = pytorch.shuffled(described)[index]
    assert pytorch.judge(name, described[name])[0] in ("passed", "real fault", "refused"), name


@pytest.mark.parametrize("check", ["mutation", "precision", "layout", "gradient", "determinism"])
def test_plain_calls_confirm_no_alarm_on_a_sound_op(check):
    assert not confirming.is_confirmed(check, torch.tanh, ((X.T,), {}))


@pytest.mark.parametrize("name", chosen(JAX, "softplus"))
def test_in_jax(name):
    target, *args = JAX[name]
    args = (jnp.asarray(np.asarray(a)) if torch.is_tensor(a) else a for a in args)
    report = wb.check(target, tuple(args))
    # A real fault: it takes the variance as a difference of means, which cancels far from zero.
    assert report.failed == (["precision"] if name == "standardize" else []), repr(report)
