"""What all figures share. Users' text is never read as mathematics."""

import io
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

Arguments = ParamSpec("Arguments")
Drawn = TypeVar("Drawn")

MOST_PANELS = 24
DPI = 110
# After Okabe and Ito, so that they stay apart under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#b5a900", "#999999")
_DRAWING = threading.RLock()  # Matplotlib has one set of parameters for all threads.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.edgecolor": "none",
    "axes.prop_cycle": mpl.rcsetup.cycler(color=COLOURS),
}


class Picture(Figure):
    """A notebook shows it without pyplot."""

    def _repr_png_(self) -> bytes:
        return encode(self, "png")


def styled(draw: Callable[Arguments, Drawn]) -> Callable[Arguments, Drawn]:
    @wraps(draw)
    def in_style(*arguments: Arguments.args, **options: Arguments.kwargs) -> Drawn:
        with _DRAWING, mpl.rc_context(_STYLE):
            return draw(*arguments, **options)

    return in_style


@styled
def encode(figure: Figure, format: str) -> bytes:
    """As `png`, or as `webp`, which is lossy and several times smaller."""
    canvas, stream = FigureCanvasAgg(figure), io.BytesIO()
    canvas.draw()
    pixels = Image.frombuffer("RGBA", canvas.get_width_height(physical=True), canvas.buffer_rgba()).convert("RGB")
    pixels.save(stream, format, quality=68, method=0)
    return stream.getvalue()


def panels(count: int, across: int = 4, width: float = 3.3, **options: Any) -> tuple[Figure, list[Axes]]:
    count = min(count, MOST_PANELS)
    across = min(across, count)
    down = -(-count // across)
    figure = Picture(figsize=(max(width * across, 4.4), 2.8 * down + 0.3), dpi=DPI, layout="constrained")
    return figure, [figure.add_subplot(down, across, place + 1, **options) for place in range(count)]


def place_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """In inches from the top left. A layout engine would cost more than all the drawing."""
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))


def heading(axes: Axes, text: str) -> None:
    """A title with a fixed place, which spares measuring everything else on the axes."""
    axes.set_title(text, y=1.0, pad=4)


def compass(axes: Axes, eye: str = "OD", inset: float = 0.035) -> None:
    """S, I, N and T at the edges of a fundus view."""
    left, right = "TN" if eye == "OD" else "NT"
    for letter, place in {
        "S": (0.5, 1 - inset),
        "I": (0.5, inset),
        left: (inset, 0.5),
        right: (1 - inset, 0.5),
    }.items():
        tag(axes, letter, *place)


def tag(axes: Axes, text: str, x: float, y: float) -> None:
    """A short label that can be read on any picture."""
    axes.text(x, y, text, transform=axes.transAxes, ha="center", va="center", size=8, bbox=backing("white"))


def backing(colour: str) -> dict[str, Any]:
    return {"boxstyle": "square,pad=0.15", "facecolor": colour, "linewidth": 0, "alpha": 0.85}
