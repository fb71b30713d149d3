"""Plotting results as a PNG, in colours that show on light and dark pages."""

import io
import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from workbench.calls.numbers import same_values, spell_number
from workbench.schema.dtypes import Array

_MOST_PANELS, _MOST_POINTS, _MOST_MARKED = 24, 1200, 32
# A block of an image is then at least two pixels on each side.
_MOST_ROWS, _MOST_COLUMNS = 64, 128
_NOT_FINITE = "#ff2fd0"
_INK = "#858585"
_LOOKS: tuple[dict[str, Any], ...] = (
    {"color": "#388bfd", "linewidth": 1.8},
    {"color": "#e08a1e", "linewidth": 1.2, "linestyle": "--"},
)


def plot(
    runs: Mapping[str, Mapping[str, Array]],
    first: tuple[str, Array] | None,
    width: int,
    leading: tuple[int, ...] = (),
) -> tuple[bytes, list[str]]:
    """A panel for each array of the first run, with that of the second laid over it.

    `first` is the first input, which is the horizontal axis where it can be. An array of more than
    two dimensions is shown at the `leading` indices. Return the picture, and the titles of any
    panels that there was no room for.
    """
    (name, now), *earlier = runs.items()
    panels: list[tuple[str, dict[str, Array]]] = []
    for title, array in now.items():
        before = {other: results[title] for other, results in earlier if title in results}
        changed = {other: a for other, a in before.items() if not same_values(a, array)}
        heading = _title(title, array) + (", unchanged" if len(changed) < len(before) else "")
        reshaped = {other: a for other, a in changed.items() if a.shape != array.shape}
        heading += "".join(f", was {old.shape}" for old in reshaped.values())
        at = clipped(leading, array.shape) if array.size else ()
        where, part = f", at {[*at]}" if at else "", array[at]
        overlaid = {k: a[at] if k not in reshaped else a for k, a in changed.items()}
        panels.append((heading + where, {name: part} | ({} if _is_image(part) else overlaid)))
        for other, old in changed.items() if _is_image(part) and not reshaped else ():
            new, was = _real(array), _real(old)
            with np.errstate(all="ignore"):
                moved = np.where((new == was) | ((new != new) & (was != was)), 0, new - was)
            moved = moved.reshape(array.shape)
            elsewhere = np.count_nonzero(moved) - np.count_nonzero(moved[at])
            where += f"; {elsewhere} differ elsewhere" if elsewhere else ""
            panels.append((f"{title}, less that of {other}{where}", {name: moved[at]}))
    panels, left_out = panels[:_MOST_PANELS], [title for title, _ in panels[_MOST_PANELS:]]
    columns = min(2, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(width / 96, 0.3 + rows * (2.7 if rows == 1 else 2.15)), dpi=192)
    height = figure.get_figheight()
    # A layout engine would take longer than all the rest.
    figure.subplots_adjust(0.1, 0.45 / height, 0.94, 1 - 0.7 / height, 0.36, 0.8)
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
    return png.getvalue(), left_out


