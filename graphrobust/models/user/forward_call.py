"""How a user's `forward` is called, and how what it returns is read."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from graphrobust.graphs.items import NOUNS, TITLES
from graphrobust.graphs.schema import Schema
from graphrobust.models.user.inputs import OF_ITEMS, Inputs
from graphrobust.models.user.module_state import unset_read_by, words_in_forward
from graphrobust.models.user.typed_inputs import TypedInputs
from graphrobust.support.errors import InputError

_FEATURES = re.compile(r"x|h|(node_)?(features?|feats?)", re.IGNORECASE)
_EDGES = re.compile(r"edge_index|edges|.*adj.*|a", re.IGNORECASE)
_DATA = re.compile(r".*data|batch|graph|g", re.IGNORECASE)
_DENSE_TRIAL_NODES = 6000
_BY_TYPE = re.compile(r"_(dict|by_type)$")
_LAYERS_BY_TYPE = ("HeteroConv", "HANConv", "HGTConv", "HeteroDictLinear")
_TYPES = {"edge_type": "edge_types?|etypes?", "node_type": "node_types?|ntypes?"}
_FURTHER = ("edge_weight", "edge_attr", *_TYPES, *OF_ITEMS)
NO_TYPES = "Generate it from a HeteroData, a Data with edge_type, or a table for each type."
_SMALLEST = 1e-30  # keeps the logarithm of a probability of 0 finite


class Calling:
    """How a module's `forward` is to be called, read from its signature.

    `roles` says what each positional argument gets: "x", "edges" or "data".
    """

    def __init__(self, name: str, module: nn.Module, graph_input: str | None) -> None:
        self._name = name
        self.graph_input = graph_input
        signature = _signature(module)
        parameters = list(signature.parameters.values())
        self.roles = _roles(parameters)
        if not self.roles:
            unset = unset_read_by(getattr(module.forward, "__code__", None), module)
            raise InputError(
                f"{name} has forward{signature}. It needs forward(x, edge_index) or forward(data)."
                + (f" {unset}" if unset else "")
            )
        self._leading = dict(zip(self.roles, parameters, strict=False))
        self.edges_name = self._leading["edges"].name if "edges" in self._leading else ""
        rest = [p for p in parameters[len(self.roles) :] if not _is_variadic(p)]
        self._required = [meaning_of(p.name) for p in rest if p.default is p.empty]
        if unknown := [each for each in self._required if each not in _FURTHER]:
            raise InputError(
                f"{name} has forward{signature}, and nothing can be given for '{unknown[0]}'. "
                "Read a node's values from x, and an edge's from edge_weight or edge_attr. If it "
                "is only an option, give it a default."
            )
        # PyG's stock models name both, and say in attributes which they use.
        self._named = {
            meaning: p.name
            for p in rest
            if (meaning := meaning_of(p.name)) in _FURTHER
            if getattr(module, f"supports_{meaning}", True)
            if p.default is p.empty or p.name not in _only_unpacked(module)
        }

    def reads_types(self, module: nn.Module, schema: Schema | None) -> bool:
        """Whether the module is to be shown the graph's types."""
        if schema is None or self.graph_input:
            return False
        return any(map(self.takes, _TYPES)) or self.takes_dicts(module, schema)

    def takes_dicts(self, module: nn.Module, schema: Schema | None) -> bool:
        """Whether it takes the graph by type. The names that `to_hetero` leaves do not tell."""
        is_hetero = schema is not None and schema.form == "hetero"
        if "data" in self.roles:
            return is_hetero and not self.graph_input
        for each in self._leading.values():
            if _BY_TYPE.search(each.name) or "dict" in str(each.annotation).lower():
                return True
        if any(map(self.takes, _TYPES)):
            return False
        if any(map(_is_by_type, module.modules())):
            return True
        return bool(schema and is_hetero and words_in_forward(module) & set(schema.metadata[0]))

    def takes(self, edge_values: str) -> bool:
        """Whether "edge_weight", "edge_attr", "edge_type" or "node_type" reaches the module."""
        in_matrix = edge_values == "edge_weight" and self.graph_input is not None
        return in_matrix or "data" in self.roles or edge_values in self._named

    def arguments(self, x: Any, inputs: Inputs) -> tuple[list[Any], dict[str, Any]]:
        x, graph_input = inputs.as_given(x), self.graph_input
        if "data" in self.roles:
            return [as_data(x, inputs, graph_input)], self._edge_values(inputs)
        edges = inputs.argument("edge_index")
        if graph_input:
            edges = inputs.matrix(graph_input, transposed=self.edges_name == "adj_t")
        positional = [x if role == "x" else edges for role in self.roles]
        return positional, self._edge_values(inputs)

    def _edge_values(self, inputs: Inputs) -> dict[str, Any]:
        given = {
            name: inputs.argument(meaning, required=meaning in self._required)
            for meaning, name in self._named.items()
            if not (self.graph_input and meaning == "edge_weight") or meaning in self._required
        }
        if not isinstance(inputs, TypedInputs) and (lacking := _TYPES.keys() & self._required):
            remedy = "Leave out --graph-input." if self.graph_input else NO_TYPES
            raise InputError(
                f"{self._name} needs {min(lacking)}, and is shown a graph without types. {remedy}"
            )
        for meaning in filter(self._required.__contains__, OF_ITEMS):
            if given[self._named[meaning]] is None:
                task = inputs.items.task if inputs.items else "node"
                if task in OF_ITEMS[meaning]:
                    raise InputError(
                        f"{self._name} needs {meaning}, and the edges have no values. "
                        "Generate the graph with --keep edge-features."
                    )
                raise InputError(
                    f"{self._name} needs {meaning}, as a model for {TITLES[OF_ITEMS[meaning][0]]} "
                    f"does, and this graph is for {TITLES[task]}. Give a graph of the model's task."
                )
        if "edge_attr" in self._required and inputs.edge_attr is None:
            raise InputError(
                f"{self._name} needs edge_attr, and the graph has no edge features. "
                "Generate it with --keep edge-features."
            )
        return {name: values for name, values in given.items() if values is not None}


