"""What an attack did to a graph, and what it knew."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.features import NO_EDITS, Edits, selected
from graphrobust.graphs.threat_model import ThreatModel, budget_label
from graphrobust.graphs.trigger import Trigger
from graphrobust.support.options import Threat

THREATS: tuple[Threat, ...] = ("evasion", "poisoning")


@dataclass(frozen=True)
class AttackInfo:
    """What an attack was asked to do and what it knew. None stands for not known.

    `aimed_at` is the digest of the checkpoint that the user named, and `victim` the same if the
    attack could reach that model. `possible` counts the flips of the budget that the graph had
    room for. `levelled_off` says whether a search had stopped gaining. `simple_view` says that
    the graph has kept arcs, and that the attack flipped pairs of its simple undirected view.
    Where the `threat_model` sets the budget, `ratio` is None. `model_calls` counts how often the
    attack ran the model under test. An `exact` one tried all that is allowed, on that model and
    with the true labels.
    """

    method: str
    threat: Threat
    ratio: float | None
    budget: int
    seed: int
    params: dict[str, Any]
    backend: str
    aim: Literal["blind", "transfer", "adaptive"] | None
    knows_test_labels: bool | None
    seconds: float | None
    victim: str | None = None
    possible: int | None = None
    levelled_off: bool | None = None
    simple_view: bool = False
    aimed_at: str | None = None
    threat_model: ThreatModel = ThreatModel()  # noqa: RUF009 (frozen)
    model_calls: int | None = None
    exact: bool = False

    @property
    def strength(self) -> str:
        stated = self.threat_model
        return budget_label(self.ratio, stated.flips_per_target, stated.label_budget)


@dataclass(frozen=True, eq=False)
class Perturbation:
    """The changes that an attack made to a graph.

    `flips` is k × 2: each pair i < j that the attack added or removed.

    With `single_arcs` each flip is one arc (source, target) of a directed graph instead. The attack
    made the last `injected` nodes. `Graph.perturbed` fills in `removed_arcs`, whose weights and
    features the clean graph needs back, and `old_values`, which the `edits` replaced. Where each
    target had its own budget, `owners` and `edit_owners` hold the target of each flip and edit.
    Separate copies may then have the same flip. `new_x` has the injected nodes' features. If the
    threat model has `edge_values`, `values` has a row for each flip: the weight and then the
    features of the edge, if it adds one.

    On a graph with types, each flip is one edge of the relation in `relations`, source first.

    If the threat model has a `label_budget`, `label_changes` is k × 3: each relabelled node, its
    clean label and its new one. A backdoor has planted a copy of its `trigger` on each of those.
    """

    flips: np.ndarray
    attack: AttackInfo
    injected: int = 0
    single_arcs: bool = False
    removed_arcs: Arcs | None = None
    edits: Edits = NO_EDITS
    old_values: np.ndarray | None = None
    owners: np.ndarray | None = None
    edit_owners: np.ndarray | None = None
    relations: np.ndarray | None = None
    new_x: np.ndarray | None = None
    values: np.ndarray | None = None
    label_changes: np.ndarray | None = None
    trigger: Trigger | None = None

    @property
    def rows(self) -> np.ndarray:
        """The flips, with the relation of each in a third column if the graph has types."""
        if self.relations is None:
            return self.flips
        return np.column_stack([self.flips, self.relations])

    def only(self, chosen: np.ndarray | slice) -> "Perturbation":
        """With these of its flips."""
        each = {name: getattr(self, name) for name in ("flips", "owners", "relations", "values")}
        return replace(self, **{k: v[chosen] for k, v in each.items() if v is not None})

    def applied_to(self, arcs: Arcs) -> Arcs:
        """The clean graph's arcs after the flips."""
        carrying = arcs.carrying(self.rows, self.values, self.single_arcs)
        return replace(carrying.flipped(self.rows, self.single_arcs), carried=None)

    def part_for(self, target: int) -> "Perturbation":
        """What was done for one target, as an attack on one graph with that target alone."""
        assert self.owners is not None and self.edit_owners is not None
        alone = replace(self.attack.threat_model, targets=(target,), joint=True)
        own = self.only(self.owners == target)
        return Perturbation(
            own.flips,
            replace(self.attack, threat_model=alone),
            single_arcs=self.single_arcs,
            edits=selected(self.edits, self.edit_owners == target),
            relations=own.relations,
            values=own.values,
        )
