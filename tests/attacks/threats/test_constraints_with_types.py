"""On a graph with types every attack obeys any threat model, as its exported HeteroData shows."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrobust
from graphrobust.attacks import ATTACKS
from tests.typed_graphs import shop

ACCOUNTS = 18
DATA = shop(accounts=ACCOUNTS, values=True)
GRAPH = graphrobust.generate(DATA, keep="weights,edge-features")
BEFORE = GRAPH.to_pyg()
TESTS = GRAPH.split.test.tolist()
RELATIONS = ("pays", "knows", "uses", "owns", "buys")
REVERSES = {"rev_uses": "uses", "serves": "buys", "knows": "knows"}
QUICK = {"steps": 4, "passes": 12}
ABLE = ("random", "dice", "prbcd", "grbcd", "search")


def some(values, most):
    return st.lists(st.sampled_from(values), min_size=1, max_size=most, unique=True)


_CONTROLLED = {"controlled": some(range(GRAPH.num_nodes), 8) | st.sampled_from(["1", "device"])}
_RATIO = {"ratio": st.sampled_from([0.1, 0.5])}
_PER_TARGET = {"target_nodes": some(TESTS, 2), "flips_per_target": st.sampled_from([1, 3])}
GOALS = [
    _RATIO,
    {**_RATIO, "target_nodes": some(TESTS, 3)},
    _PER_TARGET,
    {**_PER_TARGET, "joint": st.just(True)},
]
_NEW = {"new_nodes": st.integers(1, 2), "feature_range": st.sampled_from([None, (-0.5, 0.5)])}
WITH_NEW_NODES = [
    {**_NEW, **_RATIO, "new_nodes_only": st.booleans()},
    {**_NEW, **_RATIO, "new_node_degree": st.integers(1, 3)},
]
PARTS = {
    "relations": {"relations": some([*RELATIONS, "serves", "account:pays:account"], 3)},
    "controlled": _CONTROLLED,
    "controlled_budget": {**_CONTROLLED, "controlled_budget": st.integers(1, 2)},
    "controlled_direction": {**_CONTROLLED, "controlled_direction": st.sampled_from(["out", "in"])},
    "local_budget": {"local_budget": st.sampled_from([1, 2, 0.3])},
    "flips": {"flips": st.sampled_from(["add", "remove"])},
    "min_degree": {"min_degree": st.integers(1, 6)},
    "feature_budget": {
        "feature_budget": st.integers(1, 2),
        "feature_change": st.sampled_from([0.2, 1.0]),
    },
    "edge_values": {"edge_values": st.sampled_from(["any", "pays.1=latest", "typical,buys.0=2"])},
}


@st.composite
def threat_models(draw, honoured):
    parts = dict(draw(st.sampled_from(GOALS + 2 * WITH_NEW_NODES * ("new_nodes" in honoured))))
    for name, part in PARTS.items():
        if name in honoured and draw(st.booleans()):
            parts |= part
    words = draw(st.fixed_dictionaries(parts))
    if "relations" in words and not {"pays", "owns", "account:pays:account"} & {
        *words["relations"]
    }:
        words.pop("controlled_direction", None)  # which is then refused
    must_add = words.keys() & {"new_nodes", "edge_values"}
    return words | {"flips": "add"} if must_add and "flips" in words else words


def arcs_of(data):
    """By the name of their type, as pairs of (node type, number)."""
    return {
        name: {((source, u), (target, v)) for u, v in index.T.tolist()}
        for (source, name, target), index in data.edge_index_dict.items()
    }


def edges_of(data):
    """Each once with its reverse, which must be there."""
    arcs = arcs_of(data)
    for reverse, name in REVERSES.items():
        assert arcs[reverse] == {(v, u) for u, v in arcs[name]}
    return {(name, u, v) for name in RELATIONS for u, v in arcs[name] if name != "knows" or u < v}


def degrees_of(edges):
    return Counter(end for pair in {frozenset(edge[1:]) for edge in edges} for end in pair)


EDGES = edges_of(BEFORE)
DEGREES = degrees_of(EDGES)
NODES = [(kind, k) for kind in ("account", "device", "shop") for k in range(DATA[kind].num_nodes)]


def new_nodes(words):
    return {("account", ACCOUNTS + k) for k in range(words.get("new_nodes", 0))}


def controlled_by(words):
    given = words.get("controlled", range(len(NODES)))
    if given == "1":
        return {("account", k) for k in np.flatnonzero(DATA["account"].y == 1)}
    return {n for n in NODES if n[0] == given} if given == "device" else {NODES[k] for k in given}


def check_edges(after, words, budget):
    edges, new = edges_of(after), new_nodes(words)
    own = controlled_by(words) | new
    if words.get("new_nodes_only") and "controlled" not in words:
        own = new
    flips = edges ^ EDGES
    assert len(flips) <= budget
    named = {"serves": "buys", "account:pays:account": "pays"}
    changeable = {named.get(name, name) for name in words.get("relations", RELATIONS)}
    for name, source, target in flips:
        assert name in changeable and source != target
        assert new & {source, target} or not words.get("new_nodes_only")
        ends = {"out": {source}, "in": {target}}.get(words.get("controlled_direction"))
        assert own & (ends if ends and name in ("pays", "owns") else {source, target})
    assert not {"add": EDGES - edges, "remove": edges - EDGES}.get(words.get("flips"))
    local, degrees = words.get("local_budget", 99), degrees_of(edges)
    for node, count in Counter(end for flip in flips for end in flip[1:]).items():
        if node in new:
            assert count <= words.get("new_node_degree", 99)
            continue
        assert count <= (local * DEGREES[node] + 1e-6 if isinstance(local, float) else local)
        assert node not in own or count <= words.get("controlled_budget", 99)
        assert degrees[node] >= min(DEGREES[node], words.get("min_degree", 0))
    for name in {*RELATIONS} - changeable:
        assert all(torch.equal(value, after[name][key]) for key, value in BEFORE[name].items())
    return flips


def check_features(after, words):
    own = controlled_by(words)
    assert "x" not in after["shop"]
    for kind, before in BEFORE.x_dict.items():
        x, new = after[kind].x[: len(before)], after[kind].x[len(before) :]
        low, high = before.amin(0), before.amax(0)
        least, most = words.get("feature_range") or (-np.inf, np.inf)
        assert len(new) == (words.get("new_nodes", 0) if kind == "account" else 0)
        assert ((low.clamp(min=least) <= new) & (new <= high.clamp(max=most))).all()
        edited = (x != before).sum(1)
        assert edited.max() <= words.get("feature_budget", 0)
        assert {(kind, k) for k in edited.nonzero().ravel().tolist()} <= own
        assert ((low <= x) & (x <= high)).all()
        assert ((x - before).abs() <= words.get("feature_change", 1) * (high - low) + 1e-5).all()


def values_of(data, name):
    store = data[name]
    values = store.edge_attr if "edge_attr" in store else store.edge_weight
    arcs = map(tuple, store.edge_index.T.tolist())
    return dict(zip(arcs, values.reshape(len(values), -1).tolist(), strict=True))


def check_values(after, words):
    """Old edges keep theirs. A new one's are in its relation's range, as are its reverse's."""
    given = words.get("edge_values", "typical")
    for name, reverse in {"pays": None, "uses": "rev_uses", "buys": "serves"}.items():
        before, now = values_of(BEFORE, name), values_of(after, name)
        low, high = np.min([*before.values()], axis=0), np.max([*before.values()], axis=0)
        assert not reverse or now == {(v, u): x for (u, v), x in values_of(after, reverse).items()}
        assert all(now[arc] == before[arc] for arc in now.keys() & before.keys())
        new = [now[arc] for arc in now.keys() - before.keys()]
        assert all((low <= row).all() and (row <= high).all() for row in new)
        assert len({*map(tuple, new)}) <= 1 or "typical" not in given
        assert all(row[1] == high[1] for row in new if name == "pays" and "latest" in given)
        assert all(row == [2] for row in new if name == "buys" and "buys" in given)


