"""Records on standard input. The whole stream is checked before any of it is used."""

import sys
from collections import Counter
from pathlib import Path

from pydantic import ValidationError

from graphrobust.experiments.records import RECORD_VERSION, Row, parse_record
from graphrobust.support.errors import InputError
from graphrobust.support.overwriting import note_input

MAX_LINE_BYTES = 2**20

_COUNTS = ("record_version", "index", "total")


def read_records() -> list[Row]:
    """Every record, provided that none is missing. Whole streams may be joined, as by `cat`."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError(
            "`-` reads records from a pipe, but nothing is piped in. "
            "Pipe a stage in, or name a file."
        )
    note_input(Path("/dev/stdin"))  # which may be a file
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


def _parse(line: bytes, number: int) -> Row:
    def no_record(problem: str) -> InputError:
        return InputError(
            f"Line {number} of standard input is not a record ({problem}). "
            "Pipe in the JSON lines of another graphrobust command."
        )

    try:
        record: Row = parse_record(line.decode("utf-8-sig", errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        raise no_record(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from None
    if absent := [key for key in (*_COUNTS, "status") if key not in record]:
        raise no_record(f"{absent[0]} is missing")
    if min(record[key] for key in _COUNTS) < 1 or record["index"] > record["total"]:
        raise no_record("its version, index or total is out of range")
    if record["record_version"] > RECORD_VERSION:
        raise InputError(
            f"Line {number} of standard input is from a newer graphrobust. Upgrade this one."
        )
    return record
