"""The user's own torch module, as a model for the trainer and the attacks."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from graphrobust.compute.optim import Adam, ParameterGroup
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.views import View
from graphrobust.models.base import Loss, Model, NodeFeatures
from graphrobust.models.own.calling import Calling
from graphrobust.models.own.inputs import Features, Inputs, edge_index_of
from graphrobust.models.own.lazy import LazyFeatures, Outcome
from graphrobust.models.own.outputs import penalties_of, scores_of, two_columns, unused_penalty
from graphrobust.models.own.state import Caches, unwrapped
from graphrobust.support.errors import GraphrobustError, InputError, NotApplicableError

_DENSE_TRIAL_NODES = 6000


class UserModel(Model):
    """Calls `module` as its signature and `graph_input` ask. `nodes` is what it was built for."""

    linear_in_edges = False

    def __init__(
        self,
        name: str,
        module: Any,
        out_channels: int,
        graph_input: str | None = None,
        nodes: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{name} is not a torch.nn.Module. Name a class with forward(x, edge_index), "
                "or a function that returns such a module."
            )
        self.name = name
        self.module = unwrapped(module)
        self.out_channels = out_channels
        self.nodes = nodes
        self.calling = Calling(name, self.module, graph_input)
        self.takes_weights = self.calling.takes("edge_weight")
        # For training and for testing, whether the module needs its features dense.
        self.needs_dense = dict.fromkeys((True, False), _is_compiled(self.module))
        self._caches = Caches(self.module)
        self._features: Features | None = None
        self._shown: Callable[[], Inputs | None] = lambda: None
        self._gives_probability: bool | None = None
        self._checked_penalty = False

    @property
    def owner(self) -> nn.Module:
        return self.module

    @property
    def path(self) -> str:
        can_be_fast = self._features is not None and self._features.can_stay_unformed
        return "fast" if can_be_fast and not any(self.needs_dense.values()) else "dense"

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Inputs:
        if self._features is None or self._features.stored is not x:
            self._features = Features(x)
        edge_index = edge_index_of(adjacency)
        if self.takes_weights and not adjacency.constant:
            return Inputs(self._features, edge_index, adjacency.values)
        present = adjacency.values > 0
        return Inputs(self._features, edge_index if present.all() else edge_index[:, present])

    def forward(self, inputs: Inputs) -> Tensor:
        return self._logits(self._output(inputs), inputs)

    def parameter_groups(self, lr: float, weight_decay: float) -> list[ParameterGroup]:
        parameters = [p for p in self.parameters() if not is_lazy(p)]
        if not any(p.requires_grad for p in parameters):
            raise InputError(f"{self.name} has no parameter to train. Give its --weights.")
        return [ParameterGroup(parameters, lr, weight_decay)]

    def train_epoch(self, prepared: Inputs, loss_of: Loss, optimizer: Adam) -> None:
        output = self._output(prepared)
        if not self._checked_penalty and (problem := unused_penalty(output)):
            self.warn(f"The second output of {self.name} {problem}.")
        self._checked_penalty = True
        loss = loss_of(self._logits(output, prepared))
        optimizer.minimize(sum(penalties_of(output), loss))

    @torch.no_grad()
    def prepare_training(self, view: View, device: torch.device) -> Inputs:
        inputs = self.prepare_view(view, device)
        if any(map(is_lazy, self.parameters())):  # a forward pass gives them their shapes
            self.eval()(inputs)
        return inputs

    def drop_caches(self) -> None:
        self._caches.drop()

    def _output(self, inputs: Inputs) -> Any:
        if self._shown() is not inputs:
            self.drop_caches()
            self._shown = weakref.ref(inputs)
        if inputs.features.can_stay_unformed and not self.needs_dense[self.training]:
            outcome = Outcome()
            with suppress(Exception):  # a fault of the module's own shows again below
                output = self._call(LazyFeatures.of(inputs.features.stored, outcome), inputs)
                if not outcome.formed:
                    return output
            self.needs_dense[self.training] = True
            self.drop_caches()
        try:
            return self._call(inputs.features.dense(), inputs)
        except GraphrobustError:
            raise
        except Exception as error:
            self._explain(error, inputs)
            raise

    def _call(self, x: Tensor, inputs: Inputs, graph_input: str | None = None) -> Any:
        positional, named = self.calling.arguments(x, inputs, graph_input)
        return self.module(*positional, **named)

    def _explain(self, error: Exception, inputs: Inputs) -> None:
        """Raise a clearer error in place of the module's, if the cause is a known one."""
        if self.nodes not in (None, inputs.num_nodes):
            raise NotApplicableError(
                f"{self.name} is built for {self.nodes:,} nodes, and fails on {inputs.num_nodes:,}. "
                "Injected nodes and inductive splits do not apply to it."
            ) from error
        if self.calling.graph_input or self.calling.edges_name == "edge_index":
            return
        forms = ["sparse", "dense"] if inputs.num_nodes <= _DENSE_TRIAL_NODES else ["sparse"]
        working = [form for form in forms if self._runs_on(form, inputs)]
        untried = "dense" not in forms and "adj" in self.calling.edges_name.lower()
        if working or untried:
            raise InputError(
                f"{self.name} fails on an edge_index ({error}), and seems to need a matrix. "
                f"Use --graph-input {' or '.join(working or ['dense'])}, "
                "with -normalized added if it does not normalise the matrix itself."
            ) from error

    @torch.no_grad()
    def _runs_on(self, graph_input: str, inputs: Inputs) -> bool:
        self.drop_caches()
        with suppress(Exception):
            self._call(inputs.features.dense(), inputs, graph_input)
            return True
        return False

    def _logits(self, output: Any, inputs: Inputs) -> Tensor:
        scores = scores_of(output, self.name, inputs.num_nodes, self.out_channels)
        if scores.shape[1] == self.out_channels:
            return scores
        if self._gives_probability is None:
            self._gives_probability = _is_share(scores) and self._stays_a_share(inputs)
        return two_columns(scores, self._gives_probability)

    @torch.no_grad()
    def _stays_a_share(self, inputs: Inputs) -> bool:
        """Whether large random weights leave the output between 0 and 1, as a sigmoid does."""
        generator = torch.Generator().manual_seed(0)
        positional, named = self.calling.arguments(inputs.features.dense().clone(), inputs)
        weights = {
            name: 3 * torch.randn(parameter.shape, generator=generator).to(parameter)
            for name, parameter in self.module.named_parameters()
            if not is_lazy(parameter)
        }
        was_training = self.training
        output = torch.func.functional_call(self.module.eval(), weights, tuple(positional), named)
        self.train(was_training)
        self.drop_caches()
        return _is_share(scores_of(output, self.name, inputs.num_nodes, self.out_channels))


def _is_share(values: Tensor) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _is_compiled(module: nn.Module) -> bool:
    """Compiled code is not shown a tensor subclass."""
    return any(
        isinstance(layer, torch.jit.ScriptModule) or "_orig_mod" in layer._modules
        for layer in module.modules()
    )
