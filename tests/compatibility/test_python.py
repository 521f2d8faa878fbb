"""Python that was written for a pinned release still runs."""

import dataclasses
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import graphrobust
from tests.compatibility import offer
from tests.compatibility.release import RELEASES, each_pinned
from tests.helpers import cli

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
# Removed on purpose, each with its upgrade step in the changelog.
REMOVED_ARGUMENTS = {("audit", "suite")}


@pytest.fixture
def release():
    """These programs need files, and it does not matter whose."""
    return RELEASES[-1]


@each_pinned("python")
def test_a_public_name_takes_every_call_that_it_took(release, name, before):
    now = offer.python_api()[name]
    assert now.keys() >= before.keys()
    assert now.get("type") == before.get("type")
    assert set(now.get("caught_by", [])) >= set(before.get("caught_by", []))
    if "parameters" not in before:
        return

    parameters = {parameter["name"]: parameter for parameter in now["parameters"]}
    order = list(parameters)
    for position, old in enumerate(before["parameters"]):
        if (name, old["name"]) in REMOVED_ARGUMENTS:
            assert old["name"] not in parameters
            continue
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


def test_an_adaptive_attack_asks_its_victim(old_files):
    graph, trained = graphrobust.load("clean.npz"), graphrobust.load("gcn.safetensors")

    def asking(task):
        pairs = np.array([[0, 1], [2, 3]])
        assert task.victim.digest == trained.digest and task.metric is not None
        assert task.goal is None and task.feature_rules is None
        assert task.scores(flips=()) == pytest.approx(trained.scores(graph), abs=1e-5)
        assert not np.allclose(task.scores(pairs), task.scores())
        slopes = task.edge_gradients(flips=(), pairs=pairs, loss=lambda scores: scores[0, 0])
        assert slopes.shape == (2,) and slopes[0] != 0
        return pairs

    asking.aim = "adaptive"
    attacked = graphrobust.attack(graph, asking, ratio=0.1, victim=trained)
    assert attacked.perturbation.flips.tolist() == [[0, 1], [2, 3]]


def test_an_attack_on_targets_keeps_to_its_rules_and_edits_features(old_files):
    graph, made = graphrobust.load("clean.npz"), []

    def strangers(task):
        (target,) = task.goal
        task.shared(key="once", make=lambda: made.append(target))
        pairs = np.stack([np.full(len(task.nodes), target), task.nodes], axis=1)
        pairs = pairs[(task.nodes != target) & ~task.graph.has(pairs)]
        present = np.zeros(len(pairs), dtype=bool)
        assert task.rules.allowed(pairs=pairs, present=present).all()
        taken = task.rules.take(pairs=pairs, present=present, count=task.budget)

        rules = task.feature_rules
        clean, least, greatest = rules.bounds(nodes=task.goal)
        assert rules.editable[target] and ((least <= clean) & (clean <= greatest)).all()
        best = rules.best(nodes=task.goal, gains=np.ones_like(clean))
        edits = graphrobust.Edits(best.nodes, best.features, best.values)
        return graphrobust.Found(pairs[taken], edits=edits)

    attacked = graphrobust.attack(
        graph, strangers, target_nodes=[3, 4], flips_per_target=2, feature_budget=1
    )
    assert len(made) == 1 and attacked.separate and list(attacked.targets) == [3, 4]
    assert attacked.perturbation.edits.nodes.tolist() == [3, 4]
    assert attacked.threat_model.flips_per_target == 2
    assert attacked.copy_for(1).num_edges == graph.num_edges + 2
    result = graphrobust.evaluate(graphrobust.load("gcn.safetensors"), attacked)
    assert len(result.target_outcomes) == 2 and result.target_accuracy is not None


@pytest.mark.parametrize("name", ["rung", "vote", "own-convolved"])
def test_a_trained_model_gives_its_module_scores_and_predictions(old_files, name):
    graph = graphrobust.load("clean.npz")
    model = "own.py:Convolved" if name == "own-convolved" else None
    trained, data = graphrobust.load(f"{name}.safetensors", model=model), graph.to_pyg()
    output = trained.module(data.x, data.edge_index)
    scores = (output[0] if model else output).detach().numpy()
    assert not trained.module.training
    assert trained.scores(data) == pytest.approx(scores, abs=1e-4)
    assert trained.predict(graph).tolist() == scores.argmax(1).tolist()
    if model:
        assert trained.info.path in ("fast", "dense")
        type(trained.module)(8, 2, hidden=8).load_state_dict(trained.weights)


def test_whole_experiments_give_their_results(old_files, without_figures):
    graph, trained = graphrobust.load("clean.npz"), graphrobust.load("vote.safetensors")
    record = graphrobust.measure(trained, graphrobust.load("evasion.npz"), min_accuracy=1)
    assert record["passed"] is False and len(record["missed"]) >= 1

    spec = {"datasets": graph, "models": "gcn", "params": {"epochs": 2}}
    ran = graphrobust.run(spec | {"gates": {"min_accuracy": 1}}, out="ran")
    reported = graphrobust.report("ran", format="latex")
    audited = graphrobust.audit(
        graphrobust.load("gcn.safetensors"), graph, ratio=0.02, effort="quick"
    )
    certified = graphrobust.certify(trained, graph, radius=1, min_accuracy=0.1)
    for result, kind, passed in [
        (ran, graphrobust.RunResult, False),
        (audited, graphrobust.AuditResult, None),
        (certified, graphrobust.CertifyResult, True),
    ]:
        assert isinstance(result, kind) and result.folder.is_dir()
        assert list(result) == result.records == [result[0]]
        assert (result.passed, result.exit_status) == (passed, int(passed is False))
        assert bool(result) == (result.exit_status == 0)
    assert len(ran.missed) == 1 and "| gcn" in ran.text("markdown")
    assert [file.name for file in reported.files] == ["tables.tex"]
    assert audited[0]["worst_attack"] and certified.radii.max() == 1


def test_a_packages_entry_points_name_a_model_and_an_attack(old_files, release, monkeypatch):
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
    assert listed - release.pinned("catalogue").keys() >= {"model their-net", "attack their-hub"}
