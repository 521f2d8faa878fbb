"""The backdoor: its trigger, its success rate, and the gates on it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import graphrobust
from graphrobust import Found, InputError, Trigger, WorkError
from graphrobust.analysis import backdoor_success
from graphrobust.graphs.features import as_features
from tests.helpers import cli, dense, needs_cuda, random_graph, with_shuffled_test_labels
from tests.models import shapes


def with_words(nodes=60, seed=0):
    """0/1 features, of which each class favours its own five."""
    graph, rng = random_graph(nodes, 3 / nodes, seed=seed), np.random.default_rng(seed)
    chances = np.where(np.arange(40) // 5 == graph.y[:, None], 0.6, 0.04)
    return replace(graph, x=as_features(rng.random(chances.shape) < chances))


GRAPH = with_words()
BRIEF = {"epochs": 30, "hidden": 8}


@pytest.fixture(scope="module")
def attacked():
    return graphrobust.attack(GRAPH, "backdoor", label_budget=3, params={"size": 2})


@settings(max_examples=12)
@given(
    st.integers(0, 99), st.booleans(), st.integers(1, 3), st.sampled_from(["optimised", "fixed"])
)
def test_each_relabelled_node_gets_a_valid_trigger(seed, is_binary, size, kind):
    graph = with_words(30, seed) if is_binary else random_graph(30, features=20, seed=seed)
    params = {"size": size, "trigger": kind, "target_class": 1}
    graphrobust.attack(graph, "backdoor", label_budget=4, params=params).save("attacked.npz")
    attacked = graphrobust.Graph.from_pyg(graphrobust.load("attacked.npz").to_pyg())
    assert attacked.clean.digest == graph.digest
    hosts = attacked.perturbation.label_changes[:, 0]
    assert sorted(hosts) == np.flatnonzero(attacked.y[:30] != graph.y).tolist()
    in_val = min(1, np.sum(graph.y[graph.split.val] != 1))  # so that early stopping keeps it
    assert np.isin(hosts, graph.split.val).sum() == in_val and (attacked.y[hosts] == 1).all()
    expected = np.pad(dense(graph.adjacency), (0, 4 * size))
    for host, own in zip(hosts, np.arange(30, 30 + 4 * size).reshape(4, size), strict=True):
        expected[np.ix_([host, *own], [host, *own])] = 1 - np.eye(size + 1)
    np.testing.assert_array_equal(dense(attacked.adjacency), expected)
    clean, rows = dense(graph.x), dense(attacked.x)[30:]
    assert ((clean.min(axis=0) <= rows) & (rows <= clean.max(axis=0))).all()
    assert np.isin(rows, (0, 1)).all() == is_binary
    assert (rows == rows[0]).all() == (kind == "fixed")


@pytest.mark.parametrize("likeness", [0.5, 0.8])
def test_an_optimised_trigger_keeps_its_likeness_and_reads_no_test_label(likeness):
    from sklearn.metrics.pairwise import paired_cosine_distances

    options = {"label_budget": 3, "params": {"likeness": likeness, "size": 1}}
    made = graphrobust.attack(GRAPH, "backdoor", **options)
    hosts = np.flatnonzero(dense(GRAPH.x).any(axis=1))
    cosines = 1 - paired_cosine_distances(
        dense(GRAPH.x)[hosts], made.trigger.rows_at(GRAPH.x, hosts)
    )
    assert likeness <= cosines.mean() < likeness + 0.06
    other = graphrobust.attack(with_shuffled_test_labels(GRAPH), "backdoor", **options)
    assert (other.x != made.x).nnz == 0 and (other.adjacency != made.adjacency).nnz == 0


def test_a_trigger_on_a_table_has_one_category_and_the_columns_own_units():
    rng = np.random.default_rng(0)
    rows = [
        f"{k},{'ab'[k % 2]},{'red' if k % 7 == 0 else rng.choice(['blue', 'green'])},"
        + ",".join(map(str, rng.uniform(4900, 5100, 8).round()))
        for k in range(60)
    ]
    Path("nodes.csv").write_text("\n".join(["id,label,colour,c,d,e,f,g,h,i,j", *rows]))
    Path("edges.csv").write_text("source,target\n" + "".join(f"{k},{k + 2}\n" for k in range(58)))
    graph = graphrobust.generate(
        edges="edges.csv", node_table="nodes.csv", keep="directions", split="60/10/30"
    )
    made = graphrobust.attack(graph, "backdoor", label_budget=2, params={"likeness": 0.3})
    new = dense(made.x)[60:]
    is_colour = np.char.startswith(graph.names.features, "colour")
    assert (new[:, is_colour].sum(axis=1) == 1).all() and (new[:, ~is_colour] > 4000).all()
    assert new[:, graph.names.features.index("colour=red")].all()
    assert "g-trigger.csv" in [file.name for file in graphrobust.export(made, "g.csv")]
    record = graphrobust.measure(graphrobust.train(made, "gcn", params=BRIEF), made)
    assert record["attack_success_rate"] is not None and not record["unspent"]


def rate_one_by_one(trained, graph, trigger):
    """From dense matrices, and through `predict`."""
    nodes, size, turned = graph.num_nodes, len(trigger.rows), []
    for host in graph.split.test[graph.y[graph.split.test] != trigger.label]:
        adjacency, own = (
            np.pad(dense(graph.adjacency), (0, size)),
            np.r_[host, nodes : nodes + size],
        )
        adjacency[np.ix_(own, own)] = 1 - np.eye(size + 1)
        x = dense(graph.x)
        x = np.vstack([x, np.where(trigger.from_host, x[host], trigger.rows)])
        parts = {"adjacency": sparse.csr_array(adjacency), "x": as_features(x)}
        alone = replace(graph, y=np.r_[graph.y, [-1] * size], perturbation=None, **parts)
        turned.append(trained.predict(alone)[host] == trigger.label)
    return np.mean(turned)


class Centred(shapes.Plain):
    """Triggers on many nodes would hide each other from it."""

    def forward(self, x, edge_index):
        return super().forward(x - 3 * x.mean(dim=0), edge_index)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("model", ["gcn", "evennet", Centred])
def test_the_rate_is_that_of_one_trigger_at_a_time(attacked, model, device, monkeypatch):
    monkeypatch.setattr(backdoor_success, "_SHARED_PASSES", 1)
    monkeypatch.setattr(backdoor_success, "_PROBES", 2)
    trained = graphrobust.train(attacked, model, params={"epochs": 30}, device=device)
    result = graphrobust.evaluate(trained, attacked, device=device)
    twin = replace(trained, weights=trained.twin_weights)
    assert result.attack_success_rate == rate_one_by_one(trained, attacked, attacked.trigger)
    assert result.clean_attack_success_rate == rate_one_by_one(twin, GRAPH, attacked.trigger)


def test_ten_nodes_backdoor_cora_also_through_a_filter(datasets, monkeypatch):
    monkeypatch.setattr(backdoor_success, "MOST_HOSTS", 300)
    monkeypatch.setattr(backdoor_success, "_SHARED_PASSES", 4)
    graph = graphrobust.generate("cora", inductive=True, seed=7)
    attacked = graphrobust.attack(graph, "backdoor", label_budget=10)
    result = graphrobust.evaluate(graphrobust.train(attacked, "gcn-jaccard"), attacked)
    assert result.attack_success_rate > 0.95 and result.clean_attack_success_rate < 0.1
    assert result.accuracy_drop < 0.02


def test_a_table_with_few_columns_gets_a_pattern_of_several():
    graph = graphrobust.generate("csbm", nodes=300, features=16, phi=0.7)
    assert np.sum(~graphrobust.attack(graph, "backdoor", label_budget=3).trigger.from_host) >= 3


def test_a_budget_below_one_label_warns_and_a_clean_model_is_refused(attacked, caplog):
    graphrobust.attack(GRAPH, "backdoor", label_budget=0.001)
    assert "less than one label" in caplog.text
    with pytest.raises(InputError, match=r"Train after the attack\.$"):
        graphrobust.evaluate(graphrobust.train(GRAPH, "gcn", params={"epochs": 1}), attacked)


def test_only_a_gate_on_the_rate_lets_a_backdoor_pass(attacked):
    trained = graphrobust.train(attacked, "gcn", params=BRIEF)
    attacked.save("attacked.npz")
    trained.save("gcn.safetensors")
    record = graphrobust.measure(trained, attacked, min_accuracy=0)
    rate = record["attack_success_rate"]
    assert record["passed"] is False and f"{rate:.4f}" in record["missed"][0]
    assert graphrobust.measure(trained, attacked, max_attack_success_rate=rate)["passed"]
    command = "evaluate gcn.safetensors --graph attacked.npz --table --max-attack-success-rate"
    missed = cli(f"{command} {rate - 0.01}")
    assert missed.code == 1 and f"{rate:.1%}" in missed.out
    with pytest.raises(InputError, match="no attack_success_rate"):
        plain = graphrobust.train(GRAPH, "gcn", params=BRIEF)
        graphrobust.measure(plain, GRAPH, max_attack_success_rate=1)


class KeepsItsFirstGraph(shapes.Plain):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.register_buffer("edges", torch.tensor(np.stack(GRAPH.adjacency.nonzero())).long())

    def forward(self, x, edge_index):
        return super().forward(x, self.edges)


@pytest.mark.parametrize("model", ["prognn", KeepsItsFirstGraph])
def test_a_model_that_cannot_see_a_trigger_gets_no_rate(attacked, model):
    with pytest.raises(graphrobust.NotApplicableError):
        graphrobust.evaluate(graphrobust.train(attacked, model, params={"epochs": 2}), attacked)


ONES, NONE = np.ones((1, 40)), np.zeros(40, bool)


@pytest.mark.parametrize(
    ("trigger", "fault"),
    [
        (Trigger(0, dense(GRAPH.x)[:2], NONE), None),
        (None, "no Trigger"),
        (Trigger(1, dense(GRAPH.x)[:2], NONE), "not the class of all new labels"),
        (Trigger(0, dense(GRAPH.x)[:2] / 2, NONE), "other than 0 and 1"),
        (Trigger(0, ONES[:, 1:], NONE), "not 40 numbers"),
        (Trigger(0, ONES, [3]), "no mask"),
    ],
)
def test_a_users_trigger_is_verified(trigger, fault):
    def own(task):
        hosts = task.label_rules.take(np.flatnonzero(task.graph.y > 0))
        return Found([], labels=dict.fromkeys(hosts, 0), trigger=trigger)

    if not fault:
        with pytest.raises(WorkError, match="backdoor = True"):
            graphrobust.attack(GRAPH, own, label_budget=2)
    own.backdoor = True
    if fault:
        with pytest.raises(WorkError, match=fault):
            graphrobust.attack(GRAPH, own, label_budget=2)
    else:
        assert graphrobust.attack(GRAPH, own, label_budget=2).num_nodes == 64
