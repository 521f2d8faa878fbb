"""Which stored results may be reused, where they rest on a user's code.

A key has the digest of that code's source, but not of all that the code reads. So the code is run
again, and must do what it did: give the same outputs, train the same weights, make the same flips.
"""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from graphrobust.compute.runtime import Runtime
from graphrobust.runner.audit_plan import Summary, leaves
from graphrobust.runner.cells import Cell
from graphrobust.runner.fingerprints import Fingerprint, is_alike, path_of, stored_fingerprints
from graphrobust.runner.graph_steps import AttackStep, progress_folder
from graphrobust.runner.schedule import Schedule, Workers
from graphrobust.runner.steps import DamagedError, Step, StepOutput
from graphrobust.runner.store import Store, result_path
from graphrobust.support.digest import file_digest
from graphrobust.support.errors import NotApplicableError, WorkError
from graphrobust.support.overwriting import require_no_input, working_files
from graphrobust.support.progress import track

log = logging.getLogger(__name__)

_REPEATED_SECONDS = 3  # of each kind of work: beyond its first step, only so much is repeated


@dataclass(frozen=True, eq=False)
class _RecheckStep(Step):
    """Run a user's code again, and compare.

    It fails if `step`'s code has changed, and is skipped if a file is damaged.
    """

    step: Step
    earlier: Fingerprint
    repeats: bool = False

    @property
    def reads_user_files(self) -> bool:  # type: ignore[override]
        return self.step.reads_user_files

    @property
    def quick(self) -> bool:
        return not self.repeats

    @property
    def outputs(self) -> Sequence[str]:
        return [f"checks/{self.step.outputs[0]}"]  # its name in the schedule, and never a file

    def needs(self, folder: Path) -> list[StepOutput]:
        made = (
            StepOutput(path, self.step) for path in self.step.outputs if (folder / path).exists()
        )
        return [*self.step.needs(folder), *made]

    def run(self, folder: Path, runtime: Runtime) -> None:
        # Another device draws other random numbers, and other threads round otherwise.
        device, threads = self.earlier.runtime
        runtime = Runtime("cpu" if device == "cpu" else "auto", threads)
        try:
            if self.repeats:
                is_same = self.step.gives_the_same(folder, runtime)
            else:
                is_same = is_alike(self.earlier.behaviour, self.step.behaviour(folder, runtime))
        except DamagedError as error:
            raise NotApplicableError(error.path) from error
        if not is_same:
            raise WorkError("It gives other results.")


