"""Plotting results as a PNG, in colours that show on light and dark pages."""

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from workbench.checks.properties.verdict import same_bits, spell_number
from workbench.schema.dtypes import Array

_MOST_PANELS, _MOST_POINTS, _MOST_MARKED = 6, 1200, 32
_MOST_ROWS, _MOST_PIXELS = 8, 256
_INK = "#858585"
_LOOKS: tuple[dict[str, Any], ...] = (
    {"color": "#388bfd", "linewidth": 1.8},
    {"color": "#e08a1e", "linewidth": 1.2, "linestyle": "--"},
)


def plot(
    runs: Mapping[str, Mapping[str, Array]], first: tuple[str, Array] | None, width: int
) -> bytes:
    """A panel for each array of the first run, with that of the second laid over it.

    `first` is the first input, which is the horizontal axis where it can be.
    """
    (name, now), *earlier = runs.items()
    panels: list[tuple[str, dict[str, Array]]] = []
    for title, array in now.items():
        before = {other: results[title] for other, results in earlier if title in results}
        changed = {other: a for other, a in before.items() if not same_bits(a, array)}
        heading = _title(title, array) + ", unchanged" * (len(changed) < len(before))
        panels.append((heading, {name: array} | ({} if _is_image(array) else changed)))
        for other, old in changed.items() if _is_image(array) else ():
            if old.shape == array.shape:
                moved = (_real(array) - _real(old)).reshape(array.shape)
                panels.append((f"{title}, less that of {other}", {name: moved}))
    del panels[_MOST_PANELS:]
    columns = min(2, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(width / 96, 0.3 + rows * (2.6 if rows == 1 else 2.0)), dpi=192)
    height = figure.get_figheight()
    # A layout engine would take longer than all the rest.
    figure.subplots_adjust(0.08, 0.45 / height, 0.97, 1 - 0.55 / height, 0.22, 0.6)
    across = first if first and _ascends(first[1]) else None
    handles: dict[str, Any] = {}
    for index, (title, arrays) in enumerate(panels, 1):
        axes, array = figure.add_subplot(rows, columns, index), arrays[name]
        against = across if across and across[1].shape == array.shape else None
        _dress(axes, title)
        if _is_image(array):
            _image(axes, array)
        elif array.size == 1:
            _numbers(axes, arrays)
        else:
            handles |= _lines(axes, arrays, against)
    look: dict[str, Any] = {"ncols": 2, "frameon": False, "labelcolor": _INK, "fontsize": 8.5}
    figure.legend(handles.values(), handles, loc="upper right", **look)
    png = io.BytesIO()
    figure.patch.set_alpha(0)
    FigureCanvasAgg(figure).print_png(png, pil_kwargs={"compress_level": 1})  # type: ignore[no-untyped-call]
    return png.getvalue()


def _is_image(array: Array) -> bool:
    return array.ndim > 1 and min(array.shape[-1], math.prod(array.shape[:-1])) > _MOST_ROWS


def _lines(
    axes: Any, arrays: dict[str, Array], against: tuple[str, Array] | None
) -> dict[str, Any]:
    handles = {}
    for (name, array), look in zip(arrays.items(), _LOOKS, strict=False):
        if not against or array.shape == against[1].shape:
            at, values = _thinned(_real(array))
            xs = _real(against[1].flat[at]) if against else at
            marker = "o" if len(at) <= _MOST_MARKED else ""
            (handles[name],) = axes.plot(xs, values, marker=marker, markersize=3, **look)
    across = against[0] if against else "flat index"
    axes.set_xlabel(across, color=_INK, fontsize=8, labelpad=2, parse_math=False)
    axes.grid(color=_INK, alpha=0.22, linewidth=0.6)
    return handles


def _image(axes: Any, array: Array) -> None:
    grid = array.reshape(-1, array.shape[-1])
    sample = grid[:: 1 + len(grid) // _MOST_PIXELS, :: 1 + grid.shape[1] // _MOST_PIXELS]
    extent = 0, grid.shape[1], len(grid), 0
    drawn = axes.imshow(
        _real(sample).reshape(sample.shape), aspect="auto", extent=extent, interpolation="none"
    )
    bar = axes.figure.colorbar(drawn, pad=0.02)
    bar.outline.set_visible(False)
    bar.ax.tick_params(colors=_INK, labelsize=7, length=0)


def _numbers(axes: Any, arrays: dict[str, Array]) -> None:
    axes.set_axis_off()
    for row, ((name, array), look) in enumerate(zip(arrays.items(), _LOOKS, strict=False)):
        words = f"{spell_number(array) if array.size == 1 else array.shape}  ({name})"
        axes.text(0, 0.75 - 0.2 * row, words, color=look["color"], transform=axes.transAxes)


def _dress(axes: Any, title: str) -> None:
    axes.set_title(title, loc="left", color=_INK, fontsize=8.5, parse_math=False, y=1.02)
    axes.set_facecolor("none")
    axes.locator_params(nbins=5)
    axes.tick_params(colors=_INK, labelsize=8, length=0)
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
