"""Graphs, checkpoints and records that the pinned release wrote open whole."""

import csv
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import graphrobust
from tests.compatibility import offer
from tests.compatibility.release import FOLDER, assert_kept, each_pinned, pinned
from tests.helpers import cli

pytestmark = pytest.mark.usefixtures("old_files")


def read_predictions(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_pinned_data_is_as_the_release_wrote_it():
    """If this fails, restore the folder from git. Data written by later code proves nothing."""
    content = hashlib.sha256()
    for name in sorted(path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.*")):
        if "__pycache__" not in name:
            content.update(name.encode() + (FOLDER / name).read_bytes())
    assert content.hexdigest() == "28490e651bd77962f66b5597aa74c4611d83edfaf243175a71be6c8546d588a4"


@each_pinned("graphs")
def test_a_graph_has_its_members_flips_and_digests(name, before):
    graph = graphrobust.load(f"{name}.npz")
    assert_kept(before, offer.graph_members(graph))
    graph.save("saved.npz")
    assert_kept(before, offer.graph_members(graphrobust.load("saved.npz")))


def test_every_built_in_model_of_the_release_has_a_checkpoint():
    models = {entry["name"] for entry in pinned("catalogue").values() if entry["kind"] == "model"}
    stored = {entry["members"]["info"]["model"] for entry in pinned("checkpoints").values()}
    assert len(models) == 14 and stored == models | {"own.py:Net"}


@each_pinned("checkpoints")
def test_a_checkpoint_has_its_weights_and_digest(name, before):
    trained = graphrobust.load(f"{name}.safetensors")
    assert_kept(before["members"], offer.checkpoint_members(trained))
    trained.save("saved.safetensors")
    assert_kept(before["members"], offer.checkpoint_members(graphrobust.load("saved.safetensors")))


@each_pinned("checkpoints")
def test_a_piped_record_and_its_checkpoint_give_the_same_predictions(name, before):
    table = Path(f"predictions/{name}.csv")
    old_rows = read_predictions(table)
    table.unlink()

    record = cli(f"evaluate - --predictions {table}", before["piped"]).record
    assert_kept(json.loads(before["piped"]), record)
    # Another processor may round two near-equal scores into the other order.
    assert record["roc_auc"] == pytest.approx(before["evaluated"]["roc_auc"], abs=0.01)
    scores = {key: value for key, value in before["evaluated"].items() if "roc_auc" not in key}
    assert_kept(scores, record, tolerance=1e-9)
    for old, new in zip(old_rows, read_predictions(table), strict=True):
        for column, value in old.items():
            if column.startswith("p("):  # compared as logits, so that small ones count too
                assert np.log(float(new[column])) == pytest.approx(np.log(float(value)), abs=2e-4)
            else:
                assert new[column] == value


def test_a_users_checkpoint_opens_once_its_class_is_named():
    before = pinned("checkpoints")["own"]["evaluated"]
    trained = graphrobust.load("own.safetensors", model="own.py:Net")
    result = graphrobust.evaluate(trained, graphrobust.load("evasion.npz"))
    assert (result.accuracy, result.clean_accuracy) == (
        before["accuracy"],
        before["clean_accuracy"],
    )
    assert cli("evaluate own.safetensors --graph evasion.npz").refused("--model")


def test_a_graph_that_is_made_again_fits_its_old_checkpoint():
    """So a seed still draws the same graph and split, and the same tables give the same graph."""
    stages, graphs = pinned("stages"), pinned("graphs")
    for stage, name in (("generate", "clean"), ("generate from tables", "named")):
        made = graphrobust.load(cli(stages[stage]["command"]).record["graph"])
        assert made.digest == graphs[name]["digest"]


@pytest.mark.parametrize("stage", ["inspect a graph", "inspect a checkpoint"])
def test_inspect_shows_what_it_showed(stage):
    before = pinned("stages")[stage]
    assert_kept(before["records"], cli(before["command"]).records, tolerance=1e-9)
