"""What the upper layers do for the lower ones. `frontends.wiring` fills it in."""

from collections.abc import Callable
from typing import Any

#: Calling the value makes the key importable.
providers: dict[str, Callable[[], object]] = {}
#: The value is given each loaded module whose file's name ends with the key, and its ops' names.
readers: dict[str, Callable[[Any, set[str]], None]] = {}
#: The value makes the view of that name for a workbench, or for a failure.
views: dict[str, Callable[[Any], Any]] = {}
#: The value makes a new object of that kind, such as a "workbench" for a private op.
makers: dict[str, Callable[[], Any]] = {}
#: Each is given the lineage of an op that is about to be unregistered, for whatever reason.
before_ending: list[Callable[[Any], None]] = []
