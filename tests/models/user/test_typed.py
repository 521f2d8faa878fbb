"""A heterogeneous model runs as it is written, and scores as it does when its author calls it."""

import pickle
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import graphrobust
from graphrobust.graphs.views import view
from graphrobust.models.base import node_features
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.training.examination import examine
from graphrobust.training.model_under_test import ModelUnderTest
from graphrobust.verdicts.records import Record
from graphrobust.verdicts.soundness import is_immune
from tests.helpers import CPU, cli
from tests.models import typed_shapes as shapes
from tests.models.typed_shapes import featured
from tests.typed_graphs import shop

pytestmark = pytest.mark.filterwarnings("ignore:.*node types:UserWarning")
QUICK = {"epochs": 4, "lr": 0.05}
FILE = shapes.__file__


def by_ids():
    data = shop()
    data["shop"].node_id, data["device"].x = torch.arange(6), torch.arange(20)
    return data


def wide():
    """With features that are sparse, and wide enough for the fast path."""
    data = featured()
    data["device"].x = (torch.rand(20, 400, generator=torch.manual_seed(0)) < 0.03).float()
    return data


def with_an_empty_relation():
    data = featured()
    data["shop", "sells", "device"].edge_index = torch.empty(2, 0, dtype=torch.long)
    return data


SOURCES = {
    "featured": featured,
    "shop": shop,
    "ids": by_ids,
    "wide": wide,
    "empty": with_an_empty_relation,
    "values": lambda: featured(values=True),
    "data": lambda: featured().to_homogeneous(),
}


def dicts(module, data):
    return module(data.x_dict, data.edge_index_dict)


def whole(module, data):
    return module(data)


def with_values(module, data):
    return module(data.x_dict, data.edge_index_dict, data.edge_weight_dict, data.edge_attr_dict)


KINDS = {
    "converted": ("wide", dicts),
    "Wrapped": ("featured", dicts),
    "Convs": ("empty", dicts),
    "Han": ("featured", dicts),
    "Hgt": ("wide", dicts),
    "OnData": ("featured", whole),
    "Embedded": ("shop", dicts),
    "ByIds": ("ids", whole),
    "Valued": ("values", with_values),
    "Weighted": ("featured", dicts),
    "Relational": ("data", lambda module, d: module(d.x, d.edge_index, d.edge_type)),
    "Featureless": ("data", lambda module, d: module(d.edge_index, d.edge_type)),
    "Heat": ("data", lambda module, d: module(d.x, d.edge_index, d.node_type, d.edge_type)),
}


@cache
def graph_of(source):
    return graphrobust.generate(SOURCES[source]())


@cache
def trained(kind):
    return graphrobust.train(graph_of(KINDS[kind][0]), getattr(shapes, kind), params=QUICK)


def directly(kind, graph):
    """The labelled type's scores, and its store in the exported graph."""
    data = graph.to_pyg()
    with torch.no_grad():
        scores = KINDS[kind][1](trained(kind).module, data)
    scores = scores[0] if isinstance(scores, tuple) else scores
    scores = scores["account"] if isinstance(scores, dict) else scores
    return scores, data if KINDS[kind][0] == "data" else data["account"]


def codes(model, graph, changes=("edges",), **options):
    return [each.code for each in examine(model, graph, changes, CPU, **options)]


@pytest.mark.parametrize("kind", KINDS)
def test_clean_and_attacked_scores_are_those_of_a_direct_call(kind):
    clean = graph_of(KINDS[kind][0])
    attacked = graphrobust.attack(clean, "random", ratio=0.4, threat="evasion")
    result = graphrobust.evaluate(trained(kind), attacked)
    assert not trained(kind).info.flattened
    found = []
    for graph, accuracy in ((clean, result.clean_accuracy), (attacked, result.accuracy)):
        scores, store = directly(kind, graph)
        found.append(trained(kind).scores(graph)[graph.split.test])
        np.testing.assert_allclose(found[-1], scores[store.test_mask], atol=1e-5)
        assert accuracy == (scores.argmax(1) == store.y)[store.test_mask].double().mean()
    assert abs(found[0] - found[1]).max() > 1e-3


