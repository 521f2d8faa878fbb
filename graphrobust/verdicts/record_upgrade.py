"""Records that come from outside: checked, and upgraded if an earlier release wrote them.

Nothing else in the program knows how earlier releases' records differ.
"""

from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, with_config
from typing_extensions import TypedDict

from graphrobust.attacks.unspent_budget import is_unspent
from graphrobust.verdicts import soundness
from graphrobust.verdicts.gates import ROUNDING
from graphrobust.verdicts.record_keys import KEYS, InspectionKeys, RecordKind
from graphrobust.verdicts.records import Record

# A key that only this stage and later ones write, the last stage first.
_KIND_BY_KEY: dict[str, RecordKind] = {
    "audit_suite": "audit",
    "radius": "certificate",
    "accuracy": "evaluation",
    "cell": "evaluation",
    "files": "export",
    "clean_digest": "inspection",
    "torch_version": "inspection",
    "checkpoint": "training",
    "method": "attack",
    "graph": "graph",
}


def parse_record(text: str | bytes, planned: Record | None = None) -> Record:
    """A record from JSON. `planned` is its cell, if it is from a results folder."""
    return upgraded(checked_record(text), planned)


def checked_record(text: str | bytes) -> Record:
    """Raises pydantic's `ValidationError`, a `ValueError`, for JSON that is no record."""
    return Record.from_dict(_shape().validate_json(text))


def upgraded(record: Record, planned: Record | None = None) -> Record:
    """With what releases before 0.4 left to be inferred. Those did not state a record's kind.

    Their threshold cut only recall, precision, F1 and the targets' score. That is what the default
    of `decided_by` says, so it needs no change.
    """
    if record.record_kind is not None or (kind := _kind_of(record)) is None:
        return record
    record |= Record(record_kind=kind)
    if record.budget is not None and not record.has("unspent"):
        flips = record.added + record.removed
        record |= Record(unspent=is_unspent(flips, record.budget, record.budget))
    if not (record.is_ok and record.has("accuracy")):
        return record
    if record.model == soundness.FLOOR_MODEL and not record.has("ignores"):
        record |= Record(ignores=["edges"])
    balanced = record.clean_balanced_accuracy
    if record.at_chance is None and balanced is not None and record.classes:
        record |= Record(at_chance=balanced <= 1 / record.classes + ROUNDING)
    return record if record.has("warnings") else _with_warnings(record, planned)


def _kind_of(record: Record) -> RecordKind | None:
    if record.cell and record.method == "audit" and not record.graph:  # planned, or without result
        return "audit"
    kind = next((kind for key, kind in _KIND_BY_KEY.items() if record.has(key)), None)
    return "attack" if kind == "training" and record.victim else kind  # which names a checkpoint


def _with_warnings(record: Record, planned: Record | None) -> Record:
    """Release 0.1 stored none."""
    warnings = soundness.of_budget(record)
    if planned is not None and planned.aim == "adaptive" and (slips := soundness.of_aim(record)):
        return record | Record(warnings=warnings + slips, reached=False)
    return record | Record(warnings=warnings) if warnings else record


@cache
def _shape() -> TypeAdapter[Any]:
    """Keys that no stage reads are not checked, so a user's own may have their names."""
    types = {name: key.type for name, key in KEYS.items() if key.group is not InspectionKeys}
    shape: Any = TypedDict("shape", types, total=False)  # type: ignore[misc]
    config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)
    return TypeAdapter(with_config(config)(shape))
