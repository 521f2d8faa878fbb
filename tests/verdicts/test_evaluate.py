"""Python's `evaluate` gives no figure for a model that does not see the attack."""

import pytest
import torch

import graphrobust
from tests import slips


@pytest.fixture(scope="module")
def attacked():
    return graphrobust.attack(slips.graph(), "dice", ratio=1)


@pytest.mark.parametrize("home", ["global", "buffer", "by-features"])
@pytest.mark.parametrize("keeps", ["operator", "first"])
def test_a_model_that_keeps_a_graph_is_refused_with_its_remedy(attacked, keeps, home):
    with pytest.raises(graphrobust.NotApplicableError, match=r"keeps-graph.*Remove the cache"):
        graphrobust.evaluate(slips.trained(keeps=keeps, home=home), attacked)


def test_the_sound_twin_gets_the_scores_of_its_record(attacked):
    trained = slips.trained()
    result, record = graphrobust.evaluate(trained, attacked), graphrobust.measure(trained, attacked)
    assert result.accuracy == record["accuracy"] < result.clean_accuracy and not result.warnings


def test_a_random_model_sees_the_attack_so_it_is_scored_with_its_warning(attacked):
    result = graphrobust.evaluate(slips.trained(noise="dropout"), attacked)
    assert result.accuracy_drop > 0 and [w["code"] for w in result.warnings] == ["random-model"]


def test_a_model_may_ignore_the_edges_if_it_says_so_or_takes_none(attacked):
    class Features(torch.nn.Linear):
        def __init__(self, in_channels, out_channels):
            super().__init__(in_channels, out_channels)

        def forward(self, x):
            return super().forward(x)

    class Forgets(Features):
        def forward(self, x, edge_index):
            return super().forward(x)

    class Says(Forgets):
        ignores = "edges"

    def drop(model):
        trained = graphrobust.train(attacked, model, params={"epochs": 2})
        return graphrobust.evaluate(trained, attacked).accuracy_drop

    assert drop(Features) == drop(Says) == drop("mlp") == 0
    with pytest.raises(graphrobust.NotApplicableError, match="ignores = 'edges'"):
        drop(Forgets)
