"""`remedy`: what it may know, what it chooses, and that the choice runs without graphrobust."""

import json
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import graphrobust
from graphrobust import Graph, InputError, WorkError
from graphrobust.compute.runtime import Runtime
from graphrobust.metrics.metric import Metric
from graphrobust.models.portable import FORWARDS
from graphrobust.runner.remedy_candidates import Remedies, standing_in, validation_as_test
from graphrobust.training.shipping import ship
from graphrobust.verdicts.audit_budgets import AuditLevel
from tests.attacks.search.support import Sage
from tests.helpers import cli, shell, with_shuffled_test_labels
from tests.typed_graphs import shop

GRAPH = graphrobust.generate(nodes=160, features=4, degree=6, phi=0.95, split="50/25/25", seed=1)
FRAUD = {"controlled": "1", "controlled_budget": 3, "flips": "add"}
RECALL = {"metric": "recall", "positive": 1, "at_precision": 0.7, "effort": "quick"}
FLAGS = "--controlled 1 --controlled-budget 3 --flips add --metric recall --positive 1"

WITHOUT_GRAPHROBUST = """
import sys, torch
sys.modules["graphrobust"] = None
sys.path.insert(0, sys.argv[1])
import chosen
print(chosen.load().flags(*torch.load("inputs.pt")).int().tolist())
"""


@pytest.fixture(scope="module")
def shipped():
    return graphrobust.train(GRAPH, Sage, params={"epochs": 30})


def portable(trained, graph):
    files, _ = ship(trained, graph, Path("out"))
    return runpy.run_path(str(files[0]))["load"]()


def test_it_goes_from_a_missed_gate_to_a_model_that_runs_without_graphrobust(shipped):
    shipped.save("shipped.safetensors")
    GRAPH.save("graph.npz")
    record = cli(
        "remedy shipped.safetensors --graph graph.npz --model tests.attacks.search.support:Sage "
        f"{FLAGS} --at-precision 0.7 --effort quick --only monotone,unchanged --max-drop 0"
    ).record
    rows = {row["name"]: row for row in record["candidates"]}
    assert [*rows] == ["mlp", "no-edges", "monotone", "unchanged"]
    assert (record["remedy"], record["beats_floor"], record["passed"]) == ("monotone", True, True)
    assert rows["unchanged"]["worst"] < rows["unchanged"]["clean"] and rows["monotone"]["proved"]
    assert all(row["precision"] >= 0.7 for row in rows.values() if row["status"] == "ok")

    data = GRAPH.to_pyg()
    torch.save((data.x, data.edge_index), "inputs.pt")
    Path("serve.py").write_text(WITHOUT_GRAPHROBUST)
    served = shell(f"{sys.executable} serve.py graphrobust-out/remedy")
    assert served.code == 0, served.err
    flagged, test = np.array(json.loads(served.out)), GRAPH.split.test
    assert flagged[test][GRAPH.y[test] == 1].mean() == record["clean_recall"]
    np.testing.assert_array_equal(flagged, graphrobust.load(record["checkpoint"]).predict(GRAPH))


def test_no_training_sees_a_test_node_and_no_choice_a_test_label(shipped, monkeypatch):
    monkeypatch.setattr("graphrobust.training.trainer.Stopping.is_over", property(_after_one))
    monkeypatch.setattr("graphrobust.defences.adversarial._JUDGING_PASSES", 1)
    monkeypatch.setattr(
        "graphrobust.defences.adversarial.AdversarialTrainer._require_no_loss", lambda *_: None
    )
    level, metric = AuditLevel(None, FRAUD), Metric("recall", 1, None, 0.5)
    other = graphrobust.attack(
        GRAPH, "random", ratio=0.1, controlled=GRAPH.split.test, flips="add", threat="evasion"
    )
    other = replace(with_shuffled_test_labels(GRAPH), adjacency=other.adjacency)
    own = graphrobust.train(GRAPH, "gcn")
    fits = [
        {
            each.name: each.make().weights
            for each in Remedies(own, graph, metric, level, 0, Runtime("cpu", None))
        }
        for graph in (GRAPH, other)
    ]
    assert len(fits[0]) == 8
    torch.testing.assert_close(*fits, rtol=0, atol=0)
    assert (validation_as_test(GRAPH).y[GRAPH.split.test] == -1).all()


def _after_one(stopping):
    return stopping.epochs >= 1


