"""One fit: a model with one set of settings on one graph, by whichever procedure it has."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch

from graphrobust.compute.runtime import running_on
from graphrobust.data.kept import kept_by
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import training_digest, view
from graphrobust.models.base import Model, tensors_of
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.models.own.sizes import Sizes
from graphrobust.models.own.state import reinitialize
from graphrobust.models.own.unset import blaming_unset, unset_as_nan
from graphrobust.models.user import UserModel
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.user_code import code_digest
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.defence import Defence
from graphrobust.training.dropped import require_nothing_dropped
from graphrobust.training.final_check import FinalCheck
from graphrobust.training.given import labels_as_outputs, report_outputs
from graphrobust.training.info import TrainingInfo
from graphrobust.training.matching import graph_parts, meanings
from graphrobust.training.own_procedure import run_procedure
from graphrobust.training.restoring import other_generators_seeded
from graphrobust.training.targets import Targets
from graphrobust.training.weights import ModuleWeights, copy_weights, load_weights


class Member(NamedTuple):
    model: Model
    check: FinalCheck | None
    epochs: int
    seconds: float


@dataclass(frozen=True)
class Fitter:
    """`graph` is the one to fit on: clean, or poisoned."""

    graph: Graph
    entry: ModelEntry
    seed: int
    device: str
    threads: int | None
    cache: dict[str, TrainedModel] | None = None
    class_outputs: list[int] | None = None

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

    def describe(self, params: dict[str, Any], fitted: Member) -> TrainedModel:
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
        graphs = [self.graph_digest, self.clean_digest]
        runtime = [self.seed, self.device, self.threads]
        hardening = entry.hardening and entry.hardening.key
        return digest(graphs, entry.name, code, entry.graph_input, hardening, params, runtime)

    def _run(
        self, params: dict[str, Any], weights: Any = None, fitted: Member | None = None
    ) -> TrainedModel:
        graph, entry = self.graph, self.entry
        defence = Defence.of(entry, params, self.seed)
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
            started = time.perf_counter()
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
                seconds=sum(fit.seconds for fit in fits) + time.perf_counter() - started,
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
            )
            state = {name: tensor.cpu() for name, tensor in copy_weights(model.owner).items()}
            is_users = isinstance(members[0], UserModel)
            trained = TrainedModel(info, ModuleWeights(state) if is_users else state, None, entry)
            if is_users and entry.procedure:
                check.require_saved(model, trained, device)
        return trained

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[torch.device]:
        with running_on(self.device, self.threads, seed) as device, other_generators_seeded(seed):
            yield device

    def _member(
        self, defence: Defence, graph: Graph, seed: int, sizes: Sizes, *, is_given: bool
    ) -> Member:
        """Trained, or if its weights are given, ready for them."""
        entry = self.entry
        with self._seeded(seed) as device:
            sizes = sizes.with_outputs(self.class_outputs)
            is_users = isinstance(entry, UserEntry)
            with unset_as_nan() if is_users and not is_given else nullcontext():
                model = entry.construct(entry.model_arguments(defence.params), sizes)
            if isinstance(model, UserModel):
                model.class_outputs = self.class_outputs
            started = time.perf_counter()
            epochs, check = 0, None
            if is_given:
                model.to(device).begin_training(*tensors_of(view(graph, "train"), device))
            else:
                self._draw_afresh(model)
                with blaming_unset(entry.name, model.owner) if is_users else nullcontext():
                    if entry.procedure:
                        run_procedure(entry, model, graph, defence.params, seed, device)
                    else:
                        trainer = defence.trainer(model, graph, device)
                        epochs = trainer.fit(f"Training {entry.name}")
                        check = trainer.final_check()
        return Member(model, check, epochs, time.perf_counter() - started)

    def _draw_afresh(self, model: Model) -> None:
        entry = self.entry
        is_built = isinstance(entry, UserEntry) and entry.is_built()
        if is_built and (left := reinitialize(model.owner)):
            model.warn(
                f"{entry.name} starts from the same {', '.join(left[:3])} for every seed, since "
                "no reset_parameters() draws them. Add that method, or pass the class."
            )


def sizes_of(graph: Graph) -> Sizes:
    return Sizes(graph.inputs.shape[1], graph.num_classes, graph.clean.num_nodes)


def _check(model: Model, graph: Graph, device: torch.device) -> FinalCheck:
    has_validation = len(graph.split.val) > 0
    seen = view(graph, "val" if has_validation else "test")
    validation = Targets(seen, device) if has_validation else None
    return FinalCheck(model.to(device).prepare_view(seen, device), validation)
