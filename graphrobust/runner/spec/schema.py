"""The shape of a spec, which is also the source of its JSON Schema."""

from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from graphrobust.analysis.homophily import DEFAULT_HOPS
from graphrobust.runner.spec.attacks import AttackSpec
from graphrobust.runner.spec.datasets import DatasetSpec
from graphrobust.runner.spec.models import ModelSpec, Radii
from graphrobust.runner.spec.parts import (
    Fraction,
    Lengths,
    Metric,
    Name,
    Names,
    Part,
    Ratios,
    Seeds,
    ThreatName,
    number,
    one_or_more,
    word,
)
from graphrobust.runner.spec.report import ReportSpec
from graphrobust.runner.spec.threats import Counts
from graphrobust.runner.spec.yaml_file import Place, YamlFile
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.support.params import DEFAULT_SEED, Count

PACKAGED = Path(__file__).parents[2] / "specs"

P = TypeVar("P", bound=Part)


class GateSpec(Part):
    """Limits on the mean over seeds, for each dataset, attack, ratio and model that it matches."""

    dataset: Names | None = None
    method: Names | None = None
    """An attack's method or name, or `clean`."""
    threat: ThreatName | None = None
    aim: word(Literal["blind", "transfer", "adaptive"]) | None = None  # type: ignore[valid-type]
    ratio: Ratios | None = None
    flips_per_target: Counts | None = None
    radius: Radii | None = None
    """Test the certified scores at these radii, of the models that have `certify`."""
    model: Names | None = None
    min_accuracy: Fraction | None = None
    max_drop: Fraction | None = None
    min_flips: number(Count) | None = None  # type: ignore[valid-type]
    """For an audit of targets: none that was right may turn with fewer flips."""
    baseline: str | None = None
    """An earlier results folder, whose means must not be undercut by more than `tolerance`."""
    tolerance: Fraction | None = None
    allow_unspent: bool | None = None
    """Accept an attack that made under 90% of the flips that it could have."""


class Spec(Part):
    """A graphrobust benchmark: datasets × attacks × ratios × models × seeds."""

    spec_version: Literal[1] = 1
    name: Name | None = None
    description: str = ""
    datasets: one_or_more(DatasetSpec, DatasetSpec | str)  # type: ignore[valid-type]
    attacks: one_or_more(AttackSpec) = []  # type: ignore[valid-type]
    models: one_or_more(ModelSpec, ModelSpec | str)  # type: ignore[valid-type]
    seeds: Seeds = [DEFAULT_SEED]
    params: dict[str, Any] = {}
    """Parameters for every model that has the key."""
    tune: word(Literal["default"]) | None = None  # type: ignore[valid-type]
    """`default` tunes each model that has no `tune` of its own over its own grid."""
    tune_on: word(Literal["every-seed", "first-seed"]) = "every-seed"  # type: ignore[valid-type]
    metric: Metric = "accuracy"
    """What the tables and the gates use."""
    positive: Name | None = None
    """The class that recall, precision and their kin are about."""
    threshold: Fraction | None = None
    """The probability from which a node counts as positive."""
    at_precision: Fraction | None = None
    """The precision that `recall_at_precision` must reach."""
    allow_unspent: bool = False
    """For every gate that does not say otherwise."""
    hops: Lengths = list(DEFAULT_HOPS)
    spectrum: bool = False
    """Add the spectral view of each learned filter."""
    peak_memory: bool = False
    """Train each model once more, in a process of its own, to measure its memory."""
    gates: one_or_more(GateSpec) = []  # type: ignore[valid-type]
    report: ReportSpec | None = None


def packaged_specs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PACKAGED.glob("*.yaml"))}


def find_spec(text: str) -> Path:
    """A file, or else the name of a packaged spec."""
    if Path(text).is_file() or Path(text).suffix or len(Path(text).parts) > 1:
        return Path(text)
    if text.lower() not in packaged_specs():
        raise unknown_name("packaged spec or file", text, packaged_specs())
    return packaged_specs()[text.lower()]


def parse_spec(file: YamlFile) -> Spec:
    return parsed(Spec, file.value, file)


def parsed(kind: type[P], value: Any, file: YamlFile, within: Place = ()) -> P:
    """`value`, which is at `within` in the file, as a valid part."""
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise _explained(error.errors()[0], file, within) from None


def _explained(fault: Any, file: YamlFile, within: Place) -> InputError:
    place, kind = (*within, *fault["loc"]), fault["type"]
    key = next((f"'{step}'" for step in reversed(place) if isinstance(step, str)), "the spec")
    if kind == "unknown_key":
        return file.error((*place, fault["ctx"]["key"]), fault["msg"])
    if kind == "missing":
        return file.error(place, f"{key} is missing. Add it.")
    if kind == "too_short" or fault["input"] is None:
        return file.error(place, f"There is nothing in {key}. Give a value, or leave it out.")
    problem = fault["msg"].replace("Input should", "it should")
    if kind == "string_pattern_mismatch":
        is_plain = "A-Za-z" in fault["ctx"]["pattern"]
        wanted = "plain letters, digits, - and _" if is_plain else "text without control characters"
        problem = f"it should be {wanted}"
    return file.error(place, f"Cannot use {str(fault['input'])[:60]} in {key}: {problem}.")


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Spec.model_json_schema()}
