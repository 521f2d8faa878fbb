"""Who runs a step: here, this process. `cluster` has the same interface on Dask."""

import logging
import traceback
from pathlib import Path
from typing import NamedTuple

from graphrobust.experiments.execution.steps import Runtime, Step
from graphrobust.support.errors import NotApplicableError, describe_failure

log = logging.getLogger(__name__)


class Failure(NamedTuple):
    """`status` is 'failed' or 'skipped'."""

    status: str
    reason: str


def attempt(step: Step, folder: Path, runtime: Runtime) -> Failure | None:
    try:
        step.run(folder, runtime)
    except NotApplicableError as error:
        return Failure("skipped", str(error))
    except (Exception, SystemExit) as error:
        if isinstance(
            error.__context__, KeyboardInterrupt
        ):  # an interrupted import can surface as any error
            raise
        log.debug("%s", traceback.format_exc())
        return Failure("failed", describe_failure(error))
    return None


class Workers:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._held: tuple[Step, Path] | None = None

    @property
    def busy(self) -> bool:
        return self._held is not None

    @property
    def has_room(self) -> bool:
        return self._held is None

    def start(self, step: Step, folder: Path) -> None:
        self._held = step, folder

    def next_ended(self) -> tuple[Step, Failure | None]:
        assert self._held
        (step, folder), self._held = self._held, None
        return step, attempt(step, folder, self.runtime)

    def close(self) -> None:
        pass
