"""Liger's Triton ops against plain PyTorch. Name some modules, or none for all."""

import importlib
import inspect
import math
import sys
import textwrap
from collections import Counter
from typing import Any

import torch
import torch.nn.functional as F

import workbench as wb
from accuracy import confirming
from accuracy.real_faults import LIGER

torch.manual_seed(0)
X, Y, W, B = torch.randn(6, 40), torch.randn(6, 40), torch.randn(40), torch.randn(40)
HEAD, LABELS = torch.randn(24, 40) / 6, torch.tensor([3, 9, -100, 0, 23, 7])
Q, K, ANGLES = (
    torch.randn(2, 4, 5, 8),
    torch.randn(2, 2, 5, 8),
    torch.randn(1, 5, 4).repeat(1, 1, 2),
)
SECTIONS = torch.randn(3, 2, 5, 4).repeat(1, 1, 1, 2)


def _wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _normed(x: Any, eps: float) -> Any:
    return F.rms_norm(_wide(x), x.shape[-1:], None, eps)


def rms_norm(X: Any, W: Any, eps: float, offset: float = 0.0) -> Any:
    return (_normed(X, eps) * (1 if W is None else W + offset)).to(X.dtype)


def rope(q: Any, k: Any, cos: Any, sin: Any) -> Any:
    def turned(x: Any) -> Any:
        first, second = x.split(x.shape[-1] // 2, -1)
        return x * cos.detach()[:, None] + torch.cat([-second, first], -1) * sin.detach()[:, None]

    return turned(q), turned(k)


def mrope(q: Any, k: Any, cos: Any, sin: Any, mrope_section: Any) -> Any:
    parts = (each.split(list(mrope_section) * 2, -1) for each in (cos, sin))
    return rope(q, k, *(torch.cat([p[i % 3] for i, p in enumerate(each)], -1) for each in parts))


def llama4_rope(q: Any, k: Any, freqs_cis: Any) -> Any:
    def turned(x: Any) -> Any:
        pairs = torch.view_as_complex(_wide(x).unflatten(-1, (-1, 2)).contiguous())
        return torch.view_as_real(pairs * freqs_cis[None, :, None]).flatten(3).to(x.dtype)

    return turned(q), turned(k)


def cross_entropy(
    _input: Any,
    target: Any,
    weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    softcap: float | None = None,
) -> Any:
    assert _input.ndim == 2 and target.ndim == 1 and (softcap is None or softcap > 0)
    scores = _wide(_input) if softcap is None else softcap * (_wide(_input) / softcap).tanh()
    weight = weight if weight is None else _wide(weight.detach())
    options = {
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "reduction": reduction,
    }
    return F.cross_entropy(scores, target.long(), weight, **options).to(_input.dtype)


def linear_cross_entropy(
    _input: Any,
    weight: Any,
    target: Any,
    bias: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Any:
    return cross_entropy(F.linear(_input, weight, bias), target, None, ignore_index, 0.0, reduction)


def jsd(_input: Any, target: Any, beta: float = 0.5) -> Any:
    assert 0 < beta < 1 and _input.ndim == 2
    q, p = _wide(_input), _wide(target.detach())
    mixture = torch.logaddexp(q + math.log(1 - beta), p + math.log(beta))
    loss = beta * p.exp() * (p - mixture) + (1 - beta) * q.exp() * (q - mixture)
    return (loss.sum() / len(q)).to(_input.dtype)


def linear_jsd(
    student_input: Any, student_weight: Any, teacher_input: Any, teacher_weight: Any
) -> Any:
    pairs = (student_input, student_weight), (teacher_input, teacher_weight)
    return jsd(*(_wide(F.linear(*pair)).log_softmax(-1) for pair in pairs)).to(student_input.dtype)


def kl_div(y_pred: Any, y_true: Any, reduction: str = "batchmean") -> Any:
    return F.kl_div(y_pred, y_true.detach(), reduction=reduction)


def tvd(p: Any, q: Any, reduction: str = "batchmean") -> Any:
    loss = (p - q.detach()).abs() / 2
    return (
        loss
        if reduction == "none"
        else loss.sum() / {"batchmean": len(p), "mean": p.numel(), "sum": 1}[reduction]
    )


def sparsemax(x: Any, dim: int) -> Any:
    z = _wide(x).movedim(dim, -1)
    ordered = (z := z - z.amax(-1, keepdim=True)).sort(-1, descending=True).values
    shifts = (ordered.cumsum(-1) - 1) / torch.arange(1, z.shape[-1] + 1)
    return (z - shifts.amax(-1, keepdim=True)).relu().movedim(-1, dim).to(x.dtype)


def poly_norm(X: Any, W: Any, B: Any, eps: float = 1e-6) -> Any:
    a, b, c = W
    x = _wide(X)
    return (a * _normed(x**3, eps) + b * _normed(x**2, eps) + c * _normed(x, eps) + B).to(X.dtype)


def attention_residual(V_stacked: Any, w_query: Any, w_norm: Any, eps: float) -> Any:
    scores = (_normed(V_stacked, eps) * w_norm * w_query).sum(-1, keepdim=True)
    return (scores.softmax(0) * V_stacked).sum(0).to(V_stacked.dtype)


def multi_token_attention(scores: Any, weight: Any) -> Any:
    kept = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    mixed = F.conv2d(scores.masked_fill(~kept, -torch.inf).softmax(-1), weight)
    return mixed.tril()


def neighborhood_attention(query: Any, key: Any, value: Any, kernel_size: int = 7) -> Any:
    assert query.shape == key.shape == value.shape and query.ndim == 4
    places = torch.arange(query.shape[-2])
    return F.scaled_dot_product_attention(
        query, key, value, (places - places[:, None]).abs() <= kernel_size // 2
    )


def experts(x: Any, gate_up_proj: Any, down_proj: Any, top_k_index: Any, top_k_weights: Any) -> Any:
    assert top_k_index.shape == top_k_weights.shape and top_k_index.min() >= 0
    gate, up = torch.einsum("th,tkih->tki", x, gate_up_proj[top_k_index.long()]).chunk(2, -1)
    return torch.einsum(
        "tki,tkhi,tk->th", F.silu(gate) * up, down_proj[top_k_index.long()], top_k_weights
    )


#: By module and class, an example and the reference.
OPS: dict[str, tuple[tuple[Any, ...], Any]] = {
    "softmax.LigerSoftmaxFunction": ((X,), lambda x: x.softmax(-1)),
    "rms_norm.LigerRMSNormFunction": ((X, W, 1e-6), rms_norm),
    "layer_norm.LigerLayerNormFunction": (
        (X, W, B, 1e-5),
        lambda X, W, B, eps: F.layer_norm(X, X.shape[-1:], W, B, eps),
    ),
    "swiglu.LigerSiLUMulFunction": ((X, Y), lambda a, b: F.silu(a) * b),
    "geglu.LigerGELUMulFunction": ((X, Y), lambda a, b: F.gelu(a, approximate="tanh") * b),
    "rope.LigerRopeFunction": ((Q, K, ANGLES.cos(), ANGLES.sin()), rope),
    "cross_entropy.LigerCrossEntropyFunction": ((X, LABELS, None), cross_entropy),
    "relu_squared.LigerReLUSquaredFunction": ((X,), lambda x: x.relu().square()),
    "dyt.LigerDyTFunction": (
        (X, torch.tensor([0.5]), W, B),
        lambda x, alpha, gamma, beta: (gamma * (alpha * _wide(x)).tanh() + beta).to(x.dtype),
    ),
    "group_norm.LigerGroupNormFunction": (
        (torch.randn(2, 6, 5), W[:6].clone(), B[:6].clone(), 6, 3, 1e-5),
        lambda X, weight, bias, num_groups, eps: F.group_norm(X, num_groups, weight, bias, eps),
    ),
    "fused_add_rms_norm.LigerFusedAddRMSNormFunction": (
        (X, Y, W, 1e-6),
        lambda X, R, W, eps, offset: (rms_norm(X + R, W, eps, offset), X + R),
    ),
    "modulated_rms_norm.LigerModulatedRMSNormFunction": (
        (X, W, Y, Y.flip(0), 1e-6),
        lambda X, W, scale, shift, eps: rms_norm(X, W, eps) * (1 + scale) + shift,
    ),
    "poly_norm.LigerPolyNormFunction": ((X, W[:3].clone(), B[0].clone()), poly_norm),
    "kl_div.LigerKLDivLossFunction": ((X.log_softmax(-1), Y.softmax(-1)), kl_div),
    "jsd.LigerJSDFunction": ((X.log_softmax(-1), Y.log_softmax(-1)), jsd),
    "tvd.LigerTVDLossFunction": ((X.softmax(-1), Y.softmax(-1)), tvd),
    "sparsemax.LigerSparsemaxFunction": ((X, -1), sparsemax),
    "fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction": (
        (X, HEAD, LABELS),
        linear_cross_entropy,
    ),
    "fused_linear_jsd.LigerFusedLinearJSDFunction": ((X, HEAD, Y, HEAD.flip(0)), linear_jsd),
    "qwen2vl_mrope.LigerQwen2VLMRopeFunction": (
        (Q, K, SECTIONS.cos(), SECTIONS.sin(), [1, 1, 2]),
        mrope,
    ),
    "llama4_rope.LigerLlama4RopeFunction": (
        (
            Q.transpose(1, 2).contiguous(),
            K.transpose(1, 2).contiguous(),
            torch.polar(torch.ones(5, 4), ANGLES[0, :, :4]),
        ),
        llama4_rope,
    ),
    "swiglu.LigerFusedGateUpSiLUMulFunction": (
        (X,),
        lambda y: F.silu(y[..., : y.shape[-1] // 2]) * y[..., y.shape[-1] // 2 :],
    ),
    "attn_res.LigerAttnResFunction": (
        (torch.randn(3, 2, 5, 40), W / 6, B, 1e-6),
        attention_residual,
    ),
    "multi_token_attention.LigerMultiTokenAttentionFunction": (
        (torch.randn(2, 3, 8, 8), torch.randn(3, 3, 1, 1)),
        multi_token_attention,
    ),
    "fused_neighborhood_attention.LigerFusedNeighborhoodAttentionFunction": (
        (*torch.randn(3, 1, 2, 12, 16).unbind(), 3),
        neighborhood_attention,
    ),
    "mhc.LigerMHCPreFunction": (
        (Q, torch.rand(2, 4, 5)),
        lambda x, h_pre: torch.einsum("...nc,...n->...c", x, h_pre),
    ),
    "mlp.LigerMLPFunction": (
        (torch.randn(2, 3, 40), HEAD, HEAD.flip(0), HEAD.T.contiguous()),
        lambda input, gate, up, down: F.linear(
            F.silu(F.linear(input, gate)) * F.linear(input, up), down
        ),
    ),
    "fused_moe.LigerFusedMoEFunction": (
        (
            torch.randn(6, 32),
            torch.randn(4, 48, 32) / 6,
            torch.randn(4, 32, 24) / 5,
            torch.randn(6, 4).topk(2).indices.int(),
            torch.rand(6, 2),
        ),
        experts,
    ),
}


def target(name: str) -> Any:
    module, _, cls = name.partition(".")
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), cls)


def find(words: list[str]) -> list[str]:
    return [name for name in OPS if not words or name.partition(".")[0] in words]


def judge(name: str) -> tuple[str, str]:
    """Return how the op's check came out, and what it said."""
    args, reference = OPS[name]
    report = wb.check(target(name), args, reference=reference)
    named = inspect.signature(reference).parameters

    def plain(*given: Any) -> Any:
        bound = inspect.signature(target(name).forward).bind(None, *given)
        bound.apply_defaults()
        rest = {k: v for k, v in [*bound.arguments.items()][len(given) + 1 :] if k in named}
        return reference(*given[: len(named)], **rest)

    with wb.Workbench():
        return confirming.judge(report, LIGER.get(name, ""), wb.from_torch(target(name)), plain)


def main(modules: list[str]) -> None:
    tally = Counter[str]()
    for name in find(modules):
        status, details = judge(name)
        tally[status] += 1
        print(f"{name}: {status}\n{textwrap.indent(details, '    ')}".strip(), flush=True)
    print(dict(tally))


if __name__ == "__main__":
    main(sys.argv[1:])
