"""Telling whether a module's variables are still as its own text left them."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from workbench.code.snapshot import Snapshot


class _Variables(Snapshot):
    def _visit_imports(self, *_: Any) -> None:
        """Following them would run the helpers of functions that nothing calls."""


def state(namespace: Mapping[str, Any], *, with_code: bool = True) -> object:
    """A value that changes with any of them. It equals nothing if some cannot be read.

    Without code, it leaves out what functions and classes hold, and so reaches no other module.
    """
    variables = {
        name: value
        for name, value in dict(namespace).items()
        if not name.startswith("__") and not issubclass(type(value), ModuleType)
        if with_code or not callable(value)
    }
    snapshot = _Variables(reread=True)
    for name, value in variables.items():
        snapshot.take(name, value)
    digest = snapshot.add("", None)
    text = getattr(namespace.get("__loader__"), "data", None)
    finds_subclasses = isinstance(text, bytes) and b"__subclasses__" in text
    classes = [each for each in variables.values() if finds_subclasses and isinstance(each, type)]
    subclasses = [len(type.__subclasses__(each)) for each in classes]
    return (digest, subclasses) if snapshot.is_whole() else object()
