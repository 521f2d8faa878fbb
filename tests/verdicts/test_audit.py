from pathlib import Path

import numpy as np
import pytest

import graphrobust
from graphrobust.verdicts import audit_suite
from graphrobust.verdicts.audit_findings import Findings
from graphrobust.verdicts.audit_suite import Suite
from graphrobust.verdicts.records import Record
from tests.helpers import cli
from tests.runner.support import write_spec

MODELS = """
import torch
from torch_geometric.nn.models import GCN

class Plain(GCN):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, 16, 2, out_channels)

class Masked(Plain):
    def forward(self, x, edge_index, edge_weight=None):
        if edge_weight is not None:
            edge_weight = edge_weight * (edge_weight > 0.5)
        return super().forward(x, edge_index, edge_weight)

class Blind(Plain):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index[:, :0])

def greedy(task):
    first = task.graph.split.test[0]
    pairs = [[first, other] for other in task.nodes if other != first]
    assert task.scores(pairs[:1]).shape == (100, 2)
    return pairs[: task.budget]

greedy.aim = "adaptive"
"""
GRAPH = {"nodes": 100, "features": 8, "degree": 6, "phi": 0.7, "split": "30/20/50"}

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(autouse=True)
def graph(isolated, monkeypatch):
    monkeypatch.setattr(
        audit_suite,
        "EFFORTS",
        {"quick": audit_suite.Effort(3, 30), "standard": audit_suite.Effort(5, 60)},
    )
    Path("own.py").write_text(MODELS)
    graph = graphrobust.generate(**GRAPH, seed=1)
    graph.save("graph.npz")
    return graph


def codes(record):
    return {each["code"] for each in record["warnings"]}


def test_it_gives_the_worst_graph_at_each_budget_and_gates_it():
    trained = cli("train graph.npz --model gcn").out
    run = cli("audit - --ratio 0.02,0.15", trained)
    small, large = run.records
    assert run.code == 0 and large["accuracy"] < small["accuracy"] < small["clean_accuracy"]
    assert (large["audit_suite"], large["effort"], large["knows_test_labels"]) == (
        3,
        "standard",
        True,
    )
    tried = cli(f"report {large['results']}").records
    assert large["accuracy"] == min(record["accuracy"] for record in tried if record["method"])
    assert {record["aim"] for record in tried} == {None, "blind", "transfer", "adaptive"}
    assert cli("evaluate -", run.out).records[1]["accuracy"] == large["accuracy"]
    assert 0 <= large["rauc"] <= large["rauc_transfer"] and large["warnings"] == []
    assert Path(large["plot"]).exists() and isinstance(large["levelled_off"], bool)
    least = large["accuracy"] + 0.01
    gated = cli(f"audit - --ratio 0.02,0.15 --min-accuracy {least} --table", trained)
    assert gated.code == 1 and gated.err.count("gate missed") == 1
    assert all(words in gated.out for words in ("upper bounds", "By degree", "no edges"))
    attacked = "attack graph.npz --method dice --ratio 0.1 | train - --model gcn"
    assert cli(f"{attacked} | audit -").refused("already attacked")


def test_the_floor_without_edges_and_the_fallen_nodes_are_those_of_the_model_itself(graph):
    trained = graphrobust.train(graph, "own.py:Plain")
    (record,) = graphrobust.audit(trained, graph, ratio=0.05)
    data, attacked = graph.to_pyg(), graphrobust.load(record["graph"]).to_pyg()
    before, after, alone = (
        ((trained.module(data.x, edges).argmax(1) == data.y) & data.test_mask).numpy()
        for edges in (data.edge_index, attacked.edge_index, data.edge_index[:, :0])
    )
    assert record["edgeless_accuracy"] == alone.sum() / 50
    fallen, damage = before & ~after, record["damage"]
    assert damage["fallen_ids"] == list(map(str, np.flatnonzero(fallen)[:20]))
    assert [each["fell"] for each in damage["by_class"]] == [
        sum(fallen & (graph.y == k)) for k in (0, 1)
    ]
    assert sum(each["fell"] for each in damage["by_degree"]) == damage["fell"] == fallen.sum()


def test_the_seed_the_ratios_the_labels_and_the_effort_each_get_their_own_folder(graph):
    trained = graphrobust.train(graph, "gcn")
    changes = [{}, {"seed": 2}, {"ratio": 0.1}, {"true_labels": False}, {"effort": "quick"}]
    results = [graphrobust.audit(trained, graph, **{"ratio": 0.05, **each}) for each in changes]
    assert len({result.folder for result in results}) == len(changes)
    assert not any(
        record.get("knows_test_labels") for record in graphrobust.report(results[3].folder)
    )


