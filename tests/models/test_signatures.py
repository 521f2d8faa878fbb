"""A user's parameters are checked before anything is built."""

import pytest
from torch import nn
from torch_geometric.nn import models as stock

import graphrobust
from graphrobust import InputError
from graphrobust.models import model_entry
from graphrobust.training.tuning import candidates
from tests.models import shapes
from tests.models.support import easy_graph


class Derived(shapes.Penalised):
    def __init__(self, depth=2, **options):
        self.width = options.pop("width", 8)
        super().__init__(**options)


class Open(shapes.Plain):
    def __init__(self, in_channels, out_channels, dropout=0.5, **options):
        super().__init__(in_channels, out_channels)
        self.options = options
        self.second_dropout = dict(options).get("dropout2")


@pytest.mark.parametrize(
    ("model", "taken", "misspelt"),
    [
        (stock.GraphSAGE, ["hidden_channels", "aggr", "project", "flow"], "projet"),
        (stock.GAT, ["v2", "heads", "negative_slope", "share_weights"], "head"),
        (stock.GIN, ["train_eps"], "train_esp"),
        (Derived, ["depth", "width", "strength"], "strenght"),
        (shapes.factory, ["cached"], "cachd"),
    ],
)
def test_kwargs_are_followed_to_where_they_are_used(model, taken, misspelt):
    entry = model_entry(model)
    assert all(map(entry.accepts, taken))
    assert not entry.accepts_any()
    with pytest.raises(InputError, match="Did you mean"):
        entry.resolve({misspelt: 1})


def test_a_constructor_that_takes_anything_is_refused_only_a_misspelling():
    entry = model_entry(Open)
    assert entry.resolve({"anything": "1", "dropout2": 0.1})["anything"] == 1
    with pytest.raises(InputError, match="Did you mean 'dropout'"):
        entry.resolve({"dropout".replace("ou", "uo"): 0.1})


def test_a_procedure_brings_its_keys_and_takes_the_trainers_away():
    entry = model_entry(shapes.Plain, shapes.fit)
    assert entry.keys == ["in_channels", "out_channels", "cached", "steps"]
    with pytest.raises(InputError, match="no argument 'epochs'"):
        entry.resolve({"epochs": 3})


def test_a_missing_argument_is_named():
    with pytest.raises(InputError, match=r"needs a, b\. .*graph\.num_features"):
        candidates(model_entry(shapes.OddNames), None, None)


def test_a_constructor_gets_the_settings_that_it_shares_with_the_trainer():
    class Weighted(shapes.Plain):
        def __init__(self, in_channels, out_channels, lr, class_weights=None, stop_on=None):
            super().__init__(in_channels, out_channels)
            self.given = (lr, class_weights, stop_on)

    params = {"epochs": 2, "class_weights": "1,5", "stop_on": "plateau"}
    trained = graphrobust.train(easy_graph(), Weighted, params=params)
    assert trained.module.given == (0.01, [1, 5], "plateau")
    assert trained.info.warnings == [
        "Only the model's constructor uses stop_on = plateau, not the trainer."
    ]


def test_what_is_no_module_is_refused():
    for thing in (lambda: 3, 3, nn.Parameter):
        with pytest.raises(InputError, match=r"not a torch\.nn\.Module"):
            graphrobust.train(easy_graph(), thing)
