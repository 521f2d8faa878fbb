"""The edge of every command: where errors become messages and exit statuses."""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from types import FrameType

import typer

from graphrobust.cli.output import Output, say
from graphrobust.cli.progress_bar import ProgressDisplay
from graphrobust.support import progress
from graphrobust.support.errors import InputError, describe_failure, is_bad_path
from graphrobust.support.exits import Status, exits_as_failures
from graphrobust.support.overwriting import guarding_files

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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


@contextmanager
def command(as_json: bool | None, debug: bool) -> Iterator[Output]:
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
