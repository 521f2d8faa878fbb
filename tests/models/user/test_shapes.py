"""Each shape of a user's model goes through every stage as it is written."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import GCN, GCNConv, Sequential
from torch_geometric.utils import to_dense_adj

import graphrobust
from graphrobust import InputError, NotApplicableError
from graphrobust.graphs.views import view
from graphrobust.training.model_under_test import ModelUnderTest
from tests.helpers import CPU, cli, normalized
from tests.models import shapes
from tests.models.support import easy_graph

FILE = shapes.__file__
QUICK = {"epochs": 15, "lr": 0.05}
STOCK = {"hidden_channels": 8, "num_layers": 2, "act": "tanh"}
# By name: the model, its parameters and its graph input.
SHAPES = {
    "lazy": (f"{FILE}:Lazy", {}, None),
    "data": (f"{FILE}:OnData", {}, None),
    "dense": (f"{FILE}:OnMatrix", {}, "dense"),
    "sparse": (f"{FILE}:OnMatrix", {}, "sparse"),
    "normalized": (f"{FILE}:OnMatrix", {}, "sparse-normalized"),
    "named-adj": (f"{FILE}:NamedAdj", {}, None),
    "logit": (f"{FILE}:OneLogit", {}, None),
    "probability": (f"{FILE}:OneProbability", {}, None),
    "no-arguments": (f"{FILE}:NoArguments", {}, None),
    "odd-names": (f"{FILE}:OddNames", {"a": "graph.num_features", "b": "graph.num_classes"}, None),
    "per-node": (f"{FILE}:PerNode", {}, None),
    "penalty": (f"{FILE}:Penalised", {"strength": 0.001}, None),
    "embeddings": (f"{FILE}:WithEmbeddings", {}, None),
    "cached": (f"{FILE}:factory", {"cached": True}, None),
    "own-cache": (f"{FILE}:KeepsItsGraph", {}, None),
    **{
        name.lower(): (f"torch_geometric.nn.models:{name}", STOCK, None)
        for name in ("GCN", "GraphSAGE", "GAT", "GIN")
    },
}


def called_directly(name, module, data):
    """The classes that the module predicts when its author calls it."""
    adjacency = to_dense_adj(data.edge_index, max_num_nodes=data.num_nodes)[0]
    arguments = {
        "data": [data],
        "dense": [data.x, adjacency],
        "sparse": [data.x, adjacency.to_sparse()],
        "normalized": [data.x, normalized(adjacency + torch.eye(data.num_nodes))],
    }
    output = module(*arguments.get(name, [data.x, data.edge_index]))
    scores = output[0] if isinstance(output, tuple) else output
    if scores.dim() == 1:
        return (scores > (0.5 if name == "probability" else 0)).long()
    return scores.argmax(1)


@pytest.mark.parametrize("name", SHAPES)
def test_trains_is_attacked_and_takes_its_weights_back(name):
    graph = easy_graph()
    model, params, graph_input = SHAPES[name]
    trained = graphrobust.train(graph, model, params=params | QUICK, graph_input=graph_input)
    assert (trained.info.path, trained.info.warnings) == ("fast", [])
    trained.save("model.safetensors")
    loaded = graphrobust.load("model.safetensors", model=model)

    attacked = graphrobust.attack(graph, "search", ratio=0.1, victim=loaded, params={"passes": 30})
    result = graphrobust.evaluate(loaded, attacked)
    assert result.clean_accuracy > 0.75
    assert result.accuracy < result.clean_accuracy

    imported = graphrobust.train(
        graph, model, params=params, weights=trained.weights, graph_input=graph_input
    )
    expected = called_directly(name, trained.module, attacked.to_pyg())
    np.testing.assert_array_equal(imported.predict(attacked), expected)


@pytest.mark.slow
def test_every_shape_runs_in_a_spec_of_two_jobs(without_figures):
    easy_graph().save("graph.npz")
    models = [
        {"name": name, "model": model, "params": params, "graph_input": graph_input}
        for name, (model, params, graph_input) in SHAPES.items()
    ]
    models.append({"name": "procedure", "model": f"{FILE}:Plain", "procedure": f"{FILE}:fit"})
    spec = {
        "datasets": ["graph.npz"],
        "seeds": [15],
        "attacks": [{"method": "dice", "ratio": 0.8}],
        "models": models,
        "params": QUICK,
    }
    Path("spec.yaml").write_text(yaml.safe_dump(spec))
    run = cli("run spec.yaml --jobs 2 --out results --json")
    assert run.code == 0, run.err
    attacked = [record for record in run.records if record["method"] == "dice"]
    assert len(attacked) == len(models)
    assert all(record["accuracy"] < record["clean_accuracy"] for record in attacked)


@pytest.mark.parametrize("name", ["cached", "own-cache"])
def test_a_model_that_caches_its_graph_follows_the_edges_all_the_same(name):
    graph = easy_graph()
    trained = graphrobust.train(graph, SHAPES[name][0], params=SHAPES[name][1] | QUICK)
    attacked = graphrobust.attack(graph, "dice", ratio=0.8)
    model = ModelUnderTest(trained, CPU).instance()
    model(model.prepare_view(view(graph, "test"), CPU))
    second = model(model.prepare_view(view(attacked, "test"), CPU))
    np.testing.assert_allclose(second.detach(), trained.scores(attacked), atol=1e-5)


def test_a_model_that_ignores_the_edges_is_marked():
    class Deaf(torch.nn.Linear):
        def forward(self, x, edge_index):
            return super().forward(x)

    info = graphrobust.train(easy_graph(), Deaf, params=QUICK).info
    assert info.ignores_edges
    assert "look immune" in info.warnings[0]


def test_a_logit_in_training_may_be_a_probability_in_testing():
    class Shipped(shapes.OneLogit):
        def forward(self, x, edge_index):
            logit = super().forward(x, edge_index)
            return logit if self.training else logit.sigmoid()

    trained = graphrobust.train(easy_graph(), Shipped, params=QUICK)
    assert graphrobust.evaluate(trained, easy_graph()).accuracy > 0.75


def test_a_model_that_leaves_its_datas_weights_unread_still_has_edge_gradients():
    class Unweighted(shapes.Plain):
        def forward(self, data):
            return super().forward(data.x, data.edge_index)

    graph = easy_graph()
    trained = graphrobust.train(graph, Unweighted, params=QUICK)
    task = graphrobust.AttackTask(graph, 1, "evasion", np.arange(120), seed=1, victim=trained)
    assert abs(task.edge_gradients([], [[0, 1], [2, 3]])).max() > 0


def test_a_penalty_joins_the_loss():
    sizes = [
        graphrobust.train(easy_graph(), shapes.Penalised, params={"strength": strength} | QUICK)
        .weights["first.lin.weight"]
        .norm()
        for strength in (0, 10)
    ]
    assert sizes[1] < sizes[0] / 2


@pytest.mark.parametrize(
    ("second", "words"),
    [(lambda z: z.sum().item(), "no gradient"), (lambda z: z.sum(1), "not a scalar")],
)
def test_a_penalty_that_cannot_act_is_warned_of(second, words):
    class Mistaken(shapes.Plain):
        def forward(self, x, edge_index):
            scores = super().forward(x, edge_index)
            return scores, second(scores)

    (warning,) = graphrobust.train(easy_graph(), Mistaken, params={"epochs": 2}).info.warnings
    assert words in warning


def test_a_model_that_needs_a_matrix_is_told_the_option():
    with pytest.raises(InputError, match='graph_input="sparse"` or dense'):
        graphrobust.train(easy_graph(), shapes.OnMatrix)
    with pytest.raises(InputError, match="Leave out `graph_input`"):
        graphrobust.train(easy_graph(), shapes.Plain, graph_input="dense")


class Checkpointed(shapes.Plain):
    def forward(self, x, edge_index):
        return checkpoint(super().forward, x, edge_index, use_reentrant=False)


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda: Checkpointed, "dense"),
        (lambda: lambda: torch.jit.script(GCN(40, 8, 2, 2)), "dense"),
        (lambda: torch.nn.DataParallel(shapes.Plain(40, 2)), "fast"),
        (lambda: GCN(-1, 8, 2, 2), "fast"),
    ],
)
def test_torchs_wrappers_and_lazy_instances_train(make, path):
    info = graphrobust.train(easy_graph(), make(), params=QUICK).info
    assert (info.path, info.val_accuracy > 0.75) == (path, True)


def test_a_model_with_a_row_for_each_node_refuses_an_inductive_split():
    graph = graphrobust.generate(nodes=40, features=4, inductive=True)
    with pytest.raises(NotApplicableError, match="built for 40 nodes"):
        graphrobust.train(graph, shapes.PerNode)


def test_a_built_module_starts_afresh_for_each_seed():
    def start(module, seed):
        barely = {"epochs": 1, "lr": 1e-12}
        return graphrobust.train(easy_graph(), module, seed=seed, params=barely)

    module = Sequential("x, edge_index", [(GCNConv(40, 2), "x, edge_index -> x")])
    original = module[0].lin.weight.clone()
    first, again, other = (start(module, seed).module[0].lin.weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert (first - other).abs().max() > 0.1
    assert torch.equal(module[0].lin.weight, original)

    module = shapes.PerNode(120, 40, 2)
    module.first.requires_grad_(False)
    trained = start(module, 1)
    assert "the same offsets for every seed" in trained.info.warnings[0]
    assert torch.equal(trained.weights["first.lin.weight"], module.first.lin.weight)


def test_a_model_that_ignores_the_edges_is_caught_though_its_rounding_varies(small):
    class Jittery(torch.nn.Linear):
        def __init__(self, in_channels, out_channels):
            super().__init__(in_channels, out_channels)

        def forward(self, x, edge_index):
            scores = super().forward(x)
            return scores * (1 + 3e-7 * torch.rand_like(scores))  # as a GPU's sums do

    assert graphrobust.train(small, Jittery, params={"epochs": 2}).info.ignores_edges
