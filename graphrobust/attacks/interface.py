"""An attack: one interface for the built-in ones, DeepRobust's and a user's own.

An attack proposes changes for a task, and says why if it does not apply. It is never trusted:
`AllowedChanges` verifies what it returns.
"""

import copy
import inspect
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, ClassVar, Literal, cast

import numpy as np

from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.items import TASKS, require_task
from graphrobust.graphs.perturbation import THREATS
from graphrobust.graphs.threat_model import EVERYTHING, GOAL, LABELS, flag
from graphrobust.metrics.metric import METRICS, metric_name
from graphrobust.support.errors import InputError, NotApplicableError, choose
from graphrobust.support.options import AT_PRECISION, BACKEND, THRESHOLD, Threat
from graphrobust.support.params import Param, checked
from graphrobust.support.registry import Entry
from graphrobust.support.user_code import load_target

log = logging.getLogger(__name__)

Aim = Literal["blind", "transfer", "adaptive"]
AIMS: tuple[Aim, ...] = ("blind", "transfer", "adaptive")

# A built-in attack that lists these finds what they stand for in its task.
TRUE_LABELS = Param(
    "true_labels", bool, False, "read the test labels, in place of a model's predictions"
)
# Every test graph is a target, and against a wrong prediction an attack would put it right.
LABELS_OF_GRAPHS = replace(
    TRUE_LABELS(None), kind=bool | None, help=f"{TRUE_LABELS.help}; if unset, only in a collection"
)
METRIC = (
    Param(
        "metric",
        str,
        "accuracy",
        f"the figure to lower: {', '.join(METRICS)}",
    ),
    Param("positive", Any, None, "the name of the class that the metric is about"),
    Param(
        "threshold", THRESHOLD.kind | None, None, "the probability from which a node is positive"
    ),
    Param("at_precision", AT_PRECISION.kind | None, None, "the precision for recall_at_precision"),
)

OF_LABELS = (*LABELS, "controlled")  # what any attack on labels can honour

# How each of DeepRobust's attacks differs from ours, and which of our parameters it lacks.
_DIFFERENCES = {
    "dice": (
        "is not confined to test nodes, and leaves budget unspent when it runs out of edges "
        "to remove"
    ),
    "random": "only adds edges",
    "metattack": "can undo its own flips, and its degree test has a sign error",
    "minmax": "keeps only random draws, which leaves some budget unspent",
    "pgd": "has the margin loss and a fixed step size, which are weak, and keeps only random draws",
    "nettack": "can undo its own flips, and in a joint attack tests each target's degrees alone",
    "fga": "can undo its own flips, and loses its gradient for a target of which it is sure",
}
_FIXED = {
    "metattack": ("flips_per_step", "step_tolerance", "allow_singletons", "metric"),
    "minmax": ("steps", "step_size"),
    "pgd": ("step_size", "metric"),
    "nettack": ("allow_singletons",),
}


