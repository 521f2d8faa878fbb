"""Collections of graphs: TU files, PyG's datasets and lists, and their stored form."""

import csv
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.transforms import OneHotDegree

import graphrobust
from graphrobust import Graph, InputError
from graphrobust.data.collection import kinds_of
from graphrobust.graphs.batches import batch_of, with_flips
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.views import view
from graphrobust.support.digest import file_digest
from tests.graph_collections import molecules
from tests.helpers import ROOT, cli

GRAPHS = molecules(20)
COLLECTION = graphrobust.generate(GRAPHS, split="50/20/30")


def write_tu(folder="TOY/raw", ending="\n", start=""):
    """With a loop, a repeated arc, labels from 1 and attributes."""
    batch = Batch.from_data_list(GRAPHS)
    edges = torch.cat([batch.edge_index, torch.tensor([[0], [0]]), batch.edge_index[:, :1]], 1)
    tables = {
        "A": edges.T + 1,
        "edge_labels": torch.cat([batch.edge_attr.argmax(1), torch.zeros(2).long()]),
        "graph_indicator": batch.batch + 1,
        "graph_labels": 2 * batch.y - 1,
        "node_labels": batch.x.argmax(1) + 1,
        "node_attributes": torch.arange(2 * batch.num_nodes).reshape(-1, 2) / 4,
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        rows = (", ".join(map(str, row)) for row in table.reshape(len(table), -1).tolist())
        Path(folder, f"TOY_{name}.txt").write_bytes((start + ending.join(rows) + ending).encode())


def assert_same(graph, dataset):
    ours, theirs = graph.to_pyg(), Batch.from_data_list(list(dataset))
    for name in ("x", "edge_index", "edge_attr", "y", "batch"):
        own, other = ours.get(name), theirs.get(name)
        assert own is other is None or own.equal(other), name


@pytest.mark.parametrize("attributes", [False, True])
def test_tu_files_give_the_graphs_that_pyg_reads(attributes):
    write_tu()
    dataset = TUDataset(".", "TOY", use_node_attr=attributes)
    columns = {"feature_columns": ["attributes", "labels"]} if attributes else {}
    graph = graphrobust.generate("TOY", **columns)
    assert_same(graph, dataset)
    assert (graph.task, graph.class_names) == ("graph", ["-1", "1"])
    assert graphrobust.generate(dataset).digest == graph.digest


@pytest.mark.parametrize("name", ["MUTAG", "ENZYMES", "IMDB-BINARY"])
def test_a_named_dataset_is_pygs(datasets, name):
    if not (archive := datasets / "tu" / f"{name}.zip").exists():
        pytest.skip(f"needs {archive.name}")
    with zipfile.ZipFile(archive) as opened:
        opened.extractall("unpacked")
    shutil.copytree(f"unpacked/{name}", f"pyg/{name}/raw")
    assert_same(graphrobust.generate(name), TUDataset("pyg", name))


def test_a_zip_as_windows_and_macos_leave_it_is_the_same():
    write_tu()
    write_tu("saved/TOY", "\r\n", "\ufeff")
    Path("saved/TOY/._TOY_graph_indicator.txt").write_bytes(b"\0\5")
    shutil.make_archive("toy", "zip", "saved")
    (record,) = cli("generate toy.zip").records
    assert graphrobust.load(record["graph"]).digest == graphrobust.generate("TOY").digest
    totals = sum(each.num_nodes for each in GRAPHS), sum(each.num_edges for each in GRAPHS) // 2
    assert [record[key] for key in ("task", "graphs", "nodes", "edges")] == ["graph", 20, *totals]


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("A", lambda text: text + "1, 100\n", "joins two graphs"),
        ("A", lambda text: text + "1, 5000\n", "names node 5000"),
        ("A", lambda text: text + "1, two\n", "not a table of numbers"),
        ("A", lambda text: text + "1,,2\n", "not a table of numbers"),
        ("graph_labels", lambda text: text + "1\n", "graph after graph"),
        ("node_labels", lambda text: text[2:], "rows for"),
    ],
)
def test_damaged_tu_files_are_refused(part, change, message):
    write_tu()
    Path("TOY/raw/TOY_edge_labels.txt").unlink()
    path = Path(f"TOY/raw/TOY_{part}.txt")
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message):
        graphrobust.generate("TOY")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": torch.tensor([0.5])}, "regression"),
        ({"y": torch.ones(1, 3)}, "graph 3 has 3 labels"),
        ({"y": None}, "graph 3 has no 'y'"),
        ({"x": torch.ones(GRAPHS[3].num_nodes, 4)}, "'x' of graph 3"),
        ({"edge_index": GRAPHS[3].edge_index + 1}, "edge_index of graph 3"),
    ],
)
def test_a_faulty_graph_in_a_list_is_named(change, message):
    faulty = Data(**GRAPHS[3].to_dict() | change)
    with pytest.raises(InputError, match=message):
        graphrobust.generate([*GRAPHS[:3], faulty, *GRAPHS[4:]])


