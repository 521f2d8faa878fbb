"""Sparse smoothing (Bojchevski et al., ICML 2020): a majority over random noise on the edges."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from graphrobust.data.graph import Graph
from graphrobust.defences.ensemble import Ensemble, VersionsTrainer, Whole, mixed, uniform
from graphrobust.graphs.edges import contains, distinct, key_pairs, pair_keys
from graphrobust.graphs.views import View
from graphrobust.models.base import Model
from graphrobust.models.hardening import TRAIN_ON, WHOLE
from graphrobust.support.errors import NotApplicableError
from graphrobust.support.memory import require_memory
from graphrobust.training.defence import Defence
from graphrobust.training.trainer import Trainer

# The versions from 0 on predict. An attack and a certificate each get noise of their own.
ATTACK_VERSIONS = range(2**40, 2**40 + 31)  # their number is prime
FIRST_CERTIFYING_VERSION = 2**41


class Noise(NamedTuple):
    """The chances that a missing edge is added, and that an edge is removed."""

    p_add: float
    p_remove: float


class Smoothed(Ensemble):
    """One member that votes on noisy versions of the graph.

    A pair is made an edge with `p_add`, no edge with `p_remove`, and else stays as it is.
    Its fate in a version does not depend on the graph, so a flip acts only where it is. The
    noise is defined on the simple undirected graph, which is all that the member sees.
    """

    def __init__(self, member: Model, noise: Noise, samples: int, seed: int) -> None:
        super().__init__([member], range(samples), seed)
        self.noise = noise
        self.uses_arcs = False

    def for_attack(self, seen: View) -> Ensemble:
        """An attacker knows the noise, but not the defender's draws, and can afford few."""
        fewer = super().for_attack(seen)
        fewer.versions = ATTACK_VERSIONS
        return fewer

    def version(self, whole: Whole, number: int) -> Any:
        p_add, p_remove = self.noise
        kept = np.flatnonzero(_chances(whole.hashes, number) >= p_remove / (1 - p_add))
        added = None
        if p_add:
            keys = _random_keys(whole.nodes, p_add, np.random.default_rng([whole.seed, number]))
            kept = kept[~contains(keys, pair_keys(whole.pairs[kept], whole.nodes))]
            added = key_pairs(keys, whole.nodes)
        return self.member(0).prepare(whole.x, whole.adjacency(kept, added))


def _chances(hashes: np.ndarray, number: int) -> np.ndarray:
    """A uniform number for each pair.

    Over an attack's few versions a pair's numbers are spread evenly. Or the attack would pick the
    pairs that happen to survive them, which are no better than others in the defender's.
    """
    if number not in ATTACK_VERSIONS:
        return uniform(mixed(hashes, number))
    count = len(ATTACK_VERSIONS)
    strides = 1 + hashes % (count - 1)
    return (uniform(hashes) + strides * (number % count) / count) % 1


def _random_keys(nodes: int, chance: float, rng: np.random.Generator) -> np.ndarray:
    """Each pair with this chance, independently: it gets a Poisson number of hits."""
    hits = rng.poisson(-math.log1p(-chance) * nodes**2 / 2)
    ends = rng.integers(nodes, size=(hits, 2))
    return distinct(pair_keys(ends, nodes)[ends[:, 0] != ends[:, 1]])


class Smoothing(Defence):
    """Hardening by wrapping a model in `Smoothed`."""

    def trainer(self, member: Model, graph: Graph, device: torch.device) -> Trainer:
        if self.params[TRAIN_ON] == WHOLE:
            return super().trainer(member, graph, device)
        return VersionsTrainer(self.wrapped([member]), graph, self.params, device)

    def require_applicable(self, graph: Graph) -> None:
        added = self.params["p_add"] * graph.num_nodes**2 / 2
        require_memory(1000 * added, f"Noise of {added:,.0f} new edges", "Lower p_add.")

    def require_suitable(self, member: Model) -> None:
        if member.reads_types:
            raise NotApplicableError(
                f"{self.entry.name} reads the graph's relations, and the noise of --harden smooth "
                "is on pairs of nodes, which have none. Use --harden vote."
            )

    def wrapped(self, members: Sequence[Model]) -> Smoothed:
        noise = Noise(self.params["p_add"], self.params["p_remove"])
        return Smoothed(members[0], noise, self.params["noise_samples"], self.seed)
