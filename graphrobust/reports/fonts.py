"""Fonts for names in any script. matplotlib's own covers Latin, Greek, Cyrillic and a few more."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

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
