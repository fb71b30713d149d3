"""The ways in which a case can differ from its example. An edit is plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from workbench.calls.call import Shape, Tensor
from workbench.checks.search.domains import EXTREME, Choices, Dim, Floats
from workbench.checks.search.draft import Draft
from workbench.code.listing import spell_value
from workbench.libraries.nesting import Node, Slot
from workbench.schema.dtypes import as_dtype


@dataclass(frozen=True)
class Edit:
    #: Edits are made in the order of their stages.
    stage: ClassVar[int]
    #: See `validity.Departure`.
    is_guess: bool = field(default=False, kw_only=True)
    is_risky: bool = field(default=False, kw_only=True)

    @property
    def slot(self) -> object:
        """What the edit changes. A case has at most one edit for each slot."""
        return self.topic

    @property
    def topic(self) -> object:
        """What the edit is about. Failures that need edits on the same topics have one cause."""
        return type(self)

    def apply(self, draft: Draft) -> None:
        raise NotImplementedError


def _among(labels: tuple[str, ...]) -> str:
    return f" in {' and '.join(labels)}" if 0 < len(labels) < 4 else ""


@dataclass(frozen=True)
class Make(Edit):
    """Call the user's `inputs` function with another size, or with the choice at that index."""

    name: str
    value: int
    stage = 0

    @property
    def topic(self) -> object:
        return Make, self.name

    def apply(self, draft: Draft) -> None:
        """The draft starts from what that function returned."""

    def __str__(self) -> str:
        return f"another {self.name}"


@dataclass(frozen=True)
class Cast(Edit):
    labels: tuple[str, ...]
    dtype: str
    stage = 1

    @property
    def slot(self) -> object:
        return Cast, self.labels[0]

    def apply(self, draft: Draft) -> None:
        dtype, tensors = as_dtype(self.dtype), draft.call.tensors
        cast = {
            k: replace(tensors[k], values=tensors[k].values.astype(dtype), dtype=dtype, storage="")
            for k in self.labels
        }
        draft.call = draft.call.with_tensors(cast)

    def __str__(self) -> str:
        return self.dtype + (_among(self.labels) if self.is_guess else "")


class Tie(NamedTuple):
    """Dimensions that change together. At size n, each is its scale times n, plus its shift."""

    members: tuple[tuple[Dim, int, int], ...]
    #: The sizes that the op takes are `least` or more, and multiples of `unit`, as far as is known.
    unit: int = 1
    least: int = 0

    @staticmethod
    def of(dims: Any) -> "Tie":
        return Tie(tuple((dim, 1, 0) for dim in dims))

    @property
    def dims(self) -> list[Dim]:
        return [dim for dim, _, _ in self.members]

    def at(self, size: int) -> dict[Dim, int]:
        return {dim: scale * size + shift for dim, scale, shift in self.members}

    def size_in(self, sizes: Mapping[Dim, int]) -> int:
        dim, scale, shift = self.members[0]
        return (sizes[dim] - shift) // scale


@dataclass(frozen=True)
class Resize(Edit):
    tie: Tie
    size: int
    stage = 2

    @property
    def topic(self) -> object:
        return Resize, self.tie.members

    def apply(self, draft: Draft) -> None:
        """The tensors are drawn once all the sizes are known."""
        draft.sizes |= self.tie.at(self.size)

    def __str__(self) -> str:
        return f"size {self.size} in dimension {self.tie.dims[0][1]} of {self.tie.dims[0][0]}"


@dataclass(frozen=True)
class Rank(Edit):
    """Give some tensors new dimensions with those sizes, in place of `dropped` old ones."""

    labels: tuple[str, ...]
    is_leading: bool
    added: Shape
    dropped: int = 0
    stage = 3

    def apply(self, draft: Draft) -> None:
        shapes = {}
        for label in self.labels:
            shape = draft.call.tensors[label].shape
            gone = (
                range(len(shape))[: self.dropped]
                if self.is_leading
                else range(len(shape))[len(shape) - self.dropped :]
            )
            draft.sizes |= {(label, axis): 1 for axis in gone}
            kept = tuple(n for axis, n in enumerate(shape) if axis not in gone)
            shapes[label] = self.added + kept if self.is_leading else kept + self.added
        for label in draft.call.tensors:
            draft.draw(label, shapes.get(label))
        spatial = len(shapes[self.labels[0]]) - len(self.added) + self.dropped - 2
        for name, value in () if self.is_leading else draft.call.constants.items():
            # It has one or two numbers for each spatial dimension, as strides and pads do.
            if isinstance(value, list | tuple) and value and len(value) in (spatial, 2 * spatial):
                parts = [[*value[at : at + spatial]] for at in range(0, len(value), spatial)]
                changed = (part[:-1] if self.dropped else part + part[-1:] for part in parts)
                draft.assign(name, type(value)(n for part in changed for n in part))

    def __str__(self) -> str:
        return f"{' and '.join(self.labels)} of a {'lower' if self.dropped else 'higher'} rank"


