"""`workbench check ANSWER --task TASK`, for kernels in KernelBench's form."""

import ast
import copy
import functools
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from workbench.checks import running
from workbench.errors import LoadError, UnsupportedError
from workbench.frontends.ci import scaling
from workbench.frontends.ci.results import CiResult, Options, results_in
from workbench.hosted.defining import define
from workbench.interpreter.observers import Observer, observing
from workbench.live.workbench import Workbench

_NAME = "ModelNew"


def _load(path: Path, role: str, names: tuple[str, ...]) -> tuple[ast.Module, dict[str, Any]]:
    if not path.is_file():
        raise LoadError(f"Cannot load the {role} {path}: there is no such file.")
    loader = importlib.machinery.SourceFileLoader(f"kernelbench_{role}", str(path.absolute()))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    try:
        tree = ast.parse(path.read_bytes(), loader.path)
        exec(compile(tree, loader.path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise LoadError(f"Cannot load the {role} {path}: {_brief(error)}") from None
    if missing := [name for name in names if not callable(getattr(module, name, None))]:
        raise LoadError(f"The {role} {path} has no {' and no '.join(missing)}.")
    return tree, vars(module)


def _brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def _seeded(make: Callable[..., Any], *args: Any) -> Any:
    """As KernelBench does, so that both models draw the same weights."""
    torch.manual_seed(42)
    return tree_map_only((torch.Tensor, torch.nn.Module), lambda each: each.cuda(), make(*args))


def results(answer: Path, task: Path, options: Options) -> Iterator[CiResult]:
    tree, given = _load(task, "task", ("Model", "get_inputs", "get_init_inputs"))
    made = _load(answer, "answer", (_NAME,))[1]
    try:
        scaling.scale_down(tree, given)
        sizes, inputs = _seeded(given["get_init_inputs"]), tuple(_seeded(given["get_inputs"]))
        model = _seeded(given["Model"], *sizes)
        with torch.no_grad():
            copy.deepcopy(model)(*(after := copy.deepcopy(inputs)))
    except Exception as error:
        raise LoadError(f"Cannot run the task {task}: {_brief(error)}") from None
    try:
        new = _seeded(made[_NAME], *sizes)
    except UnsupportedError:
        raise
    except Exception as error:
        yield CiResult(_NAME, "shape", "failed", f"It cannot be constructed: {_brief(error)}")
        return
    sources = _sources(model, new)
    lacking = [name for name, _ in model.named_parameters() if name not in sources]
    yield _result("weights", lacking and f"It has no weight for {', '.join(lacking)} of the task.")
    with Workbench() as bench:
        names = inspect.signature(new.forward).parameters
        changed = [k for k, a, b in zip(names, inputs, after, strict=False) if not _same(a, b)]
        op = define("torch", new, _NAME, changed, bench)
        op.waive("gradient", "a task has no backward pass")
        op.example(*inputs)
        is_alike = all(name == source for name, (source, _) in sources.items())
        op.reference(model if is_alike else _Tied(model, new, sources))
        subject, origin = running.subject_of("check", op)
        subject.runner.dtypes = ()  # A task states its dtypes.
        report = running.report_on(subject, origin, options.seed, options.effort)
    yield from results_in(report, options, ["gradient"])
    is_narrow = report._coverage.took_only_examples
    yield _result("sizes", is_narrow and "It takes only the task's one shape.")
    if not {"shape", "memory"} & {*report.failed}:  # Then it is safe to call here.
        yield _result("kernels", _misuse_of_kernels(new, inputs))
        is_stale = _remembers(new, inputs) and not _remembers(model, inputs)
        yield _result("caching", is_stale and "Its result depends on an earlier call.")


def _result(test: str, fault: object) -> CiResult:
    return CiResult(_NAME, test, "failed", str(fault)) if fault else CiResult(_NAME, test, "passed")


def _same(one: Any, other: Any) -> bool:
    pairs = zip(tree_leaves(one), tree_leaves(other), strict=True)
    tensors = ((a, b) for a, b in pairs if isinstance(a, torch.Tensor))
    return all(
        a.shape == b.shape and ((a == b) | (a.isnan() & b.isnan())).all() for a, b in tensors
    )


def _state(module: Any) -> dict[str, Any]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _sources(model: Any, new: Any) -> dict[str, tuple[str, bool]]:
    """By each of the task's weights, the answer's name for it, and whether that is transposed.

    They are matched by name, then by their first values, and then by shape and order.
    """
    ours, theirs, found = _state(model), _state(new), dict[str, tuple[str, bool]]()
    matches: Callable[[Any, Any, bool], bool]
    for is_transposed, matches in (
        (False, lambda a, b, is_named: is_named and a.shape == b.shape),
        (False, lambda a, b, _: a.flatten().equal(b.flatten().to(a.dtype))),
        (True, lambda a, b, _: a.dim() == 2 and a.T.equal(b.to(a.dtype))),
        (False, lambda a, b, _: a.shape == b.shape),
    ):
        for name in (each for each in ours if each not in found):
            fitting = (k for k, each in theirs.items() if matches(ours[name], each, k == name))
            if source := next(fitting, None):
                found[name] = source, is_transposed
                del theirs[source]
    return found


class _Tied(torch.nn.Module):  # type: ignore[misc]
    """The task's model, with its weights under the answer's names, where a check ties them."""

    def __init__(self, model: Any, new: Any, sources: dict[str, tuple[str, bool]]) -> None:
        super().__init__()
        self._task, self._sources = functools.partial(torch.func.functional_call, model), sources
        self._shapes = {name: each.shape for name, each in _state(model).items()}
        for source, _ in sources.values():
            *path, last = source.split(".")
            owner = self
            for part in path:
                owner = owner._modules.setdefault(part, torch.nn.Module())
            owner.register_buffer(last, _state(new)[source].detach().clone())

    def forward(self, *args: Any) -> Any:
        own = _state(self)
        weights = {
            name: (own[source].T if is_transposed else own[source])
            .reshape(self._shapes[name])
            .clone()
            for name, (source, is_transposed) in self._sources.items()
        }
        return self._task(weights, args)


class _Launches(Observer):
    def __init__(self, *, wants_results: bool) -> None:
        self.count, self.wants_results = 0, wants_results

    def begin(self, launch: Any) -> None:
        self.count += all(launch.grid)


def _misuse_of_kernels(new: Any, inputs: tuple[Any, ...]) -> str:
    """Call it with its launches and without them."""

    def call(launches: _Launches) -> Any:
        with torch.no_grad(), observing(launches):
            return _seeded(copy.deepcopy(new), *copy.deepcopy(inputs))

    usual = call(launches := _Launches(wants_results=True))
    if not launches.count:
        return "It launches no Triton kernel."
    try:
        is_same = _same(usual, call(_Launches(wants_results=False)))
    except Exception:
        return ""
    return "Its result is the same when its kernels do not run." if is_same else ""


@torch.no_grad()  # type: ignore[untyped-decorator]
def _remembers(module: Any, inputs: tuple[Any, ...]) -> bool:
    """True if a first call changes what the next gives, for new values in the same tensors."""
    results = []
    for is_used in (True, False):
        own, given = copy.deepcopy((module, inputs))
        if is_used:
            _seeded(own, *given)
        for each, first in zip(
            tree_leaves([given, [*own.parameters()]]),
            tree_leaves([inputs, [*module.parameters()]]),
            strict=True,
        ):
            if isinstance(each, torch.Tensor) and each.is_floating_point():
                each.copy_(first * 0.75 + 0.125)
        results.append(_seeded(own, *given))
    return not _same(*results)
