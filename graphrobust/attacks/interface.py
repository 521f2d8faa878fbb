"""What the registry knows of an attack, built in or a user's own."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from graphrobust.graphs.perturbation import THREATS, Threat
from graphrobust.graphs.threat_model import EVERYTHING
from graphrobust.metrics.metric import metric_name
from graphrobust.support.errors import InputError, choose
from graphrobust.support.params import Param, checked
from graphrobust.support.registry import Entry
from graphrobust.support.user_code import load_target

Aim = Literal["blind", "transfer", "adaptive"]
AIMS: tuple[Aim, ...] = ("blind", "transfer", "adaptive")


@dataclass(frozen=True)
class AttackEntry(Entry):
    """An attack's registration. Its target is a function `(task, **params) -> flips`.

    Attributes:
        threat: The threat model, unless the user names another.
        aim: What it is without a victim. An "adaptive" one cannot run without.
        knows_test_labels: Unless this or the parameter `true_labels` is set, the attack gets a
            graph with only the training and validation labels.
        greedy: The target is a generator `(task, flips_so_far, **params)` of further flips.
        aimable: It attacks the task's victim, if there is one.
        follows_gradients: It reaches a victim only through a gradient.
        injects: It returns an `Injection`.
        knows_arcs: It works on kept arcs, and flips single ones if they are directed.
        takes_starts: It goes on from the task's `starts`.
        resumes: The target is a function `(task, journal, **params)`, and keeps its progress there.
        outlasts_training: Under poisoning too it can be aimed, at a copy of the trained victim.
        honours: The parts of a threat model that it can keep. Any other is refused.
        reference_honours: The same for its DeepRobust backend.
        one_target: It attacks one node at a time, so it needs targets with a budget each.
        built_in: It is graphrobust's own code.
        given: The function itself, where the user passed that and not its name.
    """

    threat: Threat = "evasion"
    aim: Aim = "blind"
    knows_test_labels: bool = False
    greedy: bool = False
    aimable: bool = False
    follows_gradients: bool = False
    injects: bool = False
    knows_arcs: bool = False
    takes_starts: bool = False
    built_in: bool = False
    given: Any = None
    honours: tuple[str, ...] = ()
    reference_honours: tuple[str, ...] = ()
    one_target: bool = False
    resumes: bool = False
    outlasts_training: bool = False

    def load(self) -> Any:
        return self.given or super().load()

    @property
    def takes_metric(self) -> bool:
        """Whether its settings say which metric to lower. A user's attack reads its own."""
        return self.built_in and "metric" in self.keys

    def resolve(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        settings = super().resolve(given)
        if self.takes_metric:
            as_typed = {key.strip().lower(): value for key, value in (given or {}).items()}
            positive = as_typed.get("positive")  # a class's name keeps its case
            settings["positive"] = None if positive is None else str(positive).strip()
            settings["metric"] = metric_name(settings["metric"])
        return settings

    def unhonoured(self, words: Collection[str], backend: str = "native") -> list[str]:
        """The parts of a threat model with these words that it cannot keep."""
        kept = self.honours if backend == "native" else self.reference_honours
        return [word for word in EVERYTHING if word in words and word not in kept]

    def require_aimable(self, threat: str, backend: str) -> None:
        if not self.aimable and not self.built_in:
            raise InputError(
                f"{self.name} cannot be aimed at a model. If it uses task.victim or task.scores, "
                "give the function the attribute aim = 'adaptive'."
            )
        if not self.aimable or backend != "native":
            raise InputError(
                f"{self.name} cannot be aimed at a model. "
                "Use the native search, pgd, prbcd, grbcd or injection, or to poison it "
                "metattack or meta-pgd."
            )
        if threat == "poisoning" != self.threat and not self.outlasts_training:
            raise InputError(
                f"{self.name} attacks a trained model only after its training. Use evasion, or "
                "to poison that model metattack, meta-pgd or search."
            )
        if threat == "evasion" != self.threat and self.built_in:
            raise InputError(
                f"{self.name} is aimed at a model's training, which evasion leaves alone. "
                "Use poisoning, or search."
            )


def users_own(name: str, target: str, given: Any = None) -> AttackEntry:
    """Its parameters are its keyword arguments, and its traits are attributes of the function."""
    function = given or load_target(target)
    if not callable(function):
        raise InputError(f"{name} is not a function. An attack is a function from a task to flips.")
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
    return AttackEntry(
        name,
        target,
        "A user's own",
        params,
        threat=threat,
        aim=aim,
        knows_test_labels=checked(f"{name}.knows_test_labels", knows, bool),
        aimable=aim == "adaptive",
        given=given,
        honours=EVERYTHING,  # the verifier sees to that
    )


def _param(attack: str, argument: inspect.Parameter) -> Param:
    kind = Any if argument.default is None else type(argument.default)
    return Param(argument.name, kind, argument.default, f"a parameter of {attack}")