@dataclass(frozen=True)
class Give(Edit):
    """Give an argument a tensor whose sizes are 1 or those of other tensors' dimensions."""

    name: str
    like: tuple[Dim | None, ...]
    is_mask: bool = False
    stage = 4

    @property
    def topic(self) -> object:
        return self.name

    def apply(self, draft: Draft) -> None:
        tensors = draft.call.tensors
        model = next((t for t in tensors.values() if t.is_real), next(iter(tensors.values())))
        if self.name not in tensors:
            dtype = bool if self.is_mask else model.dtype if model.is_real else np.float32
            draft.assign(
                self.name,
                Slot(self.name),
                {self.name: Tensor.of(np.zeros((), dtype), device=model.device)},
            )
            draft.domains[self.name] = (
                Choices((1, 1, 1, 0)) if self.is_mask else Floats(0.5, 1.5, 0, np.inf)
            )
        draft.draw(self.name, tuple(draft.sizes[dim] if dim else 1 for dim in self.like))

    def __str__(self) -> str:
        return f"{self.name} given, with {len(self.like)} dimensions"


class Member(NamedTuple):
    """A member of the example's own enum, which another process may know by another class."""

    name: str


@dataclass(frozen=True, eq=False)
class Set(Edit):
    """Give an argument a constant."""

    name: str
    value: Any
    stage = 4

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def topic(self) -> object:
        return self.name

    def apply(self, draft: Draft) -> None:
        value = self.value
        value = (
            type(draft.call.arguments[self.name])[value.name] if type(value) is Member else value
        )
        draft.assign(self.name, value)
        if (self.name, -1) in draft.sizes and type(
            value
        ) is int:  # Indices may have to stay below it.
            draft.sizes[self.name, -1] = value
            for label, domain in draft.domains.items():
                if ((self.name, -1),) in getattr(
                    domain, "bounds", ()
                ) and label in draft.call.tensors:
                    draft.draw(label)

    def __str__(self) -> str:
        value = self.value.name if type(self.value) is Member else spell_value(self.value)
        return f"{self.name}={value}"


@dataclass(frozen=True)
class Count(Edit):
    """Give lists of tensors another length."""

    names: tuple[str, ...]
    length: int
    stage = 4

    def apply(self, draft: Draft) -> None:
        for name in self.names:
            old, labels = draft.call.labels_in(name), [f"{name}[{i}]" for i in range(self.length)]
            models = dict(zip(labels, old + old[-1:] * self.length, strict=False))
            slots = Node(draft.call.arguments[name].kind, dict(enumerate(map(Slot, labels))))
            draft.assign(name, slots, {new: draft.call.tensors[k] for new, k in models.items()})
            for label in labels[len(old) :]:
                draft.domains[label] = draft.domains[old[-1]]
                draft.draw(label)

    def __str__(self) -> str:
        return f"lists of {self.length}"


@dataclass(frozen=True)
class Refill(Edit):
    """Draw some tensors, or with no labels all, in one of the styles of `domains`."""

    labels: tuple[str, ...]
    style: str
    stage = 5

    @property
    def slot(self) -> object:
        return Refill, self.labels

    def apply(self, draft: Draft) -> None:
        for label in self.labels or list(draft.call.tensors):
            if tensor := draft.call.tensors.get(label):
                # Layers of huge weights would only multiply each other's rounding.
                draft.draw(
                    label, style="" if tensor.is_own and self.style in EXTREME else self.style
                )
        tensors = draft.call.tensors
        for label, domain in draft.domains.items() if self.style == "confident" else ():
            # Labels agree with the scores that they index, as those of a trained model do.
            for scores, axis in (dims[0] for dims in getattr(domain, "bounds", ())):
                if (
                    {label, scores} <= {*tensors}
                    and tensors[scores].is_real
                    and not domain.structure
                ):
                    given, rows = tensors[label].values, tensors[scores].values
                    if rows.size and rows.shape[:-1] == given.shape and axis == given.ndim:
                        draft.put(label, np.where(given < 0, given, rows.argmax(-1)))

    def __str__(self) -> str:
        return f"{self.style or 'other'} values{_among(self.labels)}"


