"""Files from earlier releases open whole, and damaged ones are refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphrobust
from graphrobust import InputError
from graphrobust.support.files import atomic_path
from tests.helpers import ROOT, cli

FIXTURES = ROOT / "tests" / "fixtures"


def rewrite(path, **changes):
    with np.load(path) as stored:
        arrays = {**stored, **changes}
    np.savez(path, **arrays)


def test_version_1_graphs_checkpoints_and_records_give_their_recorded_results():
    shutil.copytree(FIXTURES / "v1", ".", dirs_exist_ok=True)
    stored = Path("records.jsonl").read_text()
    for before, now in zip(
        map(json.loads, stored.splitlines()), cli("evaluate -", stored).records, strict=True
    ):
        assert now["roc_auc"] == pytest.approx(before.pop("roc_auc"), abs=0.01)
        assert {key: now[key] for key in before} == before


def test_a_graph_file_has_deeprobusts_keys_and_no_pickle(small):
    graphrobust.attack(small, "dice", ratio=0.1).save("graph.npz")
    with np.load("graph.npz", allow_pickle=False) as stored:
        assert {
            "adj_data",
            "adj_indices",
            "adj_indptr",
            "adj_shape",
            "attr_matrix",
            "labels",
        } < set(stored)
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
