"""Meta-PGD's gradient: by the edge weights, through any model's training and its early stopping."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.parameter import is_lazy

from graphrobust.attacks.meta.replica import PoisoningLoss, Replica, training_view
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.optim import ParameterGroup
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.compute.stop_gradient import differentiating_training
from graphrobust.graphs.views import View, view
from graphrobust.models.base import Loss, Model, tensors_of
from graphrobust.models.user import UserModel
from graphrobust.models.user.module_state import other_generators_seeded
from graphrobust.support.errors import WorkError
from graphrobust.support.memory import require_memory
from graphrobust.tasks.nodes import NodeItems
from graphrobust.training.trainer import Supervision

_BETA1, _BETA2 = 0.9, 0.999
_CHECK_EVERY = 2
_PATIENCE = 8
_SOFTNESS = 0.15  # of the lowest validation loss
_LEAST_SHARE = 0.02
_ADAM_FLOOR = 0.3  # Adam's, as a share of each tensor's first gradient on the clean graph
_MOST_SPEED_UP = 5.0


class _AdamState(NamedTuple):
    """A weight before an epoch, and its moments after."""

    value: Tensor
    mean: Tensor
    square: Tensor


class _LossRecorder:
    """Stands in for the optimiser, to get the loss that the model states."""

    loss: Tensor

    def minimize(self, loss: Tensor) -> None:
        self.loss = loss


class UnrolledTraining:
    """A model's training as a function of the edge weights, and the exact gradient through it.

    It trains `model` from its present weights, with Adam on the loss of its `train_epoch`. The
    forward pass keeps only the weights and Adam's moments of each epoch. The reverse pass builds
    one epoch's graph at a time from them, so memory is O(epochs · weights) plus a single epoch's.

    Adam divides by √(v + floor²) here. With its usual tiny ε a weight's step is the sign of its
    gradient, and the meta-gradient is ruled by the few gradients that happen to be near zero.
    """

    def __init__(
        self,
        model: Model,
        groups: Sequence[ParameterGroup],
        loss_of: Loss,
        seed: int,
    ) -> None:
        self._model = model
        self._loss_of = loss_of
        self._seed = seed
        trained = [(p, group) for group in groups for p in group.parameters if p.requires_grad]
        self._parameters = [parameter for parameter, _ in trained]
        self._groups = [group for _, group in trained]
        self._first = [parameter.detach().clone() for parameter in self._parameters]
        self._history: list[list[_AdamState]] = []
        self._floors: Sequence[float] = ()

    def gradient_sizes(self, prepared: Any) -> list[float]:
        """The root mean square of each weight tensor's first gradient."""
        self._load(self._first)
        return [float(each.square().mean().sqrt()) for each in self.gradients(prepared, 0)]

    def epochs(self, prepared: Any, floors: Sequence[float]) -> Iterator[int]:
        """Trains for as long as it is asked, giving the number of epochs so far after each."""
        self._floors = floors
        self._history = []
        self._load(self._first)
        before = [_AdamState(each, each * 0, each * 0) for each in self._first]
        for epoch in count():
            gradients = self.gradients(prepared, epoch)
            before = [self._step(k, epoch, gradients[k], before[k]) for k in range(len(before))]
            self._history.append(before)
            yield epoch + 1

    def gradient(
        self, prepared: Any, weights: Tensor, losses: Mapping[int, Callable[[], Tensor]]
    ) -> Tensor:
        """Of Σ losses[t]() by the edge `weights`. Each is called with the model after t epochs."""
        inputs = [weights, *self._parameters]
        for_edges = torch.zeros_like(weights)
        for_values, for_means, for_squares = (
            [torch.zeros_like(each) for each in self._first] for _ in range(3)
        )

        def add_gradient_of(total: Any) -> None:
            torch._foreach_add_([for_edges, *for_values], _grad(total, inputs))

        for epoch in reversed(range(len(self._history))):
            if epoch + 1 in losses:
                add_gradient_of(losses[epoch + 1]())
            states = self._history.pop()
            self._load([state.value for state in states])
            if epoch >= max(losses):
                continue
            gradients = self.gradients(prepared, epoch, create_graph=True)
            parts = zip(gradients, states, for_values, for_means, for_squares, strict=True)
            upstream = [self._step_back(k, epoch, *part) for k, part in enumerate(parts)]
            products = zip(gradients, upstream, strict=True)
            add_gradient_of(sum(torch.vdot(a.flatten(), b.flatten()) for a, b in products))
        return for_edges

    def gradients(self, prepared: Any, epoch: int, create_graph: bool = False) -> list[Tensor]:
        """Of the training loss, at the present weights and with that epoch's dropout."""
        recorder: Any = _LossRecorder()
        with differentiating_training() if create_graph else nullcontext():
            with self._seeded(epoch):
                self._model.train().train_epoch(prepared, self._loss_of, recorder)
            return _grad(recorder.loss, self._parameters, create_graph)

    @contextmanager
    def _seeded(self, epoch: int) -> Iterator[None]:
        """The reverse pass must draw the same dropout."""
        seed = (self._seed + epoch) % 2**32
        device = self._first[0].device
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        with other_generators_seeded(seed):
            yield

    @torch.no_grad()
    def _step(self, k: int, epoch: int, gradient: Tensor, before: _AdamState) -> _AdamState:
        parameter, group = self._parameters[k], self._groups[k]
        decayed = gradient.add(parameter, alpha=group.weight_decay)
        mean = before.mean.lerp(decayed, 1 - _BETA1)
        square = before.square.lerp(decayed.square_(), 1 - _BETA2)
        state = _AdamState(parameter.clone(), mean, square)
        rate, _, inverse_root = self._scales(k, epoch, square)
        parameter.addcmul_(mean, inverse_root, value=-rate)
        return state

    @torch.no_grad()
    def _step_back(
        self,
        k: int,
        epoch: int,
        gradient: Tensor,
        state: _AdamState,
        for_value: Tensor,
        for_mean: Tensor,
        for_square: Tensor,
    ) -> Tensor:
        """Takes the last three back through `_step`, in place, and gives that for `gradient`."""
        decay = self._groups[k].weight_decay
        rate, correction, inverse_root = self._scales(k, epoch, state.square)
        scaled = for_value * inverse_root
        for_mean.mul_(_BETA1).add_(scaled, alpha=-rate)
        scaled.mul_(inverse_root.square_())
        for_square.mul_(_BETA2).addcmul_(scaled, state.mean, value=rate * correction / 2)
        for_gradient = gradient.add(state.value, alpha=decay).mul_(for_square)
        for_gradient.mul_(2 * (1 - _BETA2)).add_(for_mean, alpha=1 - _BETA1)
        for_value.add_(for_gradient, alpha=decay)
        return for_gradient

    def _scales(self, k: int, epoch: int, square: Tensor) -> tuple[float, float, Tensor]:
        """The corrected learning rate, v's correction, and 1 / √(corrected v + floor²)."""
        rate = self._groups[k].lr / (1 - _BETA1 ** (epoch + 1))
        correction = 1 / (1 - _BETA2 ** (epoch + 1))
        return rate, correction, (square * correction).add_(self._floors[k] ** 2).rsqrt_()

    @torch.no_grad()
    def _load(self, values: Sequence[Tensor]) -> None:
        torch._foreach_copy_(self._parameters, list(values))


