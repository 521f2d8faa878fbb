"""Links and labelled edges, from training to the audit."""

import csv
import json
from functools import cache

import networkx
import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch_geometric.data import Data

import graphrobust
from graphrobust import InputError
from graphrobust.graphs.edges import edge_pairs
from graphrobust.models import MODELS
from graphrobust.support.digest import file_digest
from graphrobust.support.errors import NotApplicableError, WorkError
from graphrobust.tasks import task_of
from tests.helpers import ROOT, with_shuffled_test_labels
from tests.models.user.test_pair_models import PerEdge, payments

EFFORT = {"random": {}, "prbcd": {"steps": 10}, "grbcd": {"steps": 5}, "search": {"passes": 40}}


@cache
def links():
    """Eight cliques with some edges missing, whose members have like features."""
    planted = networkx.planted_partition_graph(8, 10, 0.6, 0.005, seed=0)
    x = np.eye(8)[np.arange(80) // 10] + 0.3 * np.random.default_rng(0).normal(size=(80, 8))
    adjacency = networkx.to_scipy_sparse_array(planted)
    return graphrobust.Graph.from_scipy(adjacency, x, None, task="link", split="75/10/15")


@cache
def trained(name="gcn"):
    return graphrobust.train(links(), name, params={"epochs": 20})


def attacked(method, metric="accuracy", **options):
    aimed = {"true_labels": True, "metric": metric} if method != "random" else {}
    victim = trained() if aimed else None
    params = EFFORT[method] | aimed
    return graphrobust.attack(
        links(), method, threat="evasion", victim=victim, params=params, **options
    )


def as_set(pairs):
    return {frozenset(pair) for pair in np.asarray(pairs).tolist()}


def test_the_metrics_are_scikit_learns_on_the_test_pairs():
    graph = links()
    test = graph.split.test
    logits = np.diff(trained().scores(graph)[test])[:, 0]
    result = graphrobust.evaluate(trained(), graph)
    assert result.roc_auc == pytest.approx(roc_auc_score(graph.y[test], logits))
    assert result.average_precision == pytest.approx(average_precision_score(graph.y[test], logits))
    assert result.hits_at_1 == np.mean(
        logits[graph.y[test] == 1] > logits[graph.y[test] == 0].max()
    )
    assert result.roc_auc > 0.85


def test_adamic_adar_ranks_as_networkx_does():
    graph = links()
    seen = networkx.Graph(graph.adjacency)
    pairs = graph.items.pairs.tolist()
    index = [each for *_, each in networkx.adamic_adar_index(seen, pairs)]
    model = trained("adamic-adar")
    logits = np.diff(model.scores(graph))[:, 0]
    found = (logits - float(model.weights["bias"])) / float(model.weights["log_scale"].exp())
    np.testing.assert_allclose(found, index, atol=1e-5)


@pytest.mark.parametrize("name", ["evennet", "gnnguard", "mlp", "robustgcn"])
def test_an_encoder_ships_as_a_module_with_the_same_scores(name):
    for graph in (links(), *[payments()[1]] * (not MODELS[name].needs_features)):
        model, data = graphrobust.train(graph, name, params={"epochs": 2}), graph.to_pyg()
        with torch.no_grad():
            own = data.get("item_values")
            direct = model.module(data.x, data.edge_index, data.edge_label_index, own)
        np.testing.assert_allclose(model.scores(graph), direct, atol=1e-3)


def test_training_reads_no_test_label():
    other = graphrobust.train(with_shuffled_test_labels(links()), "gcn", params={"epochs": 20})
    assert all(other.weights[key].equal(each) for key, each in trained().weights.items())


@pytest.mark.parametrize("method", EFFORT)
def test_no_scored_pair_is_flipped_and_an_aimed_attack_beats_chance(method):
    graph, result = links(), attacked(method, "roc_auc", ratio=0.3)
    scored = graph.items.pairs[np.append(graph.split.val, graph.split.test)]
    assert len(result.perturbation.flips) == int(0.3 * graph.num_edges)
    assert not as_set(scored) & as_set(edge_pairs(result.adjacency))
    left, blind = (
        graphrobust.evaluate(trained(), each).roc_auc
        for each in (result, attacked("random", ratio=0.3))
    )
    assert method == "random" or left < blind - 0.1


@pytest.mark.parametrize("metric", ["hits@3", "mrr", "average_precision"])
def test_the_search_lowers_the_metric_that_it_is_given(metric):
    record = graphrobust.measure(trained(), attacked("search", metric, ratio=0.2), metric=metric)
    blind = graphrobust.measure(trained(), attacked("random", ratio=0.2))
    name = record["metric"]
    assert record[name] < min(record[f"clean_{name}"], blind[name]) - 0.03


def test_a_search_that_has_turned_every_pair_still_spends_its_budget():
    goal = {"target_nodes": links().split.test[:2], "ratio": 0.2}
    record = graphrobust.measure(trained(), attacked("search", **goal))
    assert (record["target_accuracy"], record["unspent"]) == (0, False)


def test_a_flip_of_a_scored_pair_is_refused_from_any_source(tmp_path):
    graph = links()
    pair = graph.items.pairs[graph.split.test[:1]]
    with pytest.raises(WorkError, match="a pair that is scored"):
        graphrobust.attack(graph, lambda task: pair[:, ::-1], ratio=0.1)
    np.save(tmp_path / "flips.npy", pair)
    with pytest.raises(InputError, match="a pair that is scored"):
        graphrobust.adopt(graph, tmp_path / "flips.npy", threat="evasion", holds="flips")


def test_targets_are_pairs_however_they_are_written(tmp_path):
    graph = links()
    numbers = graph.split.test[[0, 5, 9]]
    pairs = graph.items.pairs[numbers]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("source", "target"), *pairs[:, ::-1]])
    typed = ",".join(task_of(graph).ids[each] for each in numbers)
    for given in (numbers, pairs, torch.tensor(pairs.T), tmp_path / "t.csv", typed):
        result = attacked("random", target_nodes=given, flips_per_target=1)
        assert result.targets.tolist() == numbers.tolist()
    for pair, flips in zip(pairs, result.perturbation.flips, strict=True):
        assert set(pair) & set(flips)
    with pytest.raises(InputError, match="not held out"):
        attacked("random", target_nodes=edge_pairs(graph.adjacency)[:1], flips_per_target=1)


