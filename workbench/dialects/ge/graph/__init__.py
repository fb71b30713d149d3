"""`ge.graph`."""

from workbench.dialects.ge.graph.types import DataType, Format

__all__ = ["DataType", "Format"]
