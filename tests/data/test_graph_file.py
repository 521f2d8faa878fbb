"""Files from earlier releases open whole, and damaged ones are refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphrobust
from graphrobust import InputError
from graphrobust.graphs.views import training_digest
from graphrobust.support.digest import file_digest
from graphrobust.support.files import atomic_path
from tests.compatibility.release import assert_kept
from tests.helpers import ROOT, cli

FIXTURES = ROOT / "tests" / "fixtures"
V3_CHECKSUM = "1c04f26cfe5ca3c80d5d5cf2ae364d6a2dddd15461d1b75791eaf643cc822ed9"


def rewrite(path, **changes):
    with np.load(path) as stored:
        arrays = {**stored, **changes}
    np.savez(path, **arrays)


def test_version_1_graphs_checkpoints_and_records_give_their_recorded_results():
    shutil.copytree(FIXTURES / "v1", ".", dirs_exist_ok=True)
    stored = Path("records.jsonl").read_text()
    recorded = map(json.loads, stored.splitlines())
    for before, now in zip(recorded, cli("evaluate -", stored).records, strict=True):
        assert now["roc_auc"] == pytest.approx(before.pop("roc_auc"), abs=0.01)
        assert {key: now[key] for key in before} == before


@pytest.mark.parametrize("old", sorted(FIXTURES.glob("v1/*.npz")), ids=lambda path: path.name)
def test_a_version_1_graph_is_saved_in_the_current_format_with_the_same_digests(old):
    def header(path):
        with np.load(path) as stored:
            return json.loads(str(stored["meta"]))

    graph = graphrobust.load(old)
    graph.save("new.npz")
    assert (header(old)["format_version"], header("new.npz")["format_version"]) == (1, 4)
    assert header("new.npz")["clean_digest"] == header(old)["clean_digest"]
    assert graphrobust.load("new.npz").digest == graph.digest


def test_version_2_graphs_open_with_their_recorded_digests():
    recorded = json.loads((FIXTURES / "v2" / "digests.json").read_text())
    assert sorted(recorded) == sorted(path.name for path in FIXTURES.glob("v2/*.npz"))
    for name, digests in recorded.items():
        graph = graphrobust.load(FIXTURES / "v2" / name)
        assert [graph.digest, graph.clean.digest, training_digest(graph)] == digests


def test_a_version_2_graphs_encoding_gives_the_same_graph_again():
    folder = FIXTURES / "v2"
    tables = {"edges": folder / "transfers.csv", "node_table": folder / "accounts.csv"}
    again = graphrobust.generate(**tables, like=folder / "accounts.npz")
    assert again.digest == graphrobust.load(folder / "accounts.npz").digest


@pytest.mark.parametrize("key", ["arc_weights", "removed_arc_features", "arc_index", "flips"])
@pytest.mark.parametrize("change", [lambda array: array[::-1] + 1, lambda array: array[1:]])
def test_a_changed_version_2_file_is_refused(key, change):
    shutil.copyfile(FIXTURES / "v2" / "single-arcs.npz", "g.npz")
    with np.load("g.npz") as stored:
        changed = change(stored[key])
    rewrite("g.npz", **{key: changed})
    with pytest.raises(InputError, match=r"g\.npz"):
        graphrobust.load("g.npz")


def contents(graph):
    """What a user can ask of a graph, as JSON values."""
    done = graph.perturbation

    def listed(array):
        return None if array is None else array.tolist()

    found = {
        "digests": [graph.digest, graph.clean.digest, training_digest(graph)],
        "pyg": type(graph.to_pyg()).__name__,
        "types": graph.schema and graph.schema.metadata,
        "ids": graph.node_ids,
        "features": graph.names.features,
        "threat_model": graph.threat_model.words,
        "injected": done and done.injected,
        **{key: done and listed(getattr(done, key)) for key in ("flips", "relations", "values")},
        "new_x": done and listed(done.new_x),
    }
    return json.loads(json.dumps(found))


def test_version_3_graphs_open_whole_and_come_through_pyg_and_a_new_file():
    folder = FIXTURES / "v3"
    assert file_digest(folder) == V3_CHECKSUM
    recorded = json.loads((folder / "contents.json").read_text())
    assert sorted(recorded) == sorted(path.name for path in folder.glob("*.npz"))
    for name, before in recorded.items():
        graph = graphrobust.load(folder / name)
        graph.save(name)
        for each in (graph, graphrobust.load(name), graphrobust.Graph.from_pyg(graph.to_pyg())):
            assert_kept(before, contents(each), name)


def test_a_version_3_graphs_encoding_gives_the_same_graph_again():
    shutil.copytree(FIXTURES / "v3", ".", dirs_exist_ok=True)
    again = graphrobust.generate(
        node_table={"account": "accounts.csv", "device": "devices.csv"},
        edges={"account:pays:account": "payments.csv", "account:uses:device": "logins.csv"},
        like="types.npz",
    )
    assert again.digest == graphrobust.load("types.npz").digest


def test_a_graph_file_has_deeprobusts_keys_and_no_pickle(small):
    graphrobust.attack(small, "dice", ratio=0.1).save("graph.npz")
    with np.load("graph.npz", allow_pickle=False) as stored:
        assert {"adj_data", "adj_indices", "adj_indptr", "adj_shape"} < set(stored)
        assert {"attr_matrix", "labels"} < set(stored)
        assert {"idx_train", "idx_val", "idx_test", "flips"} < set(stored)
        assert json.loads(str(stored["meta"]))["clean_digest"] == small.digest


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.zeros(200, int)}, "digest"),
        ({"labels": np.array([{}], dtype=object)}, "pickle"),
        ({"idx_test": np.array([900])}, "node 900"),
        ({"adj_indptr": np.arange(3)}, "CSR"),
        ({"meta": np.array("{}")}, "header"),
        ({"meta": np.array('{"format": "graphrobust graph", "format_version": 99}')}, "Upgrade"),
    ],
)
def test_a_changed_graph_file_is_refused(small_file, changes, message):
    rewrite(small_file, **changes)
    with pytest.raises(InputError, match=message):
        graphrobust.load(small_file)


def test_a_changed_checkpoint_is_refused(small):
    path = Path("model.safetensors")
    graphrobust.train(small, "mlp", params={"epochs": 1}).save(path)
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(InputError, match="damaged"):
        graphrobust.load(path)


def test_an_interrupted_write_leaves_the_earlier_file():
    Path("kept").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_path("kept") as temporary:
        temporary.write_text("partial")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("kept", "earlier")]
