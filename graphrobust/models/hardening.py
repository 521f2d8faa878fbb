"""The ways to harden any model, by name. As with models, the code is imported only to be run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from graphrobust.graphs.threat_model import WORDS, refuse_label_budget
from graphrobust.metrics.thresholds import BOUGHT_BY_A_THRESHOLD
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError, choose
from graphrobust.support.params import Depth, Param, Rate
from graphrobust.support.registry import Entry

TRAIN_ON = "train_on"
WHOLE = "graph"  # the value of `train_on` that leaves training as it is
OWN_PART = "own-part"
ADVERSARIAL, NO_EDGES = "adversarial", "no-edges"
# Beside its threat model, adversarial training is against a metric, and may go on from weights.
AIM, START = "aim", "start"

_ADVERSARIAL = (
    Param("attack_steps", Depth, 20, "the attack's steps in each epoch"),
    Param("warm_up", Annotated[int, Field(ge=0, le=10**6)], 10, "epochs before the first attack"),
    Param("margin_loss", bool, True, "under attack, learn by −tanh(margin) and not cross-entropy"),
    Param("self_training", bool, True, "train on a plain model's labels for the other nodes too"),
)
_VOTE = (
    Param("parts", Annotated[int, Field(ge=2, le=1024)], 12, "the parts of the edges that vote"),
    Param(
        TRAIN_ON,
        Literal["graph", "parts", "own-part"],
        WHOLE,
        "train one model on the graph or on its parts, or a model for each part on its own-part",
    ),
)
_SMOOTH = (
    Param("p_add", Rate, 0.0, "the chance that the noise adds a missing edge"),
    Param("p_remove", Annotated[float, Field(gt=0, lt=1)], 0.9, "the chance that it removes one"),
    Param(
        "noise_samples",
        Annotated[int, Field(ge=1, le=10**6)],
        1000,
        "the noisy graphs that vote on a prediction",
    ),
    Param(TRAIN_ON, Literal["graph", "noise"], WHOLE, "train on the graph, or on noise"),
)
METHODS = {
    entry.name: entry
    for entry in (
        Entry(
            ADVERSARIAL,
            "graphrobust.defences.adversarial:Adversarial",
            "Training on a graph that is attacked afresh in each epoch",
            _ADVERSARIAL,
        ),
        Entry(
            "vote",
            "graphrobust.defences.voting:Voting",
            "A majority over disjoint parts of the edges, with an exact certificate",
            _VOTE,
        ),
        Entry(
            "smooth",
            "graphrobust.defences.smoothing:Smoothing",
            "A majority over random noise on the edges, with a probable certificate",
            _SMOOTH,
        ),
        Entry(
            NO_EDGES,
            "graphrobust.defences.no_edges:NoEdges",
            "Predicting without the edges, which no flip can then move",
        ),
    )
}
CERTIFIABLE = ("vote", "smooth")


def is_monotone(model: str | None, harden: str | None) -> bool:
    """Whether no addition can lower a node's risk. A wrapper's votes have their own proof."""
    return model == "monotone" and harden not in CERTIFIABLE


def rising_class(trained: Any) -> int:
    """The class of a trained `monotone` whose risk no addition lowers."""
    return int(trained.weights["positive"])


def is_certifiable(model: str | None, harden: str | None) -> bool:
    return harden in CERTIFIABLE or is_monotone(model, harden)


@dataclass(frozen=True)
class Hardening:
    """A way to harden. Its settings are among the model's own, where `--set` and `--tune` reach.

    `against` is the threat model of adversarial training, in its words and with its `ratio`.
    """

    method: str
    against: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(given: Any, against: Mapping[str, Any] | None = None) -> "Hardening":
        if isinstance(given, Hardening):
            return given
        if not isinstance(given, str):
            raise InputError(f"Cannot harden by {given!r}. Name one of: {', '.join(METHODS)}.")
        return Hardening(choose("way to harden", given, METHODS), against or {})

    @staticmethod
    def asked_for(harden: Any, words: Mapping[str, Any]) -> "Hardening | None":
        """`words` are `ratio` and those of a threat model, with None for one that was left out."""
        for word in words:
            choose("argument", word, ("ratio", *WORDS))
        refuse_label_budget(words, "Training")
        against = {word: value for word, value in words.items() if value is not None}
        hardening = None if harden is None else Hardening.of(harden, against)
        if against and (hardening is None or hardening.method != ADVERSARIAL):
            raise InputError(
                f"--{next(iter(against)).replace('_', '-')} states what adversarial training is "
                "against. Add --harden adversarial, or leave it out."
            )
        return hardening

    def aimed_at(self, **scoring: Any) -> "Hardening":
        """Adversarial training with this `metric`, `positive`, `threshold` and `at_precision`."""
        given = {key: value for key, value in scoring.items() if value is not None}
        aim = dict(self.against.get(AIM, {}))
        if (
            given.keys() & {"threshold", "at_precision"}
            and aim.get("metric") in BOUGHT_BY_A_THRESHOLD
        ):
            aim = {key: aim[key] for key in aim.keys() & {"metric", "positive"}}
        aim |= given
        is_plain = aim.get("metric", "accuracy") == "accuracy" and "threshold" not in aim
        if self.method != ADVERSARIAL or is_plain:
            return self
        return replace(self, against={**self.against, AIM: dict(sorted(aim.items()))})

    @property
    def chooses_threshold(self) -> bool:
        return self.against.get(AIM, {}).get("metric") in BOUGHT_BY_A_THRESHOLD

    @property
    def entry(self) -> Entry:
        return METHODS[self.method]

    @property
    def digest(self) -> str:
        """A file of nodes is known by what it holds, also where a text names it."""
        texts = (value for value in self.against.values() if isinstance(value, str))
        return cache_key(settings_of(self), [*map(Path, filter(os.path.isfile, texts))])

    @property
    def reads_files(self) -> bool:
        return any(isinstance(value, Path) for value in self.against.values())

    def check(self, params: Mapping[str, Any], fixed_by: str | None) -> None:
        """`fixed_by` names what takes the trainer's place, if anything does."""
        if self.method == "smooth" and params["p_add"] + params["p_remove"] >= 1:
            raise InputError(
                "p_add and p_remove must sum to less than 1, or the noise leaves nothing of the "
                "graph. Lower one, as in --set p_add=0.001 --set p_remove=0.6."
            )
        if fixed_by and self.method != NO_EDGES and params.get(TRAIN_ON) not in (WHOLE, OWN_PART):
            what = (
                f"{TRAIN_ON}={params[TRAIN_ON]}" if TRAIN_ON in params else "--harden adversarial"
            )
            raise InputError(
                f"{what} needs the built-in trainer, and not {fixed_by}. Leave one of them out."
            )
