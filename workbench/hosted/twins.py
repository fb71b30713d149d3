"""A *twin* is a NumPy op that stands for a hosted one, on calls with one layout.

Diffs and playgrounds run on twins, as do the kernels that the op's library cannot run.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.code.digests import Opaque
from workbench.hosted import trees
from workbench.hosted.hosts import Flat
from workbench.hosted.layout import Layout
from workbench.hosted.target import Bound, Target
from workbench.kernels.base import Kernel
from workbench.schema.arrays import strided_copy
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.rules import take_wanted


@dataclass(eq=False)
class Twin(Opaque):
    """A NumPy op's code for one layout. It changes with use, so only its target is watched."""

    target: Target
    layout: Layout
    #: The names of the op's kernels, each with the kernel itself if it is not Python.
    kernels: Mapping[str, Kernel | None]
    #: The attributes that a call of the twin may change.
    attributes: tuple[str, ...]
    mutated: frozenset[str]
    #: The inputs that are a module's buffers or running statistics, and so get no gradient.
    state: frozenset[str]
    device: Any
    #: "look" for a diff or a view, and "call" for the user's own call.
    purpose: str
    autocast: str = ""
    #: The template of its last result.
    result: Any = field(default=trees.Leaf)

    @functools.cached_property
    def _made(self) -> dict[object, Flat]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_made"}

    def values(self, given: Mapping[str, Any]) -> list[Any]:
        return [given.get(name, self.layout.templates[name]) for name in self.attributes]

    def is_own(self, kernel: str) -> bool:
        """True if the kernel was added, and is in the op's own library."""
        return self.target.kernels.get(kernel, (None, ""))[1] == self.target.host.name

    def bound(self, values: Sequence[Any]) -> Bound:
        return Bound(self.target, self.layout, dict(zip(self.attributes, values, strict=True)))

    @contextlib.contextmanager
    def running(self, arrays: Sequence[Array]) -> Iterator[Callable[[Array], Any]]:
        """Yield a function that gives the library a copy of an array."""
        host = self.target.host
        is_looking = self.purpose == "look"
        with host.looking(arrays, self.autocast) if is_looking else contextlib.nullcontext():
            yield lambda array: host.from_host(strided_copy(array), self.device)

    def _function(self, key: object, values: Sequence[Any], make: Callable[[Bound], Flat]) -> Flat:
        """Return what `make` makes, which is kept under `key`."""
        if self.purpose == "call" or (key := (key, repr(values))) not in self._made:
            bound = self.bound(values)
            if self.purpose == "call":
                return self._noting(bound, make(bound))
            self._made[key] = self._noting(bound, self.target.host.prepared(make(bound)))
        return self._made[key]

    def _noting(self, bound: Bound, function: Flat) -> Flat:
        def run(arrays: Sequence[Any]) -> list[Any]:
            outputs, self.result = function(arrays), bound.result
            return outputs

        return run

    def run(
        self,
        key: object,
        make: Callable[[Bound], Flat],
        arrays: Sequence[Array],
        values: Sequence[Any],
    ) -> list[Array]:
        host, function = self.target.host, self._function(key, values, make)
        if host.name == "numpy":
            return [np.asarray(y) for y in function(arrays)]
        with self.running(arrays) as lend:
            given = list(map(lend, arrays))
            outputs = [np.array(host.to_host(y)) for y in function(given)]
        for name, array, lent in zip(self.layout.inputs, arrays, given, strict=True):
            if name in self.mutated:
                after = host.to_host(lent)
                if after.shape == array.shape and after.tobytes() != array.tobytes():
                    array[...] = after  # It raises if the input is read-only.
        return outputs

    def run_kernel(self, name: str, arrays: Sequence[Array], values: Sequence[Any]) -> list[Array]:
        return self.run(name, lambda bound: bound.forward(name), arrays, values)

    def gradients(
        self,
        key: object,
        make: Callable[[Bound], Flat],
        arrays: Sequence[Array],
        values: Sequence[Any],
        upstream: Sequence[Any],
    ) -> list[Array | None]:
        host, count = self.target.host, len(arrays)
        pairs = zip(self.layout.inputs, take_wanted() or [True] * count, strict=True)
        free = [i for i, (name, needed) in enumerate(pairs) if needed and name not in self.state]

        fixed: Any = (lambda x: x) if host.compiles else host.copy

        def transposed(bound: Bound) -> Flat:
            function = make(bound)

            def run(every: Sequence[Any]) -> list[Any]:
                def of_free(xs: Sequence[Any]) -> list[Any]:
                    rest = iter(xs)
                    return function(
                        [next(rest) if i in free else fixed(every[i]) for i in range(count)]
                    )

                found = iter(host.vjp(of_free, [every[i] for i in free])[1](every[count:]))
                return [next(found) if i in free else None for i in range(count)]

            return run

        with self.running([*arrays, *(g for g in upstream if g is not None)]) as lend:
            given = [each if each is None else lend(each) for each in (*arrays, *upstream)]
            found = self._function((key, "gradients", *free), values, transposed)(given)
        return [
            None if g is None or not is_inexact(x.dtype) else np.array(host.to_host(g))
            for x, g in zip(arrays, found, strict=True)
        ]
