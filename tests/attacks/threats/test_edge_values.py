"""What a new edge carries: chosen within the data's range, verified, stored and examined."""

import csv
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data

import graphrobust
from graphrobust import Found, InputError, NotApplicableError, WorkError
from graphrobust.attacks import ATTACKS
from tests.attacks.threats.test_constraints import QUICK, threat_models
from tests.helpers import CPU, cli, random_graph
from tests.typed_graphs import shop

NODES = 40


def valued(directed, nodes=NODES):
    """Whole weights, and as features a number, a flag and one of three categories."""
    rng = np.random.default_rng(0)
    data = random_graph(nodes, density=4 / nodes, classes=2, seed=3).to_pyg()
    index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    count = index.shape[1]
    index = torch.where(torch.tensor(rng.random(count) < 0.5), index, index.flip(0))
    kinds = np.eye(3)[rng.integers(3, size=count)]
    attr = np.column_stack([rng.random(count), rng.random(count) < 0.5, kinds])
    masks = {key: value for key, value in data if key.endswith("mask")}
    weights = torch.tensor(np.round(rng.lognormal(2, 1, count)) + 1).float()
    given = Data(data.x, index, torch.tensor(attr).float(), data.y, edge_weight=weights, **masks)
    return graphrobust.generate(given, keep="weights,edge-features" + ",directions" * directed)


GRAPHS = {directed: valued(directed) for directed in (False, True)}
SMALL = {directed: valued(directed, nodes=14) for directed in (False, True)}


class Gated(torch.nn.Module):
    """A node starts 1 ahead for its own class. Each edge pulls it to the sender's, by `pull`."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(1))

    def pull(self, edge_weight, edge_attr):
        return (edge_weight / 30) ** 3 * 2

    def forward(self, x, edge_index, edge_weight, edge_attr):
        sent = x[edge_index[0], :2] * self.pull(edge_weight, edge_attr)[:, None]
        return x[:, :2].index_add(0, edge_index[1], sent) * self.scale


class Band(Gated):
    """Only a middling number together with the last category counts, and there is no gradient."""

    def pull(self, edge_weight, edge_attr):
        return (
            0.01 * edge_attr[:, 4] + 3 * ((edge_attr[:, 0] - 0.75).abs() < 0.06) * edge_attr[:, 4]
        )


class Signed(Gated):
    """With the greatest weight, an edge to the node's own class is the one that harms."""

    def pull(self, edge_weight, edge_attr):
        return 0.01 - 3 * (edge_weight >= GRAPHS[True].arcs.weights.max())


def with_model(graph, module):
    """On a graph whose features give the labels away."""
    data = graph.to_pyg()
    data.x = torch.eye(2)[data.y]
    del data.graphrobust
    graph = graphrobust.generate(
        data, keep="weights,edge-features" + ",directions" * graph.directed
    )
    return graph, graphrobust.train(graph, module, weights={"scale": torch.ones(1)})


def new_rows(graph):
    """Each new arc's values, from the exported graph alone."""
    data, clean = graph.to_pyg(), {*map(tuple, graph.clean.arcs.index.T.tolist())}
    rows = torch.column_stack([data.edge_weight, data.edge_attr]).numpy()
    arcs = map(tuple, data.edge_index.T.tolist())
    return {arc: row for arc, row in zip(arcs, rows, strict=True) if arc not in clean}


