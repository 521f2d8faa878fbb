"""`train`: fit a model on the graph that its threat model calls for."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from graphrobust.data.graph import Graph, as_graph
from graphrobust.metrics.metric import metric_name
from graphrobust.metrics.thresholds import ThresholdRule
from graphrobust.models import model_entry
from graphrobust.models.base import EDGES
from graphrobust.models.entry import CLASS_WEIGHTS, ModelEntry, UserEntry
from graphrobust.models.hardening import ADVERSARIAL, START, Hardening
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.support.files import PathLike
from graphrobust.support.options import SEED
from graphrobust.support.params import checked
from graphrobust.support.progress import track
from graphrobust.support.registry import route_to
from graphrobust.tasks import task_of
from graphrobust.training.carrying_over import class_weights_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.fitter import Fitter
from graphrobust.training.graph_checks import copies_digest
from graphrobust.training.imported_weights import (
    given_weights,
    opened,
    require_fair_test,
    stored_settings,
)
from graphrobust.training.model_under_test import ModelUnderTest
from graphrobust.training.own_threshold import positive_of, with_threshold
from graphrobust.training.predictors import first_answers, refusing_fixed_sizes, require_any_graph
from graphrobust.training.tuning import Tune, candidates
from graphrobust.training.weights import Weights

if TYPE_CHECKING:
    from torch_geometric.data import Data

log = logging.getLogger(__name__)

# Trained weights need smaller steps and fewer epochs than drawn ones, and no warming up.
_GOING_ON = {"lr": 0.005, "epochs": 60, "patience": 20, "warm_up": 0, "margin_loss": False}


def train(
    graph: "Graph | Data",
    model: Any,
    *,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    tune: Tune = None,
    weights: PathLike | Weights | TrainedModel | None = None,
    clean_twin: bool = True,
    device: str = "auto",
    threads: int | None = None,
    cache: dict[str, Any] | None = None,
    procedure: str | Callable[..., Any] | None = None,
    graph_input: str | None = None,
    trained_on_split: bool = False,
    trained_on_poisoned: bool = False,
    harden: str | None = None,
    metric: str | None = None,
    positive: str | int | None = None,
    threshold: float | None = None,
    at_precision: float | None = None,
    **threat_model: Any,
) -> TrainedModel:
    """Fit a model on the clean graph inside an evasion graph, or on a poisoned graph as it is.

    Args:
        graph: A `Graph`, or a PyG `Data` or `HeteroData`, clean or attacked.
        model: A built-in model's name, "file.py:Name", or your own class, factory function or
            module. A module is copied, and its weights are drawn afresh for the seed. A function
            from a graph to scores, or a model exported with torch.export, TorchScript or ONNX,
            is already trained and is only taken in.
        tune: A list of values for each setting that validation is to choose, or "default" for
            the model's own grid. By default nothing is tuned.
        weights: Trained weights, as a file, a state dict or a `TrainedModel`. With them nothing
            is fitted, unless adversarial training goes on from them. By default there are none.
        cache: A dict, at first empty. Calls that share one never fit the same named model twice.
            By default there is none.
        procedure: Your own training, as a function of (model, data, seed) or "file.py:name". By
            default Adam with early stopping.
        **threat_model: What adversarial training is against, in the arguments of `attack`:
            `ratio`, `local_budget`, `controlled` and the others. By default a ratio of 0.05 with
            a local budget of half the degree.

    Returns:
        The model with its weights, and what is known of its training.

    Example:
        >>> graph = graphrobust.generate(nodes=200, features=16)
        >>> trained = graphrobust.train(graph, "gcn", params={"hidden": 8, "epochs": 20})
        >>> trained.info.epochs_run, trained.info.params["hidden"]
        (20, 8)
    """
    graph = as_graph(graph)
    entry = model_entry(model, procedure, graph_input, Hardening.asked_for(harden, threat_model))
    rule = ThresholdRule.of(positive, threshold, at_precision)
    entry = _aimed(entry, graph, metric, positive, rule)
    weights = opened(weights)
    params = stored_settings(weights, entry) | route_to(entry, params)
    if weights is not None and entry.hardening and entry.hardening.method == ADVERSARIAL:
        claims = {"trained_on_split": trained_on_split, "trained_on_poisoned": trained_on_poisoned}
        run_seed = graph.seed if seed is None else SEED.check(seed)
        fitter = Fitter(graph.for_training, entry, run_seed, device, threads)
        return _hardened_from(weights, graph, fitter, params, tune, rule, claims)
    if isinstance(tune, Mapping):
        tune = route_to(entry, tune)
    points = candidates(entry, params, tune)
    entry.require_applicable(graph, graph.threat)
    if entry.comes_trained(points[0]):
        entry, weights = _without_training(entry, points[0], weights)
    run_seed = graph.seed if seed is None else SEED.check(seed)
    fitter = Fitter(graph.for_training, entry, run_seed, device, threads, cache)
    fits_copies = graph.separate and graph.threat == "poisoning"
    if fits_copies and weights is not None:
        raise NotApplicableError(
            "Each target's copy is poisoned, so a model must be trained on each, and given "
            "weights cannot be. Attack with --threat evasion."
        )
    stated = {"trained_on_split": trained_on_split, "trained_on_poisoned": trained_on_poisoned}
    stated = {name: checked(name, value, bool) for name, value in stated.items()}
    if weights is not None:
        if len(points) > 1:
            raise InputError("With given weights nothing is fitted, so there is nothing to tune.")
        if entry.procedure:
            raise InputError("With given weights nothing is fitted. Leave the procedure out.")
        require_fair_test(graph, **stated)
        with refusing_fixed_sizes(entry):
            given, own = given_weights(weights, entry, points[0], graph)
            adopted = fitter.adopt(points[0], given)
            if entry.is_predictor:
                answers = first_answers(adopted, graph.for_training)
                adopted = replace(adopted, info=replace(adopted.info, answers=answers))
        adopted = replace(adopted, info=replace(adopted.info, threshold=own, **stated))  # type: ignore[arg-type]
        return _decided(_examined(adopted, graph, fitter), fitter, rule)
    for name in filter(stated.get, stated):
        raise InputError(f"{name} is a statement about given weights. Give them, or leave it out.")
    trained = _decided(_examined(_best_of(fitter, points), graph, fitter), fitter, rule)
    if fits_copies:
        return _with_copies(trained, graph, fitter)
    if not clean_twin:
        return trained
    return with_clean_twin(trained, graph, device=device, threads=threads, cache=cache)


def with_clean_twin(
    trained: TrainedModel,
    graph: Graph,
    *,
    known: TrainedModel | None = None,
    procedure: Any = None,
    device: str = "auto",
    threads: int | None = None,
    cache: dict[str, Any] | None = None,
) -> TrainedModel:
    """`trained`, with the weights of the same model, settings and seed on the clean graph.

    They are `known`'s if it is such a model. A model that saw no poisoning needs no twin, and
    one with given weights can have none. A checkpoint's `procedure` must be named again.
    """
    info = trained.info
    if info.graph_digest == info.clean_digest or info.imported:
        return trained
    if known and _is_twin(known, trained):
        return replace(trained, twin_weights=known.weights)
    entry = model_entry(trained.model_entry(), procedure)
    if info.procedure and not entry.procedure:
        raise InputError(f"The clean twin needs the procedure {info.procedure}. Name it again.")
    twin = Fitter(graph.clean, entry, info.seed, device, threads, cache).fit(info.params)
    return replace(trained, twin_weights=twin.weights)


def _aimed(
    entry: ModelEntry, graph: Graph, metric: str | None, positive: Any, rule: ThresholdRule | None
) -> ModelEntry:
    """Adversarial training gets the metric and the threshold. Words without a use are refused."""
    if rule:
        positive_of(rule, graph)
    if not (entry.hardening and entry.hardening.method == ADVERSARIAL):
        if metric is not None:
            raise InputError(
                "--metric states what adversarial training is to keep up. Add --harden "
                "adversarial, or for a plain training write --set stop_on=METRIC."
            )
        if positive is not None and rule is None:
            raise InputError(
                "--positive names the class of the model's threshold. Add --threshold or "
                "--at-precision. For monotone's own class, write --set positive=CLASS."
            )
        return entry
    aim = asdict(rule) if rule else {"positive": None if positive is None else str(positive)}
    return entry.hardened_by(entry.hardening.aimed_at(metric=metric and metric_name(metric), **aim))


def _decided(trained: TrainedModel, fitter: Fitter, rule: ThresholdRule | None) -> TrainedModel:
    """With the rule's threshold, unless the training has chosen one."""
    hardening = fitter.entry.hardening
    if rule is None or (hardening and hardening.chooses_threshold):
        return trained
    return with_threshold(trained, fitter.graph, rule, fitter.device, fitter.threads)


