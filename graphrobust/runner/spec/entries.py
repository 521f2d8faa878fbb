"""What each of a spec's datasets, attacks and models resolves to: its options, code and files."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from graphrobust.attacks import ATTACKS
from graphrobust.data import csbm
from graphrobust.data.datasets import DATASETS, NAMES
from graphrobust.data.download import published_files
from graphrobust.data.edge_attributes import as_keep
from graphrobust.data.readers.edges_and_nodes import named_tables
from graphrobust.data.sources import stem
from graphrobust.data.splits import check_recipe, is_recipe
from graphrobust.data.tables.column_options import refuse_unused
from graphrobust.graphs.items import PAIR_TASKS
from graphrobust.graphs.threat_model import (
    LISTED_BUDGETS,
    Words,
    as_recorded,
    refuse_label_budget,
    threat_under,
    with_budget,
)
from graphrobust.metrics.thresholds import ThresholdRule
from graphrobust.models import MODELS
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.models.hardening import ADVERSARIAL, AIM, Hardening
from graphrobust.runner.model_steps import Recipe
from graphrobust.runner.portable_code import Code
from graphrobust.runner.spec.names import Choice, Objects
from graphrobust.runner.spec.schema import AttackSpec, DatasetSpec, ModelSpec
from graphrobust.runner.steps import Input
from graphrobust.support.cache_keys import cache_key
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.support.options import CLAIMS, CSBM, METRIC
from graphrobust.support.params import resolve
from graphrobust.support.registry import route_to
from graphrobust.verdicts.audit_budgets import AuditLevel, require_scorable
from graphrobust.verdicts.audit_suite import PARAMS as AUDIT_PARAMS
from graphrobust.verdicts.audit_suite import Reach, Suite, require_this_suite, suite_for
from graphrobust.verdicts.certification import (
    Certification,
    require_certifiable,
)
from graphrobust.verdicts.measurement import Scoring

AUDIT = "audit"

_AUDITED_METRIC = METRIC(None, kind=Any)  # in place of the spec's
_CLAIMS = [claim.name for claim in CLAIMS]
_TABLES = ("edges", "node_table", "feature_file", "label_file")
_NOT_FOR_GENERATE = {"dataset", "name", "params", "optional"}


@dataclass(frozen=True)
class DatasetChoice(Choice):
    """A graph, as the `options` of `generate`. `content` digests them and their files."""

    options: Mapping[str, Any]
    content: str
    spec: DatasetSpec


def dataset_choice(spec: DatasetSpec, folder: Path) -> DatasetChoice:
    given = spec.model_dump(exclude_defaults=True, exclude=_NOT_FOR_GENERATE)
    shape = {param.name: given[param.name] for param in CSBM if param.name in given}
    name = _dataset_name(spec, bool(shape))
    as_keep(spec.keep)  # a misspelling is refused before any work
    options = dict(given)
    if name in DATASETS:
        defaults = asdict(DATASETS[name].preparation)
        if spec.like:
            del defaults["normalize_features"]
        if spec.task not in (None, DATASETS[name].task):  # that split is of other items
            del defaults["split"]
        options = defaults | options
    if name:
        options["source"] = name
    if name == "csbm":
        options |= csbm.check_params(resolve("csbm", CSBM, shape))
    else:
        refuse_unused(shape, "other graphs", "a cSBM graph")

    def as_input(text: str) -> Input:
        is_absent = spec.optional and not (folder / text).exists()
        return Input(folder / text, "absent") if is_absent else user_input(text, folder)

    files = _files(spec, name, folder)
    inputs = _each_file(as_input, files)
    in_order = [list(tables) for tables in files.values() if isinstance(tables, dict)]
    content = cache_key(options | inputs | ({"types": in_order} if in_order else {}))
    options |= _each_file(lambda file: file.path, inputs)
    nodes = files.get("node_table")
    first = next(iter(nodes.values())) if isinstance(nodes, dict) else nodes
    base = name or stem(Path(spec.dataset or first or spec.label_file or _edges_alone(files)))
    return DatasetChoice(spec.name or "", base, given | files, options, content, spec)


def _edges_alone(files: Mapping[str, Any]) -> str:
    """The table of edges, which a task on pairs needs alone."""
    return files["edges"] if isinstance(files.get("edges"), str) else ""


def _each_file(change: Callable[[Any], Any], files: Any) -> Any:
    """A graph with types has a file for each under one key."""
    if isinstance(files, dict):
        return {key: _each_file(change, each) for key, each in files.items()}
    return change(files)


def user_input(text: str, folder: Path) -> Input:
    path = folder / Path(text).expanduser()
    published = published_files().get(text)
    if published and not path.exists():
        return Input(Path(text), published.sha256)
    return Input(path.absolute(), cache_key(path))


def _dataset_name(spec: DatasetSpec, has_shape: bool) -> str | None:
    """None for a graph in the user's files."""
    from_tables = any(getattr(spec, key) for key in _TABLES)
    if from_tables:
        is_labelled = (spec.node_table is None) != (spec.label_file is None)
        is_labelled |= spec.task in PAIR_TASKS or spec.like is not None
        is_whole = spec.dataset is None and spec.edges is not None and is_labelled
    else:
        is_whole = spec.dataset is not None or has_shape
    if not is_whole:
        raise InputError(
            "Give either 'dataset', or both 'edges' and 'node_table', or 'edges' and 'label_file'. "
            "With the task link or edge, 'edges' is enough."
        )
    name = (spec.dataset or "csbm").strip().lower().replace("_", "-")
    return name if name in NAMES and not from_tables else None


