"""Guessing at the optional inputs that an example leaves out."""

from dataclasses import replace

import numpy as np

from workbench.checks.case import Case, Doubt, is_real
from workbench.checks.cases.admission import Admission, admit
from workbench.checks.cases.family import Family
from workbench.checks.lab import Crash, Lab
from workbench.checks.subject import Subject
from workbench.schema.schema import Arity, nested


def complete(lab: Lab, example: Case, found: Admission) -> Family:
    """The example's family, with each such input for which some usual shape works."""
    schema, absent = lab.subject.schema, set()
    floats = [a for a in example.arrays if is_real(a)]
    whole = [*found.output_shapes[:1], *(a.shape for a in example.arrays[:3])]
    shapes = [part for shape in whole for part in (shape[-1:], shape, shape[:1], shape[1:2])]
    rng = np.random.default_rng(example.seed)
    for i, port in enumerate(schema.inputs):
        if port.arity is not Arity.OPTIONAL or example.inputs[i] or not floats:
            continue
        for shape in dict.fromkeys([*filter(None, shapes), ()]):
            drawn = np.asarray(rng.uniform(0.5, 1.5, shape))
            guess = (
                np.asarray(drawn > 0.8) if "mask" in port.name else drawn.astype(floats[0].dtype)
            )
            inputs = [[guess] if k == i else given for k, given in enumerate(example.inputs)]
            trial, outcome = admit(
                lab, replace(example, inputs=inputs, given=False, doubt=Doubt.MUCH)
            )
            try:
                if outcome.runs and lab.run(_backward_fits, trial):
                    example = replace(example, inputs=inputs)
                    absent.add(i)
                    break
            except Crash:
                continue
    return Family(schema, example, frozenset(absent))


def _backward_fits(subject: Subject, case: Case) -> bool:
    """A forward pass may broadcast a guess that the op was never meant for."""
    if "backward" not in subject.program.capabilities:
        return True
    try:
        run = subject.run(case)
        ones = (np.ones_like(a) if is_real(a) else None for port in run.outputs for a in port)
        run.backward(case.laid_out(), nested(map(len, run.outputs), ones))
    except Exception:
        return False
    return True
