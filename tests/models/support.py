import torch

from graphrobust.graphs.views import view
from graphrobust.models import MODELS
from tests.helpers import CPU


def build(name, graph, **params):
    torch.manual_seed(0)
    return (
        MODELS[name]
        .build(MODELS[name].resolve(params), graph.num_features, graph.num_classes)
        .eval()
    )


def logits(model, graph):
    return model(model.prepare_view(view(graph, "test"), CPU))
