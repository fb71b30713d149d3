"""`wb.simulate_cuda`."""

import contextlib
from typing import Self

from workbench import errors
from workbench.interpreter import gpus
from workbench.interpreter.cuda import state


class Simulation:
    """It has begun already. As a context manager, it ends with the block."""

    def __init__(self, words: str) -> None:
        self._words, self._undo = words, contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self in _begun:  # Those that began inside it end with it.
            _begun.pop()._undo.close()

    def __repr__(self) -> str:
        return self._words


_begun: list[Simulation] = []


def require_extra() -> None:
    for package in ("torch", "triton"):
        errors.require(package, "triton")


def simulate_cuda(gpu: str = "H100", *, force: bool = False) -> Simulation:
    """Make this process behave as one with a GPU, from now on or for a `with` block.

    Tensors that ask for CUDA live in host memory. Triton kernels run in the interpreter, and a
    launch that goes out of bounds or races raises `wb.CrashError`. Call it before you import a
    library that looks for a GPU.

    Parameters
    ----------
    gpu : str
        "T4", "A100", "L4", "RTX 4090", "H100", "B200" or "MI300X".
    force : bool
        Simulate it even where there is a real GPU. By default, that one is used, with a warning.
    """
    chosen = gpus.named(gpu)
    require_extra()
    from workbench.interpreter.cuda import process

    if not (force or state.whole) and state.has_real_gpu():
        words = "There is a real GPU, so CUDA is not simulated"
        errors.warn(f"{words}, and launches are not checked. To simulate it, pass force=True.")
        return Simulation(f"{words}.")
    simulation = Simulation(f"CUDA is simulated, with one {chosen.name}.")
    simulation._undo.enter_context(process.simulating(chosen))
    _begun.append(simulation)
    return simulation
