"""The gates of `evaluate` and `audit`, on records."""

from graphrobust.cli.output import Output
from graphrobust.experiments.gates.limits import Gates
from graphrobust.experiments.records import Record
from graphrobust.support.errors import InputError


def ungated(record: Record, gates: Gates) -> Record:
    """The record as it stands if nothing is measured."""
    if gates and record.get("status") == "skipped":
        raise InputError(f"A gate cannot test a skipped record ({record.get('reason')}).")
    return record | {"accuracy": None, "clean_accuracy": None, "passed": False if gates else None}


def gated(record: Record, gates: Gates, output: Output) -> Record:
    misses = gates.missed(record)
    attack = (
        f" under {record['method']} {record['ratio']:g} ({record['threat']})"
        if record.get("method")
        else ""
    )
    for miss in misses:
        output.miss_gate(
            f"{record['model']} on {record['dataset']}{attack}, seed {record['train_seed']}: {miss}."
        )
    return record | {"passed": not misses if gates else None}
