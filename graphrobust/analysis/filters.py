"""A trained polynomial filter in the spectral view."""

from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.analysis import spectrum
from graphrobust.graphs.graph import UNLABELLED, Graph
from graphrobust.graphs.views import View, view
from graphrobust.models import MODELS
from graphrobust.models.hardening import CERTIFIABLE

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


def filter_terms(trained: "TrainedModel") -> list[dict[str, float]] | None:
    """None for a model that has no such filter."""
    from graphrobust.models.polynomial import PolynomialModel

    entry = MODELS.builtin.get(trained.info.model)
    if entry is None or trained.info.harden in CERTIFIABLE:
        return None
    model = entry.load()
    if not issubclass(model, PolynomialModel):
        return None
    weights = trained.weights["coefficients"].tolist()
    return [{"power": k * model.stride, "weight": weight} for k, weight in enumerate(weights)]


def coefficients_of(terms: list[dict[str, Any]]) -> np.ndarray:
    """A weight for every power."""
    coefficients = np.zeros(terms[-1]["power"] + 1)
    for term in terms:
        coefficients[term["power"]] = term["weight"]
    return coefficients


def label_energy(graph: Graph) -> dict[str, list[float]]:
    """The labels' share of energy in each band of λ.

    It is given before and after an attack, or under an inductive split for training and testing.
    """

    def bands(seen: View) -> list[float]:
        signal = spectrum.label_signal(seen.y, graph.num_classes)
        return spectrum.band_energies(spectrum.propagation(seen.adjacency), signal)

    if graph.perturbation and not graph.separate:
        return {"clean": bands(view(graph.clean, "test")), "attacked": bands(view(graph, "test"))}
    if graph.split.inductive:
        return {"train": bands(view(graph, "train")), "test": bands(view(graph, "test"))}
    return {"clean": bands(view(graph, "test"))}


def spectral_view(trained: "TrainedModel", graph: Graph) -> dict[str, Any] | None:
    """The filter, and how it suits the graphs that training and testing see."""
    import torch

    from graphrobust.models.base import node_features
    from graphrobust.training.trainer import restore_model

    terms = filter_terms(trained)
    if terms is None:
        return None
    cpu = torch.device("cpu")
    model: Any = restore_model(trained, cpu).requires_grad_(False)
    coefficients = coefficients_of(terms)
    # Any scale can move between the filter and the MLP before it, so filters compare at Σ|w| = 1.
    scale = float(np.abs(coefficients).sum()) or 1.0

    views = {"train": view(graph.for_training, "train"), "test": view(graph, "test")}
    homophily = {}
    loss = {}
    for phase, seen in views.items():
        operator = spectrum.propagation(seen.adjacency, loops=model.loops)
        homophily[phase] = spectrum.filtered_homophily(operator, coefficients / scale, seen.y)

        signal = model.mlp(node_features(seen.x, cpu))
        centred = (signal - signal.mean(1, keepdim=True)).numpy()
        output = spectrum.filtered(operator, coefficients, centred)
        labelled = seen.y != UNLABELLED
        labels = spectrum.label_signal(seen.y[labelled], graph.num_classes)
        loss[phase] = spectrum.regression_loss(labels, output[labelled])
    return {
        "filter": terms,
        "filtered_homophily": homophily,
        "regression_loss": loss,
        "label_energy": label_energy(graph),
    }
