"""Any model's training as a function of the edge weights, and the exact gradient through it.

The forward pass keeps only the weights and Adam's moments of each epoch. The reverse pass builds
one epoch's graph at a time from them, so memory is O(epochs · weights) plus a single epoch's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphrobust.compute.held import differentiating_training
from graphrobust.compute.optim import ParameterGroup
from graphrobust.models.base import Loss, Model
from graphrobust.training.restoring import other_generators_seeded

_BETA1, _BETA2 = 0.9, 0.999


class _State(NamedTuple):
    """A weight before an epoch, and its moments after."""

    value: Tensor
    mean: Tensor
    square: Tensor


class _Recorder:
    """Stands in for the optimiser, to get the loss that the model states."""

    loss: Tensor

    def minimize(self, loss: Tensor) -> None:
        self.loss = loss


class UnrolledTraining:
    """Trains `model` from its present weights, with Adam on the loss of its `train_epoch`.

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
        self._history: list[list[_State]] = []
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
        before = [_State(each, each * 0, each * 0) for each in self._first]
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
        recorder: Any = _Recorder()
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
    def _step(self, k: int, epoch: int, gradient: Tensor, before: _State) -> _State:
        parameter, group = self._parameters[k], self._groups[k]
        decayed = gradient.add(parameter, alpha=group.weight_decay)
        mean = before.mean.lerp(decayed, 1 - _BETA1)
        square = before.square.lerp(decayed.square_(), 1 - _BETA2)
        state = _State(parameter.clone(), mean, square)
        rate, _, inverse_root = self._scales(k, epoch, square)
        parameter.addcmul_(mean, inverse_root, value=-rate)
        return state

    @torch.no_grad()
    def _step_back(
        self,
        k: int,
        epoch: int,
        gradient: Tensor,
        state: _State,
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
