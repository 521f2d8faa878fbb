"""On a GPU a copy to the host stalls the queue. A tensor on torch's meta device refuses one."""

import pytest
import torch

from graphrobust.graphs.views import view
from graphrobust.models import MODELS
from graphrobust.models.base import tensors_of
from tests.helpers import random_graph

META = torch.device("meta")


@pytest.mark.parametrize("name", ["evennet", "gprgnn", "gcn", "gcnii", "fagcn", "gnnguard"])
def test_preparing_and_both_passes_stay_on_the_device(name):
    graph = random_graph(features=20, zeros=0.95)
    entry = MODELS[name]
    model = entry.build(entry.resolve(), 20, 3).to(META)
    model(model.prepare(*tensors_of(view(graph, "train"), META))).sum().backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