def test_the_split_is_of_graphs_and_each_phase_sees_its_own():
    graph = graphrobust.generate(molecules(100))
    sets = [graph.split[phase] for phase in ("train", "val", "test")]
    assert [np.bincount(graph.y[each]).tolist() for each in sets] == [[40, 40], [5, 5], [5, 5]]
    assert view(graph, "val").items.sizes.tolist() == graph.items.sizes[sets[1]].tolist()
    lists = {"train": [*range(12)], "val": [12, 13, 14], "test": [15, 19]}
    Path("split.json").write_text(json.dumps(lists))
    for split in (lists, "split.json"):
        assert graphrobust.generate(GRAPHS, split=split).split.test.tolist() == [15, 19]
    with pytest.raises(InputError, match="graph 0 is in both"):
        graphrobust.generate(GRAPHS, split=lists | {"test": [0]})


def test_an_attacked_collection_comes_back_from_a_file_and_from_pyg():
    attacked = graphrobust.attack(COLLECTION, "random", flips_per_target=2, keep_valence=True)
    attacked.save("attacked.npz")
    for back in (graphrobust.load("attacked.npz"), Graph.from_pyg(attacked.to_pyg())):
        assert (back.digest, back.clean.digest) == (attacked.digest, COLLECTION.digest)
        assert back.threat_model == attacked.threat_model
    assert graphrobust.generate("attacked.npz").digest == COLLECTION.digest
    files = {path.stem: path for path in graphrobust.export(attacked, "g.csv")}
    tables = {
        name: [*csv.DictReader(path.read_text().splitlines())] for name, path in files.items()
    }
    assert [int(row["graph"]) for row in tables["g-nodes"]] == attacked.items.batch.tolist()
    assert [int(row["label"]) for row in tables["g-graphs"]] == attacked.y.tolist()
    assert len(tables["g-flips"]) == 2 * len(attacked.split.test)


def test_a_file_whose_graphs_were_cut_otherwise_is_refused():
    COLLECTION.save("graphs.npz")
    arrays = dict(np.load("graphs.npz"))
    arrays["item_starts"][1] += 1
    np.savez("graphs.npz", **arrays)
    with pytest.raises(InputError, match="was changed"):
        graphrobust.load("graphs.npz")


def test_kinds_are_the_one_hot_columns_wherever_they_stand():
    kinds = np.array([2, 0, 1, 1])
    one_hot, other = np.eye(3)[kinds], np.array([[0.5], [7], [2], [3]])
    for x in (
        one_hot,
        np.hstack([other, one_hot]),
        np.hstack([one_hot, other]),
        6 * kinds[:, None],
    ):
        assert kinds_of(x).tolist() == kinds.tolist()
    assert not kinds_of(other).any()


def test_features_that_hold_the_degree_are_pointed_out(caplog):
    graphrobust.generate(GRAPHS)
    assert "degree" not in caplog.text
    graphrobust.generate([OneHotDegree(8, cat=False)(each.clone()) for each in GRAPHS])
    assert "hold each node's degree" in caplog.text


@given(st.lists(st.integers(0, 9), min_size=1, max_size=5), st.integers(0, 99))
def test_flipped_copies_are_those_of_the_general_way(numbers, seed):
    seen = view(COLLECTION, "train")
    batch = batch_of(seen, np.array(numbers))
    expected = Batch.from_data_list([GRAPHS[COLLECTION.split["train"][k]] for k in numbers])
    assert np.array_equal(batch.arcs.index, expected.edge_index)
    assert np.array_equal(batch.arcs.features, expected.edge_attr)
    assert np.array_equal(np.stack(batch.adjacency.nonzero()), expected.edge_index)
    rng = np.random.default_rng(seed)
    pairs = np.unique(
        np.vstack([rng.choice(edge_pairs(batch.adjacency), 2), [[0, 4], [1, 3]]]), axis=0
    )
    fast, general = with_flips(batch, pairs).adjacency, batch.flipped(pairs).adjacency
    assert np.array_equal(fast.indices, general.indices)
    assert np.array_equal(fast.indptr, general.indptr)


def test_stored_collections_and_their_models_open_whole():
    """If the checksum fails, restore the folder from git."""
    folder = ROOT / "tests" / "fixtures" / "v4-graphs"
    assert file_digest(folder) == "f431a6b1d5f2741dd9eb55b0fbb8f228ea9aecffb775d6faa290ab13ca7b3bd2"
    recorded = json.loads((folder / "contents.json").read_text())
    clean, attacked = (graphrobust.load(folder / f"{name}.npz") for name in ("clean", "attacked"))
    assert [clean.digest, attacked.digest] == recorded["digests"]
    assert attacked.perturbation.flips.tolist() == recorded["flips"]
    assert attacked.threat_model.words == recorded["words"]
    for model, scores in recorded["scores"].items():
        trained = graphrobust.load(folder / f"{model}.safetensors")
        trained.require_match(attacked)
        assert np.allclose(trained.scores(clean), scores, atol=1e-5)
