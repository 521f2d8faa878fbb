"""What a reader of tables or attributes is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from graphrobust.data.encoding import Encoding
from graphrobust.data.kept import Keep
from graphrobust.data.tables.cells import plain
from graphrobust.data.tables.columns import Columns
from graphrobust.data.tables.table import Table
from graphrobust.support.errors import InputError


def refuse_unused(options: Mapping[str, Any], source: str, meant_for: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"'{name}' describes {meant_for} and does not apply to {source}.")


@dataclass(frozen=True)
class Request:
    """`like` is the encoding of an earlier graph, which this one must share."""

    columns: Columns = field(default_factory=Columns)
    keep: Keep = ()
    like: Encoding | None = None

    @property
    def unlabelled(self) -> str | None:
        given = self.columns.unlabelled
        return self.earlier("unlabelled") if given is None else given

    def refuse_columns(self, source: str) -> None:
        refuse_unused(vars(self.columns), source, "tables")

    def earlier(self, option: str) -> str | None:
        return self.like.options.get(option) if self.like else None

    def usual(self, option: str, names: tuple[str, ...]) -> tuple[str, ...]:
        """The names to look for, where the user gave none: first that of the earlier graph."""
        earlier = self.earlier(option)
        return (plain(earlier), *names) if earlier else names

    def find(self, table: Table, option: str, names: tuple[str, ...]) -> int | None:
        """The column for an option such as 'id_column'."""
        chosen = getattr(self.columns, option)
        if chosen is None and table.header is None:
            earlier = self.earlier(option) or ""
            chosen = earlier if earlier.isdecimal() else None
        return table.find(f"--{option.replace('_', '-')}", chosen, self.usual(option, names))
