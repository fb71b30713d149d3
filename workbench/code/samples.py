"""Cheap ways to see that a large array or a tensor has changed, and a thorough one."""

import contextlib
import functools
import sys
import zlib
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from workbench.code import digests

_SAMPLED_WORDS = 1024
#: Larger data is only ever sampled, so that no call reads the whole of a huge mapped file.
_MOST_READ = 2**30


class Occasions:
    """A count of the times after which large data is read in full."""

    count: object = object()

    @classmethod
    def note(cls, *_: object) -> None:
        """A cell has begun or ended, or an optimizer has taken a step."""
        cls.count = object()


@functools.cache
def count_optimizer_steps() -> None:
    """A fused optimizer leaves the version counters of its parameters as they were."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    register_optimizer_step_post_hook(Occasions.note)


def span(array: Any) -> Any:
    """Return the bytes from a NumPy array's first to its last, not copied."""
    low, high = byte_bounds(array)
    first = array[tuple(slice(-1, None) if step < 0 else slice(1) for step in array.strides)]
    return as_strided(np.asarray(first).reshape(1).view(np.uint8), (high - low,), (1,))


def sample(memory: Any) -> Any:
    """Return a view of words that are spread evenly over some bytes."""
    words = memory[: memory.size // 8 * 8].view(np.uint64)
    return words[:: words.size // _SAMPLED_WORDS | 1]


def checksum(array: Any) -> object:
    """Read all of an array or a tensor. On a device, that waits for it."""
    if isinstance(array, np.ndarray):
        read = array if array.nbytes <= _MOST_READ else sample(span(array))
        return zlib.crc32(read.ravel("K").view(np.uint8).data)
    if (memory := digests.tensor_bytes(array)) is not None:
        return checksum(memory)
    with contextlib.suppress(RuntimeError, TypeError):
        return array.detach().sum(dtype=sys.modules["torch"].float64).item()
    return None


def placement(tensor: Any) -> object:
    """It changes when a tensor is given other memory, as by `.data = ...` or `module.to`."""
    try:
        return tensor.data_ptr(), tensor.shape, tensor.stride()
    except RuntimeError:  # It is sparse, or has no memory.
        return None
