"""Each result has memory of its own."""

import contextlib

import numpy as np

from workbench.checks.case import Case
from workbench.checks.properties.verdict import PASSED, Check, Verdict
from workbench.checks.subject import Subject
from workbench.schema.schema import labelled


def _verdict(subject: Subject, case: Case) -> Verdict:
    schema = subject.schema
    holder = subject.holder()
    runs = [subject.run(case, holder=holder)]
    with contextlib.suppress(Exception):  # Its state may allow only one such call.
        runs.append(subject.run(case, holder=holder))
    earlier: dict[str, np.ndarray] = {}
    for run in runs:
        kept = [[] if p.mutated else v for p, v in zip(schema.inputs, run.inputs, strict=True)]
        others = {f"input {k!r}": v for k, v in labelled(schema.inputs, kept).items()} | earlier
        for attribute, value in zip(schema.attributes, run.attributes, strict=True):
            if isinstance(value, np.ndarray):
                others[f"attribute {attribute.name!r}"] = value
        for label, output in labelled(schema.outputs, run.outputs).items():
            for name, other in others.items():
                if np.shares_memory(output, other):
                    return Verdict(
                        "failed",
                        f"output {label!r} shares memory with {name}. A "
                        "call here copies it, but other runtimes will not. Return a new array",
                    )
            others[f"output {label!r}"] = earlier[f"an earlier call's {label!r}"] = output
    return PASSED


def _obstacle(subject: Subject) -> str:
    twin = subject.twin
    if twin is None or twin.target.host.is_opaque(twin.target.code):
        return ""
    return f"a function of {twin.target.host.title} may return a view"


CHECK = Check(_verdict, "no result shares memory", _obstacle)
