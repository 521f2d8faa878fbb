"""Voting and smoothed models: what they compute, how they are stored, and who sees them."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import torch
from scipy import sparse

import graphrobust
from graphrobust import AttackTask, InputError, NotApplicableError
from graphrobust.defences.ensemble import pair_hashes
from graphrobust.defences.smoothing import ATTACK_VERSIONS
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.perturbation import Perturbation
from graphrobust.graphs.views import view, visible_nodes
from graphrobust.training.model_under_test import ModelUnderTest
from tests.attacks.search.support import PlainGCN, ReadsEverything, Sage
from tests.graphs.test_arcs import INFO, kept_graph, some_flips
from tests.helpers import CPU, ROOT, cli, random_graph

GRAPH = random_graph(20, seed=2)
FEW = {"vote": {"parts": 3}, "smooth": {"noise_samples": 5, "p_remove": 0.5, "p_add": 0.1}}


def hardened(model, harden, graph=GRAPH, **params):
    params = {"epochs": 3, **FEW[harden], **params}
    return graphrobust.train(graph, model, harden=harden, params=params)


@pytest.mark.parametrize("model", ["gcn", Sage])
def test_voting_counts_the_plain_models_predictions_on_the_parts(model):
    voting = hardened(model, "vote")
    plain = graphrobust.train(GRAPH, model, params={"epochs": 3})
    pairs = edge_pairs(GRAPH.adjacency)
    votes = np.zeros((20, 3))
    for part in range(3):
        ends = pairs[pair_hashes(pairs, voting.info.seed) % 3 == part].T
        upper = sparse.csr_array((np.ones(ends.shape[1], np.float32), ends), (20, 20))
        votes[np.arange(20), plain.predict(replace(GRAPH, adjacency=upper + upper.T))] += 1
    np.testing.assert_allclose(voting.scores(GRAPH), votes / 3)


def test_the_hash_never_changes():
    assert (pair_hashes(np.array([[0, 1], [7, 3], [3, 7]]), 15) % 1000).tolist() == [451, 678, 678]


def test_the_noise_has_its_rates_and_treats_pairs_independently():
    model = ModelUnderTest(hardened("gcn", "smooth", p_add=0.2, p_remove=0.3), CPU).instance()
    model.members[0].prepare = lambda x, adjacency: adjacency.to_scipy().toarray()
    whole = model.prepare_view(view(GRAPH, "test"), CPU)
    upper = np.triu_indices(20, 1)
    is_edge = GRAPH.adjacency.toarray()[upper] > 0
    draws = np.array([model.version(whole, number)[upper] for number in range(600)])
    assert set(np.unique(draws)) == {0, 1}
    assert draws[:, is_edge].mean() == pytest.approx(0.7, abs=0.01)
    assert draws[:, ~is_edge].mean() == pytest.approx(0.2, abs=0.01)
    assert abs(np.corrcoef(draws.T) - np.eye(len(is_edge))).max() < 0.2
    model.noise = model.noise._replace(p_add=0)
    kept = sum(model.version(whole, number)[upper] for number in ATTACK_VERSIONS)[is_edge]
    assert set(kept) == {21, 22}  # 0.7 of 31


@pytest.mark.parametrize(
    ("model", "harden", "train_on"),
    [
        ("gprgnn", "vote", "parts"),
        ("gcn-jaccard", "vote", "own-part"),
        (PlainGCN, "vote", "own-part"),
        ("gat", "smooth", "noise"),
        (PlainGCN, "smooth", "graph"),
    ],
)
def test_a_checkpoint_gives_the_wrapped_model_back_and_needs_a_new_reader(model, harden, train_on):
    trained = hardened(model, harden, train_on=train_on)
    trained.save("model.safetensors")
    loaded = graphrobust.load("model.safetensors", model=model)
    scores, data = trained.scores(GRAPH), GRAPH.to_pyg()
    np.testing.assert_array_equal(loaded.scores(GRAPH), scores)
    np.testing.assert_array_equal(loaded.module(data.x, data.edge_index), scores)
    assert len(np.unique(scores)) <= 6
    with safetensors.safe_open("model.safetensors", "pt") as opened:
        assert json.loads(opened.metadata()["graphrobust"])["format_version"] == 3
    again = graphrobust.train(GRAPH, loaded.model_entry(), params=loaded.info.params)
    assert again.digest == trained.digest


@pytest.mark.parametrize("harden", ["vote", "smooth"])
def test_attacks_are_aimed_at_the_wrapped_model(harden):
    trained = hardened(PlainGCN, harden)
    task = AttackTask(GRAPH, 2, "evasion", np.arange(20), 0, "cpu", victim=trained)
    votes = task.scores([(0, 1)]) * (3 if harden == "vote" else len(ATTACK_VERSIONS))
    np.testing.assert_allclose(votes, votes.round(), atol=1e-4)
    for method, params in {"prbcd": {"steps": 2}, "search": {"passes": 3}}.items():
        attacked = graphrobust.attack(GRAPH, method, ratio=0.05, victim=trained, params=params)
        assert attacked.perturbation.attack.aim == "adaptive"


def test_voting_passes_kept_arcs_on_and_smoothing_says_that_it_does_not():
    graph = kept_graph(3, True)
    voting, smoothed = (hardened(ReadsEverything, harden, graph) for harden in FEW)
    assert (voting.info.kept_ignored, smoothed.info.kept_used) == ([], [])
    flips = some_flips(11, True)
    attacked = graph.perturbed(Perturbation(flips, INFO, single_arcs=True))
    for trained in (voting, smoothed):
        graphrobust.attack(graph, "search", ratio=0.1, victim=trained, params={"passes": 2})
        assert np.isfinite(trained.scores(attacked)).all()


def test_given_weights_and_a_procedure_can_be_wrapped():
    def one_step(model, data, seed):
        model(data.x, data.edge_index).square().sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()

    own = {"parts": 2, "train_on": "own-part"}
    assert graphrobust.train(GRAPH, Sage, harden="vote", params=own, procedure=one_step).info.harden
    weights = graphrobust.train(GRAPH, Sage, params={"epochs": 3}).weights
    given = graphrobust.train(GRAPH, Sage, harden="vote", params=FEW["vote"], weights=weights)
    np.testing.assert_array_equal(given.scores(GRAPH), hardened(Sage, "vote").scores(GRAPH))
    for fixed in ({"procedure": one_step}, {"weights": weights}):
        with pytest.raises(InputError, match="built-in trainer"):
            graphrobust.train(GRAPH, Sage, harden="smooth", params={"train_on": "noise"}, **fixed)


@pytest.mark.parametrize("harden", FEW)
def test_a_wrapped_checkpoint_given_as_weights_says_when_it_loses_its_wrapper(harden, caplog):
    trained = hardened("gcn", harden)
    given = {"weights": trained, "trained_on_split": True}
    again = graphrobust.train(GRAPH, "gcn", harden=harden, params=FEW[harden], **given)
    np.testing.assert_array_equal(again.scores(GRAPH), trained.scores(GRAPH))
    assert "harden=" not in caplog.text
    assert graphrobust.train(GRAPH, "gcn", **given).info.harden is None
    assert f'add `harden="{harden}"`' in caplog.text


def test_a_removal_hides_no_node_from_an_inductive_test():
    graph = random_graph(12, density=0.2, seed=5)
    graph = replace(graph, split=replace(graph.split, inductive=True))
    cut_off = graph.perturbed(Perturbation(edge_pairs(graph.adjacency), INFO))
    assert len(visible_nodes(graph, "test")) > len(graph.split.test)
    np.testing.assert_array_equal(visible_nodes(cut_off, "test"), visible_nodes(graph, "test"))


def test_what_cannot_be_hardened_is_refused():
    class Clashing(Sage):
        def __init__(self, in_channels, out_channels, parts=2):
            super().__init__(in_channels, out_channels)

    with pytest.raises(InputError, match="Rename"):
        hardened(Clashing, "vote")
    with pytest.raises(NotApplicableError, match="cannot be hardened"):
        hardened("prognn", "vote")
    assert cli("train csbm --model gcn --harden voting").refused("vote")
    assert cli("train csbm --model gcn --set parts=3").refused("parts")
    assert cli("train csbm --model gcn --harden smooth --set p_add=0.2").refused("sum to less")


@pytest.mark.parametrize("harden", ["vote", "smooth", "adversarial"])
def test_a_stored_model_keeps_its_parts_and_its_noise(harden):
    folder = ROOT / "tests/fixtures/hardened"
    trained = graphrobust.load(folder / f"{harden}.safetensors")
    scores = trained.scores(graphrobust.load(folder / "graph.npz"))
    expected = json.loads((folder / "scores.json").read_text())[harden]
    assert trained.info.harden == harden
    np.testing.assert_allclose(scores[:, 1], expected, atol=1e-3)
