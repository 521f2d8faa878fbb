"""Splits by name. For a seed, the literature's two random ones match it node for node."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.raw_graph import RawGraph
from graphrobust.data.shift import Shift, is_shift
from graphrobust.graphs.base import Origin
from graphrobust.graphs.split import UNLABELLED, Split
from graphrobust.support.errors import InputError

# The setting, column, attribute or key that says by which percentages a split was once drawn.
DRAWN_AS = "split_drawn_as"

_SHARE = r"(\d*\.?\d+)%?"
# A fourth share is that of the nodes in no set, whose labels nothing is fitted or scored on.
_PERCENTAGES = re.compile(
    rf"(stratified:)?{_SHARE}\s*/\s*{_SHARE}\s*/\s*{_SHARE}(?:\s*/\s*{_SHARE})?"
)
_PUBLIC = re.compile(r"public(?::(\d{1,9}))?")


def is_recipe(split: str) -> bool:
    """As opposed to a file's name."""
    return is_shift(split) or not (re.search(r"\.[a-z]+$", split.lower()) or Path(split).is_file())


def random_recipe(origin: Origin) -> str | None:
    """The recipe by which the graph's split was drawn, here or before an export, if it was."""
    if drawn := origin.settings.get(DRAWN_AS):
        return drawn
    split = origin.settings.get("split", "")
    return split if _PERCENTAGES.fullmatch(split) or is_shift(split) else None


def recipe_statement(origin: Origin) -> str | None:
    """What an export says of a random split. The word keeps spreadsheets from seeing a date."""
    recipe = random_recipe(origin)
    return recipe and f"random {recipe}"


def stated_recipe(statement: Any) -> str | None:
    """The reverse of `recipe_statement`. Any text there counts as saying that it was random."""
    text = "" if statement is None else str(statement).strip().lower()
    return text.removeprefix("random ") or None


def check_recipe(recipe: str) -> None:
    if not (Shift.of(recipe) or _PUBLIC.fullmatch(recipe.strip().lower())):
        percentages_of(recipe.strip().lower())


def percentages_of(recipe: str) -> list[float]:
    match = _PERCENTAGES.fullmatch(recipe)
    percentages = [float(part) for part in match.groups()[1:] if part] if match else []
    if not match or min(percentages) == 0 or abs(sum(percentages) - 100) > 1e-6:
        raise InputError(
            f"Cannot use split '{recipe}'. "
            "Give three percentages that sum to 100, as in 10/10/80, public, shift:homophily, "
            "shift:degree, shift:COLUMN or a file. "
            "A fourth is for the nodes in no set, as in 10/10/10/70."
        )
    return percentages


def named_split(recipe: str, raw: RawGraph, name: str, seed: int) -> Split:
    if public := _PUBLIC.fullmatch(recipe):
        usual = seed % max(len(raw.splits), 1) if raw.usual_split is None else raw.usual_split
        number = usual if public[1] is None else int(public[1])
        if number >= len(raw.splits):
            raise InputError(
                f"{name} has {len(raw.splits)} public splits, numbered from 0. "
                "Give percentages or a file."
            )
        return raw.splits[number]
    percentages = percentages_of(recipe)
    labelled = np.flatnonzero(raw.y != UNLABELLED)
    y = raw.y[labelled]
    rng = np.random.RandomState(seed)
    try:
        if percentages == [60, 20, 20] and not recipe.startswith("stratified"):
            parts = _class_balanced(y, rng)
        else:
            parts = _stratified(y, percentages[1] / 100, sum(percentages[2:]) / 100, rng)
        if len(percentages) == 4:
            parts[2] = _share_of(parts[2], y, percentages[2] / sum(percentages[2:]), rng)
    except ValueError as error:
        classes, sizes = np.unique(y, return_counts=True)
        smallest = classes[sizes.argmin()]
        called = raw.names.classes[smallest] if raw.names.classes else smallest
        noun = "graph" if raw.items else "edge" if raw.pairs else "node"
        balanced = " or 60/20/20" * (noun == "node")
        raise InputError(
            f"{name} cannot be split {recipe} by class: '{called}' has {sizes.min()} of its "
            f"{len(y)} labelled {noun}s. Give larger training and validation shares{balanced}, "
            "merge or unlabel the class, or give a split of your own."
        ) from error
    train, val, test = (labelled[part] for part in parts)
    return Split(train, val, test)


def _share_of(
    nodes: np.ndarray, y: np.ndarray, share: float, rng: np.random.RandomState
) -> np.ndarray:
    from sklearn.model_selection import train_test_split

    return train_test_split(nodes, train_size=share, stratify=y[nodes], random_state=rng)[0]


def _class_balanced(y: np.ndarray, rng: np.random.RandomState) -> list[np.ndarray]:
    """The 60/20/20 of the spectral GNN papers: equally many training nodes from each class."""
    members = [np.flatnonzero(y == label) for label in np.unique(y)]
    quota = round(0.6 * len(y) / len(members))
    train = np.concatenate(
        [own if len(own) < quota else rng.choice(own, quota, replace=False) for own in members]
    )
    rest = np.setdiff1d(np.arange(len(y)), train)
    val = rng.choice(rest, round(0.2 * len(y)), replace=False)
    return [train, val, np.setdiff1d(rest, val)]


def _stratified(
    y: np.ndarray, val: float, test: float, rng: np.random.RandomState
) -> list[np.ndarray]:
    """DeepRobust's recipe. Its rounding decides the sizes, so the arithmetic must stay."""
    from sklearn.model_selection import train_test_split

    def divide(nodes: np.ndarray, first: float, second: float) -> list[np.ndarray]:
        # Where rounding makes the two too large together, the second takes the rest.
        together = math.floor(first * len(nodes)) + math.ceil(second * len(nodes))
        fits = first + second <= 1 and together <= len(nodes)
        sizes = {"train_size": first, "test_size": second if fits else None}
        return train_test_split(nodes, **sizes, stratify=y[nodes], random_state=rng)

    train = 1 - val - test
    known = train + val
    seen, tested = divide(np.arange(len(y)), known, test)
    return [*divide(seen, train / known, val / known), tested]
