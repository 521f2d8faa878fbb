"""Models exported with torch.export, TorchScript and ONNX are scored as they ship."""

import shutil
import sys
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import onnxruntime
import pytest
import torch
from onnx import load_model, save_model
from torch.export import Dim

import graphrobust
from graphrobust import InputError
from graphrobust.models import model_entry
from graphrobust.runner.portable_code import Code
from tests.helpers import cli
from tests.models.user.test_predictors import (
    DATA,
    GRAPH,
    SEARCH,
    WEIGHTS,
    assert_scored_as_if_called,
    taken_in,
)
from tests.typed_graphs import shop

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

EXAMPLE = DATA.x, DATA.edge_index, torch.ones(DATA.num_edges)
INSIDE = [each.clone() for each in EXAMPLE[1:]]
NAMES = ["x", "edge_index", "edge_weight"]
DYNAMIC = dict(zip(NAMES, [{0: Dim.DYNAMIC}, {1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}], strict=True))
AXES = {"x": {0: "nodes"}, "edge_index": {1: "edges"}, "edge_weight": {0: "edges"}}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(WEIGHTS.clone())

    def forward(self, x, edge_index, edge_weight):
        messages = x[edge_index[0]] * edge_weight[:, None] / 3
        return x.scatter_add(0, edge_index[1][:, None].expand_as(messages), messages) @ self.weights


class Baked(Net):
    def forward(self, x, edge_index, edge_weight):
        return super().forward(x, *INSIDE)


class HalfBaked(Net):
    def forward(self, x, edge_index, edge_weight):
        return super().forward(x, *INSIDE) + super().forward(x, edge_index, edge_weight)


def program(net=Net, shapes=DYNAMIC):
    return torch.export.export(net().eval(), EXAMPLE, dynamic_shapes=shapes)


def pt2(*options):
    torch.export.save(program(*options), "model.pt2")
    return "model.pt2"


def traced(net=Net):
    torch.jit.trace(net().eval(), EXAMPLE).save("model.pt")
    return Path("model.pt")


