"""Standing in for Triton's autotuner, which has no times to go by here."""

from collections.abc import Iterator
from typing import Any

from workbench.interpreter import frontend, launching, observers

#: Whether each configuration fits, for observers that do not want each specialisation compiled.
_fits: dict[object, bool] = {}


def spell(configuration: Any) -> str:
    pairs = {**configuration.kwargs, "num_warps": configuration.num_warps}.items()
    return ", ".join(f"{name}={value}" for name, value in pairs)


def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Run the first configuration that compiles and fits, starting at an observer's choice."""
    choices = frontend.configurations(tuner, args, kwargs)
    chosen, choice = choices[0], None

    def compiled(configuration: Any) -> Any:
        return frontend.run_with(tuner, configuration, args, kwargs | {"warmup": True})

    def rivals() -> Iterator[Any]:
        for each in choices:
            try:
                yield compiled(each)
            except frontend.UNUSABLE:
                continue

    if choices[1:]:
        watching = observers.active()
        words = list(map(spell, choices)) if watching else []
        start = max((each.choose(words) for each in watching), default=0) % len(choices)
        chosen = choices[start]
        if all(each.wants_results for each in watching):
            order = choices[start:] + choices[:start]
            chosen = next((each for each in order if _is_usable(compiled, each)), chosen)
        choice = launching.Choice(tuner, spell(chosen), rivals)
    tuner.best_config, token = chosen, launching.choice.set(choice)
    try:
        return frontend.run_with(tuner, chosen, args, kwargs)
    finally:
        launching.choice.reset(token)


def _is_usable(compiled: Any, configuration: Any) -> bool:
    try:
        kernel = compiled(configuration)
        if kernel is None or all(each.judges_fit for each in observers.active()):
            return kernel is None or not kernel.misfit
        source = kernel.source
        pointers = [each for each in source.signature.values() if str(each)[0] == "*"]
        sizes = [v for v in source.constants.values() if type(v) is int and v > 1]
        key = source.kernel.fn, source.gpu, repr((pointers, sizes, kernel.options))
        return _fits[key] if key in _fits else _fits.setdefault(key, not kernel.misfit)
    except frontend.UNUSABLE:
        return False