def check_obeyed(attacked, words):
    targets, count = words.get("target_nodes", []), words.get("flips_per_target")
    graphs = [(attacked, count * len(targets) if count else words["ratio"] * len(EDGES))]
    if attacked.separate:
        graphs = [(attacked.copy_for(k), count) for k in range(len(targets))]
    for graph, budget in graphs:
        assert graph.clean.digest == GRAPH.digest
        after = graph.to_pyg()
        assert after.metadata() == BEFORE.metadata() and after.validate()
        assert len(check_edges(after, words, budget)) == len(graph.perturbation.flips)
        check_features(after, words)
        check_values(after, words)
        for kind, name in enumerate(GRAPH.schema.node_types):  # which the export would not show
            rows = graph.x[graph.node_types == kind]
            assert abs(rows).sum() == pytest.approx(abs(rows[:, name.columns]).sum())


def asking(task):
    """A user's attack that offers every row there is, in a random order."""
    rows = np.argwhere(np.ones((len(task.nodes), len(task.nodes), len(DATA.edge_types))))
    rows = np.unique(task.graph.arcs.resolved(rows[rows[:, 0] != rows[:, 1]]), axis=0)
    rows = task.rng().permutation(rows)
    return rows[task.rules.take(rows, task.graph.has(rows), task.budget)]


@pytest.fixture(scope="module")
def victim():
    return graphrobust.train(GRAPH, "rgcn", params={"epochs": 3, "hidden": 4})


@pytest.mark.parametrize("method", [*ABLE, asking])
def test_a_result_obeys_the_schema_and_the_threat_model(method, victim):
    entry = ATTACKS["search" if method is asking else method]
    options = {"params": {key: value for key, value in QUICK.items() if key in entry.keys}}
    options = {} if method is asking else options | ({"victim": victim} if entry.aimable else {})

    @settings(max_examples=4 if entry.follows_gradients else 8)
    @given(threat_models(entry.honours))
    def check(words):
        graphrobust.attack(GRAPH, method, **options, **words).save("attacked.npz")
        check_obeyed(graphrobust.load("attacked.npz"), words)

    check()


@pytest.mark.parametrize("name", sorted({*ATTACKS.builtin} - {*ABLE, "label-noise", "label-flip"}))
def test_any_other_method_is_refused_by_name(name):
    with pytest.raises(graphrobust.NotApplicableError, match=f"{name} cannot keep to the node typ"):
        graphrobust.attack(GRAPH, name, ratio=0.1)
