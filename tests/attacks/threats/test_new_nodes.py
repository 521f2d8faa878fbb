"""New nodes: what they may be, what the attacks make of them, and what is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn.models import GraphSAGE

import graphrobust
from graphrobust.graphs.threat_model import caption
from tests.attacks.threats.test_features import accounts  # noqa: F401 (a fixture)
from tests.helpers import cli, dense
from tests.typed_graphs import shop

GRAPH = graphrobust.generate(nodes=120, features=8, degree=4, phi=0.8, seed=1)
OLD = GRAPH.num_nodes
FEW = {"new_nodes": 4, "new_node_degree": 8}
TOLD = {"true_labels": True}


class Sage(GraphSAGE):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, 8, 2, out_channels)


class Opaque(Sage):
    def forward(self, x, edge_index):
        return super().forward(torch.from_numpy(x.detach().numpy()), edge_index)


@pytest.fixture(scope="module")
def gcn():
    return graphrobust.train(GRAPH, "gcn", params={"epochs": 30})


@pytest.fixture(scope="module")
def typed():
    graph = graphrobust.generate(shop())
    return graph, graphrobust.train(graph, "rgcn", params={"epochs": 30})


def accuracy(trained, attacked):
    return graphrobust.evaluate(trained, attacked).accuracy


@pytest.mark.parametrize("module", [Sage, Opaque])
def test_the_search_is_strong_without_gradients_and_its_score_is_the_modules_own(module):
    trained = graphrobust.train(GRAPH, module, params={"epochs": 30})
    drawn = graphrobust.attack(GRAPH, "random", threat="evasion", **FEW)
    found = graphrobust.attack(
        GRAPH, "search", victim=trained, params={"passes": 120, **TOLD}, **FEW
    )
    assert accuracy(trained, found) < accuracy(trained, drawn) - 0.15
    data = found.to_pyg()
    is_right = trained.module(data.x, data.edge_index).argmax(1) == data.y
    assert is_right[data.test_mask].float().mean() == pytest.approx(accuracy(trained, found))


@pytest.mark.parametrize("method", ["prbcd", "grbcd"])
def test_a_transfer_beats_random_nodes_and_keeps_the_range_in_the_graphs_units(gcn, method):
    words = {**FEW, "feature_range": "-0.3, 0.4"}
    drawn = graphrobust.attack(GRAPH, "random", threat="evasion", **words)
    found = graphrobust.attack(GRAPH, method, params={"steps": 10, **TOLD}, **words)
    assert accuracy(gcn, found) < accuracy(gcn, drawn) - 0.05
    assert np.float32(-0.3) <= found.x[OLD:].min() and found.x[OLD:].max() <= np.float32(0.4)


def test_on_bags_of_words_the_search_gets_past_a_filter_as_injection_does():
    data = graphrobust.generate(nodes=200, features=8, degree=4, phi=0.8, seed=1).to_pyg()
    is_typical = torch.arange(200) % 2 == data.y[:, None]
    draws = torch.rand(200, 200, generator=torch.Generator().manual_seed(0))
    data.x = (draws < 0.04 + 0.08 * is_typical).float()
    graph = graphrobust.generate(data)
    guard = graphrobust.train(graph, "gnnguard", params={"epochs": 30})
    found = graphrobust.attack(graph, "search", victim=guard, params={"passes": 100, **TOLD}, **FEW)
    settings = {"steps": 100, "degree": 8, **TOLD}
    ratio = 32.5 / graph.num_edges
    injected = graphrobust.attack(graph, "injection", ratio=ratio, victim=guard, params=settings)
    assert accuracy(guard, found) <= accuracy(guard, injected) < accuracy(guard, graph)


def test_a_degree_alone_leaves_the_old_edges_and_the_record_says_so(gcn):
    GRAPH.save("g.npz")
    record = cli(
        "attack g.npz --method random --new-nodes 3 --new-node-degree 5 --feature-range -1,1"
    ).record
    assert [record[key] for key in ("nodes", "injected", "budget", "added")] == [OLD, 3, 15, 15]
    assert caption(record["threat_model"]) == (
        "3 new nodes, new node degree 5, no flips among the old nodes, features from -1 to 1"
    )
    attacked = graphrobust.load(record["graph"])
    assert (attacked.adjacency[:OLD, :OLD] != GRAPH.adjacency).nnz == 0
    with_ratio = graphrobust.attack(GRAPH, "random", ratio=0.2, new_nodes=3, new_node_degree=5)
    assert (with_ratio.adjacency[:OLD, :OLD] != GRAPH.adjacency).nnz > 0
    assert len(with_ratio.perturbation.flips) == GRAPH.num_edges // 5


@pytest.mark.parametrize("method", ["random", "search"])
def test_rows_are_valid_for_a_table_and_the_file_gives_back_the_clean_graph(accounts, method):  # noqa: F811
    words = {"controlled": "fraud", "feature_budget": 1, "fixed_columns": "account_age", **FEW}
    params = {"passes": 40} if method == "search" else {}
    graphrobust.attack(accounts, method, params=params, **words).save("a.npz")
    attacked = graphrobust.load("a.npz")
    assert attacked.clean.digest == accounts.digest and attacked.perturbation.edits.count
    assert attacked.clean.node_ids == accounts.node_ids
    old, new = (
        dict(zip(accounts.names.features, rows.T, strict=True))
        for rows in (dense(accounts.x), dense(attacked.x)[60:])
    )
    countries = [new[name] for name in new if name.startswith("country=")]
    assert (sum(countries) == 1).all() and np.isin([*countries, new["verified"]], (0, 1)).all()
    assert (new["Account Age"] == np.sort(old["Account Age"])[29]).all()
    assert not cli("export a.npz --out t.csv").code
    assert len(Path("t-nodes.csv").read_text().splitlines()) == 1 + 64


def test_a_file_with_other_features_for_a_new_node_is_refused():
    graphrobust.attack(GRAPH, "random", **FEW).save("a.npz")
    arrays = dict(np.load("a.npz"))
    arrays["attr_matrix"][-1, 0] += 0.01
    np.savez("a.npz", **arrays)
    with pytest.raises(graphrobust.InputError, match="new nodes no longer match"):
        graphrobust.load("a.npz")


@pytest.mark.parametrize("method", ["random", "search", "prbcd"])
@pytest.mark.parametrize("direction", ["out", "in", "both"])
def test_on_a_directed_inductive_graph_the_degree_counts_arcs(method, direction):
    data = GRAPH.to_pyg()
    data.edge_index = data.edge_index[:, ::2]
    data.edge_weight = torch.rand(data.num_edges, generator=torch.Generator().manual_seed(0))
    graph = graphrobust.generate(data, keep="directions,weights", inductive=True)
    params = {"random": {}, "search": {"passes": 30}, "prbcd": {"steps": 4}}[method]
    words = {**FEW, "controlled_direction": direction, "threat": "evasion"}
    graphrobust.attack(graph, method, params=params, **words).save("a.npz")
    attacked = graphrobust.load("a.npz")
    assert attacked.clean.digest == graph.digest
    added = np.array([*{*map(tuple, attacked.arcs.pairs)} ^ {*map(tuple, graph.arcs.pairs)}])
    own = {"out": added[:, :1], "in": added[:, 1:], "both": added}[direction]
    assert (own >= OLD).any(axis=1).all()
    if attacked.perturbation.single_arcs:
        assert np.bincount(added.ravel())[OLD:].max() <= 8


def best_of_ten(task):
    test = task.graph.split.test
    links = np.stack([task.new_nodes.repeat(8), test[:32]], axis=1)
    before = task.scores().argmax(1)[test]
    tries = [task.new_node_rules.random(4, task.rng(k)) for k in range(10)]
    rows = min(tries, key=lambda each: sum(task.scores(links, each).argmax(1)[test] == before))
    best_of_ten.scores = task.scores(links, rows)
    return graphrobust.Found(links, new_nodes=rows)


best_of_ten.aim = "adaptive"


def test_a_users_attack_scores_and_proposes_new_nodes(gcn):
    attacked = graphrobust.attack(GRAPH, best_of_ten, victim=gcn, **FEW)
    data = attacked.to_pyg()
    own = gcn.module(data.x, data.edge_index).detach()
    np.testing.assert_allclose(best_of_ten.scores, own, atol=1e-5)
    assert not graphrobust.measure(gcn, attacked)["unspent"]
    idle = graphrobust.attack(GRAPH, lambda task: attacked.perturbation.flips, **FEW)
    assert graphrobust.measure(gcn, idle)["unspent"]


@pytest.mark.parametrize(
    ("flips", "rows", "words", "fault"),
    [
        ([[0, 1]], None, {}, "no controlled node"),
        ([[0, 1]], None, {"controlled": [0]}, "two old nodes"),
        ([[0, OLD + 4]], None, {}, "does not exist"),
        ([[k, OLD] for k in range(9)], None, {}, "new_node_degree"),
        ([[0, OLD], [0, OLD + 1]], None, {"local_budget": 1}, "local budget"),
        ([], np.zeros((5, 8)), {}, "4 × 8"),
        ([], np.full((4, 8), np.nan), {}, "range"),
        ([], np.full((4, 8), 0.2), {"feature_range": (0, 0.1)}, "feature_range"),
        ([], np.full((4, 8), 0.123), {"fixed_columns": "2"}, "fixed"),
    ],
)
def test_a_users_attack_cannot_break_their_rules(flips, rows, words, fault):
    def breaking(task):
        task.new_node_rules.high[:] = 99
        return graphrobust.Found(flips, new_nodes=rows)

    with pytest.raises(graphrobust.WorkError, match=fault):
        graphrobust.attack(GRAPH, breaking, **FEW, **words)


def test_an_audit_takes_them_from_a_spec_beside_a_users_attack():
    attack = {"method": "audit", "params": {"effort": "quick"}, "attacks": [best_of_ten], **FEW}
    models = {"model": "gcn", "params": {"epochs": 30}}
    spec = {"datasets": GRAPH, "attacks": {**attack, "feature_range": [-9, 9]}, "models": models}
    (worst,) = (each for each in graphrobust.run(spec, out="out") if each.get("audit_suite"))
    assert worst["accuracy"] < worst["clean_accuracy"] - 0.2 and worst["injected"] == 4
    assert worst["reached"] and not worst["unspent"] and worst["damage"]["fell"]
    assert "4 new nodes" in Path("out/report.html").read_text()
    assert json.dumps(worst["threat_model"]["feature_range"]) == "[-9.0, 9.0]"


@pytest.mark.parametrize("relations", [(), ("uses",)])
@pytest.mark.parametrize("method", ["random", "prbcd", "grbcd", "search"])
def test_on_a_graph_with_types_they_are_of_the_labelled_one(typed, method, relations):
    graph, trained = typed
    params = {"random": {}, "search": {"passes": 60, **TOLD}}.get(method, {"steps": 6, **TOLD})
    aimed = {"victim": trained} if params else {"threat": "evasion"}
    attacked = graphrobust.attack(graph, method, params=params, relations=relations, **aimed, **FEW)
    attacked.save("a.npz")
    before, after = graph.to_pyg(), graphrobust.load("a.npz").to_pyg()
    assert after.validate() and after.metadata() == before.metadata()
    old, new = before["account"].x, after["account"].x[60:]
    assert len(new) == 4 and ((old.amin(0) <= new) & (new <= old.amax(0))).all()
    assert after["device"].x.equal(before["device"].x)
    for kind, index in after.edge_index_dict.items():
        is_new = ((index >= 60) & torch.tensor([[end == "account"] for end in kind[::2]])).any(0)
        assert {*map(tuple, index.T[~is_new].tolist())} == {
            *map(tuple, before[kind].edge_index.T.tolist())
        }
        assert not (relations and "uses" not in kind[1] and is_new.any())
    assert len(attacked.perturbation.flips) > 8
    if params:
        assert graphrobust.evaluate(trained, attacked).accuracy_drop > 0.04


class WithTable(Sage):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.table = nn.Embedding(OLD, in_channels)

    def forward(self, x, edge_index):
        return super().forward(x + self.table.weight, edge_index)


def test_a_model_that_is_built_for_a_node_count_is_refused():
    trained = graphrobust.train(GRAPH, WithTable, params={"epochs": 2})
    with pytest.raises(graphrobust.NotApplicableError, match=r"more nodes.*new_nodes"):
        graphrobust.audit(trained, GRAPH, **FEW)
    with pytest.raises(graphrobust.NotApplicableError, match=r"more nodes.*new_nodes"):
        graphrobust.attack(GRAPH, "search", victim=trained, **FEW)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("attack g.npz --method random --new-nodes 2", ["no budget"]),
        ("attack g.npz --method random --ratio 0.1 --feature-range 0,1", ["without --new-nodes"]),
        ("attack g.npz --method random NEW --feature-range 1,0", ["lower end"]),
        ("attack g.npz --method random NEW --feature-range 1", ["LOW,HIGH"]),
        ("attack g.npz --method random NEW --feature-range 50,60", ["column", "--fixed-columns"]),
        ("attack g.npz --method random NEW --flips remove", ["--flips remove"]),
        ("attack g.npz --method search NEW --target-nodes 1 --flips-per-target 2", ["--new-nodes"]),
        ("attack g.npz --method injection NEW", ["injection cannot honour --new-nodes"]),
        ("attack g.npz --from g.npz --threat evasion NEW", ["--new-nodes"]),
        ("train g.npz --model gcn --harden adversarial NEW", ["--new-nodes"]),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(command, words):
    GRAPH.save("g.npz")
    assert cli(command.replace("NEW", "--new-nodes 2 --new-node-degree 3")).refused(*words)
