"""Block attacks, attacks aimed at a model, and node injection."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

import graphrobust
from graphrobust import Graph, InputError, NotApplicableError
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.base import Names
from graphrobust.graphs.features import as_features
from graphrobust.models import MODELS
from tests.helpers import CPU, cli, dense, random_graph

EVADABLE = [name for name in MODELS.builtin if name not in ("mlp", "prognn", "adamic-adar")]
SHALLOW = {"gcnii": {"layers": 4}, "soft-median": {"neighbours": 12}}


def accuracy(trained, graph):
    return graphrobust.evaluate(trained, graph).accuracy


@pytest.fixture(scope="module")
def easy():
    return graphrobust.generate(
        nodes=200, features=16, degree=6, phi=0.6, feature_strength=3, split="30/20/50", seed=1
    )


@pytest.mark.parametrize("name", EVADABLE)
def test_every_model_falls_further_to_an_adaptive_attack_than_to_random_flips(name, easy):
    trained = graphrobust.train(easy, name, params={"epochs": 40, **SHALLOW.get(name, {})})
    control = accuracy(trained, graphrobust.attack(easy, "random", ratio=0.15, threat="evasion"))
    for method in ("pgd", "grbcd"):
        params = {"steps": 20, "true_labels": True, "loss": "probability-margin"}
        params |= {"block_size": 2000} if method == "grbcd" else {}
        attacked = graphrobust.attack(easy, method, ratio=0.15, victim=trained, params=params)
        assert attacked.perturbation.attack.aim == "adaptive"
        assert accuracy(trained, attacked) < control - 0.05


@pytest.mark.parametrize("name", [name for name in EVADABLE if MODELS[name].load().linear_in_edges])
def test_the_taped_gradient_of_a_block_is_autograds(name, small, monkeypatch):
    trained = graphrobust.train(small, name, params={"epochs": 3})
    task = AttackTask(small, 5, "evasion", np.arange(200), 0, "cpu", victim=trained)
    objective = Objective.of(task, CPU, "test", "cross-entropy")
    flips = SoftFlips.none(small.adjacency)
    non_edges = np.argwhere(np.triu(dense(small.adjacency) == 0, 1))[::50]
    taped = objective.gradient_at(flips, non_edges)
    monkeypatch.setattr(objective.model, "linear_in_edges", False)
    by_autograd = objective.gradient_at(flips, non_edges)
    np.testing.assert_allclose(taped, by_autograd, atol=1e-4 * abs(taped).max())


def test_svds_stand_in_is_exact_on_its_own_graph_and_follows_an_edge_to_a_hub():
    graph = random_graph(nodes=60, density=0.4)
    model = MODELS["gcn-svd"].build({"hidden": 8, "dropout": 0.0, "rank": 1}, 5, 3)
    x = torch.tensor(graph.x)
    attacked = graphrobust.attack(graph, "random", ratio=0.01)
    clean = SparseMatrix.from_scipy(graph.adjacency, CPU, symmetric=True)
    changed = SparseMatrix.from_scipy(attacked.adjacency, CPU, symmetric=True)
    near = model.preparer_near(clean)
    before, after = (model(model.prepare(x, adjacency)) for adjacency in (clean, changed))
    torch.testing.assert_close(model(near(x, clean)), before)
    assert (model(near(x, changed)) - after).norm() < 0.3 * (before - after).norm()


def test_against_a_filter_only_edges_that_pass_it_are_added(small):
    trained = graphrobust.train(small, "gcn-jaccard", params={"threshold": 0.4, "epochs": 5})
    attacked = graphrobust.attack(
        small, "prbcd", ratio=0.05, victim=trained, params={"steps": 5, "block_size": 500}
    )
    unit = small.x / np.linalg.norm(small.x, axis=1, keepdims=True)
    first, second = attacked.perturbation.flips[attacked.added].T
    assert len(first) and ((unit[first] * unit[second]).sum(1) >= 0.4 - 1e-6).all()


def test_records_say_whether_the_attack_knew_the_tested_model(small_file):
    attack = "attack - --victim - --method prbcd --ratio 0.05 --set steps=5"
    aimed = cli(f"train {small_file} --model gcn | {attack}")
    assert cli("evaluate -", aimed.out).record["aim"] == "adaptive"
    assert cli("train - --model evennet | evaluate -", aimed.out).record["aim"] == "transfer"
    by_file = f"attack {small_file} --victim {aimed.record['checkpoint']} --ratio 0.05"
    assert cli(f"{by_file} --method prbcd --set steps=5").record["graph"] == aimed.record["graph"]
    assert cli(f"{by_file} --method dice").refused("cannot be aimed")
    assert cli(f"{by_file} --method pgd --threat poisoning").refused("evasion")
    assert cli(by_file.replace(small_file, "csbm", 1) + " --method pgd").refused("another graph")


@pytest.mark.parametrize(
    ("model", "aim"),
    [
        ("torch_geometric.nn.models:GCN --set hidden_channels=8 --set num_layers=2", "adaptive"),
        ("tests.attacks.search.support:Sage", "adaptive"),
        ("tests.attacks.search.support:SumsByHand", "transfer"),
    ],
)
def test_a_users_model_is_attacked_directly_if_it_gives_an_edge_gradient(small_file, model, aim):
    trained = cli(f"train {small_file} --model {model} --set epochs=5")
    run = cli("attack - --victim - --method prbcd --ratio 0.05 --set steps=3", trained.out)
    assert cli("evaluate -", run.out).record["aim"] == aim
    assert ("no gradient" in run.err) == (aim == "transfer")


def test_prognn_cannot_be_a_victim(small):
    trained = graphrobust.train(small, "prognn", params={"epochs": 1})
    with pytest.raises(NotApplicableError):
        graphrobust.attack(small, "pgd", ratio=0.1, victim=trained)


def test_optimised_features_beat_random_ones_and_similarity_hides_them(easy):
    trained = graphrobust.train(easy, "gcn")

    def injected(**params):
        return graphrobust.attack(
            easy, "injection", ratio=0.3, victim=trained, params={"steps": 100, **params}
        )

    def likeness(graph):
        unit = graph.x / np.linalg.norm(graph.x, axis=1, keepdims=True)
        return np.prod(unit[graph.perturbation.flips], axis=1).sum(1).mean()

    assert accuracy(trained, injected(similarity=0)) < accuracy(trained, injected(steps=0)) - 0.05
    assert likeness(injected(similarity=10)) > likeness(injected(similarity=0)) + 0.1


@pytest.mark.parametrize("sparse_features", [False, True])
def test_injected_nodes_pass_through_files_pyg_and_export(small, sparse_features):
    x = as_features(small.x > 0.3) if sparse_features else small.x
    clean = replace(small, x=x, names=Names(nodes=["injected-1", *map(str, range(199))]))
    attacked = graphrobust.attack(clean, "injection", ratio=0.1, params={"steps": 3})
    flips = attacked.perturbation.flips
    new_x = dense(attacked.x)[200:]
    assert np.bincount(flips[:, 1])[200:-1].tolist() == [20] * (len(new_x) - 1)
    assert np.isin(flips[:, 0], small.split.test).all()
    assert (dense(x).min(0) <= new_x).all() and (new_x <= dense(x).max(0)).all()
    attacked.save("g.npz")
    for copy in (graphrobust.load("g.npz"), Graph.from_pyg(attacked.to_pyg())):
        assert (copy.digest, copy.clean.digest) == (attacked.digest, clean.digest)
        assert copy.clean.names == clean.names
    record = cli("train g.npz --model h2gcn --set epochs=2 | evaluate - --predictions p.csv").record
    assert (record["nodes"], record["injected"], record["added"]) == (200, len(new_x), len(flips))
    graphrobust.export(attacked, "g.csv")
    from_tables = graphrobust.generate(edges="g-edges.csv", node_table="g-nodes.csv")
    assert from_tables.digest == attacked.digest


def test_injection_needs_features(small):
    with pytest.raises(InputError, match="no features"):
        graphrobust.attack(replace(small, x=as_features(small.x[:, :0])), "injection", ratio=0.1)


def test_a_step_keeps_nothing_of_its_graph(small):
    task = AttackTask(small, 10, "evasion", np.arange(small.num_nodes), 1)
    adjacency = SoftFlips.none(small.adjacency).adjacency(CPU)
    values = weakref.ref(adjacency.values)
    objective = Objective.of(task, CPU, "test", "margin")
    looped = []
    spy = replace(objective, prepare=lambda x, a: note(objective.prepare(x, a), looped))
    spy.pair_gradient(adjacency)
    del adjacency
    assert values() is None and looped[0]() is None


def note(prepared, seen):
    seen.append(weakref.ref(prepared[1]))
    return prepared