def _files(spec: DatasetSpec, name: str | None, folder: Path) -> dict[str, Any]:
    """The options of `generate` that are files."""
    files = {key: getattr(spec, key) for key in (*_TABLES, "like") if getattr(spec, key)}
    tables = zip(_TABLES, named_tables(spec.edges, spec.node_table), strict=False)
    files |= {key: named for key, named in tables if named}
    source = spec.dataset
    if source and not name:
        is_path = Path(source).suffix or "/" in source or (folder / source).exists()
        if not (is_path or spec.optional):
            raise unknown_name("dataset or file", source, NAMES)
        files["source"] = source
    if spec.split and is_recipe(spec.split) and not (folder / spec.split).is_file():
        check_recipe(spec.split)
    elif spec.split:
        files["split"] = spec.split
    if spec.test_pairs and os.access(folder / spec.test_pairs, os.F_OK):
        files["test_pairs"] = spec.test_pairs
    return files


@dataclass(frozen=True)
class AttackChoice(Choice):
    """An attack with its settings. `code` is None for an adopted one and for an audit.

    `threat_words` state the threat model, once for each of its budgets.
    """

    spec: AttackSpec
    threat: str
    aim: str | None = None
    code: Code | None = None
    params: Mapping[str, Any] | None = None
    greedy: bool = False
    audit: Suite | None = None
    threat_words: Sequence[Words] = ({},)
    time_limit: float | None = None
    backdoor: bool = False

    @property
    def metric(self) -> str | None:
        """What an audit pursues in place of the spec's metric."""
        return self.traits.get("metric") if self.audit else None

    @property
    def budgets(self) -> list[tuple[float | None, Words]]:
        """Each ratio, or None, with its threat model. With no budget the graph is the clean one."""

        def changes_something(ratio: float | None, words: Words) -> bool:
            amounts = (ratio, *map(words.get, LISTED_BUDGETS))
            return "feature_budget" in words or any(amounts) or 0 not in amounts

        every = product(self.spec.ratio or [None], self.threat_words)
        return [each for each in every if changes_something(*each)]


def attack_choice(
    spec: AttackSpec, folder: Path, objects: Objects, scoring: Scoring
) -> AttackChoice:
    words = spec.threat_words(folder)
    if spec.ratio is None and not any(words):
        raise InputError("Give a 'ratio', or a budget for targets, nodes or labels.")
    if spec.from_file is None:
        words = [with_budget(each, spec.ratio is not None) for each in words]
    elif "target_nodes" in words[0]:
        words = [{**each, "joint": True} for each in words]
    if len(words) > 1 and len(spec.ratio or ()) > 1 and "label_budget" in words[0]:
        raise InputError("Only one of 'ratio' and 'label_budget' can be the axis. List one.")
    if "label_budget" in words[0]:
        spec = spec.model_copy(update={"threat": threat_under(words[0], spec.threat, "poisoning")})
    choice = _choice(spec, folder, objects, scoring)
    if choice.audit:
        refuse_label_budget(words[0], "An audit")
        choice.audit.members(Reach(), words[0])
        require_scorable(AuditLevel(None, words[0]), choice.metric or scoring.metric)
    if choice.code:
        entry = choice.code.attack().on(spec.backend)
        entry.require_applicable(words[0], ATTACKS.builtin.values(), spec.ratio is not None)
        choice = replace(choice, backdoor=entry.changes == "trigger")
    shared = {key: v for key, v in as_recorded(words[0]).items() if key not in LISTED_BUDGETS}
    if "label_budget" in words[0]:  # counts and shares cannot share an axis, and so a name
        is_share = any(isinstance(each["label_budget"], float) for each in words)
        shared["label_budget"] = "share" if is_share else "count"
    return replace(choice, traits={**choice.traits, **shared}, threat_words=words)


