"""The named tuples that ops with named outputs return."""

import collections
import functools
from typing import Any


@functools.cache
def result_type(fields: tuple[str, ...]) -> Any:
    kind: Any = collections.namedtuple("Outputs", fields)  # type: ignore[misc]

    def reduce(result: tuple[Any, ...]) -> Any:
        return make_result, (fields, tuple(result))

    kind.__reduce__ = reduce  # type: ignore[method-assign, assignment]
    return kind


def make_result(fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    """Stored pickles name this function, so it cannot move."""
    return result_type(fields)._make(values)
