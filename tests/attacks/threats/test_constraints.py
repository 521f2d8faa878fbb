"""Every attack obeys any threat model or refuses it, by a check that shares no code with ours."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrobust
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.constraints import constraints_of
from graphrobust.graphs.threat_model import EDGE_RULES, ThreatModel
from graphrobust.verdicts.records import graph_fields
from tests.helpers import dense, random_graph

NODES = 14
QUICK = {"steps": 5, "passes": 8, "inner_steps": 3, "epochs": 3, "degree": 2}
GRAPH = random_graph(NODES, seed=3)
TESTS = GRAPH.split.test.tolist()


def some(values, most):
    return st.lists(st.sampled_from(values), min_size=1, max_size=most, unique=True)


_PER_TARGET = {
    "target_nodes": some(TESTS, 2),
    "flips_per_target": st.sampled_from([1, 3, "degree"]),
}
ON_EDGES = [name for name, entry in ATTACKS.builtin.items() if not entry.needs_label_budget]
_RATIO = {"ratio": st.sampled_from([0.1, 0.5])}
PARTS = {
    "controlled": {"controlled": some(range(NODES), 5)},
    "controlled_budget": {
        "controlled": some(range(NODES), 5),
        "controlled_budget": st.integers(0, 2),
    },
    "local_budget": {"local_budget": st.sampled_from([1, 2, 0.3, 0.5])},
    "flips": {"flips": st.sampled_from(["add", "remove"])},
    "min_degree": {"min_degree": st.integers(1, 4)},
    "feature_budget": {
        "feature_budget": st.integers(1, 2),
        "feature_change": st.sampled_from([0.2, 1.0]),
        "fixed_columns": st.sampled_from([(), ("0", "3")]),
    },
}
NEW_NODES = {
    "new_nodes": st.integers(1, 3),
    "new_node_degree": st.sampled_from([None, 1, 3]),
    "new_nodes_only": st.booleans(),
    "feature_range": st.sampled_from([None, (0.2, 0.6)]),
}


@st.composite
def threat_models(draw, entry):
    """Mostly of what the attack claims to honour, so that few draws end in a refusal."""
    goals = [_PER_TARGET, {**_PER_TARGET, "joint": st.just(True)}]
    if not entry.one_target:
        goals += [_RATIO, {**_RATIO, "target_nodes": some(TESTS, 3)}]
    parts = dict(draw(st.sampled_from(goals)) if "target_nodes" in entry.honours else _RATIO)
    for name, part in PARTS.items():
        if name in entry.honours and draw(st.booleans()):
            parts |= part
    if "new_nodes" in entry.honours and "ratio" in parts and draw(st.booleans()):
        parts |= NEW_NODES | ({"flips": st.just("add")} if "flips" in parts else {})
    return draw(st.fixed_dictionaries(parts))


def check_new_nodes(graph, change, words):
    rows, degrees = dense(graph.x)[NODES:], dense(graph.adjacency)[NODES:].sum(axis=1)
    assert len(rows) == words["new_nodes"] and (graph.y[NODES:] == -1).all()
    assert degrees.max() <= (words["new_node_degree"] or np.inf)
    assert not (words["new_nodes_only"] and change.any())
    is_fixed = np.isin(np.arange(rows.shape[1]), [*map(int, words.get("fixed_columns", ()))])
    assert (rows[:, is_fixed] == np.sort(GRAPH.x, axis=0)[(NODES - 1) // 2, is_fixed]).all()
    low, high = np.float32(words["feature_range"] or (-np.inf, np.inf))
    assert ((low <= rows) & (rows <= high))[:, ~is_fixed].all()
    assert ((GRAPH.x.min(axis=0) <= rows) & (rows <= GRAPH.x.max(axis=0))).all()


def check_obeyed(attacked, words):
    before = dense(GRAPH.adjacency)
    degrees = before.sum(axis=1)
    is_own = np.isin(np.arange(NODES), words.get("controlled", range(NODES)))
    targets = words.get("target_nodes", [])
    count = words.get("flips_per_target")
    budgets = [degrees[node] + 2 if count == "degree" else count for node in targets]
    if attacked.separate:
        graphs = [(attacked.copy_for(k), budget, 1) for k, budget in enumerate(budgets)]
    else:
        budget = sum(budgets) if count else words["ratio"] * GRAPH.num_edges
        graphs = [(attacked, budget, len(targets))]
    for graph, budget, aimed_at in graphs:
        assert graph.clean.digest == GRAPH.digest
        after = dense(graph.adjacency)
        assert (after == after.T).all() and not after.diagonal().any()
        assert (after != np.pad(before, (0, len(after) - NODES))).sum() <= 2 * budget
        change = after[:NODES, :NODES] - before
        flips_at = abs(change).sum(axis=1) + after[:NODES, NODES:].sum(axis=1)
        if "new_nodes" in words:
            check_new_nodes(graph, change, words)
        assert not change[~is_own][:, ~is_own].any()
        assert flips_at[is_own].max() <= words.get("controlled_budget", np.inf)
        local = words.get("local_budget", 99)
        assert (flips_at <= (local * degrees + 1e-6 if isinstance(local, float) else local)).all()
        assert not (change == {"add": -1, "remove": 1}.get(words.get("flips"), 2)).any()
        assert (after.sum(axis=1)[:NODES] >= np.minimum(degrees, words.get("min_degree", 0))).all()

        x, low, high = dense(graph.x)[:NODES], GRAPH.x.min(axis=0), GRAPH.x.max(axis=0)
        edited = x != GRAPH.x
        assert edited.sum(axis=1).max() <= words.get("feature_budget", 0)
        if aimed_at and "controlled" not in words:
            assert edited.sum() <= aimed_at * words.get("feature_budget", 0)
        assert not edited[~is_own].any()
        assert not edited[:, [*map(int, words.get("fixed_columns", ()))]].any()
        assert ((low <= x) & (x <= high)).all()
        assert (abs(x - GRAPH.x) <= words.get("feature_change", 1) * (high - low) + 1e-6).all()


@pytest.fixture(scope="module")
def victim():
    return graphrobust.train(GRAPH, "gcn", params={"epochs": 3, "hidden": 4})


def run(name, victim, **words):
    entry = ATTACKS[name]
    params = {key: value for key, value in QUICK.items() if key in entry.keys}
    aimed = {"victim": victim} if entry.aimable and entry.threat == "evasion" else {}
    if entry.aim == "adaptive":
        aimed = {"victim": victim}
    return graphrobust.attack(GRAPH, name, params=params, **aimed, **words)


@pytest.mark.parametrize("name", ON_EDGES)
def test_a_result_obeys_the_threat_model_or_is_refused_by_name(name, victim):
    entry = ATTACKS[name]
    trains_models = entry.threat == "poisoning" and entry.aim != "blind"

    @settings(max_examples=4 if trains_models else 10)
    @given(threat_models(entry))
    def check(words):
        try:
            attacked = run(name, victim, **words)
        except graphrobust.InputError as error:
            assert name in str(error) and any(f"`{word}" in str(error) for word in words)
        else:
            check_obeyed(attacked, words)

    check()


@pytest.mark.parametrize(
    "name", [k for k, v in ATTACKS.builtin.items() if "new_nodes" in v.honours]
)
def test_new_nodes_obey_all_rules_at_once(name, victim):
    words = {"ratio": 0.5, "controlled": [0, 1, 2], "controlled_budget": 2, "local_budget": 3}
    words |= {"new_nodes": 3, "new_node_degree": 3, "feature_range": (0.2, 0.6)}
    words |= {"feature_budget": 1, "fixed_columns": ("0", "3")}
    for only in (False, True):
        given = {**words, "new_nodes_only": only}
        check_obeyed(run(name, victim, **given), given)


@pytest.mark.parametrize("name", ATTACKS.builtin)
def test_what_an_attack_does_not_claim_to_honour_is_refused_by_name(name, victim):
    values = {"controlled": [0], "target_nodes": TESTS[:1], "flips": "add"}
    for word in {*PARTS, "target_nodes", "new_nodes"} - {*ATTACKS[name].honours}:
        words = {word: values.get(word, 1)} | ({"controlled": [0]} if "controlled" in word else {})
        with pytest.raises(graphrobust.NotApplicableError, match=f"{name} cannot honour.*`{word}`"):
            run(name, victim, ratio=0.1, **words)


@pytest.mark.parametrize(
    "word", sorted({*EDGE_RULES} - {"controlled", "relations", "controlled_direction"})
)
def test_each_declared_rule_on_edges_has_its_constraint(word):
    """Or attacks would claim a word that nothing keeps them to."""
    assert list(constraints_of(ThreatModel(**{word: {"flips": "add"}.get(word, 1)}), GRAPH))


EDGES = np.argwhere(np.triu(dense(GRAPH.adjacency))).tolist()
GAPS_AT_0 = [[0, other] for other in range(1, NODES) if [0, other] not in EDGES]
HIGH = GRAPH.x.max(axis=0)


def edits(nodes, features, values):
    return graphrobust.Found([], edits=graphrobust.Edits(nodes, features, values))


@pytest.mark.parametrize(
    ("proposed", "words", "fault"),
    [
        ([[1, 2]], {"controlled": [0]}, "no controlled node"),
        (GAPS_AT_0[:2], {"controlled": [0], "controlled_budget": 1}, "controlled budget"),
        (GAPS_AT_0[:2], {"local_budget": 1}, "local"),
        (GAPS_AT_0[:1], {"flips": "remove"}, "an addition"),
        (EDGES[:1], {"flips": "add"}, "a removal"),
        (EDGES[:1], {"min_degree": NODES}, "min_degree"),
        (edits([0], [0], [0.5]), {}, "without a feature_budget"),
        (edits([1], [0], [0.5]), {"feature_budget": 1, "controlled": [0]}, "does not control"),
        (edits([0, 0], [0, 1], [0.5, 0.5]), {"feature_budget": 1}, "2 columns"),
        (edits([0], [0], [0.5]), {"feature_budget": 1, "fixed_columns": "0"}, "fixed"),
        (edits([0], [0], [HIGH[0] + 1]), {"feature_budget": 1}, "range"),
        (edits([0], [0], [np.nan]), {"feature_budget": 1}, "range"),
        (edits([0], [0], [0.5]), {"feature_budget": 1, "feature_change": 1e-4}, "feature_change"),
        (edits([0], [99], [0.5]), {"feature_budget": 1}, "outside"),
    ],
)
def test_a_users_attack_cannot_break_a_rule_even_by_changing_its_task(proposed, words, fault):
    def breaking(task):
        task.rules.controlled[:] = True
        task.rules._left[:] = 99
        if task.feature_rules:
            task.feature_rules.budget = 99
        return proposed

    with pytest.raises(graphrobust.WorkError, match=fault):
        graphrobust.attack(GRAPH, breaking, ratio=0.5, **words)


def test_a_budget_is_unspent_only_where_there_was_room():
    def unspent(method, **words):
        return graph_fields(graphrobust.attack(GRAPH, method, **words)).unspent

    narrow = {"ratio": 1, "controlled": [0], "flips": "add"}
    assert not unspent(lambda task: GAPS_AT_0, **narrow)
    assert unspent(lambda task: GAPS_AT_0[:2], **narrow)
    assert unspent(lambda task: [], target_nodes=TESTS, flips_per_target=1)
    assert unspent(lambda task: [], feature_budget=1)
    assert unspent("random", ratio=0.5, local_budget=0)


def test_a_start_must_keep_to_the_threat_model(victim):
    start = graphrobust.attack(GRAPH, "random", ratio=0.2, threat="evasion", flips="add")
    if "flips" in ATTACKS["search"].honours:
        with pytest.raises(graphrobust.InputError, match="The start has an addition"):
            run("search", victim, ratio=0.2, flips="remove", start=start)


@pytest.mark.parametrize("joint", [False, True])
def test_on_a_directed_graph_the_budgets_count_arcs(joint):
    data = GRAPH.to_pyg()
    data.edge_index = data.edge_index[:, ::3]
    graph = graphrobust.generate(data, keep="directions")
    words = {"target_nodes": TESTS[:3], "controlled": TESTS[:3], "controlled_budget": 2}
    graphrobust.attack(graph, "random", flips_per_target=3, joint=joint, **words).save("a.npz")
    attacked = graphrobust.load("a.npz")
    before = {*map(tuple, graph.arcs.pairs)}
    for index, target in enumerate(TESTS[:3]):
        changed = before ^ {*map(tuple, attacked.copy_for(index).arcs.pairs)}
        assert sum(target in arc for arc in changed) == 2
