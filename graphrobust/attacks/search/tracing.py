"""Reading a model's layers from its behaviour, so that compiled loops can run a part of it.

Most GNNs are affine between their *steps*, which are aggregations and activations. So the module is
called with each step's result replaced. With zeros, each step's input shows its constant term. With
a unit vector in each row, it shows the matrix that leads to it from each earlier step. Nothing here
is trusted: the caller compares the layers' outputs with the model's own.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from graphrobust.attacks.aggregations import (
    AS_IN_GCN,
    AttentionMean,
    NormalisedSum,
    nearest_aggregation,
)
from graphrobust.attacks.gradient.messages import passing_layers, sent_among
from graphrobust.attacks.victim import Victim
from graphrobust.models.gcn import GCN
from graphrobust.models.user import UserModel
from graphrobust.models.user.inputs import Features, Inputs

log = logging.getLogger(__name__)

GRID = np.linspace(-16, 16, 4097, dtype=np.float32)  # where an activation is tabulated

_ACTIVATIONS = {"relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish"}
_ACTIVATIONS |= {"tanh", "hardtanh", "softplus"}
_SQUASHINGS = {"sigmoid", "softmax", "log_softmax"}  # at a model's end, they change no decision

_SURVEY_NODES = 12
_MOST_AGGREGATIONS = 4  # beyond that, a flip reaches too far for its effect to be local
_MOST_UNITS = 6000  # of all steps
_MOST_FEATURES = 2**27  # over all nodes, since they are formed


class Affine(NamedTuple):
    """`constant`, with one row or one for each node, plus earlier results times their `weights`."""

    constant: np.ndarray
    weights: dict[int, np.ndarray]

    def times(self, matrix: np.ndarray) -> "Affine":
        return Affine(self.constant @ matrix, {k: w @ matrix for k, w in self.weights.items()})

    def of(self, results: list[np.ndarray]) -> np.ndarray:
        return sum((results[k] @ w for k, w in self.weights.items()), self.constant)


@dataclass(frozen=True)
class TracedLayer:
    """activation(own + aggregation of the messages). `activation` has its values on `GRID`."""

    own: Affine
    activation: np.ndarray | None = None
    aggregation: NormalisedSum | AttentionMean | None = None
    message: Affine | None = None

    @property
    def width(self) -> int:
        return self.own.constant.shape[1]


def traced_layers(victim: Victim) -> list[TracedLayer] | None:
    """The last one gives the scores. None if the model has no such form."""
    model, (nodes, width) = victim.model, victim.view.x.shape
    if victim.links.is_typed:
        return None
    if type(model) is GCN:
        return None if victim.links.directed else _of_gcn(victim, model)
    if not isinstance(model, UserModel) or nodes * width > _MOST_FEATURES:
        return None
    try:
        with torch.no_grad(), victim.calls.context():
            return _of_module(victim, model)
    except Exception:  # it is shown graphs that it was never meant for
        log.debug("The model's layers cannot be traced.", exc_info=True)
        return None


@torch.no_grad()
def _of_gcn(victim: Victim, model: GCN) -> list[TracedLayer]:
    first, second = (Affine(_array(each.bias[None]), {}) for each in (model.first, model.second))
    sent = Affine(_array(model.first.linear(victim.features)), {})
    relayed = Affine(0 * second.constant, {0: _array(model.second.linear.weight)})
    return [
        TracedLayer(first, GRID.clip(0), AS_IN_GCN, sent),
        TracedLayer(second, None, AS_IN_GCN, relayed),
    ]


def _of_module(victim: Victim, model: UserModel) -> list[TracedLayer] | None:
    if not (passing := passing_layers(model)):
        return None
    real, device = Features(victim.features), victim.device

    def alike(nodes: int, edges: np.ndarray) -> Inputs:
        x = torch.ones(nodes, victim.view.x.shape[1], device=device)
        return Inputs(Features(x), real.beside(edges))

    survey = _Survey(passing, victim.links.directed)
    survey.scores(
        model, alike(_SURVEY_NODES, np.stack(survey.heard.nonzero()[::-1]).astype(np.int64))
    )
    steps, no_edges = survey.steps, np.empty((2, 0), np.int64)
    starts = np.cumsum([1, *(step.width for step in steps)])  # the row 0 has no unit vector
    if starts[-1] > _MOST_UNITS:
        return None

    def units(step: int, like: Tensor) -> Tensor:
        result = torch.zeros_like(like)
        result[starts[step] : starts[step + 1]].fill_diagonal_(1)
        return result

    by_units = _Replay(passing, steps, units).run(model, alike(starts[-1], no_edges))
    zeros = _Replay(passing, steps, lambda _, like: torch.zeros_like(like))
    constants = zeros.run(model, Inputs(real, real.beside(no_edges)))
    inputs = []
    for number, (rows, constant) in enumerate(zip(by_units, constants, strict=True)):
        blocks = (rows[starts[k] : starts[k + 1]] - rows[0] for k in range(number))
        noise = 1e-6 * abs(rows[0]).max()
        inputs.append(
            Affine(constant, {k: w for k, w in enumerate(blocks) if abs(w).max() > noise})
        )
    return _merged([*steps, _TracedStep(-1, inputs[-1].constant.shape[1])], inputs)


class _TracedStep(NamedTuple):
    """The aggregation or activation that is met at this place in a call. The scores are neither."""

    place: int
    width: int
    activation: np.ndarray | None = None
    aggregation: NormalisedSum | AttentionMean | None = None


def _merged(steps: list[_TracedStep], inputs: list[Affine]) -> list[TracedLayer]:
    """An aggregation joins the one step that reads it, whose matrix then acts on the messages."""
    layers: dict[int, TracedLayer] = {}
    for number, (step, given) in enumerate(zip(steps, inputs, strict=True)):
        if step.aggregation:
            nothing = Affine(np.zeros((1, step.width), np.float32), {})
            layers[number] = TracedLayer(nothing, None, step.aggregation, given)
            continue
        layers[number] = TracedLayer(given, step.activation)
        for read in reversed(given.weights):
            is_linear = isinstance(steps[read].aggregation, NormalisedSum)
            if is_linear and sum(read in each.weights for each in inputs) == 1:
                others = {k: w for k, w in given.weights.items() if k != read}
                own, message = (
                    Affine(given.constant, others),
                    inputs[read].times(given.weights[read]),
                )
                layers[number] = TracedLayer(
                    own, step.activation, layers.pop(read).aggregation, message
                )
                break
    places = {number: place for place, number in enumerate(layers)}

    def renumbered(term: Affine) -> Affine:
        return Affine(term.constant, {places[k]: w for k, w in term.weights.items()})

    return [
        replace(each, own=renumbered(each.own), message=each.message and renumbered(each.message))
        for each in layers.values()
    ]


class _Interception(TorchFunctionMode):
    """One call of a module, in which a subclass decides what each step gives."""

    def __init__(self, passing: list[nn.Module]) -> None:
        super().__init__()
        self._passing = passing
        self._place = -1
        self._is_inside = False

    def scores(self, model: UserModel, inputs: Inputs) -> Tensor:
        with self._hooked(), self:
            return model.as_written(inputs)

    def _sending(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What a layer's `propagate` is given in place of these."""
        return arguments

    def _aggregated(self, sent: Tensor, result: Tensor, attention: AttentionMean | None) -> Tensor:
        raise NotImplementedError

    def _activated(self, given: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        raise NotImplementedError

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if self._is_inside or name.rstrip("_") not in _ACTIVATIONS | _SQUASHINGS:
            return func(*args, **kwargs)
        if name.rstrip("_") in _SQUASHINGS:
            return args[0]
        self._place += 1
        result = self._activated(args[0], lambda given: func(given.clone(), *args[1:], **kwargs))
        return args[0].copy_(result) if name.endswith("_") or kwargs.get("inplace") else result

    @contextmanager
    def _hooked(self) -> Iterator[None]:
        from torch_geometric.nn import GATConv

        def before(_layer: nn.Module, given: tuple[Any, ...]) -> tuple[Any, ...]:
            self._is_inside = True
            return *given[:2], self._sending(given[2])

        def after(layer: Any, given: tuple[Any, ...], result: Tensor) -> Tensor:
            self._is_inside = False
            self._place += 1
            if (sent := sent_among(given[2], result.shape)) is None:
                raise NotImplementedError("Its messages are no rows of its nodes.")
            if not isinstance(layer, GATConv):
                return self._aggregated(sent, result, None)
            _, heads, channels = result.shape
            kind = AttentionMean(heads, channels, layer.negative_slope, layer.add_self_loops)
            scores = [(sent * each).sum(-1) for each in (layer.att_src, layer.att_dst)]
            sent = torch.cat([sent.flatten(1), *scores], 1)
            means = self._aggregated(sent, result, kind)
            return means[:, : heads * channels].reshape(result.shape)

        def on_scores(*_: Any) -> None:
            self._is_inside = True

        with ExitStack() as hooks:
            layer: Any
            for layer in self._passing:
                hooks.enter_context(layer.register_propagate_forward_pre_hook(before))
                hooks.enter_context(layer.register_propagate_forward_hook(after))
                if isinstance(layer, GATConv):
                    hooks.enter_context(layer.register_edge_update_forward_pre_hook(on_scores))
            yield


class _Survey(_Interception):
    """Finds the `steps`, on a small graph whose nodes all have the same features."""

    def __init__(self, passing: list[nn.Module], directed: bool) -> None:
        super().__init__(passing)
        self.steps: list[_TracedStep] = []
        self._rng = np.random.default_rng(0)
        arcs = self._rng.random((_SURVEY_NODES,) * 2) < 0.3
        lower = np.tril(arcs if directed else arcs.T, -1)
        self.heard = sparse.csr_array(np.triu(arcs, 1) | lower, dtype=np.float32)

    def _sending(self, arguments: dict[str, Any]) -> dict[str, Any]:
        def varied(tensor: Tensor) -> Tensor:
            is_by_node = tensor.dim() == 2 and len(tensor) == _SURVEY_NODES
            return self._random(tensor) if is_by_node else tensor

        return tree_map_only(Tensor, varied, arguments)

    def _aggregated(self, sent: Tensor, result: Tensor, attention: AttentionMean | None) -> Tensor:
        kind: NormalisedSum | AttentionMean | None = attention
        if kind is None:
            kind, error = nearest_aggregation(self.heard, _array(sent), _array(result))
            if error > 1e-4:
                raise NotImplementedError("It aggregates in another way.")
        if sum(bool(step.aggregation) for step in self.steps) == _MOST_AGGREGATIONS:
            raise NotImplementedError("It aggregates too often.")
        self.steps.append(_TracedStep(self._place, sent.shape[1], aggregation=kind))
        return self._random(sent)

    def _activated(self, given: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        if torch.allclose(given, given[:1], atol=1e-5):  # it depends on the features alone
            return function(given)
        values = _array(function(torch.as_tensor(GRID).to(given)))
        self.steps.append(_TracedStep(self._place, given.shape[1], activation=values))
        return self._random(given)

    def _random(self, like: Tensor) -> Tensor:
        return torch.as_tensor(self._rng.normal(size=like.shape)).to(like)


class _Replay(_Interception):
    """Replaces the result of step k by `result(k, its input)`."""

    def __init__(
        self,
        passing: list[nn.Module],
        steps: list[_TracedStep],
        result: Callable[[int, Tensor], Tensor],
    ) -> None:
        super().__init__(passing)
        self._places = {step.place for step in steps}
        self._result = result
        self._inputs: list[np.ndarray] = []

    def run(self, model: UserModel, inputs: Inputs) -> list[np.ndarray]:
        """Each step's input, and last the scores."""
        scores = self.scores(model, inputs)
        return [*self._inputs, _array(scores)]

    def _aggregated(self, sent: Tensor, result: Tensor, attention: AttentionMean | None) -> Tensor:
        return self._replaced(sent)

    def _activated(self, given: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        return self._replaced(given) if self._place in self._places else function(given)

    def _replaced(self, given: Tensor) -> Tensor:
        is_uniform = len(given) > _MOST_UNITS and bool((given == given[:1]).all())
        self._inputs.append(_array(given[:1] if is_uniform else given))
        return self._result(len(self._inputs) - 1, given)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()
