"""Python that was written for the pinned release still runs."""

import dataclasses
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import graphrobust
from tests.compatibility import offer
from tests.compatibility.release import each_pinned, pinned
from tests.helpers import cli

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


@each_pinned("python")
def test_a_public_name_takes_every_call_that_it_took(name, before):
    now = offer.python_api()[name]
    assert now.keys() == before.keys()
    assert now.get("type") == before.get("type")
    assert set(now.get("caught_by", [])) >= set(before.get("caught_by", []))

    parameters = {parameter["name"]: parameter for parameter in now.get("parameters", [])}
    order = list(parameters)
    for position, old in enumerate(before.get("parameters", [])):
        new = parameters.pop(old["name"])
        assert new["kind"] == old["kind"], old["name"]
        if old["kind"] in POSITIONAL:
            assert order.index(old["name"]) == position, old["name"]
        if "default" in old:
            assert new.get("default") == old["default"], old["name"]
    for added in parameters.values():
        assert "default" in added or added["kind"] in VARIADIC, added["name"]


def test_a_trained_model_and_its_evaluation_have_their_members(old_files):
    attacked = graphrobust.load("evasion.npz")
    trained = graphrobust.train(
        attacked, "evennet", seed=3, params={"epochs": 4}, tune={"alpha": [0.1, 0.5]}, cache={}
    )
    info = trained.info
    assert (info.model, info.seed, info.epochs_run) == ("evennet", 3, 4)
    assert info.params["epochs"] == 4 and len(info.tuning) == 2 and 0 <= info.val_accuracy <= 1
    trained.save("saved.safetensors")
    assert graphrobust.load("saved.safetensors").weights.keys() == trained.weights.keys()

    result = graphrobust.evaluate(trained, attacked, hops=3, device="cpu", threads=1)
    assert isinstance(result, graphrobust.Evaluation)
    assert result.accuracy_drop == result.clean_accuracy - result.accuracy
    (walks,) = result.homophily
    assert (walks.hops, walks.gap) == (3, walks.test - walks.train)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.accuracy = 1.0


def test_a_graph_comes_from_and_goes_to_other_libraries(old_files):
    graph = graphrobust.load("clean.npz")
    split = {phase: getattr(graph.split, phase) for phase in ("train", "val", "test")}
    data = graph.to_pyg()
    assert graphrobust.Graph.from_pyg(data).digest == graph.digest
    from_arrays = graphrobust.Graph.from_scipy(graph.adjacency, graph.x, graph.y, split=split)
    assert from_arrays.digest == graph.digest

    network = nx.from_scipy_sparse_array(graph.adjacency)
    nx.set_node_attributes(network, dict(enumerate(graph.y.tolist())), "label")
    assert (graphrobust.Graph.from_networkx(network, seed=1).adjacency != graph.adjacency).nnz == 0

    attacked = graphrobust.attack(data, "random", ratio=0.1, threat="evasion")
    assert type(attacked) is type(data)
    trained = graphrobust.load("mlp.safetensors")
    assert graphrobust.evaluate(trained, attacked).accuracy_drop == 0


def test_flips_are_adopted_and_a_graph_is_exported(old_files):
    graph = graphrobust.load("named.npz")
    adopted = graphrobust.adopt(
        graph, "flips-nodes-0.02-1-0.csv", threat="evasion", method="theirs", holds="flips"
    )
    assert adopted.perturbation.flips.tolist() == [[3, 6], [9, 12], [15, 18]]
    (file,) = graphrobust.export(adopted, "graph.graphml", "graphml")
    assert list(nx.read_graphml(file)) == graph.node_ids


@pytest.mark.parametrize("knows_test_labels", [False, True])
def test_a_users_attack_gets_its_task(old_files, knows_test_labels):
    graph = graphrobust.load("clean.npz")
    tasks = []

    def star(task, centre=0):
        tasks.append(task)
        return np.array([[centre, other] for other in range(task.budget)])

    star.threat, star.aim, star.knows_test_labels = "poisoning", "transfer", knows_test_labels
    attacked = graphrobust.attack(
        graph, star, ratio=0.05, seed=7, params={"centre": 59}, device="cpu", threads=1
    )
    (task,) = tasks
    assert isinstance(task, graphrobust.AttackTask)
    assert (task.threat, task.seed, task.device, task.threads) == ("poisoning", 7, "cpu", 1)
    assert task.budget == int(0.05 * graph.num_edges)
    assert task.nodes.tolist() == list(range(graph.num_nodes))
    assert (task.graph.adjacency != graph.adjacency).nnz == 0
    assert (task.graph.y[graph.split.test] >= 0).all() == knows_test_labels
    assert task.rng().random() == np.random.default_rng([7, 0, *b"attack"]).random()
    assert attacked.threat == "poisoning"
    assert attacked.perturbation.flips.tolist() == [[other, 59] for other in range(task.budget)]


def test_a_packages_entry_points_name_a_model_and_an_attack(old_files, monkeypatch):
    distribution = Path("site/theirs-1.0.dist-info")
    distribution.mkdir(parents=True)
    (distribution / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    (distribution / "entry_points.txt").write_text(
        "[graphrobust.models]\ntheir-net = their_package:Net\n"
        "[graphrobust.attacks]\ntheir-hub = their_package:hub\n"
    )
    Path("own.py").rename("site/their_package.py")
    monkeypatch.syspath_prepend(Path("site").resolve())

    record = cli(
        "attack clean.npz --method their-hub --ratio 0.05 --set rank=1 "
        "| train - --model their-net --set epochs=2 --set hidden=3 | evaluate -"
    ).record
    assert (record["method"], record["attack_params"]["rank"]) == ("their-hub", 1)
    assert (record["model"], record["params"]["hidden"]) == ("their-net", 3)
    listed = {f"{record['kind']} {record['name']}" for record in cli("list").records}
    assert listed - pinned("catalogue").keys() >= {"model their-net", "attack their-hub"}
