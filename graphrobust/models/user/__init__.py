"""The user's own torch module, run as it is written, as a model for the trainer and the attacks."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.nn.parameter import is_lazy

from graphrobust.compute.optim import Adam, ParameterGroup
from graphrobust.compute.runtime import running_on
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.data.edge_attributes import DIRECTIONS, WEIGHTS
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.views import View
from graphrobust.models.base import IGNORABLE, Loss, Model, NodeFeatures, tensors_of
from graphrobust.models.user.forward_call import (
    Calling,
    other_graph_input,
    penalties_of,
    scores_of,
    two_columns,
    unused_penalty,
)
from graphrobust.models.user.fused_gcn import FusedConvolutions
from graphrobust.models.user.inputs import Features, Inputs, typical_edge
from graphrobust.models.user.lazy_features import Formation, LazyFeatures
from graphrobust.models.user.module_state import Caches, unset_behind, unwrapped, zero_unused
from graphrobust.support.errors import (
    GraphrobustError,
    InputError,
    NotApplicableError,
    choose,
    failed_import,
)

_MOST_CHECKED = 2**26  # dense features, over all nodes or all edges, that a check may form


class UserModel(Model):
    """A `Model` that calls `module` as its signature and `graph_input` ask.

    `nodes` is the number of nodes that it was built for, if its constructor takes that.
    """

    linear_in_edges = False
    uses_arcs = True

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
        # Each class's place among the outputs, if some are for classes that do not occur.
        self.class_outputs: list[int] | None = None
        self.calling = Calling(name, self.module, graph_input)
        # Whether an attack's weights reach the layers. If not, it may scale their messages.
        self.takes_weights = self.calling.takes("edge_weight")
        # For training and for testing, whether the module needs its features dense.
        self.needs_dense = dict.fromkeys((True, False), _is_compiled(self.module))
        # Whether the fast path gave the module's own output, by the shortcuts that it could take.
        self.shortcuts_hold: dict[tuple[bool, bool], bool] = {}
        self.ignores = _declared(name, getattr(self.module, "ignores", None))
        self._caches = [Caches(layer) for layer in self.module.modules()]
        self._fused = FusedConvolutions(self.module)
        self._features: Features | None = None
        self._typical_edge: Tensor | None = None
        self._shown: Callable[[], Inputs | None] = lambda: None
        self._gives_probability: dict[bool, bool] = {}  # in training and in testing
        self._checked_penalty = False
        self._has_worked = False

    @property
    def owner(self) -> nn.Module:
        return self.module

    @property
    def path(self) -> str:
        can_be_fast = self._features is not None and self._features.can_stay_unformed
        return "fast" if can_be_fast and not any(self.needs_dense.values()) else "dense"

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix, arcs: Arcs | None = None) -> Inputs:
        """`arcs` take the place of `adjacency`, which is their simple view."""
        if self._features is None or self._features.stored is not x:
            self._features = Features(x)
        if arcs is not None:
            takes = self.calling.takes
            inputs = Inputs.of_arcs(self._features, arcs, takes("edge_weight"), takes("edge_attr"))
            if inputs.edge_attr is not None:
                self._typical_edge = typical_edge(arcs)
            return inputs
        inputs = Inputs.of_adjacency(self._features, adjacency, self.takes_weights)
        # An attack that works on the simple view must still be able to call the module.
        return inputs if self._typical_edge is None else inputs.with_each_edge(self._typical_edge)

    def prepare_view(
        self, view: View, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Inputs:
        return self.prepare(*tensors_of(view, device, dtype), view.arcs)

    def forward(self, inputs: Inputs) -> Tensor:
        return self._logits(self._output(inputs), inputs)

    def require_no_absent_class(self, inputs: Inputs) -> None:
        """Its second choice must not be scored for a node that it gives a class that none has."""
        scores = scores_of(self._output(inputs), self.name, inputs.num_nodes, self.out_channels)
        if absent := set(scores.argmax(1).unique().tolist()) - set(self.class_outputs or ()):
            raise InputError(
                f"{self.name} predicts the class {min(absent)}, which no node of this graph has. "
                "For that to count as a mistake, generate the graph with --class-order "
                f"{','.join(map(str, range(self.out_channels)))}."
            )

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
            zero_unused(self.module)
        return inputs

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """torch's own fails on a lazy layer that is never called."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def drop_caches(self) -> None:
        for caches in self._caches:
            caches.drop()
        self._fused.forget()

    def _output(self, inputs: Inputs) -> Any:
        if self._shown() is not inputs:
            self.drop_caches()
            self._shown = weakref.ref(inputs)
        if not self.needs_dense[self.training]:
            output = self._fast_output(inputs)
            if output is None:
                self.needs_dense[self.training] = True
            elif self.training or self._is_true_to_module(inputs):
                return output
            else:
                self.needs_dense = dict.fromkeys((True, False), True)
            self.drop_caches()
        try:
            return self._call(inputs.features.dense(), inputs)
        except GraphrobustError:
            raise
        except Exception as error:
            self._explain(error, inputs)
            raise

    def _fast_output(self, inputs: Inputs) -> Any:
        """None if the module did something that only dense features are sure to do right."""
        features = inputs.features
        formation = Formation(repeats=True)
        is_lazy = features.can_stay_unformed
        x = LazyFeatures.of(features.stored, formation) if is_lazy else features.dense()
        # Activation checkpointing would repeat a part of the call in another form.
        no_checkpointing = disable_saved_tensors_hooks("This needs the dense path.")
        # A fault of the module's own shows again when it is run as it is written.
        with suppress(Exception), no_checkpointing, self._fused.on(inputs):
            output = self._call(x, inputs)
            return None if formation.formed else output
        return None

    def _is_true_to_module(self, inputs: Inputs) -> bool:
        """Whether the fast path gives what `forward` does as it is written. It is checked once."""
        weights = inputs.edge_weight
        can_fuse = bool(self._fused) and (weights is None or not weights.requires_grad)
        shortcuts = inputs.features.can_stay_unformed, can_fuse
        if not any(shortcuts) or not inputs.edge_index.shape[1]:
            return True
        if shortcuts not in self.shortcuts_hold:
            self.shortcuts_hold[shortcuts] = self._paths_agree(inputs)
        return self.shortcuts_hold[shortcuts]

    @torch.no_grad()
    def _paths_agree(self, inputs: Inputs) -> bool:
        """A large graph is thinned, and features too large to form are left unformed in both."""
        features = inputs.features
        nodes, width = features.stored.shape
        is_too_large = features.can_stay_unformed and nodes * width > _MOST_CHECKED
        edges = inputs.edge_index.shape[1]
        kept = edges if is_too_large else min(edges, _MOST_CHECKED // max(width, 1))
        sample = inputs.at(torch.arange(kept, device=inputs.edge_index.device))

        def plain(given: Inputs) -> Any:
            if is_too_large:
                return self._call(LazyFeatures.of(features.stored, Formation(repeats=True)), given)
            return self._call(Features(features.stored).dense(), given)

        def scores(path: Callable[[Inputs], Any]) -> Tensor:
            with running_on(features.values.device.type, None, 0):
                output = path(sample)
            self.drop_caches()
            return scores_of(output, self.name, nodes, self.out_channels)

        self.drop_caches()
        try:
            fast, own = scores(self._fast_output), scores(plain)
        except Exception:  # the dense path will show what is wrong
            return False
        rounding = 1e-4 * float(own.nan_to_num(0, 0, 0).abs().mean())
        return torch.allclose(fast, own, rtol=1e-3, atol=rounding, equal_nan=True)

    def _call(self, x: Tensor, inputs: Inputs) -> Any:
        positional, named = self.calling.arguments(x, inputs)
        return self.module(*positional, **named)

    def _explain(self, error: Exception, inputs: Inputs) -> None:
        """Raise a clearer error in place of the module's, if the cause is a known one."""
        if cause := failed_import(error) or (not self._has_worked and unset_behind(error)):
            raise InputError(f"{self.name} fails in forward ({error}). {cause}") from error
        if self.nodes not in (None, inputs.num_nodes):
            raise NotApplicableError(
                f"{self.name} is built for {self.nodes:,} nodes, and fails on "
                f"{inputs.num_nodes:,}. Injected nodes and inductive splits do not apply to it."
            ) from error
        if self._has_worked:
            return
        self.drop_caches()
        if remedy := other_graph_input(self.name, self.module, self.calling, inputs):
            given = self.calling.graph_input
            form = f"a {given} matrix" if given else "an edge_index"
            raise InputError(f"{self.name} fails on {form} ({error}). {remedy}") from error

    def _logits(self, output: Any, inputs: Inputs) -> Tensor:
        scores = scores_of(output, self.name, inputs.num_nodes, self.out_channels)
        self._has_worked = True
        if self.class_outputs:
            return scores[:, self.class_outputs]
        if scores.shape[1] == self.out_channels:
            return scores
        if self.training not in self._gives_probability:
            is_bounded = _is_share(scores) and self._stays_a_share(inputs)
            self._gives_probability[self.training] = is_bounded
        return two_columns(scores, self._gives_probability[self.training])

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
        weights |= {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        self.drop_caches()
        output = torch.func.functional_call(self.module, weights, tuple(positional), named)
        self.drop_caches()
        return _is_share(scores_of(output, self.name, inputs.num_nodes, self.out_channels))


def _declared(name: str, ignores: Any) -> tuple[str, ...]:
    """From a module's attribute `ignores`: a list of words, or words between commas."""
    words = ignores.split(",") if isinstance(ignores, str) else ignores
    if not isinstance(words, list | tuple | set):
        return ()
    spelt = [str(word).strip().replace("_", "-").replace(" ", "-") for word in words]
    return tuple(choose(f"word in {name}.ignores", word, IGNORABLE) for word in spelt)


def _is_share(values: Tensor) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _is_compiled(module: nn.Module) -> bool:
    """Compiled code is not shown a tensor subclass."""
    return any(
        isinstance(layer, torch.jit.ScriptModule) or "_orig_mod" in layer._modules
        for layer in module.modules()
    )


@torch.no_grad()
def reads_kept(model: UserModel, inputs: Inputs, kept: str) -> bool:
    """Whether the output depends on this part of the arcs. A signature alone cannot tell."""
    if kept == DIRECTIONS:
        return model.calling.roles != ("x",)
    field = "edge_weight" if kept == WEIGHTS else "edge_attr"
    values = getattr(inputs, field)
    if values is None:
        return False
    if not len(values) or bool((values == values[0]).all()):
        return True
    shuffled = values[torch.randperm(len(values), generator=torch.Generator().manual_seed(0))]
    return not _alike(model.eval()(inputs), model(replace(inputs, **{field: shuffled})))


@torch.no_grad()
def ignores_weights(model: UserModel, inputs: Inputs) -> bool:
    """Whether a module that is given a whole `Data` leaves its `edge_weight` unread."""
    if "data" not in model.calling.roles:
        return False
    ramp = inputs.features.beside(torch.linspace(0.1, 2, inputs.edge_index.shape[1]))
    return _alike(model.eval()(inputs), model(replace(inputs, edge_weight=ramp)))


def _alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Up to rounding, since a GPU sums a node's messages in another order at each call."""
    return torch.allclose(first, second, rtol=1e-5, atol=1e-5 * float(first.abs().mean()))
