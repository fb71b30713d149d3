"""What every kind of kernel has."""

from collections.abc import Callable, Sequence
from typing import Any

from workbench.code.snapshot import Snapshot
from workbench.kernels.launches import Declaration
from workbench.schema.schema import Ports, Schema
from workbench.schema.spec import Spec

# Python code that uses one of these can reach past the end of an array.
_UNSAFE_NAMES = {"ctypes", "cffi", "as_strided", "__array_interface__"}
_UNSAFE_PACKAGES = {"numba"}


class Attachable:
    """A kernel or a rule: something that can be attached to an op after it is defined."""

    #: What messages call it. It takes the place of an earlier one with the same label.
    label: str
    #: The op's fingerprint covers all that this reaches.
    code: Any = None

    def fit(self, schema: Schema) -> object:
        """Raise if it cannot be attached to such an op."""

    def outline(self, schema: Schema) -> object:
        """What it relies on in a schema. It stays with a redefined op if that is unchanged."""
        return schema.outline

    def excerpt(self, snapshot: Snapshot) -> str:
        """Some text that a cell which attaches it has."""
        raise NotImplementedError


class Kernel(Attachable):
    """A way to compute an op. It has `bind`, or else it has `declare` and sets `launches`."""

    name: str
    #: The library whose arrays it takes and gives.
    arrays = "numpy"
    launches = False
    #: Whether it is given bare addresses, and so neither broadcasts nor checks its indices.
    uses_addresses = False
    #: Its text, unless that is Python, which a snapshot has.
    language = listing = ""

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{self.name} kernel"

    @property
    def title(self) -> str:
        return self.label

    @property
    def written(self) -> Any:
        """The part of its code in which a change makes it the op's newest kernel."""
        return self.code

    def can_crash(self, snapshot: Snapshot) -> bool:
        """True if it can reach past the end of an array."""
        unsafe = snapshot.names() & _UNSAFE_NAMES or snapshot.packages() & _UNSAFE_PACKAGES
        return self.uses_addresses or bool(unsafe)

    def forget_builds(self) -> None:
        """Have it compiled again, with the flags that the environment has by then."""

    def remarks(self) -> list[str]:
        """On its speed, once it has run."""
        return []

    def bind(self, instance: Any) -> Callable[..., Any]:
        """What the core calls for an `Instance`, with the parameters that the schema declares."""
        raise NotImplementedError

    def declare(
        self, instance: Any, inputs: Ports[Spec], outputs: Ports[Spec], attributes: Sequence[Any]
    ) -> Declaration:
        """What the core replays for each call with that signature."""
        raise NotImplementedError