def meaning_of(argument: str) -> str:
    """What an argument stands for, whether it is one tensor or a dict by type."""
    name = _BY_TYPE.sub("", argument)
    return next((key for key, names in _TYPES.items() if re.fullmatch(names, name)), name)


def _is_by_type(layer: nn.Module) -> bool:
    if isinstance(layer, torch.fx.GraphModule):
        return "to_hetero" in layer.code or ".get('" in layer.code  # the latter once unpickled
    return any(kind.__name__ in _LAYERS_BY_TYPE for kind in type(layer).__mro__)


def _only_unpacked(module: nn.Module) -> set[str]:
    """The arguments that a module from `to_hetero` splits by type, and gives to no layer.

    It has lost the attributes in which PyG's stock models say so.
    """
    if not isinstance(module, torch.fx.GraphModule) or not _is_by_type(module):
        return set()

    def is_read(node: torch.fx.Node) -> bool:
        return any(reads(user, node) for user in node.users)

    def reads(user: torch.fx.Node, node: torch.fx.Node) -> bool:
        name = str(getattr(user.target, "__name__", user.target))
        if name.startswith("_trim.") and node is user.args[-1]:  # the values, which come out last
            return any(part.args[1:] not in ((0,), (1,)) and is_read(part) for part in user.users)
        return name not in ("get", "get_dict") or is_read(user)

    given = [node for node in module.graph.nodes if node.op == "placeholder"]
    return {str(node.target) for node in given if not is_read(node)}


def other_graph_input(name: str, module: nn.Module, failed: Calling, inputs: Inputs) -> str | None:
    """What to give a module that has failed at once, found by trying the other forms."""

    @torch.no_grad()
    def runs_on(graph_input: str | None) -> bool:
        with suppress(Exception):
            calling = Calling(name, module, graph_input)
            positional, named = calling.arguments(inputs.features.dense(), inputs)
            module(*positional, **named)
            return True
        return False

    if failed.graph_input and runs_on(None):
        return "Leave out --graph-input."
    if not failed.graph_input and failed.edges_name == "edge_index":
        return None
    forms = ["sparse"] if runs_on("sparse") else []
    if inputs.num_nodes <= _DENSE_TRIAL_NODES:
        forms += ["dense"] if runs_on("dense") else []
    elif not forms and not failed.graph_input and "adj" in failed.edges_name.lower():
        forms = ["dense"]
    if not forms:
        return None
    return (
        f"It seems to need --graph-input {' or '.join(forms)}, "
        "with -normalized added if it does not normalise the matrix itself."
    )


