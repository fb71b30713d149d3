"""What a check tried, what the op declined, and what was left out."""

from dataclasses import dataclass, field

from workbench.checks import budget
from workbench.checks.case import CONTIGUOUS
from workbench.checks.cases.family import Family, Recipe
from workbench.checks.cases.survey import Survey
from workbench.checks.cases.twists import RANKS
from workbench.checks.subject import Subject
from workbench.code.listing import spell_value
from workbench.schema.schema import Schema, labelled

NO_TIME = f"the cases that there was no time to make (see {budget.VARIABLE})"
_MOST_DECLINED = 5


@dataclass
class Coverage:
    dtypes: list[str] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    #: By input, the least and the greatest size of each dimension.
    sizes: dict[str, list[list[int]]] = field(default_factory=dict)
    attributes: dict[str, list[str]] = field(default_factory=dict)
    #: By error, the first call that the op declined with it.
    declined: dict[str, str] = field(default_factory=dict)
    not_tried: list[str] = field(default_factory=list)
    is_whole: bool = True
    #: The kernels that refused an example.
    idle: set[str] = field(default_factory=set)

    def add(self, subject: Subject, survey: Survey) -> None:
        schema, family = subject.schema, survey.trials[0].family
        names = list(labelled(schema.inputs, family.example.inputs))
        for trial in survey.trials:
            found, case = trial.admission, trial.kind()
            if not found.backends and found.error:
                error = found.error.partition("\n")[0]
                if len(self.declined) < _MOST_DECLINED and error[:28] not in map(
                    _start, self.declined
                ):
                    self.declined[error] = unlike_example(schema, family, trial.recipe)
            if not found.runs:
                continue
            self.dtypes = sorted({*self.dtypes, *(a.dtype.name for a in case.arrays)})
            self.ranks = sorted({*self.ranks, *(a.ndim for a in case.arrays[:1])})
            for name, shape in zip(names, family.shapes(trial.recipe.sizes), strict=True):
                ranges = self.sizes.setdefault(name, [[n, n] for n in shape])
                for each, size in zip(ranges, shape, strict=False):
                    each[:] = min(each[0], size), max(each[1], size)
            for name, value in (family.attrs | dict(trial.recipe.attrs)).items():
                seen = [*self.attributes.get(name, ()), spell_value(value)]
                self.attributes[name] = list(dict.fromkeys(seen))
        self.is_whole &= survey.is_whole
        idle = [
            each for each in subject.backends if each not in survey.trials[0].admission.backends
        ]
        self.idle |= set(idle) if survey.trials[0].admission.runs else set()
        self.not_tried = self._left_out(subject)

    def _left_out(self, subject: Subject) -> list[str]:
        floats = ("float16", "bfloat16", "float32", "float64")
        left = [n for n in floats if n not in self.dtypes and set(floats) & set(self.dtypes)]
        left += ["other ranks"] if len(self.ranks) == 1 else []
        left += [f"other values of {k}" for k, seen in self.attributes.items() if len(seen) == 1]
        if subject.reference is None:
            left.append("unusual integers, shapes and mixed dtypes, which need a reference")
        left += [f"the {name} kernel, which cannot run here" for name in sorted(self.idle)]
        if not self.is_whole:
            left.append(NO_TIME)
        return left

    def tried(self) -> list[str]:
        def spell(low: int, high: int) -> str:
            return str(low) if low == high else f"{low} to {high}"

        sizes = (
            f"{name} ({', '.join(spell(*each) for each in ranges)})"
            for name, ranges in self.sizes.items()
            if ranges
        )
        lines = {"dtypes": self.dtypes, "ranks": list(map(str, self.ranks)), "sizes": list(sizes)}
        every = [*lines.items(), *self.attributes.items()]
        return [f"{name}: {', '.join(values)}" for name, values in every if values]


def _start(error: str) -> str:
    """Errors that differ only later, in their numbers, are of one kind."""
    return error[:28]


def unlike_example(schema: Schema, family: Family, recipe: Recipe) -> str:
    """Words for how a recipe's call differs from the example."""
    names = list(labelled(schema.inputs, family.example.inputs))
    parts = [f"{name}={spell_value(value)}" for name, value in recipe.attrs.items()]
    for twist in recipe.twists:
        which = " and ".join(names[i] for i in twist.inputs)
        if twist.kind in RANKS:
            step = 1 if twist.kind == "stack" else -twist.value[1]
            parts.append(f"{which} of {'a higher' if step > 0 else 'a lower'} rank")
        elif twist.kind in ("dtype", "shape"):
            parts.append(f"{which} in {twist.value if twist.kind == 'dtype' else 'another shape'}")
        elif which:
            parts.append(f"{twist} in {which}")
    only = f" in {names[recipe.focus]}" if recipe.focus is not None else ""
    parts += [recipe.dtype] if recipe.dtype else []
    parts += [f"a {recipe.layout} layout{only}"] if recipe.layout != CONTIGUOUS else []
    parts += [f"{recipe.values} values{only}"] if recipe.values not in ("example", "usual") else []
    parts += [recipe.configuration[1]] if recipe.configuration[0] else []
    parts += [f"lists of {recipe.count}"] if recipe.count is not None else []
    for port in sorted(recipe.toggled):
        parts.append(
            f"{schema.inputs[port].name} {'given' if port in family.absent else 'left out'}"
        )
    shapes = zip(names, family.shapes(recipe.sizes), family.example.arrays, strict=True)
    resized = [(name, shape) for name, shape, array in shapes if shape != array.shape]
    if edges := [pair for pair in resized if 0 in pair[1]] or resized * (not parts):
        parts += [f"{name} of shape {shape}" for name, shape in edges[:2]]
    return ", ".join(parts) or "other values"
