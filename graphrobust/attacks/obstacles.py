"""What keeps an attack from a model: tests of whether it has a gradient worth following."""

from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
import torch

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.gradient import whole_graphs
from graphrobust.attacks.gradient.objective import Objective, gradient_of
from graphrobust.attacks.gradient.random_blocks import RandomBlock, not_among
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.meta.replica import Replica
from graphrobust.attacks.meta.unrolled_training import UnrolledTraining
from graphrobust.attacks.relations import no_flips
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import weighted_output
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import distinct, edge_keys, in_part, key_pairs, pair_keys
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.metrics.metric import Metric
from graphrobust.models.base import node_features, tensors_of
from graphrobust.models.user import UserModel
from graphrobust.models.user.predictor import PredictorError
from graphrobust.support.errors import NotApplicableError
from graphrobust.tasks.nodes import NodeItems
from graphrobust.training.examination import are_close
from graphrobust.training.trainer import Supervision

_SAMPLE = 20_000  # non-edges
_SAMPLE_IN_TRAINING = 5000


def require_room_for_new_nodes(task: AttackTask) -> None:
    """Refuse a victim that cannot be run on the task's graph, with its new nodes still unlinked."""
    with task.running() as device, torch.no_grad():
        tested = task.under_test(device)
        tested.outputs(task.without_new_nodes().view)  # a fault here is not theirs
        model = tested.instance()
        try:
            outputs = model(model.prepare_view(task.view, device))
        except PredictorError:  # a service may simply be down
            raise
        except Exception as error:
            raise NotApplicableError(
                f"{tested.name} fails on a graph with more nodes ({error}), so --new-nodes does "
                "not apply to it. Have it compute all from the features and edges that it is given."
            ) from error
    if not outputs.isfinite().all():
        raise NotApplicableError(
            f"{tested.name} gives values that are not finite for a new node without edges, which "
            "--new-nodes allows. Guard its division by the degree or by a node's features."
        )


def to_gradients(task: AttackTask, by: str) -> str | None:
    """What keeps an attack from the trained victim's gradient by the "edges" or "features"."""
    if task.graph.task != "graph" and needs_kept_arcs(task):
        return "reads the kept directions, weights or edge features, which a gradient attack lacks"
    size = feature_gradient_size if by == "features" else edge_gradient_size
    return None if size(task) else f"gives no gradient for the {by}"


def to_propagation(task: AttackTask) -> str | None:
    """What keeps Metattack from training the victim as a linear model."""
    with task.running() as device:
        replica = Replica(task, device)
        own = replica.untrained(replica.seed).propagation(*tensors_of(task.view, device))
    return None if own else "has no linear propagation for metattack to take"


def to_training(task: AttackTask) -> str | None:
    """What keeps an attack from the gradient through the victim's training."""
    if needs_kept_arcs(task):
        return "reads the kept directions, weights or edge features, which a gradient lacks"
    with task.running() as device:
        return _in_one_epoch(task, Replica(task, device))


def edge_gradient_size(task: AttackTask) -> float | None:
    """The largest gradient of the test nodes' summed margins by a pair's weight.

    It is taken on the edges and on a sample of non-edges, and the smaller counts: an attack must
    see both removals and additions. None if the model gives no gradient, and 0 if one is flat.
    """
    if task.graph.task == "graph":
        return whole_graphs.gradient_size(task)
    if needs_kept_arcs(task):
        return None
    with task.running() as device:
        objective, rules = _margins(task, device), _schema(task)
        rules = rules and rules.among(task.nodes)
        flips, block = SoftFlips.on(task.view), RandomBlock(task, objective, _SAMPLE, rules)
        non_edges = not_among(flips, block.draw(_SAMPLE))
        gradient = objective.gradient_at(flips, non_edges)
    if not _usable(gradient):
        return None
    kinds = [kind for kind in np.split(abs(gradient), [flips.edges]) if len(kind)]
    return min((float(kind.max()) for kind in kinds), default=0.0) * len(objective.nodes)


def feature_gradient_size(task: AttackTask) -> float | None:
    """The same by a feature, which is what node injection follows."""
    if needs_kept_arcs(task):
        return None
    with task.running() as device:
        objective = _margins(task, device)
        x = objective.x
        values = (x.values if isinstance(x, SparseMatrix) else x).clone().requires_grad_()
        varied = x.with_values(values) if isinstance(x, SparseMatrix) else values
        adjacency: Any = SparseMatrix.from_scipy(task.view.adjacency, device, symmetric=True)
        if task.graph.schema:
            adjacency = task.view.arcs
        gradient = gradient_of(replace(objective, x=varied)(adjacency), values)
    found = None if gradient is None else gradient.cpu().numpy()
    return float(abs(found).max(initial=0)) * len(objective.nodes) if _usable(found) else None


