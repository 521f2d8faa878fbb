"""A spec's datasets, attacks and models, checked, with their names and settings resolved."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from graphrobust.attacks import ATTACKS, reference
from graphrobust.data import csbm
from graphrobust.data.datasets import DATASETS, NAMES
from graphrobust.data.published import published_files
from graphrobust.data.sources import refuse_unused
from graphrobust.data.splits import check_recipe, is_recipe
from graphrobust.experiments.execution.code import Code
from graphrobust.experiments.execution.steps import Input, entry_of
from graphrobust.experiments.spec.schema import AttackSpec, DatasetSpec, ModelSpec
from graphrobust.models import MODELS
from graphrobust.models.entry import ModelEntry
from graphrobust.support.digest import digest, file_digest
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.support.params import resolve


@dataclass(frozen=True)
class Choice:
    """`name` is what reports call it: the user's, or `base` with the `traits` that set it apart."""

    name: str
    base: str
    traits: Mapping[str, Any]

    def answers_to(self, word: str) -> bool:
        return word.strip().lower() in (
            self.name.lower(),
            self.base.lower(),
            self.base.rpartition(":")[2].lower(),
        )


@dataclass(frozen=True)
class DatasetChoice(Choice):
    options: Mapping[str, Any]
    content: str
    spec: DatasetSpec


@dataclass(frozen=True)
class AttackChoice(Choice):
    """`code` is None for an adopted one."""

    code: Code | None
    threat: str
    aim: str | None
    params: Mapping[str, Any]
    greedy: bool
    spec: AttackSpec


@dataclass(frozen=True)
class ModelChoice(Choice):
    code: Code
    entry: ModelEntry
    weights: Input | None
    spec: ModelSpec


C = TypeVar("C", bound=Choice)


def user_input(text: str, folder: Path) -> Input:
    path, published = folder / Path(text).expanduser(), published_files().get(text)
    if published and not path.exists():
        return Input(Path(text), published.sha256)
    return Input(path.absolute(), digest(path.name, file_digest(path)))


def dataset_choice(spec: DatasetSpec, folder: Path) -> DatasetChoice:
    given = spec.model_dump(
        exclude_defaults=True, exclude={"dataset", "name", "params", "optional"}
    )
    shape = {param.name: given[param.name] for param in csbm.PARAMS if param.name in given}
    tables: dict[str, str] = {key: given[key] for key in ("edges", "node_table") if key in given}
    source = spec.dataset
    if len(tables) != (2 if source is None else 0) and not (
        shape and source is None and not tables
    ):
        raise InputError("Give either 'dataset', or both 'edges' and 'node_table'.")
    name = None if tables else (source or "csbm").strip().lower().replace("_", "-")
    options, files = dict(given), tables
    if name in NAMES:
        options = {
            **(asdict(DATASETS[name].preparation) if name in DATASETS else {}),
            **options,
            "source": name,
        }
    elif source:
        if not (
            spec.optional or Path(source).suffix or "/" in source or (folder / source).exists()
        ):
            raise unknown_name("dataset or file", source, NAMES)
        files = {"source": source}
    if name == "csbm":
        options |= csbm.check_params(resolve("csbm", csbm.PARAMS, shape))
    else:
        refuse_unused(shape, "other graphs", "a cSBM graph")
    base = (
        name
        if name in NAMES
        else Path(Path(source or tables["node_table"]).name.removesuffix(".gz")).stem
    )
    if spec.split and is_recipe(spec.split) and not (folder / spec.split).is_file():
        check_recipe(spec.split)
    elif spec.split:
        files["split"] = spec.split
    inputs = {
        key: Input(folder / text, "absent")
        if spec.optional and not (folder / text).exists()
        else user_input(text, folder)
        for key, text in files.items()
    }
    content = digest(options | {key: file.digest for key, file in inputs.items()})
    options |= {key: file.path for key, file in inputs.items()}
    return DatasetChoice(spec.name or "", str(base), given | files, options, content, spec)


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


def model_choice(spec: ModelSpec, folder: Path) -> ModelChoice:
    code = Code.named(spec.model, folder, MODELS.__getitem__)
    entry, weights = entry_of(code), user_input(spec.weights, folder) if spec.weights else None
    if weights and spec.tune:
        raise InputError("With 'weights' nothing is fitted, so there is nothing to tune.")
    resolved = {
        key: value
        for key, value in entry.resolve(spec.params).items()
        if key in map(str.lower, spec.params)
    }
    traits = {
        **(spec.params if ":" in entry.name else resolved),
        "tune": spec.tune,
        "weights": spec.weights,
    }
    return ModelChoice(spec.name or "", code.name, traits, code, entry, weights, spec)


def named(choices: Sequence[C]) -> list[C]:
    """Those that the user did not name get their base name, and what tells them from others of that base."""
    names = []
    for choice in choices:
        others = [other.traits for other in choices if other.base == choice.base and not other.name]
        apart = [
            str(value) if key in ("threat", "aim", "backend") else f"{key}={value}"
            for key, value in choice.traits.items()
            if (key, value) == ("aim", "adaptive")
            or (
                value is not None
                and any(
                    traits.get(key, value if key == "aim" else None) != value for traits in others
                )
            )
        ]
        names.append(
            choice.name or (f"{choice.base} ({', '.join(apart)})" if apart else choice.base)
        )
    return [replace(choice, name=name) for choice, name in zip(choices, names, strict=True)]


def matching(words: Sequence[str] | None, choices: Sequence[C], kind: str) -> list[C]:
    """The choices that any of `words` names; all of them for None."""
    for word in words or ():
        if not any(choice.answers_to(word) for choice in choices):
            raise unknown_name(kind, word, dict.fromkeys(choice.name for choice in choices))
    return [choice for choice in choices if words is None or any(map(choice.answers_to, words))]


def params_by_model(
    given: Mapping[str, Any], models: Sequence[ModelChoice]
) -> dict[str, dict[str, Any]]:
    """`key` is for each model that declares it, and `model.key`, which outranks it, for one."""
    found: dict[str, dict[str, Any]] = {model.name: {} for model in models}
    for text, value in sorted(given.items(), key=lambda item: "." in item[0]):
        owner, _, key = text.rpartition(".")
        declared = {model.name: [param.name for param in model.entry.params] for model in models}
        takers = (
            matching([owner], models, "model")
            if owner
            else [m for m in models if key.lower() in declared[m.name]]
        )
        if not takers:
            raise unknown_name(
                "parameter",
                key,
                dict.fromkeys(name for names in declared.values() for name in names),
            )
        for model in takers:
            model.entry.resolve({key: value})
            found[model.name][key.lower() if key.lower() in declared[model.name] else key] = value
    return found
