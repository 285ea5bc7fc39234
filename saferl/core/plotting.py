"""The look that all figures share. They are made without pyplot, so they need no display and hold no global state."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From Okabe and Ito's palette, which stays distinct under colour blindness.
SAFE = "#009E73"
UNSAFE = "#D55E00"
UNDECIDED = "#E69F00"
NEUTRAL = "#0072B2"
SERIES = (NEUTRAL, UNDECIDED, SAFE, "#CC79A7", "#56B4E9", UNSAFE)


def new_figure(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (6.0, 4.0), share_x: bool = False
) -> tuple["Figure", list["Axes"]]:
    """A figure and its axes in reading order. `size` is that of one panel, in inches."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(size[0] * columns, size[1] * rows), dpi=110, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=share_x).ravel())
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plain(text: str) -> str:
    """Users' text as a label. Unescaped, matplotlib would typeset what stands between two dollar signs."""
    return text.replace("$", r"\$")
