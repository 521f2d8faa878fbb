"""What `evaluate` and `audit` say of a record's gates and warnings."""

import logging

from graphrobust.cli.output import Output
from graphrobust.experiments.gates.limits import subject_of
from graphrobust.experiments.records import Row

log = logging.getLogger(__name__)


def announced(record: Row, output: Output) -> Row:
    for warning in record["warnings"]:
        log.warning("%s: %s", record["model"], warning["message"])
    for miss in record.get("missed", ()):
        output.miss_gate(f"{subject_of(record)}: {miss}.")
    return record
