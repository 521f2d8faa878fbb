"""Graph classification: models, attacks and the audit, against direct calls and brute force."""

from functools import cache
from itertools import combinations, product

import networkx
import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphConv, TopKPooling, global_add_pool

import graphrobust
from graphrobust import InputError, NotApplicableError, WorkError
from graphrobust.models import MODELS
from tests.graph_collections import OnData, Plain, WithBonds, called, molecules
from tests.helpers import cli

GRAPHS = molecules(48, most=6)
GRAPH = graphrobust.generate(GRAPHS, split="50/25/25")
TEST = GRAPH.split["test"]
BONDS = torch.eye(2)
BUILT_IN = [name for name, entry in MODELS.builtin.items() if "graph" in entry.tasks]


@cache
def trained(model):
    return graphrobust.train(GRAPH, model, params={"epochs": 25, "lr": 0.05, "batch_size": 12})


def pairs_of(data):
    return {tuple(pair) for pair in data.edge_index.T.tolist() if pair[0] < pair[1]}


@cache
def valences():
    highest = [0] * 3
    for data in (GRAPHS[number] for number in GRAPH.split.train):
        for kind, degree in zip(data.x.argmax(1), data.edge_index[0].bincount(), strict=True):
            highest[kind] = max(highest[kind], int(degree))
    return highest


def is_allowed(data, flips, keep_connected=False, keep_valence=False, local_budget=9):
    before, after = (networkx.empty_graph(data.num_nodes) for _ in range(2))
    before.add_edges_from(pairs_of(data))
    after.add_edges_from(pairs_of(data) ^ set(flips))
    most = [
        max(valences()[kind], before.degree[node]) for node, kind in enumerate(data.x.argmax(1))
    ]
    return (
        (not keep_connected or networkx.is_connected(after))
        and (not keep_valence or all(degree <= most[node] for node, degree in after.degree))
        and np.bincount(np.ravel(flips)).max() <= local_budget
    )


def flipped(data, flips, bonds):
    rows = dict(zip(map(tuple, data.edge_index.T.tolist()), data.edge_attr, strict=True))
    for (first, second), bond in zip(flips, bonds, strict=True):
        for arc in ((first, second), (second, first)):
            if rows.pop(arc, None) is None:
                rows[arc] = BONDS[bond]
    return Data(data.x, torch.tensor([*rows]).T, torch.stack([*rows.values()]))


def fewest_by_brute_force(model, most, bonds=(0,), **rules):
    """For each test graph: 0 if it is wrong, and None if no set of flips turns it."""

    def fewest(data):
        module = trained(model).module
        if called(module, Batch.from_data_list([data])).argmax() != data.y:
            return 0
        for count in range(1, most + 1):
            copies = [
                flipped(data, flips, carried)
                for flips in combinations(combinations(range(data.num_nodes), 2), count)
                if is_allowed(data, flips, **rules)
                for carried in product(bonds, repeat=count)
            ]
            if (called(module, Batch.from_data_list(copies)).argmax(1) != int(data.y)).any():
                return count
        return None

    return [fewest(GRAPHS[number]) for number in TEST]


def flips_by_graph(attacked):
    flips = attacked.perturbation.flips
    first, second = attacked.items.batch[flips].T
    assert (first == second).all()
    local = flips - attacked.items.starts[first, None]
    return {int(k): [*map(tuple, local[first == k].tolist())] for k in np.unique(first)}


@pytest.mark.parametrize("model", [Plain, OnData, WithBonds])
def test_a_users_scores_are_those_of_a_direct_call(model):
    fit = trained(model)
    direct = called(fit.module, Batch.from_data_list(GRAPHS))
    unlabelled = [Data(each.x, each.edge_index, each.edge_attr) for each in GRAPHS]
    for given in (GRAPH, unlabelled):
        assert np.allclose(fit.scores(given), direct, atol=1e-5)
    assert np.allclose(fit.scores(unlabelled[5]), direct[[5]], atol=1e-5)
    attacked = graphrobust.attack(GRAPH, "random", flips_per_target=2)
    right = called(fit.module, attacked.to_pyg()).argmax(1) == GRAPH.y
    record = graphrobust.measure(fit, attacked)
    assert (record["accuracy"], record["warnings"]) == (right[TEST].mean(), [])


