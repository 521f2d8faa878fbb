"""A figure as a PDF, PNG or SVG file, with fonts for names in any script."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from graphrobust.reports.chart import GREY, Look
from graphrobust.reports.spectra import BAND_CENTRES, ENERGY_AXES, FILTER_AXES, scaled_response
from graphrobust.support.errors import InputError
from graphrobust.support.files import require_writable, write_atomically
from graphrobust.support.overwriting import reserve

# MERGED: Drawing on matplotlib axes, shared by the report, `inspect` and `audit`.
_STYLE: Any = {
    "text.parse_math": False,  # users' names stay text
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "pdf.fonttype": 42,
    "svg.hashsalt": "graphrobust",
}
FLOOR: dict[str, Any] = {"color": GREY, "linestyle": "--"}
UNDATED: dict[str, Any] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}
_SUFFIXES = (".png", ".pdf", ".svg")


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)


def style(number: int) -> dict[str, Any]:
    look = Look.numbered(number)
    return {"color": look.colour, "linestyle": look.line, "marker": look.marker, "markersize": 4}


@contextmanager
def drawing(figures: list[Figure], panels: int = 1) -> Iterator[list[Any]]:
    """Axes side by side. The finished figure joins `figures`."""
    with styled():
        figure = Figure(figsize=(4.8 * panels, 3.9), layout="constrained")
        axes = list(figure.subplots(1, panels, squeeze=False)[0])
        yield axes
        for each in axes:
            marks = [mark for mark in (*each.lines, *each.patches) if mark.get_gid()]
            labels = [mark.get_label() for mark in marks]
            columns = 3 if max(map(len, labels), default=0) < 13 else 2
            each.legend(
                marks, labels, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=columns
            )
            for mark in marks:
                mark.set_gid(None)
        figures.append(figure)


def line(axes: Any, name: str, x: Any, y: Any, **look: Any) -> None:
    """A line with an entry in the legend, whatever its name starts with."""
    axes.plot(x, y, label=name, gid="named", **look)


def draw_filters(
    axes: Any, filters: Sequence[tuple[str, int, list[dict[str, Any]]]], title: str
) -> None:
    """Each is a name, the number of its style and its terms. Namesakes share a legend's entry."""
    eigenvalues = np.linspace(0, 2, 201)
    seen = set()
    for name, number, terms in filters:
        values = scaled_response(terms, eigenvalues)
        look = style(number) | {"marker": None}
        if name in seen:
            axes.plot(eigenvalues, values, **look, alpha=0.3)
        else:
            line(axes, name, eigenvalues, values, **look)
        seen.add(name)
    axes.set(title=title, xlabel=FILTER_AXES[0], ylabel=FILTER_AXES[1], xlim=(0, 2))


def draw_energies(axes: Any, energies: Mapping[str, Sequence[float]], title: str) -> None:
    for number, (name, bands) in enumerate(energies.items()):
        line(axes, name, BAND_CENTRES, 100 * np.array(bands), **style(number))
    axes.set(title=title, xlabel=ENERGY_AXES[0], xlim=(0, 2))
    axes.set(ylabel=ENERGY_AXES[1], ylim=0)


def encoded(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    with styled():
        legible(figure).savefig(buffer, format=kind, dpi=160, metadata=UNDATED.get(kind))
    return buffer.getvalue()


def reserve_plot(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot draw into {path}. End its name in {', '.join(_SUFFIXES)}.")
    require_writable(path.parent)
    reserve(path)


def save(figure: Figure, path: Path) -> None:
    write_atomically(path, encoded(figure, path.suffix.lower()[1:]))


# MERGED: Fonts for names in any script. matplotlib's own covers Latin, Greek, Cyrillic and a few more.
_OWN = "DejaVu Sans"


def legible(figure: Figure) -> Figure:
    """Each character gets an installed font that has it. If none has, its number is drawn."""
    for text in figure.findobj(Text):
        words = text.get_text()
        families = {each: _family(each) for each in words if not each.isascii()}
        if others := sorted(set(filter(None, families.values())) - {_OWN}):
            text.set_fontfamily([_OWN, *others])
        if lacking := {
            ord(each): f"[U+{ord(each):04X}]" for each in families if not families[each]
        }:
            text.set_text(words.translate(lacking))
    return figure


def is_covered(text: str) -> bool:
    """Whether matplotlib's own font has it all, which it must beside maths."""
    return all(each.isascii() or _family(each) == _OWN for each in text)


@cache
def _family(character: str) -> str | None:
    if font_manager.get_font(font_manager.findfont(_OWN)).get_char_index(ord(character)):
        return _OWN
    for path, font in _installed():
        if font.get_char_index(ord(character)):
            font_manager.fontManager.addfont(path)  # its list may be older than the font
            return font_manager.ttfFontProperty(font).name
    return None


def _installed() -> Iterator[tuple[str, FT2Font]]:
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
