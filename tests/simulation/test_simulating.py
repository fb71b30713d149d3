"""What a program sees under `wb.simulate_cuda`."""

import copy
import io
import runpy
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton

import workbench as wb
from workbench.interpreter.cuda import state

KERNELS = Path(__file__).with_name("kernels.py")


@pytest.fixture
def k():
    with wb.simulate_cuda(force=True):
        yield SimpleNamespace(**runpy.run_path(str(KERNELS)))


def test_tensors_are_where_they_asked_to_be(k):
    x, host = torch.ones(3, device="cuda"), torch.ones(3)
    assert x.is_cuda and x.device == k.DEVICE == torch.device("cuda:0") and not host.is_cuda
    moved = host.cuda(), host.to(x), host.to("cuda", torch.half), x[1:] + 1, torch.zeros_like(x)
    assert all(each.is_cuda for each in (*moved, copy.deepcopy(x), x.new_ones(2), x * host[0]))
    assert not x.cpu().is_cuda and x.cpu().data_ptr() != x.data_ptr() and "cuda:0" in repr(x)
    assert host.pin_memory().is_pinned() and torch.empty(4, device="cuda").isnan().all()
    torch.save(x, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())).is_cuda
    with torch.device("cuda"):
        assert torch.nn.Linear(2, 2).weight.is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        x + host
    with pytest.raises(RuntimeError, match="indices should be either on cpu"):
        host[x.long()]
    with pytest.raises(RuntimeError, match="'cuda' device type for generator"):
        torch.randn(2, device="cuda", generator=torch.Generator())
    with pytest.raises(TypeError, match="cpu"):
        x.numpy()
    with pytest.raises(ValueError, match="cpu tensor"):
        k.unmasked(torch.ones(64))


def test_a_training_step_with_autocast_and_a_scaler(k):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cuda", 4.0)
    x = torch.randn(2, 4, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    before = model[0].weight.clone()
    with torch.autocast("cuda"):
        assert model[0](x).dtype == torch.float16 and model(x).dtype == torch.float32
        loss = k.Triple.apply(model(x))[:, 0].sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.is_enabled() and model[0].weight.grad.is_cuda
    assert not torch.equal(before, model[0].weight)


def test_streams_events_properties_and_memory(k):
    used = torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()), torch.cuda.device(0):
        x = torch.ones(1024, device="cuda")
    assert torch.cuda.memory_allocated() == used + 4096
    assert torch.cuda.get_device_capability(x.device) == (9, 0)
    with wb.simulate_cuda("t4"):
        assert "T4" in torch.cuda.get_device_name()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert all(triton.testing.do_bench(lambda: k.double(x)) > 0 for _ in range(2))
    assert ["mean nothing" in str(each.message) for each in said] == [True]
    with pytest.raises(wb.UnsupportedError, match="NCCL needs a real GPU"):
        torch.distributed.init_process_group("nccl")


@pytest.mark.filterwarnings("ignore:CUDA is simulated")
def test_the_profiler_records_the_cpu_quietly(k, capfd):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as recorded:
        torch.ones(2, device="cuda").sum()
    assert "aten::sum" in recorded.key_averages().table()
    assert "CUDA event" not in capfd.readouterr().err


def test_a_fault_is_raised_at_the_kernels_line_on_any_thread(k):
    with pytest.raises(wb.CrashError, match="loads outside 'x'") as caught:
        k.unmasked(torch.ones(70, device="cuda"))
    last = caught.traceback[-1]
    assert last.name == "scale_kernel" and "tl.load" in str(last.statement)
    with ThreadPoolExecutor() as pool, pytest.raises(wb.CrashError, match="program 0 writes"):
        pool.submit(k.race).result()


def test_a_check_and_its_reproducer_use_the_simulation(k, python):
    report = wb.check(k.unmasked, (torch.ones(64, device="cuda"),), effort=0.1)
    assert report.failed == ["memory"] and report["memory"].case[0][0].is_cuda
    assert 'workbench.simulate_cuda("H100")' in report.reproducer()


def test_afterwards_torch_and_triton_are_as_they_were():
    owners = torch, torch.cuda, torch.version, torch.autograd, triton.testing, triton.JITFunction

    def members():
        return [{k: v for k, v in vars(each).items() if k[0] != "_"} for each in owners]

    with wb.simulate_cuda(force=True):  # It imports what it needs.
        pass
    before = members()
    with wb.simulate_cuda(force=True):
        wb.simulate_cuda("A100")
        x = torch.ones(2, device="cuda")
    assert members() == before and not x.is_cuda and not state.whole
    assert not torch.overrides._get_current_function_mode_stack()


def test_with_a_real_gpu_it_does_nothing_and_says_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(UserWarning, match="real GPU"), wb.simulate_cuda():
        assert not state.whole
    with pytest.raises(wb.CallError, match="No GPU is named 'H1000'"):
        wb.simulate_cuda("H1000")
