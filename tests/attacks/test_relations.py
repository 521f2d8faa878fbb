"""Attacks on a graph with types: the verifier, and their gradients, strength and records."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GAT, GraphConv, GraphSAGE, to_hetero
from torch_geometric.transforms import ToUndirected

import graphrobust
from graphrobust.attacks.extreme_graphs import breakdowns
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.threat_model import ThreatModel
from tests.typed_graphs import shop

DATA = shop()
GRAPH = graphrobust.generate(DATA)
PAYS, KNOWS, USES, OWNS, BUYS = range(5)
DEVICE, SHOP = 60, 80  # the first of each
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def rgcn():
    return graphrobust.train(GRAPH, "rgcn", params={"epochs": 30, "hidden": 8})


def proposing(found, graph=GRAPH, **words):
    def own(task):
        task.rules.relations.changeable[:] = range(5)
        return found

    return graphrobust.attack(graph, own, ratio=0.1, **words)


def edits(node, feature, value):
    return graphrobust.Found([], edits=graphrobust.Edits([node], [feature], [value]))


@pytest.mark.parametrize(
    ("found", "words", "fault"),
    [
        ([[DEVICE, SHOP]], {}, "'device' and 'shop' that the schema lacks"),
        ([[0, DEVICE, PAYS]], {}, "schema lacks"),
        ([[0, 1, 99]], {}, "schema lacks"),
        ([[0, 1, KNOWS]], {"relations": "pays"}, "'knows', which is fixed"),
        ([[0, SHOP]], {"relations": "pays"}, "'buys', which is fixed"),
        ([[0, 1, KNOWS], [1, 0, KNOWS]], {}, "same edge twice"),
        ([[0, DEVICE, USES], [DEVICE, 0, USES]], {}, "same edge twice"),
        ([[0, 1, PAYS], [0, 1, KNOWS]], {"local_budget": 1}, "local budget"),
        ([[5, 6, KNOWS]], {"controlled": [KNOWS]}, "no controlled node"),
        ([[1, 0, PAYS]], {"controlled": [0], "controlled_direction": "out"}, "direction"),
        ([[0, DEVICE, OWNS]], {"controlled": [0], "controlled_direction": "in"}, "direction"),
        (edits(0, GRAPH.schema.node_types[0].start, 0.1), {"feature_budget": 1}, "another type's"),
        (edits(SHOP, 0, 0.1), {"feature_budget": 1}, "does not control"),
    ],
)
def test_a_users_attack_cannot_leave_the_schema_or_the_relations(found, words, fault):
    with pytest.raises(graphrobust.WorkError, match=fault):
        proposing(found, **words)


def test_a_pair_is_of_the_one_changeable_relation_that_joins_it():
    account, device = DATA["uses"].edge_index[:, 1].tolist()  # which it does not own
    after = proposing([[DEVICE + device, account]], relations="owns").to_pyg()
    assert [account, device] in after["owns"].edge_index.T.tolist()
    assert [account, device] in after["uses"].edge_index.T.tolist()
    with pytest.raises(graphrobust.InputError, match="2 for 'uses' or 3 for 'owns'"):
        proposing([[account, DEVICE + device]])


def test_a_direction_leaves_the_undirected_relations_to_either_end():
    rows = [[7, 0, PAYS], [0, 7, KNOWS], [7, DEVICE, USES]]
    assert len(proposing(rows, controlled=[7], controlled_direction="out").added) == 3


def test_a_ratio_counts_each_edge_once_whatever_can_be_changed():
    listed = {name: index.shape[1] for (_, name, _), index in DATA.edge_index_dict.items()}
    edges = sum(listed[name] for name in ("pays", "uses", "owns", "buys")) + listed["knows"] // 2
    for method in ("random", "dice", "prbcd"):
        params = {"steps": 2} if method == "prbcd" else {}
        attacked = graphrobust.attack(GRAPH, method, ratio=0.1, relations="rev_uses", params=params)
        assert attacked.threat_model.relations == ("uses",)
        assert attacked.perturbation.attack.budget == edges // 10


def test_starts_and_adopted_flips_keep_to_the_relations(rgcn):
    start = graphrobust.attack(GRAPH, "random", ratio=0.05, relations="knows", threat="evasion")
    options = {"ratio": 0.05, "victim": rgcn, "start": start, "params": {"passes": 5}}
    with pytest.raises(graphrobust.InputError, match="start has a flip in the relation 'knows'"):
        graphrobust.attack(GRAPH, "search", relations="pays", **options)
    Path("flips.csv").write_text("source,target,relation\n0,1,knows\n")
    with pytest.raises(graphrobust.InputError, match="'knows', which is fixed"):
        graphrobust.adopt(GRAPH, "flips.csv", threat="evasion", relations="pays")


def test_integer_features_stay_whole():
    data = shop()
    data["device"].x = (3 * data["device"].x).long()
    graph = graphrobust.generate(data)
    words = {"controlled": "device", "feature_budget": 2, "feature_change": 0.33}
    for method, params in (("random", {}), ("prbcd", {"steps": 2}), ("search", {"passes": 60})):
        values = graphrobust.attack(graph, method, params=params, **words).perturbation.edits.values
        assert len(values) and not (values % 1).any()
    with pytest.raises(graphrobust.WorkError, match="fraction"):
        proposing(edits(DEVICE, graph.schema.node_types[0].start, 0.5), graph, feature_budget=1)


class Sums(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = GraphConv((-1, -1), 2)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


def summing(metadata):
    return to_hetero(Sums(), metadata)


def test_scores_and_gradients_by_relation_are_those_of_the_module_on_the_exported_graph():
    """The module is linear in its edges, so the gradient gives the whole effect of a flip."""
    data = shop()
    data["shop"].x = torch.eye(6)
    graph = graphrobust.generate(data)
    trained = graphrobust.train(graph, summing, params={"epochs": 2})
    task = AttackTask(graph, 5, "evasion", np.arange(graph.num_nodes), 0, "cpu", victim=trained)
    rows = np.array([[1, 0, PAYS], [0, 1, KNOWS], [0, DEVICE, USES], *graph.arcs.edges[:4]])
    rows = np.unique(rows, axis=0)

    def direct(attacked):
        data = attacked.to_pyg()
        return trained.module(data.x_dict, data.edge_index_dict)["account"].detach().numpy()

    gradients = task.edge_gradients([], rows, lambda scores: scores[:60, 0].sum())
    for row, gradient, sign in zip(rows, gradients, 1 - 2 * graph.has(rows), strict=True):
        after = direct(proposing([row], graph))
        np.testing.assert_allclose(task.scores([row])[:60], after, atol=1e-5)
        assert sign * gradient == pytest.approx((after - direct(graph))[:, 0].sum(), abs=1e-4)


@pytest.fixture(scope="module")
def library():
    """An author's class shows only in the venues of their papers."""
    torch.manual_seed(0)
    data, papers = HeteroData(), torch.arange(240)
    data["author"].x, data["author"].y = torch.randn(120, 2), torch.arange(120) % 2
    data["paper"].x, data["venue"].x = torch.randn(240, 2) / 10, torch.eye(6)
    data["author", "writes", "paper"].edge_index = torch.stack([papers % 120, papers])
    data["paper", "in", "venue"].edge_index = torch.stack([papers, papers % 6])
    graph = graphrobust.generate(ToUndirected()(data), split="30/20/50")
    return graph, graphrobust.train(graph, "rgcn", params={"epochs": 60, "hidden": 16})


