"""The spectral view against eigendecompositions, and the identities behind it."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

import graphrobust
from graphrobust.analysis import spectrum
from graphrobust.analysis.evaluation import predict
from graphrobust.analysis.filters import spectral_view
from graphrobust.analysis.homophily import edge_homophily, homophily_degrees
from graphrobust.graphs.views import view
from tests.helpers import CPU, cli, graphs

EVEN, FULL = np.array([0.5, 0, 0.3, 0, -0.2]), np.array([0.5, 0.4, 0.3, -0.1])


def eigen(adjacency):
    return np.linalg.eigh(np.eye(adjacency.shape[0]) - spectrum.propagation(adjacency).toarray())


def ring(nodes):
    step = np.roll(np.eye(nodes), 1, axis=0)
    return sparse.csr_array(step + step.T)


def loss(adjacency, weights, signs, x):
    return spectrum.regression_loss(
        signs, spectrum.filtered(spectrum.propagation(adjacency), weights, x)
    )


@given(graph=graphs)
def test_the_regression_loss_is_its_spectral_definition(graph):
    signs, x = (
        np.where(graph.y == 0, 1.0, -1.0),
        np.random.default_rng(0).standard_normal(graph.num_nodes),
    )
    values, vectors = eigen(graph.adjacency)
    output = spectrum.response(FULL, values) * (vectors.T @ x)
    defined = np.sum(
        (vectors.T @ signs / np.sqrt(len(signs)) - output / np.linalg.norm(output)) ** 2
    )
    assert loss(graph.adjacency, FULL, signs, x) == pytest.approx(defined)


@given(graph=graphs)
def test_filtered_homophily_is_the_weighted_sum_of_the_degrees(graph):
    operator, same = (
        spectrum.propagation(graph.adjacency),
        np.where(graph.y[:, None] == graph.y, 1, -1),
    )
    degrees = [
        (np.linalg.matrix_power(operator.toarray(), k) * same).sum() / graph.num_nodes
        for k in range(1, 5)
    ]
    assert homophily_degrees(graph.adjacency, graph.y, 4) == pytest.approx(degrees)
    assert spectrum.filtered_homophily(operator, FULL, graph.y) == pytest.approx(FULL @ degrees)


def test_band_energies_are_those_of_the_eigenvectors(small):
    values, vectors = eigen(small.adjacency)
    signal = spectrum.label_signal(small.y, 2)
    exact = np.histogram(values.clip(0, 2), 10, (0, 2), weights=((vectors.T @ signal) ** 2).sum(1))[
        0
    ]
    found = spectrum.band_energies(spectrum.propagation(small.adjacency), signal)
    assert sum(found) == pytest.approx(1) and found == pytest.approx(exact / exact.sum(), abs=0.03)


def test_on_a_regular_graph_the_spectrum_gives_the_homophily():
    y = np.random.default_rng(0).integers(2, size=30)
    values, vectors = eigen(ring(30))
    assert 1 - edge_homophily(ring(30), y)[0] == pytest.approx(
        (vectors.T @ (2 * y - 1)) ** 2 @ values / 60
    )


def test_an_even_filter_is_symmetric_and_treats_opposite_rings_alike():
    at, x, alternating = (
        np.linspace(0, 2, 9),
        1 + np.random.default_rng(0).standard_normal(12),
        (-1.0) ** np.arange(12),
    )
    assert spectrum.response(EVEN, at) == pytest.approx(spectrum.response(EVEN, 2 - at))
    for weights, alike in ((EVEN, True), (FULL, False)):
        losses = (
            loss(ring(12), weights, np.ones(12), x),
            loss(ring(12), weights, alternating, alternating * x),
        )
        assert np.isclose(*losses) == alike


@pytest.mark.parametrize("model", ["evennet", "gprgnn"])
def test_a_trained_filters_loss_is_that_of_the_models_own_output(small, model):
    attacked = graphrobust.attack(small, "dice", ratio=0.5)
    trained = graphrobust.train(attacked, model, params={"epochs": 20})
    logits = predict(trained, view(attacked, "test"), CPU)
    expected = spectrum.regression_loss(2.0 * small.y - 1, logits[:, 1] - logits[:, 0])
    found = spectral_view(trained, attacked)
    assert found["regression_loss"]["test"] == pytest.approx(expected, abs=1e-4)
    assert sum(found["label_energy"]["attacked"][5:]) > sum(found["label_energy"]["clean"][5:])


def test_inspect_draws_the_filters_side_by_side(small_file):
    trained = cli(f"train {small_file} --model evennet,gprgnn,gcn --set epochs=2")
    run = cli("inspect - --plot filters.png", trained.out)
    assert ["regression_loss" in record for record in run.records] == [True, True, False]
    assert Path("filters.png").read_bytes().startswith(b"\x89PNG")
    alone = cli(f"inspect {trained.records[0]['checkpoint']} --graph {small_file}").record
    assert alone["regression_loss"] == run.records[0]["regression_loss"]
    assert cli(f"inspect {small_file} --plot filters.docx").refused(".png")