def test_the_search_finds_the_best_single_flip_at_a_target():
    graph, model = links(), trained()
    target = next(each for each in graph.split.test if graph.y[each])
    ends = graph.items.pairs[target]

    def best_of_all(task):
        pairs = np.array([(end, other) for end in ends for other in range(80) if other != end])
        pairs = pairs[task.rules.allowed(pairs, task.graph.has(pairs))]
        return [min(pairs, key=lambda pair: np.diff(task.scores([pair])[target])[0])]

    best_of_all.aim = "adaptive"
    goal = {"target_nodes": [target], "flips_per_target": 1, "victim": model}
    searched = graphrobust.attack(graph, "search", params={"passes": 100}, **goal)
    clean, best, found = (
        np.diff(model.scores(each)[target])[0]
        for each in (graph, graphrobust.attack(graph, best_of_all, **goal), searched)
    )
    assert clean - found >= 0.9 * (clean - best) > 0


@pytest.mark.parametrize("method", ["search", "prbcd"])
@pytest.mark.parametrize(
    "words",
    [
        {"controlled": list(range(0, 80, 4)), "controlled_budget": 2, "flips": "add"},
        {"ratio": 0.02, "feature_budget": 1},
        {"new_nodes": 4, "new_node_degree": 6, "new_nodes_only": True},
    ],
)
def test_each_kind_of_change_is_used(method, words):
    record = graphrobust.measure(trained(), attacked(method, **words))
    assert record["accuracy"] < record["clean_accuracy"] - 0.05
    assert not record["unspent"]


def test_the_search_chooses_what_new_edges_carry():
    class Summing(PerEdge):
        """An edge's first class rises with all that its source has received."""

        def forward(self, x, edge_index, edge_attr):
            received = x.new_zeros(len(x), 1).index_add(0, edge_index[1], edge_attr)
            return torch.cat([received[edge_index[0]] - 3, 0 * edge_attr], 1)

    index = torch.randint(40, (2, 200), generator=torch.Generator().manual_seed(0))
    amounts = torch.linspace(0, 1, 200)[:, None]
    is_low = torch.zeros(40).index_add(0, index[1], amounts[:, 0])[index[0]] < 3
    data = Data(x=torch.ones(40, 1), edge_index=index, edge_attr=amounts, edge_label=is_low.long())
    graph = graphrobust.generate(data, task="edge", keep="directions,edge-features")
    module = Summing(1, 2)
    model = graphrobust.train(graph, module, weights=module.state_dict(), trained_on_split=True)
    options = {"ratio": 0.03, "flips": "add", "victim": model, "params": {"passes": 100}}
    typical, free = (
        graphrobust.attack(graph, "search", edge_values=each, **options)
        for each in ("typical", "any")
    )
    assert free.perturbation.values.mean() > 0.75
    left = [graphrobust.evaluate(model, each).accuracy for each in (typical, free)]
    assert left[1] < left[0]


