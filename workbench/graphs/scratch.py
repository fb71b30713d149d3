"""Arrays that a traced function made for itself and had ops write to.

Calling the function would make them afresh, so each run of the graph must too.
"""

import weakref
from typing import Any

import numpy as np

from workbench.graphs.values import Traced
from workbench.schema.dtypes import Array
from workbench.schema.spec import Spec


def root_of(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Scratch:
    """One allocation, and the views of it that nodes use. It does not keep the original alive."""

    def __init__(self, root: Array) -> None:
        self.original = weakref.ref(root)
        self.contents = root.copy(order="K")
        self.values: list[Traced] = []
        self._start = root.ctypes.data
        self._layouts: list[tuple[Any, ...]] = []

    def stand_in(self, owner: object, view: Array) -> Traced:
        layout = view.shape, view.dtype, view.ctypes.data - self._start, view.strides
        if layout not in self._layouts:
            self._layouts.append(layout)
            self.values.append(Traced(owner, Spec(view.shape, view.dtype)))
        return self.values[self._layouts.index(layout)]

    def views(self, root: Array) -> list[Array]:
        """What each of `values` is, in the original or in a copy of the contents."""
        whole, memory = (root.shape, root.dtype, 0, root.strides), root.ravel(order="K")
        return [
            root if each == whole else np.ndarray(each[0], each[1], memory, each[2], each[3])
            for each in self._layouts
        ]

    def fresh(self) -> list[Array]:
        return self.views(self.contents.copy(order="K"))
