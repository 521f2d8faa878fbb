"""A trained model that needs only torch. `graphrobust remedy` copies this file beside its weights.

    model = load()
    logits = model(x, edge_index)         # a row for each node and a column for each class
    flagged = model.flags(x, edge_index)  # at the model's own threshold

A graph that kept them also gives `edge_weight` and `edge_attr`. One with types gives PyG's dicts
for each of these, and gets a row for each node of the labelled type, or else it gives `edge_type`.
The .json file of the same name has the settings, the classes and what the features stand for.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

_CHUNK = 2**22  # the most values that are gathered for the edges at once


class PlainEdges(NamedTuple):
    """Arcs as they were given, with a row of `values` and a type for each."""

    arcs: Tensor
    values: Tensor
    types: Tensor

    def simple(self) -> Tensor:
        """Each edge once in both directions, without loops."""
        both = torch.cat([self.arcs, self.arcs.flip(0)], 1)
        both = both[:, both[0] != both[1]]
        width = int(both.max()) + 1 if both.numel() else 1
        keys = (both[0] * width + both[1]).unique()
        return torch.stack([keys // width, keys % width])


class PortableModel:
    """Scores a graph. `about` is what the .json file holds."""

    def __init__(self, about: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self.about = about
        self.weights = weights
        self.settings = about["params"]
        self.classes: list[str] = about["classes"]
        self.threshold: float | None = about["threshold"]

    def __call__(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Any = None,
        edge_attr: Any = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        rows = slice(None)
        if isinstance(edge_index, Mapping):
            x, edges, rows = self._flattened(x, edge_index, edge_weight or {}, edge_attr or {})
        else:
            edges = self._edges(edge_index, edge_weight, edge_attr, edge_type)
        if not self.about["reads_edges"]:
            loops = edges.arcs[0] == edges.arcs[1]
            edges = PlainEdges(edges.arcs[:, loops], edges.values[loops], edges.types[loops])
        return FORWARDS[self.about["model"]](self, x.to_dense().float(), edges)[rows]

    def flags(self, *graph: Any, **more: Any) -> Tensor:
        """For each node, whether its probability of the positive class reaches the threshold."""
        if self.threshold is None:
            raise ValueError("This model has no threshold. Take the argmax of its output.")
        shares = self(*graph, **more).double().softmax(1)
        return shares[:, self.classes.index(self.about["positive"])] >= self.threshold

    def linear(self, name: str, x: Tensor) -> Tensor:
        return x @ self.weights[f"{name}.weight"] + self.weights.get(f"{name}.bias", 0)

    def _edges(self, arcs: Tensor, weight: Any, attr: Any, numbers: Tensor | None) -> PlainEdges:
        count, schema = arcs.shape[1], self.about["schema"]
        given = {"weights": ("edge_weight", weight), "edge-features": ("edge_attr", attr)}
        columns = [torch.zeros(count, 0, device=arcs.device)]
        for name, values in (given[each] for each in given if each in self.about["reads"]):
            if values is None:
                raise ValueError(f"This model needs {name}.")
            columns.append((values[:, None] if values.ndim == 1 else values).float())
        types = arcs.new_zeros(count)
        if schema and self.about["model"] == "monotone":
            if numbers is None:
                raise ValueError("This model needs edge_type, or PyG's dicts.")
            for place, kind in enumerate(schema["edge_types"]):
                types[numbers == kind["number"]] = place
        return PlainEdges(arcs, torch.cat(columns, 1), types)

    def _flattened(
        self, x: Mapping[str, Tensor], index: Mapping[Any, Tensor], weight: Any, attr: Any
    ) -> tuple[Tensor, PlainEdges, slice]:
        """One numbering of all nodes, in which each type has its own columns."""
        schema = self.about["schema"]
        names = [kind["name"] for kind in schema["node_types"]]
        keys = [(names[k["source"]], k["name"], names[k["target"]]) for k in schema["edge_types"]]
        counts = [len(x[name]) if name in x else 0 for name in names]
        for key in keys:  # a type without features has as many nodes as its edges name
            for name, ends in zip(key[::2], index[key], strict=True):
                if name not in x and len(ends):
                    counts[names.index(name)] = max(counts[names.index(name)], int(ends.max()) + 1)
        starts = [sum(counts[:place]) for place in range(len(names) + 1)]
        rows = [slice(*starts[place : place + 2]) for place in range(len(names))]
        device = index[keys[0]].device
        whole = torch.zeros(starts[-1], self.about["features"], device=device)
        for kind, own in zip(schema["node_types"], rows, strict=True):
            if width := kind["stop"] - kind["start"]:
                whole[own, kind["start"] : kind["stop"]] = x[kind["name"]].reshape(-1, width)
        weighted = "weights" in self.about["reads"]
        arcs, values, types = [], [], []
        for place, (key, kind) in enumerate(zip(keys, schema["edge_types"], strict=True)):
            offsets = index[key].new_tensor([[starts[kind["source"]]], [starts[kind["target"]]]])
            arcs.append(index[key] + offsets)
            types.append(torch.full_like(arcs[-1][0], place))
            row = whole.new_zeros(arcs[-1].shape[1], self.about["edge_columns"])
            if weighted:
                row[:, 0] = weight[key] if kind["weighted"] else 1
            if (width := kind["stop"] - kind["start"]) and "edge-features" in self.about["reads"]:
                first = weighted + kind["start"]
                row[:, first : first + width] = attr[key].reshape(-1, width)
            values.append(row)
        edges = PlainEdges(torch.cat(arcs, 1), torch.cat(values), torch.cat(types))
        return whole, edges, rows[schema["labelled"]]


def load(device: str = "cpu") -> PortableModel:
    """The model whose .json and .pt files lie beside this one, under its name."""
    here = Path(__file__)
    about = json.loads(here.with_suffix(".json").read_text(encoding="utf-8"))
    if about["model"] not in FORWARDS:
        raise ValueError(about["usage"])
    weights = torch.load(here.with_suffix(".pt"), map_location=device, weights_only=True)
    return PortableModel(about, weights)


def _gathered(arcs: Tensor, signal: Tensor, factors: Tensor | None = None) -> Tensor:
    """For each node, the sum of the signal over the arcs into it."""
    total, step = torch.zeros_like(signal), max(_CHUNK // signal.shape[1], 1)
    for start in range(0, arcs.shape[1], step):
        sources, targets = arcs[:, start : start + step]
        scale = 1 if factors is None else factors[start : start + step, None]
        total = total.index_add(0, targets, signal[sources] * scale)
    return total


def _degrees(arcs: Tensor, like: Tensor, factors: Tensor | None = None) -> Tensor:
    return _gathered(arcs, like.new_ones(len(like), 1), factors)


def _smoothed(arcs: Tensor, signal: Tensor, loops: bool) -> Tensor:
    """One step of the symmetrically normalised adjacency."""
    scale = (_degrees(arcs, signal) + loops).clamp_min(1).rsqrt()
    return scale * (_gathered(arcs, scale * signal) + loops * scale * signal)


def _mlp(model: PortableModel, x: Tensor, edges: PlainEdges, prefix: str = "") -> Tensor:
    return model.linear(f"{prefix}second", model.linear(f"{prefix}first", x).relu())


def _monotone(model: PortableModel, x: Tensor, edges: PlainEdges) -> Tensor:
    weights, about = model.weights, model.about
    own = _mlp(model, (x - weights["centre"]) / weights["spread"], edges).relu()
    if not about["reads"] and not about["schema"]:
        arcs = edges.simple()
        edges = PlainEdges(arcs, x.new_zeros(arcs.shape[1], 0), torch.zeros_like(arcs[0]))
    values = None
    if about["edge_columns"]:
        standard = (edges.values - weights["value_centre"]) / weights["value_spread"]
        values = model.linear("values", standard.asinh()).relu()
    one_way = ["directions" in about["reads"]]
    if about["schema"]:
        one_way = [kind["reverse"] is None for kind in about["schema"]["edge_types"]]
    routes = [(kind, back) for kind, both in enumerate(one_way) for back in range(1 + both)]
    logits, evidence = model.linear("head", own), None
    for layer in (f"layers.{depth}" for depth in range(model.settings["layers"])):
        sent = model.linear(f"{layer}.send", 3 * own) - 3
        if evidence is not None:
            sent = sent + evidence @ weights[f"{layer}.relay"].abs()
        sums = []
        for number, (kind, back) in enumerate(routes):
            columns = slice(*(model.settings["units"] * k for k in (number, number + 1)))
            chosen = edges.types == kind
            senders, receivers = edges.arcs[:, chosen].flip(0) if back else edges.arcs[:, chosen]
            exponents = sent[senders, columns]
            if values is not None:
                exponents = exponents + values[chosen] @ weights[f"{layer}.edge.weight"][:, columns]
            messages = exponents.clamp_max(30).exp()
            sums.append(torch.zeros_like(sent[:, columns]).index_add(0, receivers, messages))
        heard = torch.cat(sums, 1).log1p() - weights[f"{layer}.usual"]
        heard = heard @ weights[f"{layer}.mix"].abs()
        convex, concave = (model.linear(f"{layer}.own", own) + heard).tensor_split(2, 1)
        evidence = torch.cat([convex.clamp_min(0), concave.clamp_max(0)], 1)
        logits[:, int(weights["positive"])] += evidence @ weights[f"{layer}.risk"].abs()
    return logits


def _gcn(model: PortableModel, x: Tensor, edges: PlainEdges) -> Tensor:
    arcs = edges.simple()
    for layer in ("first", "second"):
        mapped = model.linear(f"{layer}.linear", x.relu() if layer == "second" else x)
        x = _smoothed(arcs, mapped, loops=True) + model.weights[f"{layer}.bias"]
    return x


def _polynomial(model: PortableModel, x: Tensor, edges: PlainEdges) -> Tensor:
    name, arcs, power = model.about["model"], edges.simple(), _mlp(model, x, edges, "mlp.")
    first, *further = model.weights["coefficients"]
    total = first * power
    for coefficient in further:
        for _ in range(2 if name == "evennet" else 1):
            power = _smoothed(arcs, power, loops=name in ("gprgnn", "appnp"))
        total = total + coefficient * power
    return total


def _rung(model: PortableModel, x: Tensor, edges: PlainEdges) -> Tensor:
    arcs = edges.simple()
    degrees = _degrees(arcs, x) + 1
    signal = _mlp(model, x, edges, "mlp.") / degrees.sqrt()
    pull = model.settings["fidelity"] * degrees
    anchors = pull * signal
    for _ in range(model.settings["layers"]):
        distances = ((signal[arcs[0]] - signal[arcs[1]]).square().sum(1) + 0.01).sqrt()
        factors = (1 / distances - 1 / model.settings["gamma"]).relu() / 2
        signal = (_gathered(arcs, signal, factors) + anchors) / (_degrees(arcs, x, factors) + pull)
    return signal * degrees.sqrt()


def _gnnguard(model: PortableModel, x: Tensor, edges: PlainEdges) -> Tensor:
    arcs, least = edges.simple(), model.settings["threshold"]
    for layer in ("first", "second"):
        x = x.relu() if layer == "second" else x
        unit = torch.nn.functional.normalize(x, dim=1)
        parts = arcs.split(max(_CHUNK // x.shape[1], 1), 1)
        alike = torch.cat([(unit[each[0]] * unit[each[1]]).sum(1) for each in parts])
        kept, alike = arcs[:, alike >= least], alike[alike >= least]
        mapped = model.linear(f"{layer}.linear", x)
        mean = _gathered(kept, mapped, alike) / _degrees(kept, x, alike).clamp_min(1e-12)
        x = mean + mapped / (_degrees(kept, x) + 1) + model.weights[f"{layer}.bias"]
        arcs = kept if model.settings["carry_cuts"] else arcs
    return x


FORWARDS: dict[str, Any] = {
    "mlp": _mlp,
    "monotone": _monotone,
    "gcn": _gcn,
    "rung": _rung,
    "gnnguard": _gnnguard,
    **dict.fromkeys(["evennet", "evenreg", "gprgnn", "appnp"], _polynomial),
}
