"""Text that may hold LaTeX. Only what a spec marks as LaTeX ever does."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from graphrobust.runner.spec.report import Wording

_MATHS = re.compile(r"\$(.+?)\$|\\\((.+?)\\\)", re.DOTALL)
_SCRIPT = re.compile(r"([_^])(\{(?:[^{}]|\{[^{}]*\})*\}|\\[A-Za-z]+(?:\{[^{}]*\})?|.)")
_DOLLAR = "\ue000"  # stands in for \$ while the maths is picked out


class TextRun(NamedTuple):
    """`maths` is the LaTeX between dollars that `text` stands for, if it does."""

    text: str
    maths: str | None = None


class Piece(NamedTuple):
    """LaTeX is given `latex` as it stands, if there is any. The other formats show the runs."""

    runs: tuple[TextRun, ...]
    latex: str | None = None


class Text(str):
    """As a string it is plain text, so code that knows nothing of LaTeX can treat it as one."""

    pieces: tuple[Piece, ...]

    def __new__(cls, *parts: str | Piece) -> "Text":
        pieces = tuple(piece for part in parts for piece in pieces_of(part))
        text = super().__new__(cls, "".join(run.text for each in pieces for run in each.runs))
        text.pieces = pieces
        return text


def pieces_of(part: str | Piece) -> tuple[Piece, ...]:
    if isinstance(part, Piece):
        return (part,)
    return part.pieces if isinstance(part, Text) else (Piece((TextRun(part),)),)


def runs_of(text: str) -> list[TextRun]:
    return [run for piece in pieces_of(text) for run in piece.runs]


def joined(separator: str, parts: Iterable[str]) -> Text:
    """Empty parts are left out."""
    separated = [each for part in parts if part for each in (separator, part)]
    return Text(*separated[1:])


def worded(wording: "Wording") -> Text:
    if wording.text:
        return Text(Piece((TextRun(wording.text),), wording.latex))
    assert wording.latex
    mixed = _plain(wording.latex.replace(r"\$", _DOLLAR), maths="verbatim")
    runs, end = [], 0
    for match in _MATHS.finditer(mixed):
        maths = (match[1] or match[2]).replace(_DOLLAR, r"\$")
        runs += [TextRun(mixed[end : match.start()]), TextRun(_plain(f"${maths}$"), maths)]
        end = match.end()
    runs.append(TextRun(mixed[end:]))
    shown = (run._replace(text=run.text.replace(_DOLLAR, "$")) for run in runs if run.text)
    return Text(Piece(tuple(shown), wording.latex))


def scripts(maths: str) -> list[tuple[str, str]]:
    """Its parts as plain text, each after "_" for a subscript, "^" for a superscript, or ""."""
    parts = ["", *_SCRIPT.split(maths)]
    found = []
    while parts:
        level, part = parts.pop(0), parts.pop(0)
        found.append((level, _plain(f"${part}$") if part else ""))
        if level:
            parts.insert(0, "")
    return [(level, text) for level, text in found if text]


def extent(counts: Iterable[int]) -> str:
    """As in "3 to 5", or a single count."""
    known = sorted(set(counts))
    return " to ".join(f"{count:,}" for count in known[:1] + known[1:][-1:])


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


@lru_cache(maxsize=1024)
def _plain(latex: str, maths: str = "text") -> str:
    from pylatexenc.latex2text import LatexNodes2Text

    return LatexNodes2Text(math_mode=maths).latex_to_text(latex)
