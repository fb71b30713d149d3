"""Faulty Triton kernels are caught by the right check, and correct ones raise no alarm."""

import re

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import workbench as wb

from . import kernels

torch.manual_seed(0)
X, W, LABELS = torch.randn(4, 16), torch.randn(16), torch.tensor([3, -100, 0, 9])


def call(name, fault):
    def loss(x, labels, reduction="sum"):
        return kernels.Loss.apply(x, labels, reduction, fault)

    def segment_sums(x, offsets):
        return torch.stack([each.sum() for each in x.split(offsets.diff().tolist())])

    def padded(ids):
        assert ids.ndim == 1 and ids.min() >= -1 and ids.max() < 10
        return kernels.tally(ids, 10)

    def bins(x, top=7.0):
        return kernels.tally((x[(x >= 0) & (x <= top)] / top * 4).long(), 4)

    return {
        "padded": (padded, (LABELS.abs() % 10,), lambda v: v[v >= 0].bincount(minlength=10).int()),
        "bins": (bins, (W,), lambda x, top: x.histc(4, 0, top).int()),
        "masked mean": (kernels.masked_mean, (W, W > 0), lambda x, keep: x[keep].mean()),
        "slow copy": (kernels.slow_copy, (X,), torch.clone),
        "negated": (lambda x: kernels.negated(x, fault), (X,), torch.neg),
        "mean": (kernels.mean, (W,), None),
        "smooth": (lambda x, steps=1: kernels.smooth(x, steps, fault), (W,), None),
        "squares": (lambda x: kernels.in_place(x, True), (W,), None),
        "segments": (kernels.segment_sums, (W, torch.tensor([0, 3, 9, 16])), segment_sums),
        "softmax": (lambda x: kernels.softmax(x, fault), (X,), lambda x: x.softmax(-1)),
        "total": (lambda x: kernels.total(x, fault), (W,), lambda x: x.sum()),
        "add": (lambda x, y: kernels.add(x, y, fault), (X, X.flip(0)), torch.add),
        "single scale": (lambda x, w: kernels.Scale.apply(x, w, fault), (X, W), torch.mul),
        "locked": (kernels.locked_total, (W,), lambda x: x.sum()),
        "scale": (
            lambda x, w: kernels.Scale.apply(x, w, fault),
            (X.bfloat16(), W.bfloat16()),
            lambda x, w: x * w,
        ),
        "loss": (
            loss,
            (X, LABELS),
            lambda x, labels, reduction: F.cross_entropy(x, labels, reduction=reduction),
        ),
        "matmul": (lambda a, b: kernels.matmul(a, b, fault), (X, X.T.contiguous()), torch.matmul),
    }[name]


@pytest.mark.parametrize("name", ["softmax", "total", "add", "locked", "scale", "loss", "matmul"])
def test_a_correct_op_passes(name):
    target, args, reference = call(name, "")
    report = wb.check(target, args, reference=reference)
    report.raise_if_failed()
    assert {report[each].status for each in ("memory", "races", "reference")} == {"passed"}
    assert ("TF32" in report["precision"].message) == (name == "matmul")


@pytest.mark.parametrize(
    ("name", "fault", "found_by", "words"),
    [
        (
            "softmax",
            "no mask",
            "memory",
            r"_softmax, program \d+, loads outside 'x_ptr'.*kernels.py:\d+:\n +x = tl.load",
        ),
        ("softmax", "off by one", "memory", "loads outside 'x_ptr'"),
        (
            "softmax",
            "no other",
            "memory",
            "masked-out lanes. Triton kernel _softmax, program 0, loads from 'x_ptr'",
        ),
        ("softmax", "strided", "memory", "between the elements of 'x_ptr'"),
        ("softmax", "dense rows", "memory", "between the elements of 'x_ptr'.*padded"),
        ("smooth", "one buffer", "races", r"reads 'x'.*steps=2"),
        ("smooth", "half even", "memory", r"loads outside 'x', which has shape \(32,\)"),
        ("squares", "", "memory", "updates 'x' in place.*restore_value=.'x'"),
        ("padded", "", "memory", "outside 'counts'.*offset -1"),
        ("bins", "", "memory", "outside 'counts'.*offset 4"),
        ("mean", "", "precision", "in float16"),
        ("masked mean", "", "reference", "is nan here"),
        ("slow copy", "", "reference", r"\(1, 513\)"),
        ("negated", "rows last", "memory", "a GPU takes at most"),
        ("negated", "wraps early", "memory", "wraps in 32 bits.*row . width"),
        ("segments", "", "reference", "output"),
        ("softmax", "one block", "memory", "elements of 'y_ptr' unwritten.*by program 0"),
        ("softmax", "short grid", "memory", "unwritten, the first at .64, 0"),
        ("softmax", "capped block", "memory", "unwritten, the first at .0, 65536"),
        ("add", "capped grid", "memory", "elements of 'out' unwritten.*by program 131"),
        ("add", "no broadcast", "memory", r"loads outside 'y', which has shape \(1, "),
        ("softmax", "unstable", "reference", "nan"),
        ("softmax", "zeros in the maximum", "reference", "nan"),
        ("softmax", "late cast", "reference", "float16"),
        ("total", "race", "races", "program 1, reads 'out' at offset 0, which program 0 writes"),
        ("total", "not zeroed", "memory", "never written"),
        ("total", "no reset", "memory", "reset_to_zero=.'out'"),
        ("total", "one configuration", "reference", "autotune configuration BLOCK=512"),
        ("scale", "half sum", "precision", "gradient of 'w'"),
        ("single scale", "half sum", "precision", "gradient of 'w'.* in bfloat16"),
        ("scale", "backward overrun", "memory", "_scale_backward"),
        ("scale", "strided gradient", "gradient", "upstream gradient is"),
        ("loss", "first labels", "reference", r"\(33, "),
        ("loss", "even upstream", "gradient", "reduction='none'"),
        ("loss", "confident", "gradient", "gradient of 'x'"),
        ("matmul", "last column", "reference", "output"),
        ("matmul", "short group", "memory", r"unwritten, the first at .128, 16"),
        ("matmul", "reshaped", "shape", "Loop-carried variable total"),
    ],
)
def test_a_fault_is_caught(bench, check_only, name, fault, found_by, words):
    target, args, reference = call(name, fault)
    result = check_only(wb.from_torch(target, name=name), found_by, args, reference=reference)
    assert re.search(f"(?si)^{found_by} failed: .*{words}", repr(result)), result


