"""Any mix of the things that users do leaves the workbench as a simple model says."""

import dataclasses
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import workbench as wb

# A cell may define any of them, and the file defines "f".
NAMES, FACTORS, INDICES = st.sampled_from("abf"), st.integers(2, 6), st.integers(0, 99)
TEXT = """
import workbench as wb

@wb.op(name={name!r})
class Gain:
    calls = 0
    def execute(self, x):
        self.calls += 1
        return {factor} * x
    def infer(self, x): return x
    def backward(self, grad, out, x): return {factor} * grad
    def serialize(self): return bytes([self.calls])
    def deserialize(self, data): self.calls = data[0]
"""


@dataclasses.dataclass
class Held:
    holder: wb.Holder
    name: str
    calls: int = 0
    pinned: int | None = None
    open: bool = True


@dataclasses.dataclass
class Traced:
    graph: wb.Graph
    names: tuple[str, str]
    open: bool = True


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.bench = wb.Workbench().__enter__()
        self.path = Path(tempfile.mkdtemp()) / "ops.py"
        self.handles, self.holders, self.graphs, self.pullbacks = {}, [], [], []
        #: By name: the current factor, each kept revision's factor, and the highest number so far.
        self.current, self.history, self.highest = {}, {}, {}
        #: The factor that the file had when it last loaded, while it is a source.
        self.loaded = None

    def teardown(self):
        self.bench.__exit__()
        shutil.rmtree(self.path.parent)

    def became(self, name, factor):
        op = self.bench.registry[name]
        assert self.handles.setdefault(name, op) is op
        if self.current.get(name) != factor:
            assert op.revision == self.highest.get(name, 0) + 1
        self.current[name] = self.history.setdefault(name, {})[op.revision] = factor
        self.highest[name] = max(op.revision, self.highest.get(name, 0))

    def ended(self, name):
        del self.current[name], self.history[name]
        for each in self.holders:
            each.open &= each.name != name
        for each in self.graphs:
            each.open &= name not in each.names

    def pick(self, things, index):
        return things[index % len(things)]

    @rule(name=NAMES, factor=FACTORS)
    def define(self, name, factor):
        exec(TEXT.format(name=name, factor=factor), {"__name__": "__main__"})
        self.became(name, factor)

    @rule(factor=FACTORS)
    def save_and_reload(self, factor):
        self.path.write_text(TEXT.format(name="f", factor=factor))
        self.bench.reload() if self.loaded else self.bench.load(self.path)
        if self.loaded != factor:
            self.became("f", factor)
        self.loaded = factor

    @rule(factor=FACTORS, damage=st.sampled_from(["1 / 0", "def (", "raise SystemExit"]))
    def break_the_file(self, factor, damage):
        self.path.write_text(TEXT.format(name="f", factor=factor) + damage)
        with pytest.raises(wb.LoadError):
            self.bench.reload() if self.loaded else self.bench.load(self.path)

    @precondition(lambda self: self.current)
    @rule(index=INDICES, which=INDICES)
    def roll_back(self, index, which):
        name = self.pick(sorted(self.current), index)
        number = self.pick(sorted(self.history[name])[-20:], which)
        assert self.handles[name].rollback(number).revision == number
        self.current[name] = self.history[name][number]

    @precondition(lambda self: self.current)
    @rule(index=INDICES)
    def hold(self, index):
        name = self.pick(sorted(self.current), index)
        self.holders.append(Held(self.handles[name].holder(), name))

    @precondition(lambda self: any(each.open for each in self.holders))
    @rule(index=INDICES, action=st.sampled_from(["call", "call", "pin", "unpin", "close"]))
    def use_a_holder(self, index, action):
        held = self.pick([each for each in self.holders if each.open], index)
        factor = held.pinned or self.current[held.name]
        if action == "call":
            assert held.holder(1.0) == factor
            held.calls += 1
            assert held.holder.instance.calls == held.holder.calls == held.calls
        else:
            getattr(held.holder, action)()
            held.pinned, held.open = factor if action == "pin" else None, action != "close"

    @precondition(lambda self: self.current)
    @rule(first=INDICES, second=INDICES)
    def trace(self, first, second):
        names = tuple(self.pick(sorted(self.current), index) for index in (first, second))
        f, g = map(self.handles.get, names)
        self.graphs.append(Traced(wb.trace(lambda x: g(f(x)), np.ones(2)), names))

    @precondition(lambda self: self.current)
    @rule(index=INDICES)
    def keep_a_pullback(self, index):
        name = self.pick(sorted(self.current), index)
        self.pullbacks.append((self.handles[name].vjp(1.0)[1], self.current[name]))

    @precondition(lambda self: self.current)
    @rule(index=INDICES, force=st.booleans())
    def unregister(self, index, force):
        name = self.pick(sorted(self.current), index)
        if not force and (
            any(each.open and each.name == name for each in self.holders)
            or any(name in each.names for each in self.graphs)
        ):
            with pytest.raises(wb.InUseError):
                self.bench.registry.unregister(name)
        else:
            self.bench.registry.unregister(name, force=force)
            self.ended(name)

    @rule(really=st.integers(0, 3))
    def reset(self, really):
        if really == 0:
            self.bench.reset()
            self.loaded = None
            for name in list(self.current):
                self.ended(name)

    @invariant()
    def everything_agrees(self):
        assert list(self.bench.registry) == sorted(self.current)
        callables = [(op, self.current.get(name)) for name, op in self.handles.items()]
        callables += [(each.holder, None) for each in self.holders if not each.open]
        callables += self.pullbacks
        for each in self.graphs:
            factors = [self.current[name] for name in each.names] if each.open else []
            callables.append((each.graph, np.prod(factors) if factors else None))
        for function, factor in callables:
            if factor is None:
                with pytest.raises(wb.StaleError):
                    function(np.ones(()))
            else:
                assert function(np.ones(())) == factor
        for each in [each for each in self.graphs if not each.open]:
            each.graph.close()
            self.graphs.remove(each)


TestMachine = Machine.TestCase
TestMachine.settings = settings(
    max_examples=20 + settings().max_examples // 20, stateful_step_count=40
)
