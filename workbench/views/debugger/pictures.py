"""Arrays as small pictures, in colours that show on light and dark pages."""

import base64
import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps, image

from workbench.calls.numbers import widen
from workbench.cards.markup import Markup, element, join
from workbench.interpreter.steps import Access
from workbench.schema.dtypes import Array

Colour = tuple[int, int, int, int]
NOT_FINITE, MASKED, UNTOUCHED = (255, 47, 208, 255), (128, 128, 128, 110), (128, 128, 128, 45)
TOUCHED, OUTSIDE, CONTESTED = (56, 139, 253, 255), (229, 72, 77, 255), (240, 160, 20, 255)
_MOST_PIXELS = 128


def as_grid(array: Array, fill: Any = 0) -> Array:
    """Return it in two dimensions. A long vector is wrapped into rows, and filled up."""
    if array.ndim > 1 or array.size <= 64:
        return array.reshape(-1, array.shape[-1] if array.ndim else 1)
    width = 2 ** max(5, math.ceil(math.log2(array.size) / 2))
    return np.append(array, np.full(-array.size % width, fill, array.dtype)).reshape(-1, width)


def step_for(size: int, most: int) -> int:
    """Return a power of two, so that blocks of that length keep to a kernel's tiles."""
    return 1 << max(0, math.ceil(math.log2(size / most)))


def _thinned(grid: Array, function: np.ufunc) -> Array:
    for axis, size in enumerate(grid.shape):
        grid = function.reduceat(grid, np.arange(0, size, step_for(size, _MOST_PIXELS)), axis)
    return grid


def real(array: Array) -> Array:
    return np.abs(array) if array.dtype.kind == "c" else widen(array)


def range_of(*arrays: Array) -> tuple[float, float]:
    finite = np.concatenate([(wide := real(each))[np.isfinite(wide)] for each in arrays])
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def coloured(
    array: Array, ends: tuple[float, float], mask: Array | None = None, scheme: str = "viridis"
) -> Array:
    """Return a pixel for each block. It shows the largest value, or that one is not finite."""
    grid = _thinned(
        as_grid(np.where(np.isfinite(real(array)), real(array), np.nan), -np.inf), np.maximum
    )
    with np.errstate(all="ignore"):
        shares = np.nan_to_num((grid - ends[0]) / (ends[1] - ends[0] or 1))
    pixels: Array = colormaps[scheme](shares.clip(0, 1), bytes=True)
    pixels[np.isnan(grid)] = NOT_FINITE
    if mask is not None:
        pixels[~_thinned(as_grid(mask), np.logical_or)] = MASKED
    pixels[np.isneginf(grid)] = 0
    return pixels


def errors(gaps: Array, wrong: Array) -> Array:
    """Elements within the tolerance are left grey."""
    most = range_of(gaps[wrong])[1]
    pixels = coloured(np.where(wrong, gaps, 0), (-most / 2, most), wrong, "autumn_r")
    pixels[(pixels == MASKED).all(-1)] = UNTOUCHED
    return pixels


def touched(access: Access, contested: int | None = None) -> tuple[Array, str]:
    """Return the rows of the tensor's memory around an access, and words for which those are."""
    pairs = [
        (stride, size)
        for stride, size in zip(access.strides, access.shape, strict=True)
        if size > 1
    ]
    span = 1 + sum(stride * (size - 1) for stride, size in pairs) if all(access.shape) else 0
    width = min(
        (stride for stride, _ in pairs if 1 < stride <= 2**14), default=min(64, max(span, 8))
    )
    rows = -(-span // width)
    # Lanes that are far outside are drawn at the edge, and the words give their offset.
    at = access.values.clip(-4 * width, (rows + 4) * width - 1)
    first, last = min(0, at.min(initial=0) // width), max(rows - 1, at.max(initial=0) // width)
    if last - first > 64 and at.size:
        first, last = max(first, at.min() // width - 8), min(last, at.max() // width + 8)
    down, across = step_for(last - first + 1, _MOST_PIXELS), step_for(width, _MOST_PIXELS)
    places = np.arange(first, last + 1, down)[:, None] * width + np.arange(0, width, across)
    pixels = np.zeros((*places.shape, 4), np.uint8)
    pixels[(places >= 0) & (places < span)] = UNTOUCHED
    layers = (
        (at[~access.outside], TOUCHED),
        (at[access.outside], OUTSIDE),
        (at[at == contested], CONTESTED),
    )
    for offsets, colour in layers:
        pixels[(offsets // width - first) // down, offsets % width // across] = colour
    return pixels, f"rows {first} to {last} of {rows}, with {width} elements in a row"


def drawn(pixels: Array, label: str, style: str) -> Markup:
    image.imsave(png := io.BytesIO(), pixels, format="png")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return element(
        "img",
        src=source,
        alt=label,
        style=f"display:block;margin:0;image-rendering:pixelated;{style}",
    )


def thumbnail(pixels: Array, label: str, width: int = 128, height: int = 64) -> Markup:
    rows, columns = pixels.shape[:2]
    side = min(12, width / columns, height / rows)
    return drawn(
        pixels,
        label,
        f"width:{max(24, columns * side):.0f}px;height:{max(10, rows * side):.0f}px;max-width:100%",
    )


def outlines(tiles: Array, chosen: tuple[int, int]) -> Markup:
    """Return an overlay with the edges between programs' tiles, and with the chosen element."""
    down, across = (step_for(size, _MOST_PIXELS) for size in tiles.shape)
    coarse, (rows, columns) = np.pad(tiles[::down, ::across], 1), tiles.shape
    own = tiles[chosen]

    def edges(grid: Array) -> str:
        flat = (
            f"M{j * across} {min(i * down, rows)}h{across}"
            for i, j in np.argwhere(grid[1:, 1:-1] != grid[:-1, 1:-1])
        )
        upright = (
            f"M{min(j * across, columns)} {i * down}v{down}"
            for i, j in np.argwhere(grid[1:-1, 1:] != grid[1:-1, :-1])
        )
        return "".join([*flat, *upright])

    def path(points: str, colour: str, width: float) -> Markup:
        return element(
            "path",
            d=points,
            stroke=colour,
            stroke_width=width,
            fill="none",
            vector_effect="non-scaling-stroke",
            stroke_linecap="square",
        )

    tile, spot = edges(coarse == own) if own else "", f"M{chosen[1]} {chosen[0]}h1v1h-1z"
    return element(
        "svg",
        path(edges(coarse), "rgba(0,0,0,0.55)", 1),
        *(
            path(each, colour, width)
            for each in (tile, spot)
            for colour, width in (("#000", 3.5), ("#fff", 1.5))
        ),
        viewBox=f"0 0 {columns} {rows}",
        preserveAspectRatio="none",
        style="position:absolute;inset:0;width:100%;height:100%;margin:0;overflow:visible",
    )


def key(colours: Mapping[str, Colour]) -> Markup:
    spans = (
        element(
            "span",
            element("span", "■ ", style=f"color:rgba({r},{g},{b},{max(a / 255, 0.3):.2f})"),
            f"{words}\u2003",
        )
        for words, (r, g, b, a) in colours.items()
    )
    return element("div", join(*spans), style="font-size:12px")
