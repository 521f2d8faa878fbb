"""Which of a constructor's arguments stand for the graph's sizes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from graphrobust.models.own.keywords import Keywords


class Sizes(NamedTuple):
    features: int
    classes: int
    nodes: int | None = None

    def with_outputs(self, class_outputs: list[int] | None) -> "Sizes":
        """For a module that has outputs for absent classes too, up to the last that occurs."""
        return self._replace(classes=class_outputs[-1] + 1) if class_outputs else self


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
_USUAL = {"features": "in_channels", "classes": "out_channels"}
PLACEHOLDERS = {f"graph.num_{size}": size for size in Sizes._fields}


def sized_keywords(keywords: Keywords) -> dict[str, str]:
    """The keywords that are filled in unasked, each with its field of `Sizes`."""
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
    return filled


def size_arguments(keywords: Keywords, given: Mapping[str, Any]) -> dict[str, str]:
    """The same less what the user gave, and with the values written as `graph.num_nodes`."""
    unasked = {name: size for name, size in sized_keywords(keywords).items() if name not in given}
    asked = {
        name: PLACEHOLDERS[value]
        for name, value in given.items()
        if isinstance(value, str) and value in PLACEHOLDERS
    }
    return unasked | asked
