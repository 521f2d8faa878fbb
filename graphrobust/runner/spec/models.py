"""A spec's models: their keys, and what they resolve to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from graphrobust.models import MODELS
from graphrobust.models.entry import ModelEntry
from graphrobust.models.hardening import Hardening
from graphrobust.runner.model_steps import Recipe
from graphrobust.runner.spec.choices import Choice, Objects
from graphrobust.runner.spec.parts import (
    Fraction,
    Name,
    Names,
    Part,
    ThreatName,
    number,
    one_or_more,
)
from graphrobust.runner.spec.threats import Count, ThreatKeys
from graphrobust.runner.user_code import Code
from graphrobust.support.errors import InputError
from graphrobust.support.params import Positive
from graphrobust.support.registry import route_to
from graphrobust.verdicts.certification import (
    CONFIDENCE,
    RADII,
    SAMPLES,
    Certification,
    Radius,
    require_certifiable,
)

_CLAIMS = ("trained_on_split", "trained_on_poisoned")

Radii: Any = one_or_more(number(Radius))


class CertifySpec(Part):
    """Certified scores of a voting or smoothed model, which join its clean cell."""

    radius: Radii = list(RADII)
    samples: Count = SAMPLES
    confidence: Fraction = CONFIDENCE
    threat: ThreatName = "evasion"
    flips: Name = "both"


def _as_keys(given: Any) -> Any:
    return given if isinstance(given, dict) else {"radius": given}


_Certify: Any = Annotated[
    CertifySpec, BeforeValidator(_as_keys, json_schema_input_type=CertifySpec | Radii)
]


class ModelSpec(ThreatKeys):
    """A built-in model, or your own as file.py:Class or module:Class."""

    bare = "model"

    model: Name
    name: Name | None = None
    params: dict[str, Any] = {}
    tune: Any = None
    """Lists of values to choose from by validation, `default` for its own grid, or false."""
    sweep: dict[str, Any] = {}
    """Lists of values for parameters. Each combination is a model of its own."""
    procedure: Name | None = None
    """Your own training, as file.py:function or module:function."""
    graph_input: Name | None = None
    """dense, sparse, dense-normalized or sparse-normalized, for a model that takes a matrix."""
    harden: Name | None = None
    """adversarial, vote or smooth, whose settings go in `params`."""
    ratio: number(Positive) | None = None  # type: ignore[valid-type]
    """For adversarial training: the budget, beside the other keys of a threat model."""
    certify: _Certify | None = None
    """The radii at which to certify a voting or smoothed model."""
    weights: str | None = None
    """Trained weights to use, with nothing fitted. It may name {dataset} and {seed}."""
    trained_on_split: bool = False
    """The weights were trained on exactly this graph's split, though it is a random one."""
    trained_on_poisoned: bool = False
    """The weights were trained on the poisoned graph. They may name {attack} and {ratio}."""
    datasets: Names | None = None
    """Only on these."""


@dataclass(frozen=True)
class ModelChoice(Choice):
    """`params` are the model's own, as its entry spells them."""

    recipe: Recipe
    entry: ModelEntry
    params: dict[str, Any]
    spec: ModelSpec
    certification: Certification | None = None

    @property
    def claims(self) -> dict[str, bool]:
        return {claim: True for claim in _CLAIMS if getattr(self.spec, claim)}


def model_choice(spec: ModelSpec, folder: Path, objects: Objects) -> ModelChoice:
    if spec.weights and (spec.tune or spec.procedure):
        raise InputError("With 'weights' nothing is fitted, so leave out 'tune' and 'procedure'.")
    if not spec.weights and (claims := [claim for claim in _CLAIMS if getattr(spec, claim)]):
        raise InputError(f"'{claims[0]}' is about given weights. Add 'weights', or leave it out.")
    code = Code.named(spec.model, folder, objects, MODELS.__getitem__)
    procedure = Code.named(spec.procedure, folder, objects) if spec.procedure else None
    words, *more = spec.threat_words(folder)
    if more:
        raise InputError("A model is trained against one budget. Give one flips_per_target.")
    hardening = Hardening.asked_for(spec.harden, {"ratio": spec.ratio, **words})
    certification = None
    if spec.certify:
        require_certifiable(code.name, hardening.method if hardening else None)
        settings = spec.certify.model_dump()
        certification = Certification(settings.pop("radius"), **settings)
    recipe = Recipe(code, procedure, spec.graph_input, hardening)
    entry = recipe.entry()
    params = route_to(entry, spec.params)
    resolved = entry.resolve(params)
    traits = {
        **{key: value for key, value in resolved.items() if key in params},
        **spec.model_dump(include={"tune", "weights", "procedure", "graph_input"}),
        "harden": hardening and hardening.method,
        **{word: getattr(spec, word) for word in (hardening.against if hardening else ())},
    }
    return ModelChoice(
        spec.name or "", code.name, traits, recipe, entry, params, spec, certification
    )
