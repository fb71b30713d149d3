"""The op writes to no input but those that it declares."""

from collections.abc import Sequence

from workbench.checks.case import Case
from workbench.checks.properties.rounding import differences
from workbench.checks.properties.verdict import Check, Verdict, heat_map, random_upstream, same_bits
from workbench.checks.refusals import is_write
from workbench.checks.subject import Run, Subject
from workbench.schema.arrays import copied
from workbench.schema.schema import flat

#: Among the names of what was written to. No input can have it.
_UPSTREAM = "<upstream>"


def _verdict(subject: Subject, case: Case) -> Verdict:
    written = []
    run = subject.run(case)
    for port, before, after in zip(subject.schema.inputs, case.inputs, run.inputs, strict=True):
        for i, (old, new) in enumerate(zip(before, after, strict=True)):
            if same_bits(old, new):
                continue
            if not port.mutated:
                label = f"input {port.label(i)!r}"
                return Verdict(
                    "failed",
                    f"the kernel wrote to {label}. Work on a copy, or "
                    f"declare mutates=({port.name!r},)",
                    heat_map(label, differences(old, new)),
                )
            written.append(port.name)
    try:
        subject.run(case, shielded=True)
    except Exception as error:
        if is_write(error):
            return Verdict(
                "failed",
                f"the kernel wrote to an input or an attribute that is read-only ({error}). "
                "Work on a copy, or name the input in mutates",
            )
    if "backward" in subject.program.capabilities and _backward_writes(case, run):
        return Verdict("failed", "backward wrote to an array that it was given. Work on a copy")
    written += [_UPSTREAM] if subject.twin and subject.twin.overwrites_upstream else []
    return Verdict("passed", " ".join(written))


def _backward_writes(case: Case, run: Run) -> bool:
    inputs, upstream = case.laid_out(), random_upstream(run.outputs, case.seed)
    given = [a for a in flat(inputs) + flat(run.outputs) + flat(upstream) if a is not None]
    before = copied(given)
    try:
        run.backward(inputs, upstream)
    except Exception as error:
        return is_write(error)
    return not all(map(same_bits, before, given))  # ufunc.at ignores the read-only flag.


def _remarks(subject: Subject, seen: Sequence[str]) -> list[str]:
    written = {name for names in seen for name in names.split()}
    unseen = (name for name in subject.schema.mutates if name not in written)
    remarks = [f"{name!r} is declared in mutates, but no write to it was seen" for name in unseen]
    if _UPSTREAM in written:
        remarks.append(
            "backward overwrites its upstream gradient. Where autograd shares that tensor, as in "
            "f(x) + x, other gradients can come out wrong"
        )
    return remarks


CHECK = Check(_verdict, "there is no undeclared write", remarks=_remarks)
