"""What a command prints: records on standard output, and everything else on standard error."""

import io
import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from graphrobust.experiments.records import SOUND, Row
from graphrobust.support.errors import InputError, describe_failure, is_bad_path
from graphrobust.support.exits import Status, exits_as_failures, was_interrupted

Renderer = Callable[[Sequence[Any]], Any]

_WIDTH_OFF_A_TERMINAL = 200


def say(kind: str, message: str) -> None:
    # Names from users' files must not reach a terminal as escape sequences.
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in message)
    sys.stderr.write(f"{kind}: {text}\n")
    sys.stderr.flush()


class Output:
    def __init__(self, stream: TextIO, as_json: bool | None, debug: bool) -> None:
        self._stream = stream
        self._debug = debug
        self._total = 0
        self.as_json = not stream.isatty() if as_json is None else as_json
        self.emitted: list[Row] = []
        self.status = Status.DONE

    @contextmanager
    def records(self, total: int, render: Renderer) -> Iterator[None]:
        """The block emits `total` records. After an error, a table shows those that it reached."""
        self._total = total
        try:
            yield
        finally:
            if not self.as_json and self.emitted:
                from rich.console import Console

                width = None if self._stream.isatty() else _WIDTH_OFF_A_TERMINAL
                console = Console(file=self._stream, width=width, markup=False, emoji=False)
                console.print(render(self.emitted))

    def write(self, text: str) -> None:
        """Into a file or pipe as UTF-8, which a report says that it is, whatever the locale."""
        if isinstance(self._stream, io.TextIOWrapper) and not self._stream.isatty():
            self._stream.reconfigure(encoding="utf-8", errors=self._stream.errors)
        self._stream.write(text)
        self._stream.flush()

    def emit(self, record: Row) -> None:
        record = {**SOUND, **record, "index": len(self.emitted) + 1, "total": self._total}
        if self.as_json:
            self.write(json.dumps(record, allow_nan=False) + "\n")
        self.emitted.append(record)
        if record["status"] == "failed":
            self.status = Status.FAILED

    def attempt(self, planned: Sequence[Row], results: Iterable[Row]) -> None:
        """Emit each planned record with its result. If the work fails, so do the rest.

        `results` must be lazy: it is not started for records that had failed or been skipped.
        """
        pending = iter(results)
        failure: Row = {}
        for record in planned:
            result: Row = {}
            if record.get("status", "ok") == "ok" and not failure:
                try:
                    with exits_as_failures():
                        result = next(pending)
                except Exception as error:
                    failure = self._failure(error)
            self.emit({**record, **result, **failure})

    def miss_gate(self, message: str) -> None:
        say("gate missed", message)
        self.status = max(self.status, Status.GATE_MISSED)

    def _failure(self, error: Exception) -> Row:
        ends_the_command = isinstance(error, InputError | BrokenPipeError)
        if ends_the_command or is_bad_path(error) or was_interrupted(error):
            raise error
        if self._debug:
            traceback.print_exc()
        say("failed", describe_failure(error))
        return {"status": "failed", "reason": describe_failure(error)}