@pytest.mark.parametrize("model", BUILT_IN)
def test_a_built_in_model_scores_a_graph_alike_in_any_company(model):
    fit = graphrobust.train(GRAPH, model, params={"epochs": 2, "hidden": 8, "batch_size": 12})
    together = fit.scores(GRAPH)
    assert together.std(axis=0).min() > 0
    assert np.allclose(fit.scores(GRAPHS[7:9]), together[7:9], atol=1e-4)
    assert np.allclose(called(fit.module, Batch.from_data_list(GRAPHS)), together, atol=1e-4)


def test_gin_counts_rings_that_the_mlp_cannot_see():
    graph = graphrobust.generate(molecules(200), split="50/20/30")
    params = {"epochs": 15, "batch_size": 25}
    gin, mlp = (graphrobust.train(graph, model, params=params) for model in ("gin", "mlp"))
    assert graphrobust.evaluate(gin, graph).accuracy > 0.85
    assert graphrobust.evaluate(mlp, graph).accuracy < 0.7


def test_training_sees_only_training_graphs_in_batches():
    seen = []

    class Watching(Plain):
        def forward(self, x, edge_index, batch):
            if self.training:
                seen.append(batch.bincount().tolist())
            return super().forward(x, edge_index, batch)

    graphrobust.train(GRAPH, Watching, params={"epochs": 2, "batch_size": 10})
    assert [*map(len, seen)] == [8] * 6
    assert sorted(np.concatenate(seen[:3])) == sorted(GRAPH.items.sizes[GRAPH.split.train])
    assert seen[:3] != seen[3:]


@pytest.mark.parametrize("model", [Plain, "gin"])
def test_a_procedure_gets_the_graphs_without_the_test_set(model):
    def loop(module, data, seed):
        assert data.num_graphs == 36 and not data.test_mask.any()
        optimizer = torch.optim.Adam(module.parameters())
        for batch in DataLoader(data[data.train_mask], 12):
            scores = module(batch.x, batch.edge_index, batch.batch)
            torch.nn.functional.cross_entropy(scores, batch.y).backward()
            optimizer.step()

    assert graphrobust.train(GRAPH, model, procedure=loop).info.warnings == []


def test_integer_features_reach_an_embedding():
    class Embedding(Plain):
        def __init__(self, out_channels):
            super().__init__(4, out_channels)
            self.atoms = torch.nn.Embedding(3, 4)

        def forward(self, x, edge_index, batch):
            return super().forward(self.atoms(x[:, 0]), edge_index, batch)

    graphs = [Data(each.x.argmax(1)[:, None], each.edge_index, y=each.y) for each in GRAPHS]
    fit = graphrobust.train(graphrobust.generate(graphs), Embedding, params={"epochs": 2})
    assert np.allclose(fit.scores(graphs), called(fit.module, Batch.from_data_list(graphs)))


def test_a_model_that_mixes_the_graphs_of_a_batch_is_found_out():
    class Mixing(Plain):
        def forward(self, x, edge_index, batch):
            states = self.conv(x, edge_index)
            return self.out(global_add_pool(states - states.mean(0), batch))

    (warning,) = graphrobust.train(GRAPH, Mixing, params={"epochs": 2}).info.warnings
    assert "other graphs are in its batch" in warning


def test_ties_among_the_top_nodes_are_no_fault():
    class TopK(Plain):
        def __init__(self, in_channels, out_channels):
            super().__init__(in_channels, out_channels)
            self.pool, self.second = TopKPooling(8), GraphConv(8, 8)

        def forward(self, x, edge_index, batch):
            x, edge_index, _, batch, *_ = self.pool(
                self.conv(x, edge_index), edge_index, None, batch
            )
            return self.out(global_add_pool(self.second(x, edge_index).relu(), batch))

    assert graphrobust.train(GRAPH, TopK, params={"epochs": 2}).info.warnings == []


