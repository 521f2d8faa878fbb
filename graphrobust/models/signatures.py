"""Which arguments a user's constructor or procedure takes, found without calling it.

`**kwargs` is followed through the source to wherever it is passed on, so that a misspelling is
caught even where a base class or an inner layer would be the one to refuse it. Arguments that
stand for the graph's sizes are known by their names.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from graphrobust.graphs.schema import Schema

_MAX_DEPTH = 8
_LOOKUPS = ("get", "pop", "setdefault")

_OF_A_GRAPH = re.compile(
    r"(x|h|(node_)?(features?|feats?)|edge_index|edges)(_dict)?|(?!meta).*data|batch|graph|g",
    re.IGNORECASE,
)

_COUNT = r"(n|num|nb|number_of)_?"
_WIDTH = r"_?(channels?|features?|feats?|dims?|size|ch|ft)"
# For each size, the names that mean it, with the surest first.
_SPELLINGS = {
    "features": [
        "in_channels",
        rf"{_COUNT}(node_?|in_?|input_?)?(features?|feats?|fea)",
        rf"(node_?)?(in|input|feature|feat){_WIDTH}",
        rf"({_COUNT}|d_?|dim_?|c_)(in|inputs?)",
    ],
    "classes": [
        "out_channels",
        rf"{_COUNT}(class|classes|labels?)|classes|class_num",
        rf"(out|output){_WIDTH}",
        rf"({_COUNT}|d_?|dim_?|c_)(out|outputs?)",
    ],
    "nodes": [rf"{_COUNT}nodes?|node_(num|count)"],
}
# The same for what only a graph with types has.
_BY_TYPE = "_(dict|by_type)"
OF_TYPES = {
    "metadata": "meta_?data|meta",
    "node_types": "node_types",
    "edge_types": "edge_types",
    "num_node_types": rf"{_COUNT}(node_?types?|ntypes?)",
    "num_relations": rf"{_COUNT}(relations?|rels?|edge_?types?|etypes?)",
    "features_by_type": rf"({'|'.join(_SPELLINGS['features'])}){_BY_TYPE}",
    "nodes_by_type": rf"({_SPELLINGS['nodes'][0]}){_BY_TYPE}|node_counts",
}
_USUAL = {"features": "in_channels", "classes": "out_channels"}


@dataclass(frozen=True)
class Keywords:
    """What a callable takes by name. `open` says that other keywords may have a use too."""

    names: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    open: bool = False
    defaults: dict[str, Any] = field(default_factory=dict, compare=False)

    def __or__(self, other: "Keywords") -> "Keywords":
        names = tuple(dict.fromkeys(self.names + other.names))
        passed_on = {key: value for key, value in other.defaults.items() if key not in self.names}
        return Keywords(names, self.required, self.open or other.open, self.defaults | passed_on)

    def without(self, taken: set[str]) -> "Keywords":
        names = tuple(name for name in self.names if name not in taken)
        required = tuple(name for name in self.required if name not in taken)
        defaults = {name: value for name, value in self.defaults.items() if name not in taken}
        return Keywords(names, required, self.open, defaults)


_UNKNOWN = Keywords(open=True)


def keywords_of(target: Any, positional: int = 0) -> Keywords:
    """What `target` takes by name once it has been given `positional` arguments."""
    has_hash = inspect.isclass(target) or inspect.isfunction(target)  # an object may have none
    return (_remembered if has_hash else _of_callable)(target, positional, _MAX_DEPTH)


@lru_cache(maxsize=64)
def _remembered(target: Any, positional: int, depth: int) -> Keywords:
    return _of_callable(target, positional, depth)


def takes_a_graph(target: Any, given: Collection[str] = ()) -> bool:
    """Whether a callable is a predictor, and not one that builds a module.

    Its first argument is then named for a graph, and has neither a default nor a `given` value. So
    nothing that could have been called to build a module is ever taken for a predictor.
    """
    if inspect.isclass(target):
        return False
    try:
        first, *_ = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):
        return False
    is_open = first.default is first.empty and first.name not in given
    is_metadata = re.fullmatch(OF_TYPES["metadata"], first.name, re.IGNORECASE)
    return is_open and bool(_OF_A_GRAPH.fullmatch(first.name)) and not is_metadata


def mentions(target: Any, key: str) -> bool:
    """Whether the source around `target` has this word, or cannot be read."""
    scopes: list[Any] = [inspect.getmodule(target), target]
    for scope in scopes:
        with suppress(OSError, TypeError):
            return bool(re.search(rf"\b{re.escape(key)}\b", inspect.getsource(scope)))
    return True


def _of_callable(target: Any, positional: int, depth: int) -> Keywords:
    if inspect.isclass(target):
        return _of_method(target, target.__mro__, "__init__", positional, depth)
    return _of_function(target, positional, depth)


def _of_method(
    kind: type, bases: tuple[type, ...], name: str, positional: int, depth: int
) -> Keywords:
    """Of the first of `bases` that defines the method, for an object of class `kind`."""
    for at, base in enumerate(bases):
        if name not in vars(base):
            continue
        if base is object or base.__module__ == "torch.nn.modules.module":
            return Keywords()  # their signatures take anything, and their bodies refuse it
        method = vars(base)[name]
        if not inspect.isfunction(method):
            return _UNKNOWN
        return _of_function(method, positional + 1, depth, kind, bases[at + 1 :])
    return _UNKNOWN


def _of_function(
    function: Any,
    positional: int,
    depth: int,
    kind: type | None = None,
    later_bases: tuple[type, ...] = (),
) -> Keywords:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return _UNKNOWN
    ordered = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = [p for p in ordered[positional:] if p.kind is not p.POSITIONAL_ONLY]
    named += [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    found = Keywords(
        names=tuple(p.name for p in named),
        required=tuple(p.name for p in named if p.default is p.empty),
        defaults={p.name: p.default for p in named if p.default is not p.empty},
    )
    if not parameters or parameters[-1].kind is not inspect.Parameter.VAR_KEYWORD:
        return found
    function = inspect.unwrap(function)
    tree = _tree(function)
    if tree is None or not depth:
        return found | _UNKNOWN
    body = _Body(tree, function.__globals__, kind, later_bases, depth - 1)
    for use in list(body.uses_of(parameters[-1].name)) or [_UNKNOWN]:
        found |= use
    return found


def _tree(function: Any) -> ast.AST | None:
    if not inspect.isfunction(function):
        return None
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return None


@dataclass(frozen=True)
class _Body:
    """A function's source, with what is needed to tell whom it calls."""

    tree: ast.AST
    scope: dict[str, Any]
    kind: type | None
    later_bases: tuple[type, ...]
    depth: int

    def uses_of(self, variable: str) -> Iterator[Keywords]:
        nodes = list(ast.walk(self.tree))
        parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        for node in nodes:
            if isinstance(node, ast.Name) and node.id == variable:
                yield self._use(parents[node], parents[parents[node]])

    def _use(self, parent: ast.AST, grandparent: ast.AST) -> Keywords:
        match parent, grandparent:
            case ast.keyword(arg=None), ast.Call() as call:
                written = {keyword.arg for keyword in call.keywords if keyword.arg}
                return self._callee(call).without(written)
            case ast.Attribute(attr=method), ast.Call(args=[ast.Constant(value=str(key)), *_]):
                return Keywords((key,)) if method in _LOOKUPS else _UNKNOWN
            case ast.Subscript(slice=ast.Constant(value=str(key))), _:
                return Keywords((key,))
            case ast.Compare(left=ast.Constant(value=str(key))), _:
                return Keywords((key,))
        return _UNKNOWN

    def _callee(self, call: ast.Call) -> Keywords:
        count = sum(not isinstance(argument, ast.Starred) for argument in call.args)
        match call.func:
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr=name) if self.kind:
                return _of_method(self.kind, self.later_bases, name, count, self.depth)
            case ast.Attribute(value=ast.Name(id="self"), attr=name) if self.kind:
                return _of_method(self.kind, self.kind.__mro__, name, count, self.depth)
        found = Keywords()
        for target in self._values(call.func):
            found |= _of_callable(target, count, self.depth)
        return found

    def _values(self, node: ast.AST) -> list[Any]:
        """What an expression may stand for, with None for anything that cannot be told."""
        match node:
            case ast.IfExp(body=first, orelse=second):
                return self._values(first) + self._values(second)
            case ast.Attribute(value=owner, attr=name):
                return [getattr(each, name, None) for each in self._values(owner)]
            case ast.Name(id=name) if name in self.scope:
                return [self.scope[name]]
            case ast.Name(id=name):
                rest = _Body(ast.Pass(), self.scope, None, (), 0)  # so that `a = a` ends
                values = [each for value in self._assigned(name) for each in rest._values(value)]
                return values or [None]
        return [None]

    def _assigned(self, name: str) -> Iterator[ast.AST]:
        for node in ast.walk(self.tree):
            match node:
                case ast.Assign(targets=[ast.Name(id=target)], value=value) if target == name:
                    yield value


