"""A dry run foresees what a gate's baseline rules out, and nothing that the real run allows."""

from pathlib import Path

import pytest

import graphrobust
from tests.helpers import cli
from tests.runner.support import write_spec

pytestmark = pytest.mark.usefixtures("without_figures")

BASE = {
    "attacks": "[{method: dice, name: a, ratio: 0.2}]",
    "models": "[gcn]",
    "seeds": "[1]",
    "params": "{epochs: 2}",
    "positive": "'1'",
    "threshold": "0.5",
}
GATE = "[{baseline: before, tolerance: 1}]"
TARGETS = "[{method: random, target_nodes: pro-gnn, flips_per_target: 1, threat: evasion}]"


def attack(words):
    return {"attacks": f"[{{name: a, ratio: 0.2, {words}}}]"}


@pytest.mark.parametrize(
    ("then", "now", "status", "words"),
    [
        ({}, {"threshold": "0.3"}, 0, ""),
        ({}, {"threshold": None}, 0, ""),
        ({}, {"positive": "'0'"}, 2, "another positive"),
        ({}, {"at_precision": "0.9"}, 2, "another at_precision"),
        ({}, attack("method: random, threat: evasion"), 2, "another method"),
        ({}, attack("method: dice, threat: poisoning"), 2, "threat model"),
        ({}, attack("method: dice, flips: add"), 2, "threat model"),
        ({}, {"seeds": "[2]"}, 1, "no result for it"),
        ({}, {"models": "[gcn, mlp]"}, 1, "mlp on csbm, clean: the baseline has no result"),
        ({}, {"seeds": "[1, 2]", "metric": "recall"}, 0, ""),
        ({}, attack("method: dice, flips: both"), 0, ""),
        ({}, {"models": "[gcn, mlp]", "gates": GATE.replace("{", "{model: gcn, ")}, 0, ""),
        ({"attacks": TARGETS}, {"attacks": TARGETS}, 0, ""),
    ],
)
def test_a_dry_run_fails_exactly_where_the_baseline_stops_the_real_one(then, now, status, words):
    assert cli(f"run {write_spec(**BASE | then)} --out before").code == 0
    write_spec(**BASE | {"gates": GATE} | now)
    planned = cli("run spec.yaml --out now --dry-run")
    assert planned.code == status and words in planned.err, planned.err
    assert planned.records and not Path("now/cells").exists()
    assert graphrobust.run("spec.yaml", out="now", dry_run=True).exit_status == status
    real = cli("run spec.yaml --out now")
    assert real.code == min(status, 1) and words in real.err, real.err


def test_a_dry_run_finds_a_baseline_whose_records_are_damaged():
    cli(f"run {write_spec(**BASE)} --out before")
    for path in Path("before/cells").iterdir():
        path.unlink()
    Path("before/results.jsonl").write_text("{broken")
    assert cli(f"run {write_spec(**BASE, gates=GATE)} --out now --dry-run").refused("results.jsonl")
