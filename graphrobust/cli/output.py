"""What a command prints: records on standard output, and everything else on standard error."""

import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TextIO

from graphrobust.experiments.records import RECORD_VERSION, Record
from graphrobust.support.errors import InputError, describe_failure

Renderer = Callable[[Sequence[Record]], Any]


class Status(IntEnum):
    DONE = 0
    GATE_MISSED = 1
    BAD_INPUT = 2
    FAILED = 3
    CLOSED_PIPE = 141


def say(kind: str, message: str) -> None:
    # Names from users' files must not reach a terminal as escape sequences.
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in message)
    sys.stderr.write(f"{kind}: {text}\n")
    sys.stderr.flush()


class Output:
    def __init__(self, stream: TextIO, as_json: bool | None, debug: bool) -> None:
        self._stream, self._debug = stream, debug
        self.as_json = not stream.isatty() if as_json is None else as_json
        self.emitted: list[Record] = []
        self._total = 0
        self.status = Status.DONE

    @contextmanager
    def records(self, total: int, render: Renderer) -> Iterator[None]:
        """The block emits `total` records. A table shows those that were reached, even after an error."""
        self._total = total
        try:
            yield
        finally:
            if not self.as_json and self.emitted:
                from rich.console import Console

                # Off a terminal there is no width to fit.
                width = None if self._stream.isatty() else 200
                Console(file=self._stream, width=width, markup=False, emoji=False).print(
                    render(self.emitted)
                )

    def write(self, text: str) -> None:
        """A document in place of records."""
        self._stream.write(text)
        self._stream.flush()

    def emit(self, record: Record) -> None:
        position = {"index": len(self.emitted) + 1, "total": self._total}
        record = {
            "record_version": RECORD_VERSION,
            "status": "ok",
            "reason": None,
            **record,
            **position,
        }
        self.emitted.append(record)
        if record["status"] == "failed":
            self.status = Status.FAILED
        if self.as_json:
            self._stream.write(json.dumps(record, allow_nan=False) + "\n")
            self._stream.flush()

    def attempt(self, planned: Sequence[Record], results: Iterable[Record]) -> None:
        """Emit each planned record with its result. If the work fails, the rest are emitted as failed.

        `results` must be lazy: it is not started for records that had already failed or been skipped.
        """
        pending = iter(results)
        failure: Record = {}
        for record in planned:
            result: Record = {}
            if record.get("status", "ok") == "ok" and not failure:
                try:
                    result = next(pending)
                except (InputError, BrokenPipeError):
                    raise
                except Exception as error:
                    if isinstance(error.__context__, KeyboardInterrupt):
                        raise
                    if self._debug:
                        traceback.print_exc()
                    failure = {"status": "failed", "reason": describe_failure(error)}
                    say("failed", failure["reason"])
            self.emit(record | result | failure)

    def miss_gate(self, message: str) -> None:
        say("gate missed", message)
        self.status = max(self.status, Status.GATE_MISSED)