def _hardened_from(
    weights: Any,
    graph: Graph,
    fitter: Fitter,
    params: Mapping[str, Any],
    tune: Tune,
    rule: ThresholdRule | None,
    claims: Mapping[str, Any],
) -> TrainedModel:
    """Adversarial training that goes on from these weights, with their class weights."""
    entry, runtime = fitter.entry, (fitter.device, fitter.threads)
    assert entry.hardening
    given, plain = dict(params), entry.hardened_by(None)
    if isinstance(tune, Mapping):
        tune = route_to(entry, tune)
    candidates(entry, given, tune)
    if graph.threat == "poisoning":
        raise NotApplicableError("Adversarial training from --weights needs the clean graph.")
    own = {key: value for key, value in given.items() if key not in entry.hardening.entry.keys}
    where: dict[str, Any] = {"seed": fitter.seed, "device": runtime[0], "threads": runtime[1]}
    start = train(graph, plain, params=own, weights=weights, **claims, **where)
    defaults: dict[str, Any] = dict(_GOING_ON)
    if CLASS_WEIGHTS.name not in given:
        defaults[CLASS_WEIGHTS.name] = class_weights_of(start, weights, fitter.graph, *runtime)
    # A setting that the user's constructor takes too would build another model.
    taken = {*entry.model_arguments(defaults), *(tune if isinstance(tune, Mapping) else ())}
    given = {key: v for key, v in defaults.items() if v is not None and key not in taken} | given
    against = {**entry.hardening.against, START: start.digest}
    entry = entry.hardened_by(replace(entry.hardening, against=against))
    fitter = replace(fitter, entry=entry, class_outputs=start.info.class_outputs, start=start)
    trained = _examined(_best_of(fitter, candidates(entry, given, tune)), graph, fitter)
    if rule is None and start.info.threshold:
        rule = start.info.threshold.rule
    return _decided(trained, fitter, rule)


