"""An attack that was made elsewhere is read as it was meant, or refused."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import io, sparse

import graphrobust
from graphrobust import InputError
from tests.data.support import write_rows

NODES = 20
FLIPS = np.array([[1, 7], [2, 9], [3, 4]])  # two additions and a removal


def ring(ids=range(NODES), **options):
    ids = list(ids)
    write_rows("nodes.csv", [["id", "label"], *((node, k % 2) for k, node in enumerate(ids))])
    write_rows("edges.csv", [["source", "target"], *zip(ids, ids[1:] + ids[:1], strict=True)])
    options.setdefault("split", {"train": ids[:2], "val": ids[2:3], "test": ids[3:]})
    return graphrobust.generate(edges="edges.csv", node_table="nodes.csv", **options)


def attacked(graph):
    dense = graph.adjacency.toarray()
    for u, v in FLIPS:
        dense[u, v] = dense[v, u] = 1 - dense[u, v]
    return dense


def flips(graph, file, holds=None):
    return graphrobust.adopt(graph, file, threat="evasion", holds=holds).perturbation.flips.tolist()


@pytest.mark.parametrize("file", ["columns.npy", "columns.pt", "difference.npz", "upper.npy"])
def test_changes_in_the_form_of_a_whole_graph_need_saying_so(file):
    graph = ring()
    difference = attacked(graph) - graph.adjacency.toarray()
    np.save("columns.npy", FLIPS.T)
    torch.save(torch.tensor(FLIPS.T), "columns.pt")
    sparse.save_npz("difference.npz", sparse.csr_array(difference))
    np.save("upper.npy", np.triu(abs(difference)))
    with pytest.raises(InputError, match="`holds"):
        flips(graph, file)
    assert flips(graph, file, "flips") == FLIPS.tolist()


@pytest.mark.parametrize("file", ["a.mtx", "a.mat", "a.npz", "a.graphml", "a.net", "upper.npy"])
def test_a_whole_graph_in_each_format(file):
    graph = ring()
    dense = attacked(graph)
    io.mmwrite("a.mtx", sparse.coo_array(dense))
    io.savemat("a.mat", {"modified": sparse.csc_array(dense)})
    np.savez("a.npz", edge_index=np.nonzero(dense))
    nx.write_graphml(nx.from_numpy_array(dense), "a.graphml")
    nx.write_pajek(nx.from_numpy_array(dense), "a.net")
    np.save("upper.npy", np.triu(dense))
    assert flips(graph, file) == FLIPS.tolist()


def test_what_can_be_read_in_two_ways_is_refused():
    graph = ring()
    one_side = graph.adjacency.toarray()
    one_side[3, 4] = 0
    np.save("one-side.npy", one_side)
    np.save("square.npy", FLIPS[:2])
    np.savetxt("columns.txt", FLIPS.T, "%d")
    np.savetxt("matrix.txt", attacked(graph), "%d")
    np.save("reordered.npy", [(k, (k + 3) % NODES) for k in range(NODES)])
    write_rows("stated.csv", [["source", "target", "change"], [3, 4, "added"]])
    write_rows("zero.csv", [["source", "target", "weight"], [3, 4, 0], [1, 7, 1]])
    np.save("relaxed.npy", 0.75 * attacked(graph).astype(float) + 0.25 * graph.adjacency.toarray())
    write_rows("pandas.csv", [[0, 1], *FLIPS])
    write_rows("r.csv", [["V1", "V2", "V3"], *FLIPS.T])
    write_rows("index.txt", np.c_[[1, 2, 3], FLIPS[::-1]], delimiter=" ")
    causes = {
        "pandas.csv": "pandas numbers the columns",
        "r.csv": "may not be pairs",
        "index.txt": "may not be pairs",
        "zero.csv": "weight 0",
        "relaxed.npy": "round it",
        "one-side.npy": 'one side of the diagonal.*keep="directions"',
        "square.npy": "2 × 2.*`holds",
        "columns.txt": "may not be pairs",
        "matrix.txt": "may not be pairs",
        "reordered.npy": "`holds",
        "stated.csv": "adds an edge that is there",
    }
    for file, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            flips(graph, file)
    assert flips(graph, "square.npy", "flips") == FLIPS[:2].tolist()


def test_a_number_that_is_an_id_in_the_tables_is_an_id_in_an_attack_a_split_and_the_targets():
    np.savez("split.npz", idx_train=[1, 2], idx_val=[3], idx_test=[4, 5])
    graph = ring(range(1, NODES + 1), split="split.npz")
    assert (graph.split.train.tolist(), graph.split.test.tolist()) == ([0, 1], [3, 4])
    np.save("flips.npy", FLIPS + 1)
    np.savetxt("flips.txt", FLIPS + 1, "%d")
    assert flips(graph, "flips.npy") == flips(graph, "flips.txt") == FLIPS.tolist()
    np.save("targets.npy", [4, 5])
    np.save("mask.npy", np.isin(np.arange(NODES), [3, 4]).astype(int))
    for file in ("targets.npy", "mask.npy"):
        aimed = graphrobust.attack(graph, "random", ratio=0.1, target_nodes=Path(file))
        assert aimed.targets.tolist() == [3, 4]
    np.save("from-0.npy", [[0, 5], [1, 7], [2, 9]])
    with pytest.raises(InputError, match="no node 0"):
        flips(graph, "from-0.npy")


def test_flips_whose_removals_show_that_they_count_rows_are_refused():
    graph = ring(np.arange(NODES) * 7 % NODES)
    np.save("rows.npy", [[1, 2], [4, 5], [8, 9], [11, 12], [15, 16]])
    with pytest.raises(InputError, match="5 of its pairs are edges if they are rows"):
        flips(graph, "rows.npy")


def test_a_first_target_0_in_a_csv_may_be_pandas_header():
    graph = ring(split={"train": [1, 2], "val": [3], "test": [0, 4, 5]})

    def targets(name, text):
        Path(name).write_text(text)
        aimed = graphrobust.attack(graph, "random", ratio=0.1, target_nodes=Path(name))
        return sorted(aimed.targets.tolist())

    with pytest.raises(InputError, match="or the node 0"):
        targets("t.csv", "0\n4\n")
    assert targets("t.txt", "0\n4\n") == targets("t.csv", "0\n4\n0\n") == [0, 4]
    assert targets("t.csv", "id\n0\n4\n") == [0, 4]


@pytest.mark.parametrize("ids", [range(1, NODES + 1), np.arange(NODES) * 7 % NODES])
def test_a_whole_graph_shows_whether_it_counts_ids_or_rows(ids):
    graph = ring(ids)
    index = np.stack(np.nonzero(attacked(graph)))
    np.save("rows.npy", index)
    np.save("ids.npy", np.array(ids)[index])
    torch.save(torch.tensor(index), "rows.pt")
    io.mmwrite("rows.mtx", attacked(graph))
    for file in ("rows.npy", "ids.npy", "rows.pt", "rows.mtx"):
        assert flips(graph, file) == FLIPS.tolist()
