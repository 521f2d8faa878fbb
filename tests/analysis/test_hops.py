"""Homophily on a graph with types, against dense matrices and against walks taken one by one."""

import tracemalloc

import networkx
import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

import graphrobust
from graphrobust.analysis.homophily import homophily_gaps
from graphrobust.graphs.hops import nodes_between
from graphrobust.verdicts.inspection import describe_graph
from tests.typed_graphs import shop


def chain(accounts, length, last, seed=0):
    """Each account has two nodes of its own in each of some types. Those of the last are shared."""
    random = torch.Generator().manual_seed(seed)
    data = HeteroData({"0": {"y": torch.arange(accounts) % 2, "num_nodes": accounts}})
    for step in range(1, length + 1):
        own = torch.arange(2 * accounts)
        targets = own if step < length else torch.randint(last, own.shape, generator=random)
        data[str(step)].num_nodes = len(own) if step < length else last
        sources = own // 2 if step == 1 else own
        data[str(step - 1), "to", str(step)].edge_index = torch.stack([sources, targets])
    return data


def shortest_paths(graph, between):
    """Between accounts, through no other account, and with that many nodes in between or none."""
    network = networkx.from_scipy_sparse_array(graph.adjacency)
    own = np.flatnonzero(graph.y >= 0).tolist()
    paths = []
    for first in own:
        for last in own[first + 1 :]:
            part = network.subgraph({*network} - {*own} | {first, last})
            if networkx.has_path(part, first, last):
                found = networkx.all_shortest_paths(part, first, last)
                paths += [path for path in found if len(path) - 2 in (0, between)]
    return paths + [path[::-1] for path in paths]


@pytest.mark.parametrize(
    ("data", "between"), [(shop(accounts=18), 1), (chain(14, 1, 9), 1), (chain(14, 2, 9), 3)]
)
def test_one_hop_is_a_shortest_path_between_labelled_nodes(data, between):
    graph = graphrobust.generate(data, split="40/20/40")
    assert nodes_between(graph) == between
    paths = shortest_paths(graph, between)
    y = graph.y[graph.y >= 0]
    counts = np.zeros((len(y), len(y)))
    np.add.at(counts, ([path[0] for path in paths], [path[-1] for path in paths]), 1)
    same = y[:, None] == y
    record = describe_graph(graph, [1, 2, 3])
    assert record.edge_homophily == pytest.approx(counts[same].sum() / counts.sum())
    chance = sum((counts[y == label].sum() / counts.sum()) ** 2 for label in (0, 1))
    assert record.adjusted_homophily == pytest.approx(
        (record.edge_homophily - chance) / (1 - chance)
    )
    scale = np.maximum(counts.sum(axis=1), 1) ** -0.5
    walks = [(path[0], path) for path in paths if path[0] in graph.split.test]
    for hops, (gap, degree) in enumerate(
        zip(record.homophily, record.homophily_degrees, strict=True), 1
    ):
        assert gap["test"] == pytest.approx(
            np.mean([same[start, last[-1]] for start, last in walks])
        )
        power = np.linalg.matrix_power(scale[:, None] * counts * scale, hops)
        assert degree["degree"] == pytest.approx((power * (2 * same - 1)).sum() / len(y))
        walks = [
            (start, path)
            for start, last in walks * (hops < 3)
            for path in paths
            if path[0] == last[-1] and path != last[::-1]
        ]


def test_a_node_that_all_share_makes_nothing_dense():
    graph = graphrobust.generate(chain(5000, 1, 1), split="60/20/20")
    tracemalloc.start()
    gaps = homophily_gaps(graph, [1, 2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000**2 / 5 and gaps[0].test == pytest.approx(2499 / 4999)
