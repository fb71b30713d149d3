"""What an exported node says about its call. It is JSON, which keeps every number exact.

Stored models hold this format, so every later release has to read it.
"""

import base64
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import LoadError, UnsupportedError
from workbench.schema.arrays import describe
from workbench.schema.dtypes import as_dtype, is_numeric

DOMAIN = "workbench"
#: The version of the domain's opset, and so of this format.
VERSION = 1
ATTRIBUTE = "workbench_call"


class Record(NamedTuple):
    #: How many of the node's inputs belong to each of the op's, by name. An absent one has none.
    inputs: dict[str, int]
    #: The names of the op's outputs, in the node's order.
    outputs: list[str]
    #: Only those that were given, so that the others follow the op's defaults.
    attributes: dict[str, Any]
    backend: str | None = None
    #: A number for the holder, which nodes may share, and the arguments that make it.
    holder: tuple[int, dict[str, Any]] | None = None


def dumps(op: str, record: Record) -> str:
    try:
        return json.dumps({name: _encode(value) for name, value in record._asdict().items()})
    except TypeError as error:
        raise UnsupportedError(
            f"[{op}] was given {error}, which an ONNX model cannot hold. Use numbers, strings, "
            "dtypes, arrays, and lists, tuples and dicts of them."
        ) from None


def loads(op: str, text: bytes) -> Record:
    try:
        return Record(**{name: _decode(value) for name, value in json.loads(text).items()})
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise LoadError(f"[{op}] its node's {ATTRIBUTE} is damaged. Export it again.") from error


def _encode(value: Any) -> Any:
    """All that JSON lacks is an object with one key, which names its type."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return list(map(_encode, value))
    if isinstance(value, tuple):
        return {"tuple": list(map(_encode, value))}
    if isinstance(value, dict):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if type(value) is complex:
        return {"complex": [value.real, value.imag]}
    if isinstance(value, np.dtype):
        return {"dtype": as_dtype(value).name}
    if isinstance(value, type) and issubclass(value, np.generic):
        return {"type": as_dtype(value).name}
    if isinstance(value, np.ndarray | np.generic) and is_numeric(value.dtype):
        array = np.asarray(value, as_dtype(value.dtype))
        fields = [array.dtype.name, array.shape, base64.b64encode(array.tobytes()).decode()]
        return {"array" if isinstance(value, np.ndarray) else "scalar": fields}
    raise TypeError(describe(value))


def _array(fields: list[Any]) -> Any:
    dtype, shape, data = fields
    return np.frombuffer(base64.b64decode(data), as_dtype(dtype)).reshape(shape)


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decode, value))
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _DECODERS[kind](_decode(content))
    return value


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "complex": lambda parts: complex(*parts),
    "dtype": as_dtype,
    "type": lambda name: as_dtype(name).type,
    "array": _array,
    "scalar": lambda fields: _array(fields)[()],
}
