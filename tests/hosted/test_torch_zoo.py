"""PyTorch ops in a right and a wrong version, against references that share no code with them."""

import pytest
import torch
import torch.nn.functional as F

import workbench as wb

torch.manual_seed(0)
X, W, LABELS = torch.randn(4, 8), torch.randn(8), torch.tensor([1, 5, 0, 3])


def function(forward, backward):
    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Op


def log_softmax(wrong):
    def op(x, along=-1):
        assert x.numel()
        shifted = x if wrong else x - x.amax(along, keepdim=True).detach()
        return shifted - shifted.exp().sum(along, keepdim=True).log()

    return op, (X,), lambda x, along: torch.log_softmax(x, along), "reference"


def scale(wrong):
    def backward(grad, x, w):
        return grad * w, (grad * x).sum(0) if wrong else (grad * x).sum_to_size(w.shape)

    return function(torch.mul, backward), (X, W), lambda x, w: x * w, "gradient"


def variance(wrong):
    def op(x):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        mean = wide.mean(-1, keepdim=True)
        terms = wide * wide - mean * mean if wrong else (wide - mean).square()
        return terms.mean(-1).to(x.dtype)

    return op, (X,), lambda x: torch.var(x, -1, correction=0), "precision"


def cross_entropy(wrong):
    def op(scores, labels, skipped=-100):
        assert scores.ndim == 2 and labels.shape == scores.shape[:1]
        kept = labels != skipped
        losses = -scores.log_softmax(-1).gather(1, (labels * kept)[:, None].long())[:, 0]
        return losses[kept].sum() / (len(labels) if wrong else kept.sum())

    def reference(scores, labels, skipped):
        return F.cross_entropy(scores, labels, ignore_index=skipped)

    return op, (X, LABELS), reference, "reference"


def embedding(wrong):
    def backward(grad, table, rows):
        return torch.zeros_like(table).index_put((rows,), grad, accumulate=not wrong), None

    op = function(lambda table, rows: table[rows], backward)
    return op, (X.T.contiguous(), LABELS), lambda table, rows: F.embedding(rows, table), "gradient"


def flatten(wrong):
    def op(x):
        return 2 * (x.as_strided((x.numel(),), (1,)) if wrong else x.reshape(-1))

    return op, (X,), lambda x: (x + x).flatten(), "layout"


def softplus(wrong):
    def backward(grad, x):
        return grad * (x.exp() / (1 + x.exp()) if wrong else x.sigmoid())

    op = function(lambda x: x.clamp_min(0) + (-x.abs()).exp().log1p(), backward)
    return op, (X,), lambda x: -F.logsigmoid(-x), "gradient"


ZOO = [log_softmax, scale, variance, cross_entropy, embedding, flatten, softplus]


@pytest.mark.parametrize("make", ZOO)
def test_the_right_version_passes(make):
    op, args, reference, _ = make(wrong=False)
    wb.check(op, args, reference=reference).raise_if_failed()


@pytest.mark.parametrize("make", ZOO)
def test_the_wrong_version_fails(make):
    op, args, reference, check = make(wrong=True)
    assert check in wb.check(op, args, reference=reference).failed
