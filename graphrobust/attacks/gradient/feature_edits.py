"""Feature edits by gradient, alone or around an attack on the edges."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse

from graphrobust.attacks.gradient.objective import Objective, gradient_of
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.relations import no_flips
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.edges import in_part
from graphrobust.graphs.features import NO_EDITS, Edits, dense_rows, edited
from graphrobust.models.base import NodeFeatures, node_features

_ROUNDS = 8


def with_edits(
    task: AttackTask, objective: Objective, flips_for: Callable[[Objective], np.ndarray]
) -> Found:
    """Edit the features, flip edges for the edited graph, and then improve the edits.

    Under a threat model, the flips fall short only where no more are allowed or of any harm.
    """
    if not task.is_restricted:
        return Found(flips_for(objective))
    flips = no_flips(task.graph)
    if task.feature_rules is None:
        return Found(flips_for(objective), exhausted=True)
    editor = _GradientEditor(task, objective)
    edits = editor.improved(NO_EDITS, flips)
    if task.budget:
        flips = flips_for(editor.objective_after(edits))
        edits = editor.improved(edits, flips)
    return Found(flips, edits=edits, exhausted=True)


class _GradientEditor:
    """Chooses feature edits by the gradient of the loss.

    Each round takes the allowed edits that are best for the sum of the gradients so far.
    """

    def __init__(self, task: AttackTask, objective: Objective) -> None:
        assert task.feature_rules
        self._task = task
        self._rules = task.feature_rules
        self._objective = objective
        self._device = objective.device
        editable = self._rules.editable
        if (goal := task.goal_nodes) is not None and task.threat_model.controlled is None:
            neighbours = task.graph.adjacency[goal].indices
            editable = editable & task.mask(np.append(goal, neighbours))
        self._nodes = np.flatnonzero(editable)
        self._rows = np.searchsorted(task.nodes, self._nodes)
        self._rules.require_room(len(self._nodes))

    def objective_after(self, edits: Edits) -> Objective:
        return replace(self._objective, x=node_features(self._x(edits), self._device))

    def improved(self, edits: Edits, flips: np.ndarray) -> Edits:
        """The most harmful found on the graph with these flips, `edits` among them."""
        if not len(self._nodes):
            return edits
        graph = SoftFlips.on(self._task.view).with_whole(in_part(flips, self._task.nodes))
        adjacency = self._objective.graph_with(graph)
        tried = [edits] if edits.count else []
        gains = np.zeros((len(self._nodes), self._task.graph.num_features), np.float32)
        # The plain margin moves a node that the model is sure of, where the others are flat.
        for loss in ("margin", self._objective.loss) * (_ROUNDS // 2):
            gradient = self._gradient(edits, adjacency, loss)
            gains += gradient / max(float(abs(gradient).max()), 1e-30)
            edits = self._rules.best(self._nodes, gains)
            tried.append(edits)
        return max(tried, key=lambda each: self.objective_after(each).exact(graph))

    def _x(self, edits: Edits) -> np.ndarray | sparse.csr_array:
        rows = np.searchsorted(self._task.nodes, edits.nodes)
        return edited(self._task.view.x, edits._replace(nodes=rows))

    def _gradient(self, edits: Edits, adjacency: SparseMatrix | Arcs, loss: str) -> np.ndarray:
        """By the editable rows, zeros included. It is 0 where the model gives none."""
        x = self._x(edits)
        rows = torch.as_tensor(dense_rows(x, self._rows), device=self._device).requires_grad_()
        varied: NodeFeatures
        if sparse.issparse(x):
            widened, places = _with_full_rows(x, self._rows)
            whole = SparseMatrix.from_scipy(widened, self._device)
            index = torch.as_tensor(places, device=self._device)
            varied = whole.with_values(whole.values.index_copy(0, index, rows.flatten()))
        else:
            index = torch.as_tensor(self._rows, device=self._device)
            varied = torch.as_tensor(x, device=self._device).index_copy(0, index, rows)
        gradient = gradient_of(replace(self._objective, x=varied, loss=loss)(adjacency), rows)
        found = torch.zeros_like(rows) if gradient is None else gradient
        return found.nan_to_num(0, 0, 0).cpu().numpy()


def _with_full_rows(x: sparse.csr_array, rows: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """With an entry for each column of these ascending rows, and the places of those entries."""
    lengths = np.diff(x.indptr)
    is_full = np.isin(np.arange(x.shape[0]), rows)
    kept = np.repeat(~is_full, lengths)
    lengths = np.where(is_full, x.shape[1], lengths)
    new = np.repeat(is_full, lengths)
    data = np.zeros(len(new), np.float32)
    data[~new] = x.data[kept]
    indices = np.zeros(len(new), x.indices.dtype)
    indices[~new] = x.indices[kept]
    indices[new] = np.tile(np.arange(x.shape[1]), len(rows))
    indptr = np.concatenate([[0], np.cumsum(lengths)]).astype(x.indptr.dtype)
    return sparse.csr_array((data, indices, indptr), x.shape), np.flatnonzero(new)
