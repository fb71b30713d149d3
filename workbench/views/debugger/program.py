"""The debugger's view of one program: its source, and its variables and accesses at one line."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from workbench.cards import highlighting, html
from workbench.cards.markup import BLUE, LINE, MONO, WASH, Markup, element, join, tint
from workbench.debugging import wording
from workbench.debugging.facts import Function, Steps
from workbench.debugging.inspection import Inspection
from workbench.debugging.session import Session
from workbench.interpreter.ir import Line
from workbench.interpreter.observers import Place
from workbench.interpreter.steps import Access, Assignment, Step
from workbench.views import parts
from workbench.views.debugger import pictures

_MOST_VARIABLES, _BEFORE = 60, 20


def _turns(steps: Sequence[Step], line: Line) -> list[range]:
    """Return the steps of each time that the line ran, with those of the helpers that it called."""
    found: list[range] = []
    done: set[object] = set()
    for at, step in enumerate(steps):
        if step.line == line:
            what = step.name if isinstance(step, Assignment) else None
            is_new = not found or found[-1].stop < at or (what is not None and what in done)
            found[-1:] = (
                [*found[-1:], range(at, at + 1)] if is_new else [range(found[-1].start, at + 1)]
            )
            done = {what} if is_new else done | {what}
    return found


class ProgramPanel:
    def __init__(self, inspection: Inspection, act: Callable[..., Any]) -> None:
        self._inspection = inspection
        self._launch = parts.on_input(widgets.Dropdown().add_class("wb-wide"), act(self.open))
        self._program = parts.Indices(act(self._load), "Program")
        self._line = parts.on_input(widgets.Dropdown().add_class("wb-fill"), act(self._draw))
        self._turn = parts.Indices(act(self._draw), "Turn")
        self._source, self._variables, self._traffic = (widgets.HTML() for _ in range(3))
        self._launches = parts.row(parts.label("Launch"), self._launch, self._program.widget)
        self._costs = widgets.VBox([parts.heading("Memory traffic of the launch"), self._traffic])
        self._steps, self.is_open = Steps([]), False
        #: To find the chosen line after an edit: its function, its text and its number there.
        self._anchor = "", "", 0
        both = widgets.HBox(
            [self._source.add_class("wb-source"), self._variables.add_class("wb-values")]
        )
        where = parts.row(parts.label("After line"), self._line, self._turn.widget)
        self.widget = widgets.VBox(
            [
                parts.heading("Inside"),
                self._launches,
                where,
                both.add_class("wb-split"),
                self._costs,
            ]
        )

    def open(self, place: Place | None = None) -> None:
        """Go to a place, or stay as near as it can to where it is."""
        launches, self.is_open = self._inspection.overview.launches, True
        options = [(wording.spell_launch(*pair), pair[0]) for pair in enumerate(launches)]
        parts.offer(
            self._launch,
            options,
            place.launch if place and place.launch is not None else self._launch.value,
        )
        parts.reveal(self._launches, launches)
        parts.reveal(self._costs, launches)
        if launches:
            launch = launches[self._launch.value]
            used = max((axis for axis, size in enumerate(launch.grid) if size > 1), default=0) + 1
            self._program.offer(launch.grid[:used], place.program if place else ())
            parts.show(self._traffic, wording.traffic(launch))
        self._load(place and place.line)

    @property
    def _functions(self) -> Sequence[Function]:
        launches = self._inspection.overview.launches
        return launches[self._launch.value].functions if launches else self._steps.functions

    def _steps_of(self, program: Sequence[int]) -> Steps:
        launch = self._inspection.launch(self._launch.value)
        return launch._steps(tuple(program)) if all(launch.grid) else Steps([])

    def _load(self, wanted: Line | None = None) -> None:
        overview = self._inspection.overview
        if overview.launches:
            self._steps = self._steps_of(self._program.value)
        else:
            self._steps = (
                self._inspection.ask(Session.lines)
                if overview.results or overview.problem.startswith("The call raised")
                else Steps([])
            )
        ran = {each.line for each in self._steps.steps}
        lines = [
            (f.name, n, line)
            for f in self._functions
            for n, line in enumerate(f.lines)
            if line in ran
        ]
        parts.reveal(self.widget, overview.launches or lines)
        name, text, number = self._anchor
        nearest = min(
            lines,
            default=None,
            key=lambda e: (e[0] != name, e[2].source != text, abs(e[1] - number)),
        )
        chosen = wanted if wanted in ran else nearest and nearest[2]
        parts.offer(
            self._line,
            [(f"{line.number}: {line.source[:90]}", line) for _, _, line in lines],
            chosen,
        )
        turns = len(_turns(self._steps.steps, self._line.value))
        self._turn.offer([turns] * (turns > 1), [turns - 1] if wanted else ())
        self._draw()

    def _draw(self) -> None:
        steps, line = self._steps.steps, self._line.value
        turns = _turns(steps, line)
        self._turn.offer([len(turns)] * (len(turns) > 1))
        in_order = sorted(self._functions, key=lambda each: line not in each.lines)
        self._source.value = html.fragment(*(_source(each, line) for each in in_order))
        if not turns:
            return parts.show(self._variables, "This program did not run.")
        function = next(each for each in self._functions if line in each.lines)
        self._anchor = function.name, line.source, function.lines.index(line)
        turn, own = turns[next(iter(self._turn.value), 0)], set(function.lines)
        # What a helper did for this line comes just before the line's own steps.
        start = next(
            (at + 1 for at in range(turn.start - 1, -1, -1) if steps[at].line in own), turn.start
        )
        start = start if function is self._functions[0] else turn.start
        latest: dict[str, Assignment] = {}
        for each in steps[: turn.stop]:
            if isinstance(each, Assignment) and each.line in own:
                latest.pop(each.name, None)
                latest[each.name] = each
        newest = list(latest.values())[::-1]
        blocks = [each for each in newest if each.values.size > 1 or each.line == line][
            :_MOST_VARIABLES
        ]
        scalars = (
            f"{e.name}={wording.spell_values(e)[1]}"
            for e in reversed(newest)
            if e.values.size == 1 and e.line != line and not e.tensor
        )
        cut = f"Only the first {len(steps):,} steps are kept." if not self._steps.is_whole else ""
        self._variables.value = html.fragment(
            html.value(cut),
            *(self._access(each) for each in steps[start : turn.stop] if isinstance(each, Access)),
            element(
                "div", ", ".join(scalars), style=f"{MONO};font-size:12px;opacity:0.8;padding:4px 0"
            ),
            *(_variable(each, is_new=each.line == line) for each in blocks),
            pictures.key({"masked lane": pictures.MASKED, "NaN or infinity": pictures.NOT_FINITE}),
        )
        return None

    def _access(self, access: Access) -> Markup:
        """With the other access of any race that it is part of."""
        here = Place(access.line, self._launch.value, self._program.value)
        for conflict in self._inspection.ask(Session.conflicts):
            for ours, theirs in (conflict.places, conflict.places[::-1]):
                if (
                    _is_same(ours, here)
                    and conflict.tensor == access.tensor
                    and conflict.offset in access.values
                ):
                    steps = self._steps_of(theirs.program).steps
                    rivals = (
                        e
                        for e in steps
                        if isinstance(e, Access)
                        and (e.line, e.tensor) == (theirs.line, access.tensor)
                    )
                    rival = next(
                        (each for each in rivals if conflict.offset in each.values), access
                    )
                    who = f"It races with program {theirs.program}. Line {theirs.line.number} there"
                    return join(
                        _access("It", access, conflict.offset), _access(who, rival, conflict.offset)
                    )
        return _access("It", access, None)


def _is_same(a: Place, b: Place) -> bool:
    return (a.line, a.launch, (*a.program, 0, 0)[:3]) == (b.line, b.launch, (*b.program, 0, 0)[:3])


def _access(who: str, access: Access, contested: int | None) -> Markup:
    pixels, rows = pictures.touched(access, contested)
    colours = {"touched": pictures.TOUCHED}
    colours |= {"out of bounds": pictures.OUTSIDE} if access.outside.any() else {}
    colours |= {"raced for": pictures.CONTESTED} if contested is not None else {}
    return element(
        "div",
        element("div", f"{who} {wording.spell_access(access)}."),
        pictures.thumbnail(pixels, f"the elements of {access.tensor} that are touched", 384, 110),
        pictures.key(colours | {rows: pictures.UNTOUCHED}),
        style=f"border-bottom:1px solid {LINE};padding:4px 0",
    )


def _variable(step: Assignment, *, is_new: bool) -> Markup:
    form, span = wording.spell_values(step)
    values, picture = step.values, Markup()
    if values.size > 1:
        ends = pictures.range_of(values if step.mask is None else values[step.mask])
        picture = pictures.thumbnail(pictures.coloured(values, ends, step.mask), step.name)
    name = element("b", step.name, style=MONO)
    words = element(
        "div",
        name,
        element("span", f" {form}", style="opacity:0.7"),
        element("div", span),
        style="flex:1;min-width:0",
    )
    look = f"display:flex;gap:8px;align-items:center;padding:3px 6px;border-bottom:1px solid {LINE}"
    return element(
        "div", words, picture, style=look + (f";background:{tint(BLUE, 0.15)}" if is_new else "")
    )


def _source(function: Function, chosen: Line | None) -> Markup:
    rows = [
        element(
            "div",
            element("span", str(line.number), style="flex:0 0 32px;opacity:0.5"),
            element(
                "span",
                highlighting.highlight(text, "python"),
                style="white-space:pre-wrap;min-width:0;padding-left:4ch;text-indent:-4ch",
            ),
            style="display:flex" + (f";background:{tint(BLUE, 0.25)}" if line == chosen else ""),
        )
        for line, text in zip(
            function.lines, textwrap.dedent(function.text).splitlines(), strict=True
        )
    ]
    # Nothing can scroll to the chosen line, so it is kept near the top.
    if chosen in function.lines and (hidden := function.lines.index(chosen) - _BEFORE) > 1:
        summary = element(
            "summary",
            f"{hidden} earlier lines of {function.name}",
            style="opacity:0.7;cursor:pointer",
        )
        rows[:hidden] = [element("details", summary, *rows[:hidden])]
    return element(
        "div",
        *rows,
        style=f"{MONO};font-size:11.5px;line-height:17px;background:{WASH};border-radius:4px;padding:6px;margin-bottom:6px",
    )