def misreads_absent_edges(task: AttackTask) -> bool:
    """Whether edges of weight 0 change a user's model. Its gradients are then another's."""
    assert task.victim
    if task.graph.task == "graph":
        return whole_graphs.misreads_absent_edges(task)
    with task.running() as device:
        model = task.under_test(device).inner()
        if not isinstance(model, UserModel):
            return False
        if model.reads_types and (arcs := task.view.arcs) and (rules := _schema(task)):
            x, none = node_features(task.view.x, device), no_flips(task.graph)
            drawn = in_part(rules.sample(len(task.nodes), task.rng(), none), task.nodes)
            rows = np.concatenate([arcs.edges, drawn[~arcs.has(drawn)]])
            weights = (torch.arange(len(rows), device=device) < len(arcs.edges)).float()
            scaled = weighted_output(model, x, arcs, rows, weights.requires_grad_()).detach()
            return not are_close(model(model.prepare_view(task.view, device)).detach(), scaled)
        edges = SoftFlips.none(task.view.adjacency)
        ends = task.rng().integers(edges.nodes, size=(edges.nodes, 2))
        absent = not_among(edges, distinct(pair_keys(ends[ends[:, 0] != ends[:, 1]], edges.nodes)))
        weights = (torch.arange(edges.edges + len(absent), device=device) < edges.edges).float()
        pairs = np.concatenate([edges.pairs, absent])
        widened = SparseMatrix.from_pairs(pairs, weights.requires_grad_(), edges.nodes)
        x, adjacency = tensors_of(task.view, device)
        model.prepare_view(task.view, device)  # it learns what an edge carries
        return not are_close(*(model(model.prepare(x, a)).detach() for a in (adjacency, widened)))


def needs_kept_arcs(task: AttackTask) -> bool:
    """Whether the victim is another model on the simple view, where gradients are taken."""
    if task.victim is None or task.graph.arcs is None:
        return False
    with task.running() as device, torch.no_grad():
        model = task.under_test(device).instance()
        if model.reads_types:  # its gradients are taken on the arcs themselves
            return False
        on_arcs = model(model.prepare_view(task.view, device))
        on_simple_view = model(model.prepare(*tensors_of(task.view, device)))
    return not torch.allclose(on_arcs, on_simple_view, rtol=1e-4, atol=1e-5)


def _schema(task: AttackTask) -> AllowedChanges | None:
    """All that the graph's types allow, if it has any."""
    return AllowedChanges(ThreatModel(), task.graph, task.nodes) if task.graph.schema else None


def _margins(task: AttackTask, device: torch.device) -> Objective:
    untargeted = replace(task, metric=Metric(), goal=None, threat_model=ThreatModel())
    return Objective.of(untargeted, device, "test", "probability-margin")


def _usable(gradient: np.ndarray | None) -> TypeGuard[np.ndarray]:
    return gradient is not None and bool(np.isfinite(gradient).all())


def _in_one_epoch(task: AttackTask, replica: Replica) -> str | None:
    """Found by differentiating one epoch, by the edges and by a sample of non-edges."""
    model = replica.untrained(replica.seed)
    nodes = len(task.nodes)
    edges = edge_keys(task.view.adjacency)
    drawn = task.rng(1).integers(nodes, size=(_SAMPLE_IN_TRAINING, 2))
    absent = np.setdiff1d(distinct(pair_keys(drawn[drawn[:, 0] != drawn[:, 1]], nodes)), edges)
    pairs = key_pairs(np.concatenate([edges, absent]), nodes)
    weights = (torch.arange(len(pairs), device=replica.device) < len(edges)).float()
    x, clean = tensors_of(task.view, replica.device)
    adjacency = SparseMatrix.from_pairs(pairs, weights.requires_grad_(), nodes)
    prepared = model.preparer_near(clean)(x, adjacency)
    groups = model.parameter_groups(replica.settings["lr"], replica.settings["weight_decay"])
    unrolled = UnrolledTraining(
        model, groups, Supervision(NodeItems.of(task.view), replica.device).loss, 0
    )
    try:
        gradients = unrolled.gradients(prepared, 0, create_graph=True)
        size = torch.stack([each.square().sum() for each in gradients]).sum()
        if _is_cut_short(size):
            return "has a layer without a second derivative"
        (gradient,) = torch.autograd.grad(size, weights, materialize_grads=True)
    except RuntimeError as error:  # torch's own, for an operation that it cannot take further
        return f"cannot be differentiated twice ({str(error).splitlines()[0]})"
    kinds = [kind for kind in gradient.tensor_split([len(edges)]) if len(kind)]
    if not gradient.isfinite().all() or not all(kind.any() for kind in kinds):
        return "gives no gradient for the edges"
    return None


def _is_cut_short(value: Any) -> bool:
    """`once_differentiable` leaves a mark, which `autograd.grad` would pass by in silence."""
    waiting, seen = [value.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            if node.name().endswith("::Error"):
                return True
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return False
