"""Users' models of pairs that have no `forward(x, edge_index, edge_label_index)`, given one.

They have `encode` and `decode`, or another name for the pairs, or a score for each of their edges.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphrobust.graphs.items import OWN_VALUES, PAIR_TASKS, TITLES, ItemNodes
from graphrobust.models.signatures import Sizes
from graphrobust.models.user import UserModel
from graphrobust.models.user.inputs import Features, Inputs
from graphrobust.models.user.module_state import unwrapped, words_in_forward
from graphrobust.support.errors import InputError

PAIRS, VALUES = "edge_label_index", "edge_label_attr"
EMBEDDING_WIDTH = 64

_PAIRS = re.compile(
    r"(\w+_)?(pairs?|links?|quer(y|ies)|candidates?)(_index|_idx)?|edges?_(label|to)_\w+"
    r"|(\w*label\w*|target|query|pred\w*|eval|test|supervision)_(edges?|(edge_)?(index|idx))"
)
_ENDS = (r"src|sources?|u|rows?|heads?", r"dst|targets?|v|cols?|tails?")
_EMBEDDINGS = re.compile(r"(z|x|h|emb\w*?)_?(i|j|u|v|src|dst|source|target|1|2)")
_OUTPUTS = re.compile(r"out(put)?_?[a-z]+|(d|dim|n|num)_?out(puts?)?", re.IGNORECASE)
_DECLARED = ("ignores", "uses_node_numbers", "supports_edge_weight", "supports_edge_attr")


class PairScorer(nn.Module):
    """Calls the user's `inner` module by `score`, which takes the `parameters` and the pairs."""

    def __init__(
        self, inner: nn.Module, score: Callable[..., Any], parameters: Sequence[Parameter]
    ) -> None:
        super().__init__()
        self.inner = inner
        self.training = inner.training

        def forward(*positional: Any, **named: Any) -> Any:
            return score(*positional, **named)

        own = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        own.append(Parameter(PAIRS, Parameter.KEYWORD_ONLY))
        own.append(Parameter(VALUES, Parameter.KEYWORD_ONLY, default=None))
        forward.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        self.forward = forward
        for attribute in _DECLARED:
            if hasattr(inner, attribute):
                setattr(self, attribute, getattr(inner, attribute))


class PairModel(UserModel):
    """Its weights, and what a procedure or a user is handed, are the user's own module."""

    @property
    def owner(self) -> nn.Module:
        assert isinstance(self.module, PairScorer)
        return self.module.inner


def for_task(name: str, module: nn.Module, task: str) -> nn.Module:
    """The module itself, unless the task is on pairs and it has to be told of them otherwise."""
    has_halves = all(callable(getattr(module, half, None)) for half in ("encode", "decode"))
    if task not in PAIR_TASKS:
        if has_halves and type(module).forward is nn.Module.forward:
            raise InputError(
                f"{name} has encode and decode, as a model for link prediction does, and this "
                f"graph is for {TITLES[task]}. Generate it with --task link or --task edge."
            )
        return module
    parameters = _parameters(module.forward)
    if any(each.name in (PAIRS, "batch") for each in parameters[1:]):
        return module
    if scorer := _with_renamed_pairs(module, parameters):
        return scorer
    if has_halves:
        return _encoding_and_decoding(name, module)
    if _reads_pairs_of_data(module):
        return module
    if task == "edge":
        return _scoring_each_edge(name, module, parameters)
    raise InputError(
        f"{name} is never told which pairs to score, so it is no model for link prediction. It "
        "needs forward(x, edge_index, edge_label_index), or encode and decode."
    )


def _parameters(function: Any) -> list[Parameter]:
    with suppress(TypeError, ValueError):
        return list(inspect.signature(function).parameters.values())
    return []