class Sizes(NamedTuple):
    """What a constructor may need to know of the graph."""

    features: int
    classes: int
    nodes: int | None = None
    schema: Schema | None = None
    node_counts: tuple[int, ...] = ()  # of each type
    task: str = "node"
    directed: bool = False
    edge_columns: int = 0  # the kept weight and features of an edge
    class_sizes: tuple[tuple[str, int], ...] = ()  # each class's name and its training items

    @property
    def features_by_type(self) -> dict[str, int]:
        """Of the types that have any."""
        kinds = self.schema.node_types if self.schema else ()
        return {kind.name: kind.stop - kind.start for kind in kinds if kind.stop > kind.start}

    @property
    def nodes_by_type(self) -> dict[str, int]:
        names = self.schema.metadata[0] if self.schema else ()
        return dict(zip(names, self.node_counts, strict=True))

    def value(self, size: str) -> Any:
        """Of one of `PLACEHOLDERS`. None for what is of types, if the graph has none."""
        if size not in OF_TYPES:
            return getattr(self, size)
        if self.schema is None:
            return None
        names, triples = self.schema.metadata
        return {
            "metadata": (names, triples),
            "node_types": names,
            "edge_types": triples,
            "num_node_types": len(names),
            "num_relations": 1 + max((kind.number for kind in self.schema.edge_types), default=-1),
            "features_by_type": self.features_by_type,
            "nodes_by_type": self.nodes_by_type,
        }[size]

    def forms_by_type(self, size: str) -> list[Any]:
        """What a module that takes dicts may mean by a size, with the likeliest first."""
        if size == "nodes":
            return [self.nodes_by_type, self.nodes]
        if size != "features" or self.schema is None:
            return [self.value(size)]
        widths = self.features_by_type
        names = self.schema.metadata[0]
        shared = [*set(widths.values())] if len(set(widths.values())) == 1 else []
        lazy_first = [-1, *shared] if len(widths) < len(names) else [*shared, -1]
        of_labelled = widths.get(names[self.schema.labelled], 0)
        return [widths, dict.fromkeys(names, 0) | widths, *lazy_first, of_labelled]

    def with_outputs(self, class_outputs: list[int] | None) -> "Sizes":
        """For a module that has outputs for absent classes too, up to the last that occurs."""
        return self._replace(classes=class_outputs[-1] + 1) if class_outputs else self


