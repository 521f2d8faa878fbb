"""rgcn and han on a graph with types, against PyG and dense formulas."""

from dataclasses import replace
from functools import cache, reduce

import numpy as np
import pytest
import torch
from torch.nn.functional import elu
from torch_geometric.data import HeteroData
from torch_geometric.nn import RGCNConv
from torch_geometric.transforms import ToUndirected

import graphrobust
from graphrobust.analysis.mlp_floor import mlp_score
from graphrobust.graphs.views import view
from graphrobust.metrics.metric import Metric
from graphrobust.models import MODELS
from graphrobust.models.base import node_features
from graphrobust.models.han import metapaths
from graphrobust.support.errors import NotApplicableError
from graphrobust.training import typed_probes
from graphrobust.training.fitter import sizes_of
from tests.helpers import CPU, dense
from tests.models.support import logits
from tests.typed_graphs import shop

SHOP = graphrobust.generate(shop())


@cache
def library():
    """DBLP's schema, with citations, and with a relation that no author can reach."""
    data, random = HeteroData(), torch.Generator().manual_seed(0)
    for name, count in {"author": 12, "paper": 15, "venue": 4, "city": 3, "state": 2}.items():
        data[name].x = torch.randn(count, 3, generator=random)
    data["author"].y = torch.arange(12) % 2
    relations = ["author writes paper", "paper in venue", "paper cites paper", "city of state"]
    for source, name, target in map(str.split, relations):
        ends = [torch.randint(data[t].num_nodes, (14,), generator=random) for t in (source, target)]
        data[source, name, target].edge_index = torch.stack(ends).unique(dim=1)
    return graphrobust.generate(ToUndirected()(data), split="40/20/40")


def built(name, graph, **params):
    torch.manual_seed(0)
    entry = MODELS[name]
    model = entry.construct(entry.model_arguments(entry.resolve(params)), sizes_of(graph))
    for each in model.parameters():
        each.data.normal_(0, 0.4)
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize(("graph", "layers"), [(lambda: SHOP, 2), (library, 1), (library, 3)])
def test_rgcn_is_pygs(graph, layers):
    graph = graph()
    model, arcs = built("rgcn", graph, hidden=6, layers=layers), graph.arcs
    hidden = torch.tensor(dense(graph.x)) @ model.first.weight
    for number, bias in model.biases.items():
        hidden[arcs.nodes_of(int(number))] += bias
    for depth, layer in enumerate(model.layers):
        conv = RGCNConv(*layer.own.weight.shape, len(graph.schema.edge_types))
        conv.root.data, conv.bias.data = layer.own.weight, layer.own.bias
        for number, linear in layer.linears.items():  # the others' random weights must not matter
            conv.weight.data[int(number)] = linear.weight
        hidden = hidden.relu() if depth else hidden
        hidden = conv(hidden, torch.tensor(arcs.index), torch.tensor(arcs.edge_types))
    labelled = arcs.nodes_of(graph.schema.labelled)
    torch.testing.assert_close(logits(model, graph)[labelled], hidden[labelled], atol=1e-4, rtol=0)


def test_each_relation_has_its_shortest_metapath():
    schema = library().schema
    named = [" ".join(schema.relation_name(k) for k, _ in path) for path in metapaths(schema)]
    assert named == ["writes writes", "writes in in writes", "writes cites writes"]
    assert built("han", library()).ignores == ("edge-values", "of")
    assert built("rgcn", library(), layers=1).ignores == ("edge-values", "in", "cites", "of")


def test_han_is_its_dense_formula():
    graph, model = library(), built("han", library(), hidden=6, heads=2)
    data, matrices = graph.to_pyg(), {}
    for (source, name, target), index in data.edge_index_dict.items():
        matrices[name] = torch.zeros(data[source].num_nodes, data[target].num_nodes)
        matrices[name][tuple(index)] = 1
    z = (torch.tensor(dense(graph.x))[:12] @ model.first.weight + model.first.bias).view(12, 2, 3)
    embeddings = []
    for middle, attention in zip(([], ["in", "rev_in"], ["cites"]), model.attention, strict=True):
        steps = [matrices[name] for name in (*middle, "rev_writes")]
        means = [step / step.sum(1, keepdim=True).clamp_min(1) for step in steps]
        walks = reduce(torch.matmul, means, matrices["writes"]) + torch.eye(12)
        own, other = (z * attention).sum(-1)
        s = own[:, None] + other[None]
        weights = walks[..., None] * (s.exp() + (0.2 * s).exp())
        shares = weights / weights.sum(1, keepdim=True)
        embeddings.append(elu(torch.einsum("ijh,jhd->ihd", shares, z)).flatten(1))
    stacked = torch.stack(embeddings)
    merits = (stacked @ model.semantic.weight + model.semantic.bias).tanh() @ model.query.weight
    mixed = (merits.mean(1).softmax(0)[..., None] * stacked).sum(0)
    expected = mixed @ model.last.weight + model.last.bias
    torch.testing.assert_close(logits(model, graph)[:12], expected)


