"""What `run` computes, keeps and recomputes."""

import shutil
from pathlib import Path

import pytest

import graphrobust
from graphrobust.verdicts.records import without
from tests.helpers import ROOT, cli
from tests.runner.support import SMALL, measured, stored, write_own_model, write_spec, written

RUN = "run spec.yaml --out results"


pytestmark = pytest.mark.usefixtures("without_figures")


def test_shared_work_is_done_once_and_only_new_cells_are_computed():
    write_spec()
    assert len(cli(RUN).records) == 12
    assert [len(written("results", kind)) for kind in ("graphs", "checkpoints")] == [6, 4]
    before, records = written("results"), stored("results")
    assert cli(RUN).code == 0 and written("results") == before and stored("results") == records

    write_spec(models="[{model: gcn, name: renamed}, mlp, evennet]")
    assert [
        record["model"] for record in cli(f"{RUN} --dry-run").records if record["state"] == "to run"
    ] == ["evennet"] * 6
    assert cli(RUN).records[0]["model_name"] == "renamed"
    assert (
        before.items() < written("results").items()
        and len(written("results")) == len(before) + 2 + 6
    )


def test_the_users_files_are_found_beside_the_spec_and_a_change_recomputes(small):
    Path("project").mkdir()
    graphrobust.export(small, "project/g.csv")
    graphrobust.export(graphrobust.attack(small, "dice", ratio=0.1), "project/attacked-1.csv")
    write_own_model("project")
    write_spec(
        "project/spec.yaml",
        datasets="[{edges: g-edges.csv, node_table: g-nodes.csv}]",
        attacks="[{from: 'attacked-{seed}-flips.csv', threat: evasion, ratio: 0.1}]",
        models="[net.py:Net, mlp]",
        seeds="[1]",
    )

    def pending():
        records = cli("run project/spec.yaml --out results --dry-run").records
        return [
            (record["model"], record["method"]) for record in records if record["state"] == "to run"
        ]

    run = cli("run project/spec.yaml --out results")
    assert (
        run.code == 0
        and run.records[-1]["actual_ratio"] == pytest.approx(0.1, abs=0.01)
        and pending() == []
    )
    for file, addition, recomputed in (
        ("attacked-1-flips.csv", "0,1,added\n", [("net.py:Net", "adopted"), ("mlp", "adopted")]),
        ("neighbour.py", "HIDDEN = 5\n", [("net.py:Net", None), ("net.py:Net", "adopted")]),
        (
            "g-edges.csv",
            "0,1\n",
            [(model, method) for method in (None, "adopted") for model in ("net.py:Net", "mlp")],
        ),
    ):
        original = Path("project", file).read_bytes()
        Path("project", file).write_bytes(original + addition.encode())
        assert pending() == recomputed
        Path("project", file).write_bytes(original)


def test_a_failure_stops_nothing_else_and_is_retried():
    write_own_model()
    write_spec(models="[{model: 'net.py:Net', params: {fault: error}}, mlp]")
    first = cli(RUN)
    failed = [record for record in first.records if record["status"] == "failed"]
    assert first.code == 3 and len(failed) == 3 and "a passing fault" in failed[0]["reason"]
    assert "a passing fault" in Path("results/report.html").read_text()
    assert cli(RUN).code == 0 and {record["status"] for record in stored("results")} == {"ok"}


def test_what_does_not_apply_is_skipped_with_its_reason():
    write_spec(
        datasets=f"[{SMALL}, {{dataset: absent, optional: true}}]", models="[prognn]", seeds="[1]"
    )
    run = cli(RUN)
    assert run.code == 0
    assert [record["status"] for record in run.records] == ["ok", *["skipped"] * 5]
    assert "Use poisoning" in run.records[1]["reason"] and "optional" in run.records[3]["reason"]


