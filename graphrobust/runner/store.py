"""The results folder.

Files are named by content and written atomically, so runs can share it or die at any time.
"""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from graphrobust.runner.spec.sweeps import Sweep
from graphrobust.support.errors import InputError
from graphrobust.support.file_header import Format
from graphrobust.support.files import portable, sweep_parts, write_atomically
from graphrobust.support.overwriting import not_ours, require_no_input, start_of
from graphrobust.verdicts.record_upgrade import checked_record, parse_record, upgraded
from graphrobust.verdicts.records import SOUND, Record

FORMAT = Format("graphrobust results", 1)

PATH_KEYS = ("graph", "checkpoint")
_PLACE = ("cell", "dataset_name", "attack_name", "model_name", "seed", "model", "method")
_IN_EVERY_RESULT = ("accuracy", "balanced_accuracy", "homophily", "params", *PATH_KEYS)

# In `run.json` a cell is a plain object.
_CELL_SCHEMA = core_schema.no_info_after_validator_function(
    lambda values: upgraded(Record.from_dict(values)),
    core_schema.dict_schema(),
    serialization=core_schema.plain_serializer_function_ser_schema(Record.to_dict),
)
PlannedCell = Annotated[Record, GetPydanticSchema(lambda *_: _CELL_SCHEMA)]


@dataclass(frozen=True)
class Manifest:
    """`run.json`: what was asked for. `cells` are the identities of all cells, run yet or not."""

    name: str
    description: str
    metric: str
    gates: list[dict[str, Any]]
    spec: str
    versions: dict[str, str]
    cells: list[PlannedCell]
    sweeps: list[Sweep] = field(default_factory=list)
    report: dict[str, Any] | None = None


