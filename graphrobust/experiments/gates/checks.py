"""A spec's gates on stored results. Where anything is in doubt, a gate does not pass."""

import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphrobust.experiments.gates.limits import ROUNDING, is_empty_attack
from graphrobust.experiments.records import Record
from graphrobust.experiments.results import Group, Place, Results
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable


class Check(NamedTuple):
    """One gate on one group. `unusable` marks a gate on a figure that does not exist, which is bad input.

    A `skipped` one is on cells that do not apply. It is shown, and decides nothing.
    """

    gate: str
    subject: str
    passed: bool
    detail: str
    unusable: bool = False
    skipped: bool = False


def apply_gates(results: Results) -> list[Check]:
    checks = []
    # An adaptive attack on a model without gradients becomes a transfer, which must not take it out of a gate.
    planned = {Place.of(cell): cell for cell in results.manifest.cells}
    for number, gate in enumerate(results.manifest.gates, 1):
        name = f"gate {number}"
        groups = [
            g
            for g in results.groups.values()
            if _matches(gate, planned[g.place]) or _matches(gate, g.records[0])
        ]
        tested = [
            group
            for group in groups
            if any(record["status"] != "skipped" for record in group.records)
        ]
        try:
            baseline = (
                Results.load([baseline_folder(results.folder, gate)])
                if "baseline" in gate
                else None
            )
        except InputError as error:
            checks.append(Check(name, "baseline", False, str(error), unusable=True))
            continue
        found = [
            Check(name, str(g.place), *outcome)
            for g in tested
            for outcome in _test(gate, g, results, baseline)
        ]
        if "max_drop" in gate and found and not any(group.place.attack for group in tested):
            found.append(Check(name, "max_drop", False, "it matches no attacked cell"))
        checks += found or [Check(name, "no cell", False, "it matches no cell that it can test")]
        checks += [
            _skipped(name, gate, g)
            for g in groups
            if all(r["status"] == "skipped" for r in g.records)
        ]
    return checks


def _skipped(name: str, gate: Mapping[str, Any], group: Group) -> Check:
    """A gate that names the model wants it tested."""
    excused = "model" not in gate
    return Check(
        name,
        str(group.place),
        excused,
        f"it was skipped ({group.records[0].get('reason')})",
        skipped=excused,
    )


def baseline_folder(results: Path, gate: Mapping[str, Any]) -> Path:
    return Path(portable((results / gate["baseline"]).resolve()))


def _matches(gate: Mapping[str, Any], record: Record) -> bool:
    names = {
        "dataset": (record["dataset_name"], record["dataset"]),
        "method": (record["attack_name"] or "clean", record["method"] or "clean"),
        "model": (record["model_name"], record["model"], record["model"].rpartition(":")[2]),
    }
    return (
        all(
            {w.lower() for w in gate[key]} & {n.lower() for n in own}
            for key, own in names.items()
            if key in gate
        )
        and all(gate[key] == record[key] for key in ("threat", "aim") if key in gate)
        and ("ratio" not in gate or (record["ratio"] or 0) in gate["ratio"])
    )


def _test(
    gate: Mapping[str, Any], group: Group, results: Results, baseline: Results | None
) -> Iterator[tuple[bool, str, bool]]:
    metric, scores = results.metric, group.by_seed(results.metric)
    if undone := len(group.records) - len(group.done):
        yield False, f"{undone} of its {len(group.records)} seeds have no result", False
        return
    if len(scores) < len(group.done):
        yield False, f"it has no {metric}, which needs two classes among the test nodes", True
        return
    if any(map(is_empty_attack, group.done)):
        yield False, "its ratio is less than one flip. Raise it.", True
        return
    first = group.done[0]
    if gate.get("aim") == "adaptive" and first["aim"] != "adaptive" and first["model"] != "mlp":
        yield (
            False,
            "it gives no gradient for the edges, so it got only a transferred attack",
            False,
        )
    mean = statistics.fmean(scores.values())
    if (least := gate.get("min_accuracy")) is not None:
        yield (
            mean >= least - ROUNDING,
            f"{metric} is {mean:.4f}, and may be no less than {least:g}",
            False,
        )
    if (most := gate.get("max_drop")) is not None and group.place.attack:
        drop = statistics.fmean(group.by_seed(f"clean_{metric}").values()) - mean
        yield (
            drop <= most + ROUNDING,
            f"the drop is {drop:.4f}, and may be no more than {most:g}",
            False,
        )
    if baseline is not None:
        earlier, tolerance = baseline.group(*group.place), gate.get("tolerance", 0)
        before = earlier.by_seed(metric)
        if any(
            record[key] != first[key] for record in earlier.done for key in ("method", "threat")
        ):
            yield False, "the baseline has another method or threat model under this name", False
            return
        if not (seeds := scores.keys() & before.keys()):
            yield False, "the baseline has no result for it with any of these seeds", False
            return
        change = statistics.fmean(scores[seed] - before[seed] for seed in seeds)
        detail = f"{metric} is {change:+.4f} from the baseline over {len(seeds)} seeds, and may fall by {tolerance:g}"
        yield change >= -tolerance - ROUNDING, detail, False
