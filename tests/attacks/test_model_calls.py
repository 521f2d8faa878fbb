"""An attack's record says how often it ran the model under test."""

import pytest
import torch
from torch_geometric.nn import GCNConv

import graphrobust
from graphrobust.models.gcn import GCN
from tests.helpers import cli

CALLS = []
QUICK = {"epochs": 10}
SETTINGS = {"search": {"passes": 20}, "prbcd": {"steps": 3}, "injection": {"steps": 2}}


class Counting(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index, edge_weight=None):
        CALLS.append(1)
        return self.layer(x, edge_index, edge_weight)


def asks_thrice(task):
    data = task.graph.to_pyg()
    task.scores(), task.victim.scores(task.graph), task.victim.module(data.x, data.edge_index)
    return []


asks_thrice.aim = "adaptive"


@pytest.mark.parametrize(
    ("method", "harden"), [*((each, None) for each in (*SETTINGS, asks_thrice)), ("search", "vote")]
)
def test_the_count_is_what_the_module_saw(small, method, harden):
    params = QUICK | ({"parts": 3} if harden else {})
    trained = graphrobust.train(small, Counting, params=params, harden=harden)
    CALLS.clear()
    attacked = graphrobust.attack(
        small, method, ratio=0.02, victim=trained, params=SETTINGS.get(method)
    )
    assert attacked.perturbation.attack.model_calls == len(CALLS) >= 3


def test_a_built_in_model_is_counted_and_the_file_keeps_the_count(small, monkeypatch):
    trained = graphrobust.train(small, "gcn", params=QUICK)
    seen, forward = [], GCN.forward
    monkeypatch.setattr(GCN, "forward", lambda *given: seen.append(1) or forward(*given))
    attacked = graphrobust.attack(small, "prbcd", ratio=0.02, victim=trained, params={"steps": 3})
    calls = len(seen)
    attacked.save("attacked.npz")
    assert (
        graphrobust.measure(trained, graphrobust.load("attacked.npz"))["model_calls"] == calls > 3
    )


def test_an_attack_on_a_surrogate_makes_no_call(small_file):
    run = cli(f"attack {small_file} --method prbcd --set steps=2 --ratio 0.02")
    assert run.record["model_calls"] == 0


@pytest.mark.parametrize("budget", [{"ratio": [0.01, 0.02]}, {"flips_per_target": 2}])
def test_an_audit_has_the_total_of_its_attacks(tmp_path, budget):
    small = graphrobust.generate(nodes=60, features=8, degree=4)
    if "ratio" not in budget:
        budget = {**budget, "target_nodes": small.split.test[:2]}
    trained = graphrobust.train(small, "gcn", params=QUICK)
    records = graphrobust.audit(trained, small, effort="quick", out="out", **budget)
    done = [graphrobust.load(file).perturbation for file in tmp_path.glob("out/*/graphs/*.npz")]
    # The search's last graph at a budget counts its earlier rounds too.
    attacks = sorted((each.attack for each in done if each), key=lambda each: each.model_calls)
    calls = {(each.method, each.aim, each.budget): each.model_calls for each in attacks}
    of_fewest = calls.pop(("fewest flips", "adaptive", 4), None)
    (total,) = {record["model_calls"] for record in records}
    assert total == (of_fewest or sum(calls.values())) >= sum(calls.values()) > 0


def test_the_cost_table_shows_the_calls(without_figures):
    search = {"method": "search", "ratio": 0.02, "aim": "adaptive", "params": {"passes": 20}}
    audit = {"method": "audit", "ratio": 0.01, "params": {"effort": "quick"}}
    spec = {
        "datasets": {"dataset": "csbm", "nodes": 60},
        "attacks": [search, audit],
        "models": "gcn",
    }
    _, *attacked = graphrobust.run(spec | {"params": QUICK}, out="results")
    text = str(graphrobust.report("results", show="attack-cost"))
    assert "Model calls" in text and all(f"| {each['model_calls']} " in text for each in attacked)
