import torch

from graphrobust.models import MODELS
from graphrobust.views import view
from tests.helpers import CPU


def build(name, graph, **params):
    torch.manual_seed(0)
    return MODELS[name].build(MODELS[name].resolve(params), graph.num_features, graph.num_classes).eval()


def logits(model, graph):
    return model(model.prepare_view(view(graph, "test"), CPU))
