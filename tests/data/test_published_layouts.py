"""The user's graph in the layouts that the field publishes."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphrobust
from graphrobust import Graph
from tests.data.support import write_rows
from tests.helpers import cli, dense

X = np.array([[0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0], [0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1]])
Y = np.array([0, 1, 0, 1, 1, 0])
EDGES = np.array([[0, 1], [1, 2], [4, 2], [5, 3]])
SPLIT = {"train": [0, 1], "val": [2], "test": [3, 4, 5]}


def expected():
    matrix = np.zeros((6, 6))
    matrix[tuple(EDGES.T)] = 1
    return Graph.from_scipy(matrix, X, Y, split=SPLIT).digest


def test_geom_gcns_texas_is_the_named_one(datasets):
    folder = datasets / "geom-gcn" / "texas"
    if not folder.exists():
        pytest.skip("needs geom-gcn/texas")
    from_files = graphrobust.generate(
        edges=folder / "out1_graph_edges.txt",
        node_table=folder / "out1_node_feature_label.txt",
        split=folder / "texas_split_0.6_0.2_0.npz",
    )
    named = graphrobust.generate("texas", split="public:0", normalize_features=False)
    assert from_files.digest == graphrobust.generate(folder).digest == named.digest


def test_geom_gcns_positions_of_ones_in_rows_out_of_order():
    rows = [[k, ",".join(map(str, np.flatnonzero(X[k]))), Y[k]] for k in (3, 5, 0, 2, 1, 4)]
    header = ["node_id", "feature(feature_amount:3)", "label"]
    write_rows("nodes.txt", [header, *rows], delimiter="\t")
    write_rows("edges.txt", [["node_id", "node_id"], *EDGES], delimiter="\t")
    masks = {f"{name}_mask": np.isin(range(6), nodes) for name, nodes in SPLIT.items()}
    np.savez("masks.npz", **{name: mask.astype(np.uint8) for name, mask in masks.items()})
    command = "generate --edges edges.txt --node-table nodes.txt --split masks.npz"
    assert graphrobust.load(cli(command).record["graph"]).digest == expected()
    write_rows("nodes.txt", [header, *rows, [6, "1,9", 0]], delimiter="\t")
    assert cli(command).refused("line 8", "'1,9'", "0 to 3")


def with_ids(array):
    return np.column_stack([np.arange(6), array])[::-1]


WRITERS = {
    "npy": lambda name, array: np.save(f"{name}.npy", array),
    "savetxt": lambda name, array: np.savetxt(f"{name}.txt", array),
    "commas": lambda name, array: np.savetxt(f"{name}.csv.gz", array, "%d", ","),
    "header": lambda name, array: np.savetxt(
        f"{name}.csv",
        array,
        "%d",
        ",",
        header={"edges": "u,v", "features": "0,1,2,3", "labels": "kind"}[name],
        comments="",
    ),
}


@pytest.mark.parametrize("form", WRITERS)
def test_separate_files_of_edges_features_and_labels(form):
    for name, array in (("edges", EDGES), ("features", X), ("labels", Y)):
        WRITERS[form](name, array)
    edges, x, y = sorted(Path().iterdir())
    graph = graphrobust.generate(edges=edges, feature_file=x, label_file=y, split=SPLIT)
    assert graph.digest == graphrobust.generate(".", split=SPLIT).digest == expected()


def test_files_with_ids_are_matched_by_them():
    np.savetxt("edges.txt", EDGES, "%d")
    np.savetxt("x.txt", with_ids(X), "%d")
    np.savetxt("y.txt", with_ids(Y)[::-1], "%d")
    files = {"edges": "edges.txt", "feature_file": "x.txt", "label_file": "y.txt"}
    assert graphrobust.generate(**files, split=SPLIT).digest == expected()


def test_separate_files_that_do_not_fit_are_refused():
    np.savetxt("edges.txt", EDGES + 2, "%d")
    np.savetxt("x.txt", X[:5])
    np.save("y.npy", Y)
    np.save("pickle.npy", np.array([{}] * 6))
    command = "generate --edges edges.txt --feature-file x.txt --label-file"
    assert cli(f"{command} y.npy").refused("x.txt has 5 rows", "no node '7'")
    assert cli(f"{command} pickle.npy").refused("pickle")


def test_a_zip_like_acms():
    Path("in/mine").mkdir(parents=True)
    Path("in/__MACOSX").mkdir()
    for part, array in (("edge", EDGES), ("feature", X), ("label", Y)):
        np.savetxt(f"in/mine/mine.{part}", array, "%d")
    shutil.make_archive("mine", "zip", "in")
    assert graphrobust.generate("mine.zip", split=SPLIT).digest == expected()
    Path("cut.zip").write_bytes(Path("mine.zip").read_bytes()[:200])
    assert cli("generate cut.zip").refused("cut.zip", "unpacked")
    Path("in/mine/mine.label").unlink()
    shutil.make_archive("bare", "zip", "in")
    assert cli("generate bare.zip").refused("bare.zip/mine has neither", "NAME.label")


def write_ogb(files):
    for name, text in files.items():
        path = Path("in/arxiv", f"{name}.csv.gz")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()))


def test_ogb_as_a_folder_and_as_a_zip_with_its_top_folder():
    write_ogb({"raw/edge": "0,1\n1,0\n1,2\n", "raw/edge-feat": "1,2\n3,4\n5,6\n"})
    write_ogb({"raw/node-feat": "0.5,1\n2,3\n4,5\n6,7\n", "raw/node-label": "0\n1\n0\n1\n"})
    write_ogb({"split/time/train": "0\n1\n", "split/time/valid": "2\n", "split/time/test": "3\n"})
    graph = graphrobust.generate("in/arxiv")
    assert (graph.num_nodes, graph.num_edges, graph.split.test.tolist()) == (4, 2, [3])
    assert dense(graph.x)[0].tolist() == [0.5, 1]
    shutil.make_archive("arxiv", "zip", "in")
    assert graphrobust.generate("arxiv.zip").digest == graph.digest
    kept = graphrobust.generate("arxiv.zip", keep="directions,edge-features")
    assert kept.arcs.features.tolist() == [[1, 2], [3, 4], [5, 6]]
    write_ogb({"raw/edge": "0,4\n"})
    assert cli("generate in/arxiv").refused("node 4")
    write_ogb({"raw/node-label": "0,1\n" * 4})
    assert cli("generate in/arxiv").refused("2 labels", "ogbn-arxiv")