def onnx(net=Net, axes=AXES):
    options = {"input_names": NAMES, "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(net().eval(), EXAMPLE, "model.onnx", **options)
    return "model.onnx"


def by_keyword():
    named = dict(reversed(list(zip(NAMES, (EXAMPLE[0].double(), *EXAMPLE[1:]), strict=True))))
    return torch.export.export(Net().double(), (), named, dynamic_shapes=DYNAMIC)


def run_onnx(*tensors):
    feed = {name: each.numpy() for name, each in zip(NAMES, tensors, strict=True)}
    return torch.tensor(onnxruntime.InferenceSession("model.onnx").run(None, feed)[0])


# How each is made, and how its own library runs it.
KINDS = {
    "pt2": (pt2, lambda: torch.export.load("model.pt2").module()),
    "program": (by_keyword, Net),
    "program's module": (lambda: program().module(), Net),
    "traced file": (traced, lambda: torch.jit.load("model.pt")),
    "scripted": (lambda: torch.jit.script(Net()), Net),
    "frozen": (lambda: torch.jit.freeze(torch.jit.script(Net().eval())), Net),
    "onnx": (onnx, lambda: run_onnx),
}


@pytest.mark.parametrize("kind", KINDS)
def test_clean_and_attacked_scores_are_the_models_own(kind):
    make, open_directly = KINDS[kind]
    trained, own = taken_in(make()), open_directly()

    def directly(data):
        return own(data.x, data.edge_index, torch.ones(data.num_edges)).detach().softmax(1).numpy()

    attacked = graphrobust.attack(GRAPH, victim=trained, **SEARCH)
    assert_scored_as_if_called(trained, attacked, directly)
    by_gradient = graphrobust.attack(GRAPH, "prbcd", ratio=0.1, victim=trained, params={"steps": 2})
    assert by_gradient.perturbation.attack.aim == ("transfer" if kind == "onnx" else "adaptive")


@pytest.mark.parametrize(
    "make",
    [
        partial(pt2, Net, None),
        partial(pt2, Net, DYNAMIC | {"x": None}),
        partial(traced, Baked),
        partial(traced, HalfBaked),
        partial(onnx, Net, None),
        partial(onnx, Net, AXES | {"x": {}}),
        partial(onnx, Baked),
    ],
)
def test_fixed_sizes_and_a_graph_inside_are_refused(make):
    GRAPH.save("graph.npz")
    assert cli(f"train graph.npz --model {make()} --trained-on-split").refused("dynamic_shapes")


class ByType(torch.nn.Module):
    def forward(self, x: dict[str, torch.Tensor], edges: dict[str, torch.Tensor]):
        sources, targets = (
            edges["device__rev_uses__account"][0],
            edges["device__rev_uses__account"][1],
        )
        own = x["account"][:, 0].index_add(0, targets, x["device"][sources, 0] - 0.25)
        return {"account": own}


@pytest.mark.parametrize("kind", ["function", "data", "script", "pt2"])
def test_on_a_graph_with_types(kind):
    def inputs(data):
        return data.x_dict, {"__".join(key): each for key, each in data.edge_index_dict.items()}

    def directly(data):
        return ByType()(*inputs(data))["account"].sigmoid()

    def function(x_dict, edge_index_dict):
        edges = {"__".join(key): each for key, each in edge_index_dict.items()}
        return ByType()(x_dict, edges)["account"].tolist()

    graph = graphrobust.generate(shop())
    if kind == "pt2":
        x, edges = inputs(graph.to_pyg())
        shapes = {key: {0: Dim.AUTO} for key in x}, {key: {1: Dim.AUTO} for key in edges}
        torch.export.save(torch.export.export(ByType(), (x, edges), dynamic_shapes=shapes), "m.pt2")
    model = {"function": function, "data": directly, "pt2": "m.pt2"}.get(kind)
    trained = taken_in(model or torch.jit.script(ByType()), graph)
    attacked = graphrobust.attack(graph, victim=trained, relations="uses", **SEARCH)
    record = graphrobust.measure(trained, attacked)
    for key, data in (("clean_accuracy", graph.to_pyg()), ("accuracy", attacked.to_pyg())):
        right = (directly(data) > 0.5) == data["account"].y
        assert record[key] == pytest.approx(float(right[data["account"].test_mask].float().mean()))
    assert record["accuracy"] < record["clean_accuracy"]


def test_a_checkpoint_never_opens_the_file_that_it_names(monkeypatch):
    GRAPH.save("graph.npz")
    record = cli(f"train graph.npz --model {traced()} --trained-on-split").record
    evaluate = f"evaluate {record['checkpoint']} --graph graph.npz"
    assert cli(f"{evaluate} --model model.pt").record["accuracy"] > 0.7
    monkeypatch.setattr(sys.modules[__name__], "WEIGHTS", -WEIGHTS)
    traced()
    assert cli(f"{evaluate} --model model.pt").refused("does not answer as it did")
    monkeypatch.setattr("graphrobust.models.user.exported._opened", None)
    assert cli(evaluate).refused("name it again")


def test_the_file_is_never_replaced():
    GRAPH.save("graph.npz")
    before = traced().read_bytes()
    Path("link.safetensors").symlink_to("model.pt")
    run = cli("train graph.npz --model model.pt --trained-on-split --out link.safetensors")
    assert run.refused("is an input too") and Path("model.pt").read_bytes() == before


def test_other_files_get_a_message(monkeypatch):
    torch.save(Net().state_dict(), "weights.pt")
    Path("cut.pt2").write_bytes(b"PK")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    Path("empty.onnx").touch()
    for file, words in {
        "weights.pt": "give its state dict",
        "cut.pt2": "Cannot open cut.pt2",
        "absent.pt2": "no such file",
        "empty.onnx": "is an extra",
    }.items():
        with pytest.raises(InputError, match=words):
            taken_in(file)


def test_they_can_be_sent_to_a_worker_that_lacks_their_files():
    Path("models").mkdir()
    apart = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    save_model(load_model(onnx()), "models/m.onnx", **apart)
    kinds = ["models/m.onnx", torch.jit.script(Net()), program()]
    sent = cloudpickle.dumps([Code.of(model_entry(each)) for each in kinds])
    shutil.rmtree("models")
    for code in cloudpickle.loads(sent):
        scores = taken_in(code.model()).scores(GRAPH)
        np.testing.assert_allclose(scores, Net()(*EXAMPLE).detach(), atol=1e-5)
