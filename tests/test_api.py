"""The Python API, as people call it."""

import numpy as np
import pytest
import torch

import graphrobust


@pytest.fixture(scope="module")
def trained(small):
    return graphrobust.train(small, "gcn", params={"epochs": 2}, tune="default")


def test_an_attack_may_be_a_function_and_cannot_touch_the_graph(small):
    def careless(task, step=1):
        task.graph.x[:] = 0
        return [[k, k + step] for k in range(task.budget)]

    before = small.x.copy()
    attacked = graphrobust.attack(small, careless, ratio=0.01, params={"step": 2})
    assert attacked.perturbation.flips[0].tolist() == [0, 2]
    assert np.array_equal(small.x, before) and np.array_equal(attacked.x, before)


def test_the_usual_spellings_work(small, trained):
    data = small.to_pyg()
    assert len(trained.info.tuning) == 4
    assert [each.hops for each in graphrobust.evaluate(trained, data, hops=3).homophily] == [3]
    masked = graphrobust.generate(
        small, split={"train": data.val_mask, "val": data.train_mask, "test": data.test_mask}
    )
    assert set(masked.split.train) == set(small.split.val)
    flips = graphrobust.export(graphrobust.attack(data, "dice", ratio=0.1), "attacked.csv")[-1]
    assert (
        len(graphrobust.adopt(data, flips, threat="evasion").perturbation.flips)
        == small.num_edges // 10
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda graph, trained: graphrobust.evaluate(torch.nn.ReLU(), graph),
            "TrainedModel is needed",
        ),
        (
            lambda graph, trained: graphrobust.attack(graph, "pgd", ratio=0.1, victim="gcn"),
            "TrainedModel is needed",
        ),
        (
            lambda graph, trained: graphrobust.adopt(graph, graph.adjacency, threat="evasion"),
            "path is needed",
        ),
        (lambda graph, trained: trained.save("model.pt"), "safetensors"),
    ],
)
def test_mistakes_are_input_errors(small, trained, call, words):
    with pytest.raises(graphrobust.InputError, match=words):
        call(small, trained)