class Reuse:
    """Finds the stored results that a change in a user's code has made untrue.

    `stale` are the paths of what must be computed again. Finding them changes no file.
    """

    def __init__(
        self, cells: Sequence[Cell | Summary], store: Store, workers: Callable[[], Workers]
    ) -> None:
        self.stale: set[str] = set()
        self._store, self._folder = store, store.folder
        self._steps: dict[str, Step] = {}  # by each output, and after the steps that they need
        self._needs: dict[str, list[str]] = {}
        self._fingerprints: dict[str, Fingerprint] = {}
        for cell in leaves(cells, store):
            self._gather(cell.step)
        if not self._steps:
            return
        self._fingerprints = stored_fingerprints(self._folder)
        with working_files():
            self._find_unproven()
            # A model comes before an attack on it, which must not be blamed for the model's change.
            for checks in (self._of_outputs, self._of_trainings, self._of_attacks):
                if goals := list(checks()):
                    self._run(goals, workers())

    def holds(self, cell: Cell | Summary) -> bool:
        """Whether a stored result of this cell is still true."""
        if isinstance(cell, Cell):
            return cell.step.outputs[0] not in self.stale
        own = (part for part in cell.parts(self._store) if part.step.rests_on)
        return all(self.holds(part) and self._store.stored(part.identity) for part in own)

    def discard(self, planned: Sequence[Cell | Summary]) -> None:
        """The newest go first, so that after a kill the oldest still shows the change."""
        summaries = [c for c in planned if isinstance(c, Summary) and not self.holds(c)]
        times = {path: each.finished for path, each in self._fingerprints.items()}
        paths = [result_path(summary.identity) for summary in summaries]
        paths += sorted(self.stale, key=lambda path: times.get(path, 0), reverse=True)
        for path in paths:
            if (self._folder / path).exists():
                require_no_input(self._folder / path)
        for path in paths:
            (self._folder / path).unlink(missing_ok=True)
            (self._folder / path_of(path)).unlink(missing_ok=True)
        for path, step in self._steps.items():
            if isinstance(step, AttackStep) and self.stale.intersection(self._needs[path]):
                shutil.rmtree(progress_folder(self._folder, path), ignore_errors=True)

    def _gather(self, step: Step) -> None:
        if not step.rests_on or step.outputs[0] in self._steps:
            return
        try:
            needs = [need for need in step.needs(self._folder) if need.step.rests_on]
        except DamagedError as error:
            self.stale |= {error.path, *step.outputs}
            needs = []
        for need in needs:
            self._gather(need.step)
        self._steps |= dict.fromkeys(step.outputs, step)
        self._needs |= dict.fromkeys(step.outputs, [need.path for need in needs])  # noqa: RUF024

    def _find_unproven(self) -> None:
        """What has no fingerprint, or has lost one of the files that it was made from."""
        content = cache(lambda path: file_digest(self._folder / path))
        for path, step in self._steps.items():
            if path in self.stale or not (self._folder / path).exists():
                continue
            known = self._fingerprints.get(path)
            if known is None:
                self.stale.add(path)
            elif not (
                all((self._folder / need.path).exists() for need in step.needs(self._folder))
                and known.made_from == {need: content(need) for need in self._needs[path]}
            ):
                # Only a tuner's checkpoint leads to the one that was trained with its settings.
                hidden = (known.made_from.keys() & self._fingerprints.keys()) - self._steps.keys()
                self.stale |= {path, *hidden}
        self._spread()

    def _spread(self) -> None:
        for path, needs in self._needs.items():
            if self.stale.intersection(needs):
                self.stale.add(path)

    def _to_check(self) -> Iterator[tuple[Step, Fingerprint]]:
        for path, step in self._steps.items():
            if step.users_code and path not in self.stale and (self._folder / path).exists():
                yield step, self._fingerprints[path]

    def _of_outputs(self) -> Iterator[_RecheckStep]:
        return (_RecheckStep(step, known) for step, known in self._to_check() if known.behaviour)

    def _of_trainings(self) -> Iterator[_RecheckStep]:
        return (each for each in self._repeats() if not isinstance(each.step, AttackStep))

    def _of_attacks(self) -> Iterator[_RecheckStep]:
        return (each for each in self._repeats() if isinstance(each.step, AttackStep))

    def _repeats(self) -> Iterator[_RecheckStep]:
        """The oldest step of each kind, which any later change shows in, and a few quick ones."""
        spent: dict[str, float] = defaultdict(float)
        for step, known in sorted(self._to_check(), key=lambda pair: pair[1].finished):
            with suppress(DamagedError):
                if kind := step.kind_to_repeat(self._folder, known.seconds):
                    is_first = kind not in spent
                    spent[kind] += known.seconds
                    if is_first or spent[kind] <= _REPEATED_SECONDS:
                        yield _RecheckStep(step, known, repeats=True)

    def _run(self, checks: Sequence[_RecheckStep], workers: Workers) -> None:
        changed = set()
        with track("Checking your code against its results", len(checks)) as advance:
            for check, failure in Schedule(checks, self._folder, workers).run():
                if failure and failure.status == "skipped" and failure.reason in self._steps:
                    self.stale |= {failure.reason, *check.step.outputs}
                elif failure:
                    changed.add(str(check.step.users_code))
                advance(1)
        for code in sorted(changed):
            name = code.rpartition(" ")[0]
            log.info("%s does not do what it did, so none of its results is reused.", name)
        # Also the results that this spec no longer asks for, since it may ask again.
        self.stale |= {p for p, each in self._fingerprints.items() if changed & {*each.rests_on}}
        self._spread()
