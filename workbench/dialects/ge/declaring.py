"""The context of `declare_launch_args`, which turns what a plugin declares into launches."""

import functools
import math
from dataclasses import dataclass
from typing import NoReturn

from workbench.dialects.ge import dtypes
from workbench.dialects.ge.contexts import Context, running
from workbench.dialects.ge.runtime import Scope, Tensor
from workbench.dialects.ge.shapes import checked_index, expired, require
from workbench.errors import InvalidError, StaleError, UnsupportedError
from workbench.kernels.launches import FRESH, Declaration, Launch, Slot, SlotKind

# Callers' arrays have a byte for each element. Slots: from, to, elements, bits.
_PACKING = """
extern "C" int pack(const uint64_t* s, uint32_t, uint32_t) {
  auto *from = (const uint8_t*)s[0]; auto* to = (uint8_t*)s[1];
  for (uint64_t at = 0; at < s[2] * s[3]; ++at)
    to[at / 8] = (at % 8 ? to[at / 8] : 0) | (from[at / s[3]] >> at % s[3] & 1) << at % 8;
  return 0;
}
extern "C" int unpack(const uint64_t* s, uint32_t, uint32_t) {
  auto *from = (const uint8_t*)s[0]; auto* to = (uint8_t*)s[1];
  for (uint64_t at = 0; at < s[2] * s[3]; ++at)
    to[at / s[3]] = (at % s[3] ? to[at / s[3]] : 0) | (from[at / 8] >> at % 8 & 1) << at % s[3];
  return 0;
}"""


@functools.cache
def _packing() -> bytes:
    from workbench.kernels.cpp import build_kernel

    return build_kernel(_PACKING)


class Placeholder(int):
    """An address that exists only when the launches run. As a scalar, it stands for that."""

    slot: Slot

    def __new__(cls, slot: Slot) -> "Placeholder":
        self = super().__new__(cls, 0)
        self.slot = slot
        return self

    def _refuse(self, _: object) -> NoReturn:
        raise UnsupportedError(
            "This address does not exist until the launch runs, so nothing can be added to it. "
            "Pass the offset as a scalar of its own."
        )

    __add__ = __radd__ = __sub__ = __or__ = __and__ = _refuse


@dataclass(frozen=True, kw_only=True)
class AnnotatedKernelLaunchInfo:
    kernel_name: str
    kernel_bin: bytes
    block_dim: int
    stream_id: int

    def __post_init__(self) -> None:
        for name, kind in (("kernel_name", str), ("kernel_bin", bytes), ("block_dim", int)):
            if not require(getattr(self, name), kind, name):
                raise InvalidError(f"A launch's {name} cannot be empty or zero.")
        if not 0 < self.block_dim < 2**32 or require(self.stream_id, int, "stream_id") < 0:
            raise InvalidError("A launch's block_dim and stream_id must fit in 32 unsigned bits.")


class WorkspaceAddr:
    def __init__(self, scope: Scope, index: int) -> None:
        self._scope, self._index = scope, index

    @property
    def index(self) -> int:
        if not self._scope.alive:
            raise expired(self)
        return self._index

    @property
    def addr(self) -> int:
        return Placeholder(Slot(SlotKind.WORKSPACE, self.index))


class AnnotatedKernelArgs(Context):
    def __init__(self, context: "AnnotatedArgsContext") -> None:
        self._scope, self._context = context._scope, context
        self._slots: list[Slot] | None = []

    def _open(self) -> list[Slot]:
        self._live()
        if self._slots is None:
            raise StaleError(
                "add_launch has used these arguments up. Call create_kernel_args again."
            )
        return self._slots

    def _append(self, kind: SlotKind, index: int, tensor: Tensor) -> None:
        slots = self._open()
        require(tensor, Tensor, "tensor")._live()
        slots.append(Slot(kind, checked_index(index, len(self._context._tensors[kind]))))

    def append_input(self, index: int, tensor: Tensor) -> None:
        self._append(SlotKind.INPUT, index, tensor)

    def append_output(self, index: int, tensor: Tensor) -> None:
        self._append(SlotKind.OUTPUT, index, tensor)

    def append_workspace(self, workspace: WorkspaceAddr) -> None:
        self._open().append(
            Slot(SlotKind.WORKSPACE, require(workspace, WorkspaceAddr, "workspace").index)
        )

    def append_scalar(self, value: int) -> None:
        slots = self._open()
        if not 0 <= require(value, int, "A scalar") < 2**64:
            raise InvalidError(f"The scalar {value} does not fit in 64 unsigned bits.")
        slots.append(
            value.slot if isinstance(value, Placeholder) else Slot(SlotKind.SCALAR, int(value))
        )


class AnnotatedArgsContext(Context):
    def __init__(self, scope: Scope, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        self._scope = scope
        self._tensors = {SlotKind.INPUT: inputs, SlotKind.OUTPUT: outputs}
        self._launches: list[Launch] = []
        self._workspaces: list[int] = []

    def create_kernel_args(self) -> AnnotatedKernelArgs:
        self._live()
        return AnnotatedKernelArgs(self)

    def get_stream_id(self) -> int:
        self._live()
        return 0

    def malloc_workspace(self, size: int) -> WorkspaceAddr:
        self._live()
        if require(size, int, "size") < 0:
            raise InvalidError(f"A workspace cannot have {size} bytes.")
        self._workspaces.append(size)
        return WorkspaceAddr(self._scope, len(self._workspaces) - 1)

    def add_launch(self, info: AnnotatedKernelLaunchInfo, args: AnnotatedKernelArgs) -> None:
        self._live()
        require(info, AnnotatedKernelLaunchInfo, "info")
        slots = require(args, AnnotatedKernelArgs, "args")._open()
        args._slots = None
        self._launches.append(Launch(info.kernel_bin, info.kernel_name, info.block_dim, slots))

    def _finish(self, aliases: list[int]) -> Declaration:
        """The launches, with sub-byte tensors packed into workspaces around them."""
        packed: dict[Slot, Slot] = {}
        before, after = [], []
        for kind, tensors in self._tensors.items():
            for index, tensor in enumerate(tensors):
                if not (bits := dtypes.PACKED_BITS.get(tensor._type)):
                    continue
                whole = Slot(kind, index)
                sizes = [Slot(SlotKind.SCALAR, n) for n in (math.prod(tensor._storage), bits)]
                if kind is SlotKind.OUTPUT and aliases[index] != FRESH:
                    packed[whole] = packed[Slot(SlotKind.INPUT, aliases[index])]
                else:
                    packed[whole] = Slot(SlotKind.WORKSPACE, len(self._workspaces))
                    self._workspaces.append(dtypes.byte_count(tensor._type, tensor._storage))
                if kind is SlotKind.INPUT:
                    before.append(Launch(_packing(), "pack", 1, [whole, packed[whole], *sizes]))
                else:
                    after.append(Launch(_packing(), "unpack", 1, [packed[whole], whole, *sizes]))
        launches = [
            Launch(e.binary, e.entry, e.blocks, [packed.get(s, s) for s in e.slots])
            for e in self._launches
        ]
        return Declaration([*before, *launches, *after], self._workspaces, aliases, guarded=True)


def get_declare_launch_args_ctx() -> AnnotatedArgsContext:
    """The context of the `declare_launch_args` that is running."""
    return running(AnnotatedArgsContext, "get_declare_launch_args_ctx", "declare_launch_args")