def test_offsets_in_32_bits_are_a_remark_with_the_line_and_the_size(bench, check_only):
    result = check_only(wb.from_torch(call("softmax", "narrow")[0], name="f"), "memory", (X,))
    assert result.status == "passed" and "holds up to 2**31 elements" in result.message
    assert "row * stride" in result.message


@pytest.mark.parametrize(("squares", "restored"), [(True, ["x"]), (False, None)])
def test_an_autotuned_kernel_may_work_in_place_if_trials_do_no_harm(
    bench, check_only, squares, restored
):
    op = wb.from_torch(lambda x: kernels.in_place(x, squares, restore_value=restored), name="f")
    assert check_only(op, "memory", (W,)).status == "passed"


def test_a_kernel_that_autograd_does_not_see_is_no_failure(bench, check_only):
    op = wb.from_torch(lambda x: kernels.in_place(x, False), name="f")
    result = check_only(op, "gradient", (W,), reference=lambda x: x.abs().flatten())
    assert result.status == "inconclusive" and "kernels have no backward" in result.message


def test_a_check_that_saw_no_launch_does_not_pass(bench):
    def fallback(x):
        try:
            return kernels.matmul(x, x.T.contiguous(), "reshaped")
        except Exception:
            return x @ x.T

    report = wb.check(fallback, (X,), effort=0.05)
    assert "passed" not in (report["memory"].status, report["races"].status)


def test_a_bare_kernel_is_told_to_come_with_its_wrapper(bench):
    with pytest.raises(wb.WorkbenchError, match="wrapper"):
        wb.check(kernels._by_rows, (X,))


@triton.jit
def _centre_groups(X, Y, C, L, size, BC: tl.constexpr, BL: tl.constexpr):
    group, c, at = tl.program_id(0), tl.arange(0, BC)[:, None], tl.arange(0, BL)[None, :]
    mask = (group * size + c < C) & (at < L)  # It should be c < size.
    x = tl.load(X + (group * size + c) * L + at, mask, 0).to(tl.float32)
    tl.store(Y + (group * size + c) * L + at, x - tl.sum(x) / (size * L), mask)


def test_the_size_of_a_group_is_varied(bench, check_only):
    def centred(x, groups):
        (C, L), y = x.shape, x.new_empty(x.shape)
        assert groups > 0 and C % groups == 0
        blocks = map(triton.next_power_of_2, (C // groups, L))
        _centre_groups[(groups,)](x.contiguous(), y, C, L, C // groups, *blocks)
        return y

    def reference(x, groups):
        rows = x.reshape(groups, -1)
        return (rows - rows.mean(-1, keepdim=True)).view(x.shape)

    op, args = wb.from_torch(centred), (torch.randn(32, 8), 8)
    assert check_only(op, "reference", args, reference=reference, effort=0.2).status == "failed"


@triton.jit
def _averaged(X, Y, n):
    tl.store(Y + tl.program_id(0), tl.load(X + tl.program_id(0)) / n.to(tl.float32))


def test_an_integer_of_1_is_a_constant_as_in_a_real_launch(bench, check_only):
    def shares(x):
        _averaged[(x.numel(),)](x.contiguous(), y := x.new_empty(x.shape), x.numel())
        return y

    result = check_only(wb.from_torch(shares), "shape", (torch.randn(4),), effort=0.2)
    assert result.status == "failed" and result.case[0][0].shape == (1,)
