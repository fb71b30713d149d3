"""What a check tried, what was declined or set aside, and what never varied."""

from dataclasses import dataclass, field
from typing import Any

from workbench.checks.findings import Outcome, Validity
from workbench.checks.subject import Subject
from workbench.checks.tracing import Branch

_MOST_LISTED = 5
#: Reasons that differ only later, in their numbers, are of one kind.
_KIND = 28


@dataclass
class Coverage:
    dtypes: list[str] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    #: By input, the least and the greatest size of each dimension.
    sizes: dict[str, list[list[int]]] = field(default_factory=dict)
    attributes: dict[str, list[str]] = field(default_factory=dict)
    #: By reason, the first case that the op declined for it, and the first that was set aside.
    declined: dict[str, str] = field(default_factory=dict)
    set_aside: dict[str, str] = field(default_factory=dict)
    #: The kernels that ran on no case.
    idle: set[str] = field(default_factory=set)
    #: How many generated cases were valid, and how many the op declined.
    valid: int = 0
    refusals: int = 0
    has_one_size: bool = False
    _given: set[str] = field(default_factory=set)
    _branches: set[Branch] = field(default_factory=set)
    _ran: set[str] = field(default_factory=set)
    _has_reference: bool = False

    def add_example(self, subject: Subject, outcome: Outcome) -> None:
        self._has_reference = subject.has_reference
        self._note(outcome)
        self.idle = set(subject.kernels) - self._ran if self._ran else set()

    def add(self, outcome: Outcome, words: str) -> None:
        self.valid += outcome.is_valid
        self.refusals += outcome.refuser == "op"
        self.add_reason(outcome, words)
        self._note(outcome)
        self.idle -= self._ran

    def add_reason(self, outcome: Outcome, words: str) -> None:
        is_aside = outcome.validity is Validity.UNKNOWN and outcome.reason
        if outcome.refuser == "op" or is_aside:
            listed = self.set_aside if is_aside else self.declined
            if len(listed) < _MOST_LISTED and all(
                k[:_KIND] != outcome.reason[:_KIND] for k in listed
            ):
                listed[outcome.reason] = words

    def _note(self, outcome: Outcome) -> None:
        if not (outcome.is_valid and outcome.kernels):
            return
        self._ran |= outcome.kernels
        self._branches |= {
            each for each in outcome.reach.features if type(each) is Branch and each.is_named
        }
        self.dtypes = sorted({*self.dtypes, *(dtype for _, dtype in outcome.tensors.values())})
        self.ranks = sorted(
            {*self.ranks, *(len(shape) for shape, _ in list(outcome.tensors.values())[:1])}
        )
        self._given |= outcome.tensors.keys()
        for label, (shape, _) in outcome.tensors.items():
            ranges = self.sizes.setdefault(label, [[n, n] for n in shape])
            for each, size in zip(ranges, shape, strict=False) if len(ranges) == len(shape) else ():
                each[:] = min(each[0], size), max(each[1], size)
        for name, value in outcome.constants.items():
            self.attributes[name] = list(dict.fromkeys([*self.attributes.get(name, ()), value]))

    @property
    def took_only_examples(self) -> bool:
        return self.has_one_size or (self.refusals > 0 and not self.valid)

    def not_tried(self) -> list[str]:
        floats = ("float16", "bfloat16", "float32", "float64")
        left = [n for n in floats if n not in self.dtypes and set(floats) & set(self.dtypes)]
        left += ["other ranks"] if len(self.ranks) == 1 else []
        for label, ranges in self.sizes.items():
            fixed = [
                f"{low} in dimension {axis}"
                for axis, (low, high) in enumerate(ranges)
                if low == high
            ]
            left += [f"other sizes of {label} than {' and '.join(fixed)}"] if fixed else []
        unvaried = (
            k for k, seen in self.attributes.items() if len(seen) == 1 and k not in self._given
        )
        left += [f"other values of {name}" for name in unvaried]
        one_way = (
            each for each in self._branches if each._replace(way=not each.way) not in self._branches
        )
        places = sorted({each.place for each in one_way}, key=lambda place: (len(place), place))
        left += [f"the other branch at {', '.join(places)}"] if places else []
        if not self._has_reference:
            left.append("unusual integers, shapes and mixed dtypes, which need a reference")
        return left + [f"the {name} kernel, which cannot run here" for name in sorted(self.idle)]

    def tried(self) -> list[str]:
        def spell(low: int, high: int) -> str:
            return str(low) if low == high else f"{low} to {high}"

        sizes = (
            f"{k} ({', '.join(spell(*each) for each in v)})" for k, v in self.sizes.items() if v
        )
        lines: dict[str, Any] = {
            "dtypes": self.dtypes,
            "ranks": list(map(str, self.ranks)),
            "sizes": list(sizes),
        }
        every = [*lines.items(), *self.attributes.items()]
        return [f"{name}: {', '.join(values)}" for name, values in every if values]