@pytest.mark.parametrize("relation", ["writes", "in"])
@pytest.mark.parametrize(
    ("method", "params"), [("search", {"passes": 200}), ("prbcd", {"steps": 25})]
)
def test_partners_without_labels_are_found_by_their_effect(library, relation, method, params):
    graph, trained = library

    def drop(method, **options):
        attacked = graphrobust.attack(graph, method, ratio=0.1, relations=relation, **options)
        result = graphrobust.evaluate(trained, attacked)
        return result.clean_accuracy - result.accuracy

    found = drop(method, victim=trained, params={**params, "true_labels": True})
    assert found >= max(0.3 if method == "search" else 0.1, 2 * drop("random", threat="evasion"))


def test_blind_flips_for_a_target_go_to_the_nearest_nodes_that_can_have_them(library):
    graph, _ = library
    words = {"target_nodes": graph.split.test[:1], "flips_per_target": 2, "relations": "in"}
    papers = graphrobust.attack(graph, "random", **words).perturbation.flips[:, 0]
    assert len(papers) == 2 and graph.adjacency[graph.split.test[:1]][:, papers].toarray().all()


class DividesByPapers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)

    def forward(self, x_dict, edge_index_dict):
        papers = edge_index_dict["paper", "in", "venue"][0]
        venues = torch.bincount(papers, minlength=len(x_dict["paper"]))
        return self.layer(x_dict["author"]) + (1 / venues).mean()


def test_the_extreme_graphs_take_the_last_edge_of_each_changeable_relation(library):
    graph, _ = library
    trained = graphrobust.train(graph, DividesByPapers, params={"epochs": 1})

    def found(relation):
        nodes, stated = np.arange(graph.num_nodes), ThreatModel(relations=(relation,))
        task = AttackTask(graph, 1, "evasion", nodes, 0, threat_model=stated)
        return [each.message for each in breakdowns(trained, task, CPU)]

    assert not found("writes") and "last edge of the type 'rev_in'" in found("in")[0]


def test_an_audit_says_which_relations_could_change_and_what_each_got(rgcn):
    words = {"controlled": "account", "relations": [("account", "uses", "device"), "pays"]}
    result = graphrobust.audit(rgcn, GRAPH, ratio=0.05, effort="quick", **words)
    (record,) = result
    after, flips = graphrobust.load(record["graph"]).to_pyg(), record["flips_by_relation"]
    assert list(flips) == record["threat_model"]["relations"] == ["pays", "uses"]
    for name, made in flips.items():
        assert after[name].num_edges - DATA[name].num_edges == made["added"] - made["removed"]
        assert f"{name} ({sum(made.values())} flip" in str(result)
    assert record["reached"] and record["accuracy_drop"] > 0.1


