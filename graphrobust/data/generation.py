"""`generate`: from a source to a clean graph with its split."""

import logging
from dataclasses import asdict
from typing import Any

import numpy as np

from graphrobust.data import csbm
from graphrobust.data.datasets import DATASETS
from graphrobust.data.raw import RawGraph
from graphrobust.data.splits import random_split
from graphrobust.errors import InputError, choose
from graphrobust.graph import UNLABELLED, Graph, Origin
from graphrobust.params import DEFAULT_SEED, Seed, checked, resolve

log = logging.getLogger(__name__)


def generate(
    source: str = "csbm",
    *,
    seed: int = DEFAULT_SEED,
    split: str | None = None,
    phi: float | None = None,
    phi_test: float | None = None,
    nodes: int | None = None,
    features: int | None = None,
    degree: float | None = None,
    epsilon: float | None = None,
    feature_strength: float | None = None,
) -> Graph:
    """A clean graph with its split. `source` is 'csbm' or a dataset's name.

    The arguments from `phi` on describe a cSBM graph. None stands for the source's own default.
    """
    seed = checked("seed", seed, Seed)
    shape = {
        "phi": phi, "phi_test": phi_test, "nodes": nodes, "features": features,
        "degree": degree, "epsilon": epsilon, "feature_strength": feature_strength,
    }  # fmt: skip
    given = {name: value for name, value in shape.items() if value is not None}
    name = choose("dataset", source, ["csbm", *DATASETS])
    if name == "csbm":
        if phi_test is not None and split is not None:
            raise InputError("With phi_test each set is a graph of its own, so there is nothing to split.")
        params = resolve("csbm", csbm.PARAMS, given)
        return finish(csbm.sample_csbm(params, seed), name, seed, split, params)
    if given:
        raise InputError(f"'{next(iter(given))}' describes a cSBM graph and does not apply to {name}.")
    dataset = DATASETS[name]
    raw = dataset.read()
    if dataset.largest_component:
        whole, raw = len(raw.y), raw.largest_component()
        log.info("%s: using the largest component, %s of %s nodes.", name, f"{len(raw.y):,}", f"{whole:,}")
    if str(raw.cleaning):
        log.info("%s: %s.", name, raw.cleaning)
    return finish(raw, name, seed, split or dataset.split, {"largest_component": dataset.largest_component})


def finish(raw: RawGraph, name: str, seed: int, split: str | None, settings: dict[str, Any]) -> Graph:
    """Split `raw`: by the recipe if there is one, else as the source does, else 10/10/80."""
    if len(np.unique(raw.y[raw.y != UNLABELLED])) < 2:
        raise InputError(f"{name} has fewer than two classes, so there is nothing to classify.")
    recipe = split or ("public" if raw.splits else "10/10/80")
    sets = raw.splits[0] if split is None and raw.splits else random_split(recipe, raw.y, seed)
    sets.check(raw.y, name)
    origin = Origin(name, seed, {"split": recipe, **settings, "cleaning": asdict(raw.cleaning)})
    return Graph(raw.adjacency, raw.x, raw.y, int(raw.y.max()) + 1, sets, origin)
