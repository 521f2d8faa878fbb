"""The public datasets and the published attacks on them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from torch_geometric.io import read_planetoid_data

import graphrobust
from graphrobust.analysis.homophily import homophily_gaps
from graphrobust.data.datasets import DATASETS
from graphrobust.data.download import published_files
from graphrobust.data.graph import generator
from tests.helpers import cli

SIZES = {
    "cora": (2485, 5069),
    "citeseer": (2110, 3668),
    "cora-ml": (2810, 7981),
    "polblogs": (1222, 16714),
    "acm": (3025, 13128),
    "pubmed": (19717, 44324),
    "cora-planetoid": (2708, 5278),
    "citeseer-planetoid": (3327, 4552),
    "actor": (7600, 26659),
    "chameleon": (2277, 31371),
    "chameleon-filtered": (890, 8854),
    "squirrel": (5201, 198353),
    "squirrel-filtered": (2223, 46998),
    "texas": (183, 279),
    "cornell": (183, 277),
    "wisconsin": (251, 450),
    "minesweeper": (10000, 39402),
    "tolokers": (11758, 519000),
    "grb-cora": (2680, 5148),
    "heco-acm": (11246, 17426),
    "heco-dblp": (26128, 119783),
    "bitcoin-otc": (5881, 21492),
    "mutag": (3371, 3721),
    "mutagenicity": (131488, 133447),
    "nci1": (122747, 132753),
    "proteins": (43471, 81044),
    "enzymes": (19580, 37282),
    "imdb-binary": (19773, 96531),
}
SEEDS = (15, 26, 37, 48, 59)


@pytest.mark.parametrize("name", DATASETS)
def test_each_dataset_has_its_published_size(datasets, name, caplog):
    if missing := [file for file in DATASETS[name].files if not (datasets / file).exists()]:
        pytest.skip(f"needs {missing[0]}")
    graph = graphrobust.generate(name)
    assert (graph.num_nodes, graph.num_edges) == SIZES[name]
    assert ("duplicate nodes" in caplog.text) == (name in ("chameleon", "squirrel"))
    if graph.origin.settings["normalize_features"]:
        assert set(np.round(graph.x.sum(axis=1), 4)) <= {0, 1}


def test_the_urls_and_checksums_are_those_of_the_manifest(datasets):
    if not (datasets / "manifest.tsv").exists():
        pytest.skip("needs manifest.tsv")
    lines = [
        line for file in datasets.glob("manifest*.tsv") for line in file.read_text().splitlines()
    ]
    listed = {row[0]: (row[2], row[3]) for row in (line.split("\t") for line in lines)}
    assert {
        name: (file.sha256, file.url) for name, file in published_files().items()
    }.items() <= listed.items()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cora", "citeseer"])
def test_the_planetoid_reader_agrees_with_pygs(datasets, name):
    graph = graphrobust.generate(f"{name}-planetoid", split="public", normalize_features=False)
    ours = graph.to_pyg()
    theirs = read_planetoid_data(str(datasets / "planetoid"), name)
    assert all(ours[key].equal(theirs[key]) for key in ("x", "train_mask", "val_mask", "test_mask"))
    assert ours.y.clamp(min=0).equal(theirs.y)
    assert ours.edge_index.equal(theirs.sort().edge_index)


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("acm", {"p": "paper", "a": "author", "s": "subject"}),
        ("dblp", {"a": "author", "p": "paper", "t": "term", "c": "venue"}),
    ],
)
def test_hecos_graphs_equal_their_files(datasets, name, types):
    folder = datasets / "heco" / name
    if not folder.exists():
        pytest.skip("needs heco")
    data = graphrobust.generate(f"heco-{name}").to_pyg()
    assert data.node_types == list(types.values())
    for letter, kind in types.items():
        file, x = folder / f"{letter}_feat.npz", sparse.csr_array(data[kind].x.numpy())
        if letter in "sc":
            assert (x != sparse.eye_array(x.shape[0])).nnz == 0
        else:
            given = np.load(file) if letter == "t" else sparse.load_npz(file)
            assert (x != sparse.csr_array(given, dtype=np.float32)).nnz == 0
        if letter != "p":
            lines = (folder / f"p{letter}.txt").read_text().splitlines()
            pairs = sorted([int(end) for end in line.split()] for line in lines)
            assert data["paper", kind].edge_index.T.tolist() == pairs
            assert sorted(data[kind, "paper"].edge_index.flip(0).T.tolist()) == pairs
    labelled = data.node_stores[0]
    assert labelled.y.tolist() == np.load(folder / "labels.npy").tolist()
    for phase in ("train", "val", "test"):
        members = labelled[f"{phase}_mask"].nonzero().ravel().tolist()
        assert members == sorted(np.load(folder / f"{phase}_20.npy"))
    assert set(labelled.y[labelled.train_mask].bincount().tolist()) == {20}


def test_a_pickle_that_fails_its_checksum_is_not_opened(datasets, monkeypatch):
    shutil.copytree(datasets / "planetoid", "cache/planetoid", copy_function=shutil.copyfile)
    Path("cache/planetoid/ind.cora.graph").write_bytes(b"cos\nmkdir\n(S'opened'\ntR.")
    monkeypatch.setenv("GRAPHROBUST_DATA", "cache")
    assert cli("generate cora-planetoid").refused("checksum") and not Path("opened").exists()


@pytest.mark.parametrize("name", ["cora", "citeseer", "acm", "chameleon"])
def test_evennets_graphs_are_adopted_at_their_ratio_and_only_fit_their_split(
    datasets, name, caplog
):
    graphs = list(map(generator(name), SEEDS))
    for prefix in ["MM"] if name == "chameleon" else ["MM", "Meta"]:
        for run, graph in enumerate(graphs):
            file = f"evennet/{prefix}_{name}_20_{run}.pt"
            caplog.clear()
            flips = graphrobust.adopt(graph, file, threat="poisoning", ratio=0.2).perturbation.flips
            assert len(flips) / graph.num_edges == pytest.approx(0.2, abs=0.01)
            assert "another split" not in caplog.text
            graphrobust.adopt(graphs[run - 1], file, threat="poisoning")
            assert "another split" in caplog.text


@pytest.mark.parametrize("name", ["cora", "citeseer", "cora_ml", "polblogs"])
def test_prognns_graphs_are_adopted_at_their_ratio(datasets, name, caplog):
    graph = graphrobust.generate(name, split=f"pro-gnn/{name}_prognn_splits.json")
    published = json.loads((datasets / f"pro-gnn/{name}_prognn_splits.json").read_text())
    assert graph.split.train.tolist() == published["idx_train"]
    for ratio in (0.05, 0.1, 0.15, 0.2, 0.25):
        file = f"pro-gnn/{name}_meta_adj_{ratio}.npz"
        attacked = graphrobust.adopt(graph, file, threat="poisoning", ratio=ratio)
        assert len(attacked.perturbation.flips) / graph.num_edges == pytest.approx(ratio, abs=0.01)
    assert "another split" not in caplog.text


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [("Meta", [0.449, 0.740, 0.560, 0.677]), ("MM", [0.316, 0.765, 0.350, 0.713])],
)
def test_homophily_of_the_published_cora_graphs(datasets, prefix, expected):
    attacked = [
        graphrobust.adopt(graph, f"evennet/{prefix}_cora_20_{run}.pt", threat="poisoning")
        for run, graph in enumerate(map(generator("cora"), SEEDS))
    ]
    found = [
        [share for each in homophily_gaps(graph) for share in (each.train, each.test)]
        for graph in attacked
    ]
    assert np.mean(found, axis=0) == pytest.approx(expected, abs=0.002)


def test_a_named_dataset_has_no_notice_about_its_cleaning(datasets):
    run = cli("generate cora")
    assert run.record["graph_params"]["cleaning"]["one_way"] and "one-way" not in run.err
    assert graphrobust.generate("cora", keep="directions").directed
    assert not graphrobust.generate("texas", keep="directions").directed