def _without_training(
    entry: ModelEntry, params: Mapping[str, Any], weights: Any
) -> tuple[ModelEntry, Any]:
    """A predictor is taken in as given weights are, and has none."""
    if weights is None and not entry.procedure:
        return entry.as_predictor(params), {}
    if isinstance(entry, UserEntry) and entry.is_built():  # TorchScript's module can take them
        return entry, weights
    raise InputError(f"{entry.name} is already trained. Leave out --weights and --procedure.")


def _examined(trained: TrainedModel, graph: Graph, fitter: Fitter) -> TrainedModel:
    """An early word on a user's model. What counts is the examination when it is scored."""
    if not isinstance(fitter.entry, UserEntry) or graph.threat == "poisoning":
        return trained
    with ModelUnderTest.running(trained, fitter.device, fitter.threads) as tested:
        findings = tested.examine(graph.clean, [EDGES])
    require_any_graph(trained, findings)
    if not findings:
        return trained
    for finding in findings:
        log.warning("%s", finding.message)
    warnings = [*trained.info.warnings, *(finding.message for finding in findings)]
    ignores_edges = any(finding.code == "ignores-edges" for finding in findings)
    info = replace(trained.info, warnings=warnings, ignores_edges=ignores_edges)
    return replace(trained, info=info)


def _with_copies(trained: TrainedModel, graph: Graph, clean: Fitter) -> TrainedModel:
    """The clean fit, with one of the same settings and seed on each target's poisoned copy."""
    fits = []
    with track(f"{clean.entry.name}, a fit for each target", len(graph.targets)) as advance:
        for index in range(len(graph.targets)):
            fitter = replace(clean, graph=graph.copy_for(index), cache=None)
            fits.append(fitter.fit(trained.info.params))
            advance(1)
    seconds = trained.info.seconds + sum(fit.info.seconds for fit in fits)
    info = replace(trained.info, copies_digest=copies_digest(graph), seconds=seconds)
    return replace(trained, info=info, target_weights=tuple(fit.weights for fit in fits))


def _is_twin(known: TrainedModel, trained: TrainedModel) -> bool:
    same = ("model", "params", "seed", "procedure", "graph_input", "imported", "hardening")
    is_alike = all(getattr(known.info, name) == getattr(trained.info, name) for name in same)
    return is_alike and known.info.graph_digest == trained.info.clean_digest


def _best_of(fitter: Fitter, points: list[dict[str, Any]]) -> TrainedModel:
    """By the stopping metric or else by validation accuracy, and then by validation loss."""
    if len(points) == 1:
        return fitter.fit(points[0])
    if not len(task_of(fitter.graph).split.val):
        raise NotApplicableError("Tuning needs validation, and this graph has no validation set.")
    varied = [key for key in points[0] if any(point[key] != points[0][key] for point in points)]
    fits: list[TrainedModel] = []
    trials: list[dict[str, Any]] = []
    for point in points:
        trial: dict[str, Any] = {"params": {key: point[key] for key in varied}}
        trials.append(trial)
        try:
            fits.append(fitter.fit(point))
        except WorkError as error:
            if point is points[-1] and not fits:
                raise
            log.warning("%s with %s: %s", fitter.entry.name, trial["params"], error)
            trial["val_accuracy"] = None
            continue
        trial["val_accuracy"] = fits[-1].info.val_accuracy
        if fits[-1].info.val_score is not None:
            trial["val_score"] = fits[-1].info.val_score

    def merit(fit: TrainedModel) -> tuple[Any, ...]:
        info = fit.info
        assert info.val_loss is not None
        by_score = info.val_score is not None and "stop_on" not in varied
        return info.val_score if by_score else info.val_accuracy, -info.val_loss

    best = max(fits, key=merit)
    return replace(best, info=replace(best.info, tuning=trials))
