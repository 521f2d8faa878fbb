"""A spec's attacks: their keys, and what they resolve to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from graphrobust.attacks import ATTACKS, deeprobust_backend
from graphrobust.attacks.threats import require_honoured
from graphrobust.graphs.threat_model import Words, as_recorded, with_budget
from graphrobust.runner.spec.choices import Choice, Objects
from graphrobust.runner.spec.parts import Name, Names, Ratios, ThreatName, word
from graphrobust.runner.spec.threats import ThreatKeys
from graphrobust.runner.user_code import Code
from graphrobust.support.errors import InputError
from graphrobust.support.params import resolve
from graphrobust.support.registry import route_to
from graphrobust.verdicts.audit_budgets import Level, require_scorable
from graphrobust.verdicts.audit_suite import PARAMS as AUDIT_PARAMS
from graphrobust.verdicts.audit_suite import Reach, Suite, suite_for
from graphrobust.verdicts.measurement import Scoring

AUDIT = "audit"


class AttackSpec(ThreatKeys):
    """An attack to run, `audit` for the worst case of many, or with `from` one to adopt."""

    method: Name | None = None
    name: Name | None = None
    ratio: Ratios | None = None
    """Flips as a fraction of the edges. Budgets for targets or nodes make it needless."""
    threat: ThreatName | None = None
    aim: word(Literal["transfer", "adaptive"]) | None = None  # type: ignore[valid-type]
    """`adaptive` attacks each trained model itself."""
    params: dict[str, Any] = {}
    sweep: dict[str, Any] = {}
    """Lists of values for parameters. Each combination is an attack of its own."""
    backend: word(Literal["native", "deeprobust"]) = "native"  # type: ignore[valid-type]
    start: Names | None = None
    """For `search`: attacks listed before it to go on from, or itself for its smaller ratio."""
    attacks: Names | None = None
    """For `audit`: your own attacks, which join the suite."""
    from_file: str | None = Field(None, alias="from")
    """Made elsewhere. It may name {dataset}, {ratio}, {flips_per_target}, {seed} and {run}."""
    from_holds: Literal["flips", "edges"] | None = None
    datasets: Names | None = None
    """Only on these."""


@dataclass(frozen=True)
class AttackChoice(Choice):
    """`code` is None for an adopted one and for an audit.

    `threat_words` state the threat model, once for each number of flips per target.
    """

    spec: AttackSpec
    threat: str
    aim: str | None = None
    code: Code | None = None
    params: Mapping[str, Any] | None = None
    greedy: bool = False
    audit: Suite | None = None
    threat_words: Sequence[Words] = ({},)

    @property
    def budgets(self) -> list[tuple[float | None, Words]]:
        """Each ratio, or None, with its threat model. With no budget the graph is the clean one."""
        every = [
            (ratio, words) for ratio in self.spec.ratio or [None] for words in self.threat_words
        ]
        return [
            (ratio, words)
            for ratio, words in every
            if "feature_budget" in words or 0 not in (ratio, words.get("flips_per_target"))
        ]


def attack_choice(
    spec: AttackSpec, folder: Path, objects: Objects, scoring: Scoring
) -> AttackChoice:
    words = spec.threat_words(folder)
    if spec.ratio is None and not any(words):
        raise InputError("Give a 'ratio', or a budget for targets or nodes.")
    if spec.from_file is None:
        words = [with_budget(each, spec.ratio is not None) for each in words]
    elif "target_nodes" in words[0]:
        words = [{**each, "joint": True} for each in words]
    choice = _choice(spec, folder, objects, scoring)
    if choice.audit:
        choice.audit.members(Reach(), words[0])
        require_scorable(Level(None, words[0]), scoring.metric)
    if choice.code:
        require_honoured(choice.code.attack(), words[0], spec.backend)
    shared = {key: v for key, v in as_recorded(words[0]).items() if key != "flips_per_target"}
    return replace(choice, traits={**choice.traits, **shared}, threat_words=words)


def _choice(spec: AttackSpec, folder: Path, objects: Objects, scoring: Scoring) -> AttackChoice:
    if spec.from_file is not None:
        return _adopted(spec)
    if spec.method is None or spec.from_holds:
        raise InputError("Give a 'method' to run, or a file to adopt in 'from'.")
    method = spec.method.strip().lower()
    if method == AUDIT:
        ATTACKS.require_unclaimed(AUDIT)
        return _audit(spec, folder, objects)
    if spec.attacks:
        raise InputError("'attacks' joins attacks to an audit. Leave it out, or use method: audit.")
    code = Code.named(spec.method, folder, objects, ATTACKS.__getitem__)
    entry = code.attack()
    given = route_to(entry, spec.params)
    # The spec's class and threshold serve unless the attack names others.
    decides_by_threshold = spec.aim == "adaptive" and scoring.threshold is not None
    if entry.takes_metric and (given.get("metric") or decides_by_threshold):
        given = {key: value for key, value in scoring.options.items() if value is not None} | given
    params = entry.resolve(given)
    threat = spec.threat or entry.threat
    aim = "adaptive" if spec.aim == "adaptive" else entry.aim
    if aim == "adaptive":
        entry.require_aimable(threat, spec.backend)
    if spec.backend == "deeprobust":
        deeprobust_backend.check(entry, params)
    if spec.start and not entry.takes_starts:
        raise InputError(f"{entry.name} cannot go on from another attack. Leave out 'start'.")
    traits = {"threat": threat, "aim": aim, "backend": spec.backend, **params, "start": spec.start}
    greedy = entry.greedy and spec.backend == "native"
    return AttackChoice(spec.name or "", code.name, traits, spec, threat, aim, code, params, greedy)


def _adopted(spec: AttackSpec) -> AttackChoice:
    unused = spec.params or spec.aim or spec.start or spec.attacks or spec.backend != "native"
    if spec.threat is None or unused:
        raise InputError(
            "With 'from', give the 'threat', and no 'params', 'aim', 'start' or 'backend'."
        )
    method = (spec.method or "adopted").strip().lower()
    traits = {"threat": spec.threat, "backend": "adopted"}
    return AttackChoice(spec.name or "", method, traits, spec, spec.threat)


def _audit(spec: AttackSpec, folder: Path, objects: Objects) -> AttackChoice:
    if spec.aim == "transfer" or spec.start or spec.backend != "native":
        raise InputError(
            "An audit chooses its own attacks. Give it 'ratio', 'threat' and 'params'."
        )
    params = resolve(AUDIT, AUDIT_PARAMS, spec.params)
    own = [Code.named(name, folder, objects, ATTACKS.__getitem__) for name in spec.attacks or ()]
    suite = suite_for(spec.threat or "evasion", params["effort"], params["true_labels"], own)
    traits = {"threat": suite.threat, **params, "attacks": spec.attacks}
    return AttackChoice(spec.name or "", AUDIT, traits, spec, suite.threat, "adaptive", audit=suite)
