"""Bringing a results folder up to date with a list of cells."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from graphrobust.compute.runtime import DEVICES, check_runtime
from graphrobust.experiments.cells import Cell, Summary, leaves
from graphrobust.experiments.execution.schedule import Schedule
from graphrobust.experiments.execution.steps import Runtime, looks_damaged
from graphrobust.experiments.execution.workers import Workers
from graphrobust.experiments.records import Row
from graphrobust.experiments.store import PATH_KEYS, Manifest, Store
from graphrobust.support.errors import InputError, NotApplicableError, WorkError, choose
from graphrobust.support.params import Depth, checked
from graphrobust.support.progress import track

log = logging.getLogger(__name__)

_PUBLISHING_SHARE = 0.02  # of a run's time, at most


@dataclass(frozen=True)
class Resources:
    runtime: Runtime
    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        checked("--jobs", self.jobs, Depth)
        device = choose("device", self.runtime.device, DEVICES)
        # A cluster has its own GPUs.
        check_runtime("auto" if self.scheduler else device, self.runtime.threads)
        if self.scheduler is not None and self.jobs > 1:
            raise InputError(
                "Give either --jobs, for a local cluster, or --scheduler, for an existing one."
            )

    def workers(self) -> Workers:
        if self.jobs == 1 and self.scheduler is None:
            return Workers(self.runtime)
        from graphrobust.experiments.execution.cluster import DaskWorkers

        return DaskWorkers(self.runtime, self.jobs, self.scheduler)


def is_done(cell: Cell | Summary, store: Store) -> bool:
    record = store.stored(cell.identity)
    if record is None or record["status"] != "ok":
        return False
    return not any(looks_damaged(store.folder / record[key]) for key in PATH_KEYS)


def execute(
    cells: Sequence[Cell | Summary], manifest: Manifest, store: Store, resources: Resources
) -> list[Row]:
    """Try those of `cells` that are not done. Gives the records of all the manifest's cells."""
    store.sweep()
    for cell in cells:
        if cell.skipped:
            store.note_failure(cell.identity, "skipped", cell.skipped)
    wanted = [cell for cell in cells if not cell.skipped]
    work = {cell.step.key: cell for cell in leaves(wanted)}
    pending = {key: cell for key, cell in work.items() if not is_done(cell, store)}
    try:
        if pending:
            log.info("%s of %s cells are to be run.", f"{len(pending):,}", f"{len(work):,}")
            _compute(pending, manifest, store, resources)
        for cell in wanted:
            if isinstance(cell, Summary):
                _summarise(cell, store)
    finally:
        records = _publish(manifest, store)
    return records


def _compute(
    cells: dict[str, Cell], manifest: Manifest, store: Store, resources: Resources
) -> None:
    goals = [cell.step for cell in cells.values()]
    _publish(manifest, store)  # so that a run that is killed leaves no earlier spec's verdict
    due = 0.0
    with (
        closing(resources.workers()) as workers,
        track(f"{manifest.name}, cells", len(goals)) as advance,
    ):
        for step, failure in Schedule(goals, store.folder, workers).run():
            identity = cells[step.key].identity
            if failure:
                store.note_failure(identity, failure.status, failure.reason)
            else:
                store.forget("failures", identity)
            advance(1)
            if (started := time.monotonic()) > due:
                _publish(manifest, store)
                due = started + (time.monotonic() - started) / _PUBLISHING_SHARE


def _summarise(summary: Summary, store: Store) -> None:
    try:
        record = summary.combine([stored_or_lost(part, store) for part in summary.parts])
    except NotApplicableError as error:
        return store.note_failure(summary.identity, "skipped", str(error))
    except (WorkError, InputError) as error:
        return store.note_failure(summary.identity, "failed", str(error))
    store.forget("failures", summary.identity)
    store.keep(summary.identity, record)


def stored_or_lost(cell: Cell, store: Store) -> Row:
    lost = {**cell.identity, "status": "failed", "reason": "A result was deleted during the run."}
    return store.stored(cell.identity) or lost


def _publish(manifest: Manifest, store: Store) -> list[Row]:
    with store.locked():
        store.require_room(manifest)  # another spec may have come since
        records = store.records(manifest, strict=False)
        store.publish(manifest, records)
    return records
