"""What `remedy` tells its user: one table of the candidates, and what follows from it."""

from collections.abc import Iterator, Sequence

from graphrobust.reports.audit import bound_of, budget_of, shown_score, where_signed_off
from graphrobust.reports.table import FLAG
from graphrobust.verdicts.record_keys import Json
from graphrobust.verdicts.records import Record
from graphrobust.verdicts.soundness import is_immune

_PROVED = "No addition can lower that recall. `graphrobust certify --flips add` states the proof."


def candidate_rows(record: Record) -> list[dict[str, str | None]]:
    """By heading. Each figure is from the validation nodes."""

    def shown(value: float | None, form: str, factor: float = 1) -> str | None:
        return None if value is None else format(factor * value, form)

    def worst(row: Json) -> str | None:
        mark = " (proved)" if row["proved"] else f" {FLAG}" * (row["levelled_off"] is False)
        return None if row["worst"] is None else f"{row['worst']:.1%}{mark}"

    return [
        {
            "candidate": row["name"] + " (floor)" * row["floor"],
            f"clean {record.metric}": shown(row["clean"], ".1%"),
            "worst case": worst(row),
            "clean precision": shown(row["precision"], ".1%"),
            "threshold": shown(row["threshold"], ".3g"),
            "training (s)": shown(row["train_seconds"], ".1f"),
            "prediction (ms)": shown(row["inference_seconds"], ".1f", 1000),
            "weights": shown(row["parameters"], ","),
            "outcome": "chosen" if row["name"] == record.remedy else _outcome(row),
        }
        for row in record.candidates
    ]


def _outcome(row: Json) -> str:
    return row["status"] if row["status"] != "ok" else "in doubt" if row["reason"] else ""


def conclusions(records: Sequence[Record]) -> Iterator[str]:
    """The sentences below that table. `records` are the choice's audit on the test nodes."""
    first = records[0]
    yield from (f"{row['name']}: {row['reason']}" for row in first.candidates if row["reason"])
    if any(row["levelled_off"] is False for row in first.candidates):
        yield f"{FLAG} More effort may lower this score."
    if first.beats_floor is False:
        yield (
            "Nothing beats the floor: no candidate with a result does better for reading the "
            f"edges. So the choice is '{first.remedy}'."
        )
    elif first.remedy == "unchanged":
        yield "No remedy beats the model as it is, so that is the choice."
    else:
        yield f"The choice is '{first.remedy}'."
    precision = first.clean_precision
    at = "" if precision is None else f", at a precision of {precision:.1%}"
    clean = first.clean_score(first.metric)
    yield f"On the test nodes its clean {first.metric} is {clean:.1%}{at}."
    yield from (f"Audited at {budget_of(each)}: {shown_score(each)}." for each in records)
    is_proved = first.rising_class is not None and is_immune(first)
    yield _PROVED if is_proved else bound_of(records)
    yield from where_signed_off(first)
    yield f"Wrote {', '.join(first.files)}. {first.usage}"
