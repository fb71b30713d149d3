"""Which kernel a plain call runs."""

from workbench.runtime.attachments import Use
from workbench.runtime.definition import Definition
from workbench.runtime.events import some


def choose(definition: Definition, older_than: list[str] | None = None) -> tuple[str, str]:
    """Its name, and words to follow that which say why. The definition has some kernel.

    `older_than` are the ops whose first kernels have changed since the chosen one was written.
    """
    names, use = list(definition.kernels), definition.attached.get(Use.label)
    added = sorted(definition.added.values(), key=lambda each: each.order)
    able = [a for a in added if "infer" in definition.capabilities or not a.value.launches]
    if use and use.value.name in names:
        name, why = use.value.name, "because op.use chose it"
    elif able and not able[-1].outdated:
        name = able[-1].value.name
        others = [other for other in names if other != name]
        why = "which is the " + (
            f"newest kernel; the others are {some(others)}"
            if len(others) > 1
            else f"newer kernel; the other is {some(others)}"
        )
    elif not added:
        name, why = names[0], f"in preference to {' and '.join(names[1:])}"
    elif added[-1].outdated:
        since = f"the {added[0].value.label} was" if len(added) == 1 else "the other kernels were"
        name, why = (
            names[0],
            f"because it has changed since {since} added",
        )
    else:
        name, why = names[0], f"because the {added[-1].value.label} needs an infer rule"
    if older_than:
        why = f"although it is older than the Python kernel of {some(older_than)}"
    return name, why