def test_a_masked_gradient_gains_nothing():
    trained = cli("train graph.npz --model own.py:Plain,own.py:Masked --set epochs=40").out
    plain, masked = cli("audit - --ratio 0.1", trained).records
    assert abs(masked["accuracy"] - plain["accuracy"]) <= 0.041 and masked["reached"]
    assert "gradients-vanish" in codes(masked)


def test_only_the_mlp_may_ignore_the_edges():
    run = cli("train graph.npz --model mlp,own.py:Blind | audit - --ratio 0.05 --min-accuracy 0")
    assert [record["passed"] for record in run.records] == [True, False]
    assert "ignores-edges" in codes(run.records[1])


def test_a_spec_asks_for_the_same_audit_with_a_users_attack_in_it(graph):
    attack = {"method": "audit", "ratio": [0.02, 0.15], "attacks": "own.py:greedy"}
    spec = {"datasets": graph, "attacks": attack, "models": ["gcn", "mlp"], "seeds": 1}
    result = graphrobust.run(spec | {"gates": {"aim": "adaptive", "min_accuracy": 0}})
    cells = [record for record in result if record["model"] == "gcn" and record["ratio"]]
    alone = cli("train graph.npz --model gcn | audit - --ratio 0.02,0.15 --attack own.py:greedy")
    for cell, record in zip(cells, alone.records, strict=True):
        keys = ("accuracy", "rauc", "rauc_transfer", "worst_attack", "mlp_accuracy", "damage")
        assert [cell[key] for key in keys] == [record[key] for key in keys]
    members = graphrobust.report(alone.records[0]["results"])
    assert ("own.py:greedy", "adaptive") in {(each["method"], each["aim"]) for each in members}
    row = f"| gcn | {100 * cells[1]['transfer_score']:.1f} | {100 * cells[1]['accuracy']:.1f} |"
    assert result.passed and row in result.text().replace("**", "").replace(" †", "")


def test_a_masked_model_is_flagged_in_a_run_and_never_leads():
    attacks = "{method: prbcd, aim: adaptive, ratio: 0.1, params: {steps: 5}}"
    write_spec(
        datasets="graph.npz", attacks=attacks, models="[own.py:Masked, own.py:Plain]", seeds="1"
    )
    run = cli("run spec.yaml --out results")
    assert "gradients-vanish" in codes(run.records[2]) and "vanishes" in run.err
    text = cli("report results --format markdown").out
    assert "their warnings: own.py:Masked" in text and "†" in text


def test_a_spec_starts_the_search_from_another_attack_and_a_smaller_budget():
    attacks = """
      - {method: dice, ratio: 0.1}
      - {method: search, aim: adaptive, ratio: [0.05, 0.1], start: [dice, search],
         params: {passes: 9}}"""
    write_spec(datasets="graph.npz", attacks=attacks, models="gcn", seeds="1")
    _, dice, small, large = cli("run spec.yaml").records
    assert "start" not in small["attack_params"] and len(large["attack_params"]["start"]) == 2
    assert large["accuracy"] <= min(dice["accuracy"], small["accuracy"])
    aim = f"--victim {dice['checkpoint']} --start {dice['graph']} --start {small['graph']}"
    piped = cli(f"attack graph.npz --method search --ratio 0.1 --set passes=9 {aim} | evaluate -")
    assert piped.record["accuracy"] == large["accuracy"]


def test_the_other_signs_of_an_unsound_evaluation():
    def cell(accuracy, method=None, aim=None, ratio=None, unspent=False):
        about = {"status": "ok", "model": "gcn", "attack_name": method, "clean_accuracy": 0.8}
        return Record(
            **about, accuracy=accuracy, method=method, aim=aim, ratio=ratio, unspent=unspent
        )

    adaptive = [cell(0.6, "pgd", "adaptive", 0.1), cell(0.7, "pgd", "adaptive", 0.2, unspent=True)]
    cells = [cell(0.8), cell(0.8), cell(0.5, "random", "blind", 0.1), *adaptive]
    worst = [case.to_dict() for case in Findings(cells, Suite(), "accuracy").worst_cases]
    found = [(case["accuracy"], case["attack_ratio"], case["unspent"]) for case in worst]
    assert found == [(0.5, 0.1, False), (0.5, 0.1, True)]
    expected = {"random-beats-adaptive", "accuracy-rises", "no-better-than-mlp", "budget-unspent"}
    assert codes(worst[0]) == expected
