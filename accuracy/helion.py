"""The Triton that Helion emits, under simulated CUDA and against PyTorch. Helion ships no tests."""

import sys
import traceback
from pathlib import Path
from typing import Any

import torch

import workbench as wb

wb.simulate_cuda(force=True)
sys.path.append(str(Path(sys.prefix, "helion")))  # `make accuracy` fills it.

import helion  # noqa: E402
import helion.language as hl  # noqa: E402

kernel = helion.kernel(autotune_effort="none")


@kernel
def add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(out.size()):
        out[tile] = x[tile] + y[tile]
    return out


@kernel
def matmul(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty([x.size(0), y.size(1)], dtype=x.dtype, device=x.device)
    for rows, columns in hl.tile(out.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(x.size(1)):
            total = torch.addmm(total, x[rows, inner], y[inner, columns])
        out[rows, columns] = total
    return out


@kernel
def softmax(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        out[rows, :] = torch.nn.functional.softmax(x[rows, :], dim=1)
    return out


@kernel
def rms_norm(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        part = x[rows, :]
        out[rows, :] = part * torch.rsqrt((part * part).mean(-1, keepdim=True) + 1e-6)
    return out


@kernel
def cumsum(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        out[rows, :] = torch.cumsum(x[rows, :], dim=1)
    return out


@kernel
def column_sums(x: torch.Tensor) -> torch.Tensor:
    out = torch.zeros([x.size(1)], dtype=x.dtype, device=x.device)
    for rows, columns in hl.tile(x.size()):
        hl.atomic_add(out, [columns], x[rows, columns].sum(0))
    return out


def agrees(function: Any, args: tuple[Any, ...], expected: Any) -> bool:
    try:
        torch.testing.assert_close(function(*args), expected, atol=1e-4, rtol=1e-4)
    except Exception:
        traceback.print_exc()
        return False
    return True


def main() -> None:
    x = torch.randn(70, 70, device="cuda")
    cases = [
        (add, (x, x), x + x),
        (matmul, (x, x), x @ x),
        (softmax, (x,), x.softmax(1)),
        (rms_norm, (x,), torch.nn.functional.rms_norm(x, (70,), eps=1e-6)),
        (cumsum, (x,), x.cumsum(1)),
        (column_sums, (x,), x.sum(0)),
    ]
    print(f"{sum(agrees(*each) for each in cases)} of {len(cases)} kernels agree with PyTorch.")


if __name__ == "__main__":
    main()
