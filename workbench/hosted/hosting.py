"""A hosted op's definition, and all that the rest of the workbench asks about one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import libraries
from workbench.errors import CallError, DefinitionError, suggest
from workbench.hosted import entries, hosts, layout as layouts, trees, twin_ops
from workbench.hosted.op import HostedOp
from workbench.hosted.target import FIRST, Bound, Target
from workbench.hosted.twins import Twin
from workbench.interpreter.detection import uses_triton
from workbench.live.op import Op
from workbench.runtime.definition import Definition
from workbench.runtime.examples import Example, KeptExample
from workbench.runtime.instance import Instance
from workbench.runtime.program import Program


def assemble(name: str, parts: Mapping[str, Any]) -> Definition:
    """Return the definition of a hosted op.

    Stored pickles name this function, so it cannot move.
    """
    hosting = Hosting(name, parts)
    return Definition(
        parts["target"],
        hosting.target.schema,
        provides=("infer", "backward")[: 1 + hosting.host.differentiates],
        instance=HostedInstance,
        parts=parts,
        assemble=assemble,
        hosting=hosting,
    )


class HostedInstance(Instance):
    __slots__ = ()

    def bind(self, backend: int) -> Any:
        functions, program = self.functions, self.program
        entry = program.definition.hosting.entry(program, program.backends[backend])
        functions[backend] = program.listener.around(program, entry) if program.listener else entry
        return functions[backend]


class Hosting:
    def __init__(self, name: str, parts: Mapping[str, Any]) -> None:
        self.host = host = hosts.named(parts["library"])
        code, mutates = parts["target"], parts["mutates"]
        signature, is_method = host.signature(code), parts.get("method", False)
        signature = signature.replace(parameters=list(signature.parameters.values())[is_method:])
        self.target = Target(name, host, code, mutates, signature=signature, is_method=is_method)
        known = [*self.target.signature.parameters, *host.own_arrays(code)]
        for each in mutates if self.target.signature != hosts.ANY_SIGNATURE else ():
            if each not in known:
                raise DefinitionError(
                    f"[{name}] mutates names {each!r}, which is not an argument."
                    + suggest(each, known)
                )
        #: Whether its function has been handed out, and so may be inside compiled callers.
        self.was_called = False

    def target_of(self, program: Program) -> Target:
        definition, runnable = program.definition, program.runnable
        added = {name: each.value for name, each in definition.added.items()}
        written = {FIRST: definition.code, **{k: r.value.code for k, r in definition.rules.items()}}
        written |= {name: kernel.code for name, kernel in added.items() if not kernel.launches}
        snapshot = program.fingerprint.snapshot
        return Target(
            program.name,
            self.host,
            runnable(definition.code),
            self.target.mutates,
            {name: (runnable(k.code), k.arrays) for name, k in added.items() if not k.launches},
            {kind: runnable(rule.value.code) for kind, rule in definition.rules.items()},
            self.target.signature,
            frozenset(name for name, code in written.items() if uses_triton(code, snapshot)),
            self.target.is_method,
        )

    # Calling

    def entry(self, program: Program, kernel: str, code: Any = None) -> Callable[..., Any]:
        """Return the function that runs that kernel. `code` is a copy of its module to run on."""
        self.was_called, target = True, self.target_of(program)
        return entries.make(program, target if code is None else replace(target, code=code), kernel)

    def vjp(
        self, program: Program, kernel: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        target, layout, inputs = layouts.of_call(self.target_of(program), args, kwargs)
        bound, own = Bound(target, layout), layout.own
        entry = target.on_module(self.entry(program, kernel))
        outputs, pullback = self.host.vjp(bound.as_written(entry), inputs)

        def gradients(grad: Any) -> Any:
            try:
                found = pullback(trees.at_leaves(bound.result, grad))
            except ValueError as error:
                raise CallError(
                    f"[{program.name}] the gradient does not fit the result: {error}."
                ) from None
            if not own:
                return layout.gradients(found)
            return layout.gradients(found), dict(zip(own, found[-len(own) :], strict=True))

        return trees.join(bound.result, iter(outputs)), gradients

    # Examples and twins

    def example(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Example:
        target, args, kwargs = self.target.called(args, kwargs)
        layout, inputs = layouts.read(target, args, kwargs, {})
        given = layout.fill(inputs, {})[0]
        for name, value in given.items():
            for array in trees.split(value, libraries.name_of, name)[1].values():
                problem = self.host.misfit(array) if self.host.is_input(array) else ""
                theirs = libraries.name_of(array)
                if not self.host.is_input(array) and theirs != self.host.name and array.shape:
                    problem = f"it is a {theirs} array, and the op is written in {self.host.title}"
                if problem:
                    raise CallError(
                        f"[{self.target.name}] argument {name!r} cannot be used: {problem}. "
                        "Convert it."
                    )
        kwargs |= {"self": target.code.__self__} if target.is_bound else {}
        copy = self.host.copy_all
        return Example(args, kwargs, copy, functools.partial(copy, detached=True))

    def twin(self, program: Program, example: Example) -> tuple[Twin, Example]:
        """Return a twin of the revision for an example's layout, and the example as a call of the
        twin.
        """
        target = self.target_of(program)
        target = replace(target, code=self.host.private_copy(target.code))
        call = layouts.of_call(target, *example.arguments(), example.own)
        twin, (_, layout, inputs) = twin_ops.make_twin(program, *call, "look"), call
        twin.autocast = example.autocast
        given = {
            name: layout.templates[name] for name in twin.attributes if name not in layout.defaulted
        }
        return twin, Example(tuple(map(self.host.to_host, inputs)), given).like(example)

    def twin_op(self, programs: Sequence[Program], example: Example) -> Op:
        """Return an op with a twin of each of those revisions, and the example, to look at."""
        made = [
            (program.definition.hosting.twin(program, example), program) for program in programs
        ]
        op = twin_ops.register([(twin, program) for (twin, _), program in made])
        op._lineage.given = [KeptExample(made[-1][0][1], None, own=False)]
        return op

    def guess_example(self) -> Example:
        """Return an example with some floats for each argument that has no default."""
        parameters = self.target.signature.parameters.values()
        count = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
        values = np.linspace(-3, 3, 64, dtype=np.float32)
        return self.example(tuple(self.host.from_host(values, None) for _ in range(count or 1)), {})

    def adopt(self, op: Op) -> None:
        HostedOp.become(op)
