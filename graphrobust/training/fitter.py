"""One fit: a model with one set of settings on one graph, by our procedure or the user's."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from graphrobust.compute.runtime import running_on
from graphrobust.data.edge_attributes import kept_by
from graphrobust.data.graph import Graph
from graphrobust.graphs.items import OWN_VALUES
from graphrobust.graphs.split import PHASES, UNLABELLED
from graphrobust.graphs.views import training_digest, view
from graphrobust.models.base import EDGES, Model, tensors_of
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.models.pyg_interface import OnTypes, standalone
from graphrobust.models.signatures import Sizes
from graphrobust.models.user import UserModel
from graphrobust.models.user.forward_call import as_data
from graphrobust.models.user.inputs import Features, Inputs
from graphrobust.models.user.lazy_features import Formation
from graphrobust.models.user.module_state import (
    blaming_unset,
    other_generators_seeded,
    reinitialize,
    unset_as_nan,
)
from graphrobust.models.user.typed_inputs import FeaturesByType, TypedInputs
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError
from graphrobust.support.stopwatch import clock, imports_untimed
from graphrobust.support.user_code import code_digest
from graphrobust.tasks import task_of
from graphrobust.tasks.pairs import PairPrediction
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.defence import Defence
from graphrobust.training.graph_checks import graph_parts, meanings, require_nothing_dropped
from graphrobust.training.imported_weights import labels_as_outputs, report_outputs
from graphrobust.training.info import TrainingInfo
from graphrobust.training.mini_batches import known_graphs
from graphrobust.training.restoring import restore_model
from graphrobust.training.trainer import FinalCheck, Supervision
from graphrobust.training.weights import ModuleWeights, copy_weights, load_weights

log = logging.getLogger(__name__)


class FittedMember(NamedTuple):
    """A fitted plain model. A hardened one may have several."""

    model: Model
    check: FinalCheck | None
    epochs: int
    seconds: float


@dataclass(frozen=True)
class Fitter:
    """Fits a model with any settings on one `graph`, which is clean or poisoned."""

    graph: Graph
    entry: ModelEntry
    seed: int
    device: str
    threads: int | None
    cache: dict[str, TrainedModel] | None = None
    class_outputs: list[int] | None = None
    start: TrainedModel | None = None  # whose weights take the place of drawn ones

    @cached_property
    def clean_digest(self) -> str:
        return training_digest(self.graph.clean)

    @cached_property
    def graph_digest(self) -> str:
        return training_digest(self.graph) if self.graph.perturbation else self.clean_digest

    def fit(self, params: dict[str, Any]) -> TrainedModel:
        key = None if self.cache is None else self._key(params)
        if self.cache is None or key is None:
            return self._run(params)
        if key not in self.cache:
            self.cache[key] = self._run(params)
        return self.cache[key]

    def adopt(self, params: dict[str, Any], weights: Any) -> TrainedModel:
        """Take these weights, and fit nothing.

        A module that was trained on labels such as 1 and 2, as they are, has an output for 0 too.
        """
        try:
            return self._run(params, weights)
        except InputError as error:
            outputs = labels_as_outputs(self.graph)
            if outputs is None:
                raise
            if isinstance(self.entry, UserEntry) and not self.entry.hardening:
                with suppress(InputError):
                    adopted = replace(self, class_outputs=outputs)._run(params, weights)
                    report_outputs(self.entry.name, outputs)
                    return adopted
            raise type(error)(
                f"{error} If it has outputs for classes that no node has, list them all in "
                "generate's --class-order."
            ) from error

    def describe(self, params: dict[str, Any], fitted: FittedMember) -> TrainedModel:
        """Take a plain model that was fitted with these settings."""
        return self._run(params, fitted=fitted)

    def _key(self, params: dict[str, Any]) -> str | None:
        """None for code that was passed as an object, which may have changed unseen."""
        entry = self.entry
        users_code = [entry] if isinstance(entry, UserEntry) else []
        sources: list[Any] = [*users_code, *([entry.procedure] if entry.procedure else [])]
        if any(source.given is not None for source in sources):
            return None
        # A package that was edited runs as it was until it is reloaded, which its id shows.
        code = [(each.name, code_digest(each.target), id(each.load())) for each in sources]
        # Graphs of which training sees the same share a fit, and `params` has every value.
        settings = settings_of(self, but=["graph", "cache", "entry.params"])
        return cache_key(settings, self.graph_digest, self.clean_digest, code, params)

    def _run(
        self, params: dict[str, Any], weights: Any = None, fitted: FittedMember | None = None
    ) -> TrainedModel:
        graph, entry = self.graph, self.entry
        defence = Defence.of(entry, params, self.seed)
        defence.start = self.start
        defence.require_applicable(graph)
        trained_against = defence.threat_model(graph)
        sizes = sizes_of(graph)
        with self._seeded(self.seed) as device:
            require_nothing_dropped(
                graph,
                lambda: entry.construct(entry.model_arguments(defence.params), sizes),
                is_given=weights is not None,
            )
            fits = [
                fitted
                or self._member(defence, own_graph, seed, sizes, is_given=weights is not None)
                for own_graph, seed in zip(
                    defence.training_graphs(graph), defence.member_seeds, strict=True
                )
            ]
            started = clock.now()
            members = [fit.model for fit in fits]
            model = defence.wrapped(members)
            if weights is not None:
                load_weights(model.owner, weights)
            check = of_member = fits[0].check or _check(members[0], graph, device)
            if model.wraps:
                check = replace(_check(model, graph, device), metric=check.metric)
                of_member = _check(members[0], graph, device)
            kept = kept_by(graph.arcs)
            warnings = {text: code for each in members for text, code in each.warnings.items()}
            findings = check.scores(model)
            findings |= of_member.traits(members[0], entry.name, kept, model.uses_arcs)
            flattened = sizes.schema is not None and not members[0].reads_types
            if flattened and EDGES not in members[0].ignores:
                log.info("%s reads no types, so it is shown the graph flattened.", entry.name)
            info = TrainingInfo(
                model=entry.name,
                params=params,
                seed=self.seed,
                dataset=graph.origin.dataset,
                split_seed=graph.origin.seed,
                in_channels=sizes.features,
                out_channels=sizes.classes,
                num_nodes=sizes.nodes,
                graph_digest=self.graph_digest,
                clean_digest=self.clean_digest,
                epochs_run=None if entry.procedure else sum(fit.epochs for fit in fits),
                **findings,
                seconds=sum(fit.seconds for fit in fits) + clock.now() - started,
                device=device.type,
                threads=torch.get_num_threads(),
                torch_version=str(torch.__version__),
                path=model.path,
                procedure=entry.procedure.name if entry.procedure else None,
                model_arguments=entry.model_arguments(params) if entry.procedure else None,
                graph_input=entry.graph_input,
                imported=weights is not None,
                warnings=list(warnings),
                warning_codes=warnings,
                graph_parts=graph_parts(graph.clean),
                feature_meanings=meanings(graph),
                harden=entry.hardening.method if entry.hardening else None,
                trained_against=trained_against,
                class_outputs=self.class_outputs,
                schema=sizes.schema,
                node_counts=sizes.node_counts,
                flattened=flattened,
                edge_columns=sizes.edge_columns,
                task=graph.task,
            )
            state = {name: tensor.cpu() for name, tensor in copy_weights(model.owner).items()}
            is_users = isinstance(members[0], UserModel)
            trained = TrainedModel(info, ModuleWeights(state) if is_users else state, None, entry)
            if is_users and entry.procedure:
                _require_saved(model, check.prepared, trained, device)
        return trained

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[torch.device]:
        with (
            running_on(self.device, self.threads, seed) as device,
            other_generators_seeded(seed),
            imports_untimed(),
        ):
            yield device

    def _member(
        self, defence: Defence, graph: Graph, seed: int, sizes: Sizes, *, is_given: bool
    ) -> FittedMember:
        """Trained, or if its weights are given, ready for them."""
        entry = self.entry
        with self._seeded(seed) as device:
            sizes = sizes.with_outputs(self.class_outputs)
            is_users = isinstance(entry, UserEntry)
            with unset_as_nan() if is_users and not is_given else nullcontext():
                model = entry.construct(entry.model_arguments(defence.params), sizes)
            defence.require_suitable(model)
            if isinstance(model, UserModel):
                model.class_outputs = self.class_outputs
            started = clock.now()
            epochs, check = 0, None
            if is_given:
                seen = view(graph, "train")
                model.to(device).scoring(seen.items).begin_training(*tensors_of(seen, device))
            else:
                self._first_weights(model)
                with blaming_unset(entry.name, model.owner) if is_users else nullcontext():
                    if entry.procedure:
                        _run_procedure(entry, model, graph, defence.params, seed, device)
                    else:
                        trainer = defence.trainer(model, graph, device)
                        epochs = trainer.fit(f"Training {entry.name}")
                        check = trainer.final_check()
        return FittedMember(model, check, epochs, clock.now() - started)

    def _first_weights(self, model: Model) -> None:
        if self.start:
            load_weights(model.owner, self.start.weights)
            return
        entry = self.entry
        is_built = isinstance(entry, UserEntry) and entry.is_built()
        if is_built and (left := reinitialize(model.owner)):
            model.warn(
                f"{entry.name} starts from the same {', '.join(left[:3])} for every seed, since "
                "no reset_parameters() draws them. Add that method, or pass the class."
            )


def sizes_of(graph: Graph) -> Sizes:
    clean, schema = graph.clean, graph.schema
    counts = np.bincount(clean.node_types, minlength=len(schema.node_types)) if schema else ()
    totals = (graph.inputs.shape[1], graph.num_classes, clean.num_nodes)
    trained_on = task_of(graph).class_sizes("train").tolist()
    return Sizes(*totals, schema, tuple(map(int, counts)), graph.task)._replace(
        directed=graph.directed,
        edge_columns=len(graph.arcs.value_names) if graph.arcs else 0,
        class_sizes=tuple(zip(graph.class_names, trained_on, strict=True)),
    )


def _check(model: Model, graph: Graph, device: torch.device) -> FinalCheck:
    task = task_of(graph)
    has_validation = len(task.split.val) > 0
    seen = view(graph, "val" if has_validation else "test")
    validation = Supervision(task.items("val"), device) if has_validation else None
    return FinalCheck(model.to(device).prepare_view(seen, device), validation)


@torch.no_grad()
def _require_saved(
    model: Model, prepared: Any, trained: TrainedModel, device: torch.device
) -> None:
    """Every later figure is of the model as it is rebuilt from its weights."""
    logits = model(prepared)
    rebuilt = restore_model(trained, device)(prepared)
    if _agree(logits, model(prepared)) and not _agree(logits, rebuilt):
        raise InputError(
            f"{trained.info.procedure} changes {trained.info.model} in a way that its state "
            "dict does not hold. Keep what training sets in a parameter or a buffer."
        )


def _agree(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-3, atol=1e-4)


def _run_procedure(
    entry: ModelEntry,
    model: Model,
    graph: Graph,
    params: Mapping[str, Any],
    seed: int,
    device: torch.device,
) -> None:
    """Train by the user's function. `model` gets the weights that it ends on, or returns."""
    assert entry.procedure
    seen = view(graph, "train")
    inputs = model.to(device).prepare_training(seen, device)
    module: nn.Module
    if isinstance(model, UserModel):
        module = model.owner
        with torch.no_grad():  # a module of the wrong shape is told so before the work begins
            model.eval()(inputs)
        model.drop_caches()
        is_lazy = model.path == "fast"
    elif seen.arcs and graph.schema:
        module = OnTypes(model, sizes_of(graph), kept_by(graph.arcs))
        x, _ = tensors_of(seen, device)
        features = FeaturesByType(x, seen.arcs) if graph.schema.form == "hetero" else Features(x)
        inputs = TypedInputs.of(Inputs.of_arcs(features, seen.arcs, False, False), seen.arcs)
        is_lazy = False
    else:
        module = standalone(model, graph.task)
        x, adjacency = tensors_of(seen, device)
        inputs = Inputs.of_adjacency(Features(x), adjacency, weighted=False)
        is_lazy = inputs.features.can_stay_unformed
    formation = Formation()
    given = inputs.features.lazy(formation) if is_lazy else inputs.features.dense()
    if graph.task == "graph":
        data = known_graphs(graph, device)
    else:
        data = _with_labels(as_data(given, inputs, entry.graph_input).clone(), graph, device)

    before = copy_weights(module)
    result = entry.procedure.load()(module.train(), data, seed, **entry.procedure_arguments(params))
    if isinstance(result, nn.Module) and result is not module:
        load_weights(module, result.state_dict())
    elif isinstance(result, Mapping) and before.keys() <= result.keys():
        load_weights(module, result)
    after = copy_weights(module)
    if before.keys() == after.keys() and all(torch.equal(before[k], after[k]) for k in before):
        model.warn(
            f"{entry.procedure.name} left the weights of {entry.name} as they were drawn. "
            "Train the module that it is given, or return the trained one.",
            is_fault=True,
        )
    if isinstance(model, UserModel) and formation.formed:
        model.needs_dense[True] = True


