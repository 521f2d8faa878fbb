"""Every graph that a user can get is a `Graph`, with its methods for files and other libraries."""

import pickle

import networkx

import graphrobust
from graphrobust import Graph


def test_each_way_to_a_graph_gives_one_that_can_be_saved_and_converted(small):
    attacked = graphrobust.attack(small, "dice", ratio=0.1)
    attacked.save("attacked.npz")
    loaded = graphrobust.load("attacked.npz")
    targeted = graphrobust.attack(
        small, "dice", target_nodes=small.split.test[:2], flips_per_target=1
    )
    graphs = [
        attacked,
        loaded,
        loaded.clean,
        targeted.copy_for(0),
        pickle.loads(pickle.dumps(attacked)),
        graphrobust.generate(small, like="attacked.npz"),
        Graph.from_pyg(attacked.to_pyg()).clean,
        Graph.from_scipy(small.adjacency, small.x, small.y),
        Graph.from_networkx(networkx.karate_club_graph(), label_column="club"),
    ]
    for graph in graphs:
        assert type(graph) is Graph
        graph.save("graph.npz")
        assert graphrobust.load("graph.npz").digest == graph.digest
        assert Graph.from_pyg(graph.to_pyg()).digest == graph.digest
