"""What the cards of ops, revisions and holders say."""

import re

from workbench.cards.model import Code, Stack, Tags, Value
from workbench.runtime import listing
from workbench.runtime.definition import CPP
from workbench.runtime.events import some
from workbench.runtime.lineage import Lineage
from workbench.runtime.originals import originals_of
from workbench.runtime.program import Program
from workbench.schema.schema import Arity, Attribute, Port

_ARITIES = {Arity.ONE: [], Arity.OPTIONAL: ["optional"], Arity.DYNAMIC: ["list"]}


def _port(port: Port) -> str:
    remarks = _ARITIES[port.arity] + ["mutated"] * port.mutated
    return f"{port.name} ({', '.join(remarks)})" if remarks else port.name


def _attribute(attribute: Attribute) -> str:
    kind = f": {attribute.type.text}" if attribute.type.text else ""
    default = f" = {listing.spell_value(attribute.default)}" if attribute.has_default else ""
    return attribute.name + kind + default


def origin(program: Program) -> str:
    return listing.locate(program.source.snapshot, program.definition.kernel)


def _choice(program: Program) -> str:
    """Which kernel a plain call runs, and why."""
    if len(program.backends) < 2:
        return ""
    first, *others = program.backends
    if CPP not in program.backends:
        return f"{first}, in preference to {' and '.join(others)}"
    if (originals := originals_of(program)) and (changed := originals.changed()):
        return f"cpp, although it is older than the Python kernel of {some(list(changed))}"
    if first == CPP:
        return f"cpp, which is the newer kernel; the other is {' or '.join(others)}"
    if program.definition.rules[CPP].outdated:
        return f"{first}, because it has changed since the cpp kernel was added"
    return f"{first}, because the cpp kernel needs an infer rule"


def program_fields(program: Program) -> dict[str, Value]:
    definition, schema = program.definition, program.definition.schema
    return {
        "inputs": Code(", ".join(map(_port, schema.inputs)) or "none"),
        "attributes": Code(", ".join(map(_attribute, schema.attributes))),
        "outputs": Code(", ".join(map(_port, schema.outputs)) or "none"),
        "capabilities": Tags(program.capabilities),
        "backends": Tags(program.backends),
        "runs": _choice(program),
        "defined in": origin(program),
        "warning": Stack(
            f"its {kind} rule is older than its kernel"
            for kind, rule in definition.rules.items()
            if rule.outdated and kind != CPP
        ),
    }


def source_code(program: Program) -> Stack:
    native = program.definition.rules.get(CPP)
    python = Code(listing.listing(program.shown), "python")
    return Stack([python, Code(native.function.listing, "cpp") if native else ""])


def without_folders(error: Exception | None) -> str:
    """An error's text, with each absolute path of a Python file cut to its base name."""
    return re.sub(r"(^|(?<=\s))/[^\n]*?([^/\n]+\.py\b)", r"\2", str(error or ""))


def failed_reloads(lineage: Lineage) -> list[str]:
    failures = [owner.error for owner in list(lineage.claims) if lineage.from_file and owner.error]
    failures += [lineage.followed.error] if lineage.followed and lineage.followed.error else []
    return [without_folders(error).splitlines()[0] for error in failures]


def state(lineage: Lineage, program: Program) -> Tags:
    """A few words on whether the current revision is all that the user would hope."""
    remarks = {
        "failed reload": bool(failed_reloads(lineage)),
        "rolled back": lineage.rolled_back,
        "rule older than kernel": any(r.outdated for r in program.definition.rules.values()),
    }
    return Tags([remark for remark, holds in remarks.items() if holds] or ["current"])
