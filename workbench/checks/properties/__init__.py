"""The checks, each of which gives a verdict on one case at a time."""

from workbench.checks.properties import (
    aliasing,
    determinism,
    gradient,
    layout,
    memory,
    mutation,
    precision,
    reference,
    shape,
)
from workbench.checks.properties.verdict import Check

CHECKS: dict[str, Check] = {
    "shape": shape.CHECK,
    "layout": layout.CHECK,
    "mutation": mutation.CHECK,
    "aliasing": aliasing.CHECK,
    "determinism": determinism.CHECK,
    "reference": reference.CHECK,
    "precision": precision.CHECK,
    "gradient": gradient.CHECK,
    "memory": memory.CHECK,
}
