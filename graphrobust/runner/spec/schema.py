"""The shape of a spec, which is also the source of its JSON Schema.

A key that is an option of a command too comes from that option's declaration. The others are
declared here, each with its help below it.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, SkipValidation, ValidationError

from graphrobust.runner.spec.keys import (
    FLIPS_PER_TARGET,
    LABEL_BUDGET,
    Metric,
    Names,
    Part,
    ThreatKeys,
    kind_of,
    number,
    one_or_more,
    with_keys,
    word,
)
from graphrobust.runner.spec.report import ReportSpec
from graphrobust.runner.spec.yaml_file import Place, YamlFile
from graphrobust.support import options
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.support.option_names import AsKeys, respelt
from graphrobust.support.params import DEFAULT_SEED, Name, Share

PACKAGED = Path(__file__).parents[2] / "specs"

P = TypeVar("P", bound=Part)

_UNION_STEPS = ("int", "float", "str")  # where pydantic says which of several types it tried
_OF_AN_AUDIT = (options.EFFORT.name, options.TIME_LIMIT.name)
_PARAMS = options.PARAMS({}, kind=dict[str, Any], several=False)


def _truth_as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


# These are checked later, so that a dataset's name shows each as it was written.
_AS_WRITTEN: dict[str, Any] = {
    param.name: Annotated[param.kind, SkipValidation] for param in options.CSBM
}
_DatasetKeys: Any = with_keys(
    *options.GRAPH,
    class_order=one_or_more(Annotated[Name, BeforeValidator(_truth_as_text)], Name | bool | int),
    decimal=Literal[".", ","],
    edges=str | list[str] | dict[str, str],
    node_table=str | list[str] | dict[str, str],
    **_AS_WRITTEN,
)


class DatasetSpec(_DatasetKeys):
    """A graph, with the options of `generate`."""

    bare = "dataset"

    dataset: str | None = None
    """A dataset's name, a graph file, a folder or a zip."""
    name: Name | None = None
    """What results and gates call it."""
    params: dict[str, Any] = {}
    """Model parameters on this dataset, as `key` or `model.key`."""
    optional: bool = False
    """Skip its cells, and do not fail them, if its files cannot be had."""


_AttackKeys: Any = with_keys(
    options.METHOD,
    options.RATIO(several=True),
    options.THREAT,
    _PARAMS,
    options.BACKEND,
    options.START(
        help="Attacks listed before it for search or meta-pgd to go on from, or itself for its "
        "smaller ratio."
    ),
    options.OWN_ATTACKS(help="For `audit`: your own attacks, which join the suite."),
    options.FROM(
        help=f"{options.FROM.help} It may name {{dataset}}, {{ratio}}, {{flips_per_target}}, "
        "{label_budget}, {seed} and {run}."
    ),
    options.FROM_HOLDS,
    base=ThreatKeys,
)


class AttackSpec(_AttackKeys):
    """An attack to run, `audit` for the worst case of many, or with `from` one to adopt."""

    name: Name | None = None
    """What results and gates call it."""
    aim: word(Literal["transfer", "adaptive"]) | None = None  # type: ignore[valid-type]
    """`adaptive` attacks each trained model itself."""
    sweep: dict[str, Any] = {}
    """Lists of values for parameters. Each combination is an attack of its own."""
    datasets: Names | None = None
    """Only on these."""


_CertifyKeys: Any = with_keys(*options.CERTIFICATE)


class CertifySpec(_CertifyKeys):
    """Certified scores of a voting, smoothed or monotone model, which join its clean cell."""


def _as_keys(given: Any) -> Any:
    return given if isinstance(given, dict) else {"radius": given}


_Certify: Any = Annotated[
    CertifySpec,
    BeforeValidator(_as_keys, json_schema_input_type=CertifySpec | kind_of(options.RADIUS)),
]
_ModelKeys: Any = with_keys(
    replace(options.MODEL, default=...),  # which must be given
    _PARAMS,
    options.TUNE(
        help="Lists of values to choose from by validation, `default` for its own grid, or false."
    ),
    *(
        options.PROCEDURE,
        options.GRAPH_INPUT,
        options.HARDEN,
        options.TRAINING_RATIO,
    ),
    options.WEIGHTS(
        help=f"{options.WEIGHTS.help} It may name {{dataset}} and {{seed}}, and for a poisoned "
        "graph {attack}, {ratio} and {label_budget}."
    ),
    *options.CLAIMS,
    *options.OWN_THRESHOLD,
    base=ThreatKeys,
    tune=Any,
)


