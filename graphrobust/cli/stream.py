"""Records on standard input. The whole stream is checked before any of it is used."""

import sys
from collections import Counter
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from graphrobust.experiments.records import RECORD_VERSION, Record
from graphrobust.support.errors import InputError

MAX_LINE_BYTES = 2**20


class _Line(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)
    __pydantic_extra__: dict[str, JsonValue]

    record_version: int = Field(ge=1)
    status: Literal["ok", "failed", "skipped"]
    index: int = Field(ge=1)
    total: int = Field(ge=1)
    graph: str | None = None
    model: str | None = None
    checkpoint: str | None = None
    train_seed: int | None = None

    @model_validator(mode="after")
    def _within_total(self) -> "_Line":
        if self.index > self.total:
            raise ValueError("index is past total")
        return self


def read_records() -> list[Record]:
    """Every record, provided that none is missing. Whole streams may be joined, as by `cat`."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError(
            "`-` reads records from a pipe, but nothing is piped in. Pipe a stage in, or name a file."
        )
    lines = iter(lambda: sys.stdin.buffer.readline(MAX_LINE_BYTES), b"")
    records = [_parse(line, number) for number, line in enumerate(lines, 1) if line.strip()]
    if not records:
        raise InputError(
            "Standard input has no records after `-`. Check the stage before this one."
        )
    seen = Counter((record["total"], record["index"]) for record in records)
    for total in {total for total, _ in seen}:
        counts = [count for (of, _), count in seen.items() if of == total]
        if sum(counts) < total * max(counts):
            raise InputError(
                f"Standard input ended after {sum(counts)} of {total * max(counts)} records. "
                "An earlier stage stopped, or lines were lost; run it again."
            )
    return records


def _parse(line: bytes, number: int) -> Record:
    try:
        parsed = _Line.model_validate_json(line.decode("utf-8-sig", errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
        raise InputError(
            f"Line {number} of standard input is not a record ({problem}). "
            "Pipe in the JSON lines of another graphrobust command."
        ) from None
    if parsed.record_version > RECORD_VERSION:
        raise InputError(
            f"Line {number} of standard input is from a newer graphrobust. Upgrade this one."
        )
    return parsed.model_dump(exclude_unset=True)