@pytest.mark.parametrize("kind", KINDS)
def test_no_honest_model_is_refused(kind):
    assert trained(kind).info.warnings == []


@pytest.mark.parametrize("kind", ["converted", "Han", "Hgt", "Valued", "Weighted", "Relational"])
def test_each_arc_that_reaches_the_labelled_type_has_a_gradient(kind):
    seen = view(graph_of(KINDS[kind][0]), "test")
    model = ModelUnderTest(trained(kind), CPU).for_attack(seen)
    factors = torch.ones(len(seen.arcs.edge_types), requires_grad=True)
    scores = model.scaled_output(node_features(seen.x, CPU), seen.arcs, factors)
    torch.testing.assert_close(scores, model(model.prepare_view(seen, CPU)))
    (gradient,) = torch.autograd.grad(scores.square().sum(), factors)
    moves = (gradient != 0).numpy()
    for number, kind in enumerate(seen.arcs.schema.edge_types):
        if kind.target == seen.arcs.schema.labelled:
            assert moves[seen.arcs.edge_types == number].mean() > 0.7


def test_wide_features_stay_sparse():
    assert trained("converted").info.path == trained("Hgt").info.path == "fast"


def test_the_users_own_data_is_scored_in_any_order_and_without_labels():
    own, turned = featured(), type(featured())()
    for key in reversed([*own.node_types, *own.edge_types]):
        turned[key].update({k: v for k, v in own[key].items() if k in ("x", "edge_index")})
    expected = dicts(trained("Han").module, own).detach()
    np.testing.assert_allclose(trained("Han").scores(turned), expected, atol=1e-5)
    assert (trained("Han").predict(own) == expected.argmax(1).numpy()).all()
    flat = SOURCES["data"]()
    del flat.y, flat.train_mask, flat.val_mask, flat.test_mask
    expected = trained("Relational").module(flat.x, flat.edge_index, flat.edge_type).detach()
    np.testing.assert_allclose(trained("Relational").scores(flat), expected, atol=1e-5)


def test_a_built_lazy_module_is_trained_or_takes_its_weights():
    data, graph = featured(), graph_of("featured")
    module = shapes.converted(data.metadata(), 2)
    assert graphrobust.train(data, module, params=QUICK).info.warnings == []
    expected = dicts(module.eval(), data)["account"].detach()
    torch.save(module.state_dict(), "own.pt")
    for model in (module, shapes.converted, pickle.loads(pickle.dumps(module))):
        imported = graphrobust.train(graph, model, weights="own.pt")
        np.testing.assert_allclose(imported.scores(data), expected, atol=1e-5)


def test_a_checkpoint_opens_and_refuses_another_schema():
    trained("Han").save("han.safetensors")
    opened = graphrobust.load("han.safetensors", model=shapes.Han)
    np.testing.assert_array_equal(opened.scores(featured()), trained("Han").scores(featured()))
    renamed, swapped = featured(), featured()
    renamed["account", "refunds", "account"].edge_index = renamed["pays"].edge_index
    del renamed["pays"]
    swapped["device"].x, swapped["shop"].x = torch.rand(20, 4), torch.rand(6, 3)
    for other, word in ((renamed, "account:refunds:account"), (swapped, "device 4")):
        with pytest.raises(InputError, match=f"other types.*{word}"):
            opened.scores(other)
        with pytest.raises(InputError, match=f"other types.*{word}"):
            graphrobust.train(other, shapes.Han, weights="han.safetensors")
    lighter = featured(values=True)
    del lighter["rev_uses"].edge_weight
    with pytest.raises(InputError, match="in edge weights, it had device:rev_uses:account"):
        trained("Valued").scores(lighter)
    with pytest.raises(InputError, match="this graph has none"):
        opened.scores(replace(graph_of("featured"), arcs=None))


