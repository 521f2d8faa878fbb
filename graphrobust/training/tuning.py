"""Grids of settings, of which validation picks one."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from graphrobust.models.entry import ModelEntry
from graphrobust.support.errors import InputError, choose

MAX_POINTS = 1000

Tune = Mapping[str, Sequence[Any]] | Literal["default"] | bool | None


def candidates(
    entry: ModelEntry, params: Mapping[str, Any] | None, tune: Tune
) -> list[dict[str, Any]]:
    """The resolved settings to try. `tune=True` is the model's own grid, less the keys that `params` fixes."""
    if isinstance(tune, str):
        tune = choose("grid", tune, ["default"]) == "default"
    fixed = {key.lower() for key in params or ()}
    if tune is True and not entry.grid:
        raise InputError(
            f"{entry.name} has no default grid. Name the values to try, as in lr=0.01,0.001."
        )
    grid = (
        {k: values for k, values in entry.grid.items() if k not in fixed}
        if tune is True
        else dict(tune or {})
    )
    for key, values in grid.items():
        if key.lower() in fixed:
            raise InputError(f"'{key}' of {entry.name} is both set and tuned. Leave out one.")
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"To tune '{key}', give a list of one value or more.")
    if (points := math.prod(map(len, grid.values()))) > MAX_POINTS:
        raise InputError(
            f"The grid of {entry.name} has {points:,} points, past the limit of {MAX_POINTS:,}."
        )
    return [
        entry.resolve({**(params or {}), **dict(zip(grid, point, strict=True))})
        for point in itertools.product(*grid.values())
    ]
