"""Checks whose cases run on a real GPU."""

import pytest
import torch
import torch.nn.functional as F

import workbench as wb

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_a_device_side_assert_costs_only_the_worker():
    def shifted(x):
        return x[torch.arange(len(x), device=x.device).clamp(max=5) + (len(x) < 4)]

    x = torch.randn(6, 3, device="cuda")
    report = wb.check(shifted, (x,), effort=0.3)
    assert "device-side assert" in report["shape"].message, repr(report)
    assert len(report["shape"].case[0][0]) < 4
    assert (x + 1).sum().isfinite()


def test_cases_keep_their_strides():
    def doubled(x):
        assert x.is_cuda
        return 2 * x.as_strided(x.shape, torch.empty(x.shape).stride())

    report = wb.check(doubled, (torch.randn(4, 6, device="cuda"),), effort=0.3)
    (x,), _ = report["layout"].case
    assert x.is_cuda and not x.is_contiguous()


def test_tf32_is_allowed_where_the_device_uses_it():
    def exact(x, w):
        return F.conv2d(x.double(), w.double()).to(x.dtype)

    args = torch.randn(8, 64, 16, 16, device="cuda"), torch.randn(64, 64, 3, 3, device="cuda")
    report = wb.check(lambda x, w: F.conv2d(x, w), args, reference=exact, effort=0.3)
    assert report.ok and "TF32" in repr(report), repr(report)


def test_atomic_sums_are_compared_and_pass():
    def pooled(x, index):
        return x.new_zeros(4, x.shape[1]).index_add(0, index, x)

    def exact(x, index):
        return (F.one_hot(index, 4).T.double() @ x.double()).to(x.dtype)

    args = torch.randn(5000, 8, device="cuda"), torch.randint(4, (5000,), device="cuda")
    report = wb.check(pooled, args, reference=exact, effort=0.3)
    assert report.ok and report["reference"].status == "passed", repr(report)


@pytest.mark.parametrize("make", [lambda: torch.nn.LSTM(8, 4), lambda: torch.nn.LayerNorm(8)])
def test_stock_modules_pass(make):
    wb.check(make().cuda(), (torch.randn(5, 3, 8, device="cuda"),), effort=0.3).raise_if_failed()
