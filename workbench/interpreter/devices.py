"""Letting code that asks for a CUDA device go on with the CPU."""

import contextlib
import sys
from types import SimpleNamespace
from typing import Any

import torch

_PROPERTIES = SimpleNamespace(
    name="Triton interpreter",
    major=9,
    minor=0,
    multi_processor_count=4,
    total_memory=80 * 2**30,
    warp_size=32,
    max_threads_per_multi_processor=2048,
    shared_memory_per_multiprocessor=233_472,
    regs_per_multiprocessor=65536,
)
#: Set in a check's worker. Elsewhere a library could keep the answer, and go on believing it.
claims_a_gpu = False
#: For the functions of `torch.cuda`.
STAND_INS: dict[str, Any] = {
    "device": lambda *_, **__: contextlib.nullcontext(),
    "is_available": lambda: claims_a_gpu,
    "current_device": lambda: 0,
    "set_device": lambda *_: None,
    "synchronize": lambda *_, **__: None,
    "get_device_name": lambda *_, **__: _PROPERTIES.name,
    "get_device_capability": lambda *_, **__: (_PROPERTIES.major, _PROPERTIES.minor),
    "get_device_properties": lambda *_, **__: _PROPERTIES,
}
_IS_CUDA = torch.Tensor.is_cuda.__get__


def is_asked_by_user(depth: int) -> bool:
    """PyTorch and the workbench get the truth."""
    package = sys._getframe(depth + 1).f_globals.get("__name__", "").partition(".")[0]
    return package not in ("torch", "workbench")


class AsIfCuda(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, device: str) -> None:
        """`device` stands in for CUDA."""
        super().__init__()
        self.addressed: list[Any] = []
        self._device = device

    def _moved(self, value: Any) -> Any:
        is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
        return self._device if is_cuda else value

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == _IS_CUDA and is_asked_by_user(1):
            return True
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.to:
            args = tuple(map(self._moved, args))
        elif function is torch.Tensor.data_ptr and is_asked_by_user(1):
            self.addressed.append(args[0])
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": self._moved(kwargs["device"])}
        return function(*args, **(kwargs or {}))