PLACEHOLDERS = {f"graph.num_{size}": size for size in _SPELLINGS}
TYPED_PLACEHOLDERS = {f"graph.{size}": size for size in OF_TYPES}


def sized_keywords(keywords: Keywords) -> dict[str, str]:
    """The keywords that are filled in unasked, each with its name in `Sizes`."""
    # A constructor that takes both usual names needs no help with its optional arguments.
    usual = keywords.open or set(_USUAL.values()) <= set(keywords.names)
    filled = {}
    for size, patterns in _SPELLINGS.items():
        names = [
            name
            for pattern in patterns
            for name in keywords.names
            if re.fullmatch(pattern, name, re.IGNORECASE)
        ]
        through_kwargs = keywords.open and not set(names) & set(keywords.required)
        if size in _USUAL and (_USUAL[size] in names or through_kwargs):
            filled[_USUAL[size]] = size
        others = [name for name in names if name not in filled]
        stands_alone = not usual and size not in filled.values()
        if others and (stands_alone or others[0] in keywords.required):
            filled[others[0]] = size
    for size, pattern in OF_TYPES.items():  # a default of its own may be what weights were fit for
        for name in keywords.names:
            if re.fullmatch(pattern, name, re.IGNORECASE) and keywords.defaults.get(name) is None:
                filled[name] = size
    return filled


def size_arguments(keywords: Keywords, given: Mapping[str, Any]) -> dict[str, str]:
    """The same less what the user gave, and with the values written as `graph.num_nodes`."""
    unasked = {name: size for name, size in sized_keywords(keywords).items() if name not in given}
    placeholders = PLACEHOLDERS | TYPED_PLACEHOLDERS
    asked = {
        name: placeholders[value]
        for name, value in given.items()
        if isinstance(value, str) and value in placeholders
    }
    return unasked | asked
