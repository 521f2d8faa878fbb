"""The spectral view against eigendecompositions, and the identities behind it."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

import graphrobust
from graphrobust.analysis import filter_spectra
from graphrobust.analysis.filter_spectra import spectral_view
from graphrobust.analysis.homophily import edge_homophily, homophily_degrees, walk_homophily
from graphrobust.graphs.views import view
from graphrobust.training.model_under_test import ModelUnderTest
from tests.helpers import CPU, cli, graphs

# Two filters' weights, by power.
EVEN = np.array([0.5, 0, 0.3, 0, -0.2])
FULL = np.array([0.5, 0.4, 0.3, -0.1])


def eigen(adjacency):
    laplacian = np.eye(adjacency.shape[0]) - filter_spectra.propagation(adjacency).toarray()
    return np.linalg.eigh(laplacian)


def ring(nodes):
    step = np.roll(np.eye(nodes), 1, axis=0)
    return sparse.csr_array(step + step.T)


def loss(adjacency, weights, signs, x):
    output = filter_spectra.filtered(filter_spectra.propagation(adjacency), weights, x)
    return filter_spectra.regression_loss(signs, output)


@given(graph=graphs)
def test_the_regression_loss_is_its_spectral_definition(graph):
    signs = np.where(graph.y == 0, 1.0, -1.0)
    x = np.random.default_rng(0).standard_normal(graph.num_nodes)
    values, vectors = eigen(graph.adjacency)
    output = filter_spectra.response(FULL, values) * (vectors.T @ x)
    unit_output = output / np.linalg.norm(output)
    unit_labels = vectors.T @ signs / np.sqrt(len(signs))
    defined = np.sum((unit_labels - unit_output) ** 2)
    assert loss(graph.adjacency, FULL, signs, x) == pytest.approx(defined)


@given(graph=graphs)
def test_filtered_homophily_is_the_weighted_sum_of_the_degrees(graph):
    operator = filter_spectra.propagation(graph.adjacency)
    signs = np.where(graph.y[:, None] == graph.y, 1, -1)
    powers = [np.linalg.matrix_power(operator.toarray(), k) for k in range(1, 5)]
    degrees = [(power * signs).sum() / graph.num_nodes for power in powers]
    assert homophily_degrees(graph.adjacency, graph.y, 4) == pytest.approx(degrees)
    assert filter_spectra.filtered_homophily(operator, FULL, graph.y) == pytest.approx(
        FULL @ degrees
    )


def test_band_energies_are_those_of_the_eigenvectors(small):
    values, vectors = eigen(small.adjacency)
    signal = filter_spectra.label_signal(small.y, 2)
    energies = ((vectors.T @ signal) ** 2).sum(1)
    exact, _ = np.histogram(values.clip(0, 2), bins=10, range=(0, 2), weights=energies)
    found = filter_spectra.band_energies(filter_spectra.propagation(small.adjacency), signal)
    assert sum(found) == pytest.approx(1)
    assert found == pytest.approx(exact / exact.sum(), abs=0.03)


def test_on_a_regular_graph_the_spectrum_gives_the_homophily():
    nodes = 30
    y = np.random.default_rng(0).integers(2, size=nodes)
    values, vectors = eigen(ring(nodes))
    energies = (vectors.T @ (2 * y - 1)) ** 2
    homophily, _ = edge_homophily(ring(nodes), y)
    assert 1 - homophily == pytest.approx(energies @ values / (2 * nodes))


def test_an_even_filter_is_symmetric_and_treats_opposite_rings_alike():
    values = np.linspace(0, 2, 9)
    assert filter_spectra.response(EVEN, values) == pytest.approx(
        filter_spectra.response(EVEN, 2 - values)
    )

    x = 1 + np.random.default_rng(0).standard_normal(12)
    alternating = (-1.0) ** np.arange(12)
    for weights, alike in ((EVEN, True), (FULL, False)):
        homophilic = loss(ring(12), weights, np.ones(12), x)
        heterophilic = loss(ring(12), weights, alternating, alternating * x)
        assert np.isclose(homophilic, heterophilic) == alike


@pytest.mark.parametrize("model", ["evennet", "gprgnn"])
def test_a_trained_filters_loss_is_that_of_the_models_own_output(small, model):
    attacked = graphrobust.attack(small, "dice", ratio=0.5)
    trained = graphrobust.train(attacked, model, params={"epochs": 20})
    logits = ModelUnderTest(trained, CPU).outputs(view(attacked, "test"))
    expected = filter_spectra.regression_loss(2.0 * small.y - 1, logits[:, 1] - logits[:, 0])
    found = spectral_view(trained, attacked)
    assert found["regression_loss"]["test"] == pytest.approx(expected, abs=1e-4)
    high_frequency = {name: sum(bands[5:]) for name, bands in found["label_energy"].items()}
    assert high_frequency["attacked"] > high_frequency["clean"]


def test_inspect_draws_the_filters_side_by_side(small_file):
    trained = cli(f"train {small_file} --model evennet,gprgnn,gcn --set epochs=2")
    run = cli("inspect - --plot filters.png", trained.out)
    assert ["regression_loss" in record for record in run.records] == [True, True, False]
    assert Path("filters.png").read_bytes().startswith(b"\x89PNG")
    alone = cli(f"inspect {trained.records[0]['checkpoint']} --graph {small_file}").record
    assert alone["regression_loss"] == run.records[0]["regression_loss"]
    assert cli(f"inspect {small_file} --plot filters.docx").refused(".png")


def test_many_classes_give_the_same_homophily_by_sparse_tables(monkeypatch):
    drawn, y = graphrobust.generate(nodes=1400, features=2, degree=3), np.arange(1400) % 70
    graph = graphrobust.Graph.from_scipy(drawn.adjacency, drawn.x, y)

    def measured():
        walks = walk_homophily(view(graph, "test"), 5)
        return walks + homophily_degrees(graph.adjacency, y, 5)

    assert sparse.issparse(filter_spectra.one_hot_labels(y))
    expected = measured()
    monkeypatch.setattr(filter_spectra, "_BLOCK", 1000)
    assert measured() == pytest.approx(expected)


def test_many_classes_give_the_same_bands_by_the_compiled_loop(small, monkeypatch):
    operator = filter_spectra.propagation(small.adjacency)
    signal = filter_spectra.label_signal(np.arange(small.num_nodes) % 90, 90)
    expected = filter_spectra.band_energies(operator, signal)
    monkeypatch.setattr(filter_spectra, "_BLOCK", 1000)
    assert filter_spectra.band_energies(operator, signal) == pytest.approx(expected, abs=1e-6)