@pytest.mark.parametrize("name", ["random", "search", "prbcd", "nettack", "dice"])
@pytest.mark.parametrize("directed", [False, True])
def test_values_are_valid_or_the_attack_is_refused_by_name(name, directed):
    entry, graph = ATTACKS[name], SMALL[directed]
    params = {key: value for key, value in QUICK.items() if key in entry.keys}
    aimed = {}
    if name == "search":
        aimed["victim"] = graphrobust.train(graph, Gated, weights={"scale": torch.ones(1)})
    real = np.column_stack([graph.arcs.weights, graph.arcs.features])
    stated = ["any", "weight=latest", "typical,weight=latest", "1=true,4=1", "typical"]

    @settings(max_examples=8 if entry.chooses_values else 3)
    @given(threat_models(entry), st.sampled_from(stated))
    def check(words, values):
        if words.get("flips") == "remove":
            return
        try:
            made = graphrobust.attack(
                graph, name, params=params, edge_values=values, **aimed, **words
            )
        except NotApplicableError as error:
            assert f"{name} cannot honour `edge_values`" in str(error)
            assert "typical" not in values and not entry.chooses_values
            return
        made.save("made.npz")
        attacked = graphrobust.load("made.npz")
        assert attacked.digest == made.digest and attacked.clean.digest == graph.digest
        copies = map(attacked.copy_for, range(len(attacked.targets)))
        for each in copies if attacked.separate else [attacked]:
            rows = new_rows(each)
            for (source, target), row in rows.items():
                assert ((real.min(axis=0) <= row) & (row <= real.max(axis=0))).all()
                assert row[0] == round(row[0]) and row[2] in (0, 1)
                assert sorted(row[3:]) == [0, 0, 1]
                assert directed or (row == rows[target, source]).all()
                assert "latest" not in values or row[0] == real[:, 0].max()
                assert "4=1" not in values or row[2] == row[5] == 1
                assert "typical" not in values or (row[1:] == graph.arcs.new_features).all()

    check()


@pytest.mark.parametrize("module", [Gated, Band, Signed])
@pytest.mark.parametrize("directed", [False, True])
def test_the_search_finds_the_values_to_which_a_model_is_sensitive(module, directed):
    graph, model = with_model(GRAPHS[directed], module)
    words = {"local_budget": 2, "flips": "add", "params": {"passes": 200, "true_labels": True}}
    typical, chosen = (
        graphrobust.attack(graph, "search", victim=model, edge_values=values, **words)
        for values in ((), "any")
    )
    usual, worst = (graphrobust.evaluate(model, each).accuracy for each in (typical, chosen))
    assert usual > 0.6 and worst <= 0.15
    data = chosen.to_pyg()
    scores = module()(data.x, data.edge_index, data.edge_weight, data.edge_attr)
    assert worst == pytest.approx((scores.argmax(1) == data.y)[data.test_mask].float().mean())
    assert graphrobust.Graph.from_pyg(data).clean.digest == graph.digest


@pytest.mark.parametrize("directed", [False, True])
def test_the_gradient_by_a_new_edges_values_is_that_of_finite_differences(directed):
    class Smooth(Gated):
        def pull(self, edge_weight, edge_attr):
            return edge_weight * edge_attr[:, 0] + edge_attr[:, 3]

    graph, model = with_model(GRAPHS[directed], Smooth)
    task = graphrobust.AttackTask(graph, 3, "evasion", np.arange(NODES), 0, victim=model)
    flips = task.random_additions()
    values = np.random.default_rng(0).random((3, 6), np.float32)
    victim = task.model_under_attack(CPU, directed)
    keys, stakes = np.sort(victim.links.keys(flips)), torch.linspace(0, 1, NODES)[:, None]

    def loss(rows):
        return (victim.carrying(flips, rows).outputs(keys) * stakes.numpy()).sum(dtype=float)

    steps = np.eye(18, dtype=np.float32).reshape(-1, 3, 6)
    found = victim.carrying(flips, values).value_gradients(
        keys, flips, lambda out: (out * stakes).sum()
    )
    assert found.ravel() == pytest.approx(
        [loss(values + step) - loss(values) for step in steps], abs=1e-3
    )


def test_each_edge_gets_values_of_its_own():
    class ByCategory(Gated):
        def forward(self, x, edge_index, edge_weight, edge_attr):
            pushes = edge_attr[:, 2:4] * 3 * (edge_weight[:, None] >= 30)
            return x.index_add(0, edge_index[1], pushes)

    graph, model = with_model(GRAPHS[True], ByCategory)
    params = {"passes": 200, "true_labels": True}
    words = {"local_budget": 4, "flips": "add", "edge_values": "any"}
    attacked = graphrobust.attack(graph, "search", victim=model, params=params, **words)
    assert graphrobust.evaluate(model, attacked).accuracy <= 0.1  # one row turns only one class


