"""Progress on standard error: bars on a terminal, a rare line in a log, nothing for quick work."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from graphrobust.cli.output import say
from graphrobust.support.progress import Advance

_BAR_AFTER_SECONDS = 1.0
_LINE_EVERY_SECONDS = 30.0


class ProgressDisplay:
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
