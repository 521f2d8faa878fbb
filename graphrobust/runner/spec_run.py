"""A spec, the part of it that is to be run now, and the folder for its results."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from graphrobust.runner import cells as all_cells
from graphrobust.runner.audit_plan import Summary
from graphrobust.runner.cells import Cell
from graphrobust.runner.execution import Resources, execute, is_done
from graphrobust.runner.plan import plan
from graphrobust.runner.results import Results
from graphrobust.runner.reuse import Reuse
from graphrobust.runner.spec.benchmark import Benchmark
from graphrobust.runner.spec.yaml_file import is_same_work
from graphrobust.runner.spec_gates import baseline_folder, undecided_cells
from graphrobust.runner.steps import all_versions
from graphrobust.runner.store import Manifest, Store
from graphrobust.support.errors import InputError
from graphrobust.support.files import readable_name, require_writable
from graphrobust.support.options import DEFAULT_OUT
from graphrobust.verdicts.measurement import warn_if_lopsided
from graphrobust.verdicts.records import Record


@dataclass(frozen=True)
class Run:
    """One run of a spec.

    A selection narrows `cells`, the work. The manifest keeps every cell, and so do the gates.
    """

    manifest: Manifest
    cells: Sequence[Cell | Summary]
    store: Store
    planned: Sequence[Cell | Summary]
    is_shard: bool = False

    @staticmethod
    def of(
        benchmark: Benchmark,
        out: Path | None,
        *,
        only: Sequence[str] = (),
        without: Sequence[str] = (),
        seeds: Sequence[int] = (),
        shard: str | None = None,
    ) -> "Run":
        store = Store(out or DEFAULT_OUT / readable_name([benchmark.name], "").rstrip("-"))
        require_writable(store.folder)
        selection = benchmark.selection(only, without, seeds)
        benchmark = replace(benchmark, seeds=_seeds_to_keep(benchmark, seeds, store))
        planned = plan(benchmark, selection)
        cells = [cell for cell in planned if selection.covers(cell.identity)]
        if not cells:
            raise InputError("No cell is left to run. Leave at least one dataset and one model.")
        spec = benchmark.spec
        gates = benchmark.gates(store.folder)
        identities = [cell.identity for cell in planned]
        manifest = Manifest(
            benchmark.name,
            spec.description.strip(),
            spec.metric,
            gates,
            benchmark.file.text,
            all_versions(),
            identities,
            benchmark.sweeps,
            spec.report.model_dump(exclude_unset=True) if spec.report else None,
        )
        store.require_room(manifest)
        if shard is not None:
            return Run(manifest, all_cells.shard(cells, shard), store, planned, is_shard=True)
        for number, gate in enumerate(gates):
            if "baseline" in gate:
                with benchmark.file.at("gates", number, "baseline"):
                    Store(baseline_folder(store.folder, gate)).manifest()
        return Run(manifest, cells, store, planned)

    def states(self, resources: Resources) -> list[Record]:
        """What running it would do to each cell."""
        with resources.workers() as workers:
            reuse = Reuse(self.cells if self.is_shard else self.planned, self.store, workers)

        def state(cell: Cell | Summary) -> str:
            if cell.skipped:
                return "skipped"
            return "done" if is_done(cell, self.store) and reuse.holds(cell) else "to run"

        return [c.identity | Record(state=state(c), reason=c.skipped) for c in self.cells]

    def execute(self, resources: Resources) -> Results:
        manifest, store, is_shard = self.manifest, self.store, self.is_shard

        def undecided(records: list[Record]) -> dict[str, set[str]]:
            return undecided_cells(Results.of(manifest, records, store.folder), is_shard)

        found = execute(
            self.cells,
            manifest,
            store,
            resources,
            self.planned,
            is_shard=is_shard,
            undecided=undecided,
        )
        results = Results.of(manifest, found, store.folder)
        for record in {record.dataset_name: record for record in results.done}.values():
            warn_if_lopsided(record, results.metric, "`metric: recall` and `positive: CLASS`")
        return results


def _seeds_to_keep(benchmark: Benchmark, chosen: Sequence[int], store: Store) -> list[int]:
    """Some of the spec's seeds are a selection, and others replace them. The folder's all stay."""
    own = benchmark.seeds if set(chosen) <= set(benchmark.seeds) else chosen
    earlier: list[int] = []
    with suppress(InputError):
        manifest = store.manifest()
        if chosen or is_same_work(manifest.spec, benchmark.file.text):
            earlier = [cell.seed for cell in manifest.cells]
    known = dict.fromkeys([*own, *earlier])
    return [seed for seed in dict.fromkeys([*benchmark.seeds, *known]) if seed in known]
