"""A chart as a PNG, PDF or SVG file. matplotlib only encodes the drawing, and finds the fonts."""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.mathtext import MathTextParser
from matplotlib.patches import Polygon
from matplotlib.transforms import Affine2D

from graphrobust.reports.chart import Chart
from graphrobust.reports.drawing import FONT_SIZE, INCH, Drawing, drawn
from graphrobust.reports.rich_text import printable, runs_of
from graphrobust.support.errors import InputError
from graphrobust.support.files import require_writable, write_atomically
from graphrobust.support.overwriting import reserve

_SUFFIXES = (".png", ".pdf", ".svg")
_SETTINGS: Any = {"pdf.fonttype": 42, "lines.scale_dashes": False}
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}
_OWN_FONT = "DejaVu Sans"  # matplotlib's: it covers Latin, Greek, Cyrillic and a few more


def reserve_plot(path: Path) -> None:
    """Refuse, before any work, a path that `save` could not or may not write."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot draw into {path}. End its name in {', '.join(_SUFFIXES)}.")
    require_writable(path.parent)
    reserve(path)


def save(chart: Chart, path: Path) -> None:
    """In the format that the path's suffix names."""
    if (suffix := path.suffix.lower()) == ".svg":
        write_atomically(path, drawn(chart).svg().encode())
    else:
        write_atomically(path, pdf(chart) if suffix == ".pdf" else _png(chart))


def pdf(*charts: Chart) -> bytes:
    """A page for each. It has no date, so the same results give the same file."""
    from matplotlib.backends.backend_pdf import PdfPages

    buffer = io.BytesIO()
    with rc_context(_SETTINGS), PdfPages(buffer, metadata={"CreationDate": None}) as pages:
        for chart in charts:
            pages.savefig(_figure(drawn(chart)))
    return buffer.getvalue()


def _png(chart: Chart) -> bytes:
    with rc_context(_SETTINGS):
        _figure(drawn(chart)).savefig(buffer := io.BytesIO(), format="png", dpi=200)
    return buffer.getvalue()


def _figure(drawing: Drawing) -> Figure:
    figure = Figure(figsize=(drawing.width / INCH, drawing.height / INCH))
    flipped = Affine2D().scale(1 / drawing.width, -1 / drawing.height).translate(0, 1)
    place = flipped + figure.transFigure
    for shape in drawing.shapes:
        polygon = Polygon(
            shape.corners,
            closed=bool(shape.fill),
            fill=bool(shape.fill),
            facecolor=shape.fill,
            edgecolor=shape.colour,
            linewidth=shape.width,
            linestyle=(0, shape.dashes) if shape.dashes else "-",
            joinstyle="round",
            alpha=shape.opacity,
            transform=place,
        )
        figure.add_artist(polygon)
    for label in drawing.labels:
        maths = _maths(label.text)
        text, fonts = _legible(maths or printable(label.text))
        figure.text(
            label.x,
            label.y,
            text,
            parse_math=bool(maths),  # users' names stay text
            fontfamily=fonts,
            fontsize=FONT_SIZE,
            color=label.colour,
            ha=_ALIGNMENTS[label.anchor],
            rotation=label.angle,
            rotation_mode="anchor",
            transform=place,
        )
    return figure


def _maths(text: str) -> str | None:
    """The text for matplotlib, if it has LaTeX maths. Beside that only its own font can stand."""
    runs = runs_of(text)
    if not any(run.maths for run in runs) or any(_font(each) != _OWN_FONT for each in text):
        return None
    mixed = "".join(f"${run.maths}$" if run.maths else run.text.replace("$", r"\$") for run in runs)
    try:
        MathTextParser("path").parse(printable(mixed))
    except ValueError:
        return None
    return printable(mixed)


def _legible(text: str) -> tuple[str, list[str]]:
    """The text with its number for each character that no font has, and the fonts for the rest."""
    shown = "".join(each if _font(each) else f"[U+{ord(each):04X}]" for each in text)
    return shown, list(dict.fromkeys([_OWN_FONT, *filter(None, map(_font, text))]))


@cache
def _font(character: str) -> str | None:
    own = font_manager.get_font(font_manager.findfont(_OWN_FONT))
    if character.isascii() or own.get_char_index(ord(character)):
        return _OWN_FONT
    for path, font in _installed_fonts():
        if font.get_char_index(ord(character)):
            font_manager.fontManager.addfont(path)  # its list may be older than the font
            return font_manager.ttfFontProperty(font).name
    return None


def _installed_fonts() -> Iterator[tuple[str, FT2Font]]:
    """The upright ones that a PDF can hold as outlines."""
    for path in _font_files():
        with suppress(OSError, RuntimeError, NotImplementedError):
            font = FT2Font(path)
            about = font_manager.ttfFontProperty(font)
            is_plain = about.style == "normal" and about.weight == 400
            if is_plain and font.scalable and "emoji" not in about.name.lower():
                yield path, font


@cache
def _font_files() -> list[str]:
    return sorted(font_manager.findSystemFonts())
