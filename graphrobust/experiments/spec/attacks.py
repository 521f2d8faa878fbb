"""A spec's attacks: their keys, and what they resolve to."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from graphrobust.attacks import ATTACKS, reference
from graphrobust.experiments.execution.code import Code
from graphrobust.experiments.spec.choices import Choice
from graphrobust.experiments.spec.parts import Name, Names, Part, Ratios, ThreatName, word
from graphrobust.support.errors import InputError


class AttackSpec(Part):
    """An attack to run, or with `from` to adopt."""

    method: Name | None = None
    name: Name | None = None
    ratio: Ratios
    threat: ThreatName | None = None
    aim: word(Literal["transfer", "adaptive"]) | None = None  # type: ignore[valid-type]
    """`adaptive` attacks each trained model itself."""
    params: dict[str, Any] = {}
    backend: word(Literal["native", "deeprobust"]) = "native"  # type: ignore[valid-type]
    from_file: str | None = Field(None, alias="from")
    """A perturbation made elsewhere. It may name {dataset}, {ratio}, {seed} and {run}, the seed's position from 0."""
    from_holds: Literal["flips", "edges"] | None = None
    datasets: Names | None = None
    """Only on these."""


@dataclass(frozen=True)
class AttackChoice(Choice):
    """`code` is None for an adopted one."""

    code: Code | None
    threat: str
    aim: str | None
    params: Mapping[str, Any]
    greedy: bool
    spec: AttackSpec


def attack_choice(spec: AttackSpec, folder: Path) -> AttackChoice:
    if spec.from_file is not None:
        if spec.threat is None or spec.params or spec.aim or spec.backend != "native":
            raise InputError("With 'from', give the 'threat', and no 'params', 'aim' or 'backend'.")
        method = (spec.method or "adopted").strip().lower()
        traits = {"threat": spec.threat, "backend": "adopted"}
        return AttackChoice(
            spec.name or "", method, traits, None, spec.threat, None, {}, False, spec
        )
    if spec.method is None or spec.from_holds:
        raise InputError("Give a 'method' to run, or a file to adopt in 'from'.")
    code = Code.named(spec.method, folder, ATTACKS.__getitem__)
    entry = ATTACKS[code.target if code.files else code.name]
    params, threat = entry.resolve(spec.params), spec.threat or entry.threat
    if spec.aim == "adaptive":
        entry.require_aimable(threat, spec.backend)
    if spec.backend == "deeprobust":
        reference.check(entry, params)
    aim = "adaptive" if spec.aim == "adaptive" else entry.aim
    traits = {"threat": threat, "aim": aim, "backend": spec.backend, **params}
    greedy = entry.greedy and spec.backend == "native"
    return AttackChoice(spec.name or "", code.name, traits, code, threat, aim, params, greedy, spec)
