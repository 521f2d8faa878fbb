import shutil
from pathlib import Path

import pytest

from graphrobust.training.trainer import Trainer
from tests.helpers import cli

GENERATE = "generate --nodes 200"
ATTACK = f"{GENERATE} | attack - --method dice --ratio 0.8"
TRAIN = f"{ATTACK} | train - --model gcn --set epochs=20"
KEYS = """
record_version status index total graph dataset split_seed nodes edges features classes method
threat ratio actual_ratio budget added removed attack_seed attack_params backend aim
knows_test_labels attack_seconds model checkpoint train_seed params epochs_run val_accuracy
train_seconds accuracy clean_accuracy balanced_accuracy majority_rate roc_auc homophily
"""


def test_the_last_record_describes_the_whole_experiment():
    record = cli(f"{TRAIN} | evaluate -").record
    assert all(record[key] is not None for key in KEYS.split())
    assert record["added"] + record["removed"] == record["budget"] == record["edges"] * 8 // 10
    assert [set(each) for each in record["homophily"]] == [{"hops", "train", "test", "gap"}] * 2


def test_lists_multiply_seeds_carry_on_and_each_model_is_trained_once(monkeypatch):
    fits, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    records = cli(
        f"{GENERATE} --seed 1,2 | attack - --method DICE --ratio 0.4,0.8"
        " | train - --model EvenNet,gcn --set order=4 --set epochs=2 --set gcn.epochs=3"
    ).records
    assert [(r["index"], r["total"]) for r in records] == [(i, 8) for i in range(1, 9)]
    assert all(r["split_seed"] == r["attack_seed"] == r["train_seed"] for r in records)
    assert [(r["params"].get("order"), r["epochs_run"]) for r in records[:2]] == [(4, 2), (None, 3)]
    assert len(fits) == 4


def test_an_evasion_attack_may_follow_training():
    after = cli(
        f"{GENERATE} | train - --model gcn --set epochs=20"
        f" | attack - --method dice --ratio 0.8 | evaluate -"
    )
    assert after.record["accuracy"] == cli(f"{TRAIN} | evaluate -").record["accuracy"]


def test_the_output_folder_can_move(monkeypatch):
    records = cli(TRAIN).out
    shutil.move("graphrobust-out", "job2/graphrobust-out")
    monkeypatch.chdir("job2")
    assert cli("evaluate -", records).code == 0


@pytest.mark.parametrize(
    ("gate", "code"),
    [("--min-accuracy 0.1", 0), ("--min-accuracy 1", 1), ("--max-drop 1", 0), ("--max-drop 0", 1)],
)
def test_gates_set_the_exit_status(gate, code):
    run = cli(f"{TRAIN} | evaluate - {gate}")
    assert (run.code, run.records[0]["passed"]) == (code, not code)


def test_a_forgotten_dash_never_passes_a_gate():
    run = cli(
        "attack --method dice --ratio 0.1"
        " | train - --model mlp --set epochs=1 | evaluate - --min-accuracy 0"
    )
    assert run.refused("name a graph")


def test_a_stream_that_ends_early_is_refused():
    first = cli(f"{TRAIN} --seed 1,2").out.splitlines()[0]
    assert cli("evaluate - --min-accuracy 0", first).refused("1 of 2")


def test_a_failure_passes_down_the_pipe_and_outranks_a_gate():
    run = cli(f"{ATTACK} | train - --model gcn,mlp --set gcn.lr=1e30 | evaluate - --min-accuracy 1")
    assert run.code == 3
    assert [(r["status"], r["accuracy"] is None) for r in run.records] == [
        ("failed", True),
        ("ok", False),
    ]


def test_a_gate_on_a_drop_that_was_not_measured_is_refused():
    run = cli(
        f"{ATTACK} --threat poisoning | train - --model mlp --no-clean-twin"
        f" | evaluate - --max-drop 1"
    )
    assert run.refused("--no-clean-twin")


def test_tables_show_the_threat_model_beside_the_figures():
    table = cli(f"{TRAIN} | evaluate - --table").out
    assert all(word in table for word in ("evasion", "true labels: yes", "2-hop gap", "%"))


def test_inspect_describes_graphs_and_filters():
    record = cli(
        f"{ATTACK} | train - --model evennet --set order=4 --set epochs=1 | inspect -"
    ).record
    assert record["split_sizes"]["test"] == 160 and record["edge_homophily"] < 0.5
    assert [term["power"] for term in cli(f"inspect {record['checkpoint']}").record["filter"]] == [
        0,
        2,
        4,
    ]
    assert "edge_homophily" in cli(f"inspect {record['graph']} --table").out


def test_list_gives_names_with_their_defaults():
    entries = {record["name"]: record for record in cli("list").records if record["kind"] != "spec"}
    assert entries["evennet"]["params"]["order"] == 10 and entries["dice"]["threat"] == "evasion"
    assert "cora" in cli("list datasets --table").out


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("attack small.npz --method dice --ratio -0.1", ["ratio", "-0.1"]),
        ("attack small.npz --method dice --ratio nan", ["ratio"]),
        ("attack small.npz --method dise --ratio 0.1", ["Did you mean 'dice'"]),
        ("attack small.npz --method dice --ratio 0.1 --set order=4", ["order"]),
        ("attack small.npz --method dice --ratio 0.1,0.2 --out small.npz", ["2 outputs"]),
        ("attack cut.npz --method dice --ratio 0.1", ["cut.npz", "truncated"]),
        ("attack absent.npz --method dice --ratio 0.1", ["absent.npz"]),
        ("attack - --method dice --ratio 0.1", ["no records"]),
        ("attack small.npz --method dice --ratio 0.1 --out small.npz/inside", ["Cannot write"]),
        ("generate --phi 1 --degree 2", ["negative", "4.25"]),
        ("generate --split 10/10/10", ["sum to 100"]),
        ("generate cora --phi 0.5", ["phi", "cSBM"]),
        ("train small.npz --model evenet", ["Did you mean 'evennet'"]),
        ("train small.npz --model gcn --set order=4", ["order"]),
        ("train small.npz --model gcn --set dropout=2", ["dropout"]),
        ("train small.npz --model gcn --device cuda", ["CUDA"]),
        ("evaluate cut.npz --graph small.npz", ["cut.npz", "not a checkpoint"]),
        ("evaluate model.safetensors", ["--graph"]),
        ("evaluate model.safetensors --graph csbm", ["another graph or split"]),
        ("evaluate model.safetensors --graph small.npz --min-accuracy 60", ["0.6"]),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(small_file, monkeypatch, command, words):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    Path("cut.npz").write_bytes(Path(small_file).read_bytes()[:2000])
    cli("train small.npz --model mlp --set epochs=1 --out model.safetensors")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cli(command).refused(*words)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
