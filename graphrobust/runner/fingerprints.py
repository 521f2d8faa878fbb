"""The record of how a stored file was made, for each one that rests on a user's code."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from graphrobust.compute.runtime import Runtime
from graphrobust.runner.steps import Step
from graphrobust.support.digest import file_digest
from graphrobust.support.files import write_atomically

FOLDER = "fingerprints"


@dataclass(frozen=True)
class Fingerprint:
    """`made_from` has the digests of those needs that rest on a user's code themselves."""

    rests_on: list[str]
    made_from: dict[str, str]
    behaviour: dict[str, list[float] | str]
    runtime: Runtime
    seconds: float
    finished: float


_JSON = TypeAdapter(Fingerprint)


def path_of(output: str) -> str:
    return f"{FOLDER}/{output}.json"


def files_of(step: Step) -> list[str]:
    """All that running the step leaves."""
    return [*step.outputs, *map(path_of, step.outputs if step.rests_on else ())]


def run_with_fingerprint(step: Step, folder: Path, runtime: Runtime) -> None:
    started = time.perf_counter()
    step.run(folder, runtime)
    if not step.rests_on:
        return
    seconds = time.perf_counter() - started
    behaviour = dict(step.behaviour(folder, runtime)) if step.users_code else {}
    needs = [need.path for need in step.needs(folder) if need.step.rests_on]
    made_from = {path: file_digest(folder / path) for path in needs}
    taken = Fingerprint(sorted(step.rests_on), made_from, behaviour, runtime, seconds, time.time())
    for output in step.outputs:
        write_atomically(folder / path_of(output), _JSON.dump_json(taken))


def stored_fingerprints(folder: Path) -> dict[str, Fingerprint]:
    """By the path of the file that each describes. A damaged one is as good as none."""
    found = {}
    for file in (folder / FOLDER).glob("*/*.json"):
        with suppress(OSError, ValueError):
            found[f"{file.parent.name}/{file.stem}"] = _JSON.validate_json(file.read_bytes())
    return found
