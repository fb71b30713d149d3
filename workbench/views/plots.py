"""Plotting results as a PNG, in colours that show on light and dark pages."""

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from workbench.schema.dtypes import Array

WIDTH = 660
_MOST_PANELS, _MOST_POINTS, _MOST_MARKED = 6, 1200, 32
_INK = "#858585"
_LOOKS: tuple[dict[str, Any], ...] = (
    {"color": "#388bfd", "linewidth": 1.8},
    {"color": "#e08a1e", "linewidth": 1.2, "linestyle": "--"},
)


def plot(runs: Mapping[str, Mapping[str, Array]], first: tuple[str, Array] | None) -> bytes:
    """A panel for each array of the first run, with that of the second laid over it.

    `first` is the first input, which is the horizontal axis where it can be.
    """
    titles = [*next(iter(runs.values()))][:_MOST_PANELS]
    columns = min(2, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(WIDTH / 96, 0.3 + rows * (2.6 if rows == 1 else 2.0)), dpi=192)
    height = figure.get_figheight()
    # A layout engine would take longer than all the rest.
    figure.subplots_adjust(0.08, 0.45 / height, 0.985, 1 - 0.55 / height, 0.22, 0.6)
    across = first if first and _ascends(first[1]) else None
    handles = {}
    for index, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, columns, index)
        array = next(iter(runs.values()))[title]
        against = across if across and across[1].shape == array.shape else None
        for (name, results), look in zip(runs.items(), _LOOKS, strict=False):
            if title in results and (not against or results[title].shape == array.shape):
                at, values = _thinned(_real(results[title]))
                xs = _real(against[1].flat[at]) if against else at
                marker = "o" if len(at) <= _MOST_MARKED else ""
                (handles[name],) = axes.plot(xs, values, marker=marker, markersize=3, **look)
        _dress(axes, _title(title, array), against[0] if against else "flat index")
    figure.legend(
        handles.values(),
        handles,
        loc="upper right",
        ncols=2,
        frameon=False,
        labelcolor=_INK,
        fontsize=8.5,
    )
    png = io.BytesIO()
    figure.patch.set_alpha(0)
    FigureCanvasAgg(figure).print_png(png, pil_kwargs={"compress_level": 1})  # type: ignore[no-untyped-call]
    return png.getvalue()


def _dress(axes: Any, title: str, across: str) -> None:
    axes.set_title(title, loc="left", color=_INK, fontsize=9, parse_math=False, y=1.02)
    axes.set_xlabel(across, color=_INK, fontsize=8, labelpad=2, parse_math=False)
    axes.set_facecolor("none")
    axes.locator_params(nbins=5)
    axes.tick_params(colors=_INK, labelsize=8, length=0)
    axes.grid(color=_INK, alpha=0.22, linewidth=0.6)
    axes.spines[:].set_visible(False)


def _title(name: str, array: Array) -> str:
    with np.errstate(all="ignore"):
        odd = array.size - np.count_nonzero(np.isfinite(array))
    remarks = ["magnitude"] * ("complex" in array.dtype.name) + [f"{odd} not finite"] * bool(odd)
    return ", ".join([name, f"{array.dtype} {array.shape}", *remarks])


def _real(array: Array) -> Array:
    flat = np.abs(array).ravel() if "complex" in array.dtype.name else array.ravel()
    return flat if flat.dtype in (np.float32, np.float64) else flat.astype(np.float32)


def _ascends(array: Array) -> bool:
    flat = _real(array)
    return flat.size > 1 and bool(flat[0] < flat[-1] and np.all(flat[:-1] <= flat[1:]))


def _thinned(values: Array) -> tuple[Array, Array]:
    """Positions and values. Of many, it keeps each stretch's extremes, so that a spike shows."""
    if values.size <= _MOST_POINTS:
        return np.arange(values.size), values
    starts = np.arange(_MOST_POINTS // 2) * values.size // (_MOST_POINTS // 2)
    extremes = [np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]
    return starts.repeat(2), np.stack(extremes, 1).ravel()