@pytest.mark.parametrize("model", [shapes.converted, "rgcn"])
def test_a_procedure_gets_the_hetero_data(model):
    graph = graph_of("featured")
    fitted = graphrobust.train(graph, model, procedure=shapes.fit, params={"steps": 25})
    learnt = fitted.predict(graph) == graph.y
    assert learnt[graph.split.train].mean() > 0.9


def test_a_pipeline_and_a_spec_take_a_factory(without_figures):
    graph_of("featured").save("shop.npz")
    models = f"{FILE}:converted,gcn"
    run = cli(
        f"attack shop.npz --method random --ratio 0.2 --threat evasion | train - --model {models}"
        " --set epochs=4 --set lr=0.05 | evaluate -"
    )
    assert [(r["flattened"], r["warnings"]) for r in run.records] == [(False, []), (True, [])]
    spec = {
        "datasets": ["shop.npz"],
        "models": [{"model": name, "params": QUICK} for name in models.split(",")],
        "attacks": [{"method": "random", "ratio": 0.2, "threat": "evasion"}],
        "seeds": [run.records[0]["train_seed"]],
    }
    cells = graphrobust.run(spec, out="results", jobs=1).records
    attacked = [each["accuracy"] for each in cells if each.get("method")]
    assert attacked == [each["accuracy"] for each in run.records]
    assert "flattened" in Path("results/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("model", [shapes.Han, shapes.Relational, "built", "edge_type"])
def test_a_graph_without_types_is_refused_by_name(model, small):
    built = {"built": shapes.converted(shop().metadata(), 2), "edge_type": shapes.Heat(2, 1, 1)}
    with pytest.raises(InputError, match=r"(has no|without) types.*HeteroData"):
        graphrobust.train(small, built.get(model, model))


def test_an_embedding_is_never_given_to_other_nodes():
    fewer = shop().subgraph({"shop": torch.arange(5)})
    rgcn = graphrobust.train(graph_of("shop"), "rgcn", params=QUICK)
    for model in (trained("Embedded"), rgcn):
        with pytest.raises(NotApplicableError, match="each of 6 'shop' nodes, and is shown 5"):
            model.scores(fewer)
    lonely = shop()
    lonely["shop"].num_nodes = 7
    inductive = graphrobust.generate(lonely, inductive=True)
    assert graphrobust.train(inductive, shapes.Embedded, params=QUICK).info.warnings == []


def test_voting_ships_as_it_was_tested_and_smoothing_is_refused():
    graph = graph_of("values")
    voting = graphrobust.train(graph, shapes.Valued, harden="vote", params={"parts": 3, **QUICK})
    data = graph.to_pyg()
    values = {"edge_weight_dict": data.edge_weight_dict, "edge_attr_dict": data.edge_attr_dict}
    shipped = voting.module(data.x_dict, data.edge_index_dict, **values)["account"]
    np.testing.assert_array_equal(shipped, voting.scores(data))
    with pytest.raises(NotApplicableError, match="reads the graph's relations"):
        graphrobust.train(graph, "rgcn", harden="smooth")


class Keeps(shapes.Convs):
    """It keeps one relation's first edges, or the devices' features, outside the instance."""

    def __init__(self, metadata, out_channels, what):
        super().__init__(metadata, out_channels)
        self.what = what

    def forward(self, x_dict, edge_index_dict):
        key = ("device", "rev_uses", "account")
        given = x_dict if self.what == "device" else edge_index_dict
        key = "device" if self.what == "device" else key
        given[key] = KEPT.setdefault(key, given[key])
        return super().forward(x_dict, edge_index_dict)


KEPT = {}


class TestExamination:
    def briefly(self, model=shapes.Convs, source="featured", **params):
        return graphrobust.train(graph_of(source), model, params=QUICK | params)

    @pytest.mark.parametrize("what", ["edges", "device"])
    def test_a_cache_of_one_relation_or_type_is_found(self, what):
        assert codes(self.briefly(Keeps, what=what), graph_of("featured")) == ["keeps-graph"]

    def test_a_bare_table_for_a_type_is_renumbered_with_it(self):
        model = self.briefly(shapes.Embedded, "shop", table="parameter")
        assert codes(model, graph_of("shop"), ["edges", "features"]) == []

    def test_an_ignored_relation_is_no_evidence_and_each_remedy_works(self):
        graph = graph_of("featured")
        model = self.briefly(without="pays")
        (finding,) = examine(model, graph, ["edges"], CPU)
        assert finding.code == "ignores-relation"
        assert "ignores = 'pays'" in finding.message
        assert "--relations 'knows,uses,owns,buys'" in finding.message
        attacked = graphrobust.attack(graph, "random", ratio=0.1, threat="evasion")
        assert not graphrobust.measure(model, attacked, max_drop=1)["passed"]
        others = graphrobust.attack(
            graph, "random", ratio=0.1, threat="evasion", relations="knows,uses,owns,buys"
        )
        assert graphrobust.measure(model, others, max_drop=1)["passed"]
        record = graphrobust.measure(
            self.briefly(without="pays", ignores="Pays"), attacked, max_drop=1
        )
        assert (record["passed"], record["ignores"]) == (True, ["pays"])

    def test_edge_values_are_examined_apart_from_the_edges(self):
        class Unweighted(shapes.Weighted):
            def forward(self, x_dict, edge_index_dict, edge_weight_dict):
                return super().forward(x_dict, edge_index_dict)

        graph, changes = graph_of("values"), ["edges", "edge-values"]
        assert codes(trained("Valued"), graph, changes) == []
        assert codes(self.briefly(Unweighted, "values"), graph, changes) == ["ignores-edge-values"]

    def test_a_false_or_unknown_statement_is_refused(self):
        assert codes(self.briefly(ignores="pays"), graph_of("featured")) == ["unsound-model"]
        with pytest.raises(InputError, match=r"ignores takes.*pays"):
            self.briefly(ignores="pais")

    def test_a_relation_beyond_the_depth_may_be_read_or_declared(self):
        """`owns` leads only to devices, so it takes a second layer to move an account."""
        graph = graph_of("featured")
        assert codes(self.briefly(shapes.converted, layers=1), graph) == []
        assert codes(self.briefly(layers=1, without="owns"), graph) == ["ignores-relation"]
        module = shapes.converted(graph.schema.metadata, 2, layers=1)
        module.ignores = [("account", "owns", "device")]
        record = graphrobust.measure(
            self.briefly(module),
            graphrobust.attack(graph, "random", ratio=0.1, threat="evasion"),
            max_drop=1,
        )
        assert (record["passed"], record["ignores"]) == (True, ["owns"])

    def test_only_relations_with_an_end_that_the_attacker_owns_must_count(self):
        graph, model = graph_of("featured"), self.briefly(without="pays")
        devices = np.flatnonzero(graph.node_types == 0)
        attacked = graphrobust.attack(
            graph, "random", ratio=0.1, threat="evasion", controlled=devices
        )
        assert graphrobust.measure(model, attacked, max_drop=1)["passed"]
        poisoned = graphrobust.attack(graph, "random", ratio=0.1, relations="uses")
        model = graphrobust.train(poisoned, shapes.Convs, params=QUICK | {"without": "pays"})
        assert graphrobust.measure(model, poisoned, max_drop=1)["passed"]

    def test_a_model_that_may_ignore_all_that_can_change_is_immune(self):
        model, graph = self.briefly(without="pays", ignores="pays"), graph_of("featured")
        for relations in ("pays", "pays,uses"):
            options = {"ratio": 0.1, "relations": relations, "threat": "evasion"}
            record = graphrobust.measure(model, graphrobust.attack(graph, "random", **options))
            assert is_immune(Record.from_dict(record)) == (relations == "pays")

    def test_a_relation_that_training_found_useless_is_no_slip(self):
        model = trained("Wrapped")
        weights = {name: each * ("pays" not in name) for name, each in model.weights.items()}
        assert codes(replace(model, weights=weights), graph_of("featured")) == []
