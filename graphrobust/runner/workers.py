"""Who runs a step: here, this process. `cluster` has the same interface on Dask."""

import logging
import traceback
from pathlib import Path
from typing import NamedTuple

from graphrobust.compute.runtime import Runtime
from graphrobust.runner.fingerprints import run_with_fingerprint
from graphrobust.runner.steps import DamagedError, Step
from graphrobust.support.errors import NotApplicableError, describe_failure
from graphrobust.support.exits import exits_as_failures, was_interrupted

log = logging.getLogger(__name__)


class Failure(NamedTuple):
    """`status` is 'failed' or 'skipped'. `damaged` is a file that the step could not read."""

    status: str
    reason: str
    damaged: str | None = None


def attempt(step: Step, folder: Path, runtime: Runtime) -> Failure | None:
    try:
        with exits_as_failures():
            run_with_fingerprint(step, folder, runtime)
    except DamagedError as error:
        return Failure("failed", str(error), error.path)
    except NotApplicableError as error:
        return Failure("skipped", str(error))
    except Exception as error:
        if was_interrupted(error):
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
        step, folder = self._held
        self._held = None
        return step, attempt(step, folder, self.runtime)

    def close(self) -> None:
        pass