def _grad(output: Any, inputs: Sequence[Tensor], create_graph: bool = False) -> list[Tensor]:
    """The graph is kept, since all epochs share the part that `prepare` made."""
    found = torch.autograd.grad(
        output, inputs, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )
    return list(found)


class EarlyStoppingGradient:
    """The meta-gradient of a training that stops early, as the real one does.

    Early stopping is a defence: flips that ruin a GCN at its 30th epoch leave it 20 points better
    at the 10th, which validation then picks. So the loss is a mean over the epochs, weighted by a
    softmin of their validation losses. Its gradient also steers validation towards the harmful
    epochs.

    It goes through at most `epochs` of the replica's training, at a learning rate raised to fit
    them.
    """

    def __init__(
        self, task: AttackTask, replica: Replica, goal: PoisoningLoss, epochs: int
    ) -> None:
        device = replica.device
        self._replica = replica
        self._goal = goal
        self._epochs = epochs
        self._speed_up = min(max(2 * replica.best_epoch / epochs, 1), _MOST_SPEED_UP)
        self._x, clean = tensors_of(task.view, device)
        self._training = Supervision(
            NodeItems.of(training_view(task)), device, replica.class_weights
        )
        validated = view(task.graph, "val") if len(task.graph.split.val) else None
        self._validation = (
            None
            if validated is None
            else Supervision(NodeItems.of(validated), device, replica.class_weights)
        )
        self._validated_elsewhere = validated if task.graph.split.inductive else None
        model = replica.untrained(replica.seed)
        sizes = self._unrolled(model, replica.seed).gradient_sizes(model.prepare(self._x, clean))
        self._floors = [_ADAM_FLOOR * (size or max(sizes) or 1.0) for size in sizes]

    def __call__(self, pairs: np.ndarray, values: np.ndarray, seed: int) -> np.ndarray:
        """By the weight of each pair, on the graph that gives them these `values`."""
        model = self._replica.untrained(seed)
        weights = torch.tensor(values, device=self._replica.device, requires_grad=True)
        adjacency = SparseMatrix.from_pairs(pairs, weights, self._x.shape[0])
        fixed = adjacency.with_values(adjacency.values.detach(), symmetric=True)
        prepare = model.preparer_near(fixed)
        varying = prepare(self._x, adjacency)
        # A user's module is given weights only when they need a gradient.
        forward = varying if isinstance(model, UserModel) else prepare(self._x, fixed)

        unrolled = self._unrolled(model, seed)
        tested, validated = self._other_graphs(model)
        scores = partial(self._scores, model, tested, validated)
        record = self._train(unrolled, forward, scores)

        def mixed(shares: tuple[float, float]) -> Tensor:
            harm, validation_loss = scores(varying)
            return shares[0] * harm + shares[1] * validation_loss

        losses = {epoch: partial(mixed, shares) for epoch, shares in _shares(record).items()}
        return unrolled.gradient(varying, weights, losses).cpu().numpy()

    def _unrolled(self, model: Model, seed: int) -> UnrolledTraining:
        settings = self._replica.settings
        groups = model.parameter_groups(settings["lr"], settings["weight_decay"])
        faster = [group._replace(lr=group.lr * self._speed_up) for group in groups]
        return UnrolledTraining(model, faster, self._training.loss, seed)

    def _train(
        self, unrolled: UnrolledTraining, prepared: Any, scores: Callable[[Any], list[Tensor]]
    ) -> dict[int, list[float]]:
        """The `scores` after some epochs. Without validation nodes, only after the last."""
        record: dict[int, list[float]] = {}
        for epoch in unrolled.epochs(prepared, self._floors):
            if epoch == self._epochs or (self._validation and epoch % _CHECK_EVERY == 0):
                with torch.no_grad():
                    record[epoch] = [float(each) for each in scores(prepared)]
                if not math.isfinite(sum(record[epoch])):
                    raise WorkError("The training inside meta-pgd diverged. Set more epochs.")
                best = min(record, key=lambda each: record[each][1])
                if epoch == self._epochs or epoch - best >= _PATIENCE:
                    break
        return record

    def _other_graphs(self, model: Model) -> list[Any]:
        """Those on which an inductive split tests and validates. They are taken to stay clean."""
        views: list[View | None] = [self._goal.elsewhere, self._validated_elsewhere]
        return [each and model.prepare(*tensors_of(each, self._replica.device)) for each in views]

    def _scores(self, model: Model, tested: Any, validated: Any, prepared: Any) -> list[Tensor]:
        """The attacker's loss, and that of validation."""
        logits = model.eval()(prepared if tested is None else tested)
        harm = self._goal(logits)
        if self._validation is None:
            return [harm, harm.new_ones(())]
        return [harm, self._validation.loss(logits if validated is None else model(validated))]


