"""Adversarial training: what it is trained against, what it may know, and what it refuses."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import graphrobust
from graphrobust import InputError
from graphrobust.defences.adversarial import AdversarialTrainer, Adversary
from graphrobust.graphs.views import view
from graphrobust.training.carrying_over import class_weights_of
from graphrobust.training.model_under_test import ModelUnderTest
from tests.attacks.search.support import PlainGCN, Sage, SumsByHand
from tests.helpers import CPU, cli, dense, with_shuffled_test_labels

OPTIONS = {"nodes": 100, "features": 8, "degree": 6, "feature_strength": 5, "seed": 1}
GRAPH = graphrobust.generate(**OPTIONS, split="20/20/20/40", inductive=True)
QUICK = {"epochs": 2, "attack_steps": 1, "warm_up": 1}
FLAGS = "--harden adversarial --set epochs=1 --set attack_steps=1"


def hardened(graph=GRAPH, model="gcn", **threat_model):
    return graphrobust.train(graph, model, harden="adversarial", params=QUICK, **threat_model)


def test_a_fourth_percentage_leaves_nodes_in_no_set():
    whole = graphrobust.generate(**OPTIONS, split="20/20/60").split
    assert [len(GRAPH.split[phase]) for phase in ("train", "val", "test")] == [20, 20, 20]
    np.testing.assert_array_equal(GRAPH.split.train, whole.train)
    assert np.isin(GRAPH.split.test, whole.test).all()


def test_the_adversary_keeps_the_threat_model_and_does_harm():
    trained = graphrobust.train(GRAPH, "gcn", params={"epochs": 30})
    model, seen = ModelUnderTest(trained, CPU).instance(), view(GRAPH, "val")
    against = {"ratio": 0.1, "local_budget": 0.5, "flips": "add", "controlled": "class:1"}
    adversary = Adversary(GRAPH, "val", seen.targets, seen.y, against | {"feature_budget": 1}, CPU)
    attacked = adversary.attacked(model, 5, 0)
    change = dense(attacked.adjacency - seen.adjacency)
    assert change.min() == 0 < change.sum() / 2 <= 0.1 * GRAPH.num_edges
    assert (change.sum(1) <= seen.adjacency.sum(1) // 2).all()
    assert not change[seen.y != 1][:, seen.y != 1].any()
    edits = (attacked.x != seen.x).sum(1)
    assert edits.max() == 1 and not edits[seen.y != 1].any()
    before, after = (model(model.prepare_view(each, CPU)).argmax(1) for each in (seen, attacked))
    assert (after[seen.targets].numpy() != seen.labels).sum() > (
        before[seen.targets].numpy() != seen.labels
    ).sum()
    assert all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize("inductive", [True, False])
def test_no_test_label_matters_and_a_transductive_split_is_warned_of(inductive):
    graph = graphrobust.generate(**OPTIONS, split="20/20/60", inductive=inductive)
    by_class = {"controlled": "1", "target_nodes": "1", "flips_per_target": 1}
    first, again = (
        hardened(each, **by_class) for each in (graph, with_shuffled_test_labels(graph))
    )
    assert first.digest == again.digest
    messages = [each["message"] for each in graphrobust.measure(first, graph)["warnings"]]
    assert any("memorised" in message for message in messages) != inductive


@pytest.mark.parametrize(
    ("model", "is_reached"), [(PlainGCN, True), (Sage, True), (SumsByHand, False)]
)
def test_a_users_model_is_attacked_itself_if_it_gives_a_gradient(model, is_reached, caplog):
    trained = hardened(model=model)
    assert trained.info.trained_against == {"ratio": 0.05, "local_budget": 0.5}
    assert trained.info.val_score is not None
    assert ("attacks on a GCN" in caplog.text) != is_reached


def test_flags_a_spec_and_python_train_the_same_model_which_needs_no_file_again(without_figures):
    GRAPH.save("graph.npz")
    nodes = GRAPH.split.train[:5].tolist()
    Path("own.txt").write_text("\n".join(map(str, nodes)))
    record = cli(
        f"train graph.npz --model gcn {FLAGS} --controlled own.txt --controlled-budget 2"
    ).record
    assert record["trained_against"] == {"controlled": "listed", "controlled_budget": 2}
    words = {"harden": "adversarial", "params": {"epochs": 1, "attack_steps": 1}}
    words |= {"controlled_budget": 2}
    model = {"model": "gcn", "controlled": "own.txt", **words}
    (cell,) = graphrobust.run({"datasets": "graph.npz", "seeds": 1, "models": model}, out="results")
    Path("own.txt").unlink()
    loaded = graphrobust.load(record["checkpoint"])
    assert {
        graphrobust.load(cell["checkpoint"]).digest,
        graphrobust.train(GRAPH, "gcn", controlled=nodes, **words).digest,
        graphrobust.train(GRAPH, loaded.model_entry(), params=loaded.info.params).digest,
    } == {loaded.digest}
    assert cli(f"certify {record['checkpoint']}").refused("only trained adversarially")


def test_what_adversarial_training_cannot_do_is_refused():
    assert cli("train csbm --model gcn --local-budget 0.5").refused("--harden adversarial")
    assert cli(f"train csbm --model gcn {FLAGS} --ratio -1").refused("ratio")
    for words, message in (
        ({"target_nodes": GRAPH.split.test[:2]}, "a class"),
        ({"controlled": GRAPH.split.test[:2], "ratio": 0.1}, "none of the controlled"),
        ({"flips": "add"}, "no budget"),
        ({"local_budgte": 1}, "local_budget"),
        ({"procedure": lambda model, data, seed, epochs: None}, "built-in trainer"),
    ):
        with pytest.raises(InputError, match=message):
            hardened(**words)


FRAUD = {"controlled": "1", "controlled_budget": 2, "flips": "add", "positive": 1}
GOING_ON = {"harden": "adversarial", "trained_on_split": True, "metric": "recall", **FRAUD}


@pytest.fixture(scope="module")
def shipped():
    return graphrobust.train(GRAPH, Sage, params={"epochs": 30, "class_weights": [1, 4]})


def test_it_goes_on_from_given_weights_with_their_class_weights_and_precision(shipped):
    params = {"epochs": 1, "attack_steps": 2, "lr": 1e-9}
    fit = graphrobust.train(GRAPH, Sage, weights=shipped, params=params, **GOING_ON)
    np.testing.assert_allclose(fit.scores(GRAPH), shipped.scores(GRAPH), atol=1e-4)
    assert fit.info.params["class_weights"] == [1, 4]
    assert fit.info.trained_against["aim"] == {"metric": "recall", "positive": "1"}
    seen = view(GRAPH, "val")
    before = ModelUnderTest(shipped, CPU).outputs(seen)[seen.targets].argmax(1) == 1
    assert fit.info.threshold.at_precision == seen.labels[before].mean()
    with pytest.raises(InputError, match="trained elsewhere"):
        graphrobust.audit(fit, GRAPH, threat="poisoning", ratio=0.1)


def test_the_class_weights_of_a_state_dict_show_in_its_outputs():
    graph = graphrobust.generate(nodes=400, features=2, split="80/10/10", seed=1)
    x, y = graph.x[graph.split.train], graph.y[graph.split.train]
    peer = LogisticRegression(class_weight={0: 1, 1: 5}, tol=1e-8).fit(x, y)
    start = graphrobust.train(
        graph, lambda x, edge_index: peer.predict_proba(x), trained_on_split=True
    )
    assert class_weights_of(start, None, graph, "cpu", None) in ([1, 5], [0.2, 1])


def test_a_model_that_ends_worse_than_it_started_is_failed_work(shipped, monkeypatch):
    """Here each epoch unlearns the classes."""
    monkeypatch.setattr(AdversarialTrainer, "loss_on", lambda _, own: lambda z: -own.loss(z))
    GRAPH.save("graph.npz")
    shipped.save("shipped.safetensors")
    run = cli(
        "train graph.npz --model tests.attacks.search.support:Sage --weights shipped.safetensors "
        f"--trained-on-split {FLAGS} --set lr=1 --ratio 0.01 --metric roc_auc"
    )
    assert run.code == 3 and "made the model worse" in run.records[0]["reason"]
    assert not list(Path().glob("graphrobust-out/*.safetensors"))


def test_a_spec_trains_for_its_metric_and_the_model_keeps_its_own_threshold(without_figures):
    model = {"model": "gcn", "harden": "adversarial", "params": QUICK, "at_precision": 0.6}
    spec = {"datasets": GRAPH, "models": model, "metric": "recall", "positive": 1, "threshold": 0.9}
    (cell,) = graphrobust.run(spec, out="results")
    assert cell["trained_against"]["aim"] == {
        "at_precision": 0.6,
        "metric": "recall",
        "positive": "1",
    }
    assert cell["threshold"] == graphrobust.load(cell["checkpoint"]).info.threshold.probability


def test_a_model_without_edges_is_immune_and_scores_its_own_floor(shipped):
    fit = graphrobust.train(GRAPH, Sage, weights=shipped, harden="no-edges", trained_on_split=True)
    attacked = graphrobust.attack(GRAPH, "search", ratio=0.1, victim=fit, params={"passes": 3})
    record = graphrobust.measure(fit, attacked, max_drop=0)
    assert record["passed"]
    assert record["accuracy"] == graphrobust.evaluate(shipped, attacked).edgeless_accuracy
