"""A call while edits are being made to it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.calls.call import Call, Shape, Tensor
from workbench.checks.search.domains import Dim, Domain, Random, sizes_of


@dataclass
class Draft:
    """An edit raises `ValueError` if there is no such call."""

    call: Call
    domains: dict[str, Domain]
    seed: int
    #: Whether its tensors have shapes and no values.
    is_hollow: bool = False
    sizes: dict[Dim, int] = field(init=False)

    def __post_init__(self) -> None:
        self.sizes = sizes_of(self.call)

    def random(self, label: str, purpose: str = "") -> Random:
        place = list(self.call.tensors).index(label)
        return np.random.default_rng([self.seed, place, zlib.crc32(purpose.encode())])

    def put(self, label: str, values: Any) -> None:
        self.call = self.call.with_tensors({label: self.call.tensors[label].filled(values)})

    def draw(self, label: str, shape: Shape | None = None, style: str = "") -> None:
        tensor = self.call.tensors[label]
        shape = tensor.shape if shape is None else shape
        if self.is_hollow:
            values = np.broadcast_to(np.zeros((), tensor.dtype), shape)
            self.call = self.call.with_tensors(
                {label: Tensor.of(values, device="meta", role=tensor.role)}
            )
        elif domain := self.domains.get(label):
            self.put(
                label,
                np.reshape(domain.draw(self.random(label, style), shape, style, self.sizes), shape),
            )
        elif shape != tensor.shape:  # Its values are cropped or repeated.
            pairs = zip(shape, tensor.shape, strict=True)
            self.put(label, tensor.values[np.ix_(*(np.arange(new) % old for new, old in pairs))])

    def assign(self, name: str, value: Any, tensors: Mapping[str, Tensor] = {}) -> None:
        self.call = self.call.with_argument(name, value, tensors)


def redraw(draft: Draft) -> None:
    """Give the call the draft's sizes, and new values."""
    old, own = sizes_of(draft.call), dict[int, int]()
    for (name, place), size in draft.sizes.items():
        if size == old[name, place]:
            continue
        if name not in draft.call.tensors:
            value = draft.call.constants[name]
            draft.assign(
                name,
                size if place < 0 else type(value)([*value[:place], size, *value[place + 1 :]]),
            )
        elif draft.call.tensors[name].is_own:
            own[old[name, place]] = size
    draft.call = replace(
        draft.call, sizes={k: own.get(v, v) for k, v in draft.call.sizes.items()} | own
    )
    for label, tensor in draft.call.tensors.items():
        draft.draw(label, tuple(draft.sizes[label, axis] for axis in range(len(tensor.shape))))
