"""A label budget: what it allows, what a file keeps of it, and the attacks that spend it."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrobust
from graphrobust import Found, InputError, WorkError
from graphrobust.attacks.propagation import propagated_rows
from graphrobust.attacks.ridge_surrogate import weights_by_label
from graphrobust.graphs.views import view
from tests.helpers import cli, dense, graphs, normalized, random_graph, with_shuffled_test_labels
from tests.models import shapes
from tests.typed_graphs import shop

GRAPH = random_graph(nodes=30)
TRAIN, VAL, TEST = GRAPH.split.train, GRAPH.split.val, GRAPH.split.test
BRIEF = {"epochs": 5, "hidden": 4}


def other_classes(nodes):
    return {node: (GRAPH.y[node] + 1) % 3 for node in nodes}


def changed(attacked):
    return np.flatnonzero(attacked.y != attacked.clean.y)


@settings(max_examples=25)
@given(
    graphs,
    st.sampled_from(["label-noise", "label-flip"]),
    st.sampled_from([0, 1, 2, 50, 0.5, 1.0]),
    st.booleans(),
    st.booleans(),
)
def test_the_budget_is_spent_on_allowed_labels_alone(graph, method, budget, inductive, controls):
    graph = replace(graph, split=replace(graph.split, inductive=inductive))
    labelled = {*graph.split.train, *graph.split.val}
    words = {"controlled": range(0, graph.num_nodes, 2)} if controls else {}
    graphrobust.attack(graph, method, label_budget=budget, **words).save("attacked.npz")
    attacked = graphrobust.load("attacked.npz")
    allowed = labelled & {*words.get("controlled", labelled)}
    count = int(budget * len(labelled)) if isinstance(budget, float) else budget
    assert {*changed(attacked)} <= allowed
    assert len(changed(attacked)) == min(count, len(allowed))
    assert (attacked.clean.digest, attacked.threat) == (graph.digest, "poisoning")
    assert (attacked.adjacency != graph.adjacency).nnz == 0


def test_pair_noise_gives_the_next_class_and_uniform_noise_any_other():
    def steps(kind):
        attacked = graphrobust.attack(GRAPH, "label-noise", label_budget=1.0, params={"kind": kind})
        return {*((attacked.y - GRAPH.y) % 3)[changed(attacked)]}

    assert (steps("pair"), steps("uniform")) == ({1}, {1, 2})


@pytest.mark.parametrize("features", [4, 40])
def test_the_surrogate_is_ridge_regression_on_two_steps_of_a_gcn(features):
    from sklearn.linear_model import Ridge

    graph = random_graph(nodes=30, features=features)
    step = normalized(torch.tensor(dense(graph.adjacency)) + torch.eye(30)).numpy()
    train = graph.split["train"]
    z, labels = (step @ step @ graph.x)[train], np.eye(3)[graph.y[train]]
    ridge = Ridge(np.square(z).sum(axis=1).mean(), fit_intercept=False).fit(z, labels)
    ours = weights_by_label(propagated_rows(view(graph, "train"))) @ labels
    np.testing.assert_allclose(ours, ridge.coef_.T, atol=1e-5)


def test_aimed_flips_do_twice_the_harm_of_random_ones_on_cora(datasets):
    graph, cache = graphrobust.generate("cora", seed=3), {}

    def harm(method):
        attacked = graphrobust.attack(graph, method, label_budget=0.1)
        trained = graphrobust.train(attacked, "gcn", cache=cache)
        return graphrobust.evaluate(trained, attacked).accuracy_drop

    assert harm("label-flip") > max(2 * harm("label-noise"), 0.1)


def test_aimed_flips_read_no_test_label_and_follow_their_goal(small):
    def flipped(graph=small, **options):
        attacked = graphrobust.attack(graph, "label-flip", label_budget=3, **options)
        return attacked.perturbation.label_changes

    np.testing.assert_array_equal(flipped(), flipped(with_shuffled_test_labels(small)))
    for positive in (0, 1):
        changes = flipped(params={"metric": "recall", "positive": positive})
        assert (changes[:, 1] == positive).all()
    targets = small.split.train[:15]
    assert not np.isin(flipped(target_nodes=targets)[:, 0], targets).any()


def test_the_twin_trains_on_the_clean_labels_and_scores_use_the_true_ones(small):
    attacked = graphrobust.attack(small, "label-noise", label_budget=1.0)
    record = graphrobust.measure(graphrobust.train(attacked, "gcn"), attacked, max_drop=0.2)
    clean = graphrobust.evaluate(graphrobust.train(small, "gcn"), small)
    assert record["clean_accuracy"] == clean.accuracy > 0.7 > 0.3 > record["accuracy"]
    assert (record["labels_changed"], record["labels_allowed"], record["passed"]) == (40, 40, False)
    with pytest.raises(InputError, match="not trained on it"):
        graphrobust.evaluate(graphrobust.train(small, "gcn"), attacked)


def in_place(task):
    task.graph.y[TRAIN[0]] = other_classes(TRAIN)[TRAIN[0]]
    return []


def as_an_array(task):
    y = torch.tensor(task.graph.y)
    y[TRAIN[0]] = other_classes(TRAIN)[TRAIN[0]]
    return Found([], labels=y)


def as_a_mapping(task):
    return Found([], labels={**other_classes(TRAIN[:1]), TRAIN[1]: GRAPH.y[TRAIN[1]]})


@pytest.mark.parametrize("own", [in_place, as_an_array, as_a_mapping])
def test_a_users_change_counts_under_a_budget_and_is_an_error_without(own):
    assert changed(graphrobust.attack(GRAPH, own, label_budget=1)).tolist() == [TRAIN[0]]
    with pytest.raises(WorkError, match="without a label_budget"):
        graphrobust.attack(GRAPH, own, ratio=0.1)
    with pytest.raises(WorkError, match="1 new labels on a label_budget of 0"):
        graphrobust.attack(GRAPH, own, label_budget=0)


@pytest.mark.parametrize(
    ("labels", "fault"),
    [
        (other_classes(TEST[:1]), "outside the training and validation sets"),
        (other_classes(VAL[:1]), "not controlled"),
        (other_classes(TRAIN[:3]), "3 new labels"),
        ({TRAIN[0]: 3}, "no class"),
        ({TRAIN[0]: -1}, "no class"),
        ({TRAIN[0]: 0.5}, "a class's number"),
        ({30: 0}, "does not exist"),
        ([0, 1], "no 30 class numbers"),
    ],
)
def test_faulty_labels_are_caught(labels, fault):
    with pytest.raises(WorkError, match=fault):
        graphrobust.attack(
            GRAPH, lambda task: Found([], labels=labels), label_budget=2, controlled=TRAIN
        )


def test_a_users_attack_may_spend_flips_and_labels_and_must_use_both():
    def both(task, count=4):
        nodes = task.label_rules.take([*TEST, *TRAIN[:count], *TRAIN[:count]])
        return Found(task.random_additions(), labels=other_classes(nodes))

    def record(count):
        words = {"ratio": 0.1, "label_budget": 4, "params": {"count": count}}
        attacked = graphrobust.attack(GRAPH, both, **words)
        trained = graphrobust.train(attacked, "gcn", params=BRIEF)
        return graphrobust.measure(trained, attacked, min_accuracy=0)

    whole, part = record(9), record(2)
    assert (whole["added"], whole["labels_changed"]) == (GRAPH.num_edges // 10, 4)
    assert whole["passed"] and not part["passed"]
    assert part["warnings"][-1]["message"] == "The attack changed 2 of 4 labels."


def test_a_procedure_that_keeps_its_own_labels_is_no_evidence():
    def stale(model, data, seed):
        data.y = torch.tensor(GRAPH.y)
        shapes.fit(model, data, seed, steps=3)

    attacked = graphrobust.attack(GRAPH, "label-flip", label_budget=3)
    trained = graphrobust.train(attacked, shapes.Plain, procedure=stale)
    with pytest.raises(graphrobust.NotApplicableError, match="labels that it is given"):
        graphrobust.evaluate(trained, attacked)


@pytest.mark.parametrize("key", ["labels", "label_changes"])
def test_an_edited_file_is_refused(key):
    attacked = graphrobust.attack(GRAPH, "label-noise", label_budget=2)
    attacked.save("attacked.npz")
    with np.load("attacked.npz") as stored:
        arrays = dict(stored)
    arrays["labels"] = GRAPH.y
    if key == "label_changes":
        arrays[key] = arrays[key][:0]
    np.savez("attacked.npz", **arrays)
    with pytest.raises(InputError, match="was changed"):
        graphrobust.load("attacked.npz")


@pytest.mark.parametrize("method", ["label-noise", "label-flip"])
def test_a_graph_with_types_comes_back_from_pyg_and_from_its_export(method):
    graph = graphrobust.Graph.from_pyg(shop())
    attacked = graphrobust.attack(graph, method, label_budget=3)
    again = graphrobust.Graph.from_pyg(attacked.to_pyg())
    assert (again.digest, again.clean.digest) == (attacked.digest, graph.digest)
    graphrobust.export(attacked, "g.csv")
    assert len(list(csv.DictReader(Path("g-labels.csv").read_text().splitlines()))) == 3
    np.save("labels.npy", attacked.y[graph.of_labelled_type])
    for file in ("g-labels.csv", "g-nodes-account.csv", "labels.npy"):
        adopted = graphrobust.adopt(graph, file, threat="poisoning", label_budget=3)
        assert adopted.digest == attacked.digest != graph.digest
    with pytest.raises(InputError, match="3 new labels on a label_budget of 2"):
        graphrobust.adopt(graph, "labels.npy", threat="poisoning", label_budget=2)


def test_adopting_edges_drops_no_changed_label(small, small_file, without_figures):
    attacked = graphrobust.attack(small, "label-noise", label_budget=2)
    graphrobust.export(attacked, "theirs.npz")
    assert cli(f"attack {small_file} --from theirs.npz --threat poisoning").refused("2 labels")
    np.save("labels-2.npy", attacked.y)
    adopted = {"from": "labels-{label_budget}.npy", "label_budget": 2}
    spec = {"datasets": small_file, "attacks": adopted, "models": "mlp", "params": BRIEF}
    assert graphrobust.run(spec, out="results")[1]["labels_changed"] == 2


def test_each_budget_of_a_command_has_its_own_file(small_file):
    records = cli(f"attack {small_file} --method label-noise --label-budget 10%,0.1,0.25").records
    assert [(each["label_budget"], each["labels_changed"]) for each in records] == [
        (0.1, 4),
        (0.25, 10),
    ]
    assert len({each["graph"] for each in records}) == 2
    too_small = f"attack {small_file} --method label-noise --label-budget 0.01"
    gated = cli(f"{too_small} | train - --model mlp --set epochs=2 | evaluate - --min-accuracy 0")
    assert gated.refused("less than one label")


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("attack {} --method dice --label-budget 3", "Use the native label-noise, label-flip"),
        ("attack {} --method label-flip --ratio 0.1", "Give --label-budget"),
        ("attack {} --method label-flip --ratio 0.1 --label-budget 3", "no --ratio"),
        ("attack {} --method label-flip --label-budget 3 --threat evasion", "needs poisoning"),
        ("attack {} --method label-flip --label-budget 3,0.1", "both counts and shares"),
        ("attack {} --method label-flip --label-budget 1.5", "share of the training"),
        ("attack {} --method backdoor --label-budget 3 --set target_class=x", "no class 'x'"),
        ("generate {} --task link | attack - --method label-flip --label-budget 3", "not apply"),
        ("train {} --model gcn --harden adversarial --label-budget 3", "changes no labels"),
        ("audit gcn.safetensors --graph {} --label-budget 3", "changes no labels"),
        ("remedy gcn.safetensors --graph {} --label-budget 3", "changes no labels"),
    ],
)
def test_what_cannot_honour_a_label_budget_says_so(small_file, command, problem):
    assert cli(command.format(small_file)).refused(problem)


@pytest.mark.parametrize(
    ("attack", "problem"),
    [
        ({"method": "audit"}, "changes no labels"),
        ({"method": "label-noise", "threat": "evasion"}, "needs poisoning"),
        ({"method": "backdoor", "ratio": 0.1}, "changes labels"),
    ],
)
def test_a_spec_says_so_before_any_work(attack, problem):
    spec = {"datasets": "csbm", "models": "mlp", "attacks": {**attack, "label_budget": 3}}
    with pytest.raises(InputError, match=problem):
        graphrobust.run(spec, dry_run=True)
