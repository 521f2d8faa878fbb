"""The contextual stochastic block model: φ divides two classes' signal among edges and features."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.raw_graph import RawGraph
from graphrobust.graphs.edges import PairSpace, adjacency_from_keys, pair_keys
from graphrobust.graphs.split import Split
from graphrobust.support.errors import InputError
from graphrobust.support.memory import require_memory


def check_params(params: dict[str, Any]) -> dict[str, Any]:
    for phi in (params["phi"], params["phi_test"] or 0):
        _edge_probabilities(phi, params)
    return params


def sample_csbm(params: Mapping[str, Any], seed: int) -> RawGraph:
    """One graph or, with `phi_test`, three components that share their class direction."""
    phis = [params["phi"]] + ([] if params["phi_test"] is None else [params["phi_test"]] * 2)
    nodes = params["nodes"]
    features = params["features"]
    probabilities = [_edge_probabilities(phi, params) for phi in phis]
    require_memory(
        len(phis) * nodes * (6 * features + 60 * params["degree"] + 100),
        "This cSBM graph",
        "Ask for fewer nodes or features, or a lower degree.",
    )
    # A stream for each graph keeps the training graph the same whatever phi_test is.
    shared, *streams = np.random.default_rng([seed, *b"csbm"]).spawn(1 + len(phis))
    direction = shared.standard_normal(features) / math.sqrt(features)
    x = np.empty((len(phis), nodes, features), np.float32)
    y = np.stack([rng.permutation(nodes) % 2 for rng in streams])
    blocks = []
    for part, (phi, rng) in enumerate(zip(phis, streams, strict=True)):
        _fill_features(x[part], y[part], _feature_signal(phi, params) * direction, rng)
        blocks.append(_sample_edges(y[part], probabilities[part], rng))
    if len(phis) == 1:
        return RawGraph(blocks[0], x[0], y[0])
    train, val, test = np.arange(3 * nodes).reshape(3, nodes)
    split = Split(train, val, test, inductive=True)
    adjacency = sparse.block_diag(blocks, format="csr")
    return RawGraph(adjacency, x.reshape(-1, features), y.ravel(), (split,))


def _edge_probabilities(phi: float, params: Mapping[str, Any]) -> tuple[float, float]:
    """Within a class, and between the classes."""
    degree = params["degree"]
    nodes = params["nodes"]
    strength = math.sqrt(1 + params["epsilon"]) * math.sin(phi * math.pi / 2)
    if degree < strength**2 - 1e-9:
        least = math.ceil(100 * strength**2) / 100
        raise InputError(
            f"φ = {phi:g} with mean degree {degree:g} makes an edge probability negative. "
            f"Raise the degree to {least:g} or more, or bring φ nearer to 0."
        )
    shift = strength * math.sqrt(degree)
    if degree + abs(shift) > nodes:
        raise InputError(
            f"Mean degree {degree:g} on {nodes} nodes makes an edge probability exceed 1. "
            "Lower the degree or add nodes."
        )
    return max(degree + shift, 0) / nodes, max(degree - shift, 0) / nodes


def _feature_signal(phi: float, params: Mapping[str, Any]) -> float:
    """√(μ/n)."""
    aspect = params["nodes"] / params["features"]
    whole_signal = params["feature_strength"] * math.sqrt(aspect * (1 + params["epsilon"]))
    mu = whole_signal * math.cos(phi * math.pi / 2)
    return math.sqrt(mu / params["nodes"])


def _fill_features(
    x: np.ndarray, y: np.ndarray, mean: np.ndarray, rng: np.random.Generator
) -> None:
    rng.standard_normal(dtype=np.float32, out=x)
    x /= math.sqrt(x.shape[1])
    for label, sign in enumerate((-1, 1)):
        np.add(x, (sign * mean).astype(np.float32), out=x, where=(y == label)[:, None])


def _sample_edges(
    y: np.ndarray, probabilities: tuple[float, float], rng: np.random.Generator
) -> sparse.csr_array:
    """Draw how many edges each block has, then which: O(m), not O(n²)."""
    within, between = probabilities
    everyone = np.arange(len(y))
    blocks = [(PairSpace.within(everyone[y == label]), within) for label in (0, 1)]
    blocks.append((PairSpace.across(y, everyone, everyone[:0]), between))
    pairs = [space.sample(rng.binomial(space.size, chance), rng) for space, chance in blocks]
    return adjacency_from_keys(pair_keys(np.concatenate(pairs), len(y)), len(y))
