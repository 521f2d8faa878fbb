from pathlib import Path

import pytest

import graphrobust
from graphrobust.experiments.audit.findings import Findings
from graphrobust.experiments.audit.suite import suite
from tests.helpers import cli

MASKED = """
import torch
from torch_geometric.nn.models import GCN

class Masked(GCN):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, 16, 2, out_channels)

    def forward(self, x, edge_index, edge_weight=None):
        if edge_weight is not None:  # the same values, with a gradient of 0
            edge_weight = edge_weight.detach() + 0 * edge_weight
        return super().forward(x, edge_index, edge_weight)
"""


@pytest.fixture
def graph():
    graphrobust.generate(nodes=100, features=8, degree=6, phi=0.7, split="30/20/50", seed=1).save(
        "graph.npz"
    )
    return "graph.npz"


def test_the_audit_gives_the_worst_graph_at_each_budget_and_gates_it(graph):
    trained = cli(f"train {graph} --model gcn")
    run = cli("audit - --ratio 0.05,0.15 --true-labels", trained.out)
    small, large = run.records
    assert run.code == 0 and large["accuracy"] <= small["accuracy"] < small["clean_accuracy"]
    tried = cli(f"report {large['results']}").records
    assert large["accuracy"] == min(record["accuracy"] for record in tried if record["method"])
    assert {record["aim"] for record in tried} == {None, "blind", "transfer", "adaptive"}
    assert cli("evaluate -", run.out).records[1]["accuracy"] == large["accuracy"]
    assert (
        0 <= large["rauc"] <= large["rauc_transfer"]
        and large["warnings"] == []
        and Path(large["plot"]).exists()
    )
    gated = cli(
        f"audit - --ratio 0.05,0.15 --true-labels --min-accuracy {small['accuracy']}", trained.out
    )
    assert gated.code == 1 and [record["passed"] for record in gated.records] == [True, False]
    assert "upper bounds" in cli("audit - --ratio 0.05 --true-labels --table", trained.out).out
    assert cli(f"attack {graph} --method dice --ratio 0.1 | train - --model gcn | audit -").refused(
        "already attacked"
    )


def test_the_audit_warns_of_masked_gradients(graph):
    Path("masked.py").write_text(MASKED)
    run = cli(f"train {graph} --model masked.py:Masked | audit - --ratio 0.15")
    assert {"gradients-vanish", "transfer-beats-adaptive", "budget-unspent"} <= {
        w["code"] for w in run.record["warnings"]
    }
    assert "vanishes" in run.err and run.record["aim"] != "adaptive"


def test_the_other_signs_of_an_unsound_evaluation():
    def cell(accuracy, method=None, aim=None, ratio=None):
        return {"status": "ok", "added": 9, "removed": 0, "budget": 9, **locals()}

    cells = [
        cell(0.8),
        cell(0.8),
        cell(0.5, "random", "blind", 0.1),
        *(cell(a, "pgd", "adaptive", r) for a, r in ((0.6, 0.1), (0.7, 0.2))),
    ]
    worst = Findings(cells, 1.0).worst_cases()
    assert [(case["accuracy"], case["attack_ratio"]) for case in worst] == [(0.5, 0.1), (0.5, 0.1)]
    assert [w["code"] for w in worst[0]["warnings"]] == [
        "random-beats-adaptive",
        "accuracy-rises",
        "no-better-than-mlp",
    ]


def test_large_graphs_get_only_sparse_attacks():
    small, large = (
        {a.method for a in suite(nodes, all_pairs=True, adaptive=True, true_labels=False)}
        for nodes in (3000, 169_000)
    )
    assert small - large == {"pgd"}
