"""Bringing a results folder up to date with a list of cells."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter

from graphrobust.compute.runtime import Runtime, check_runtime
from graphrobust.runner.audit_plan import AuditPlan, Summary, leaves
from graphrobust.runner.cells import Cell
from graphrobust.runner.reuse import Reuse
from graphrobust.runner.schedule import LATE, Schedule, Workers
from graphrobust.runner.steps import looks_damaged
from graphrobust.runner.store import PATH_KEYS, Manifest, Store
from graphrobust.support.deadline import until
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.support.options import DEVICE, JOBS
from graphrobust.support.overwriting import working_files
from graphrobust.support.progress import track
from graphrobust.verdicts.audit_findings import Findings
from graphrobust.verdicts.grid import Budget, grouped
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
    if record is None or not record.is_ok or record.cut_short:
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
    undecided: Callable[[list[Record]], Mapping[str, Collection[str]]] = lambda records: {},
) -> list[Record]:
    """Try those of `cells` that are not done. Gives the records of all the manifest's cells.

    `planned` are all of those, if `cells` are a selection. The gates read their results too, so
    they are checked too, unless that is left to the other shards. `undecided` gives the keys of
    the cells on which a gate wants more, each with the efforts at which its audit goes on.
    """
    planned = planned or cells
    store.sweep()
    for cell in cells:
        if cell.skipped:
            store.note_failure(cell.identity, "skipped", cell.skipped)
    plain = [cell for cell in cells if isinstance(cell, Cell) and not cell.skipped]
    summaries = [cell for cell in cells if isinstance(cell, Summary) and not cell.skipped]
    audits: dict[AuditPlan, list[Summary]] = grouped(summaries, attrgetter("audit"))
    of_users = {c.identity.cell for c in planned if _rests_on_users_code(c, store)}
    publish = partial(_publish, manifest, store, of_users)
    try:
        with resources.workers() as workers:
            if of_users:
                publish()  # so that a run that is killed leaves no earlier spec's verdict
                Reuse(cells if is_shard else planned, store, workers).discard(planned)
            work = _Work(manifest.name, store, workers, publish)
            work.announce([*plain, *summaries])
            going = {audit: [audit] for audit in audits}
            while plain or going:
                work.finish(plain, [plan for plans in going.values() for plan in plans])
                wishes = {a: _summarise(a, audits[a], store) if a in going else [] for a in audits}
                efforts = undecided(publish()) if going else {}
                for audit, own in wishes.items():
                    for cell in audits[audit]:
                        own += [(cell.budget, each) for each in efforts.get(cell.identity.cell, ())]
                going = {audit: audit.going_on(own, store) for audit, own in wishes.items()}
                plain, going = [], {audit: plans for audit, plans in going.items() if plans}
    finally:
        records = publish()
    return records


def execute_audit(
    audit: AuditPlan,
    manifest: Manifest,
    store: Store,
    resources: Resources,
    undecided: Callable[[Findings], Iterable[Budget]],
) -> Findings:
    """One audit in a folder of its own, whose manifest lists each of its cells."""

    def publish() -> None:
        cells = audit.cells(store)
        listing = replace(manifest, cells=[cell.identity for cell in cells])
        _publish(listing, store, {c.identity.cell for c in cells if c.step.rests_on})

    store.sweep()
    started = time.time()
    try:
        with resources.workers() as workers:
            if any(cell.step.rests_on for cell in audit.cells(store)):
                publish()
                Reuse(audit.cells(store), store, workers).discard([])
            audit.clock.spent += time.time() - started
            work = _Work(manifest.name, store, workers, publish)
            work.announce([Summary(Record(), audit, audit.levels[0].size)])
            while True:
                work.finish([], [audit])
                findings = audit.findings(store, store.record)
                if not audit.go_on([*findings.outdone, *undecided(findings)], store):
                    return findings
    finally:
        publish()


class _Work:
    """Computes cells, and tries each of them once."""

    def __init__(
        self, name: str, store: Store, workers: Callable[[], Workers], publish: Callable[[], object]
    ) -> None:
        self._name = name
        self._store = store
        self._workers = workers
        self._publish = publish
        self._settled: set[str] = set()

    def announce(self, cells: Sequence[Cell | Summary]) -> None:
        for cell in cells:
            if isinstance(cell, Summary):
                cell.audit.look_again()  # stale results may have been discarded
        every = {cell.step.key: cell for cell in leaves(cells, self._store)}
        pending, total = len(self._pending(every.values())), len(every)
        sentences = [f"{pending:,} of {total:,} cells are to be run."] if pending else []
        if pending < total:
            sentences.append(f"{total - pending:,} of {total:,} cells are reused.")
        if sentences:
            log.info("%s", " ".join(sentences))

    def finish(self, cells: Sequence[Cell], audits: Sequence[AuditPlan]) -> None:
        """Audits with a time limit come last and one at a time, so that each has its own time."""
        store, unlimited = self._store, [each for each in audits if each.time_limit is None]
        while pending := self._pending([*cells, *(c for a in unlimited for c in self._next(a)[0])]):
            self._compute(pending, None)
            for audit in unlimited:
                audit.look_again()
        for audit in (each for each in audits if each.time_limit is not None):
            while (wanted := self._next(audit))[0]:
                with audit.working(store, may_stop=wanted[1]) as deadline:
                    self._compute(wanted[0], deadline)
                audit.look_again()

    def _next(self, audit: AuditPlan) -> tuple[list[Cell], bool]:
        for cells, may_stop in audit.wanted(self._store):
            if pending := self._pending(cells):
                return pending, may_stop
        return [], False

    def _pending(self, cells: Iterable[Cell]) -> list[Cell]:
        unsettled = {cell.step.key: cell for cell in cells if cell.step.key not in self._settled}
        self._settled |= {key for key, cell in unsettled.items() if is_done(cell, self._store)}
        return [cell for key, cell in unsettled.items() if key not in self._settled]

    def _compute(self, cells: Sequence[Cell], deadline: float | None) -> None:
        store, due = self._store, 0.0
        identities = {cell.step.key: cell.identity for cell in cells}
        self._publish()
        schedule = Schedule([cell.step for cell in cells], store.folder, self._workers())
        with working_files(), until(deadline), track(f"{self._name}, cells", len(cells)) as advance:
            for step, failure in schedule.run():
                if failure is None or failure.status == LATE:
                    store.forget("failures", identities[step.key])
                else:
                    store.note_failure(identities[step.key], failure.status, failure.reason)
                if failure is None or failure.status != LATE:
                    self._settled.add(step.key)
                advance(1)
                if (started := time.monotonic()) > due:
                    self._publish()
                    due = started + (time.monotonic() - started) / _PUBLISHING_SHARE


def _rests_on_users_code(cell: Cell | Summary, store: Store) -> bool:
    return any(part.step.rests_on for part in leaves([cell], store))


def _summarise(
    audit: AuditPlan, summaries: Sequence[Summary], store: Store
) -> list[tuple[Budget, str]]:
    """Store each one's record. Gives the budgets at which the audit itself wants to go on."""
    try:
        findings = audit.findings(store, store.stored)
        others = {
            e: _by_budget(peer.findings(store, store.stored)) for e, peer in audit.peers.items()
        }
        worst = _by_budget(findings)
    except (WorkError, InputError) as error:
        status = "skipped" if isinstance(error, NotApplicableError) else "failed"
        for summary in summaries:
            store.note_failure(summary.identity, status, str(error))
        return []
    for summary in summaries:
        store.forget("failures", summary.identity)
        record = worst[summary.budget] | Record(aim="adaptive")
        if others:
            ends = {
                e: own[summary.budget].only(["doublings", "at_cap"]) for e, own in others.items()
            }
            record |= Record(other_efforts={effort: end.to_dict() for effort, end in ends.items()})
        store.keep(summary.identity, record)
    return [(budget, audit.suite.effort) for budget in findings.outdone]


def _by_budget(findings: Findings) -> dict[Budget, Record]:
    return dict(zip(findings.budgets, findings.worst_cases, strict=True))


def _publish(manifest: Manifest, store: Store, of_users: set[str]) -> list[Record]:
    with store.locked():
        store.require_room(manifest)  # another spec may have come since
        records = store.records(manifest, strict=False, by_own_file=of_users)
        store.publish(manifest, records)
    return records
