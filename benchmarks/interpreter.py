"""Triton kernels on the CPU: plain launches beside PyTorch and the peers, and a whole check."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import workbench as wb
from benchmarks import triton_kernels as kernels
from benchmarks.calls import import_times
from benchmarks.timing import best, functions, report
from workbench.interpreter.hazards import Races
from workbench.interpreter.observers import observing

#: A folder with ttsem and the Triton that it needs, which `make bench` fills.
PEER = Path(sys.prefix, "ttsem")
_HEADLINE = ("add", "matmul", "softmax", "attention")
_CHECK = """
import torch, workbench as wb
from benchmarks.triton_kernels import Attention, exact_attention
torch.manual_seed(0)
q, k, v = (torch.randn(2, heads, 100, 32) for heads in (4, 2, 2))
wb.check(Attention, (q, k, v), reference=exact_attention).raise_if_failed()
"""


def cases(device: str = "cpu") -> dict[str, tuple[list[Any], Any]]:
    """By each kernel's name, its inputs and PyTorch's own op, which gets them in float32."""

    def drawn(*shapes: tuple[int, ...], dtype: Any = torch.float32) -> list[Any]:
        return [torch.randn(each, dtype=dtype, device=device) for each in shapes]

    return {
        "add": (drawn((2**24,), (2**24,)), torch.add),
        "matmul": (drawn((1024, 1024), (1024, 1024), dtype=torch.float16), torch.matmul),
        "softmax": (drawn((16384, 128)), lambda x: x.softmax(-1)),
        "attention": (drawn(*[(2, 4, 512, 64)] * 3), kernels.exact_attention),
        "layer_norm": (
            drawn((4096, 768), (768,)),
            lambda x, w: functional.layer_norm(x, (768,), w),
        ),
        "gelu": (drawn((2**22,)), functional.gelu),
        "cumsum": (drawn((4096, 1024)), lambda x: x.cumsum(-1)),
        "transpose": (drawn((2048, 2000)), lambda x: x.T.contiguous()),
    }


def _seconds(command: list[Any], **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], env=os.environ | environment, check=True)
    return time.perf_counter() - start


def _in_peer(name: str, is_ttsem: bool) -> float:
    """Return the seconds of one launch, in a process of its own."""
    command = [sys.executable, *["-m", "ttsem.sanitize"] * is_ttsem, __file__, name]
    more = {"PYTHONPATH": f"{PEER}:."} if is_ttsem else {"TRITON_INTERPRET": "1", "PYTHONPATH": "."}
    done = subprocess.run(command, env=os.environ | more, capture_output=True, text=True)
    return float(done.stdout.partition("seconds ")[2].split()[0])


def _launches(name: str, inputs: list[Any], native: Any) -> dict[str, float]:
    op, wide = wb.from_torch(getattr(kernels, name)), [each.float() for each in inputs]

    def with_races() -> None:
        with observing(Races([])):
            op(*inputs)

    rivals = {
        "PyTorch": lambda: native(*wide),
        "bounds": lambda: op(*inputs),
        "bounds and races": with_races,
    }
    times = best(functions(rivals), 1, 5)
    if name in _HEADLINE and PEER.exists():
        times |= {"Triton's interpreter": _in_peer(name, False), "ttsem": _in_peer(name, True)}
    report(name, times)
    return {label: seconds / times["PyTorch"] for label, seconds in times.items()}


def run() -> None:
    torch.set_num_threads(1)
    with wb.Workbench():
        ratios = {name: _launches(name, *case) for name, case in cases().items()}
    for names in (_HEADLINE, [name for name in ratios if name not in _HEADLINE]):
        means = {
            k: statistics.geometric_mean(ratios[n][k] for n in names) for k in ratios[names[0]]
        }
        targets = {"bounds": 8, "bounds and races": 16}
        report(f"Geometric mean of {', '.join(names)}, with PyTorch as 1 s", means, targets)
    times = import_times({"import torch": "import torch"}, rounds=4)
    times["wb.check"] = min(_seconds(["-c", _CHECK]) for _ in range(2))
    report("A whole check of flash attention, in a new process", times, {"wb.check": 6})


if __name__ == "__main__":  # Under a peer.
    torch.set_num_threads(1)
    given = cases("cpu" if "TRITON_INTERPRET" in os.environ else "cuda")[sys.argv[1]][0]
    del kernels._attend.configs[1:]  # With no GPU to time them on, the first will do.
    began = time.perf_counter()
    getattr(kernels, sys.argv[1])(*given)
    print("seconds", time.perf_counter() - began)
