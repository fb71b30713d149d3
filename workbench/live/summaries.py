"""What the cards of ops, revisions and holders say."""

import re

from workbench.cards.model import Code, Stack, Tags, Value
from workbench.code import listing
from workbench.runtime.choice import choose
from workbench.runtime.lineage import Lineage, changed_originals
from workbench.runtime.program import Program
from workbench.schema.schema import Arity, Attribute, Port

_ARITIES = {Arity.ONE: [], Arity.OPTIONAL: ["optional"], Arity.DYNAMIC: ["list"]}


def _port(port: Port) -> str:
    remarks = _ARITIES[port.arity] + (["mutated"] if port.mutated else [])
    return f"{port.name} ({', '.join(remarks)})" if remarks else port.name


def _attribute(attribute: Attribute) -> str:
    kind = f": {attribute.type.text}" if attribute.type.text else ""
    default = f" = {listing.spell_value(attribute.default)}" if attribute.has_default else ""
    return attribute.name + kind + default


def origin(program: Program) -> str:
    return listing.locate(program.fingerprint.snapshot, program.definition.code)


def _choice(program: Program) -> str:
    """Which kernel a plain call runs, and why."""
    if len(program.backends) < 2:
        return ""
    program.kept.review_choice()
    return ", ".join(choose(program.definition, list(changed_originals(program))))


def program_fields(program: Program) -> dict[str, Value]:
    definition, schema = program.definition, program.definition.schema
    takes: dict[str, Value] = {
        "inputs": Code(", ".join(map(_port, schema.inputs)) or "none"),
        "attributes": Code(", ".join(map(_attribute, schema.attributes))),
        "outputs": Code(", ".join(map(_port, schema.outputs)) or "none"),
    }
    if definition.hosting:
        takes = {"call": Code(schema.spell_call()), "written in": definition.hosting.host.title}
    return takes | {
        "capabilities": Tags(program.capabilities),
        "backends": Tags(program.backends),
        "runs": _choice(program),
        "defined in": origin(program),
        "warning": Stack(
            f"its {kind} rule is older than its kernel"
            for kind, rule in definition.rules.items()
            if rule.outdated
        ),
    }


def source_code(program: Program) -> Stack:
    return Stack(Code(text, language) for language, text in program.texts())


def without_folders(error: Exception | None) -> str:
    """An error's text, with each absolute path of a Python file cut to its base name."""
    return re.sub(r"(^|(?<=\s))/[^\n]*?([^/\n]+\.py\b)", r"\2", str(error or ""))


def failed_reloads(lineage: Lineage) -> list[str]:
    failures = [owner.error for owner in list(lineage.claims) if lineage.from_file and owner.error]
    failures += [files.error for files in list(lineage.followed.values()) if files.error]
    return [without_folders(error).splitlines()[0] for error in failures]


def state(lineage: Lineage, program: Program) -> Tags:
    """A few words on whether the current revision is all that the user would hope."""
    default = lineage.default_holder
    held = default.peek() if default and default.pinned and not default.closed else None
    remarks = {
        f"pinned: calls run revision {held and held.program.number}": bool(
            held and held.program is not program
        ),
        "failed reload": bool(failed_reloads(lineage)),
        "rolled back": lineage.rolled_back,
        "rule older than kernel": any(r.outdated for r in program.definition.rules.values()),
        "first kernel edited": any(k.outdated for k in program.definition.added.values()),
    }
    return Tags([remark for remark, holds in remarks.items() if holds] or ["current"])
