from dataclasses import replace
from functools import cache

import numpy as np
import torch

import graphrobust
from graphrobust.graphs.features import as_features
from graphrobust.graphs.split import PHASES
from graphrobust.graphs.views import view
from graphrobust.models import MODELS
from tests.helpers import CPU


def build(name, graph, **params):
    torch.manual_seed(0)
    entry = MODELS[name]
    return entry.build(entry.resolve(params), graph.num_features, graph.num_classes).eval()


def logits(model, graph):
    return model(model.prepare_view(view(graph, "test"), CPU))


@cache
def easy_graph():
    """Small, quick to learn, and with features that are sparse enough for the fast path."""
    graph = graphrobust.generate(
        nodes=120, features=40, degree=6, phi=0.7, feature_strength=9, split="30/20/50", seed=1
    )
    x = as_features(graph.x > np.quantile(graph.x, 0.85))
    own_split = {phase: graph.split[phase] for phase in PHASES}
    return graphrobust.generate(replace(graph, x=x), split=own_split)
