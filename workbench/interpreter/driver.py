"""What Triton, and the libraries that launch kernels by themselves, get for the active driver."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from workbench.interpreter import frontend, gpus
from workbench.interpreter.compiled import Compiled
from workbench.interpreter.cuda import state, timing

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "debug")


def _properties(_: object = None) -> dict[str, int]:
    return {
        "multiprocessor_count": state.multiprocessors(),
        "max_shared_mem": gpus.chosen.shared_memory,
        "max_num_regs": 65536,
        "warpSize": gpus.chosen.warp_size,
        "max_threads_per_sm": gpus.chosen.threads,
        "sm_clock_rate": 1_500_000,
        "mem_clock_rate": 1_500_000,
        "mem_bus_width": 4096,
    }


def _launcher(described: Any, metadata: Any) -> Callable[..., None]:
    """Return the launcher of a kernel that `triton.compile` has made."""
    options = {name: getattr(metadata, name) for name in _OPTIONS}
    return Compiled(described, gpus.chosen, options).run


DRIVER = SimpleNamespace(
    get_current_target=lambda: frontend.target_of(gpus.chosen),
    get_current_device=lambda: 0,
    set_current_device=lambda _: None,
    get_current_stream=lambda _=None: 0,
    get_device_capability=lambda _=None: gpus.chosen.capability,
    get_active_torch_device=lambda: torch.device("cuda", 0),
    get_device_interface=lambda: torch.cuda,
    get_benchmarker=lambda: timing.do_bench,
    get_empty_cache_for_benchmark=lambda: None,
    clear_cache=lambda _: None,
    is_active=lambda: True,
    map_python_to_cpp_type=frontend.map_to_c,
    launcher_cls=_launcher,
    utils=SimpleNamespace(
        get_device_properties=_properties,
        # A module, a function, its registers and spills, and its most threads.
        load_binary=lambda *_: (0, 0, 32, 0, 1024),
        unload_module=lambda _: None,
    ),
)
