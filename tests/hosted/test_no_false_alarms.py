"""PyTorch's and JAX's own functions pass. `make sweep` checks them all, and CI a few."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import workbench as wb

torch.manual_seed(0)
X, Y, W, B = torch.randn(4, 6), torch.randn(4, 6), torch.randn(5, 6), torch.randn(6)
LABELS, IMAGE, HEADS = (
    torch.tensor([1, 5, 0, 3]),
    torch.randn(2, 3, 8, 8),
    torch.randn(3, 2, 2, 5, 4),
)
SQUARE = torch.randn(4, 4) + 4 * torch.eye(4)
POSITIVE = SQUARE @ SQUARE.T
ACTIVATIONS = "relu relu6 gelu silu mish elu selu celu leaky_relu softplus softsign hardtanh hardswish hardsigmoid logsigmoid tanhshrink glu"

TORCH = {
    **{name: (getattr(F, name), X) for name in ACTIVATIONS.split()},
    "sigmoid": (torch.sigmoid, X),
    "tanh": (torch.tanh, X),
    "erf": (torch.erf, X),
    "softmax": (F.softmax, X, -1),
    "log_softmax": (F.log_softmax, X, -1),
    "logsumexp": (torch.logsumexp, X, -1),
    "dropout": (F.dropout, X, 0.3),
    "layer_norm": (F.layer_norm, X, (6,), B, B + 1),
    "rms_norm": (F.rms_norm, X, (6,), B),
    "group_norm": (F.group_norm, IMAGE, 3),
    "normalize": (F.normalize, X),
    "LayerNorm": (nn.LayerNorm(6), X),
    "BatchNorm2d": (nn.BatchNorm2d(3), IMAGE),
    "InstanceNorm2d": (nn.InstanceNorm2d(3), IMAGE),
    "cross_entropy": (F.cross_entropy, X, LABELS),
    "nll_loss": (F.nll_loss, X.log_softmax(-1), LABELS),
    "mse_loss": (F.mse_loss, X, Y),
    "l1_loss": (F.l1_loss, X, Y),
    "huber_loss": (F.huber_loss, X, Y),
    "with_logits": (F.binary_cross_entropy_with_logits, X, Y.sigmoid()),
    "kl_div": (F.kl_div, X.log_softmax(-1), Y.softmax(-1)),
    "cosine_similarity": (F.cosine_similarity, X, Y),
    "attention": (F.scaled_dot_product_attention, *HEADS),
    "MultiheadAttention": (nn.MultiheadAttention(4, 2, batch_first=True), *HEADS[:, 0]),
    "linear": (F.linear, X, W),
    "Linear": (nn.Linear(6, 3), X),
    "GRU": (nn.GRU(6, 3), X),
    "conv1d": (F.conv1d, IMAGE[:, :, 0], torch.randn(4, 3, 3)),
    "conv2d": (F.conv2d, IMAGE, torch.randn(4, 3, 3, 3)),
    "ConvTranspose2d": (nn.ConvTranspose2d(3, 2, 3), IMAGE),
    "max_pool2d": (F.max_pool2d, IMAGE, 2),
    "avg_pool2d": (F.avg_pool2d, IMAGE, 2),
    "adaptive_avg_pool2d": (F.adaptive_avg_pool2d, IMAGE, 3),
    "Upsample": (nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE),
    "pad": (F.pad, X, (1, 2)),
    "Embedding": (nn.Embedding(6, 3), LABELS),
    "gather": (torch.gather, X, 1, LABELS[:, None]),
    "index_select": (torch.index_select, X, 1, LABELS),
    "scatter_add": (torch.scatter_add, X, 1, LABELS[:, None], Y[:, :1]),
    "masked_select": (torch.masked_select, X, Y > 0),
    "where": (torch.where, X > 0, X, Y),
    "cat": (torch.cat, [X, Y]),
    "sort": (torch.sort, X),
    "topk": (torch.topk, X, 2),
    "argmax": (torch.argmax, X, -1),
    "cumsum": (torch.cumsum, X, -1),
    "var": (torch.var, X, -1),
    "matmul": (torch.matmul, X, W.T.contiguous()),
    "einsum": (torch.einsum, "ij,kj->ik", X, W),
    "solve": (torch.linalg.solve, SQUARE, X),
    "inv": (torch.linalg.inv, SQUARE),
    "det": (torch.linalg.det, SQUARE),
    "cholesky": (torch.linalg.cholesky, POSITIVE),
    "eigvalsh": (torch.linalg.eigvalsh, POSITIVE),
    "svdvals": (torch.linalg.svdvals, X),
    "qr": (torch.linalg.qr, SQUARE),
}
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


@pytest.mark.parametrize("name", chosen(TORCH, "normalize", "cross_entropy", "attention", "qr"))
def test_in_torch(name):
    target, *args = TORCH[name]
    wb.check(target, tuple(args)).raise_if_failed()


@pytest.mark.parametrize("name", chosen(JAX, "softplus"))
def test_in_jax(name):
    target, *args = JAX[name]
    args = (jnp.asarray(np.asarray(a)) if torch.is_tensor(a) else a for a in args)
    report = wb.check(target, tuple(args))
    # A real fault: it takes the variance as a difference of means, which cancels far from zero.
    assert report.failed == (["precision"] if name == "standardize" else []), repr(report)
