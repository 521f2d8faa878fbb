"""All that is wrong with a user's tables, gathered for one message."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphrobust.support.errors import InputError

_MOST_SHOWN = 30


class Problems:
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
