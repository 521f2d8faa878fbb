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
    """The resolved settings to try. `tune=True` is the model's grid, less what `params` fixes."""
    params = params or {}
    grid = _grid(entry, {key.lower() for key in params}, tune)
    size = math.prod(map(len, grid.values()))
    if size > MAX_POINTS:
        raise InputError(
            f"The grid of {entry.name} has {size:,} points, past the limit of {MAX_POINTS:,}."
        )
    points = [
        entry.resolve({**params, **dict(zip(grid, values, strict=True))})
        for values in itertools.product(*grid.values())
    ]
    entry.require_complete(points[0])
    return points


def _grid(entry: ModelEntry, fixed: set[str], tune: Tune) -> Mapping[str, Sequence[Any]]:
    if isinstance(tune, str):
        choose("grid", tune, ["default"])
    if isinstance(tune, str) or tune is True:
        if not entry.grid:
            raise InputError(
                f"{entry.name} has no default grid. Name the values to try, as in lr=0.01,0.001."
            )
        return {key: values for key, values in entry.grid.items() if key not in fixed}
    grid = dict(tune or {})
    for key, values in grid.items():
        if key.lower() in fixed:
            raise InputError(f"'{key}' of {entry.name} is both set and tuned. Leave out one.")
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"To tune '{key}', give a list of one value or more.")
    return grid