class ModelSpec(_ModelKeys):
    """A built-in model, or your own as file.py:Name, module:Name or an exported model's file."""

    bare = "model"

    name: Name | None = None
    """What results and gates call it."""
    sweep: dict[str, Any] = {}
    """Lists of values for parameters. Each combination is a model of its own."""
    certify: _Certify | None = None
    """The radii at which to certify a voting, smoothed or monotone model."""
    datasets: Names | None = None
    """Only on these."""


_GateKeys: Any = with_keys(
    options.THREAT(help="Test only the attacks of this threat.", unset="both"),
    options.RATIO(help="Test only these ratios.", unset="all", several=True),
    FLIPS_PER_TARGET(help="Test only these budgets for targets.", unset="all"),
    LABEL_BUDGET(help="Test only these label budgets.", unset="all"),
    options.RADIUS(None, help="Test the certified scores at these radii, in place of attacks."),
    *options.GATES,
    options.MIN_FLIPS,
    options.MAX_SUCCESS_RATE,
    options.ALLOW_UNSPENT(None, unset="the spec's"),
    options.METRIC(None, help="The metric that this gate tests.", unset="the spec's"),
    metric=Metric,
)


class GateSpec(_GateKeys):
    """Limits on the mean over seeds, for each dataset, attack, ratio and model that it matches."""

    name: Name | None = None
    """What messages and reports call it. By default its number."""
    dataset: Names | None = None
    """Test only these datasets."""
    method: Names | None = None
    """Test only these attacks, by method or name, or `clean`."""
    aim: word(Literal["blind", "transfer", "adaptive"]) | None = None  # type: ignore[valid-type]
    """Test only the attacks of this aim."""
    model: Names | None = None
    """Test only these models."""
    baseline: str | None = None
    """An earlier results folder, whose means must not be undercut by more than `tolerance`."""
    tolerance: number(Share) | None = None  # type: ignore[valid-type]
    """How far a mean may be below the baseline's, as a fraction."""


_SpecKeys: Any = with_keys(
    options.SEED((DEFAULT_SEED,), help="Everything is repeated for each seed.", several=True),
    _PARAMS(help="Parameters for every model that has the key."),
    *options.SCORING,
    options.ALLOW_UNSPENT(help=f"{options.ALLOW_UNSPENT.help} A gate may say otherwise."),
    options.HOPS,
    metric=Metric,
)


class Spec(_SpecKeys):
    """A graphrobust benchmark: datasets × attacks × ratios × models × seeds."""

    spec_version: Literal[1] = 1
    """The version of these keys."""
    name: Name | None = None
    """Of the benchmark and of its folder. By default the file's."""
    description: str = ""
    """What the benchmark is for."""
    datasets: one_or_more(DatasetSpec, DatasetSpec | str)  # type: ignore[valid-type]
    """The graphs."""
    attacks: one_or_more(AttackSpec) = []  # type: ignore[valid-type]
    """The attacks. The clean graph is always measured."""
    models: one_or_more(ModelSpec, ModelSpec | str)  # type: ignore[valid-type]
    """The models."""
    tune: word(Literal["default"]) | None = None  # type: ignore[valid-type]
    """`default` tunes each model that has no `tune` of its own over its own grid."""
    tune_on: word(Literal["every-seed", "first-seed"]) = "every-seed"  # type: ignore[valid-type]
    """`first-seed` tunes once, and gives the other seeds the chosen values."""
    spectrum: bool = False
    """Add the spectral view of each learned filter."""
    peak_memory: bool = False
    """Train each model once more, in a process of its own, to measure its memory."""
    gates: one_or_more(GateSpec) = []  # type: ignore[valid-type]
    """The limits that decide the exit status."""
    report: ReportSpec | None = None
    """What the tables and figures show."""


KEYS = AsKeys(
    [
        *(each for part in (AttackSpec, ModelSpec, DatasetSpec, Spec) for each in part.options),
        *(*CertifySpec.options, *GateSpec.options),
        *(options.EFFORT, options.TIME_LIMIT, options.TRUE_LABELS, options.VICTIM),
    ]
)


def with_keys_named(message: str) -> str:
    """A message about a spec's results, for whoever runs it or reports on it."""
    return respelt(KEYS(message))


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
    keys = [step for step in map(str, place) if step.isidentifier() and step not in _UNION_STEPS]
    key = f"'{keys[-1]}'" if keys else "the spec"
    if kind == "unknown_key" and keys[-1:] == ["attacks"] and fault["ctx"]["key"] in _OF_AN_AUDIT:
        name = fault["ctx"]["key"]
        message = f"An audit's '{name}' is a parameter. Write it as `params: {{{name}: …}}`."
        return file.error((*place, name), message)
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
    """For editors, with each option named as a key."""

    def spelt(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {key: spelt(item, key) for key, item in value.items()}
        return KEYS(value) if key == "description" and isinstance(value, str) else value

    schema = spelt(Spec.model_json_schema())
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
