"""A predictor: anything that is already trained and gives scores for a graph, run as a model.

It has no weights that a checkpoint could hold, and may leave torch, or this machine, on its way.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.arcs import Arcs
from graphrobust.models.base import NodeFeatures
from graphrobust.models.signatures import Sizes
from graphrobust.models.user import UserModel
from graphrobust.models.user.inputs import Inputs
from graphrobust.support.errors import DEBUG_HINT, InputError, WorkError, failed_import

_DECLARED = ("ignores", "uses_node_numbers")
_ROUNDING = 1e-6  # by which a probability may leave its range


class PredictorError(WorkError):
    """A predictor gave no answer. Unlike a module's crash, that may say nothing of the graph."""


class Predictor(nn.Module):
    """A function as a module whose `forward` has its signature, and gives tensors.

    The function gets copies on the CPU, which it may change or turn into arrays. `declaring` is
    the user's object, whose attributes say how it is meant to behave.
    """

    def __init__(self, name: str, function: Callable[..., Any], declaring: Any = None) -> None:
        super().__init__()

        def forward(*positional: Any, **named: Any) -> Any:
            given = function(*map(_on_cpu, positional), **_on_cpu(named))
            return _as_scores(name, given)

        forward.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        self.forward = forward
        for attribute in _DECLARED:
            if hasattr(declaring, attribute):
                setattr(self, attribute, getattr(declaring, attribute))


class PredictorModel(UserModel):
    """Runs a `Predictor`, once for each output. `remedy` ends the message of its failure."""

    def __init__(
        self, name: str, module: nn.Module, sizes: Sizes, graph_input: str | None, remedy: str = ""
    ) -> None:
        super().__init__(name, module, sizes.classes, graph_input, None, sizes)
        self.needs_dense = dict.fromkeys((True, False), True)
        # Whether its one number a node is a probability. None until it has given one.
        self.gives_probability: bool | None = None
        self._remedy = remedy
        self._takes_gradients = True
        self._had_weights = False

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix, arcs: Arcs | None = None) -> Inputs:
        """One that was given the kept weights also gets weights on the simple view."""
        inputs = super().prepare(x, adjacency, arcs)
        if arcs is not None:
            self._had_weights = inputs.edge_weight is not None
        elif self._had_weights:
            return replace(inputs, edge_weight=inputs.weights())
        return inputs

    def _call(self, x: Any, inputs: Inputs) -> Any:
        given = (inputs.features.values, inputs.edge_weight, inputs.edge_attr)
        varied = [each for each in given if each is not None]
        if self._takes_gradients and any(each.requires_grad for each in varied):
            try:
                return super()._call(x, inputs)
            except RuntimeError as error:
                if "requires grad" not in str(error):  # torch's refusal to make an array
                    raise
                self._takes_gradients = False
        with torch.no_grad():
            return super()._call(x, inputs)

    def _explain(self, error: Exception, inputs: Inputs) -> None:
        if failed_import(error) or "adj" in self.calling.edges_name.lower():
            super()._explain(error, inputs)
        text = str(error).strip()
        if "Traceback" in text:  # TorchScript's own, whose last line has the cause
            text = text.splitlines()[-1].removeprefix("RuntimeError: ")
        cause = textwrap.shorten(f"{type(error).__name__}: {text}", 200, placeholder=" …")
        raise PredictorError(
            f"{self.name} fails on a graph of {inputs.num_nodes:,} nodes and "
            f"{inputs.edge_index.shape[1]:,} arcs ({cause}). {self._remedy or DEBUG_HINT}"
        ) from error

    def _own_logits(self, output: Any, inputs: Inputs) -> Tensor:
        """Only now in the features' precision, which would round a probability near 1 to 1."""
        return super()._own_logits(output, inputs).to(inputs.edge_index.device, inputs.dtype)

    def _is_probability(self, column: Tensor, inputs: Inputs) -> bool:
        if self.gives_probability is None:
            self.gives_probability = not ((column - 0.5).abs() > 0.5 + _ROUNDING).any()
        return self.gives_probability


def _on_cpu(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _on_cpu(each) for key, each in value.items()}
    if isinstance(value, Tensor):
        return value.to("cpu", copy=True)
    return value.clone().cpu() if hasattr(value, "clone") else value


def _as_scores(name: str, given: Any) -> Any:
    if isinstance(given, nn.Module):
        raise InputError(
            f"{name} takes a graph, so it is run as a trained model, and yet it returns a module. "
            "If it is to build one, rename its first argument or give that with --set."
        )
    if isinstance(given, Mapping):
        return {key: _as_scores(name, each) for key, each in given.items() if each is not None}
    if isinstance(given, tuple | list) and given and _is_first_of_several(given):
        given = given[0]
    if isinstance(given, Tensor):
        return given.double()
    try:
        scores = np.array(given, np.float64)
    except (TypeError, ValueError):
        scores = None
    if scores is None or not scores.ndim:
        raise PredictorError(
            f"{name} returns {given!r:.60}. Return the scores as a tensor, an array or lists."
        )
    return torch.from_numpy(scores)


def _is_first_of_several(given: tuple[Any, ...] | list[Any]) -> bool:
    """Whether these are scores and further outputs, and not a row for each node."""
    first = given[0]
    if isinstance(first, Mapping) or getattr(first, "ndim", 0) > 1:
        return True
    return isinstance(given, tuple) and hasattr(first, "__len__") and len(first) > len(given)
