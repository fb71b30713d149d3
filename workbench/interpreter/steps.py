"""What one program did, as plain data."""

from typing import NamedTuple

from workbench.interpreter.ir import Line
from workbench.schema.dtypes import Array


class Assignment(NamedTuple):
    line: Line
    function: str
    name: str
    values: Array
    #: If it comes from a masked load, the lanes that were loaded.
    mask: Array | None = None
    #: For pointers, the tensor from whose start the values count elements.
    tensor: str = ""


class Access(NamedTuple):
    line: Line
    #: "loads", "stores" or "updates".
    verb: str
    tensor: str
    #: For each lane that is not masked, its offset in elements, and whether that is out of bounds.
    values: Array
    outside: Array
    lanes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


Step = Assignment | Access
