"""The model under test: the only way to run a trained model, on any version of a graph.

Scores, attacks, certificates and fingerprints all come here, so the model that is attacked is the
one that is scored, certified and shipped.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from graphrobust.compute.runtime import running_on
from graphrobust.data.graph import Graph, as_graph
from graphrobust.graphs.split import Phase
from graphrobust.graphs.views import View, view
from graphrobust.metrics.scores import are_probabilities
from graphrobust.models.base import Model
from graphrobust.models.pyg_interface import OnArcs, OnTypes, graph_to_score, standalone
from graphrobust.models.user import UserModel
from graphrobust.support.errors import WorkError
from graphrobust.support.progress import track
from graphrobust.tasks import task_of
from graphrobust.tasks.base import Predictions
from graphrobust.training.examination import Finding, examine
from graphrobust.training.graph_checks import require_inputs_of, require_match, require_same_inputs
from graphrobust.training.noise import drawn
from graphrobust.training.restoring import StoredModel, inner_model, restore_model

_SURE = 1e4  # a lead in logits


@dataclass(frozen=True, eq=False)
class ModelUnderTest:
    """A trained model on a device.

    Every method builds a new instance from the stored weights, so that nothing which a model keeps
    from one graph can reach another's figure. Each instance is told what earlier checks found:
    whether the fast path is true to a user's module, and which inputs and outputs it really has.

    A random model is called as it ships, or at a numbered `draw` of its noise.
    """

    trained: StoredModel
    device: torch.device
    draw: int | None = None

    @staticmethod
    @contextmanager
    def running(
        trained: StoredModel, device: str, threads: int | None
    ) -> Iterator["ModelUnderTest"]:
        """A context in which torch has these threads and the model's own seed."""
        with running_on(device, threads, trained.info.seed) as chosen:
            yield ModelUnderTest(trained, chosen)

    @property
    def name(self) -> str:
        return self.trained.info.model

    # What it predicts.

    def predict(
        self,
        graph: Graph,
        phase: Phase = "test",
        *,
        without_edges: bool = False,
        not_finite_is_wrong: bool = False,
    ) -> Predictions:
        """For all items that the phase sees. Of separate copies, a target's are from its own copy.

        Values that are not finite are an error, unless `not_finite_is_wrong`, as under evasion.
        """
        options = (phase, without_edges, not_finite_is_wrong)
        whole = self._predict_on_one(graph, *options)
        if not graph.separate:
            return whole
        is_poisoned = graph.threat == "poisoning"
        if is_poisoned:
            require_match(self.trained, graph)
        rows = np.searchsorted(whole.numbers, graph.targets)
        not_finite = whole.not_finite
        with track(f"{self.name}, each target's copy", len(rows)) as advance:
            for index, target in enumerate(graph.targets[:, None]):
                fit = self.with_weights(self.trained.target_weights[index]) if is_poisoned else self
                own = fit._predict_on_one(graph.copy_for(index), *options)
                whole.scores[rows[index]] = own.among(target).scores[0]
                not_finite = np.union1d(not_finite, own.not_finite)
                advance(1)
        return replace(whole, not_finite=not_finite)

    def predict_any(self, given: Any) -> np.ndarray:
        """The scores of all items of any `Graph` or PyG `Data` that has the model's features.

        Of a `HeteroData` they are the labelled type's, as its `y` is.
        """
        trained = self.trained
        if trained.model_entry().learns_its_graph:
            graph = as_graph(given)
            require_match(trained, graph)
        else:
            graph = graph_to_score(given, trained.info.kept, trained.info.schema, trained.info.task)
        require_same_inputs(trained.info, graph)
        require_inputs_of(trained, graph)
        rows: Any = slice(None)
        if graph.schema and hasattr(type(given), "edge_items"):
            rows = graph.of_labelled_type
        if not (trained.info.kept or trained.info.schema):
            graph = replace(graph, arcs=None)
        tested = self.predict(graph)
        if len(tested.numbers) == len(task_of(graph).labels):
            return tested.scores[rows]
        # An inductive test leaves some components out, and its own items keep its scores.
        transductive = replace(graph, split=replace(graph.split, inductive=False))
        scores = self._predict_on_one(transductive, "test", False, False).scores
        scores[tested.numbers] = tested.scores
        return scores[rows]

    def outputs(self, seen: View) -> np.ndarray:
        """What the model returns for this view. Values that are not finite are an error."""
        outputs = self._run(seen)
        self._require_finite(outputs)
        return outputs

    def with_weights(self, weights: dict[str, torch.Tensor]) -> "ModelUnderTest":
        """Another fit of the same model, such as its clean twin."""
        return replace(self, trained=replace(self.trained, weights=weights))

    # What an examination finds.

    def examine(
        self,
        graph: Graph,
        changes: Collection[str],
        *,
        poisoning: bool = False,
        relations: Collection[int] | None = None,
    ) -> list[Finding]:
        """What stands between it and an attack that `changes` the edges or features of `graph`."""
        return examine(
            self.trained, graph, changes, self.device, poisoning=poisoning, relations=relations
        )

    @property
    def ignores(self) -> list[str]:
        """What it says that it is meant to ignore. The examination holds it to that."""
        return list(self.inner().ignores)

    # Instances, for callers that need gradients or many passes.

    def instance(self) -> Model:
        """In eval mode, and with weights that can be trained."""
        return restore_model(self.trained, self.device)

    def frozen(self) -> Model:
        """With no gradient for its weights."""
        return self.instance().requires_grad_(False)

    def for_attack(self, seen: View) -> Model:
        """As an attacker runs it on versions of this view."""
        return self.frozen().for_attack(seen)

    def inner(self) -> Model:
        """Frozen, and of a model that votes or is smoothed, the first of those inside."""
        return inner_model(self.trained, self.device)

    def module(self) -> torch.nn.Module:
        """As it ships: the user's own module, or one that is called as PyG's are."""
        model, kept = self.instance(), self.trained.info.kept
        if self.trained.info.schema and not isinstance(model, UserModel):
            return OnTypes(model, self.trained.info.sizes, tuple(kept))
        if kept and not isinstance(model, UserModel) and (model.wraps or model.uses_arcs):
            return OnArcs(model, tuple(kept))
        if isinstance(model, UserModel):
            return model.owner
        return standalone(model, self.trained.info.task)

    def _predict_on_one(
        self, graph: Graph, phase: Phase, without_edges: bool, not_finite_is_wrong: bool
    ) -> Predictions:
        task, seen = task_of(graph), view(graph, phase)
        numbers = task.shown(phase)
        items = task.items(phase, numbers)
        scores = items.scores(self._run(seen.without_edges() if without_edges else seen))
        if not not_finite_is_wrong:
            self._require_finite(scores)
        is_finite = np.isfinite(scores).all(axis=1)
        if not is_finite.all():
            classes = scores.shape[1]
            wrong = np.eye(classes, dtype=scores.dtype)[(items.labels + 1) % classes]
            if is_finite.any() and not are_probabilities(scores[is_finite]):
                wrong = (wrong - 1) * _SURE
            scores = np.where(is_finite[:, None], scores, wrong)
        return Predictions(numbers, items.labels, scores, numbers[~is_finite])

    def _run(self, seen: View) -> np.ndarray:
        model = self.instance()
        with torch.no_grad():
            inputs = model.prepare_view(seen, self.device)
            called = (
                model(inputs) if self.draw is None else drawn(model, inputs, self.draw, self.device)
            )
            outputs = called.cpu().numpy()
            if isinstance(model, UserModel) and model.class_outputs:
                model.require_no_absent_class(inputs)
        return outputs

    def _require_finite(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise WorkError(
                f"{self.name} gives values that are not finite on this graph, "
                "so it has no accuracy."
            )