def _with_labels(data: Any, graph: Graph, device: torch.device) -> Any:
    """Only the training and validation items have one."""
    task = task_of(graph)
    if isinstance(task, PairPrediction):
        return _with_pairs(data, task, device)
    shown, store = task.shown("train"), data
    if graph.schema and hasattr(type(data), "edge_items"):  # a HeteroData
        shown = shown[graph.of_labelled_type[shown]]
        store = data[graph.schema.metadata[0][graph.schema.labelled]]
    masks = {phase: np.isin(shown, task.split[phase]) for phase in PHASES}
    labels = np.where(masks["train"] | masks["val"], task.labels[shown], UNLABELLED)
    store.y = torch.as_tensor(labels, dtype=torch.long, device=device)
    for phase, mask in masks.items():
        store[f"{phase}_mask"] = torch.as_tensor(mask, device=device)
    data.num_classes = graph.num_classes
    return data


def _with_pairs(data: Any, task: PairPrediction, device: torch.device) -> Any:
    """The training pairs as `RandomLinkSplit` gives them, and validation's with `val_` in front."""
    val = task.split["val"]
    sets = {"": task.training_pairs(), "val_": (task.stated.only(val), task.labels[val])}
    for prefix, (items, labels) in sets.items():
        arrays = {"edge_label_index": items.pairs.T, "edge_label": labels}
        if OWN_VALUES in items.extra:
            arrays["edge_label_attr"] = items.extra[OWN_VALUES]
        if items.task == "link":
            arrays["edge_label"] = labels.astype(np.float32)
            arrays["pos_edge_label_index"] = items.pairs[labels == 1].T
            arrays["neg_edge_label_index"] = items.pairs[labels == 0].T
        for name, array in arrays.items():
            data[prefix + name] = torch.tensor(array, device=device).contiguous()
    data.num_classes = task.graph.num_classes
    return data
