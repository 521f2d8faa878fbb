"""What a command prints, and the exit status that it ends with.

Records go to standard output. Errors, notices and progress go to standard error.
"""

import io
import json
import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import timedelta
from types import FrameType
from typing import Any, TextIO

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from graphrobust.support import progress
from graphrobust.support.errors import InputError, describe_failure, is_bad_path
from graphrobust.support.exits import Status, exits_as_failures, was_interrupted
from graphrobust.support.overwriting import guarding_files
from graphrobust.support.progress import Advance
from graphrobust.verdicts.gates import subject_of
from graphrobust.verdicts.records import SOUND, Record

log = logging.getLogger(__name__)

Renderer = Callable[[Sequence[Record]], Any]

_WIDTH_OFF_A_TERMINAL = 200
_BAR_AFTER_SECONDS = 1.0
_LINE_EVERY_SECONDS = 30.0
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def running_command(as_json: bool | None, debug: bool) -> Iterator["Output"]:
    """The edge of every command, where errors become messages and exit statuses."""
    output = Output(sys.stdout, as_json, debug)
    signals: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    logger = logging.getLogger("graphrobust")
    notices = _Notices()
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.addHandler(notices)
    handlers = {number: signal.signal(number, interrupt) for number in _ENDING_SIGNALS}
    shown = progress.display.set(ProgressDisplay())
    try:
        # What other people's code prints must not corrupt the records.
        with redirect_stdout(sys.stderr), exits_as_failures(), guarding_files():
            yield output
        status = output.status
    except BrokenPipeError:
        with suppress(OSError):  # or Python's last flush would complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = Status.CLOSED_PIPE
    except (Exception, KeyboardInterrupt) as error:
        is_input = isinstance(error, InputError) or is_bad_path(error)
        status = Status.BAD_INPUT if is_input else Status.FAILED
        if debug:
            traceback.print_exc()
        if not signals:  # an interrupted import can surface as any error
            say("error", describe_failure(error))
    finally:
        progress.display.reset(shown)
        logger.removeHandler(notices)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    raise typer.Exit(128 + signals[0] if signals else int(status))


def say(kind: str, message: str) -> None:
    # Names from users' files must not reach a terminal as escape sequences.
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in message)
    sys.stderr.write(f"{kind}: {text}\n")
    sys.stderr.flush()


class Output:
    """A command's standard output: JSON lines as they come, or one table at the end."""

    def __init__(self, stream: TextIO, as_json: bool | None, debug: bool) -> None:
        self._stream = stream
        self._debug = debug
        self._total = 0
        self.as_json = not stream.isatty() if as_json is None else as_json
        self.emitted: list[Record] = []
        self.status = Status.DONE

    @contextmanager
    def records(self, total: int, render: Renderer) -> Iterator[None]:
        """The block emits `total` records. After an error, a table shows those that it reached."""
        self._total = total
        try:
            yield
        finally:
            if not self.as_json and self.emitted:
                width = None if self._stream.isatty() else _WIDTH_OFF_A_TERMINAL
                console = Console(file=self._stream, width=width, markup=False, emoji=False)
                console.print(render(self.emitted))

    def write(self, text: str) -> None:
        """Into a file or pipe as UTF-8, which a report says that it is, whatever the locale."""
        if isinstance(self._stream, io.TextIOWrapper) and not self._stream.isatty():
            self._stream.reconfigure(encoding="utf-8", errors=self._stream.errors)
        self._stream.write(text)
        self._stream.flush()

    def emit(self, record: Record) -> None:
        record = SOUND | record | Record(index=len(self.emitted) + 1, total=self._total)
        if self.as_json:
            self.write(json.dumps(record.to_dict(), allow_nan=False) + "\n")
        self.emitted.append(record)
        if record.status == "failed":
            self.status = Status.FAILED

    def attempt(self, planned: Sequence[Record], results: Iterable[Record]) -> None:
        """Emit each planned record with its result. If the work fails, so do the rest.

        `results` must be lazy: it is not started for records that had failed or been skipped.
        """
        pending = iter(results)
        failure: Record | None = None
        for record in planned:
            result = Record()
            if record.is_ok and failure is None:
                try:
                    with exits_as_failures():
                        result = next(pending)
                except Exception as error:
                    failure = self._failure(error)
            self.emit(record | (result if failure is None else failure))

    def announced(self, record: Record) -> Record:
        """Says its warnings and its misses. A miss decides the exit status."""
        for warning in record.warnings:
            log.warning("%s: %s", record.model, warning["message"])
        for miss in record.missed:
            say("gate missed", f"{subject_of(record)}: {miss}.")
            self.status = max(self.status, Status.GATE_MISSED)
        return record

    def _failure(self, error: Exception) -> Record:
        ends_the_command = isinstance(error, InputError | BrokenPipeError)
        if ends_the_command or is_bad_path(error) or was_interrupted(error):
            raise error
        if self._debug:
            traceback.print_exc()
        say("failed", describe_failure(error))
        return Record(status="failed", reason=describe_failure(error))


class ProgressDisplay:
    """Bars on a terminal, a rare line in a log, and nothing for quick work."""

    def __init__(self) -> None:
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            speed_estimate_period=86_400,  # cells come in bursts, so recent speed says little
        )
        self._on_terminal = sys.stderr.isatty()

    @contextmanager
    def __call__(self, description: str, total: int) -> Iterator[Advance]:
        task = self._bars.add_task(description, total=total)
        state = next(state for state in self._bars.tasks if state.id == task)
        due = time.monotonic() + (_BAR_AFTER_SECONDS if self._on_terminal else _LINE_EVERY_SECONDS)

        def advance(steps: int) -> None:
            nonlocal due
            self._bars.advance(task, steps)
            if time.monotonic() < due:
                return
            if self._on_terminal:
                self._bars.start()
            elif state.time_remaining:
                left = timedelta(seconds=state.time_remaining)
                say("progress", f"{description}: {state.completed:.0f} of {total}, {left} left")
                due = time.monotonic() + _LINE_EVERY_SECONDS

        try:
            yield advance
        finally:
            self._bars.remove_task(task)
            if self._bars.live.is_started and not self._bars.tasks:
                self._bars.stop()


class _Notices(logging.Handler):
    """Shows each of the library's notices once, however many seeds repeat it."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.INFO:
            sys.stderr.write(message)
        elif message not in self._shown:
            self._shown.add(message)
            say("warning" if record.levelno >= logging.WARNING else "note", message)