def test_an_audit_chooses_values_by_default_and_counts_the_fewest_flips():
    graph, model = with_model(GRAPHS[True], Gated)
    right = graph.split.test[(model.predict(graph) == graph.y)[graph.split.test]][:2]
    words = {"target_nodes": right, "flips_per_target": 2, "effort": "quick", "min_flips": 2}
    (chosen,) = graphrobust.audit(model, graph, **words)
    (typical,) = graphrobust.audit(model, graph, edge_values="typical", **words)
    assert [each["flips"] for each in chosen["fewest_flips"]] == [1, 1]
    assert chosen["threat_model"]["edge_values"] == ["any"] and chosen["reached"]
    assert typical["passed"] and not chosen["passed"]
    (table,) = (
        f
        for f in graphrobust.export(graphrobust.load(chosen["graph"]), "g.csv")
        if "flips" in f.name
    )
    assert all(
        float(row["new weight"]) > 20 for row in csv.DictReader(table.read_text().splitlines())
    )


def test_new_nodes_send_with_chosen_values():
    graph, model = with_model(GRAPHS[True], Gated)
    words = {"new_nodes": 2, "new_node_degree": 10, "controlled_direction": "out"}
    options = {"victim": model, "params": {"passes": 100, "true_labels": True}, **words}
    attacked = graphrobust.attack(graph, "search", edge_values="any", **options)
    attacked.save("made.npz")
    assert {source for source, _ in new_rows(attacked)} <= {NODES, NODES + 1}
    assert graphrobust.evaluate(model, graphrobust.load("made.npz")).accuracy < 0.5


