"""A model that shows its members many versions of the graph, and counts their votes."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.data.graph import Graph
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.edges import pair_keys
from graphrobust.graphs.views import View, view
from graphrobust.models.base import Model, NodeFeatures, Preparer, tensors_of
from graphrobust.models.layer_cache import remembering
from graphrobust.training.trainer import Trainer

_STEP = 0x9E3779B97F4A7C15


_VALIDATION_VERSIONS = 4


@dataclass(frozen=True, eq=False)
class Whole:
    """A graph as its distinct pairs. `soft` asks for a differentiable stand-in for the votes.

    If it is a part of a graph, `shown` marks its nodes. Pairs are hashed by their numbers in the
    whole, which are those that the model gets where it ships.
    """

    x: NodeFeatures
    pairs: np.ndarray
    weights: Tensor
    arcs: Arcs | None
    seed: int
    soft: bool = False
    shown: np.ndarray | None = None

    @cached_property
    def hashes(self) -> np.ndarray:
        return self.hashes_of(self.pairs)

    def hashes_of(self, pairs: np.ndarray) -> np.ndarray:
        if self.shown is not None:
            injected = np.ones(self.nodes - self.shown.sum(), bool)
            pairs = np.flatnonzero(np.concatenate([self.shown, injected]))[pairs]
        return pair_hashes(pairs, self.seed)

    @property
    def nodes(self) -> int:
        return self.x.shape[0]

    def adjacency(self, chosen: np.ndarray, added: np.ndarray | None = None) -> SparseMatrix:
        """Of the pairs at the positions `chosen`, and of whole edges on the `added` pairs."""
        pairs = self.pairs[chosen]
        weights = self.weights[torch.as_tensor(chosen, device=self.weights.device)]
        if added is not None:
            pairs = np.concatenate([pairs, added])
            weights = torch.cat([weights, weights.new_ones(len(added))])
        return SparseMatrix.from_pairs(pairs, weights, self.nodes)


class Ensemble(Model):
    """Members that vote. It gives each class's share of the votes, so the lower class wins ties."""

    linear_in_edges = False
    wraps = True

    def __init__(self, members: Sequence[Model], versions: range, seed: int) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.versions = versions
        self.seed = seed
        self.uses_arcs = members[0].uses_arcs
        self.reads_types = members[0].reads_types
        self._shown: np.ndarray | None = None

    @property
    def owner(self) -> nn.Module:
        owners = [member.owner for member in self.members]
        return owners[0] if len(owners) == 1 else nn.ModuleList(owners)

    @property
    def path(self) -> str:
        return self.members[0].path

    def version(self, whole: Whole, number: int) -> Any:
        """What the member that votes on this version of the graph is given."""
        raise NotImplementedError

    def member(self, number: int) -> Model:
        return self.members[number % len(self.members)]

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix, arcs: Arcs | None = None) -> Whole:
        pattern = adjacency.pattern
        ends = torch.stack([pattern.rows, pattern.indices], 1).cpu().numpy()
        _, places = np.unique(pair_keys(ends, pattern.width), return_index=True)
        places = places[ends[places, 0] != ends[places, 1]]
        weights = adjacency.values[torch.as_tensor(places, device=adjacency.values.device)]
        pairs = np.sort(ends[places], axis=1)
        return Whole(x, pairs, weights, arcs, self.seed, shown=self._shown)

    def prepare_view(
        self, view: View, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Whole:
        x, adjacency = tensors_of(view, device, dtype)
        if view.arcs is not None and self.members[0].uses_arcs:
            for member in self.members:  # it learns what to put on an edge of the simple view
                member.prepare(x, adjacency, view.arcs)
        whole = self.prepare(x, adjacency, view.arcs if self.uses_arcs else None)
        return replace(whole, shown=view.shown)

    def for_attack(self, seen: View) -> "Ensemble":
        bound = copy.copy(self)
        bound._shown = seen.shown
        return bound

    def preparer_near(self, adjacency: SparseMatrix) -> Preparer:
        """A vote has no gradient, so an attack follows the log of the mean probabilities."""
        return lambda x, changed: replace(self.prepare(x, changed), soft=True)

    def admits(self, x: NodeFeatures, pattern: Pattern) -> Tensor | None:
        return self.members[0].admits(x, pattern)

    def requires_grad_(self, requires_grad: bool = True) -> "Ensemble":
        for member in self.members:
            member.requires_grad_(requires_grad)
        return self

    def forward(self, whole: Whole) -> Tensor:
        if whole.soft:
            return mean_log_probabilities(self._outputs(whole, self.versions))
        return self.votes(whole, self.versions) / len(self.versions)

    @torch.no_grad()
    def votes(self, whole: Whole, versions: Iterable[int]) -> Tensor:
        """For each node and class. A node for which a member gave no number gets NaN."""
        ballots = map(_ballots, self._outputs(whole, versions))
        total = next(ballots)
        for each in ballots:
            total += each
        return total

    def _outputs(self, whole: Whole, versions: Iterable[int]) -> Iterator[Tensor]:
        with remembering(self, whole.x):
            for number in versions:
                yield self.member(number)(self.version(whole, number))


def _ballots(outputs: Tensor) -> Tensor:
    blank = outputs.float() * 0  # NaN stays NaN
    return blank.scatter_add_(1, outputs.argmax(1, keepdim=True), blank.new_ones(len(blank), 1))


def mean_log_probabilities(outputs: Iterable[Tensor]) -> Tensor:
    logarithms = torch.stack([each.log_softmax(1) for each in outputs])
    return logarithms.logsumexp(0) - np.log(len(logarithms))


class VersionsTrainer(Trainer):
    """Each epoch trains on another version of the graph. Validation is on a few fixed ones."""

    def __init__(
        self, ensemble: Ensemble, graph: Graph, params: Mapping[str, Any], device: torch.device
    ) -> None:
        super().__init__(ensemble.member(0), graph, params, device)
        self._ensemble = ensemble
        self._whole = ensemble.prepare_view(view(graph, "train"), device)
        validated = ensemble.prepare_view(view(graph, "val"), device)
        fixed = ensemble.versions[:_VALIDATION_VERSIONS]
        self._validated = [ensemble.version(validated, number) for number in fixed]
        self._rng = np.random.default_rng(ensemble.seed)

    def training_input(self) -> Any:
        """With another seed each time, so that no version can be learned by heart."""
        reseeded = replace(self._whole, seed=int(self._rng.integers(2**32)))
        return self._ensemble.version(reseeded, 0)

    def validation_logits(self) -> Tensor:
        return mean_log_probabilities(map(self.model, self._validated))


def pair_hashes(pairs: np.ndarray, seed: int) -> np.ndarray:
    """64 random bits for each of k × 2 pairs, in either order, which no other pair can change."""
    first, second = pairs.astype(np.uint64).T
    keys = np.minimum(first, second) << np.uint64(32) | np.maximum(first, second)
    return mixed(mixed(keys, 0), seed + 1)


def mixed(hashes: np.ndarray, number: int) -> np.ndarray:
    """SplitMix64's output `number` from each state. Stored models depend on these very bits."""
    bits = hashes + np.uint64((number + 1) * _STEP % 2**64)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def uniform(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(11)) * 2.0**-53