def _choice(spec: AttackSpec, folder: Path, objects: Objects, scoring: Scoring) -> AttackChoice:
    if spec.from_file is not None:
        return _adopted(spec)
    if spec.method is None or spec.from_holds:
        raise InputError("Give a 'method' to run, or a file to adopt in 'from'.")
    method = spec.method.strip().lower()
    if method == AUDIT:
        ATTACKS.require_unclaimed(AUDIT)
        return _audit(spec, folder, objects, scoring)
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
    entry = entry.on(spec.backend)
    entry.resolve(params)  # a backend refuses the settings that it lacks
    if aim == "adaptive":
        entry.require_aimable(threat)
    if spec.start and not entry.takes_starts:
        raise InputError(f"{entry.name} cannot go on from another attack. Leave out 'start'.")
    traits = {"threat": threat, "aim": aim, "backend": spec.backend, **params, "start": spec.start}
    greedy = entry.greedy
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


def _audit(spec: AttackSpec, folder: Path, objects: Objects, scoring: Scoring) -> AttackChoice:
    if spec.aim == "transfer" or spec.start or spec.backend != "native":
        raise InputError(
            "An audit chooses its own attacks. Give it 'ratio', 'threat' and 'params'."
        )
    params = resolve(AUDIT, (*AUDIT_PARAMS, _AUDITED_METRIC), spec.params)
    if params["metric"] is not None:
        params["metric"] = Scoring.of(params["metric"], **scoring.options).metric
    own = [
        Code.named(name, folder, objects, ATTACKS.__getitem__).attack()
        for name in spec.attacks or ()
    ]
    require_this_suite(params["suite"])
    time_limit = params.pop("time_limit")  # it says when the work is done, and is no trait of it
    suite = suite_for(spec.threat or "evasion", params["effort"], params["true_labels"], own)
    traits = {"threat": suite.threat, **params, "attacks": spec.attacks}
    return AttackChoice(
        spec.name or "",
        AUDIT,
        traits,
        spec,
        suite.threat,
        "adaptive",
        audit=suite,
        time_limit=time_limit,
    )


@dataclass(frozen=True)
class ModelChoice(Choice):
    """A model with its training. `params` are the model's own, as its entry spells them."""

    recipe: Recipe
    entry: ModelEntry
    params: dict[str, Any]
    spec: ModelSpec
    certification: Certification | None = None

    @property
    def claims(self) -> dict[str, bool]:
        return {claim: True for claim in _CLAIMS if getattr(self.spec, claim)}


def model_choice(spec: ModelSpec, folder: Path, objects: Objects, scoring: Scoring) -> ModelChoice:
    goes_on = str(spec.harden).strip().lower() == ADVERSARIAL
    if spec.weights and (spec.tune or spec.procedure) and not goes_on:
        raise InputError("With 'weights' nothing is fitted, so leave out 'tune' and 'procedure'.")
    code = Code.named(spec.model, folder, objects, MODELS.__getitem__)
    if code.given is not None:  # in the form that can be sent to a worker
        code = replace(code, given=UserEntry.of(code.given).given)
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
    rule = ThresholdRule.of(scoring.positive, spec.threshold, spec.at_precision)
    if hardening:  # adversarial training pursues what the gates test
        hardening = hardening.aimed_at(**asdict(scoring)).aimed_at(**(asdict(rule) if rule else {}))
    recipe = Recipe(code, procedure, spec.graph_input, hardening, rule)
    entry = recipe.entry()
    params = route_to(entry, spec.params)
    resolved = entry.resolve(params)
    claims = [claim for claim in _CLAIMS if getattr(spec, claim)]
    if claims and not (spec.weights or entry.comes_trained(params)):
        raise InputError(f"'{claims[0]}' is about given weights. Add 'weights', or leave it out.")
    if spec.tune and entry.comes_trained(params):
        raise InputError(f"{entry.name} is already trained, so leave out 'tune'.")
    traits = {
        **{key: value for key, value in resolved.items() if key in params},
        **spec.model_dump(include={"tune", "weights", "procedure", "graph_input"}),
        **spec.model_dump(include={"threshold", "at_precision"}),
        "harden": hardening and hardening.method,
        **{
            word: getattr(spec, word)
            for word in (hardening.against if hardening else ())
            if word != AIM
        },
    }
    return ModelChoice(
        spec.name or "", code.name, traits, recipe, entry, params, spec, certification
    )