@dataclass(frozen=True)
class AttackEntry(Entry):
    """A built-in attack. Its `target` names a function `(task, **params) -> Found`.

    Attributes:
        threat: The threat model, unless the user names another.
        aim: What it is without a victim. An "adaptive" one cannot run without.
        honours: The words of a threat model that it can keep. Any other is refused by name, and
            so is a graph with types unless "relations" is among them.
        through: What it needs of a victim: its "outputs", their "gradients", its linear
            "propagation", or the gradient through its "training". None if it takes no victim.
        changes: It flips node "pairs", or single "arcs" on a directed graph, or adds "nodes". Or
            it changes only "labels", or changes labels and plants a "trigger" on their nodes.
        knows_test_labels: Unless this or the parameter `true_labels` is set, it gets a graph with
            only the training and validation labels.
        greedy: Its flips for a budget are the first of those for any larger one.
        one_target: It attacks one node at a time, so it needs targets with a budget each.
        takes_starts: It goes on from the task's `starts`.
        chooses_values: It chooses what its new edges carry, where that is free.
        tasks: What the models that it attacks may predict. Any other task is refused by name.
        for_graphs: The target that takes its own one's place on a collection of graphs.
        given: The function itself, where that was passed and not its name.
    """

    threat: Threat = "evasion"
    aim: Aim = "blind"
    honours: tuple[str, ...] = ()
    through: Literal["outputs", "gradients", "propagation", "training"] | None = None
    changes: Literal["pairs", "arcs", "nodes", "labels", "trigger"] = "pairs"
    knows_test_labels: bool = False
    greedy: bool = False
    one_target: bool = False
    takes_starts: bool = False
    chooses_values: bool = False
    tasks: tuple[str, ...] = ("node",)
    for_graphs: str | None = None
    given: Any = None

    built_in: ClassVar[bool] = True
    backend: ClassVar[str] = "native"

    def propose(self, task: AttackTask, settings: Mapping[str, Any]) -> Found:
        """Its changes, still unverified. `settings` come from `resolve`."""
        in_the_task = {param.name for param in (TRUE_LABELS, *METRIC)}
        own = {name: value for name, value in settings.items() if name not in in_the_task}
        if task.graph.task == "graph" and self.for_graphs:
            return load_target(self.for_graphs)(task, **own)
        return self.load()(task, **own)

    def load(self) -> Any:
        return self.given or super().load()

    def resolve(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        settings = super().resolve(given)
        if self.takes_metric:
            as_typed = {key.strip().lower(): value for key, value in (given or {}).items()}
            positive = as_typed.get("positive")  # a class's name keeps its case
            settings["positive"] = None if positive is None else str(positive).strip()
            settings["metric"] = metric_name(settings["metric"])
        return settings

    def on(self, backend: str) -> "AttackEntry":
        """The same attack in this implementation."""
        is_own = BACKEND.check(backend) == self.backend
        return self if is_own else DeepRobustAttack.of(self)

    @property
    def takes_metric(self) -> bool:
        """Whether its settings say which metric to lower. A user's attack reads its own."""
        return self.built_in and "metric" in self.keys

    @property
    def aimable(self) -> bool:
        return self.through is not None

    @property
    def follows_gradients(self) -> bool:
        return self.through in ("gradients", "training")

    @property
    def injects(self) -> bool:
        return self.changes == "nodes"

    @property
    def knows_types(self) -> bool:
        return "relations" in self.honours or self.changes == "labels"

    @property
    def needs_label_budget(self) -> bool:
        """Whether that is its only budget."""
        return self.changes in ("labels", "trigger")

    def require_task(self, task: str, others: Iterable["AttackEntry"]) -> None:
        able = [other.name for other in others if task in other.served]
        require_task(self._title, self.served, task, able)

    @property
    def served(self) -> tuple[str, ...]:
        return (*self.tasks, "graph") if self.for_graphs else self.tasks

    def require_types(self, others: Iterable["AttackEntry"]) -> None:
        """Refuse a graph with types if it would make edges that the schema lacks."""
        if not self.knows_types:
            alike = (each for each in others if each.needs_label_budget == self.needs_label_budget)
            able = ", ".join(other.name for other in alike if other.knows_types)
            raise NotApplicableError(
                f"{self._title} cannot keep to the node types and relations of this graph. "
                f"Use the native {able}."
            )

    @property
    def _title(self) -> str:
        return self.name if self.backend == "native" else f"DeepRobust's {self.name}"

    def unhonoured(self, words: Collection[str]) -> list[str]:
        """The parts of a threat model with these words that it cannot keep."""
        return [word for word in EVERYTHING if word in words and word not in self.honours]

    def require_applicable(
        self, words: Collection[str], others: Iterable["AttackEntry"], has_ratio: bool = False
    ) -> None:
        """Refuse a threat model that it cannot keep, and name those of the `others` that can."""
        if refused := self.unhonoured(words):
            alike = (o for o in others if o.needs_label_budget == ("label_budget" in words))
            able = [other.name for other in alike if not other.unhonoured(words)]
            remedy = f"Use the native {', '.join(able)}, or leave" if able else "Leave"
            raise NotApplicableError(
                f"{self._title} cannot honour {' or '.join(map(flag, refused))}. {remedy} that out."
            )
        if self.needs_label_budget and (has_ratio or "label_budget" not in words):
            raise InputError(
                f"{self.name} changes labels. Give --label-budget, as in --label-budget 10, "
                "and no --ratio."
            )
        if self.injects and "flips_per_target" in words:
            raise NotApplicableError(
                f"{self.name} cannot honour --flips-per-target: its new nodes serve all targets. "
                "Give --ratio."
            )
        if self.one_target and "flips_per_target" not in words:
            raise InputError(
                f"{self.name} attacks one node at a time. Give --target-nodes and "
                "--flips-per-target, and no --ratio."
            )

    def require_aimable(self, threat: str) -> None:
        """Refuse a victim that it could not attack under this threat, whatever the model."""
        if not self.aimable and not self.built_in:
            raise InputError(
                f"{self.name} cannot be aimed at a model. If it uses task.victim or task.scores, "
                "give the function the attribute aim = 'adaptive'."
            )
        if not self.aimable and self.needs_label_budget:
            raise InputError(f"{self.name} cannot be aimed at a model. Leave out --victim.")
        if not self.aimable:
            raise InputError(
                f"{self.name} cannot be aimed at a model. "
                "Use the native search, pgd, prbcd, grbcd or injection, or to poison it "
                "metattack or meta-pgd."
            )
        # By outputs alone, a built-in attack poisons through a trained copy of its victim.
        takes_a_copy = self.built_in and self.through == "outputs"
        if threat == "poisoning" != self.threat and not takes_a_copy:
            raise InputError(
                f"{self.name} attacks a trained model only after its training. Use evasion, or "
                "to poison that model metattack, meta-pgd or search."
            )
        if threat == "evasion" != self.threat and self.built_in:
            raise InputError(
                f"{self.name} is aimed at a model's training, which evasion leaves alone. "
                "Use poisoning, or search."
            )

    def obstacle(self, task: AttackTask) -> str | None:
        """What keeps it from the task's victim, if anything does, as in 'gives no gradient'."""
        from graphrobust.attacks import obstacles  # it needs torch

        assert task.victim
        if task.threat == "poisoning" and task.victim.model_entry().learns_its_graph:
            return "learns its own graph, which no attack can follow"
        if self.through == "gradients":
            only_features = self.injects or (task.threat_model.feature_budget and not task.budget)
            by = "features" if only_features else "edges"
            return obstacles.to_gradients(task.without_new_nodes(), by)
        if self.through == "propagation":
            return obstacles.to_propagation(task)
        return obstacles.to_training(task) if self.through == "training" else None


@dataclass(frozen=True)
class UsersAttack(AttackEntry):
    """A function from a task to flips or a `Found`. Its attributes say what it is."""

    built_in: ClassVar[bool] = False

    @staticmethod
    def of(name: str, target: str, given: Any = None) -> "AttackEntry":
        function = given or load_target(target)
        if not callable(function):
            raise InputError(
                f"{name} is not a function. An attack is a function from a task to flips."
            )
        signature = inspect.signature(function)
        try:
            signature.bind("task")
        except TypeError:
            raise InputError(
                f"{name} takes {signature}. An attack takes the task, and any other argument "
                "needs a default."
            ) from None
        arguments = signature.parameters.values()
        params = tuple(_param(name, each) for each in arguments if each.default is not each.empty)
        threat: Any = choose(f"{name}.threat", getattr(function, "threat", "evasion"), THREATS)
        aim: Any = choose(f"{name}.aim", getattr(function, "aim", "blind"), AIMS)
        knows = getattr(function, "knows_test_labels", False)
        is_backdoor = checked(f"{name}.backdoor", getattr(function, "backdoor", False), bool)
        return UsersAttack(
            name,
            target,
            "A user's own",
            params,
            threat=threat,
            aim=aim,
            knows_test_labels=checked(f"{name}.knows_test_labels", knows, bool),
            through="outputs" if aim == "adaptive" else None,
            given=given,
            honours=OF_LABELS if is_backdoor else EVERYTHING,  # the verifier sees to that
            changes="trigger" if is_backdoor else "pairs",
            chooses_values=True,
            tasks=TASKS,
        )

    def propose(self, task: AttackTask, settings: Mapping[str, Any]) -> Found:
        """It gets a copy of the task, and is not believed on the room or the time that it had."""
        victim = task.victim and replace(task.victim, weights=copy.deepcopy(task.victim.weights))
        arrays = ("graph", "nodes", "goal", "earlier")
        copies = {name: copy.deepcopy(getattr(task, name)) for name in arrays}
        found = self.load()(replace(task, victim=victim, **copies), **settings)
        found = found if isinstance(found, Found) else Found(found)
        returned = {} if found.labels is None else _as_changes(found.labels, task.graph.y)
        if isinstance(returned, Mapping):  # and what it wrote into its copy is proposed as well
            returned = {**_as_changes(copies["graph"].y, task.graph.y), **returned}
        found = found._replace(labels=returned)
        if isinstance(found.flips, Iterator):  # the flips are read again beside their values
            found = found._replace(flips=cast(Any, list(found.flips)))
        levelled_off = None if found.levelled_off is None else bool(found.levelled_off)
        return found._replace(levelled_off=levelled_off, exhausted=False, seconds=None)

    def obstacle(self, task: AttackTask) -> None:
        """How it reaches a model is its own affair."""


@dataclass(frozen=True)
class DeepRobustAttack(AttackEntry):
    """DeepRobust's implementation of a built-in attack, with the same parameters."""

    backend: ClassVar[str] = "deeprobust"

    @staticmethod
    def of(native: AttackEntry) -> "DeepRobustAttack":
        if native.name not in _DIFFERENCES:
            raise NotApplicableError(
                f"The deeprobust backend has {', '.join(_DIFFERENCES)}, but not {native.name}."
            )
        if find_spec("deeprobust") is None:
            raise InputError(
                "The deeprobust backend is an extra, for Python 3.13 or older. "
                "In a clone of graphrobust, run: pip install '.[deeprobust]'"
            )
        return DeepRobustAttack(
            native.name,
            "graphrobust.attacks.methods.deeprobust:propose",
            native.summary,
            native.params,
            threat=native.threat,
            aim=native.aim,
            honours=GOAL if native.one_target else (),
            knows_test_labels=native.knows_test_labels,
            one_target=native.one_target,
        )

    def propose(self, task: AttackTask, settings: Mapping[str, Any]) -> Found:
        notice = "Unlike the native attack, DeepRobust's %s %s."
        task.shared(notice, lambda: log.warning(notice, self.name, _DIFFERENCES[self.name]))
        return super().propose(task, {**settings, "method": self.name})

    def resolve(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Refuses what DeepRobust cannot do. Its PGD has the margin for our default loss."""
        settings, defaults = super().resolve(given), super().resolve()
        for name in _FIXED.get(self.name, ()):
            if settings[name] != defaults[name]:
                raise InputError(
                    f"DeepRobust's {self.name} cannot change {name}. "
                    "Leave it out, or use --backend native."
                )
        if self.name == "pgd" and settings["loss"] == defaults["loss"]:
            settings["loss"] = "margin"
        if settings.get("loss", "margin") not in ("cross-entropy", "margin"):
            raise InputError(
                "DeepRobust's losses are cross-entropy and margin. "
                "Choose one, or use --backend native."
            )
        return settings


def _as_changes(labels: Any, shown: np.ndarray) -> Any:
    """A label for each node as a mapping of those that differ. All else is left to the verifier."""
    with suppress(TypeError, ValueError):
        listed = np.asarray(labels.cpu() if hasattr(labels, "cpu") else labels)
        if listed.shape == shown.shape:
            return {node: listed[node] for node in np.flatnonzero(listed != shown)}
    return labels


def _param(attack: str, argument: inspect.Parameter) -> Param:
    kind = Any if argument.default is None else type(argument.default)
    return Param(argument.name, kind, argument.default, f"a parameter of {attack}")