def as_data(x: Any, inputs: Inputs, graph_input: str | None) -> Any:
    data = inputs.as_data(x)
    if graph_input:
        data.adj = inputs.matrix(graph_input)
    return data


def _signature(module: nn.Module) -> inspect.Signature:
    try:
        return inspect.signature(module.forward)
    except ValueError:  # TorchScript's may have none
        return inspect.signature(lambda x, edge_index: None)


def _is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _roles(parameters: list[inspect.Parameter]) -> tuple[str, ...]:
    ordered = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    ordered = ordered[:1] + [
        p for p in ordered[1:] if meaning_of(p.name) not in (*_TYPES, *OF_ITEMS)
    ]
    takes_more = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    if not ordered:
        return ("x", "edges") if takes_more else ()
    first = meaning_of(ordered[0].name)
    if len(ordered) == 1:
        if takes_more and not _DATA.fullmatch(first):
            return ("x", "edges")
        if _FEATURES.fullmatch(first):
            return ("x",)
        return ("edges",) if _EDGES.fullmatch(first) else ("data",)
    second = ordered[1]
    if _EDGES.fullmatch(first) and _FEATURES.fullmatch(meaning_of(second.name)):
        return ("edges", "x")
    is_option = second.default is not second.empty and not _EDGES.fullmatch(second.name)
    return ("data",) if _DATA.fullmatch(first) and is_option else ("x", "edges")


def scores_of(output: Any, name: str, inputs: Inputs, classes: int) -> Tensor:
    """A column for each class, or for two classes perhaps a single one.

    A module that reads types may give only the labelled type's rows.
    """
    scores = output[0] if isinstance(output, tuple | list) and output else output
    nodes, each = inputs.num_nodes, "node"
    if inputs.items:
        nodes, each = inputs.items.count, NOUNS[inputs.items.task]
    elif isinstance(inputs, TypedInputs):
        labelled = inputs.schema.metadata[0][inputs.schema.labelled]
        if isinstance(scores, Mapping):
            scores = scores.get(labelled)
            if scores is None:
                raise InputError(
                    f"{name} returns no scores for '{labelled}', the labelled type. A type that no "
                    "relation leads to gets none: add the reverses with PyG's ToUndirected."
                )
        if getattr(scores, "shape", ())[:1] != (nodes,):
            nodes, each = len(inputs.labelled), f"'{labelled}' node"
    if isinstance(scores, Tensor):
        if scores.shape == (nodes, classes):
            return scores
        if classes == 2 and scores.shape in ((nodes,), (nodes, 1)):
            return scores.reshape(nodes, 1)
    found = tuple(scores.shape) if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
    raise InputError(
        f"{name} returns {found}. Return a score for each {each} and class, {(nodes, classes)}, "
        "alone or as the first of a tuple."
    )


def two_columns(column: Tensor, is_probability: bool) -> Tensor:
    """The logits of both classes, from the second one's logit or probability."""
    if is_probability:
        return torch.cat([1 - column, column], 1).clamp_min(_SMALLEST).log()
    return torch.cat([torch.zeros_like(column), column], 1)


def _extras(output: Any) -> list[Any]:
    return list(output[1:]) if isinstance(output, tuple | list) else []


def penalties_of(output: Any) -> list[Tensor]:
    tensors = [each for each in _extras(output) if isinstance(each, Tensor)]
    return [each.reshape(()) for each in tensors if each.numel() == 1 and each.requires_grad]


def unused_penalty(output: Any) -> str | None:
    """Why a second output that looks like a penalty cannot act as one."""
    if penalties_of(output) or not _extras(output):
        return None
    second = output[1]
    is_scalar = isinstance(second, float) or (isinstance(second, Tensor) and second.numel() == 1)
    if is_scalar and second != 0:
        return "has no gradient, so it cannot act as a penalty. Return a tensor, not detached"
    if isinstance(second, Tensor) and second.dim() == 1 and second.requires_grad:
        return "is not a scalar, so it is ignored. If it is a penalty, return its mean or sum"
    return None
