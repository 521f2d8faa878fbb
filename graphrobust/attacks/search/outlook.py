"""What the forecast expects one flip to do to the cost. An entry is one of `Links`."""

from typing import NamedTuple

import numpy as np

from graphrobust.attacks.search.compiled import inner
from graphrobust.attacks.search.costs import Costs, cost_at
from graphrobust.attacks.search.forecast import OWN, SPILL, Forecast
from graphrobust.attacks.search.links import Links

_MOST_NEIGHBOURS = 16  # beyond that, a flip's effect on each of them is too small to look at


class Limits(NamedTuple):
    """What `Rules` leave after the present flips. `shared` is as in `Claims`."""

    additions: bool
    removals: bool
    controlled: np.ndarray
    flips_left: np.ndarray
    removals_left: np.ndarray
    shared: np.ndarray


class State(NamedTuple):
    """The graph as it stands, its flips alone, and what the model makes of each node on it."""

    graph: Links
    flipped: Links
    scores: np.ndarray
    leads: np.ndarray
    rivals: np.ndarray
    costs: Costs
    cost: np.ndarray
    forecast: Forecast
    limits: Limits


@inner
def hear(forecast: Forecast, scores: np.ndarray, node: int, entry: int, sign: int) -> None:
    """Changes the node's `scores` as if that edge appeared (sign 1) or went (sign −1)."""
    side, other = entry & 1, entry >> 1
    heard = sign * forecast.reach[side, node] * forecast.voice[-1 - side, other]
    kept = sign * forecast.inverse[side, node]
    for k in range(len(scores)):
        scores[k] += heard * forecast.sends[side, other, OWN, k]
        scores[k] += kept * forecast.keeps[side, node, OWN, k]


@inner
def lead_after(
    forecast: Forecast, scores: np.ndarray, label: int, node: int, entry: int, sign: int
) -> float:
    """The margin of the node's `scores` after `hear`, which is not carried out."""
    side, other = entry & 1, entry >> 1
    heard = np.float32(sign) * forecast.reach[side, node] * forecast.voice[-1 - side, other]
    kept = np.float32(sign) * forecast.inverse[side, node]
    sent, left = forecast.sends[side, other, OWN], forecast.keeps[side, node, OWN]
    lowest = np.float32(-1e30)
    rival = lowest
    for k in range(len(scores)):
        score = scores[k] + heard * sent[k] + kept * left[k]
        rival = max(rival, lowest if k == label else score)
    return scores[label] + heard * sent[label] + kept * left[label] - rival


@inner
def change_at(state: State, scores: np.ndarray, node: int, entry: int, sign: int) -> float:
    """In the cost of the node itself, whose scores before this flip are `scores`."""
    costs = state.costs
    if costs.weights[node] == 0:
        return 0.0
    label = costs.labels[node]
    lead = lead_after(state.forecast, scores, label, node, entry, sign)
    return costs.weights[node] * cost_at(costs.curves, label, lead) - state.cost[node]


@inner
def change_around(state: State, node: int, entry: int, sign: int) -> float:
    """In the cost of the node's neighbours."""
    forecast, costs = state.forecast, state.costs
    start, stop = state.graph.starts[node], state.graph.starts[node + 1]
    if stop - start > _MOST_NEIGHBOURS:
        return 0.0
    side, other = entry & 1, entry >> 1
    passed = sign * forecast.voice[0, node]
    heard = passed * forecast.reach[side, node] * forecast.voice[-1 - side, other]
    kept = passed * forecast.inverse[side, node]
    sent, left = forecast.sends[side, other, SPILL], forecast.keeps[side, node, SPILL]
    total = 0.0
    for at in range(start, stop):
        near = state.graph.entries[at] >> 1
        if costs.weights[near] > 0 and near != other:
            label, rival = costs.labels[near], state.rivals[near]
            push = heard * (sent[label] - sent[rival]) + kept * (left[label] - left[rival])
            lead = state.leads[near] + forecast.reach[-1, near] * push
            total += costs.weights[near] * cost_at(costs.curves, label, lead) - state.cost[near]
    return total