def test_an_audit_gates_hits_and_counts_each_targets_flips(tmp_path):
    graph, options = links(), {"effort": "quick", "out": tmp_path}
    (worst,) = graphrobust.audit(
        trained(), graph, ratio=0.1, metric="Hits@3", max_drop=0.01, **options
    )
    assert (worst["passed"], worst["metric"]) == (False, "hits_at_3")
    assert worst["hits_at_3"] < worst["clean_hits_at_3"] and worst["mlp_score"] > 0
    targets = graph.items.pairs[graph.split.test[:1]]
    *_, worst = graphrobust.audit(
        trained(), graph, target_nodes=targets, flips_per_target=1, **options
    )
    assert [each["id"] for each in worst["fewest_flips"]] == [f"{u}-{v}" for u, v in targets]


def test_poisoned_edges_are_learned_as_links():
    poisoned = graphrobust.attack(links(), "random", ratio=1, threat="poisoning")
    pairs, labels = task_of(poisoned).training_pairs()
    assert as_set(pairs.pairs[labels == 1]) == as_set(edge_pairs(poisoned.adjacency))
    assert not as_set(pairs.pairs[labels == 0]) & as_set(edge_pairs(poisoned.adjacency))


def test_what_does_not_apply_is_refused_by_name():
    graph, nodes = links(), graphrobust.generate(nodes=60)
    with pytest.raises(NotApplicableError, match="dice does not apply to link prediction"):
        graphrobust.attack(graph, "dice", ratio=0.1)
    with pytest.raises(NotApplicableError, match="adamic-adar does not apply to node"):
        graphrobust.train(nodes, "adamic-adar")
    for other, title in ((nodes, "node classification"), (payments()[1], "edge classification")):
        with pytest.raises(InputError, match=f"for link prediction, and this graph is for {title}"):
            graphrobust.evaluate(trained(), other)
    of_nodes = graphrobust.train(nodes, "mlp", params={"epochs": 1})
    with pytest.raises(InputError, match="mrr"):
        graphrobust.measure(of_nodes, nodes, metric="mrr", min_accuracy=0.1)
    with pytest.raises(InputError, match="100 test pairs without a link"):
        graphrobust.measure(trained(), graph, metric="hits@100", min_accuracy=0.1)


@pytest.mark.parametrize("task", ["link", "edge"])
def test_an_export_is_read_as_the_same_graph(tmp_path, task):
    graph = links() if task == "link" else payments()[1]
    graphrobust.export(graph, tmp_path / "g.csv")
    tables = {"edges": tmp_path / "g-pairs.csv", "node_table": tmp_path / "g-nodes.csv"}
    keep = "directions,edge-features" if task == "edge" else None
    assert graphrobust.generate(**tables, task=task, keep=keep).digest == graph.digest


def test_stored_pairs_and_their_models_open_whole():
    """If the checksum fails, restore the folder from git."""
    folder = ROOT / "tests" / "fixtures" / "v4-pairs"
    assert file_digest(folder) == "be965906c7519119c3c007a065c757fc40a0e4b6ebd3dd999a8357a2321e2692"
    for task, recorded in json.loads((folder / "contents.json").read_text()).items():
        graph = graphrobust.load(folder / f"{task}.npz")
        assert (graph.task, graph.digest) == (task, recorded["digest"])
        assert [task_of(graph).ids[each] for each in graph.targets] == recorded["targets"]
        for model, scores in recorded["scores"].items():
            stored = graphrobust.load(folder / f"{task}-{model}.safetensors")
            stored.require_match(graph)
            assert np.allclose(stored.scores(graph)[graph.split.test], scores, atol=1e-4)
