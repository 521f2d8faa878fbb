"""Weights that share their memory, which safetensors stores under one name only."""

import numpy as np
import pytest
import safetensors.torch
from torch import nn

import graphrobust
from graphrobust import InputError


class Tied(nn.Module):
    def __init__(self, in_channels, out_channels, tie="parameter"):
        super().__init__()
        self.first, self.second = nn.Linear(in_channels, 16), nn.Linear(16, 16)
        self.last = nn.Linear(16, out_channels)
        if tie == "layer":
            self.second = self.first
        elif tie == "parameter":
            self.second.weight = self.first.weight
        elif tie == "transpose":
            self.second.weight = nn.Parameter(self.first.weight.detach().T)
        elif tie == "slice":
            self.last.weight = nn.Parameter(self.second.weight.detach()[:out_channels])

    def forward(self, x, edge_index):
        hidden = self.second(self.first(x).relu())
        return self.last(hidden.index_add(0, edge_index[1], hidden[edge_index[0]]))


def adopted(graph, tie, weights="saved.safetensors"):
    params = {"tie": tie}
    return graphrobust.train(graph, Tied, params=params, weights=weights, trained_on_split=True)


@pytest.mark.parametrize("tie", ["layer", "parameter", "slice"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_weights_from_save_model_give_the_modules_output(small, tie, wrapped):
    module, data = Tied(16, 2, tie), small.to_pyg()
    saved = nn.ModuleDict({"model": module, "loss": nn.Linear(1, 1)}) if wrapped else module
    safetensors.torch.save_model(saved, "saved.safetensors")
    assert len(safetensors.torch.load_file("saved.safetensors")) < len(saved.state_dict())
    expected = module(data.x, data.edge_index).detach()
    np.testing.assert_allclose(adopted(small, tie).scores(small), expected, atol=1e-5)


@pytest.mark.parametrize("tie", ["layer", "parameter", "slice", "transpose"])
def test_a_checkpoint_keeps_tied_weights(small, tie):
    trained = graphrobust.train(small, Tied, params={"tie": tie, "epochs": 3})
    trained.save("own.safetensors")
    for again in (
        graphrobust.load("own.safetensors", model=Tied),
        adopted(small, tie, "own.safetensors"),
    ):
        assert (again.scores(small) == trained.scores(small)).all()


def test_a_weight_that_the_file_does_not_set_whole_is_still_missed(small):
    safetensors.torch.save_model(Tied(16, 2), "saved.safetensors")
    with pytest.raises(InputError, match=r"Only in the model: second\.weight"):
        adopted(small, "untied")
    only_the_slice = Tied(16, 2, "slice").state_dict()
    del only_the_slice["second.weight"]
    with pytest.raises(InputError, match=r"Only in the model: second\.weight"):
        adopted(small, "slice", only_the_slice)


def test_two_values_for_one_tied_weight_are_refused(small):
    with pytest.raises(InputError, match=r"first\.weight and second\.weight differ"):
        adopted(small, "parameter", Tied(16, 2, None).state_dict())


def test_a_file_with_two_tied_models_is_refused(small):
    both = nn.ModuleDict({"average": Tied(16, 2), "model": Tied(16, 2)})
    safetensors.torch.save_model(both, "saved.safetensors")
    with pytest.raises(InputError, match="more than once"):
        adopted(small, "parameter")
