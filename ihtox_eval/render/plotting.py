"""The look that all our plots share."""

import io
import warnings
from typing import Any

from matplotlib.figure import Figure

from ihtox_eval.io.files import PNG_SOFTWARE

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#6b7280"
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eef0f3",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "svg.hashsalt": "ihtox",  # the same runs give the same page
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "sans-serif"],
    "text.parse_math": False,  # a "$" in a model's name is no formula
    "text.usetex": False,
}


def colour_at(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def png(figure: Figure, dpi: int = 100) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # in a model's name
        figure.savefig(picture, format="png", dpi=dpi, metadata={"Software": PNG_SOFTWARE})
    return picture.getvalue()
