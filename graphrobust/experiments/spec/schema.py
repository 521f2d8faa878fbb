"""The shape of a spec, which is also the source of its JSON Schema."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from graphrobust.analysis.homophily import DEFAULT_HOPS, Hops
from graphrobust.experiments.spec.yaml_file import YamlFile, plain_key
from graphrobust.support.errors import unknown_name
from graphrobust.support.params import DEFAULT_SEED, Ratio, Seed, Share

PACKAGED = Path(__file__).parents[2] / "specs"


def _not_truth(value: Any) -> Any:
    if isinstance(value, bool):
        raise PydanticCustomError("wrong", "Input should be a number")
    return value


def _number(kind: Any) -> Any:
    return Annotated[kind, BeforeValidator(_not_truth)]


def _word(kind: Any, spell: Callable[[str], str] = str.lower) -> Any:
    return Annotated[
        kind, BeforeValidator(lambda value: spell(value) if isinstance(value, str) else value)
    ]


def _list(kind: Any, written: Any = None) -> Any:
    """One or more, where one needs no brackets."""
    one = written or kind
    several: Any = Annotated[list[one], Field(min_length=1)]  # type: ignore[valid-type]
    wrap = BeforeValidator(
        lambda v: v if isinstance(v, list) else [v], json_schema_input_type=several | one
    )
    return Annotated[list[kind], Field(min_length=1), wrap]


Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
Names: Any = _list(Name)
Fraction: Any = _number(Share)
Ratios: Any = _list(_number(Ratio))
Seeds: Any = _list(_number(Seed))
Lengths: Any = _list(_number(Hops))
ThreatName: Any = _word(Literal["evasion", "poisoning"])
Metric: Any = _word(Literal["accuracy", "balanced_accuracy", "roc_auc"], plain_key)


class _Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    bare: ClassVar[str | None] = None  # the key that a name on its own stands for

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, given: Any) -> Any:
        if isinstance(given, str) and cls.bare:
            return {cls.bare: given}
        if not isinstance(given, dict):
            raise PydanticCustomError(
                "wrong", f"Input should be {'a name or ' * bool(cls.bare)}keys with values"
            )
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if plain_key(key) not in known:
                context = {"key": key, "message": str(unknown_name("key", key, known))}
                raise PydanticCustomError("unknown_key", "{message}", context)
        return {plain_key(key): value for key, value in given.items()}


class DatasetSpec(_Part):
    """A graph. The keys from `split` on are the options of `generate`."""

    bare = "dataset"

    dataset: str | None = None
    """A dataset's name, a graph file or an OGB folder."""
    name: Name | None = None
    params: dict[str, Any] = {}
    """Model parameters on this dataset, as `key` or `model.key`."""
    optional: bool = False
    """Skip its cells, and do not fail them, if its files cannot be had."""
    split: str | None = None
    inductive: bool = False
    largest_component: bool | None = None
    normalize_features: bool | None = None
    phi: Any = None
    phi_test: Any = None
    nodes: Any = None
    features: Any = None
    degree: Any = None
    epsilon: Any = None
    feature_strength: Any = None
    edges: str | None = None
    node_table: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    feature_columns: Names | None = None
    ignore_columns: Names | None = None
    unlabelled: str | None = None
    decimal: Literal[".", ","] | None = None


class AttackSpec(_Part):
    """An attack to run, or with `from` to adopt."""

    method: Name | None = None
    name: Name | None = None
    ratio: Ratios
    threat: ThreatName | None = None
    aim: _word(Literal["transfer", "adaptive"]) | None = None  # type: ignore[valid-type]
    """`adaptive` attacks each trained model itself."""
    params: dict[str, Any] = {}
    backend: _word(Literal["native", "deeprobust"]) = "native"  # type: ignore[valid-type]
    from_file: str | None = Field(None, alias="from")
    """A perturbation made elsewhere. It may name {dataset}, {ratio}, {seed} and {run}, the seed's position from 0."""
    from_holds: Literal["flips", "edges"] | None = None
    datasets: Names | None = None
    """Only on these."""


class ModelSpec(_Part):
    """A built-in model, or your own as file.py:Class or module:Class."""

    bare = "model"

    model: Name
    name: Name | None = None
    params: dict[str, Any] = {}
    tune: Any = None
    """Lists of values to choose from by validation, `default` for the model's own grid, or false."""
    weights: str | None = None
    """Trained weights to use. Nothing is fitted."""
    datasets: Names | None = None
    """Only on these."""


class GateSpec(_Part):
    """Limits on the mean over seeds, for each dataset, attack, ratio and model that it matches."""

    dataset: Names | None = None
    method: Names | None = None
    """An attack's method or name, or `clean`."""
    threat: ThreatName | None = None
    aim: _word(Literal["blind", "transfer", "adaptive"]) | None = None  # type: ignore[valid-type]
    ratio: Ratios | None = None
    model: Names | None = None
    min_accuracy: Fraction | None = None
    max_drop: Fraction | None = None
    baseline: str | None = None
    """An earlier results folder, whose means must not be undercut by more than `tolerance`."""
    tolerance: Fraction | None = None


class Spec(_Part):
    """A graphrobust benchmark: datasets × attacks × ratios × models × seeds."""

    spec_version: Literal[1] = 1
    name: Name | None = None
    description: str = ""
    datasets: _list(DatasetSpec, DatasetSpec | str)  # type: ignore[valid-type]
    attacks: _list(AttackSpec) = []  # type: ignore[valid-type]
    models: _list(ModelSpec, ModelSpec | str)  # type: ignore[valid-type]
    seeds: Seeds = [DEFAULT_SEED]
    params: dict[str, Any] = {}
    """Parameters for every model that has the key."""
    tune: _word(Literal["default"]) | None = None  # type: ignore[valid-type]
    """`default` tunes each model that has no `tune` of its own over its own grid."""
    tune_on: _word(Literal["every-seed", "first-seed"]) = "every-seed"  # type: ignore[valid-type]
    metric: Metric = "accuracy"
    """What the tables and the gates use."""
    hops: Lengths = list(DEFAULT_HOPS)
    spectrum: bool = False
    """Add the spectral view of each learned filter."""
    peak_memory: bool = False
    """Train each model once more, in a process of its own, to measure its memory."""
    gates: _list(GateSpec) = []  # type: ignore[valid-type]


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
    try:
        return Spec.model_validate(file.value)
    except ValidationError as error:
        first = error.errors()[0]
        place, kind = first["loc"], first["type"]
        key = next((f"'{step}'" for step in reversed(place) if isinstance(step, str)), "the spec")
        if kind == "unknown_key":
            raise file.error((*place, first["ctx"]["key"]), first["msg"]) from None
        if kind == "missing":
            raise file.error(place, f"{key} is missing. Add it.") from None
        if kind == "too_short" or first["input"] is None:
            raise file.error(
                place, f"There is nothing in {key}. Give a value, or leave it out."
            ) from None
        problem = first["msg"].replace("Input should", "it should")
        problem = (
            "it should be text without control characters"
            if kind == "string_pattern_mismatch"
            else problem
        )
        raise file.error(
            place, f"Cannot use {str(first['input'])[:60]} in {key}: {problem}."
        ) from None


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Spec.model_json_schema()}