def test_tuning_on_the_first_seed_serves_the_others():
    write_spec(
        models="[evennet]",
        attacks="[{method: random, ratio: 0.5}]",
        tune="default",
        tune_on="first-seed",
    )
    first_clean, first, second_clean, second = cli(RUN).records
    assert (second["params"], second_clean["params"]) == (first["params"], first_clean["params"])
    assert (second["train_seed"], second["tuning_seed"], len(second["tuning"])) == (2, 1, 4)


def test_adaptive_attacks_aim_at_each_model_and_injection_is_an_attack_like_any():
    attacks = """
      - {method: prbcd, ratio: 0.1, aim: adaptive, params: {steps: 5}}
      - {method: injection, ratio: 0.1, params: {steps: 2}}"""
    write_spec(attacks=attacks, models="[gcn, evennet, mlp]", seeds="[1]")
    records = cli(RUN).records
    assert [record["aim"] for record in records[3:]] == ["adaptive", "adaptive", *["transfer"] * 4]
    assert records[3]["graph"] != records[4]["graph"] and records[6]["injected"] == 2
    assert "Transferred and adaptive attacks" in cli("report results --table").out


def test_shards_defer_their_gates_and_the_report_merges_them():
    write_spec(gates="[{model: gcn, min_accuracy: 1}]")
    assert [
        cli(f"run spec.yaml --shard {number}/3 --out s{number}").code for number in (1, 2, 3)
    ] == [0, 0, 0]
    assert cli("report s1 s2 --check").code == 3
    for folder in ("s1/cells", "s2/graphs", "s3/checkpoints"):  # the two files on top are enough
        shutil.rmtree(folder)
    merged = cli("report s1 s2 s3 --check")
    assert merged.code == cli(RUN).code == 1
    assert [record["accuracy"] for record in merged.records] == [
        record["accuracy"] for record in measured("results")
    ]
    assert cli("run spec.yaml --shard 0/3").refused("from 1")
    cli(f"run {write_spec('other.yaml', seeds='1', params='{epochs: 2}')} --out other")
    assert cli("report s1 other").refused("another spec")


def test_a_part_of_a_spec_can_be_chosen():
    records = cli("run poisoning --dry-run --only cora,minmax --without prognn --seed 1").records
    assert {(r["dataset"], r["method"], r["seed"]) for r in records} == {
        ("cora", None, 1),
        ("cora", "minmax", 1),
    }
    assert len(records) == 26 and cli("run poisoning --without prognnn").refused(
        "Did you mean 'prognn'"
    )


def test_peak_memory_is_that_of_a_whole_process():
    write_spec(attacks=None, models="[gcn]", seeds="[1]", peak_memory="true")
    assert 1e8 < cli(RUN).record["peak_memory"] < 1e10


def test_version_1_results_open_whole():
    folder = ROOT / "tests" / "fixtures" / "v1-results"
    inferred = ("record_kind", "unspent", "ignores", "at_chance")
    records = cli(f"report {folder} --check").records
    assert [without(record, inferred) for record in records] == stored(folder)


def test_a_model_without_gradients_does_not_escape_an_adaptive_gate():
    write_own_model()
    attacks = "[{method: grbcd, aim: adaptive, ratio: 0.1, params: {steps: 2}}]"
    write_spec(
        attacks=attacks,
        models="[gcn, mlp, 'net.py:Net']",
        gates="[{aim: adaptive, min_accuracy: 0}]",
    )
    run = cli(RUN)
    assert run.code == 1 and run.err.count("no adaptive attack reached") == 1
    assert (
        "n = 6" not in cli("report results --format markdown").out
    )  # a seed counts once, whatever the victims


def test_no_gate_passes_an_attack_without_a_flip(small_file):
    write_spec(attacks="[{method: dice, ratio: 0.0001}]", gates="[{max_drop: 0.1}]")
    train = f"train {small_file} --model gcn --set epochs=2"
    for command in (
        RUN,
        f"{train} | attack - --method dice --ratio 0.0001 | evaluate - --max-drop 0.1",
        f"{train} | audit - --ratio 0.0001",
    ):
        assert cli(command).refused("less than one flip")
