"""Scripts and specs that were written for a pinned release still run, and give the same keys."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.compatibility import offer
from tests.compatibility.release import assert_kept, assert_same_shape, each_pinned
from tests.helpers import cli

# These follow from the command alone, so their values stay. A better method may change the others.
SETTLED = [
    *("record_version", "status", "index", "total", "passed", "format", "state", "audit_suite"),
    *("dataset", "split_seed", "nodes", "edges", "features", "classes", "inductive"),
    *("default_graph", "threat", "ratio", "attack_seed", "model", "train_seed"),
    *("dataset_name", "model_name", "seed"),
]
# So do these, except in an audit, where they tell of whichever attack was the worst.
OF_THE_ATTACK = ["method", "attack_name", "aim", "budget", "knows_test_labels"]
# Changed on purpose, with a line in the changelog. This spec's baseline has none of its cells.
NEW_STATUS = {("d22fbda", "run every key"): 1}
# Removed on purpose, each with its upgrade step in the changelog.
REMOVED_PARAMS = {"attack pgd": {"sharpen"}}
REMOVED_FLAGS = {"audit": ("--suite", "--true-labels")}


@each_pinned("commands")
def test_a_command_takes_every_argument_and_flag_that_it_took(release, name, before):
    now, removed = offer.command_line()[name], REMOVED_FLAGS.get(name, ())
    assert now["flags"].keys().isdisjoint(removed)
    before = before | {"flags": {k: v for k, v in before["flags"].items() if k not in removed}}
    assert len(now["arguments"]) >= len(before["arguments"])
    assert [spelling for spelling in before["flags"] if spelling not in now["flags"]] == []
    pairs = [
        *zip(before["arguments"], now["arguments"], strict=False),
        *((flag, now["flags"][spelling]) for spelling, flag in before["flags"].items()),
    ]
    for old, new in pairs:
        # It may become optional, or be given more than once.
        assert new["required"] <= old["required"] and new["repeats"] >= old["repeats"], old
        assert new | {"required": old["required"], "repeats": old["repeats"]} == old

    added = now["arguments"][len(before["arguments"]) :]
    added += [flag for spelling, flag in now["flags"].items() if spelling not in before["flags"]]
    assert not any(option["required"] for option in added)


@pytest.mark.parametrize("command", ["-h", "--help", "train -h", "--version"])
def test_help_and_version_are_shown(command):
    run = cli(command)
    assert run.code == 0
    assert run.out.startswith("graphrobust " if command == "--version" else "Usage:")


@each_pinned("stages")
def test_a_stage_gives_every_key_that_it_gave(old_files, release, name, before):
    command, settled = before["command"], SETTLED + OF_THE_ATTACK
    is_audit = command.startswith("audit ")
    if is_audit:
        # Only the newest suite exists, which the first release's command now gets.
        settled = [key for key in SETTLED if key != "audit_suite"]
        quickly = "" if "--effort" in command else " --effort quick"
        command = command.replace(" --suite 2", "").replace(" --true-labels", "") + quickly
    run = cli(command)
    assert run.code == NEW_STATUS.get((release.name, name), before["code"]), run.err
    for old, new in zip(before["records"], run.records, strict=True):
        assert_kept({key: old[key] for key in settled if key in old}, new)
        if is_audit:
            old = old | {"attack_params": {}, "victim": None}
        assert_same_shape(old, new)


def test_every_dataset_attack_model_and_spec_keeps_its_name_and_parameters(release):
    listed = {f"{record['kind']} {record['name']}": record for record in cli("list").records}
    for name, before in release.pinned("catalogue").items():
        now = listed[name]
        removed = REMOVED_PARAMS.get(name, set())
        assert now["params"].keys() >= before["params"].keys() - removed, name
        assert removed.isdisjoint(now["params"]), name
        if removed and "param_help" in before:
            kept = {key: text for key, text in before["param_help"].items() if key not in removed}
            before = before | {"param_help": kept}
        # A default may be improved, and the grid with it.
        emptied = {key: {} for key in ("params", "grid") if key in before}
        assert_same_shape(before | emptied, now, name)
        preparation = ("threat", "split", "largest_component", "normalize_features")
        assert_kept({key: before[key] for key in preparation if key in before}, now, name)


def mappings(value):
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict)]


def test_the_spec_that_is_planned_above_has_every_key_and_suits_the_schema(old_files, release):
    spec = yaml.safe_load(Path("every-key.yaml").read_text())
    for part, keys in release.pinned("spec-keys").items():
        entries = [spec]
        for step in () if part == "spec" else part.split("."):
            entries = [each for entry in entries for each in mappings(entry.get(step))]
        used = {key for entry in entries for key in entry}
        assert used == set(keys), part
    jsonschema.validate(spec, json.loads(cli("run --schema").out))