def test_a_spec_names_the_relations_and_its_audit_goes_on_without_nettack():
    GRAPH.save("shop.npz")
    targets = {"target_nodes": [str(GRAPH.split.test[0])], "flips_per_target": 1}
    spec = {
        "datasets": ["shop.npz"],
        "models": [{"model": "rgcn", "params": {"epochs": 5}}],
        "seeds": [1],
        "attacks": [
            {"method": "dice", "ratio": 0.05, "relations": ["serves"]},
            {"method": "audit", "params": {"effort": "quick"}, **targets},
        ],
    }
    _, dice, audit = graphrobust.run(spec, out="out")
    assert list(dice["flips_by_relation"]) == ["buys"]
    assert audit["status"] == "ok" and audit["reached"]
    assert f"relations buys ({dice['budget']} flips)" in Path("out/report.html").read_text()


def test_a_recipe_chooses_among_the_labelled_nodes():
    attacked = graphrobust.attack(GRAPH, "random", target_nodes="nettack", flips_per_target=1)
    assert np.isin(attacked.targets, GRAPH.split.test).all()


@pytest.mark.parametrize("harden", ["adversarial", "vote"])
def test_a_hardened_model_can_be_trained_and_attacked(harden):
    graph = graphrobust.generate(DATA, inductive=True)
    against = {"ratio": 0.05, "relations": "pays,uses"} if harden == "adversarial" else {}
    params = {"epochs": 2, **({"warm_up": 1, "attack_steps": 2} if against else {})}
    trained = graphrobust.train(graph, "rgcn", harden=harden, params=params, **against)
    attacked = graphrobust.attack(graph, "prbcd", ratio=0.02, victim=trained, params={"steps": 2})
    assert attacked.perturbation.attack.aim == "adaptive"


def test_a_direction_that_no_changeable_relation_has_is_refused():
    words = {"ratio": 0.05, "controlled": "1", "controlled_direction": "out"}
    with pytest.raises(graphrobust.InputError, match="has no meaning for"):
        graphrobust.attack(GRAPH, "random", relations="uses,knows", **words)
    attacked = graphrobust.attack(GRAPH, "random", relations="uses,owns", **words)
    assert len(attacked.perturbation.flips)


def stock_sage(metadata):
    return to_hetero(GraphSAGE((-1, -1), 8, 1, 2), metadata)


def stock_gat(metadata):
    return to_hetero(GAT((-1, -1), 8, 1, 2, edge_dim=-1, add_self_loops=False), metadata)


@pytest.mark.parametrize(("model", "is_read"), [(stock_sage, False), (stock_gat, True)])
def test_a_converted_stock_model_is_held_only_to_the_edge_values_that_it_takes(model, is_read):
    data = shop(values=True)
    data["shop"].x = torch.eye(6)
    del data["buys"].edge_attr, data["serves"].edge_attr  # whole numbers, which GAT cannot take
    graph = graphrobust.generate(data)
    trained = graphrobust.train(graph, model, params={"epochs": 2})
    attacked = graphrobust.attack(graph, "random", ratio=0.1, threat="evasion", edge_values="any")
    after = attacked.to_pyg()
    values = {"edge_attr": after.edge_attr_dict} if is_read else {}
    direct = trained.module(after.x_dict, after.edge_index_dict, **values)["account"]
    np.testing.assert_allclose(trained.scores(after), direct.detach(), atol=1e-5)
    assert not graphrobust.measure(trained, attacked)["warnings"]


@pytest.mark.parametrize("is_typed", [True, False])
def test_exported_flips_are_not_adopted_without_their_values(is_typed):
    data = shop(values=True)
    untyped = Data(**data["account"], **data["pays"])
    graph = graphrobust.generate(data if is_typed else untyped, keep="directions,edge-features")
    attacked = graphrobust.attack(graph, "random", ratio=0.1, edge_values="any")
    (table,) = (f for f in graphrobust.export(attacked, "tables") if "flips" in f.name)
    with pytest.raises(graphrobust.InputError, match="adopting would lose"):
        graphrobust.adopt(graph, table, threat="evasion")


@pytest.mark.parametrize(
    ("method", "params"), [("random", {}), ("search", {"passes": 20}), ("prbcd", {"steps": 3})]
)
def test_a_direction_holds_where_the_only_directed_relation_joins_two_types(method, params):
    data = shop().edge_type_subgraph(DATA.edge_types[1:2] + DATA.edge_types[3:4])
    graph = graphrobust.generate(data)
    assert not graph.directed and data.edge_types[1][1] == "owns"
    own = [*range(10), *range(DEVICE, DEVICE + 10)]
    words = {"controlled": own, "controlled_direction": "in", "relations": "owns"}
    attacked = graphrobust.attack(graph, method, ratio=0.1, params=params, **words)
    attacked.save("attacked.npz")
    flips = graphrobust.load("attacked.npz").perturbation.flips
    assert len(flips) and np.isin(flips[:, 1], own).all()
