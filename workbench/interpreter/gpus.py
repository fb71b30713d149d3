"""The GPUs that kernels can be judged for, and which of them is chosen."""

import re
from typing import NamedTuple

from workbench.errors import CallError


class Gpu(NamedTuple):
    name: str
    #: NVIDIA's compute capability times ten, or AMD's name for the architecture.
    arch: int | str
    #: The most bytes that one program may have.
    shared_memory: int
    multiprocessors: int
    #: The most threads that one multiprocessor holds.
    threads: int
    gibibytes: int

    @property
    def is_amd(self) -> bool:
        return isinstance(self.arch, str)

    @property
    def warp_size(self) -> int:
        return 64 if self.is_amd else 32

    @property
    def capability(self) -> tuple[int, int]:
        return (9, 4) if isinstance(self.arch, str) else divmod(self.arch, 10)


ALL = (
    Gpu("T4", 75, 65_536, 40, 1024, 15),
    Gpu("A100", 80, 166_912, 108, 2048, 80),
    Gpu("L4", 89, 101_376, 58, 1536, 22),
    Gpu("RTX 4090", 89, 101_376, 128, 1536, 24),
    Gpu("H100", 90, 232_448, 132, 2048, 80),
    Gpu("B200", 100, 232_448, 148, 2048, 178),
    Gpu("MI300X", "gfx942", 65_536, 304, 2048, 192),
)


def named(name: object) -> Gpu:
    """Return the GPU of that name. Case, spaces and hyphens do not matter."""

    def plain(text: object) -> str:
        return re.sub(r"[\s_-]", "", str(text)).upper()

    for gpu in ALL:
        if plain(gpu.name) == plain(name):
            return gpu
    raise CallError(f"No GPU is named {name!r}. They are {', '.join(g.name for g in ALL)}.")


DEFAULT = named("H100")
#: A simulation or a check's worker sets it for its whole process.
chosen = DEFAULT
