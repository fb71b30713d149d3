"""Which proposals come first, and which wait until there is work to spare."""

from workbench.checks.search.domains import Integers
from workbench.checks.search.proposals import constants, forms, sizes, values
from workbench.checks.search.proposals.proposer import Proposer, Steps
from workbench.runtime.examples import choices_of


def first(p: Proposer) -> list[Steps]:
    common = [values.styles(p), forms.layouts(p), sizes.configurations(p), values.planted(p)]
    if p.family.index is None:
        parameters = choices_of(p.subject.name, p.subject.make).items()
        return [*(sizes.parameter(p, each) for each in parameters), *common]
    return [
        *(sizes.ladder(p, tie, sizes.COARSE, then_long=True) for tie in p.ran),
        *(constants.of_argument(p, *pair) for pair in p.example.constants.items()),
        *common,
        *(each(p) for each in (forms.dtypes, forms.arguments, forms.ranks, forms.broadcasts)),
        *(values.integers(p, label) for label in p.of_kind(Integers)[:6]),
        *(sizes.around_blocks(p, tie) for tie in p.ran),
    ]


def later(p: Proposer) -> list[Steps]:
    fine = () if p.reach.blocks or p.runner.compiles else p.ran
    ladders = (sizes.ladder(p, tie, sizes.FINE) for tie in fine)
    return [sizes.together(p), values.styles_of_each(p), *ladders]