class Typed(torch.nn.Module):
    """It reads the first feature of a payment, and the weight of a device's arc to an account."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(1))

    ignores = "knows,owns,buys"

    def forward(self, x_dict, edge_index_dict, edge_weight_dict, edge_attr_dict):
        pays, back = ("account", "pays", "account"), ("device", "rev_uses", "account")
        risk = x_dict["account"].mean(1) - 0.25
        risk = risk.index_add(0, edge_index_dict[pays][1], 2 * edge_attr_dict[pays][:, 0] ** 30)
        risk = risk.index_add(0, edge_index_dict[back][1], -2 * (edge_weight_dict[back] - 1) ** 30)
        return {"account": torch.stack([-risk, risk], 1) * self.scale}


@pytest.mark.parametrize("name", ["random", "search"])
def test_each_relation_has_its_own_values_and_its_reverse_agrees(name):
    before = shop(values=True)
    graph = graphrobust.generate(before, keep="directions,weights,edge-features")
    model = graphrobust.train(graph, Typed, weights={"scale": torch.ones(1)})
    options = {"victim": model, "params": {"passes": 100, "true_labels": True}}
    options = {"ratio": 0.15, "flips": "add", **(options if name == "search" else {})}
    graphrobust.attack(graph, name, edge_values="pays.1=latest", **options).save("made.npz")
    attacked = graphrobust.load("made.npz")
    after = attacked.to_pyg()
    assert attacked.clean.digest == graph.digest

    def values(data, relation, key):
        arcs = (
            data[relation].edge_index.flip(0)
            if relation in ("rev_uses", "serves")
            else data[relation].edge_index
        )
        return dict(zip(map(tuple, arcs.T.tolist()), data[relation][key].tolist(), strict=True))

    assert values(after, "uses", "edge_weight") == values(after, "rev_uses", "edge_weight")
    assert values(after, "buys", "edge_attr") == values(after, "serves", "edge_attr")
    for relation, key in (("uses", "edge_weight"), ("buys", "edge_attr"), ("pays", "edge_attr")):
        assert after[relation][key].aminmax() == before[relation][key].aminmax()
    old, new = (values(data, "pays", "edge_attr") for data in (before, after))
    assert {new[arc][1] for arc in new.keys() - old} == {max(row[1] for row in old.values())}
    if name == "search":
        typical = graphrobust.attack(graph, name, **options)
        scores = [graphrobust.evaluate(model, each).accuracy for each in (attacked, typical)]
        assert scores[0] < scores[1] - 0.2


GAP = next((0, k) for k in range(1, NODES) if not GRAPHS[False].has(np.array([[0, k]]))[0])


@pytest.mark.parametrize(
    ("row", "stated", "fault"),
    [
        ([5, 0.5, 1, 0, 1, 0], (), "no edge_values"),
        ([1e6, 0.5, 1, 0, 1, 0], "any", "beyond the data's range"),
        ([np.nan, 0.5, 1, 0, 1, 0], "any", "beyond the data's range"),
        ([5.5, 0.5, 1, 0, 1, 0], "any", "not whole"),
        ([5, 0.5, 0.5, 0, 1, 0], "any", "not whole"),
        ([5, 0.5, 1, 1, 1, 0], "any", "not one category"),
        ([5, 0.5, 1, 0, 0, 0], "any", "not one category"),
        ([5, 0.5, 1, 0, 1, 0], "weight=6", "the fixed one"),
        ([5, 0.5], "any", "shape"),
    ],
)
def test_the_verifier_refuses_a_users_invalid_values(row, stated, fault):
    def breaking(task):
        if task.value_rules:
            task.value_rules._high[:] = np.inf
        return Found([GAP], edge_values=[row])

    with pytest.raises(WorkError, match=fault):
        graphrobust.attack(GRAPHS[False], breaking, ratio=0.1, edge_values=stated)


def test_a_users_attack_scores_its_values_and_must_choose_some():
    graph, model = with_model(GRAPHS[False], Gated)

    def largest(task):
        values = task.value_rules.default([GAP])
        values[:, 0] = task.value_rules.bounds([GAP])[1][:, 0]
        largest.scores = task.scores([GAP], edge_values=values)
        return Found([GAP], edge_values=values)

    largest.aim = "adaptive"
    options = {"ratio": 1.5 / graph.num_edges, "edge_values": "any"}
    attacked = graphrobust.attack(graph, largest, victim=model, **options)
    data = attacked.to_pyg()
    direct = Gated()(data.x, data.edge_index, data.edge_weight, data.edge_attr)
    assert largest.scores == pytest.approx(direct.detach().numpy())
    assert not graphrobust.measure(model, attacked)["unspent"]
    idle = graphrobust.measure(model, graphrobust.attack(graph, lambda task: [GAP], **options))
    assert idle["unspent"] and "chose no values" in idle["warnings"][0]["message"]
    with pytest.raises(InputError, match="The start has another value"):
        graphrobust.attack(graph, "search", ratio=0.1, start=attacked)


def write_tables():
    rng = np.random.default_rng(0)
    with Path("nodes.csv").open("w") as file:
        file.write("id,age,label\n" + "".join(f"n{k},{k},{k % 2}\n" for k in range(NODES)))
    with Path("edges.csv").open("w") as file:
        file.write("source,target,amount,day,channel,items\n")
        for k in range(3 * NODES):
            day = date(2025, 1, 1) + timedelta(days=k)
            items = "" if k % 7 == 0 else rng.integers(1, 30)
            channel = ("Card", "Wire", "Cash")[k % 3]
            file.write(
                f"n{k % NODES},n{(k + 1 + k // NODES) % NODES},{k + 0.5},{day},{channel},{items}\n"
            )
    made = cli(
        "generate --node-table nodes.csv --edges edges.csv --standardize --split 50/25/25 "
        "--keep directions,weights,edge-features --weight-column amount --out g.npz"
    )
    assert made.code == 0, made.err


def in_own_units(graph, name, values):
    (column,) = (each for each in graph.encoding["edges"] if each["name"] == name)
    return values * column["scale"][0] + column["mean"][0]


def test_a_tables_columns_are_fixed_in_their_own_units():
    write_tables()
    attack = "attack g.npz --method random --ratio 0.5 --flips add --edge-values"
    record = cli(f"{attack} Amount=100,day=latest,channel=WIRE").record
    graph = graphrobust.load(record["graph"])
    assert record["threat_model"]["edge_values"] == ["Amount=100", "day=latest", "channel=WIRE"]
    column = dict(zip(graph.arcs.value_names, np.stack([*new_rows(graph).values()]).T, strict=True))
    assert {*column["weight"]} == {100} and {*column["channel=wire"]} == {1}
    assert {*column["day"]} == {graph.clean.arcs.features[:, 0].max()}
    items = in_own_units(graph, "items", column["items"][column["items is missing"] == 0])
    assert len({*items}) > 5 and items == pytest.approx(items.round(), abs=1e-4)

    spec = {
        "datasets": "g.npz",
        "models": "mlp",
        "attacks": {"method": "dice", "ratio": 0.1, "edge_values": ["typical", "day=2025-01-31"]},
    }
    graph = graphrobust.load(graphrobust.run(spec, out="results")[1]["graph"])
    days = in_own_units(graph, "day", np.array([row[1] for row in new_rows(graph).values()]))
    assert days == pytest.approx((date(2025, 1, 31) - date(1970, 1, 1)).days, abs=0.01)

    for stated, cause in {
        "amount=1e6": "run from 0.5 to 119.5",
        "day=2030-01-01": "2025-01-01 to 2025-04-30",
        "day=soon": "give a date",
        "items=2.5": "whole numbers",
        "channel=cheque": "card",
        "price=1": "amount, day, channel, items",
        "amount": "NAME=VALUE",
        "any,typical": "both",
    }.items():
        assert cli(f"{attack} {stated}").refused(cause)


def test_what_cannot_take_values_says_so():
    with pytest.raises(NotApplicableError, match="carry no values"):
        graphrobust.attack(random_graph(), "random", ratio=0.1, edge_values="weight=1")
    with pytest.raises(NotApplicableError, match="edge_values"):
        graphrobust.train(GRAPHS[False], "gcn", harden="adversarial", ratio=0.1, edge_values="any")
    np.save("flips.npy", [GAP])
    with pytest.raises(InputError, match="no column free"):
        graphrobust.adopt(GRAPHS[False], "flips.npy", threat="evasion", edge_values="any")
    stated = {"threat": "evasion", "edge_values": "typical,weight=9"}
    assert new_rows(graphrobust.adopt(GRAPHS[False], "flips.npy", **stated))[GAP][0] == 9


KEPT = {}


class KeepsValues(Gated):
    def forward(self, x, edge_index, edge_weight, edge_attr):
        edge_weight = KEPT.setdefault(edge_index.numpy().tobytes(), edge_weight)
        return super().forward(x, edge_index, edge_weight, edge_attr)


class Unread(Gated):
    def pull(self, edge_weight, edge_attr):
        return torch.full_like(edge_weight, 0.1)


class MeantUnread(Unread):
    ignores = "edge-values"


class Untrue(Gated):
    ignores = "edge-values"


class NotGiven(Gated):
    def forward(self, x, edge_index):
        return x.index_add(0, edge_index[1], 0.1 * x[edge_index[0]])


class NanAtACorner(Gated):
    def pull(self, edge_weight, edge_attr):
        is_greatest = edge_weight == GRAPHS[True].arcs.weights.max()
        return (
            0.01
            * edge_weight
            / ~(is_greatest & (edge_attr[:, 0] == GRAPHS[True].arcs.features[:, 0].max().item()))
        )


@pytest.mark.parametrize(
    ("module", "codes"),
    [
        (Gated, []),
        (KeepsValues, ["keeps-graph", "ignores-edge-values"]),
        (Unread, ["ignores-edge-values"]),
        (MeantUnread, []),
        (Untrue, ["unsound-model"]),
        (NotGiven, []),
        (NanAtACorner, ["not-finite"]),
    ],
)
def test_the_examination_covers_the_values(module, codes):
    graph, model = with_model(GRAPHS[True], module)

    def warnings(**words):
        attacked = graphrobust.attack(graph, "random", ratio=0.1, threat="evasion", **words)
        return [each["code"] for each in graphrobust.measure(model, attacked)["warnings"]]

    assert (warnings(), warnings(edge_values="any")) == ([], codes)
