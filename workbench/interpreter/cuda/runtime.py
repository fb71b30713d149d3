"""Stand-ins for the functions and classes of `torch.cuda` and `torch.accelerator`."""

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from workbench.errors import UnsupportedError
from workbench.interpreter import gpus
from workbench.interpreter.cuda import state, timing
from workbench.interpreter.cuda.placement import Allocation
from workbench.interpreter.cuda.tensors import GPU, asks_for_gpu


def needs_a_gpu(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(f"{what} needs a real GPU, and CUDA is only simulated here.")

    return refuse


def _always(value: Any = None) -> Callable[..., Any]:
    return lambda *_, **__: value


def _properties(*_: Any, **__: Any) -> Any:
    gpu = gpus.chosen
    return SimpleNamespace(
        name=f"{'AMD Instinct' if gpu.is_amd else 'NVIDIA'} {gpu.name} (simulated)",
        major=gpu.capability[0],
        minor=gpu.capability[1],
        gcnArchName=gpu.arch if gpu.is_amd else gpu.name,
        multi_processor_count=state.multiprocessors(),
        total_memory=gpu.gibibytes * 2**30,
        L2_cache_size=50 * 2**20,
        warp_size=gpu.warp_size,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=gpu.threads,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=65536 if gpu.is_amd else 49152,
        shared_memory_per_block_optin=gpu.shared_memory,
        shared_memory_per_multiprocessor=gpu.shared_memory
        + (1024 if gpu.shared_memory > 65536 else 0),
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid="00000000-0000-0000-0000-000000000000",
    )


def _memory(*_: Any, **__: Any) -> tuple[int, int]:
    total = gpus.chosen.gibibytes * 2**30
    return total - Allocation.in_use, total


def _statistics(*_: Any, **__: Any) -> dict[str, int]:
    counts = {"current": Allocation.in_use, "peak": Allocation.most}
    kinds = ("allocated", "reserved", "active", "requested")
    return {f"{kind}_bytes.all.{when}": count for kind in kinds for when, count in counts.items()}


def _reset_peak(*_: Any, **__: Any) -> None:
    Allocation.most = Allocation.in_use


def _seed(seed: int) -> None:
    """Seed the CPU's generator, from which the simulated GPU draws."""
    torch.default_generator.manual_seed(seed)
    COUNTER.manual_seed(seed)


def generator(device: Any = "cpu") -> Any:
    return _GpuGenerator() if asks_for_gpu(device) else torch._C.Generator(device)


class _GpuGenerator(torch._C.Generator):  # type: ignore[misc]
    device = GPU


class _Counter(_GpuGenerator):
    """A seed and an offset, which libraries read to draw numbers in kernels of their own."""

    _offset = 0

    def manual_seed(self, seed: int) -> Any:
        self._offset = 0
        return super().manual_seed(seed)

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> None:
        self._offset = offset

    def get_state(self) -> Any:
        return torch.tensor(
            [self.initial_seed(), self._offset], dtype=torch.uint64, device="cpu"
        ).view(torch.uint8)

    def set_state(self, new_state: Any) -> None:
        seed, offset = new_state.view(torch.uint64).tolist()
        self.manual_seed(seed).set_offset(offset)


COUNTER = _Counter()
_IDLE = "synchronize empty_cache init ipc_collect reset_accumulated_memory_stats"
_IDLE += " set_per_process_memory_fraction"
#: By their names in whichever of the two modules has them.
STAND_INS: dict[str, Any] = {
    **dict.fromkeys(_IDLE.split(), _always()),
    **dict.fromkeys(("is_available", "is_initialized"), _always(True)),
    **dict.fromkeys(
        ("current_device", "current_device_index", "_exchange_device", "_maybe_exchange_device"),
        _always(0),
    ),
    **dict.fromkeys(
        ("set_device", "set_device_index"), lambda device: asks_for_gpu(device) and None
    ),
    **dict.fromkeys(
        ("device", "device_of", "device_index", "_DeviceGuard"), _always(contextlib.nullcontext())
    ),
    **dict.fromkeys(("mem_get_info", "get_memory_info"), _memory),
    **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda *_, **__: Allocation.in_use),
    **dict.fromkeys(
        ("max_memory_allocated", "max_memory_reserved"), lambda *_, **__: Allocation.most
    ),
    **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated"), _reset_peak),
    **dict.fromkeys(("manual_seed", "manual_seed_all"), _seed),
    **dict.fromkeys(("CUDAGraph", "graph", "make_graphed_callables"), needs_a_gpu("A CUDA graph")),
    "_lazy_init": needs_a_gpu("This use of CUDA"),
    "device_count": _always(1),
    "current_accelerator": _always(torch.device("cuda")),
    "is_current_stream_capturing": _always(False),
    "get_device_properties": _properties,
    "get_device_name": lambda *_, **__: _properties().name,
    "get_device_capability": lambda *_, **__: gpus.chosen.capability,
    "get_arch_list": lambda: [f"{'' if gpus.chosen.is_amd else 'sm_'}{gpus.chosen.arch}"],
    "is_bf16_supported": lambda including_emulation=True: (
        including_emulation or gpus.chosen.capability >= (8, 0)
    ),
    "is_tf32_supported": lambda: gpus.chosen.capability >= (8, 0),
    "memory_stats": _statistics,
    "memory_summary": lambda *_, **__: (
        f"{Allocation.in_use:,} bytes are in use on a simulated GPU."
    ),
    "initial_seed": lambda: torch.initial_seed(),
    "get_rng_state": lambda *_, **__: torch.get_rng_state(),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state": lambda new_state, *_, **__: torch.set_rng_state(new_state),
    "set_rng_state_all": lambda new_states: torch.set_rng_state(*new_states),
    "Event": timing.Event,
    "Stream": timing.Stream,
    "stream": lambda stream: stream or contextlib.nullcontext(),
    "current_stream": lambda *_, **__: timing.current[0],
    "default_stream": _always(timing.DEFAULT),
    "set_stream": lambda stream: timing.current.__setitem__(0, stream),
}