def test_a_lucky_draw_of_a_random_model_ends_no_search():
    class Noisy(Plain):
        def forward(self, x, edge_index, batch):
            return super().forward(x + torch.randn_like(x), edge_index, batch)

    fit = graphrobust.train(GRAPH, Noisy, params={"epochs": 2})
    attacked = graphrobust.attack(
        GRAPH, "search", flips_per_target=2, victim=fit, params={"passes": 40}
    )
    assert not attacked.perturbation.attack.exact
    assert len(attacked.perturbation.flips) == 2 * len(TEST)


@pytest.mark.parametrize(
    ("model", "rules"),
    [
        (OnData, {"local_budget": 1}),
        (Plain, {"keep_connected": True, "keep_valence": True}),
        (WithBonds, {}),
    ],
)
def test_the_audit_equals_trying_every_set(model, rules, monkeypatch):
    monkeypatch.setattr("graphrobust.reports.figure_files.save", lambda *_: None)  # which is slow
    fewest = fewest_by_brute_force(model, 2, (0, 1) if model is WithBonds else (0,), **rules)
    records = graphrobust.audit(trained(model), GRAPH, flips_per_target=[1, 2], **rules)
    for most, record in enumerate(records, 1):
        held = np.mean([count is None or count > most for count in fewest])
        assert (record["accuracy"], record["exact"]) == (held, True)
        assert [each["flips"] for each in record["fewest_flips"]] == fewest
    assert len(set(fewest)) > 1


@pytest.mark.parametrize("method", ["random", "prbcd", "grbcd", "search"])
@pytest.mark.parametrize("budget", [{"flips_per_target": 3}, {"ratio": 0.34}])
def test_each_graph_keeps_its_own_budget_and_the_constraints(method, budget):
    rules = {"keep_connected": True, "keep_valence": True}
    victim = None if method == "random" else trained(Plain)
    attacked = graphrobust.attack(GRAPH, method, victim=victim, **budget, **rules)
    made = flips_by_graph(attacked)
    assert made and set(made) <= set(TEST)
    for number, flips in made.items():
        most = budget.get("flips_per_target") or int(0.34 * len(pairs_of(GRAPHS[number])))
        assert len(flips) <= most and is_allowed(GRAPHS[number], flips, **rules)


@pytest.mark.parametrize("model", [Plain, OnData, "gin"])
@pytest.mark.parametrize("method", ["prbcd", "grbcd"])
def test_gradients_reach_a_model_that_takes_no_edge_weight(model, method):
    def accuracy(method):
        attacked = graphrobust.attack(GRAPH, method, flips_per_target=1, victim=trained(model))
        record = graphrobust.measure(trained(model), attacked)
        assert (record["aim"], record["warnings"], record["exact"]) == (
            "adaptive",
            [],
            method == "search",
        )
        return record["accuracy"]

    assert accuracy(method) <= accuracy("search") + 1 / len(TEST)


def test_only_a_whole_search_with_the_true_labels_is_exact(monkeypatch):
    options = {"flips_per_target": 2, "victim": trained(Plain)}
    guessed = graphrobust.attack(GRAPH, "search", params={"true_labels": False}, **options)
    monkeypatch.setattr("graphrobust.attacks.search.whole_graphs._fits", lambda *_: False)
    short = graphrobust.attack(GRAPH, "search", params={"passes": 5}, **options)
    assert not (guessed.perturbation.attack.exact or short.perturbation.attack.exact)


def test_named_graphs_are_the_only_targets():
    attacked = graphrobust.attack(GRAPH, "random", target_nodes="class:1", flips_per_target=1)
    targets = TEST[GRAPH.y[TEST] == 1]
    assert sorted(flips_by_graph(attacked)) == targets.tolist()
    right = called(trained(Plain).module, attacked.to_pyg()).argmax(1) == GRAPH.y
    assert graphrobust.evaluate(trained(Plain), attacked).target_accuracy == right[targets].mean()