def _is_variadic(parameter: Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _reads_pairs_of_data(module: nn.Module) -> bool:
    """A function's code is out of sight, and what it returns is checked by its shape."""
    if len([p for p in _parameters(module.forward) if p.default is p.empty]) != 1:
        return False
    return "forward" in vars(module) or PAIRS in words_in_forward(module, with_attributes=True)


def _with_renamed_pairs(module: nn.Module, parameters: list[Parameter]) -> PairScorer | None:
    """For `forward(x, edge_index, pairs)` and `forward(x, edge_index, src, dst)`."""
    later = [each.name for each in parameters[1:]]
    names = [name for name in later if _PAIRS.fullmatch(name) and name != VALUES][:1]
    if not names:
        ends = (rf"({end})(_(index|idx|ids?|nodes?))?" for end in _ENDS)
        names = [name for end in ends for name in later if re.fullmatch(end, name)]
        if len(names) != 2:
            return None
    others = [each for each in parameters if each.name not in (*names, VALUES)]

    def score(*positional: Any, **named: Any) -> Any:
        pairs, values = named.pop(PAIRS), named.pop(VALUES, None)
        named |= zip(names, pairs if len(names) == 2 else [pairs], strict=True)
        named |= {VALUES: values} if VALUES in later else {}
        return module(*positional, **named)

    return PairScorer(module, score, others)


def _encoding_and_decoding(name: str, module: Any) -> PairScorer:
    parameters = _parameters(module.encode)
    if all(map(_is_variadic, parameters)) and hasattr(module, "encoder"):  # as PyG's GAE has it
        parameters = _parameters(module.encoder.forward)
    decode, takes_values = _decoder(name, module)

    def score(*positional: Any, **named: Any) -> Any:
        pairs, values = named.pop(PAIRS), named.pop(VALUES, None)
        own = {VALUES: values} if takes_values else {}
        return decode(module.encode(*positional, **named), pairs, **own)

    return PairScorer(module, score, parameters)


def _decoder(name: str, module: Any) -> tuple[Callable[..., Any], bool]:
    """`decode` as a function of the embeddings and the pairs, and whether it takes their values."""
    parameters = _parameters(module.decode)
    takes_values = any(each.name == VALUES for each in parameters)
    needed = [
        each.name
        for each in parameters
        if each.default is each.empty and not _is_variadic(each) and each.name != VALUES
    ]

    def arguments(z: Any, pairs: Tensor) -> tuple[Any, ...]:
        if len(needed) == 3:
            return (z, pairs, pairs[:, :0]) if needed[2].startswith("neg") else (z, *pairs)
        if len(needed) == 2 and all(map(_EMBEDDINGS.fullmatch, needed)):
            return z[pairs[0]], z[pairs[1]]
        return z, pairs

    if len(needed) > 3 or (len(parameters) < 2 and not any(map(_is_variadic, parameters))):
        raise InputError(
            f"{name} has decode{inspect.signature(module.decode)}. It needs "
            "decode(z, edge_label_index), decode(z, src, dst) or decode(z_src, z_dst)."
        )
    return lambda z, pairs, **own: module.decode(*arguments(z, pairs), **own), takes_values


def _scoring_each_edge(name: str, module: nn.Module, parameters: list[Parameter]) -> PairScorer:
    """For a module that gives a row for each column of its `edge_index`."""

    def score(*positional: Any, **named: Any) -> Any:
        pairs, values = named.pop(PAIRS), named.pop(VALUES, None)
        index, carried = _edges_among(positional, named)
        output = module(*positional, **named)
        scores, *others = output if isinstance(output, tuple | list) else [output]
        if index is None or getattr(scores, "shape", ())[:1] != index.shape[1:]:
            raise InputError(
                f"{name} gives no row for each edge, so it is no model for edge classification. "
                "Have it do so, or give it forward(x, edge_index, edge_label_index)."
            )
        places = _places(index, carried, pairs, values).to(scores.device)
        # An edge that is not there, as when the model is shown none, gets even scores.
        return torch.cat([scores, scores.new_zeros(1, *scores.shape[1:])])[places], *others

    return PairScorer(module, score, parameters)


def _edges_among(positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, list[Any]]:
    """The `edge_index` of a call, and its `edge_weight` and `edge_attr` or None."""
    if hasattr(positional[0], "edge_index"):
        named = positional[0].to_dict()
        positional = [named["edge_index"]]
    indices = [each for each in positional if type(each) is Tensor and each.dtype == torch.long]
    return next(iter(indices), None), [named.get("edge_weight"), named.get("edge_attr")]


def _places(index: Tensor, carried: list[Any], pairs: Tensor, values: Tensor | None) -> Tensor:
    """Of each pair among the arcs, or -1. Parallel arcs are told apart by what they carry."""
    width = int(torch.cat([index.ravel(), pairs.ravel()]).max()) + 1
    keys, wanted = ((each[0] * width + each[1]).cpu().numpy() for each in (index, pairs))
    if not len(keys):
        return torch.full((len(wanted),), -1)
    marks, own = np.zeros(len(keys)), np.zeros(len(wanted))
    if values is not None:
        weights, features = (
            None if each is None else each.detach().reshape(len(keys), -1) for each in carried
        )
        count = 0 if features is None else features.shape[1]
        columns = [] if features is None else [*zip(features.T, values.T[-count:], strict=True)]
        if weights is not None and values.shape[1] > count:
            columns.append((weights[:, 0], values[:, 0]))
        for factor, (of_arcs, of_pairs) in enumerate(columns, 2):
            marks += np.log(factor) * of_arcs.cpu().numpy().astype(np.float64)
            own += np.log(factor) * of_pairs.cpu().numpy().astype(np.float64)
    order = np.lexsort([marks, keys])
    # Complex numbers sort by their real part, and then by the other.
    found = np.searchsorted((keys + 1j * marks)[order], wanted + 1j * own)
    last = np.searchsorted(keys[order], wanted, "right") - 1
    places = order[np.minimum(found, last)]
    return torch.as_tensor(np.where(keys[places] == wanted, places, -1))


def user_model(
    name: str, module: Any, graph_input: str | None, nodes: int | None, sizes: Sizes
) -> UserModel:
    """The user's module as a model for the task of these `sizes`."""
    if isinstance(module, nn.Module):
        module = for_task(name, unwrapped(module), sizes.task)
    kind = PairModel if isinstance(module, PairScorer) else UserModel
    return kind(name, module, sizes.classes, graph_input, nodes, sizes)


def with_output_width(
    built: Callable[[Mapping[str, Any]], UserModel],
    values: Mapping[str, Any],
    defaults: Mapping[str, Any],
    sizes: Sizes,
) -> UserModel:
    """In a model of pairs, `out_channels` may count the scores, or the embeddings' units.

    Only a trial call tells. For embeddings it keeps its default, or else gets `EMBEDDING_WIDTH`.
    """
    name = next((each for each in values if _OUTPUTS.fullmatch(each)), None)
    if name is None:
        return built(values)
    width = defaults.get(name) or EMBEDDING_WIDTH
    are_scores = sizes.task == "edge"
    with suppress(Exception), torch.no_grad():
        trial = built({**values, name: width}).eval()
        inputs = _tiny_inputs(sizes)
        positional, named = trial.calling.arguments(inputs.features.dense(), inputs)
        output = trial.module(*positional, **named)
        scores = output[0] if isinstance(output, tuple | list) else output
        are_scores = scores.shape[1:] == (width,) and (width, sizes.classes) != (1, 2)
    return built(values if are_scores else {**values, name: width})


def _tiny_inputs(sizes: Sizes) -> Inputs:
    ring = np.array([[0, 1], [1, 2], [2, 0]])
    own = {OWN_VALUES: np.ones((3, sizes.edge_columns), np.float32)} if sizes.edge_columns else {}
    return Inputs(
        Features(torch.ones(3, sizes.features)),
        torch.tensor(ring.T),
        edge_attr=torch.ones(3, sizes.edge_columns) if own else None,
        items=ItemNodes.of_pairs("edge", ring, **own),
    )
