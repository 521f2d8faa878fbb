"""Where a plot's parts go in the page's SVG. The browser sets the text, so any script will do."""

import math
from dataclasses import dataclass

from graphrobust.reports.chart import DASHED, DOTTED, Plot, Point

DASHES = {DASHED: "6 3", DOTTED: "1.5 3"}


def _polygon(corners: int, turn: float, radius: float = 4.4, inner: float | None = None) -> str:
    """`turn` is in degrees from pointing up. With `inner` it is a star."""
    radii = [radius, inner] * corners if inner else [radius] * corners
    angles = [math.radians(turn + 360 * k / len(radii)) for k in range(len(radii))]
    pairs = zip(radii, angles, strict=True)
    return "M" + "L".join(f"{r * math.sin(a):z.1f} {-r * math.cos(a):z.1f}" for r, a in pairs) + "Z"


# matplotlib's markers, as paths around the origin.
MARKERS = {
    "o": "M-3.4 0a3.4 3.4 0 1 0 6.8 0a3.4 3.4 0 1 0-6.8 0Z",
    "s": _polygon(4, 45),
    "^": _polygon(3, 0),
    "D": _polygon(4, 0),
    "v": _polygon(3, 180),
    "P": _polygon(4, 0, 5, 1.8),
    "*": _polygon(5, 0, 5, 2),
    "X": _polygon(4, 45, 5, 1.8),
    "<": _polygon(3, 270),
    ">": _polygon(3, 90),
    "p": _polygon(5, 0, 4),
    "h": _polygon(6, 0, 4),
    "_": "M-4 0H4",
}


@dataclass(frozen=True)
class Frame:
    """From a plot's values to pixels."""

    plot: Plot
    width = 340
    height = 250
    left = 48
    right = 326
    top = 12
    bottom = 198

    def x(self, value: float) -> float:
        low, high, _ = self.plot.x_axis
        return round(self.left + (value - low) / (high - low) * (self.right - self.left), 1)

    def y(self, value: float) -> float:
        low, high, _ = self.plot.y_axis
        return round(self.bottom - (value - low) / (high - low) * (self.bottom - self.top), 1)

    def line(self, stretch: list[Point]) -> str:
        return " ".join(f"{self.x(point.x)},{self.y(point.y or 0)}" for point in stretch)

    def band(self, stretch: list[Point]) -> str:
        """The corners of the spread around a line, or nothing."""
        if not any(point.spread for point in stretch):
            return ""
        lower = [point._replace(y=point.band[0]) for point in stretch]
        upper = [point._replace(y=point.band[1]) for point in reversed(stretch)]
        return self.line([*lower, *upper])
