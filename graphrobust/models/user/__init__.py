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
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.views import View
from graphrobust.models.base import EDGES, IGNORABLE, Loss, NodeFeatures
from graphrobust.models.signatures import Sizes
from graphrobust.models.typed import TypedModel, for_all_nodes, ignorable_name, require_same_nodes
from graphrobust.models.user.forward_call import (
    NO_TYPES,
    Calling,
    other_graph_input,
    penalties_of,
    scores_of,
    two_columns,
    unused_penalty,
)
from graphrobust.models.user.fused_layers import FusedConvolutions
from graphrobust.models.user.inputs import WIDE, Features, Inputs, typical_edge
from graphrobust.models.user.lazy_features import Formation
from graphrobust.models.user.module_state import Caches, unset_behind, unwrapped, zero_unused
from graphrobust.models.user.typed_inputs import FeaturesByType, TypedInputs
from graphrobust.support.errors import (
    GraphrobustError,
    InputError,
    NotApplicableError,
    choose,
    failed_import,
    first_few,
)

_MOST_CHECKED = 2**26  # dense features, over all nodes or all edges, that a check may form


class UserModel(TypedModel):
    """A `Model` that calls `module` as its signature and `graph_input` ask.

    `nodes` is the number of nodes that it was built for, if its constructor takes that. `sizes`
    are those of its graph.
    """

    uses_arcs = True

    def __init__(
        self,
        name: str,
        module: Any,
        out_channels: int,
        graph_input: str | None = None,
        nodes: int | None = None,
        sizes: Sizes | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{name} is not a torch.nn.Module. Name a class with forward(x, edge_index), "
                "a function that returns such a module, or a trained model as a function or "
                "callable object of (x, edge_index)."
            )
        self.name = name
        self.module = unwrapped(module)
        self.out_channels = out_channels
        self.nodes = nodes
        # Each class's place among the outputs, if some are for classes that do not occur.
        self.class_outputs: list[int] | None = None
        self.calling = Calling(name, self.module, graph_input)
        self.schema = schema = sizes.schema if sizes else None
        self._embedded = _embedded_types(self.module, sizes) if sizes else {}
        self.reads_types = self.calling.reads_types(self.module, schema)
        self.takes_dicts = self.reads_types and self.calling.takes_dicts(self.module, schema)
        # Whether an attack's weights reach the layers. If not, it may scale their messages.
        self.takes_weights = self.calling.takes("edge_weight")
        if schema and self.takes_dicts:  # a layer for a relation without weights may take none
            self.takes_weights &= len({kind.weighted for kind in schema.edge_types}) == 1
        # For training and for testing, whether the module needs its features dense.
        self.needs_dense = dict.fromkeys((True, False), _is_compiled(self.module))
        # Whether the fast path gave the module's own output, by the shortcuts that it could take.
        self.shortcuts_hold: dict[tuple[bool, bool], bool] = {}
        self.ignores = _declared(name, getattr(self.module, "ignores", None), schema)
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

    def prepare_untyped(
        self, x: NodeFeatures, adjacency: SparseMatrix, arcs: Arcs | None
    ) -> Inputs:
        if self._features is None or self._features.stored is not x:
            self._features = Features(x)
        if arcs is not None:
            takes = self.calling.takes
            inputs = Inputs.of_arcs(self._features, arcs, takes("edge_weight"), takes("edge_attr"))
            if inputs.edge_attr is not None:
                self._typical_edge = typical_edge(arcs)
            return replace(inputs, items=self.items)
        inputs = Inputs.of_adjacency(self._features, adjacency, self.takes_weights)
        inputs = replace(inputs, items=self.items)
        # An attack that works on the simple view must still be able to call the module.
        return inputs if self._typical_edge is None else inputs.with_each_edge(self._typical_edge)

    def prepare_typed(
        self, x: NodeFeatures, arcs: Arcs, factors: Tensor | None = None
    ) -> TypedInputs:
        if self._features is None or self._features.stored is not x:
            require_same_nodes(self.name, self._embedded, arcs, "Give that type features.")
            self._features = FeaturesByType(x, arcs) if self.takes_dicts else Features(x)
        takes = self.calling.takes
        plain = Inputs.of_arcs(self._features, arcs, takes("edge_weight"), takes("edge_attr"))
        inputs = TypedInputs.of(plain, arcs)
        return (
            inputs if factors is None else replace(inputs, edge_weight=inputs.weights() * factors)
        )

    def scaled_output(self, x: NodeFeatures, arcs: Arcs, factors: Tensor) -> Tensor:
        if self.takes_weights:
            return super().scaled_output(x, arcs, factors)
        inputs = self.prepare_typed(x, arcs)
        with inputs.messages_scaled(self.module, factors):
            return self(inputs)

    def is_given_values(self, seen: View) -> bool:
        arcs = seen.arcs
        kept = {"edge_weight": arcs.weights, "edge_attr": arcs.features} if arcs else {}
        return any(values is not None and self.calling.takes(name) for name, values in kept.items())

    def forward(self, inputs: Inputs) -> Tensor:
        return self._logits(self._output(inputs), inputs)

    def as_written(self, inputs: Inputs) -> Tensor:
        """The module's own scores, with no shortcut. It leaves no cache of these inputs behind."""
        self.drop_caches()
        try:
            output = self._call(inputs.features.dense(), inputs)
        finally:
            self.drop_caches()
        return scores_of(output, self.name, inputs, self.out_channels)

    def require_no_absent_class(self, inputs: Inputs) -> None:
        """Its second choice must not be scored for a node that it gives a class that none has."""
        scores = scores_of(self._output(inputs), self.name, inputs, self.out_channels)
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
            if self.takes_dicts:  # HeteroDictLinear forms the features, but only to measure them
                self.needs_dense[False] = self.needs_dense[True]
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
        formation = Formation(repeats=True)
        x = inputs.features.lazy(formation)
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
        can_fuse = self._fused.apply_to(inputs) and (weights is None or not weights.requires_grad)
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
        kept = edges if is_too_large else min(edges, _MOST_CHECKED // max(width, WIDE))
        sample = inputs.at(torch.arange(kept, device=inputs.edge_index.device))

        def plain(given: Inputs) -> Any:
            if is_too_large:
                return self._call(features.lazy(Formation(repeats=True)), given)
            return self._call(features.afresh().dense(), given)

        def scores(path: Callable[[Inputs], Any]) -> Tensor:
            with running_on(features.values.device.type, None, 0):
                output = path(sample)
            self.drop_caches()
            return scores_of(output, self.name, sample, self.out_channels)

        self.drop_caches()
        try:
            fast, own = scores(self._fast_output), scores(plain)
        except Exception:  # the dense path will show what is wrong
            return False
        rounding = 1e-4 * float(own.nan_to_num(0, 0, 0).abs().mean())
        return torch.allclose(fast, own, rtol=1e-3, atol=rounding, equal_nan=True)

    def _call(self, x: Any, inputs: Inputs) -> Any:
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
        trial = (self.name, self.module, self.calling, inputs)
        if not self.reads_types and (remedy := other_graph_input(*trial)):
            given = self.calling.graph_input
            form = f"a {given} matrix" if given else "an edge_index"
            raise InputError(f"{self.name} fails on {form} ({error}). {remedy}") from error
        if remedy := self._about_types(error):
            raise InputError(f"{self.name} fails in forward ({error}). {remedy}") from error

    def _about_types(self, error: Exception) -> str | None:
        """What to do if the module seems to take the graph in another form than it was given."""
        if not self.reads_types and self.calling.takes_dicts(self.module, self.schema):
            if self.schema:
                return "It takes a dict by type, and no matrix. Leave out --graph-input."
            return f"It takes a dict by type, and the graph has no types. {NO_TYPES}"
        if self.takes_dicts and "data" in self.calling.roles and "HeteroData" in str(error):
            return (
                "The graph has types, so it got a HeteroData. To be shown the graph flattened, "
                "it should take (x, edge_index)."
            )
        if self.schema and self.takes_dicts:
            types, triples = self.schema.metadata
            relations = first_few([":".join(each) for each in triples])
            bare = [kind.name for kind in self.schema.node_types if kind.stop == kind.start]
            lacks = f" x_dict lacks {first_few(bare)}, which has no features." if bare else ""
            return f"The graph has the node types {first_few(types)}, and edges {relations}.{lacks}"
        if self.schema and not self.reads_types and not self.calling.graph_input:
            return (
                "It was shown the typed graph flattened. If it takes dicts, call its arguments "
                "x_dict and edge_index_dict."
            )
        return None

    def _logits(self, output: Any, inputs: Inputs) -> Tensor:
        logits = self._own_logits(output, inputs)
        if isinstance(inputs, TypedInputs):
            return for_all_nodes(logits, inputs.labelled, inputs.num_nodes)
        return logits

    def _own_logits(self, output: Any, inputs: Inputs) -> Tensor:
        scores = scores_of(output, self.name, inputs, self.out_channels)
        self._has_worked = True
        if self.class_outputs:
            return scores[:, self.class_outputs]
        if scores.shape[1] == self.out_channels:
            return scores
        return two_columns(scores, self._is_probability(scores, inputs))

    def _is_probability(self, column: Tensor, inputs: Inputs) -> bool:
        if self.training not in self._gives_probability:
            is_bounded = _is_share(column) and self._stays_a_share(inputs)
            self._gives_probability[self.training] = is_bounded
        return self._gives_probability[self.training]

    @torch.no_grad()
    def _stays_a_share(self, inputs: Inputs) -> bool:
        """Whether large random weights leave the output between 0 and 1, as a sigmoid does."""
        generator = torch.Generator().manual_seed(0)
        positional, named = self.calling.arguments(inputs.features.afresh().dense(), inputs)
        weights = {
            name: 3 * torch.randn(parameter.shape, generator=generator).to(parameter)
            for name, parameter in self.module.named_parameters()
            if not is_lazy(parameter)
        }
        weights |= {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        self.drop_caches()
        output = torch.func.functional_call(self.module, weights, tuple(positional), named)
        self.drop_caches()
        return _is_share(scores_of(output, self.name, inputs, self.out_channels))


def _embedded_types(module: nn.Module, sizes: Sizes) -> dict[int, int]:
    """The types whose nodes it seems to know by their numbers, each with its count."""
    rows = {each.num_embeddings for each in module.modules() if isinstance(each, nn.Embedding)}
    kinds = enumerate(sizes.schema.node_types if sizes.schema else ())
    unnamed = [number for number, kind in kinds if kind.numbered or kind.stop == kind.start]
    return {each: sizes.node_counts[each] for each in unnamed if sizes.node_counts[each] in rows}


def _declared(name: str, ignores: Any, schema: Schema | None) -> tuple[str, ...]:
    """From a module's attribute `ignores`: a list of words, or words between commas."""
    words = ignores.split(",") if isinstance(ignores, str) else ignores
    if not isinstance(words, list | tuple | set):
        return ()
    if schema and words in schema.metadata[1]:
        words = [words]

    def checked(word: Any) -> str:
        spelt = str(word).strip().replace("_", "-").replace(" ", "-")
        if schema is None or spelt.lower() in IGNORABLE:
            return choose(f"word in {name}.ignores", spelt, IGNORABLE)
        try:
            text = ":".join(word) if isinstance(word, tuple | list) else str(word)
            relation = schema.relation_named(text)
        except InputError as error:
            others = ", ".join(IGNORABLE)
            raise InputError(f"{name}.ignores takes {others} and relations. {error}") from None
        return ignorable_name(schema, relation)

    found = tuple(dict.fromkeys(map(checked, words)))
    relations = {ignorable_name(schema, each) for each in schema.relations} if schema else set()
    has_all = relations and relations <= set(found) and EDGES not in found
    return (EDGES, *found) if has_all else found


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
    """Whether a module leaves `edge_weight` unread, where its signature cannot tell.

    That is so if it takes a whole `Data`, and `to_hetero` keeps arguments that are never read.
    """
    if "data" not in model.calling.roles and not (model.takes_dicts and model.takes_weights):
        return False
    ramp = inputs.features.beside(torch.linspace(0.1, 2, inputs.edge_index.shape[1]))
    return _alike(model.eval()(inputs), model(replace(inputs, edge_weight=ramp)))


def _alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Up to rounding, since a GPU sums a node's messages in another order at each call."""
    return torch.allclose(first, second, rtol=1e-5, atol=1e-5 * float(first.abs().mean()))