def test_a_users_attack_gets_one_graph_at_a_time_and_is_verified():
    def first_pair(task):
        assert task.scores([task.nodes[:2]]).shape[1] == 2
        return [task.nodes[:2]]

    first_pair.aim = "adaptive"
    attacked = graphrobust.attack(GRAPH, first_pair, flips_per_target=1, victim=trained(Plain))
    assert flips_by_graph(attacked) == {number: [(0, 1)] for number in TEST}
    faulty = {
        "outside the part": lambda task: [(task.nodes[0], (task.nodes[-1] + 1) % GRAPH.num_nodes)],
        "cut a graph apart": lambda task: [
            (task.nodes[-1], other) for other in task.graph.adjacency[[task.nodes[-1]]].indices
        ],
    }
    for fault, attack in faulty.items():
        with pytest.raises(WorkError, match=fault):
            graphrobust.attack(GRAPH, attack, flips_per_target=5, keep_connected=True)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: graphrobust.attack(GRAPH, "dice", ratio=0.2), "dice"),
        (lambda: graphrobust.attack(GRAPH, "random", ratio=0.2, threat="poisoning"), "Poisoning"),
        (lambda: graphrobust.attack(GRAPH, "random", ratio=0.2, new_nodes=2), "new_nodes"),
        (lambda: graphrobust.train(GRAPH, "gcn-svd"), "gcn-svd"),
        (lambda: graphrobust.train(GRAPH, "gcn", harden="vote"), "vote"),
        (lambda: graphrobust.audit(trained(Plain), GRAPH, threat="poisoning"), "Poisoning"),
    ],
)
def test_what_does_not_apply_is_refused_by_name(call, name):
    with pytest.raises(NotApplicableError, match=f"{name}.* does not apply to graph classif"):
        call()


def test_a_model_and_a_graph_of_two_tasks_do_not_meet(small):
    with pytest.raises(InputError, match="trained for graph classification, and this graph is for"):
        graphrobust.evaluate(trained("gin"), small)
    with pytest.raises(InputError, match="trained for node classification, and this graph is for"):
        graphrobust.train(small, "gcn", params={"epochs": 1}).scores(GRAPHS)
    with pytest.raises(InputError, match="needs batch, as a model for graph classification"):
        graphrobust.train(small, Plain)
    with pytest.raises(NotApplicableError, match="does not apply to node classification"):
        graphrobust.attack(small, "random", ratio=0.1, keep_connected=True)


def test_a_pipeline_and_a_spec_audit_alike_and_draw_the_turned_graphs(tmp_path):
    GRAPH.save("graphs.npz")
    train = "train graphs.npz --model gin --set epochs=10"
    result = cli(f"{train} | audit - --keep-connected --min-flips 2")
    (piped,) = result.records
    spec = {
        "datasets": "graphs.npz",
        "models": {"model": "gin", "params": {"epochs": 10}},
        "attacks": {"method": "audit", "flips_per_target": 1, "keep_connected": True},
    }
    _, cell = graphrobust.run(spec, out="results")
    for key in ("task", "accuracy", "exact", "fewest_flips", "turned_graphs"):
        assert piped[key] == cell[key]
    assert piped["passed"] is False and piped["turned_graphs"]
    page = (tmp_path / "results" / "report.html").read_text("utf-8")
    for drawn in cell["turned_graphs"]:
        data = GRAPHS[int(drawn["id"])]
        flips = [*map(tuple, drawn["added"] + drawn["removed"])]
        assert {*map(tuple, drawn["edges"])} == pairs_of(data) - set(flips)
        assert f"Graph {drawn['id']}" in page


def test_a_record_says_that_a_ratio_spared_some_graphs():
    edges = sorted(GRAPHS[number].num_edges // 2 for number in TEST)
    spared = sum(count < edges[-1] for count in edges)
    attacked = graphrobust.attack(GRAPH, "random", ratio=1 / edges[-1] + 1e-6)
    warnings = graphrobust.measure(trained("gin"), attacked)["warnings"]
    (message,) = (each["message"] for each in warnings if each["code"] == "graphs-spared")
    assert f"{spared} of the {len(TEST)} graphs" in message