def _shares(record: dict[int, list[float]]) -> dict[int, tuple[float, float]]:
    """The derivatives of the softmin's mean by each epoch's two scores, where they matter."""
    harms, losses = np.array(list(record.values())).T
    softness = _SOFTNESS * max(losses.min(), 1e-6)
    chances = np.exp((losses.min() - losses) / softness)
    chances /= chances.sum()
    for_losses = chances * (chances @ harms - harms) / softness
    least = min(_LEAST_SHARE, chances.max())
    shares = zip(record, chances.tolist(), for_losses.tolist(), strict=True)
    return {epoch: (chance, for_loss) for epoch, chance, for_loss in shares if chance >= least}


def require_room(task: AttackTask, replica: Replica, epochs: int, block_size: int) -> None:
    """Refuse an attack that will not fit in memory, before anything is trained.

    An epoch's need is measured on the clean graph, and scaled up to the block.
    """
    model = replica.untrained(replica.seed)
    x, clean = tensors_of(task.view, replica.device)
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and type(tensor) is Tensor:
            saved[tensor.data_ptr()] = tensor.numel() * tensor.element_size()
        return tensor.detach()

    nodes, edges = len(task.nodes), len(clean.values) // 2
    pairs = edges + min(block_size + 20 * task.budget, nodes**2 // 2)
    weights = sum(each.nbytes for each in model.parameters() if not is_lazy(each))
    varying = clean.with_values(clean.values.clone().requires_grad_(), symmetric=True)
    with saved_tensors_hooks(note, lambda tensor: tensor):
        model.eval()(model.preparer_near(clean)(x, varying))
    an_epoch = 6 * sum(saved.values()) * (pairs + nodes) / (edges + nodes)
    require_memory(
        an_epoch + (3 * epochs + 12) * weights + 200 * pairs,
        f"meta-pgd on {nodes:,} nodes",
        "Set a smaller block_size or fewer epochs, or use metattack or prbcd instead.",
        replica.device,
    )
