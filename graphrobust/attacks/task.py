"""What an attack is given, and what it returns."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from graphrobust.attacks.allowed_changes import AllowedChanges, Earlier, PairTest
from graphrobust.attacks.edge_value_rules import EdgeValueRules
from graphrobust.attacks.feature_rules import FeatureRules
from graphrobust.attacks.label_rules import LabelRules
from graphrobust.attacks.new_node_rules import NewNodeRules
from graphrobust.attacks.relations import no_flips
from graphrobust.compute.runtime import running_on
from graphrobust.data.graph import Graph
from graphrobust.graphs.edges import in_part
from graphrobust.graphs.features import NO_EDITS, Edits, with_rows
from graphrobust.graphs.schema import NO_RELATION
from graphrobust.graphs.split import UNLABELLED, Phase
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.graphs.trigger import Trigger
from graphrobust.graphs.views import View, subgraph, view
from graphrobust.metrics.metric import OF_ONE_CLASS, Metric
from graphrobust.support.deadline import has_passed
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.options import Threat
from graphrobust.tasks import task_of
from graphrobust.tasks.base import Items, PredictionTask, RowItems

if TYPE_CHECKING:
    import torch

    from graphrobust.attacks.victim import Victim
    from graphrobust.models.base import Model
    from graphrobust.training.checkpoint import TrainedModel
    from graphrobust.training.model_under_test import ModelUnderTest

T = TypeVar("T")


class Found(NamedTuple):
    """What an attack returns if it has more to say than its flips.

    Attributes:
        flips: The pairs to flip, k × 2. On a graph with types, a third column has each one's
            relation, unless only one changeable relation can join its ends.
        levelled_off: Whether your own search had stopped gaining. The default is None.
        edits: Changes to the features of the task's graph. By default there are none.
        exhausted: Whether a built-in method's own rules allow no more flips. The default is False.
        new_nodes: A row of features for each of the task's `new_nodes`. By default they keep
            their typical rows.
        seconds: How long a built-in method took, if it went on from an earlier run. By default
            the call is timed.
        edge_values: A row for each flip, with the weight and then the features of the edge that
            it adds. By default a new edge gets the task's `value_rules.default`.
        exact: Whether a built-in method has tried all that is allowed, so that no more effort
            can do more harm. The default is False.
        labels: Under a label budget, a mapping from nodes to their new class numbers, or a changed
            copy of the task's `graph.y`. By default no label changes.
        trigger: For a backdoor, the `Trigger` to plant on each relabelled node. The default is
            None.

    Example:
        >>> def raise_one(task):
        ...     clean, low, high = task.feature_rules.bounds(task.goal)
        ...     return graphrobust.Found([], edits=graphrobust.Edits(task.goal, [0], high[:, 0]))
        >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
        >>> goal = {"target_nodes": graph.split.test[:2], "flips_per_target": 0}
        >>> graphrobust.attack(graph, raise_one, feature_budget=1, **goal).perturbation.edits.count
        2
    """

    flips: np.ndarray
    levelled_off: bool | None = None
    edits: Edits = NO_EDITS
    exhausted: bool = False
    new_nodes: np.ndarray | None = None
    seconds: float | None = None
    edge_values: np.ndarray | None = None
    exact: bool = False
    labels: Any = None
    trigger: Trigger | None = None


def _touching(
    mask: np.ndarray, suits: PairTest | None, pairs: np.ndarray, present: bool
) -> np.ndarray:
    touches = mask[pairs[:, 0]] | mask[pairs[:, 1]]
    return touches & suits(pairs, present) if suits else touches


def attacked_phase(threat: Threat) -> Phase:
    return "test" if threat == "evasion" else "train"


@dataclass(frozen=True, eq=False)
class AttackTask:
    """What an attack function is given. It proposes at most `budget` flips among `nodes`.

    Attributes:
        graph: The clean graph. Labels outside the training and validation sets are -1, unless
            the attack has declared that it knows them. Any `new_nodes` are its last nodes, with
            typical features and no edges. `new_node_rules` says which features they may have.
        budget: The most flips that the attack may return.
        threat: "evasion" or "poisoning".
        nodes: The ascending nodes that a flip may join: all, unless the split is inductive.
        seed: The whole number behind `rng`.
        device: "auto" (the default), "cpu" or "cuda".
        threads: The number of CPU threads. The default, None, is torch's.
        victim: The trained model that the attack is aimed at. The default is None.
        starts: Earlier attacks' flips to go on from, each k × 2. By default there are none.
        metric: What the attack should lower. The default is accuracy.
        threat_model: What the attacker wants and may do. The default may flip any pair. `rules`
            says which flips it allows, `feature_rules` which edits, `value_rules` what new edges
            may carry, and `label_rules` which labels may change.
        goal: The items to turn: one, if each target has its own budget. The default is None.
        start_edits: The feature edits of each of `starts`. By default there are none.
        earlier: In a joint attack, the earlier targets' changes, which `graph` already has.
            The default is None.
        memo: What `shared` keeps. By default it is empty.
        resume: Where a built-in method keeps its `Journal`. By default nothing is kept.
        as_pairs: Whether a built-in method flips node pairs under a `controlled_direction`. Each
            then stands for its one allowed arc. The default is False.
        start_rows: The new nodes' features in each of `starts`. By default there are none.
        start_values: The edge values of each of `starts`, or None. By default there are none.
        budgets: In a collection, the budget of each graph that a built-in method attacks. Your
            own attack is called for one graph at a time, with that graph's `nodes` and `budget`.
            The default is None.
        deadline: The `time.time()` at which an audit's time limit ends. The default is None.

    Example:
        >>> def star(task):
        ...     return [(0, node) for node in range(1, task.budget + 1)]
        >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
        >>> graphrobust.attack(graph, star, ratio=0.004).perturbation.flips.tolist()
        [[0, 1], [0, 2]]
    """

    graph: Graph
    budget: int
    threat: Threat
    nodes: np.ndarray
    seed: int
    device: str = "auto"
    threads: int | None = None
    victim: "TrainedModel | None" = None
    starts: tuple[np.ndarray, ...] = ()
    metric: Metric = Metric()  # noqa: RUF009 (frozen)
    threat_model: ThreatModel = ThreatModel()  # noqa: RUF009 (frozen)
    goal: np.ndarray | None = None
    start_edits: tuple[Edits, ...] = ()
    earlier: Earlier | None = None
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)
    resume: Path | None = None
    as_pairs: bool = False
    start_rows: tuple[np.ndarray | None, ...] = ()
    start_values: tuple[np.ndarray | None, ...] = ()
    deadline: float | None = None
    budgets: np.ndarray | None = None

    def out_of_time(self) -> bool:
        """Whether the `deadline` has passed. An attack should then return its best so far.

        Example:
            >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
            >>> graphrobust.AttackTask(graph, 5, "evasion", graph.split.test, seed=1).out_of_time()
            False
        """
        return has_passed(self.deadline)

    @cached_property
    def clean(self) -> Graph:
        """`graph` without the earlier targets' changes, and without new nodes."""
        return self.earlier.clean if self.earlier else self.graph.without_last(len(self.new_nodes))

    @property
    def new_nodes(self) -> np.ndarray:
        """The numbers of the nodes that the threat model adds."""
        return np.arange(self.graph.num_nodes - self.threat_model.new_nodes, self.graph.num_nodes)

    @property
    def new_node_rules(self) -> NewNodeRules | None:
        """None without new nodes."""
        return self.rules.new_rows

    def with_rows(self, rows: np.ndarray) -> "AttackTask":
        """The task in which the new nodes have these features."""
        return replace(self, graph=replace(self.graph, x=with_rows(self.clean.x, rows)))

    def without_new_nodes(self) -> "AttackTask":
        """The task on the clean graph, with no threat model."""
        graph = self.graph.without_last(len(self.new_nodes))
        nodes = self.nodes[self.nodes < graph.num_nodes]
        free: dict[str, Any] = {"goal": None, "threat_model": ThreatModel(), "as_pairs": False}
        return replace(self, graph=graph, nodes=nodes, **free)

    @property
    def is_restricted(self) -> bool:
        """Whether more than the budget limits it: a threat model, types or items."""
        is_stated = self.threat_model.words.keys() - {"edge_values"}
        return bool(is_stated or self.graph.schema or self.graph.items)

    @property
    def goal_nodes(self) -> np.ndarray | None:
        """Those that the `goal` depends on: the goal itself, or the ends of its pairs."""
        return None if self.goal is None else self._predicted.nodes_of(self.goal)

    def shared(self, key: Any, make: Callable[[], T]) -> T:
        """`make()`, computed once for all targets and budgets. It may depend only on `clean`."""
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]

    @cached_property
    def rules(self) -> AllowedChanges:
        """For the graph's own node numbers. The attack may spend them as it goes."""
        return self.allowed_changes()

    @property
    def feature_rules(self) -> FeatureRules | None:
        """None without a feature budget."""
        return self.rules.features

    @property
    def value_rules(self) -> EdgeValueRules | None:
        """None if new edges carry the typical weight and features, or none at all."""
        return self.rules.values

    @property
    def label_rules(self) -> LabelRules | None:
        """None without a label budget."""
        return self.rules.labels

    def carrying(
        self, flips: Any, values: np.ndarray | None, usual: Any = None, single_arcs: bool = True
    ) -> "AttackTask":
        """The task on a graph whose arcs are `Arcs.carrying` these values."""
        arcs = self.graph.arcs
        if arcs is None or (values is None and usual is None):
            return self
        arcs = arcs.carrying(flips, values, single_arcs and arcs.directed, usual)
        return replace(self, graph=replace(self.graph, arcs=arcs))

    def allowed_changes(self) -> AllowedChanges:
        """A new one, with nothing of this task spent."""
        own = (self.nodes, self.goal, self.earlier, self.memo, self.as_pairs)
        return AllowedChanges(self.threat_model, self.graph, *own)

    def allowed_in_view(self) -> AllowedChanges:
        """The same for the nodes as `view` numbers them."""
        return self.allowed_changes().among(self.nodes)

    def random_flips(
        self,
        count: int,
        made: np.ndarray,
        single_arcs: bool = False,
        anchors: np.ndarray | None = None,
        suits: PairTest | None = None,
    ) -> np.ndarray:
        """`AllowedChanges.sample`, with a stream of random numbers for each target.

        A new node of free degree could link to all. Such links are no budget to use up, so where
        only the controlled nodes have one, each flip uses theirs.
        """
        stated = self.threat_model
        is_free = stated.new_node_degree is None and stated.local_budget is None
        if stated.new_nodes and is_free and stated.controlled_budget is not None:
            suits = partial(_touching, self.mask(np.array(stated.controlled_nodes)), suits)
        rng = self.rng(3 if self.goal is None else 8 + int(self.goal[0]))
        return self.allowed_changes().sample(count, rng, made, single_arcs, anchors, suits)

    def random_additions(self, anchors: np.ndarray | None = None) -> np.ndarray:
        """Allowed new edges at the nodes of a mask, as many as the budget has."""

        def is_new(pairs: np.ndarray, present: bool) -> np.ndarray:
            return np.full(len(pairs), not present)

        none, single = no_flips(self.graph), self.graph.directed
        return self.random_flips(self.budget, none, single, anchors, is_new)

    def possible_flips(self, made: np.ndarray, single_arcs: bool) -> int:
        """`made`, and as many more of the budget as were allowed. Targets must be touched."""
        if len(made) >= self.budget:
            return len(made)
        anchors = None  # unless it controls the targets, an attacker works through other nodes
        if (goal := self.goal_nodes) is not None and self.allowed_changes().controlled[goal].all():
            anchors = self.mask(goal)
        further = self.random_flips(self.budget - len(made), made, single_arcs, anchors)
        return len(made) + len(further)

    def after(self, flips: np.ndarray, edits: Edits, single_arcs: bool = False) -> "AttackTask":
        """The task on the graph with these changes, which count against its rules."""
        graph, earlier = self.allowed_changes().applied(flips, edits, single_arcs)
        return replace(self, graph=graph, earlier=earlier)

    @cached_property
    def view(self) -> View:
        """The subgraph on `nodes`. Its node i is `nodes[i]`."""
        if self.clean is self.graph:
            return view(self.graph, self._phase)
        # An inductive view would lose the new nodes, and those that a removal has cut off.
        return replace(subgraph(self.graph, self.nodes), targets=self._clean_view.targets)

    def positions(self, which: str) -> np.ndarray:
        """Where the 'train', 'val' or 'test' items, or 'all', are among those that `view` shows."""
        if which == "all":
            return np.arange(len(self._shown))
        return np.flatnonzero(np.isin(self._shown, getattr(self._predicted.split, which)))

    def goal_positions(self, targets: str = "test") -> np.ndarray:
        """The same for the `goal`, or for want of one the set `targets`."""
        if self.goal is not None:
            return np.searchsorted(self._shown, np.sort(self.goal))
        if not len(positions := self.positions(targets)):
            raise NotApplicableError(
                f"The part of the graph under attack has no {targets} node. Set other targets."
            )
        return positions

    def goal_items(self, targets: str, model: "Model", device: "torch.device") -> Items:
        """Those at `goal_positions` that count for the metric, with their `assumed_labels`."""
        places, metric = self.goal_positions(targets), self.metric
        labels = self.assumed_labels(model, device)
        if metric.name in OF_ONE_CLASS:
            assert metric.positive is not None
            positives = places[labels[places] == metric.positive]
            if not len(positives):
                name = self.graph.class_names[metric.positive]
                raise NotApplicableError(
                    f"No {targets} node is of the class '{name}', so there is no {metric.name} "
                    "to lower. Name another class, or set other targets."
                )
            places = positives if metric.name == "recall" else places
        return self._items_at(places, labels)

    def assumed_labels(self, model: "Model", device: "torch.device") -> np.ndarray:
        """For each item that `view` shows, the label that the attacker knows or the model gives."""
        import torch

        from graphrobust.attacks.surrogate import completed_labels

        items = self._predicted.items(self._phase, self._shown)
        if (items.labels != UNLABELLED).all():
            return items.labels
        with torch.no_grad():
            outputs = model(model.prepare_view(self._clean_view, device)).cpu().numpy()
        scores = items.scores(outputs)
        return completed_labels(items.labels, scores, self.metric, self._predicted.labels)

    def under_test(self, device: "torch.device") -> "ModelUnderTest":
        """The model that the attack runs: the `victim`, or for want of one the `surrogate`."""
        from graphrobust.training.model_under_test import ModelUnderTest

        return ModelUnderTest(self.victim, device) if self.victim else self.surrogate(device)

    def surrogate(self, device: "torch.device") -> "ModelUnderTest":
        """The attacker's own GCN, trained once on the clean graph."""
        from graphrobust.attacks.surrogate import trained_surrogate
        from graphrobust.training.model_under_test import ModelUnderTest

        seed = self.surrogate_seed
        fit = partial(trained_surrogate, self.clean, seed, device)
        return ModelUnderTest(self.shared(("surrogate", seed), fit), device)

    @property
    def surrogate_seed(self) -> int:
        """Unrelated to `seed`, with which a GCN of the surrogate's size would be the victim."""
        return int(np.random.default_rng([self.seed, *b"surrogate"]).integers(2**32))

    def model_under_attack(
        self, device: "torch.device", single_arcs: bool = False, seen: View | None = None
    ) -> "Victim":
        """`under_test` as a function of flips, by default on `view`."""
        from graphrobust.attacks.victim import Victim

        seen = seen or self.view
        return Victim(self.under_test(device).for_attack(seen), seen, device, single_arcs)

    def scoring_only(self, goal: Items, device: "torch.device") -> "Victim":
        """`model_under_attack` with a row for each of these pairs, and for no other."""
        assert self.view.items and isinstance(goal, RowItems)
        seen = replace(self.view, items=self.view.items.only(goal.rows))
        return self.model_under_attack(device, self.graph.directed, seen)

    def running(self) -> AbstractContextManager["torch.device"]:
        """A context in which torch is seeded and uses the task's threads. It gives the device."""
        return running_on(self.device, self.threads, self.seed)

    def rng(self, stream: int = 0) -> np.random.Generator:
        """A fresh generator that depends only on the task's seed and on `stream`.

        It is independent of other streams, and of the graph that the same seed drew.

        Args:
            stream: A whole number that names the stream. The default is 0.

        Example:
            >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
            >>> task = graphrobust.AttackTask(graph, 5, "evasion", graph.split.test, seed=1)
            >>> task.rng().random() == task.rng().random() != task.rng(1).random()
            True
        """
        return np.random.default_rng([self.seed, stream, *b"attack"])

    def mask(self, nodes: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.graph.num_nodes, dtype=bool)
        mask[nodes] = True
        return mask

    def scores(self, flips: Any = (), new_nodes: Any = None, edge_values: Any = None) -> np.ndarray:
        """Run the victim on the graph with these flips. Without a victim, a GCN stands in.

        Args:
            flips: Distinct pairs of `nodes`, k × 2, or arcs under a `controlled_direction`. They
                may exceed the budget. The default is none, which gives the clean scores.
            new_nodes: A row of features for each of the task's `new_nodes`. By default they
                keep their typical rows.
            edge_values: As in `Found`. By default new edges carry their default values.

        Returns:
            The model's outputs, with a row for each node of the graph and a column for each
            class. A node outside `nodes` has NaN. If the graph has `items`, the rows are theirs.

        Example:
            >>> def worst_of_ten(task):
            ...     clean = task.scores().argmax(axis=1)
            ...     tries = [task.rng(k).choice(100, (task.budget, 2), False) for k in range(10)]
            ...     return min(tries, key=lambda each: sum(task.scores(each).argmax(1) == clean))
            >>> worst_of_ten.aim = "adaptive"
            >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
            >>> model = graphrobust.train(graph, "gcn", params={"epochs": 20})
            >>> attacked = graphrobust.attack(graph, worst_of_ten, ratio=0.1, victim=model)
            >>> attacked.perturbation.attack.aim
            'adaptive'
        """
        with self.running():
            keys = self._flip_keys(flips)
            victim = self._victim_carrying(flips, edge_values)
            if new_nodes is not None:
                rows = np.asarray(new_nodes, np.float32)
                if rows.shape != (shape := (len(self.new_nodes), self.graph.num_features)):
                    raise InputError(f"The new nodes have the shape {rows.shape}. Give {shape}.")
                victim = victim.with_rows(rows)
            outputs = victim.outputs(keys)
        scores = np.full((len(self.graph.y), outputs.shape[1]), np.nan, np.float32)
        scores[self._rows] = outputs
        return scores

    def edge_gradients(
        self,
        flips: Any,
        pairs: Any,
        loss: "Callable[[torch.Tensor], torch.Tensor] | None" = None,
    ) -> np.ndarray | None:
        """The gradient of a loss by each pair's edge weight, on the graph with these flips.

        A pair without an edge has the weight 0. So a positive gradient speaks for adding an edge,
        and a negative one for removing it. For a PyG module that takes no `edge_weight`, the
        weight multiplies the edge's messages. The pairs then count in the layers' degrees and
        means, so ask for few at each node.

        Args:
            flips: Distinct pairs of `nodes`, k × 2, as for `scores`.
            pairs: The pairs of `nodes` to differentiate by, p × 2, with or without an edge.
            loss: A function from a tensor like `scores(flips)` to a scalar tensor. The default
                rises as the test nodes' metric falls. For labels that the task does not know, it
                uses the predictions on the clean graph.

        Returns:
            A number for each pair, or None if the model gives no finite gradient for its edges.

        Example:
            >>> def steepest(task):
            ...     pairs = task.rng().choice(100, (50, 2), replace=False)
            ...     signs = 1 - 2 * task.graph.adjacency[pairs[:, 0], pairs[:, 1]]
            ...     gains = signs * task.edge_gradients([], pairs)
            ...     return pairs[gains.argsort()[-task.budget :]]
            >>> steepest.aim = "adaptive"
            >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
            >>> model = graphrobust.train(graph, "gcn", params={"epochs": 20})
            >>> attacked = graphrobust.attack(graph, steepest, ratio=0.1, victim=model)
            >>> len(attacked.perturbation.flips) == graph.num_edges // 10
            True
        """
        import torch

        def own_loss(outputs: torch.Tensor) -> torch.Tensor:
            assert loss is not None
            scores = outputs.new_full((len(self.graph.y), outputs.shape[1]), torch.nan)
            rows = torch.as_tensor(self._rows, device=outputs.device)
            return loss(scores.index_copy(0, rows, outputs))

        with self.running():
            keys = self._keys("pairs", pairs)
            loss_of = self._default_loss if loss is None else own_loss
            return self._victim.gradients(self._flip_keys(flips), keys, loss_of)

    @property
    def _phase(self) -> Phase:
        return attacked_phase(self.threat)

    @cached_property
    def _predicted(self) -> PredictionTask:
        return task_of(self.clean)

    @cached_property
    def _shown(self) -> np.ndarray:
        return self._predicted.shown(self._phase)

    @property
    def _rows(self) -> np.ndarray:
        """What each row of the model's output is for."""
        return self._shown if self.graph.items else self.nodes

    @cached_property
    def _clean_view(self) -> View:
        return self.view if self.clean is self.graph else view(self.clean, self._phase)

    def _items_at(self, places: np.ndarray, labels: np.ndarray) -> Items:
        items = self._predicted.items(self._phase, self._shown[places])
        return replace(items, labels=labels[places])

    @cached_property
    def _victim(self) -> "Victim":
        with self.running() as device:
            return self.model_under_attack(device, self.threat_model.one_way)

    def _victim_carrying(self, flips: Any, edge_values: Any) -> "Victim":
        if edge_values is None or not len(flips):
            return self._victim
        arcs, rows = self.graph.arcs, np.asarray(edge_values, np.float32)
        rows = rows[:, None] if rows.ndim == 1 else rows
        if rows.shape != (wanted := (len(flips), len(arcs.value_names) if arcs else 0)):
            raise InputError(
                f"The edge values have the shape {rows.shape}. Give {wanted}: for each flip, the "
                "weight and the features that the graph keeps."
            )
        relations = self.rules.relations
        flips = relations.rows(np.asarray(flips)) if relations else np.asarray(flips)
        return self._victim.carrying(in_part(flips, self.nodes), rows)

    @cached_property
    def _default_loss(self) -> "Callable[[torch.Tensor], torch.Tensor]":
        import torch

        from graphrobust.metrics.losses import attack_loss, read_as_whole

        device = self._victim.device
        tests = self.positions("test")  # none when an inductive split is poisoned
        places = self.goal_positions("test" if len(tests) else "all")
        items = self._items_at(places, self.assumed_labels(self._victim.model, device))
        wanted = torch.as_tensor(items.labels, device=device)

        def loss(outputs: torch.Tensor) -> torch.Tensor:
            own = read_as_whole(self.metric, items.scores(outputs), outputs)
            return attack_loss(self.metric, "probability-margin", own, wanted)

        return loss

    def _flip_keys(self, flips: Any) -> np.ndarray:
        keys = np.sort(self._keys("flips", flips))
        if (keys[1:] == keys[:-1]).any():
            raise InputError("The flips have the same pair twice. List each one once.")
        return keys

    def _keys(self, name: str, given: Any) -> np.ndarray:
        """The victim's keys for pairs in the graph's own numbering."""
        pairs = np.asarray(given)
        if not pairs.size:
            return np.empty(0, np.int64)
        relations = self.rules.relations
        if pairs.shape[1:] not in ((2,), (3 if relations else 2,)) or pairs.dtype.kind not in "iu":
            raise InputError(
                f"The {name} are {pairs.dtype} of shape {pairs.shape}. Give k × 2 node numbers."
            )
        ends = pairs[:, :2]
        strangers = ends[self.nodes.take(np.searchsorted(self.nodes, ends), mode="clip") != ends]
        if len(strangers):
            raise InputError(f"The {name} have node {strangers[0]}. Use only those of task.nodes.")
        if (pairs[:, 0] == pairs[:, 1]).any():
            raise InputError(f"The {name} have a loop. Join two different nodes.")
        if relations:
            pairs = relations.rows(pairs)
            if fault := relations.fault(pairs[pairs[:, 2] == NO_RELATION]):
                raise InputError(f"The {name} have {fault}. Ask task.rules which are allowed.")
        return self._victim.links.keys(in_part(pairs, self.nodes))