def clipped(leading: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the nearest indices for all but the last two axes of that shape."""
    return tuple(min(index, size - 1) for index, size in zip(leading, shape[:-2], strict=False))


def _is_image(array: Array) -> bool:
    return array.ndim > 1 and min(array.shape[-1], math.prod(array.shape[:-1])) > 1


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
    if (odd := np.flatnonzero(~np.isfinite(_real(next(iter(arrays.values())))))).size:
        odd = odd[np.unique(odd * 300 // next(iter(arrays.values())).size, return_index=True)[1]]
        xs = _real(against[1].flat[odd]) if against else odd
        axes.vlines(xs, 0, 1, _NOT_FINITE, transform=axes.get_xaxis_transform(), linewidth=0.8)
    axes.yaxis.set_major_formatter(_tick)
    across = against[0] if against else "flat index"
    axes.set_xlabel(across, color=_INK, fontsize=8, labelpad=2, parse_math=False)
    axes.grid(color=_INK, alpha=0.22, linewidth=0.6)
    return handles


def _tick(value: float, _: object) -> str:
    """In full, since a factor for the whole axis would be printed over the title."""
    return f"{value:.6g}".replace("e-0", "e-")


def shrunk(grid: Array) -> Array:
    """Each block as its value that is farthest from the usual, or NaN if any is not finite."""
    low = high = grid
    for axis, most in enumerate((_MOST_ROWS, _MOST_COLUMNS)):
        starts = np.unique(np.arange(most) * grid.shape[axis] // most)
        low, high = np.minimum.reduceat(low, starts, axis), np.maximum.reduceat(high, starts, axis)
    sample = grid.ravel()[:: 1 + grid.size // 9973]
    usual = np.median(finite) if (finite := sample[np.isfinite(sample)]).size else 0
    with np.errstate(all="ignore"):
        farthest = np.where(high - usual >= usual - low, high, low)
    return np.where(np.isfinite(low) & np.isfinite(high), farthest, np.nan)


def _image(axes: Any, array: Array) -> None:
    grid = _real(array).reshape(-1, array.shape[-1])
    is_finite, extent = np.isfinite(grid), (-0.5, grid.shape[1] - 0.5, len(grid) - 0.5, -0.5)
    ends = grid.min(initial=np.inf, where=is_finite), grid.max(initial=-np.inf, where=is_finite)
    limits = dict(zip(("vmin", "vmax"), ends, strict=True)) if ends[0] <= ends[1] else {}
    colours = colormaps["viridis"].with_extremes(bad=_NOT_FINITE)
    drawn = axes.imshow(
        shrunk(grid), colours, aspect="auto", extent=extent, interpolation="none", **limits
    )
    axes.locator_params(integer=True)
    bar = axes.figure.colorbar(drawn, pad=0.02, format=FuncFormatter(_tick))
    bar.outline.set_visible(False)
    bar.ax.tick_params(colors=_INK, labelsize=7, length=0)


def _numbers(axes: Any, arrays: dict[str, Array]) -> None:
    axes.set_axis_off()
    for row, ((name, array), look) in enumerate(zip(arrays.items(), _LOOKS, strict=False)):
        words = f"{spell_number(array) if array.size == 1 else array.shape}  ({name})"
        axes.text(0, 0.75 - 0.2 * row, words, color=look["color"], transform=axes.transAxes)


def _dress(axes: Any, title: str) -> None:
    words = textwrap.fill(
        title, 44 if axes.get_gridspec().ncols > 1 else 90, break_long_words=False
    )
    axes.set_title(words, loc="left", color=_INK, fontsize=8.5, parse_math=False, y=1.02)
    axes.set_facecolor("none")
    axes.locator_params(nbins=5)
    axes.tick_params(colors=_INK, labelsize=8, length=0)
    axes.spines[:].set_visible(False)


def _title(name: str, array: Array) -> str:
    with np.errstate(all="ignore"):
        odd = array.size - np.count_nonzero(np.isfinite(array))
    remarks = (["magnitude"] if "complex" in array.dtype.name else []) + (
        [f"{odd} not finite"] if odd else []
    )
    return ", ".join([name, f"{array.dtype} {array.shape}", *remarks])


def _real(array: Array) -> Array:
    flat = np.abs(array).ravel() if "complex" in array.dtype.name else array.ravel()
    return flat if flat.dtype in (np.float32, np.float64) else flat.astype(np.float64)


def _ascends(array: Array) -> bool:
    flat = _real(array)
    return flat.size > 1 and bool(flat[0] < flat[-1] and np.all(flat[:-1] <= flat[1:]))


def _thinned(values: Array) -> tuple[Array, Array]:
    """Positions and values. Of many, it keeps each stretch's extremes, so that a spike shows."""
    if values.size <= _MOST_POINTS:
        return np.arange(values.size), values
    starts = np.arange(_MOST_POINTS // 2) * values.size // (_MOST_POINTS // 2)
    finite = np.where(np.isfinite(values), values, np.nan)
    extremes = [np.fmin.reduceat(finite, starts), np.fmax.reduceat(finite, starts)]
    return starts.repeat(2), np.stack(extremes, 1).ravel()
