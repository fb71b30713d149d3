"""One call's arguments, sorted into inputs, attributes and constants."""

import enum
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.errors import CallError
from workbench.hosted import trees

if TYPE_CHECKING:
    from workbench.hosted.target import Target

_P = inspect.Parameter
# Another value for one of these would be another op.
_FIXED = {"inplace", "out", "device", "generator", "interpret"}


def is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str | enum.Enum)


@dataclass(frozen=True)
class Layout:
    #: By argument, its template, which for one with no array is its value.
    templates: dict[str, Any]
    #: How many of those go by position.
    positional: int
    #: The names of the arguments' arrays, and then those of a module's own.
    inputs: tuple[str, ...]
    #: For each of a module's own, its name in the module.
    own: tuple[str, ...]
    #: The arguments that the call left to their defaults.
    defaulted: frozenset[str]

    @property
    def holding(self) -> list[str]:
        """The arguments with arrays in them."""
        pairs = self.templates.items()
        return [name for name, each in pairs if each is trees.Leaf or type(each) is trees.Branch]

    def attributes(self) -> tuple[str, ...]:
        """Return the plain arguments that another call may change."""
        plain = (k for k, v in self.templates.items() if k not in self.holding and is_plain(v))
        return tuple(k for k in plain if k not in _FIXED)

    def fill(
        self, arrays: Iterable[Any], attributes: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arguments by name, and the module's own arrays."""
        rest = iter(arrays)
        given = {name: trees.join(each, rest) for name, each in self.templates.items()}
        return given | dict(attributes), dict(zip(self.own, rest, strict=True))

    def arguments(self, given: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        pairs = list(given.items())
        return tuple(value for _, value in pairs[: self.positional]), dict(pairs[self.positional :])

    def gradients(self, flat: Iterable[Any]) -> Any:
        """Return one for each argument with arrays, nested as that is. A single one is bare."""
        rest = iter(flat)
        nested = tuple(trees.join(self.templates[name], rest) for name in self.holding)
        return nested[0] if len(nested) == 1 else nested


def by_name(
    target: "Target", args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], int, frozenset[str]]:
    """Return all of a call's arguments, how many go by position, and those left to defaults."""
    try:
        bound = target.signature.bind(*args, **kwargs)
    except TypeError as error:
        call = target.schema.spell_call()
        raise CallError(f"[{target.name}] {error}. Call it as {call}.") from None
    named = set(bound.arguments)
    bound.apply_defaults()
    given: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = target.signature.parameters[name].kind
        if kind is _P.VAR_POSITIONAL:
            given |= {f"{name.removesuffix('s')}{index}": each for index, each in enumerate(value)}
        else:
            given |= value if kind is _P.VAR_KEYWORD else {name: value}
    return given, len(bound.args), frozenset(bound.arguments.keys() - named)


def read(
    target: "Target", args: tuple[Any, ...], kwargs: Mapping[str, Any], own: Mapping[str, Any]
) -> tuple[Layout, list[Any]]:
    """Return the layout of a call, and its arrays."""
    given, positional, defaulted = by_name(target, args, kwargs)
    templates, arrays = {}, dict[str, Any]()
    for name, value in given.items():
        templates[name], found = trees.split(value, target.host.is_input, name)
        for label, array in found.items():
            arrays[trees.unused(label, {*arrays, *given} - {name})] = array
    for name, array in own.items():
        arrays[trees.unused(name, {*arrays, *given})] = array
    layout = Layout(templates, positional, tuple(arrays), tuple(own), defaulted)
    return layout, list(arrays.values())


def of_call(
    target: "Target", args: tuple[Any, ...], kwargs: Mapping[str, Any], own: Any = None
) -> tuple["Target", Layout, list[Any]]:
    """Return the target as it is called, the layout and the arrays. `own` replaces a module's."""
    target, args, kwargs = target.called(args, kwargs)
    current = target.host.own_arrays(target.code)
    chosen = {name: (own or {}).get(name, each) for name, each in current.items()}
    return target, *read(target, args, kwargs, chosen)
