"""The text of a cell or of a column's name, and how a message shows it."""

import re

# Text that a spreadsheet would run, or that reading would change. Export puts an apostrophe first.
NEEDS_GUARD = r"(?s)[-=+@#%'\s].*|.*\s"

_SHOWN_CHARACTERS = 40


def plain(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def unguarded(cell: str) -> str:
    is_guarded = cell.startswith("'") and re.fullmatch(NEEDS_GUARD, cell[1:])
    return cell[1:] if is_guarded else cell.strip()


def text_of(cell: str) -> str:
    """SQL for a cell's text: trimmed or unguarded, and NULL if empty."""
    guard = NEEDS_GUARD.replace("'", "''")
    is_guarded = f"starts_with({cell}, '''') AND regexp_full_match({cell}[2:], '{guard}')"
    return f"CASE WHEN {is_guarded} THEN {cell}[2:] ELSE nullif(trim({cell}), '') END"


def shown(text: object) -> str:
    """In quotes, on one line, and cut short if it is long."""
    line = re.sub(r"[\0-\x1f\x7f-\x9f]+", " ", str(text))
    if len(line) > _SHOWN_CHARACTERS:
        line = line[: _SHOWN_CHARACTERS - 1] + "…"
    return f"'{line}'"
