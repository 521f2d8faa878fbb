"""Each measure of noticeability against SciPy, NetworkX, scikit-learn or a dense formula."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

import graphrobust
from graphrobust.analysis import edge_detectors
from graphrobust.analysis import noticeability as module
from graphrobust.graphs.edges import edge_pairs
from tests.graph_collections import molecules
from tests.helpers import cli, dense, random_graph
from tests.typed_graphs import shop

GRAPH = graphrobust.generate(nodes=300, features=8, degree=8, phi=0.7, seed=1)
OF_ADDED_EDGES = {"detection_auc", "cosine_auc", "adamic_adar_auc", "added_cosine", "clean_cosine"}


def quick(graph):
    return graphrobust.noticeability(graph, exact=False)


def measured(graph):
    return {name for name, value in quick(graph).items() if value is not None}


def flipped(graph, pairs):
    np.save("flips.npy", pairs)
    return graphrobust.adopt(graph, "flips.npy", threat="evasion", holds="flips")


def degrees(graph):
    return dense(graph.adjacency).sum(1).astype(float)


def likelihood_ratio(before, after):
    """Equations 6 to 9 of Zügner et al. (2018), with a least degree of 2."""

    def log_likelihood(sample):
        sample = sample[sample >= 2]
        alpha = 1 + len(sample) / np.log(sample / 1.5).sum()
        return len(sample) * np.log(alpha * 2**alpha) - (alpha + 1) * np.log(sample).sum()

    both = np.r_[before, after]
    return 2 * (log_likelihood(before) + log_likelihood(after) - log_likelihood(both))


def node_homophily(graph):
    scale = np.maximum(degrees(graph), 1) ** -0.5
    x = dense(graph.x).astype(float)
    around = (scale[:, None] * dense(graph.adjacency) * scale) @ x
    return cosine_similarity(x, around).diagonal().round(5)


def auc(added, clean):
    return roc_auc_score([1] * len(added) + [0] * len(clean), -np.round([*added, *clean], 5))


def expected(attacked):
    clean = attacked.clean
    before, after = (nx.from_scipy_sparse_array(each.adjacency) for each in (clean, attacked))
    added, left = ([e for e in after.edges if before.has_edge(*e) == was] for was in (False, True))
    similar = cosine_similarity(dense(attacked.x).astype(float))
    cosines = [[similar[edge] for edge in edges] for edges in (added, left)]
    indices = [[each[2] for each in nx.adamic_adar_index(after, e)] for e in (added, left)]
    aucs = {"cosine_auc": auc(*cosines), "adamic_adar_auc": auc(*indices)}
    assortativity = nx.degree_assortativity_coefficient
    return aucs | {
        "detection_auc": 0.5 + max(abs(each - 0.5) for each in aucs.values()),
        "added_cosine": np.mean(cosines[0]),
        "clean_cosine": np.mean(cosines[1]),
        "degree_likelihood_ratio": likelihood_ratio(degrees(clean), degrees(attacked)),
        "degree_ks": ks_2samp(degrees(clean), degrees(attacked), method="asymp").statistic,
        "clustering_change": nx.average_clustering(after) - nx.average_clustering(before),
        "assortativity_change": assortativity(after) - assortativity(before),
        "node_homophily_ks": ks_2samp(*map(node_homophily, (clean, attacked)), method="asymp")[0],
    }


@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([0.0, 0.9]), st.sampled_from([0, 3]))
def test_each_measure_equals_an_independent_one(seed, zeros, new_nodes):
    graph = random_graph(nodes=40, density=0.15, features=12, seed=seed, zeros=zeros)
    more = {"new_nodes": new_nodes, "new_node_degree": 4} if new_nodes else {}
    attacked = graphrobust.attack(graph, "random", ratio=0.3, seed=seed, **more)
    assert quick(attacked) == pytest.approx(expected(attacked), abs=2e-5)


def test_inspect_is_exact_where_a_record_samples(monkeypatch):
    monkeypatch.setattr(edge_detectors, "_CHUNK", 2_000)
    monkeypatch.setattr(module, "_MOST_SAMPLED", 200)
    monkeypatch.setattr(module, "_remembered", {})
    GRAPH.save("clean.npz")
    record = cli("attack clean.npz --method dice --ratio 0.4 --out dice.npz").record
    sampled, exact = record["noticeability"], cli("inspect dice.npz").record["noticeability"]
    right = expected(graphrobust.load("dice.npz"))
    assert exact.pop("link_predictor_auc") and exact == pytest.approx(right, abs=2e-5)
    assert sampled != pytest.approx(right, abs=1e-3) and sampled == pytest.approx(right, abs=0.06)


def test_the_trained_detector_finds_what_the_simple_scores_miss():
    blocks = nx.planted_partition_graph(4, 100, 0.06, 0.001, seed=0)
    adjacency = nx.to_scipy_sparse_array(blocks)
    graph = graphrobust.Graph.from_scipy(adjacency, None, np.arange(400) // 100)
    found = graphrobust.noticeability(graphrobust.attack(graph, "dice", ratio=0.1))
    assert found["detection_auc"] == found["link_predictor_auc"] > found["adamic_adar_auc"] + 0.1


def test_the_trained_detector_cannot_tell_edges_that_only_the_record_calls_added():
    """Whether it has seen them as edges or, in a separate copy, has not."""
    edges = np.random.default_rng(0).permutation(edge_pairs(GRAPH.adjacency))[:400]
    without = flipped(GRAPH, edges)
    thinned = replace(without, perturbation=None)
    restored = flipped(thinned, edges)
    assert graphrobust.noticeability(restored)["link_predictor_auc"] == pytest.approx(0.5, abs=0.06)
    left = edge_pairs(thinned.adjacency)
    scores = edge_detectors.predicted_links(thinned, np.r_[edges, left])
    assert auc(scores[:400], scores[400:]) == pytest.approx(0.5, abs=0.06)


def test_edges_that_are_too_alike_are_detected_too():
    similar = np.triu(cosine_similarity(GRAPH.x), 1) * (1 - dense(GRAPH.adjacency))
    found = quick(flipped(GRAPH, np.argwhere(similar > 0.9)))
    assert found["cosine_auc"] < 0.05 and found["detection_auc"] == 1 - found["cosine_auc"]


def test_what_does_not_apply_is_null():
    every = measured(graphrobust.attack(GRAPH, "random", ratio=0.2))
    removals = graphrobust.attack(GRAPH, "random", ratio=0.2, flips="remove")
    assert len(every) == 10 and measured(removals) == every - OF_ADDED_EDGES
    assert not measured(graphrobust.attack(GRAPH, "random", ratio=0))
    edits = graphrobust.attack(GRAPH, "random", feature_budget=30)
    assert measured(edits) == {"node_homophily_ks"}
    bare = graphrobust.Graph.from_scipy(GRAPH.adjacency, None, GRAPH.y)
    of_features = {"cosine_auc", "added_cosine", "clean_cosine", "node_homophily_ks"}
    assert measured(graphrobust.attack(bare, "random", ratio=0.2)) == every - of_features
    with pytest.raises(graphrobust.InputError, match="is clean"):
        quick(GRAPH)


def test_separate_copies_give_their_added_edges_and_the_most_telling_degrees():
    goal = {"target_nodes": GRAPH.split.test[:6], "flips_per_target": 4}
    attacked = graphrobust.attack(GRAPH, "dice", **goal)
    assert measured(attacked) == OF_ADDED_EDGES | {"degree_likelihood_ratio"}
    ratios = [likelihood_ratio(degrees(GRAPH), degrees(attacked.copy_for(k))) for k in range(6)]
    assert quick(attacked)["degree_likelihood_ratio"] == pytest.approx(max(ratios), abs=1e-8)


def test_with_types_an_edge_is_compared_within_its_relation():
    graph = graphrobust.generate(shop())
    attacked = graphrobust.attack(graph, "random", ratio=0.3, relations="knows", flips="add")
    similar, added = cosine_similarity(dense(graph.x)), attacked.perturbation.rows
    clean = graph.arcs.edges[graph.arcs.edges[:, 2] == added[0, 2]]
    right = auc(*(similar[each[:, 0], each[:, 1]] for each in (added, clean)))
    assert quick(attacked)["cosine_auc"] == pytest.approx(right)
    across = graphrobust.attack(graph, "random", ratio=0.3, relations="uses", flips="add")
    found = graphrobust.noticeability(across)
    assert found["cosine_auc"] is None and 0 < found["link_predictor_auc"] < 1


def test_arcs_that_leave_the_simple_graph_alone_are_judged_only_as_edges():
    one_way = graphrobust.Graph.from_scipy(
        np.triu(dense(GRAPH.adjacency)), GRAPH.x, GRAPH.y, keep="directions"
    )
    attacked = flipped(one_way, one_way.arcs.pairs[:50, ::-1])
    assert attacked.perturbation.single_arcs and measured(attacked) == OF_ADDED_EDGES


def test_in_a_collection_the_graphs_that_were_left_alone_do_not_dilute_it():
    graph = graphrobust.generate(molecules())
    attacked = graphrobust.attack(graph, "random", flips_per_target=2)
    own = graph.items.only(graph.split.test).nodes
    right = ks_2samp(degrees(graph)[own], degrees(attacked)[own], method="asymp").statistic
    assert quick(attacked)["degree_ks"] == pytest.approx(right)