def test_han_needs_features_to_pass_along():
    data = shop()
    del data["account"].x
    with pytest.raises(NotApplicableError, match="'account' has no features"):
        graphrobust.train(data, "han")


@pytest.mark.parametrize("name", ["rgcn", "han"])
class TestBoth:
    def test_learns_and_ships_as_it_is_tested(self, name):
        trained = graphrobust.train(SHOP, name, params={"epochs": 20})
        assert graphrobust.evaluate(trained, SHOP).accuracy > 0.8
        trained.save("model.safetensors")
        data = graphrobust.attack(SHOP, "random", ratio=0.3, threat="evasion").to_pyg()
        module = graphrobust.load("model.safetensors").module
        shipped = module(data.x_dict, data.edge_index_dict)["account"].detach()
        np.testing.assert_allclose(shipped, trained.scores(data), atol=1e-6)

    def test_follows_each_relation_and_not_the_numbering(self, name):
        seen, model = view(SHOP, "test"), built(name, SHOP, hidden=8)
        clean = logits(model, SHOP)
        for relation in SHOP.schema.relations:
            changed = model.prepare_view(typed_probes.with_more_edges(seen, [relation]), CPU)
            assert (model(changed) - clean).abs().max() > 1e-3
        order = typed_probes.shuffled_within(seen, [0, 1], np.random.default_rng(0))
        moved = model(model.prepare_view(seen.renumbered(order), CPU))
        torch.testing.assert_close(moved, clean[order], atol=1e-4, rtol=0)

    def test_gradients_by_the_arcs_pass_gradcheck(self, name):
        graph = library()
        model, x = built(name, graph, hidden=8).double(), node_features(graph.x, CPU, torch.double)
        factors = (0.3 + torch.rand(len(graph.arcs.edge_types)).double()).requires_grad_()
        assert torch.autograd.gradcheck(
            lambda given: model.scaled_output(x, graph.arcs, given), factors, fast_mode=True
        )

    def test_an_arc_with_the_factor_zero_is_absent(self, name):
        graph = library()
        model, removed = built(name, graph, hidden=8), graph.arcs.edges[::3]
        factors = torch.tensor(~graph.arcs.touched_by(removed, True)).float()
        found = model.scaled_output(node_features(graph.x, CPU), graph.arcs, factors)
        expected = model(model.prepare_view(view(graph, "test").flipped(removed), CPU))
        torch.testing.assert_close(found, expected)


def test_the_floor_is_the_mlp_of_the_labelled_type_alone():
    """A column far from 0 is scaled by the accounts' values, and not by the other types' zeros."""
    data = shop()
    data["device"].x = torch.randn(2000, 3)
    data["account"].x = 1000 + data["account"].y[:, None] + 0.1 * data["account"].x
    assert mlp_score(graphrobust.generate(data), Metric(), {}, 0, "cpu", None) == 1


def test_a_model_that_votes_has_its_members_gradients():
    voting = graphrobust.train(SHOP, "rgcn", harden="vote", params={"parts": 3, "epochs": 20})
    params = {"steps": 5, "block_size": 500}
    attacked = graphrobust.attack(SHOP, "prbcd", ratio=0.15, victim=voting, params=params)
    assert attacked.perturbation.attack.aim == "adaptive"
    assert graphrobust.evaluate(voting, attacked).accuracy_drop > 0.1


def test_other_models_see_the_graph_flattened_and_say_so():
    gcn = graphrobust.train(SHOP, "gcn", params={"epochs": 5})
    plain = graphrobust.train(replace(SHOP, arcs=None), "gcn", params={"epochs": 5})
    np.testing.assert_array_equal(gcn.scores(SHOP), plain.scores(SHOP))
    assert graphrobust.measure(gcn, SHOP)["flattened"]
    data = shop()
    shipped = gcn.module(data.x_dict, data.edge_index_dict)["account"].detach()
    np.testing.assert_allclose(shipped, gcn.scores(data), atol=1e-6)


@pytest.mark.parametrize("name", ["rgcn", "han", "gcn"])
def test_the_module_of_a_data_with_types_takes_its_tensors(name):
    data = library().to_pyg().to_homogeneous(["x", "y", "train_mask", "val_mask", "test_mask"])
    del data.graphrobust
    trained = graphrobust.train(data, name, params={"epochs": 2})
    shipped = trained.module(data.x, data.edge_index, data.edge_type, data.node_type).detach()
    np.testing.assert_allclose(shipped, trained.scores(data), atol=1e-6)
