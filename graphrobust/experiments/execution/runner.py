"""Bringing a results folder up to date with a list of cells."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from graphrobust.compute.runtime import DEVICES, check_runtime
from graphrobust.experiments.execution.schedule import Schedule
from graphrobust.experiments.execution.steps import Runtime
from graphrobust.experiments.execution.workers import Workers
from graphrobust.experiments.plan import Cell
from graphrobust.experiments.records import Record
from graphrobust.experiments.store import Manifest, Store
from graphrobust.support.errors import InputError, choose
from graphrobust.support.params import Depth, checked
from graphrobust.support.progress import track

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resources:
    runtime: Runtime
    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        checked("--jobs", self.jobs, Depth)
        device = choose("device", self.runtime.device, DEVICES)
        check_runtime(
            "auto" if self.scheduler else device, self.runtime.threads
        )  # a cluster has its own GPUs
        if self.scheduler is not None and self.jobs > 1:
            raise InputError(
                "Give either --jobs, for a local cluster, or --scheduler, for an existing one."
            )

    def workers(self) -> Workers:
        if self.jobs == 1 and self.scheduler is None:
            return Workers(self.runtime)
        from graphrobust.experiments.execution.cluster import DaskWorkers

        return DaskWorkers(self.runtime, self.jobs, self.scheduler)


def is_done(record: Record | None) -> bool:
    return record is not None and record["status"] == "ok"


def execute(
    cells: Sequence[Cell], manifest: Manifest, store: Store, resources: Resources
) -> list[Record]:
    """A record for each cell. Those that are done are kept, and all others are tried."""
    records = [store.record(cell.identity) for cell in cells]
    pending: dict[str, list[int]] = defaultdict(list)
    for number, cell in enumerate(cells):
        if cell.skipped:
            store.note_failure(cell.identity, "skipped", cell.skipped)
            records[number] = store.record(cell.identity)
        elif not is_done(records[number]):
            pending[cell.step.key].append(number)
    due = 0.0

    def publish() -> None:
        nonlocal due
        started = time.monotonic()
        with store.publishing(manifest, list(filter(None, records)), len(cells)):
            due = time.monotonic() + 50 * (
                time.monotonic() - started
            )  # so it takes 2% of the time at most

    if pending:
        log.info(
            "%s of %s cells are to be run.",
            f"{sum(map(len, pending.values())):,}",
            f"{len(cells):,}",
        )
        goals = [cells[numbers[0]].step for numbers in pending.values()]
        with (
            closing(resources.workers()) as workers,
            track(f"{manifest.name}, cells", len(goals)) as advance,
        ):
            try:
                publish()
                for step, failure in Schedule(goals, store.folder, workers).run():
                    for number in pending[step.key]:
                        identity = cells[number].identity
                        store.note_failure(identity, *failure) if failure else store.forget_failure(
                            identity
                        )
                        records[number] = store.record(identity)
                    advance(1)
                    if time.monotonic() > due:
                        publish()
            finally:
                publish()
    else:
        publish()
    return list(filter(None, records))
