"""The model under attack, as a function from a set of flips to its outputs."""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from graphrobust.attacks.adjacency_lists import AdjacencyLists
from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.arcs import Arcs, arc_keys
from graphrobust.graphs.edges import contains, edge_keys, key_pairs, pair_keys
from graphrobust.graphs.features import Features, with_rows
from graphrobust.graphs.views import View
from graphrobust.models.base import Model, NodeFeatures, node_features
from graphrobust.models.layer_cache import remember
from graphrobust.models.user import UserModel
from graphrobust.models.user.inputs import Inputs

log = logging.getLogger(__name__)


class Calls:
    """How a victim is called. A subclass keeps a random model's noise the same between graphs."""

    def context(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def outputs(self, model: Model, prepared: Any) -> Tensor:
        with self.context():
            return model(prepared)

    def redraw(self) -> bool:
        """Go on to other draws of the noise. Gives whether that changes the outputs."""
        return False


class Victim:
    """A model on one view of a graph, which it runs with any flips made.

    Nodes are numbered as in the view, and flips are distinct keys of `links`.
    `edges` has the sorted keys of the clean graph's own edges.
    """

    def __init__(
        self, model: Model, view: View, device: torch.device, single_arcs: bool = False
    ) -> None:
        self.model = model
        self.view = view
        self.device = device
        self.calls = Calls()
        self.features = node_features(view.x, device)
        empty = AdjacencyLists.none(len(view.y), directed=single_arcs)
        if view.arcs and (schema := view.arcs.schema):
            symmetric = [each for each in schema.relations if schema.symmetric[each]]
            oriented = [each for each in schema.relations if not schema.symmetric[each]]
            empty = AdjacencyLists.of_relations(len(view.y), symmetric, oriented)
            self.edges = np.sort(empty.keys(view.arcs.edges))
        elif single_arcs:
            assert view.arcs is not None
            self.edges = empty.keys(view.arcs.pairs)
        else:
            self.edges = edge_keys(view.adjacency)
        self.links = empty.toggled(self.edges)
        self._clean_adjacency = self._adjacency(self.edges[:0])  # arcs take its place
        if not isinstance(model, UserModel):
            remember(model, self.features)
        if view.arcs is not None and model.wraps:
            model.prepare_view(view, device)  # a wrapped module learns what a new edge carries

    def with_features(self, x: Features) -> "Victim":
        """The same model and edges, with these features in place of the view's."""
        other = copy.copy(self)
        other.view = replace(self.view, x=x)
        other.features = node_features(x, self.device)
        return other

    def with_rows(self, rows: np.ndarray) -> "Victim":
        """The same, with these features for its last nodes."""
        return self.with_features(with_rows(self.view.x[: len(self.view.y) - len(rows)], rows))

    def by_features(self, flips: np.ndarray) -> Callable[[NodeFeatures], Tensor]:
        """The outputs with these flips as a function of the features, with any gradient."""
        if self.view.arcs is None or not self.model.uses_arcs:
            adjacency = self._adjacency(flips)
            prepare = self.model.preparer_near(adjacency)
            return lambda x: self.model(prepare(x, adjacency))
        other = copy.copy(self)

        def outputs(x: NodeFeatures) -> Tensor:
            other.features = x
            return self.model(other.prepared(flips))

        return outputs

    def carrying(self, flips: np.ndarray, values: np.ndarray) -> "Victim":
        """The same, where the edges that these k flips add have these k rows of values."""
        assert self.view.arcs
        return self.with_arcs(self.view.arcs.carrying(flips, values, self.links.directed))

    def with_arcs(self, arcs: Arcs | None) -> "Victim":
        """With a version of the view's arcs that differs only in what new ones carry."""
        other = copy.copy(self)
        other.view = replace(self.view, arcs=arcs)
        return other

    def called_by(self, calls: Calls) -> "Victim":
        other = copy.copy(self)
        other.calls = calls
        return other

    @torch.no_grad()
    def outputs(self, flips: np.ndarray) -> np.ndarray:
        return self.calls.outputs(self.model, self.prepared(flips)).float().cpu().numpy()

    def gradients(
        self, flips: np.ndarray, pairs: np.ndarray, loss_of: Callable[[Tensor], Tensor]
    ) -> np.ndarray | None:
        """Of a loss of the outputs, by a factor on each pair's edge: 1 if it is there, else 0."""
        if self.links.directed and not (self.links.is_typed or isinstance(self.model, UserModel)):
            return None  # its edges are pairs, so one arc has no weight of its own
        present = np.setxor1d(self.edges, flips)
        wanted, places = np.unique(pairs, return_inverse=True)
        there = contains(present, wanted)
        factors = torch.tensor(there, dtype=torch.float32, device=self.device, requires_grad=True)
        with torch.enable_grad():
            outputs = self._scaled(flips, wanted[~there], wanted, factors)
            loss = loss_of(outputs)
        if not loss.requires_grad:
            return None
        (gradient,) = torch.autograd.grad(loss, factors, allow_unused=True)
        if gradient is None or not gradient.isfinite().all():
            return None
        return gradient.cpu().numpy()[places]

    def value_gradients(
        self, flips: np.ndarray, added: np.ndarray, loss_of: Callable[[Tensor], Tensor]
    ) -> np.ndarray | None:
        """Of a loss, by the values of each edge that is `added`. None if the model gives none."""
        arcs, inputs = self.view.arcs, self.prepared(flips)
        if arcs is None or arcs.schema or not isinstance(inputs, Inputs):
            return None
        named, places = arcs.named_by(added, self.links.directed)
        at = np.searchsorted(arc_keys(inputs.edge_index.T.cpu().numpy()), arc_keys(named))
        start = int(arcs.weights is not None)
        given = {"edge_weight": (inputs.edge_weight, 0), "edge_attr": (inputs.edge_attr, start)}
        leaves: dict[str, Any] = {
            name: tensor.requires_grad_()
            for name, (tensor, _) in given.items()
            if tensor is not None and tensor.is_floating_point()
        }
        copies: dict[str, Any] = {}
        try:
            with torch.enable_grad():
                copies |= {name: leaf.clone() for name, leaf in leaves.items()}
                loss = loss_of(self.model(replace(inputs, **copies)))
            found = torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
        except (RuntimeError, ValueError):  # forward passes can still choose the values
            log.debug("The model gives no gradient for the edges' values.", exc_info=True)
            return None
        gradient = np.zeros((len(added), len(arcs.value_names)))
        for name, each in zip(leaves, found, strict=True):
            rows = each.cpu().numpy()[at].reshape(len(at), -1)
            np.add.at(gradient[:, given[name][1] :][:, : rows.shape[1]], places, rows)
        gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
        return gradient if gradient.any() else None

    def _scaled(
        self, flips: np.ndarray, absent: np.ndarray, keys: np.ndarray, factors: Tensor
    ) -> Tensor:
        """The outputs with the `absent` edges put in, and those of `keys` times their factors."""
        model, widened = self.model, np.setxor1d(flips, absent)
        if self.view.arcs and self.links.is_typed:
            arcs = self.view.arcs.flipped(self.links.pairs(flips), single=True)
            others = np.setdiff1d(np.setxor1d(self.edges, flips), keys)
            weights = torch.cat([factors, factors.new_ones(len(others))])
            rows = self.links.pairs(np.concatenate([keys, others]))
            return weighted_output(model, self.features, arcs, rows, weights)
        if not isinstance(model, UserModel):
            adjacency = self._adjacency(widened)
            ends = torch.stack([adjacency.pattern.rows, adjacency.pattern.indices])
            values = _for_each_edge(ends, self.links, keys, factors)
            prepare = model.preparer_near(self._adjacency(flips))
            return model(prepare(self.features, adjacency.with_values(values, symmetric=True)))
        inputs = self.prepared(widened)
        values = _for_each_edge(inputs.edge_index, self.links, keys, factors)
        if model.takes_weights:
            return model(replace(inputs, edge_weight=inputs.weights() * values))
        with _messages_scaled(model.module, values, inputs.edge_index):
            return model(inputs)

    def prepared(self, flips: np.ndarray) -> Any:
        arcs = self.view.arcs
        if arcs is None or not self.model.uses_arcs:
            return self.model.prepare(self.features, self._adjacency(flips))
        flipped = arcs.flipped(self.links.pairs(flips), single=self.links.directed)
        reader: Any = self.model
        return reader.prepare(self.features, self._clean_adjacency, flipped)

    def _adjacency(self, flips: np.ndarray) -> SparseMatrix:
        starts, neighbours = self.links.toggled(flips).simple()
        indptr = torch.as_tensor(starts.astype(np.int32), device=self.device)
        indices = torch.as_tensor(neighbours, device=self.device)
        ones = torch.ones(len(indices), device=self.device)
        return SparseMatrix(Pattern(indptr, indices, self.links.nodes), ones, symmetric=True)


def rows_joiner(x: Features, count: int, device: torch.device) -> Callable[[Tensor], NodeFeatures]:
    """From the new nodes' features to all nodes'."""
    if not sparse.issparse(x):
        own = torch.as_tensor(x, device=device)
        return lambda new: torch.cat([own, new])
    full_rows = np.ones((count, x.shape[1]), np.float32)
    whole = SparseMatrix.from_scipy(sparse.vstack([x, full_rows], "csr"), device)
    return lambda new: whole.with_values(torch.cat([whole.values[: x.nnz], new.flatten()]))


def weighted_output(
    model: Any, x: NodeFeatures, arcs: Arcs, rows: np.ndarray, weights: Tensor
) -> Tensor:
    """On a graph with types, with a weight for each of `rows`: all its edges, and any others."""
    if model.reads_types:
        widened = arcs.flipped(rows[~arcs.has(rows)], single=True)
        places = torch.as_tensor(widened.flip_behind(rows, single=True), device=weights.device)
        return model.scaled_output(x, widened, torch.cat([weights, weights.new_ones(1)])[places])
    # To a model that is shown the graph flattened, any of a pair's edges makes it one.
    nodes = len(arcs.node_types)
    keys, places_of_rows = np.unique(pair_keys(rows, nodes), return_inverse=True)
    index = torch.as_tensor(places_of_rows, device=weights.device)
    sums = weights.new_zeros(len(keys)).index_add(0, index, weights)
    adjacency = SparseMatrix.from_pairs(key_pairs(keys, nodes), sums.clamp(max=1), nodes)
    return model(model.prepare(x, adjacency))


def _for_each_edge(
    edge_index: Tensor, links: AdjacencyLists, keys: np.ndarray, factors: Tensor
) -> Tensor:
    """The factor of its key among the sorted `keys`, or 1."""
    own = links.keys(edge_index.T.cpu().numpy())
    places = np.where(contains(keys, own), np.searchsorted(keys, own), len(keys))
    padded = torch.cat([factors, factors.new_ones(1)])
    return padded[torch.as_tensor(places, device=factors.device)]


@contextmanager
def _messages_scaled(module: nn.Module, factors: Tensor, edge_index: Tensor) -> Iterator[None]:
    """PyG's layers multiply each edge's message by its factor, as they do for an explainer."""
    from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

    def mask(*_: Any) -> None:
        set_masks(module, factors, edge_index, apply_sigmoid=False)

    hook = module.register_forward_pre_hook(mask)  # any earlier, and it is dropped as a cache
    try:
        yield
    finally:
        hook.remove()
        clear_masks(module)
