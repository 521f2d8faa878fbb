"""A record is typed inside the program, states its kind, and is a plain dict at the boundary."""

import json
import pickle

import pytest

from graphrobust.metrics.metric import METRICS
from graphrobust.support.errors import WorkError
from graphrobust.verdicts.record_keys import GROUPS, KEYS, keys_of
from graphrobust.verdicts.record_upgrade import parse_record
from graphrobust.verdicts.records import Record
from tests.compatibility.release import each_pinned
from tests.helpers import cli

KIND_OF_COMMAND = {
    "generate": "graph",
    "attack": "attack",
    "train": "training",
    "evaluate": "evaluation",
    "audit": "audit",
    "certify": "certificate",
    "export": "export",
    "inspect": "inspection",
}
OLD = {"status": "ok", "model": "gcn", "accuracy": 0.5, "budget": 100, "added": 10, "removed": 0}


def test_each_key_is_declared_once_with_its_help_and_each_metric_has_its_keys():
    assert len(keys_of(*GROUPS)) == len(KEYS) and set(GROUPS) <= set(Record.__mro__)
    assert all(key.help.endswith(".") and key.type for key in KEYS.values())
    assert {f"{kind}{name}" for name in METRICS for kind in ("", "clean_", "certified_")} <= {*KEYS}


def test_a_record_holds_only_what_it_was_given_and_never_changes():
    record = Record(ratio=0.1, accuracy=None)
    assert (record.threat_model, record.warnings, record.budget) == ({}, [], None)
    assert (record | Record(ratio=0.2)).to_dict() == {"ratio": 0.2, "accuracy": None}
    assert pickle.loads(pickle.dumps(record)) == record and record.ratio == 0.1
    with pytest.raises(AttributeError):
        record.ratio = 0.2
    with pytest.raises(TypeError, match="acuracy"):
        Record(acuracy=0.5)
    with pytest.raises(WorkError, match="has no accuracy"):
        record.measured("accuracy")


def test_each_stage_states_its_kind_prints_declared_keys_and_keeps_a_users_own(without_figures):
    own = {"ticket": 7, "score": "high", "weights": "theirs.pt"}
    stages = [
        "generate csbm --nodes 60 --features 4",
        "train - --model gcn --harden vote --set parts=2 --set epochs=2",
        "certify - --radius 1",
        "attack - --method dice --ratio 0.2",
        "evaluate -",
        "export - --format npz",
        "inspect -",
    ]
    line = None
    for stage in stages:
        record = cli(stage, line).record
        assert record["record_kind"] == KIND_OF_COMMAND[stage.split()[0]]
        assert record.keys() - KEYS.keys() <= own.keys()
        assert line is None or (record["ticket"], record["score"]) == (7, "high")
        assert ("radius" in record) == stage.startswith("certify")
        line = json.dumps(record | own)


@each_pinned("stages")
def test_an_old_record_gets_its_kind_and_keeps_its_values(release, name, before):
    command = before["command"].rpartition("|")[2].split()[0]
    for old in before["records"]:
        record = parse_record(json.dumps(old))
        assert record.to_dict() == record.to_dict() | old
        if command in KIND_OF_COMMAND and record.is_ok:
            assert record.record_kind == KIND_OF_COMMAND[command]


def test_what_the_first_release_left_out_is_filled_in_once():
    planned = Record(aim="adaptive")
    old = OLD | {"aim": "transfer", "classes": 2, "clean_balanced_accuracy": 0.5}
    record = parse_record(json.dumps(old), planned)
    assert (record.unspent, record.at_chance, record.reached) == (True, True, False)
    assert [each["code"] for each in record.warnings] == ["budget-unspent", "no-gradient"]
    assert parse_record(json.dumps(record.to_dict()), planned) == record
    assert parse_record(json.dumps(OLD | {"model": "mlp"})).ignores == ["edges"]
    new = OLD | {"record_kind": "evaluation"}
    assert parse_record(json.dumps(new), planned).to_dict() == new
