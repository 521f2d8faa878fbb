import numpy as np
import pytest
import torch

import graphrobust
from graphrobust import InputError, WorkError
from graphrobust.compute.optim import Adam, ParameterGroup
from graphrobust.graphs.views import view


def result_of(model, graph):
    return graphrobust.evaluate(graphrobust.train(graph, model), graph)


def test_adam_takes_the_steps_of_torchs_own():
    ours, theirs = (torch.linspace(-1, 1, 6).requires_grad_() for _ in range(2))
    optimizer = Adam([ParameterGroup([ours], 0.1, 0.01)])
    reference = torch.optim.Adam([theirs], 0.1, weight_decay=0.01)
    for _ in range(5):
        optimizer.minimize(ours.sin().sum())
        reference.zero_grad()
        theirs.sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_stopping_keeps_the_weights_of_the_best_epoch(small):
    stopped = graphrobust.train(small, "mlp", params={"patience": 5})
    assert stopped.info.epochs_run < 200
    assert stopped.digest != graphrobust.train(small, "mlp", params={"patience": 5}, seed=2).digest
    best = graphrobust.train(small, "mlp", params={"epochs": stopped.info.epochs_run - 5})
    torch.testing.assert_close(stopped.weights, best.weights)


def test_the_penalty_shrinks_odd_coefficients(small):
    trained = graphrobust.train(small, "evenreg", params={"odd_penalty": 5})
    weights = trained.weights["coefficients"].abs()
    assert weights[1::2].max() < 0.1 * weights[::2].max()


def test_divergence_is_a_failure(small):
    with pytest.raises(WorkError, match="diverged"):
        graphrobust.train(small, "gcn", params={"lr": 1e30})


def test_evasion_trains_on_the_clean_graph(small):
    attacked = graphrobust.attack(small, "dice", ratio=0.8)
    clean = graphrobust.train(small, "gcn")
    assert graphrobust.train(attacked, "gcn").digest == clean.digest
    result = graphrobust.evaluate(clean, attacked)
    assert result.accuracy < result.clean_accuracy == graphrobust.evaluate(clean, small).accuracy


def test_poisoning_trains_on_the_perturbed_graph_beside_a_clean_twin(small):
    poisoned = graphrobust.attack(small, "dice", ratio=0.8, threat="poisoning")
    clean, trained = graphrobust.train(small, "gcn"), graphrobust.train(poisoned, "gcn")
    clean_accuracy = graphrobust.evaluate(clean, small).accuracy
    assert graphrobust.evaluate(trained, poisoned).clean_accuracy == clean_accuracy
    alone = graphrobust.train(poisoned, "gcn", clean_twin=False)
    assert graphrobust.evaluate(alone, poisoned).clean_accuracy is None
    with pytest.raises(InputError, match="not trained on it"):
        graphrobust.evaluate(clean, poisoned)
    with pytest.raises(InputError, match="poisoned version"):
        graphrobust.evaluate(trained, small)


def test_a_cache_trains_once_for_all_evasion_ratios(small):
    cache = {}
    graphs = [graphrobust.attack(small, "dice", ratio=ratio) for ratio in (0.1, 0.2)]
    first, second = (graphrobust.train(graph, "mlp", cache=cache) for graph in graphs)
    assert first is second


def test_the_three_csbm_graphs_never_meet():
    graph = graphrobust.generate(nodes=100, phi=0.5, phi_test=-0.5)
    for number, phase in enumerate(("train", "val", "test")):
        own_rows = graph.x[100 * number : 100 * (number + 1)]
        np.testing.assert_array_equal(view(graph, phase).x, own_rows)
    attacked = graphrobust.attack(graph, "random", ratio=0.2, threat="evasion")
    assert attacked.perturbation.flips.min() >= 200


def test_evennet_survives_a_reversal_of_homophily_that_gprgnn_does_not():
    graph = graphrobust.generate(nodes=600, phi=0.75, phi_test=-0.75)
    even = result_of("evennet", graph).accuracy
    full = result_of("gprgnn", graph).accuracy
    assert even > max(0.8, full + 0.1)


def test_pyg_data_goes_through_all_verbs_with_its_threat_model(small):
    attacked = graphrobust.attack(small.to_pyg(), "dice", ratio=0.5)
    expected = graphrobust.attack(small, "dice", ratio=0.5)
    assert attacked.is_undirected()
    assert result_of("gcn", attacked) == result_of("gcn", expected)