def test_it_says_so_when_nothing_beats_the_floor_and_keeps_a_users_file():
    graph = graphrobust.generate(nodes=100, features=4, phi=0, split="40/30/30", seed=1)
    trained = graphrobust.train(graph, "gcn")
    options = {"ratio": 0.3, "effort": "quick", "only": "monotone", "out": "out"}
    result = graphrobust.remedy(trained, graph, min_accuracy=1, **options)
    assert result[0]["beats_floor"] is False and result.exit_status == 1
    assert "Nothing beats the floor" in str(result) and "monotone: It guards one" in str(result)
    Path("out/chosen.py").write_text("mine")
    with pytest.raises(InputError, match="not replaced"):
        graphrobust.remedy(trained, graph, **options)


def test_what_leaves_no_choice_is_no_success(shipped):
    with pytest.raises(WorkError, match="time limit"):
        graphrobust.remedy(shipped, GRAPH, time_limit=1e-6, **FRAUD, **RECALL)
    with pytest.raises(InputError, match="after training"):
        graphrobust.remedy(shipped, GRAPH, threat="poisoning")
    with pytest.raises(InputError, match="monotone"):
        graphrobust.remedy(shipped, GRAPH, only="monotnoe")
    assert not list(Path().rglob("chosen.*"))


def test_a_function_has_a_floor_without_edges_too():
    def summed(x, edge_index):
        return x[:, :2].index_add(0, edge_index[1], x[edge_index[0], :2])

    given = graphrobust.train(GRAPH, summed, trained_on_split=True)
    remedies = Remedies(given, GRAPH, Metric(), AuditLevel(0.1, {}), 0, Runtime("cpu", None))
    (floor,) = (each.make() for each in remedies if each.name == "no-edges")
    np.testing.assert_allclose(floor.scores(GRAPH), GRAPH.x[:, :2], atol=1e-6)


def test_validation_nodes_stand_in_for_listed_test_nodes():
    split = GRAPH.split
    owned = split.test[GRAPH.y[split.test] == 1][:10].tolist()
    level = standing_in(AuditLevel(0.1, {"controlled": owned}), GRAPH, Metric("recall", 1))
    nodes = level.words["controlled"]
    assert len(nodes) == 10 and np.isin(nodes, split.val).all() and GRAPH.y[nodes].all()


@pytest.mark.parametrize("name", FORWARDS)
def test_a_written_model_scores_as_the_checkpoint_does(name):
    data, trained = GRAPH.to_pyg(), graphrobust.train(GRAPH, name, params={"epochs": 3})
    one_way = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    scores = portable(trained, GRAPH)(data.x, one_way)
    np.testing.assert_allclose(scores, trained.scores(GRAPH), atol=1e-4)


@pytest.mark.parametrize("name", ["monotone", "mlp", "rung"])
def test_so_does_one_of_a_graph_with_types_and_edge_values(name):
    data = shop(values=True)
    graph = Graph.from_pyg(data, keep="directions,weights,edge-features")
    trained = graphrobust.train(graph, name, params={"epochs": 3})
    given = (data.x_dict, data.edge_index_dict, data.edge_weight_dict, data.edge_attr_dict)
    expected = trained.scores(graph)[graph.of_labelled_type]
    np.testing.assert_allclose(portable(trained, graph)(*given), expected, atol=1e-4)


def test_so_does_one_of_directed_arcs_and_one_without_edges():
    data = GRAPH.to_pyg().edge_subgraph(torch.arange(0, 2 * GRAPH.num_edges, 2))
    del data.graphrobust
    data.edge_weight = torch.linspace(-3, 3, data.num_edges)
    graph = Graph.from_pyg(data, keep="directions,weights")
    for name, harden in (("monotone", None), ("gcn", "no-edges")):
        trained = graphrobust.train(graph, name, params={"epochs": 3}, harden=harden)
        scores = portable(trained, graph)(data.x, data.edge_index, data.edge_weight)
        np.testing.assert_allclose(scores, trained.scores(graph), atol=1e-4)


def test_a_users_own_class_gets_its_weights_and_is_told_its_threshold(shipped):
    own = graphrobust.train(
        GRAPH, Sage, weights=shipped, trained_on_split=True, positive=1, threshold=0.25
    )
    with pytest.raises(ValueError, match=r"Load chosen\.pt into your .*0\.25"):
        portable(own, GRAPH)
    torch.testing.assert_close(torch.load("out/chosen.pt"), shipped.module.state_dict())
