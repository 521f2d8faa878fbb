"""The soundness warnings that only a comparison between a spec's cells can reveal."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from graphrobust.experiments import soundness
from graphrobust.experiments.records import Doubt, Row, is_floor, without
from graphrobust.graphs.threat_model import TARGET_ACCURACY


def metric_of(record: Row, metric: str) -> str:
    """The key that scores this cell or record. An attack on targets is scored on them alone."""
    return TARGET_ACCURACY if "target_nodes" in (record.get("threat_model") or {}) else metric


def threat_model_of(cell: Row) -> tuple[str | None, str]:
    """Equal for attacks that differ only in their method, their knowledge and their budget."""
    words = without(cell.get("threat_model") or {}, ["flips_per_target"])
    return cell["threat"], json.dumps(words, sort_keys=True)


def add_doubts(cells: Sequence[Row], records: Sequence[dict[str, Any]], metric: str) -> None:
    """Also those that release 0.1 did not store. `cells` are the records as they were planned."""
    done = [
        (cell, record)
        for cell, record in zip(cells, records, strict=True)
        if record["status"] == "ok" and record.get(metric_of(cell, metric)) is not None
    ]
    floors = {
        (record["dataset_name"], record["seed"]): record[metric]
        for _, record in done
        if is_floor(record, metric) and not record["threat"]
    }
    rivals = defaultdict(list)
    for cell, record in done:
        rivals[_subject(cell)].append(with_amount(record))
    for cell, record in done:
        own_metric = metric_of(cell, metric)
        doubts = _stored(cell, record)
        if "audit_suite" in record:  # it has compared its own members
            if record.get("metric") not in (metric, own_metric):
                message = f"The audit lowered {record['metric']}, so this is no worst case."
                doubts.append(soundness.doubt("other-metric", message))
        elif cell["aim"] == "adaptive" and record.get(f"clean_{own_metric}") is not None:
            others = rivals[_subject(cell)]
            doubts += soundness.of_comparison(with_amount(record), others, own_metric)
            if own_metric == metric:
                floor = floors.get((record["dataset_name"], record["seed"]))
                doubts += soundness.of_floor(record, floor, metric)
        if doubts:
            record["warnings"] = soundness.distinct(doubts)


def _stored(cell: Row, record: dict[str, Any]) -> list[Doubt]:
    if record.get("warnings") is not None:
        return list(record["warnings"])
    doubts = soundness.of_budget(record)
    if cell["aim"] == "adaptive" and (obstacles := soundness.of_aim(record)):
        doubts, record["reached"] = doubts + obstacles, False
    return doubts


def _subject(cell: Row) -> tuple[Any, ...]:
    """Cells that share it differ only in their attack's method, and in a budget of one kind."""
    per_target = None if cell["ratio"] else cell.get("flips_per_target")
    budget = bool(cell["ratio"]), type(per_target)
    return cell["dataset_name"], cell["model_name"], cell["seed"], threat_model_of(cell), budget


def with_amount(record: Row) -> Row:
    """With a number as its ratio, by which budgets are compared."""
    per_target = record.get("flips_per_target")
    amount = record["ratio"] or (per_target if isinstance(per_target, int) else 0)
    return record if amount == record["ratio"] else {**record, "ratio": amount}
