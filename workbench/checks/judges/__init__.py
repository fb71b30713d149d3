"""The checks, each of which gives a verdict on one case at a time."""

from workbench.checks.judges import (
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
from workbench.checks.judges.verdict import Judge

JUDGES: dict[str, Judge] = {
    "shape": shape.JUDGE,
    "layout": layout.JUDGE,
    "mutation": mutation.JUDGE,
    "aliasing": aliasing.JUDGE,
    "determinism": determinism.JUDGE,
    "reference": reference.JUDGE,
    "precision": precision.JUDGE,
    "gradient": gradient.JUDGE,
    "memory": memory.JUDGE,
}
