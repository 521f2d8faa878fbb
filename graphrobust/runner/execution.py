"""Bringing a results folder up to date with a list of cells."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial

from graphrobust.compute.runtime import Runtime, check_runtime
from graphrobust.runner.cells import Cell, Summary, leaves
from graphrobust.runner.reuse import Reuse
from graphrobust.runner.schedule import Schedule, Workers
from graphrobust.runner.steps import looks_damaged
from graphrobust.runner.store import PATH_KEYS, Manifest, Store
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.support.options import DEVICE, JOBS
from graphrobust.support.overwriting import working_files
from graphrobust.support.progress import track
from graphrobust.verdicts.records import Record

log = logging.getLogger(__name__)

_PUBLISHING_SHARE = 0.02  # of a run's time, at most


@dataclass(frozen=True)
class Resources:
    """Where steps run: the device and threads, and a local or an existing cluster if any."""

    runtime: Runtime
    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        JOBS.check(self.jobs)
        device = DEVICE.check(self.runtime.device)
        # A cluster has its own GPUs.
        check_runtime("auto" if self.scheduler else device, self.runtime.threads)
        if self.scheduler is not None and self.jobs > 1:
            raise InputError(
                "Give either --jobs, for a local cluster, or --scheduler, for an existing one."
            )

    @contextmanager
    def workers(self) -> Iterator[Callable[[], Workers]]:
        """They start at the first call, since a run may have nothing to do."""
        with ExitStack() as stack:
            yield cache(lambda: stack.enter_context(closing(self._started())))

    def _started(self) -> Workers:
        if self.jobs == 1 and self.scheduler is None:
            return Workers(self.runtime)
        from graphrobust.runner.cluster import DaskWorkers

        return DaskWorkers(self.runtime, self.jobs, self.scheduler)


def is_done(cell: Cell | Summary, store: Store) -> bool:
    """Whether the folder has this cell's result, and the files that it names."""
    record = store.stored(cell.identity)
    if record is None or not record.is_ok:
        return False
    return not any(looks_damaged(store.folder / record.value(key)) for key in PATH_KEYS)


def execute(
    cells: Sequence[Cell | Summary],
    manifest: Manifest,
    store: Store,
    resources: Resources,
    planned: Sequence[Cell | Summary] = (),
    *,
    is_shard: bool = False,
) -> list[Record]:
    """Try those of `cells` that are not done. Gives the records of all the manifest's cells.

    `planned` are all of those, if `cells` are a selection. The gates read their results too, so
    they are checked too, unless that is left to the other shards.
    """
    planned = planned or cells
    store.sweep()
    for cell in cells:
        if cell.skipped:
            store.note_failure(cell.identity, "skipped", cell.skipped)
    wanted = [cell for cell in cells if not cell.skipped]
    work = {cell.step.key: cell for cell in leaves(wanted)}
    of_users = {c.identity.cell for c in planned if any(p.step.rests_on for p in leaves([c]))}
    publish = partial(_publish, manifest, store, of_users)
    try:
        with resources.workers() as workers:
            if of_users:
                publish()  # so that a run that is killed leaves no earlier spec's verdict
                Reuse(cells if is_shard else planned, store, workers).discard(planned)
            pending = {key: cell for key, cell in work.items() if not is_done(cell, store)}
            _announce(len(pending), len(work))
            if pending:
                publish()
                with working_files():
                    _compute(pending, manifest.name, store, workers(), publish)
        for cell in wanted:
            if isinstance(cell, Summary):
                _summarise(cell, store)
    finally:
        records = publish()
    return records


def _announce(pending: int, total: int) -> None:
    sentences = [f"{pending:,} of {total:,} cells are to be run."] if pending else []
    if pending < total:
        sentences.append(f"{total - pending:,} of {total:,} cells are reused.")
    if sentences:
        log.info("%s", " ".join(sentences))


def _compute(
    cells: dict[str, Cell], name: str, store: Store, workers: Workers, publish: Callable[[], object]
) -> None:
    goals = [cell.step for cell in cells.values()]
    due = 0.0
    with track(f"{name}, cells", len(goals)) as advance:
        for step, failure in Schedule(goals, store.folder, workers).run():
            identity = cells[step.key].identity
            if failure:
                store.note_failure(identity, failure.status, failure.reason)
            else:
                store.forget("failures", identity)
            advance(1)
            if (started := time.monotonic()) > due:
                publish()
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


def stored_or_lost(cell: Cell, store: Store) -> Record:
    lost = Record(status="failed", reason="A result was deleted during the run.")
    return store.stored(cell.identity) or cell.identity | lost


def _publish(manifest: Manifest, store: Store, of_users: set[str]) -> list[Record]:
    with store.locked():
        store.require_room(manifest)  # another spec may have come since
        records = store.records(manifest, strict=False, by_own_file=of_users)
        store.publish(manifest, records)
    return records
