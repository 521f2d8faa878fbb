"""Graphs, checkpoints and records that a pinned release wrote open whole."""

import csv
import hashlib
import json
from pathlib import Path

import pytest

import graphrobust
from tests.compatibility import offer
from tests.compatibility.release import assert_kept, each_pinned
from tests.helpers import cli

pytestmark = pytest.mark.usefixtures("old_files")
BY_RANK = ("roc_auc", "average_precision", "recall_at_precision", "edgeless_scores")


def read_predictions(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_pinned_data_is_as_the_release_wrote_it(release):
    """If this fails, restore the folder from git. Data written by later code proves nothing."""
    content = hashlib.sha256()
    for name in sorted(
        path.relative_to(release.folder).as_posix() for path in release.folder.rglob("*.*")
    ):
        if "__pycache__" not in name:
            content.update(name.encode() + (release.folder / name).read_bytes())
    assert content.hexdigest() == release.checksum


@each_pinned("graphs")
def test_a_graph_has_its_members_flips_and_digests(name, before):
    graph = graphrobust.load(f"{name}.npz")
    assert_kept(before, offer.graph_members(graph))
    graph.save("saved.npz")
    assert_kept(before, offer.graph_members(graphrobust.load("saved.npz")))


def test_every_built_in_model_of_the_release_has_a_checkpoint(release):
    models = {
        entry["name"] for entry in release.pinned("catalogue").values() if entry["kind"] == "model"
    }
    stored = {entry["members"]["info"]["model"] for entry in release.pinned("checkpoints").values()}
    assert len(models) == release.models and stored > models and "own.py:Net" in stored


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

    flag = "--margins" if before["evaluated"].get("margins") else "--predictions"
    record = cli(f"evaluate - {flag} {table}", before["piped"]).record
    assert_kept(json.loads(before["piped"]), record)
    # Another processor may round two near-equal scores into the other order.
    for key, value in before["evaluated"].items():
        by_rank = key.removeprefix("clean_") in BY_RANK
        assert_kept(value, record[key], key, tolerance=0.01 if by_rank else 1e-9)
    for old, new in zip(old_rows, read_predictions(table), strict=True):
        for column, value in old.items():
            if column.startswith("p("):  # by their ratio, so that small ones count too
                assert float(new[column]) == pytest.approx(float(value), rel=2e-4, abs=0)
            elif "margin" in column:
                assert float(new[column]) == pytest.approx(float(value), abs=2e-4)
            else:
                assert new[column] == value


def test_a_users_checkpoint_opens_once_its_class_is_named(release):
    before = release.pinned("checkpoints")["own"]["evaluated"]
    trained = graphrobust.load("own.safetensors", model="own.py:Net")
    result = graphrobust.evaluate(trained, graphrobust.load("evasion.npz"))
    assert (result.accuracy, result.clean_accuracy) == (
        before["accuracy"],
        before["clean_accuracy"],
    )
    assert cli("evaluate own.safetensors --graph evasion.npz").refused("--model")


def test_a_graph_that_is_made_again_fits_its_old_checkpoint(release):
    """So a seed still draws the same graph and split, and the same tables give the same graph."""
    stages, graphs = release.pinned("stages"), release.pinned("graphs")
    makers = {"clean": "generate", "named": "generate from tables", "arcs": "generate with arcs"}
    for name in makers.keys() & graphs.keys():
        made = graphrobust.load(cli(stages[makers[name]]["command"]).record["graph"])
        assert made.digest == graphs[name]["digest"]


@each_pinned("certificates")
def test_a_voting_model_certifies_each_node_as_far_as_it_did(name, before):
    trained, graph = graphrobust.load(f"{name}.safetensors"), graphrobust.load("clean.npz")
    assert graphrobust.certify(trained, graph, radius=1).radii.tolist() == before


@pytest.mark.parametrize("stage", ["inspect a graph", "inspect a checkpoint"])
def test_inspect_shows_what_it_showed(release, stage):
    before = release.pinned("stages")[stage]
    assert_kept(before["records"], cli(before["command"]).records, tolerance=1e-9)
