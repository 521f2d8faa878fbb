"""The text of cells and column names, and the messages that quote them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from graphrobust.support.errors import InputError

# Text that a spreadsheet would run, or that reading would change. Export puts an apostrophe first.
NEEDS_GUARD = r"(?s)[-=+@#%'\s].*|.*\s|.*[\r\n].*"

_TYPED = re.compile(
    r"([^:]*):((?:start_|end_)?id|ignore|(?:int|long|short|byte|float|double|boolean|string|char"
    r"|date|(?:local)?datetime)(?:\[])?)(?:\(.*\))?(?:\{.*})?",
    re.IGNORECASE,
)
_SHOWN_CHARACTERS = 40

_MOST_SHOWN = 30


def plain(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def unguarded(cell: str) -> str:
    is_guarded = cell.startswith("'") and re.fullmatch(NEEDS_GUARD, cell[1:])
    return cell[1:] if is_guarded else cell.strip()


def typed(name: str) -> tuple[str, str]:
    """The name and the type in one of Neo4j's headers, such as `age:int`. Else the type is ''."""
    parts = _TYPED.fullmatch(name)
    return (parts[1], parts[2].lower()) if parts else (name, "")


def shown(text: object) -> str:
    """In quotes, on one line, and cut short if it is long."""
    line = re.sub(r"[\0-\x1f\x7f-\x9f]+", " ", str(text))
    if len(line) > _SHOWN_CHARACTERS:
        line = line[: _SHOWN_CHARACTERS - 1] + "…"
    return f"'{line}'"


def and_others(count: int) -> str:
    """To follow the first of `count` rows that have the same problem."""
    return f" ({count:,} rows have this problem)" if count > 1 else ""


class Problems:
    """All that is wrong with a user's tables, gathered for one message."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, problem: InputError | str) -> None:
        self.found.append(str(problem))

    @contextmanager
    def noting(self) -> Iterator[None]:
        """An `InputError` ends the block, and is kept for later."""
        try:
            yield
        except InputError as error:
            self.add(error)

    def error(self) -> InputError:
        if len(self.found) == 1:
            return InputError(self.found[0])
        listed = [f"({k}) {text}" for k, text in enumerate(self.found[:_MOST_SHOWN], 1)]
        rest = len(self.found) - len(listed)
        more = f" And {rest:,} more." if rest else ""
        return InputError(f"There are {len(self.found):,} problems. {' '.join(listed)}{more}")

    def raise_any(self) -> None:
        if self.found:
            raise self.error()
