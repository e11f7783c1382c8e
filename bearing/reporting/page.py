"""Render Matplotlib figures as PNG bytes, and write the self-contained HTML pages that embed them."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from bearing.utils.filesystem import write_text
from bearing.utils.ownership import require_page_path

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""The Okabe–Ito palette, which is distinguishable with colour-vision deficiency."""
LINE_STYLES = ("-", "--", ":")

_STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=LINE_STYLES) * cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "font.size": 11,
    "axes.titlesize": 11,
    "image.cmap": "viridis",
    "image.interpolation": "nearest",
    "legend.frameon": False,
    "text.parse_math": False,  # A class may be called "$5".
}


def render_as_png[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    """Decorate a function that returns a figure, so that it draws in the package's style and returns PNG bytes."""

    @wraps(draw)
    def render_png(*arguments: Arguments.args, **options: Arguments.kwargs) -> bytes:
        png = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|constrained_layout")
            draw(*arguments, **options).savefig(png, format="png", dpi=110)
        return png.getvalue()

    return render_png


def truncate_text(text: str, width: int = 22) -> str:
    """Shorten `text` to at most `width` characters, with an ellipsis in the middle."""
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-width // 2 :]}"


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render a Jinja template with `values`. Only an earlier page from the same template is replaced."""
    kind = Path(template).stem
    require_page_path(path, kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bearing.reporting"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["embedded"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
    write_text(path, environment.get_template(template).render(**values, page_kind=kind))


@render_as_png
def plot_image_gallery(images: Mapping[str, np.ndarray], levels: Sequence[int], columns: int = 4) -> Figure:
    """Plot one titled panel for each image.

    Parameters
    ----------
    images : mapping
        Arrays of shape (channels, height, width), by title.
    levels : sequence of int
        The maximum pixel value of each channel.
    columns : int, default 4
        The maximum number of panels in a row.
    """
    column_count = min(columns, len(images))
    row_count = math.ceil(len(images) / column_count)
    figure = Figure(figsize=(1.75 * column_count, 1.9 * row_count))
    for index, (title, image) in enumerate(images.items()):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        draw_image(axes, image, levels)
        axes.set_title(truncate_text(title, 18))
    return figure


def draw_image(axes: Axes, image: np.ndarray, levels: Sequence[int]) -> None:
    """Draw a (channels, height, width) image as lines, as RGB, or as tiled channels, according to its shape."""
    channel_count, height, _ = image.shape
    pixels = image / np.reshape(levels, (-1, 1, 1))
    if height == 1 and channel_count <= 8:
        axes.plot(pixels[:, 0].T - 0.7 * np.arange(channel_count), color="C0", linewidth=0.6)
    elif channel_count == 3:  # These colours are the network's input, not a colour map.
        axes.imshow(pixels.transpose(1, 2, 0), aspect="auto")
    else:
        axes.imshow(tile_channels(pixels), vmin=0, vmax=1, aspect="auto", interpolation="antialiased")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def tile_channels(channels: np.ndarray) -> np.ndarray:
    """Arrange the channels in a grid that is as nearly square as possible."""
    channel_count, height, width = channels.shape
    column_count = min(channel_count, max(1, round(math.sqrt(channel_count * height / width))))
    row_count = math.ceil(channel_count / column_count)
    gap = max(1, width // 20) if channel_count > 1 and height > 1 else 0
    padding = (0, row_count * column_count - channel_count), (0, gap), (0, gap)
    tiles = np.pad(channels, padding, constant_values=np.nan)
    return np.block([list(row) for row in np.split(tiles, row_count)])