class Store:
    """Reads and writes one results folder: `run.json`, each cell's file and `results.jsonl`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def manifest(self) -> Manifest:
        path = self.folder / "run.json"
        if not path.is_file():
            raise InputError(
                f"{self.folder} has no run.json. Name a folder that `graphrobust run` wrote."
            )
        return FORMAT.read(str(path), path.read_text("utf-8", "replace"), Manifest)

    @property
    def is_ours(self) -> bool:
        """Whether a run wrote `run.json`, though it may be damaged now."""
        path = self.folder / "run.json"
        if FORMAT.format.encode() in start_of(path)[:100]:
            return True
        with suppress(OSError, ValueError):
            json.loads(path.read_bytes())
            return False
        return self._lists_cells()

    def require_room(self, manifest: Manifest) -> None:
        """Refuse to replace the user's own files, or the gates of another spec."""
        folder, is_ours = Path(os.path.realpath(self.folder)), self.is_ours
        known = {"run.json": is_ours, "results.jsonl": is_ours or self._lists_cells()}
        for name, is_known in known.items():
            require_no_input(folder / name)
            if (folder / name).is_dir() or (start_of(folder / name) and not is_known):
                raise not_ours(self.folder / name)
        try:
            other = self.manifest()
        except InputError:
            return
        if other.name != manifest.name and _drops_gates(other, manifest):
            raise InputError(
                f"{self.folder} holds the spec '{other.name}', whose gates '{manifest.name}' would "
                f"drop. Choose another --out; `report` joins folders. If it is the same spec, "
                f"keep its `name`, or delete {self.folder / 'run.json'}."
            )

    def _lists_cells(self) -> bool:
        with suppress(OSError), (self.folder / "results.jsonl").open("rb") as file:
            first = file.readline(2**24)
            return all(f'"{key}":'.encode() in first for key in ("record_version", "cell"))
        return False

    def stored(self, identity: Record) -> Record | None:
        """The cell's result, or else why it has none; None if it has not been tried.

        Its paths start from the folder. A damaged file is as good as none.
        """
        for kind in ("cells", "failures"):
            with suppress(OSError, ValueError):
                found = parse_record(self._path(kind, identity).read_bytes(), identity)
                blank = SOUND | identity | Record(accuracy=None, clean_accuracy=None)
                record = blank | found | place_of(identity)
                if _is_whole(record) and record.is_ok == (kind == "cells"):
                    return record
        return None

    def record(self, identity: Record) -> Record | None:
        """As `stored`, with paths that start from the working folder."""
        record = self.stored(identity)
        if record is None:
            return None
        paths = {k: portable(self.folder / record.value(k)) for k in PATH_KEYS if record.value(k)}
        return record | Record.from_dict(paths)

    def records(
        self, manifest: Manifest, *, strict: bool = True, by_own_file: Collection[str] = ()
    ) -> list[Record]:
        """All that the folder knows of the manifest's cells.

        A cell's own file comes first, and for the cells `by_own_file` nothing else counts.
        """
        listed = {}
        try:
            listed = {each.cell: each for each in self._listed() if each.cell not in by_own_file}
        except InputError:
            if strict:
                raise
        found = []
        for cell in manifest.cells:
            if record := self.record(cell):
                found.append(record)
            elif cell.cell in listed:
                found.append(upgraded(listed[cell.cell], cell))
        return found

    def keep(self, identity: Record, record: Record) -> None:
        write_atomically(
            self._path("cells", identity), json.dumps(record.to_dict(), allow_nan=False)
        )

    def forget(self, kind: str, identity: Record) -> None:
        self._path(kind, identity).unlink(missing_ok=True)

    def note_failure(self, identity: Record, status: str, reason: str) -> None:
        failure = json.dumps({"status": status, "reason": reason})
        write_atomically(self._path("failures", identity), failure)
        self.forget("cells", identity)

    def sweep(self) -> None:
        for folder in (self.folder, *self.folder.glob("*/"), *self.folder.glob("fingerprints/*/")):
            sweep_parts(folder)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For the files that describe the whole run, which runs that share the folder all write."""
        from filelock import FileLock

        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".graphrobust.lock"):
            yield

    def publish(self, manifest: Manifest, records: list[Record]) -> None:
        total = len(manifest.cells)  # so that a stage that is piped an incomplete file refuses it
        numbered = (each | Record(index=k, total=total) for k, each in enumerate(records, 1))
        write_atomically(self.folder / "run.json", FORMAT.write(manifest))
        lines = "".join(f"{json.dumps(record.to_dict())}\n" for record in numbered)
        write_atomically(self.folder / "results.jsonl", lines)

    def _listed(self) -> list[Record]:
        """The records in `results.jsonl`, which with `run.json` is all that a report needs."""
        path = self.folder / "results.jsonl"
        damaged = InputError(f"{path} is damaged. Run the spec again, which writes it anew.")
        try:
            lines = [line for line in path.read_bytes().splitlines() if line.strip()]
            records = [checked_record(line) for line in lines]
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise damaged from error
        if not all(record.cell and _is_whole(record) for record in records):
            raise damaged
        return records

    def _path(self, kind: str, identity: Record) -> Path:
        return self.folder / result_path(identity, kind)


def result_path(identity: Record, kind: str = "cells") -> str:
    return f"{kind}/{identity.cell}.json"


def _drops_gates(old: Manifest, new: Manifest) -> bool:
    """Not if the same gates still test the same cells, as when a spec is only renamed."""
    cells = [{tuple(map(cell.value, _PLACE)) for cell in each.cells} for each in (old, new)]
    are_kept = all(gate in new.gates for gate in old.gates) and old.metric == new.metric
    return bool(old.gates) and not (are_kept and cells[0] <= cells[1])


def _is_whole(record: Record) -> bool:
    needed: tuple[str, ...] = _IN_EVERY_RESULT if record.is_ok else ("reason",)
    if record.is_ok and record.targets:
        needed = ("target_accuracy", "params", *PATH_KEYS)
    return all(record.has(key) and record.value(key) is not None for key in ("status", *needed))


def place_of(identity: Record) -> Record:
    """The keys that belong to the spec and not to the work, so that renaming recomputes nothing."""
    return identity.only(_PLACE)
