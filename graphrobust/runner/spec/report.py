"""A spec's `report` section: what the tables and figures show. No result depends on it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import PydanticCustomError

from graphrobust.runner.spec.keys import Metric, Part, one_or_more, with_keys, word
from graphrobust.support.options import LAYOUT
from graphrobust.support.params import Name

FORMATS = ("html", "markdown", "latex", "csv", "junit", "pdf", "paper")
TABLE_KINDS = (
    "scores",
    "shift",
    "adaptive",
    "sweep",
    "fewest-flips",
    "certificates",
    "cost",
    "attack-cost",
    "homophily",
    "own-homophily",
    "filters",
    "settings",
)
FIGURE_KINDS = (
    "scores",
    "adaptive",
    "sweep",
    "certificates",
    "noticeability",
    "filters",
    "labels",
    "turned",
)

_SPREADS = {"std": "sd", "stdev": "sd", "interval": "ci", "ci95": "ci"}


def _spread(text: str) -> str:
    return _SPREADS.get(text.lower(), text.lower())


Spread: Any = word(Literal["ci", "sd", "none"], _spread)
Formats: Any = one_or_more(word(Literal[FORMATS]))
TableKind: Any = word(Literal[TABLE_KINDS])
FigureKind: Any = word(Literal[FIGURE_KINDS])
FileName = Annotated[str, Field(max_length=80, pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
Words = Annotated[str, Field(min_length=1, max_length=2000)]


class Wording(Part):
    """Plain text, or with `latex` what LaTeX is given as it stands."""

    bare = "text"

    text: Words | None = None
    """Beside `latex`, it is what the other formats show."""
    latex: Words | None = None

    @model_validator(mode="after")
    def _says_something(self) -> "Wording":
        if not (self.text or self.latex):
            raise PydanticCustomError("wrong", "Input should have 'text' or 'latex'")
        return self


def _as_text(value: Any) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return str(value) if is_number else value


Worded: Any = Annotated[Wording, BeforeValidator(_as_text, json_schema_input_type=Wording | str)]


_LayoutKeys: Any = with_keys(*LAYOUT, metric=Metric, spread=Spread)


class LayoutSpec(_LayoutKeys):
    """What the section says for all, and a table or a figure for itself."""


class Artefact(LayoutSpec):
    """A table or a figure that the spec asks for."""

    bare = "name"

    name: FileName
    """Of its files, and of its label."""
    sweep: Name | None = None
    """The name of the swept model or attack, or the swept parameter."""
    caption: Worded | None = None
    """It takes the title's place. The threat model, n and the tuning still follow it."""


class TableSpec(Artefact):
    """One table."""

    kind: TableKind | None = None
    """What it shows."""


class FigureSpec(Artefact):
    """One figure."""

    kind: FigureKind | None = None
    """What it shows."""


class ReportSpec(LayoutSpec):
    """What the tables and figures show. Changing it recomputes nothing."""

    names: dict[str, Worded] = {}
    """Display names for models, attacks, datasets and swept parameters."""
    tables: one_or_more(TableSpec, TableSpec | str) = []  # type: ignore[valid-type]
    """The tables to make."""
    figures: one_or_more(FigureSpec, FigureSpec | str) = []  # type: ignore[valid-type]
    """The figures to make."""
    formats: Formats = ["latex", "paper"]
    """What `run` writes beside the page and the CSV."""
