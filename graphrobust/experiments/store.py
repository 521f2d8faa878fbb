"""The results folder. Files are named by content and written atomically, so runs can share it or die at any time."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphrobust.experiments.records import RECORD_VERSION, Record
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable, write_atomically
from graphrobust.support.header import Format

FORMAT = Format("graphrobust results", 1)

_PLACE = ("cell", "dataset_name", "attack_name", "model_name", "seed", "model", "method")


@dataclass(frozen=True)
class Manifest:
    """`run.json`: what was asked for. `cells` are the identities of all cells, those of other shards too."""

    name: str
    description: str
    metric: str
    gates: list[dict[str, Any]]
    spec: str
    versions: dict[str, str]
    cells: list[Record]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def manifest(self) -> Manifest:
        path = self.folder / "run.json"
        if not path.is_file():
            raise InputError(
                f"{self.folder} has no run.json. Name a folder that `graphrobust run` wrote."
            )
        return FORMAT.read(str(path), path.read_text("utf-8", "replace"), Manifest)

    def record(self, identity: Record) -> Record | None:
        """The cell's result, or else why it has none; None if it has not been tried."""
        for kind in ("cells", "failures"):
            with suppress(OSError, ValueError):  # a damaged file is as good as none
                stored = json.loads((self.folder / kind / f"{identity['cell']}.json").read_bytes())
                paths = {
                    key: portable(self.folder / stored[key])
                    for key in ("graph", "checkpoint")
                    if key in stored
                }
                blank = {
                    "record_version": RECORD_VERSION,
                    "status": "ok",
                    "reason": None,
                    **identity,
                }
                return (
                    blank
                    | {"accuracy": None, "clean_accuracy": None}
                    | stored
                    | paths
                    | place_of(identity)
                )
        return None

    def listed(self) -> list[Record]:
        """The records in `results.jsonl`, which with `run.json` is all that a report needs."""
        path = self.folder / "results.jsonl"
        try:
            records = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
            return [record for record in records if record["cell"] and record["status"]]
        except FileNotFoundError:
            return []
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged. Run the spec again, which writes it anew."
            ) from error

    def note_failure(self, identity: Record, status: str, reason: str) -> None:
        write_atomically(self._failure(identity), json.dumps({"status": status, "reason": reason}))

    def forget_failure(self, identity: Record) -> None:
        self._failure(identity).unlink(missing_ok=True)

    @contextmanager
    def publishing(
        self, manifest: Manifest, records: Sequence[Record], total: int
    ) -> Iterator[None]:
        """Write the files that describe the whole run. The block adds others before another run gets its turn."""
        from filelock import FileLock

        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            write_atomically(self.folder / "run.json", FORMAT.write(manifest))
            lines = (
                json.dumps(record | {"index": index, "total": total})
                for index, record in enumerate(records, 1)
            )
            write_atomically(self.folder / "results.jsonl", "".join(f"{line}\n" for line in lines))
            yield

    def _failure(self, identity: Record) -> Path:
        return self.folder / "failures" / f"{identity['cell']}.json"


def place_of(identity: Record) -> Record:
    """The keys that belong to the spec and not to the work, so that renaming recomputes nothing."""
    return {key: identity[key] for key in _PLACE}
