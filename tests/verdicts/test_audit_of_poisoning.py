"""The poisoning audit: its members, its fresh trainings, and its marks."""

import json
from pathlib import Path

import pytest

import graphrobust
from graphrobust import InputError
from graphrobust.models import MODELS
from graphrobust.verdicts.audit_suite import (
    POISONING_EFFORTS,
    PoisoningEffort,
    poisoning_reach,
    suite_for,
)
from tests.helpers import cli

GRAPH = graphrobust.generate(nodes=100, features=8, phi=0.7, seed=1)
BRIEF = {"epochs": 8, "lr": 0.05, "hidden": 8}
OWN = """
import torch
from torch_geometric.nn import SAGEConv

class Sage(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = SAGEConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)

def loop(model, data, seed):
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for _ in range(5):
        optimizer.zero_grad()
        scores = model(data.x, data.edge_index)[data.train_mask]
        torch.nn.functional.cross_entropy(scores, data.y[data.train_mask]).backward()
        optimizer.step()
"""


@pytest.fixture(autouse=True)
def briefly(monkeypatch, without_figures):
    monkeypatch.setitem(POISONING_EFFORTS, "quick", PoisoningEffort(2, 20, 1, 10))
    monkeypatch.setattr("graphrobust.reports.figure_files.save", lambda figure, path: None)


def cells_in(folder):
    return [json.loads(path.read_text()) for path in Path(folder).glob("cells/*.json")]


@pytest.mark.parametrize(
    ("model", "effort", "aimed"),
    [
        ("gcn", "standard", ["metattack", "search"]),
        ("gcn", "thorough", ["metattack", "meta-pgd", "search"]),
        ("gat", "standard", ["meta-pgd", "search"]),
        ("prognn", "standard", []),
    ],
)
def test_meta_pgd_is_for_thorough_audits_and_models_without_a_cheaper_route(model, effort, aimed):
    members = suite_for("poisoning", effort, None, []).members(poisoning_reach(MODELS[model]))
    assert {member.attack.name for member in members if member.aim == "adaptive"} == set(aimed)


def test_each_figure_is_a_mean_of_fresh_trainings_of_the_real_model():
    trained = graphrobust.train(GRAPH, "gcn", params=BRIEF)
    options = {"threat": "poisoning", "effort": "quick", "ratio": [0.05, 0.15], "max_drop": 1}
    result = graphrobust.audit(trained, GRAPH, **options)
    worst = result[1]
    assert result.passed and worst["reached"] and worst["threat"] == "poisoning"
    assert worst["accuracy"] <= worst["transfer_score"] < worst["clean_accuracy"]
    assert worst["rauc"] <= worst["rauc_transfer"]
    assert len({*worst["train_seeds"], trained.info.seed}) == 3

    poisoned = graphrobust.load(worst["graph"])
    fits = [graphrobust.train(poisoned, "gcn", params=BRIEF, seed=s) for s in worst["train_seeds"]]
    scores = [graphrobust.evaluate(fit, poisoned) for fit in fits]
    assert worst["accuracy"] == pytest.approx(sum(each.accuracy for each in scores) / 2)
    assert worst["clean_accuracy"] == pytest.approx(sum(each.clean_accuracy for each in scores) / 2)

    written = {path: path.stat().st_mtime_ns for path in result.folder.glob("graphs/*")}
    assert list(graphrobust.audit(trained, GRAPH, **options)) == list(result)
    assert written == {path: path.stat().st_mtime_ns for path in written}


def test_a_procedure_is_repeated_and_a_model_out_of_reach_misses_its_gate(monkeypatch):
    done = []
    monkeypatch.setattr("graphrobust.reports.audit._by_kind", lambda r: done.extend(r) or {})
    monkeypatch.setattr("graphrobust.reports.figure_files.save", lambda *_: None)
    Path("own.py").write_text(OWN)
    GRAPH.save("graph.npz")
    trained = cli("train graph.npz --model own.py:Sage --procedure own.py:loop")
    options = "--threat poisoning --effort quick --ratio 0.05 --max-drop 1"
    audited = cli(f"audit - {options}", trained.out)
    (worst,) = audited.records
    assert audited.code == 1 and worst["reached"] is False and "no-gradient" in str(worst["missed"])
    assert {r.attack_name for r in done if r.method == "meta-pgd"} == {"meta-pgd (transfer)"}
    fits = [cell for cell in cells_in(worst["results"]) if cell["model"] != "mlp"]
    assert {cell["procedure"] for cell in fits} == {"own.py:loop"}
    from_file = f"audit {trained.record['checkpoint']} --graph graph.npz --model own.py:Sage"
    assert cli(f"{from_file} {options}").refused("own.py:loop", "--procedure")


def test_a_spec_audits_targets_within_a_threat_model():
    words = {"target_nodes": GRAPH.split.test[:3].tolist(), "flips": "add", "ratio": 0.03}
    audit = {"method": "audit", "threat": "poisoning", "params": {"effort": "quick"}, **words}
    spec = {"datasets": GRAPH, "attacks": audit, "models": {"model": "gcn", "params": BRIEF}}
    _, worst = graphrobust.run(spec, out="results")
    assert (worst["status"], worst["threat"], worst["removed"]) == ("ok", "poisoning", 0)
    assert worst["target_accuracy"] < worst["clean_target_accuracy"] and worst["reached"]


def test_what_cannot_be_audited_for_poisoning_is_refused():
    trained = graphrobust.train(GRAPH, "gcn", params=BRIEF)
    given = graphrobust.train(GRAPH, "gcn", params=BRIEF, weights=trained, trained_on_split=True)
    with pytest.raises(InputError, match="trained elsewhere"):
        graphrobust.audit(given, GRAPH, threat="poisoning")