@dataclass(frozen=True)
class Plant(Edit):
    """Put a value in part of a tensor."""

    label: str
    value: float
    #: "some", "one", "all", "the largest", "a row", "the start of each row", or the
    #: "first" or "last" slice along an axis.
    where: str | tuple[str, int] = "some"
    stage = 6

    @property
    def topic(self) -> object:
        return Refill

    @property
    def slot(self) -> object:
        return Plant, self.label

    def apply(self, draft: Draft) -> None:
        if self.label not in draft.call.tensors or draft.is_hollow:
            raise ValueError("It has no such tensor.")
        values, rng = (
            draft.call.tensors[self.label].array().copy(),
            draft.random(self.label, "plant"),
        )
        rows, flat = values.reshape(-1, values.shape[-1] if values.ndim else 1), values.reshape(-1)
        if isinstance(self.where, tuple):
            np.moveaxis(values, self.where[1], 0)[-(self.where[0] == "last")] = self.value
        elif self.where == "some":
            flat[rng.permutation(flat.size)[: max(1, flat.size // 3)]] = self.value
        elif self.where == "the start of each row":
            rows[:, : rows.shape[1] * 3 // 4] = self.value
        else:
            places: dict[str, Any] = {
                "one": rng.integers(flat.size),
                "all": ...,
                "a row": slice(rows.shape[1]),
            }
            flat[places.get(self.where, flat.argmax())] = self.value
        draft.put(self.label, values)

    def __str__(self) -> str:
        where = f"{self.where} of " if self.where != "some" else ""
        return f"{self.value} in {where}{self.label}".replace("row of", "row in")


@dataclass(frozen=True)
class Push(Edit):
    """Draw integers from another range. None stands for the dtype's end on that side."""

    labels: tuple[str, ...]
    least: int | None
    most: int | None
    stage = 6

    @property
    def topic(self) -> object:
        return Refill

    @property
    def slot(self) -> object:
        return Plant, self.labels[0]

    def apply(self, draft: Draft) -> None:
        for label in self.labels:
            tensor, rng = draft.call.tensors[label], draft.random(label, "push")
            limits = np.iinfo(tensor.dtype)
            if self.least is None or self.most is None:
                end, step = (limits.min, 1) if self.least is None else (limits.max, -1)
                near = np.array([end, end, end + step, end + 2 * step], tensor.dtype)
                values = np.where(
                    rng.random(tensor.shape) < 0.7, rng.choice(near, tensor.shape), tensor.values
                )
            else:
                values = rng.integers(
                    max(self.least, limits.min),
                    min(self.most, limits.max),
                    tensor.shape,
                    tensor.dtype,
                    True,
                )
            draft.put(label, values)

    def __str__(self) -> str:
        if self.least is None or self.most is None:
            end = "lowest" if self.least is None else "highest"
            return f"the {end} integers{_among(self.labels)}"
        return f"integers from {self.least} to {self.most}{_among(self.labels)}"


@dataclass(frozen=True)
class Alias(Edit):
    """Pass one tensor for two arguments."""

    label: str
    same: str
    stage = 8

    def apply(self, draft: Draft) -> None:
        ours, theirs = (draft.call.tensors[each] for each in (self.label, self.same))
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype) or theirs.same:
            raise ValueError("They differ.")
        draft.call = draft.call.with_tensors({self.label: replace(theirs, same=self.same)})

    def __str__(self) -> str:
        return f"{self.same} given as {self.label} too"


@dataclass(frozen=True)
class Restride(Edit):
    labels: tuple[str, ...]
    layout: str
    stage = 7

    def apply(self, draft: Draft) -> None:
        tensors = draft.call.tensors
        chosen = [k for k in self.labels or tensors if k in tensors and tensors[k].role == "input"]
        # Equal rows would break a structure, such as that of a permutation.
        kept = (
            k
            for k in chosen
            if self.layout != "zero-stride" or not getattr(draft.domains.get(k), "structure", "")
        )
        draft.call = draft.call.with_tensors(
            {k: replace(tensors[k], same="").laid_out(self.layout) for k in kept}
        )

    def __str__(self) -> str:
        return f"a{'n' * (self.layout[0] == 'o')} {self.layout} layout{_among(self.labels)}"


@dataclass(frozen=True)
class Tune(Edit):
    index: int
    words: str
    stage = 9

    def apply(self, draft: Draft) -> None:
        draft.call = replace(draft.call, configuration=self.index)

    def __str__(self) -> str:
        return f"autotune configuration {self.words}"


def spell_constant(value: Any) -> str:
    return f"<{value.kind.__name__}>" if type(value) is Node else spell_value(value)
