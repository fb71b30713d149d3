"""Which simulation of CUDA, if any, the running thread is in."""

import sys
import threading
from types import FrameType
from typing import NamedTuple

from workbench.interpreter import gpus

#: In an op's call or a check, so that each program of a persistent kernel has several rows.
_FEW_MULTIPROCESSORS = 4
#: PyTorch's modules that act for the user's code even in one call.
_ACTING_FOR_USER = ("torch.amp", "torch.cuda", "torch.random", "torch.accelerator")


class Simulation(NamedTuple):
    #: Whether it knows which tensors asked for CUDA. If not, all count as on the GPU.
    tracks: bool
    #: The real device in the GPU's place. With none, a request for CUDA goes to a real GPU.
    device: str | None


class _Thread(threading.local):
    #: That of the op's call which the thread is in.
    call: Simulation | None = None


thread = _Thread()
#: That of the whole process.
whole: Simulation | None = None
#: Set in the worker of a check.
is_checking = False


def active() -> Simulation | None:
    return thread.call or whole


def is_shown_to(frame: FrameType) -> bool:
    """True if that code sees the simulation.

    In one call, PyTorch's and the workbench's own code see the tensors as they are.
    """
    if (simulation := thread.call or whole) is None or simulation.tracks:
        return simulation is not None
    name = str(frame.f_globals.get("__name__"))
    return name.partition(".")[0] not in ("torch", "workbench") or name.startswith(_ACTING_FOR_USER)


def multiprocessors() -> int:
    return _FEW_MULTIPROCESSORS if thread.call or is_checking else gpus.chosen.multiprocessors


def has_real_gpu() -> bool:
    is_available = sys.modules["torch"].cuda.is_available
    return bool(getattr(is_available, "real", is_available)())
