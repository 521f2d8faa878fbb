"""Users' own models and attacks, given weights, and tuning."""

import math
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch_geometric.nn.models import GCN

import graphrobust
from graphrobust.models import MODELS
from graphrobust.training.tuning import candidates
from tests.helpers import cli, with_shuffled_test_labels

SOURCE = """
import pathlib
import torch
from torch_geometric.nn import GCNConv

pathlib.Path("imported").touch()

class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels, cached=False):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels, cached=cached)

    def forward(self, x, edge_index, edge_weight=None):
        print("chatter")
        return self.conv(x, edge_index, edge_weight)

def chain(task, *, step=1):
    return [[k, k + step] for k in range(task.budget)]
"""


@pytest.fixture(autouse=True)
def source():
    Path("mine.py").write_text(SOURCE + f"# {Path.cwd()}")


def test_pygs_stock_models_work_unchanged_beside_built_in_ones(small_file):
    attack = f"attack {small_file} --method dice --ratio 0.8"
    settings = "--set hidden_channels=64 --set num_layers=2 --set hidden=8"
    train = f"train - --model torch_geometric.nn.models:GraphSAGE,gcn {settings}"
    own, built_in = cli(f"{attack} | {train} | evaluate -").records
    assert own["accuracy"] < own["clean_accuracy"] > 0.6
    assert own["params"]["num_layers"] == 2
    assert "hidden" not in own["params"]
    assert built_in["params"]["hidden"] == 8


def test_a_checkpoint_never_runs_the_code_that_it_names(small_file):
    first = cli(f"train {small_file} --model mine.py:Net --out m.safetensors | evaluate -").record
    Path("imported").unlink()
    Path("mine.py").write_text(SOURCE)
    evaluate = f"evaluate m.safetensors --graph {small_file}"
    assert cli("inspect m.safetensors").record["model"] == "mine.py:Net"
    assert cli(evaluate).refused("--model")
    assert not Path("imported").exists()
    assert cli(f"{evaluate} --model mine.py:Net").record["accuracy"] == first["accuracy"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--model absent.py:Net", ["absent.py"]),
        ("--model mine.py:Nett", ["Nett"]),
        ("--model mine.py:Net --set widht=3", ["widht"]),
        ("--model mine.py:Net --set cachd=true", ["Did you mean 'cached'"]),
        ("--model mine.py:Net --weights mine.py --set epochs=3", ["'epochs' has no use"]),
        ("--model torch_geometric.nn.models:GraphSAGE", ["hidden_channels"]),
        ("--model mine.py:Net --weights mine.py", ["random split"]),
        ("--model gcn --tune alpha=0.1,0.2", ["alpha"]),
        ("--model gcn --tune lr=0.1,0.2 --set lr=0.1", ["both set and tuned"]),
    ],
)
def test_mistakes_are_refused(small_file, arguments, words):
    assert cli(f"train {small_file} {arguments}").refused(*words)


def test_given_weights_are_used_as_they_are(small):
    own_split = {phase: small.split[phase] for phase in ("train", "val", "test")}
    graph = graphrobust.generate(small, split=own_split)
    graph.save("own.npz")
    module = GCN(16, 8, 2, 2).eval()
    data = graph.to_pyg()
    right = module(data.x, data.edge_index).argmax(1) == data.y
    expected = right[data.test_mask].double().mean().item()
    trained = graphrobust.train(graph, module, weights=module.state_dict())
    assert graphrobust.evaluate(trained, graph).accuracy == expected

    torch.save(module.state_dict(), "w.pt")
    safetensors.torch.save_file(module.state_dict(), "w.safetensors")
    train = "train own.npz --model torch_geometric.nn.models:GCN --set num_layers=2"
    for file in ("w.pt", "w.safetensors"):
        record = cli(f"{train} --set hidden_channels=8 --weights {file} | evaluate -").record
        assert (record["accuracy"], record["epochs_run"]) == (expected, 0)
    assert cli(f"{train} --set hidden_channels=9 --weights w.pt").refused("w.pt", "size mismatch")


def test_a_random_split_stays_random_through_generate(small, small_file):
    graphrobust.generate(small).save("again.npz")
    for file in (small_file, "again.npz"):
        run = cli(f"generate {file} | train - --model mine.py:Net --weights mine.py")
        assert run.refused("random split")


def test_code_that_changed_since_training_is_refused(small_file):
    cli(f"train {small_file} --model mine.py:Net --out m.safetensors")
    Path("mine.py").write_text(SOURCE.replace("return self.conv", "return -self.conv"))
    run = cli(f"evaluate m.safetensors --graph {small_file} --model mine.py:Net")
    assert run.refused("not the model")


def test_other_packages_register_by_entry_point(small_file, monkeypatch):
    Path("plug-1.dist-info").mkdir()
    Path("plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    points = "[graphrobust.models]\nnet = mine:Net\n[graphrobust.attacks]\nchain = mine:chain\n"
    Path("plug-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(Path.cwd())
    assert {"net", "chain"} < {record["name"] for record in cli("list").records}
    attack = f"attack {small_file} --method chain --ratio 0.1 --set step=2"
    record = cli(f"{attack} | train - --model Net | evaluate -").record
    assert (record["model"], record["attack_params"]) == ("net", {"step": 2})


def test_tuning_chooses_by_validation_alone_and_records_it(small, small_file):
    grid = "--tune alpha=0.1,0.9 --tune lr=1e30,0.01"
    record = cli(f"train {small_file} --model evennet {grid}").record
    scores = [trial["val_accuracy"] for trial in record["tuning"]]
    assert scores.count(None) == 2 and record["val_accuracy"] == max(filter(None, scores))
    ours = graphrobust.train(small, "gcn", tune=True)
    shuffled = graphrobust.train(with_shuffled_test_labels(small), "gcn", tune=True)
    assert ours.digest == shuffled.digest and len(ours.info.tuning) == 4


@pytest.mark.parametrize("name", [entry.name for entry in MODELS if "node" in entry.tasks])
def test_each_default_grid_has_four_points_and_holds_the_defaults(name):
    entry = MODELS[name]
    assert math.prod(map(len, entry.grid.values())) == 4
    assert entry.resolve() in candidates(entry, None, True)
