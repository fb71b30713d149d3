"""Liger's kernels, as they are installed, against plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.geglu import LigerGELUMulFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction

import workbench as wb

torch.manual_seed(0)
X, Y, W, B = torch.randn(6, 40), torch.randn(6, 40), torch.randn(40), torch.randn(40)
ANGLES = torch.randn(1, 5, 4).repeat(1, 1, 2)


def rope(q, k, cos, sin):
    def turned(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return turned(q), turned(k)


OPS = {
    "rms_norm": (
        LigerRMSNormFunction,
        (X, W, 1e-6),
        lambda X, W, eps, offset: F.rms_norm(X, X.shape[-1:], None, eps) * (W + offset),
    ),
    "layer_norm": (
        LigerLayerNormFunction,
        (X, W, B, 1e-5),
        lambda X, W, B, eps: F.layer_norm(X, X.shape[-1:], W, B, eps),
    ),
    "swiglu": (LigerSiLUMulFunction, (X, Y), lambda a, b: F.silu(a) * b),
    "geglu": (LigerGELUMulFunction, (X, Y), lambda a, b: F.gelu(a, approximate="tanh") * b),
    "softmax": (LigerSoftmaxFunction, (X,), lambda x: x.softmax(-1)),
    "rope": (
        LigerRopeFunction,
        (torch.randn(2, 4, 5, 8), torch.randn(2, 2, 5, 8), ANGLES.cos(), ANGLES.sin()),
        rope,
    ),
    "cross_entropy": (
        LigerCrossEntropyFunction,
        (X, torch.tensor([3, 9, -100, 0, 39, 7]), None),
        lambda x, target: F.cross_entropy(x, target),
    ),
}
#: The faults that it really has.
KNOWN = {
    # It works in place whenever transposing q or k makes no copy, as with one head or one token.
    "rope": ["mutation"],
    # Its contiguous copy of transposed logits needs no gradient, so it computes none.
    "cross_entropy": ["gradient"],
}


@pytest.mark.parametrize("name", OPS)
def test_it_has_only_its_known_faults(name):
    target, args, reference = OPS[name]
    report = wb.check(target, args, reference=reference)
    assert report.failed == KNOWN.get(name, []), repr(report)
    assert report["gradient"].status != "skipped" and report["races"].status == "passed"
