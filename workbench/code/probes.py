"""Questions about users' data that the core can ask before each call, in nanoseconds."""

import enum
from typing import Any, NamedTuple

MISSING: Any = type("Missing", (), {})()


class Kind(enum.IntEnum):
    """What has to hold. `native/bridge/probes.cc` has the same order."""

    ITEM = 0  # place[key] is expected
    ATTRIBUTE = 1  # getattr(place, key) is expected
    ABSENT_ITEM = 2  # key not in place
    EQUAL_ATTRIBUTE = 3  # getattr(place, key) == expected
    LENGTH = 4  # len(place) == expected
    BYTES = 5  # place.tobytes() == expected, for a NumPy array
    EQUAL = 6  # place == expected
    ABSENT_ATTRIBUTE = 7  # not hasattr(place, key)
    RESULT = 8  # key(place) == expected


class Probe(NamedTuple):
    kind: Kind
    place: Any
    key: Any
    expected: Any
    #: What the user's code calls it.
    label: str = ""


FAILING = Probe(Kind.LENGTH, (), None, 1)


def item(place: Any, key: Any, value: Any, label: str = "") -> Probe:
    return Probe(Kind.ABSENT_ITEM if value is MISSING else Kind.ITEM, place, key, value, label)


def attribute(place: Any, key: str, value: Any, label: str = "") -> Probe:
    kind = Kind.ABSENT_ATTRIBUTE if value is MISSING else Kind.ATTRIBUTE
    return Probe(kind, place, key, value, label)


def result(function: Any, value: Any, label: str) -> Probe:
    return Probe(Kind.RESULT, value, function, function(value), label)
