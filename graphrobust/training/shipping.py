"""Writing a trained model so that it runs without graphrobust."""

import io
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from graphrobust.data.graph import Graph
from graphrobust.models import portable
from graphrobust.models.hardening import CERTIFIABLE, NO_EDGES
from graphrobust.support.files import write_atomically
from graphrobust.support.overwriting import reserve_derived
from graphrobust.support.user_code import names_users_own
from graphrobust.training.checkpoint import SUFFIX, TrainedModel

NAME = "chosen"
_SUFFIXES = (".py", ".pt", ".json", SUFFIX)


def reserve_shipping(folder: Path) -> None:
    """Before any work: refuse a folder in which a user's file would be replaced."""
    for suffix in _SUFFIXES:
        reserve_derived(folder / f"{NAME}{suffix}", lambda _: False)


def ship(trained: TrainedModel, graph: Graph, folder: Path) -> tuple[list[Path], str]:
    """The code, the weights, the description and the checkpoint, and how to use them."""
    code, weights, about, checkpoint = files = [folder / f"{NAME}{each}" for each in _SUFFIXES]
    description = _description(trained, graph)
    torch.save(dict(trained.weights), state := io.BytesIO())
    write_atomically(code, Path(portable.__file__).read_bytes())
    write_atomically(weights, state.getvalue())
    write_atomically(about, json.dumps(description, indent=2, ensure_ascii=False) + "\n")
    trained.save(checkpoint)
    return files, description["usage"]


def _description(trained: TrainedModel, graph: Graph) -> dict[str, Any]:
    info = trained.info
    is_wrapped = info.harden in CERTIFIABLE
    return {
        "model": f"{info.model} ({info.harden})" if is_wrapped else info.model,
        "usage": _usage(trained),
        "classes": graph.class_names,
        "positive": info.threshold and info.threshold.name,
        "threshold": info.threshold and info.threshold.probability,
        "reads_edges": info.harden != NO_EDGES,
        "reads": info.kept_used,
        "features": info.in_channels,
        "edge_columns": info.edge_columns,
        "params": info.params,
        "feature_names": graph.names.features,
        "encoding": graph.encoding,
        "schema": graph.schema and asdict(graph.schema),
    }


def _usage(trained: TrainedModel) -> str:
    info = trained.info
    if info.model in portable.FORWARDS and info.harden not in CERTIFIABLE:
        return f"`{NAME}.load()` gives the model, and needs only torch."
    if not names_users_own(info.model) or info.harden in CERTIFIABLE:
        return (
            f"This is your own {info.model}, which has no code that needs only torch. "
            f"Open {NAME}{SUFFIX} with graphrobust."
        )
    steps = [f"Keep {info.model}" if info.answers else f"Load {NAME}.pt into your {info.model}"]
    if info.harden == NO_EDGES:
        steps.append("give it no edges")
    if own := info.threshold:
        steps.append(f"flag '{own.name}' from a probability of {own.probability:.6g} on")
    return ", and ".join(steps) + "."
