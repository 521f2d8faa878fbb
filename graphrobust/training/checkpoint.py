"""A trained model and its file: safetensors, with a JSON header. Opening one runs no code."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import training_digest
from graphrobust.models import MODELS, model_entry
from graphrobust.models.entry import ModelEntry
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, atomic_path, existing_file
from graphrobust.support.header import Format

SUFFIX = ".safetensors"
FORMAT = Format("graphrobust checkpoint", 1)

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class TrainingInfo:
    """`graph_digest` covers what training and validation saw; `clean_digest`, the same before any attack."""

    model: str
    params: dict[str, Any]
    seed: int
    dataset: str
    split_seed: int
    in_channels: int
    out_channels: int
    graph_digest: str
    clean_digest: str
    epochs_run: int
    val_accuracy: float
    val_loss: float
    seconds: float
    device: str
    threads: int
    torch_version: str
    tuning: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class _Header:
    training: TrainingInfo
    digest: str


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """`twin_weights` are those of the same model, settings and seed trained without the poisoning."""

    info: TrainingInfo
    weights: Weights
    twin_weights: Weights | None = None
    entry: ModelEntry | None = None

    def model_entry(self) -> ModelEntry:
        """The user's own class is never taken from the file, where anyone could have named any code."""
        if self.entry is None and ":" in self.info.model:
            raise InputError(
                f"This checkpoint is of a user's own model, {self.info.model}. If you trust that code, name it "
                "again: --model on the command line, or load(path, model=...) in Python."
            )
        return self.entry or MODELS[self.info.model]

    def require_match(self, graph: Graph) -> None:
        """Refuse a graph that this model cannot be tested on."""
        info = self.info
        self.model_entry().require_applicable(graph, graph.threat)
        if info.graph_digest == training_digest(graph.for_training):
            return
        if info.clean_digest != training_digest(graph.clean):
            raise InputError(
                f"The model was trained on another graph or split ({info.dataset}, split seed {info.split_seed}) than "
                f"this one ({graph.origin.dataset}, split seed {graph.origin.seed}). Train it on this graph."
            )
        if graph.threat == "poisoning":
            raise InputError(
                "This graph is poisoned, and the model was not trained on it. Train after the attack, "
                "or attack with --threat evasion."
            )
        raise InputError(
            "The model was trained on a poisoned version of this graph. Evaluate it on that version."
        )

    @property
    def digest(self) -> str:
        info, tensors = self.info, self._tensors()
        content = {
            name: hashlib.sha256(tensor.flatten().view(torch.uint8).numpy().data).hexdigest()
            for name, tensor in tensors.items()
        }
        return digest(info.model, info.params, info.seed, info.graph_digest, content)

    def save(self, path: PathLike) -> None:
        if Path(path).suffix.lower() != SUFFIX:
            raise InputError(f"Cannot save a checkpoint as {path}. End its name in {SUFFIX}.")
        metadata = {"graphrobust": FORMAT.write(_Header(self.info, self.digest))}
        with atomic_path(path) as temporary:
            temporary.write_bytes(safetensors.torch.save(self._tensors(), metadata))

    def _tensors(self) -> Weights:
        parts = {"model": self.weights, "twin": self.twin_weights or {}}
        return {
            f"{part}.{name}": tensor.clone(memory_format=torch.contiguous_format)
            for part, weights in parts.items()
            for name, tensor in weights.items()
        }

    def __repr__(self) -> str:
        info = self.info
        return f"<TrainedModel {info.model} on {info.dataset}: validation accuracy {info.val_accuracy:.3f}>"


def as_trained(given: Any) -> TrainedModel:
    if not isinstance(given, TrainedModel):
        raise InputError(
            f"A TrainedModel is needed, not a {type(given).__name__}. Use train() or load(), or for a module that is "
            "already trained, train(graph, module, weights=module.state_dict())."
        )
    return given


def load_checkpoint(path: PathLike, model: Any = None) -> TrainedModel:
    file = existing_file(path)
    try:
        with safetensors.safe_open(file, framework="pt") as opened:
            text = (opened.metadata() or {}).get("graphrobust")
            if text is None:
                raise InputError(
                    f"{file} has weights but is no checkpoint. Make one with `graphrobust train`."
                )
            header = FORMAT.read(str(file), text, _Header)
            names = opened.keys()
            weights, twin = (
                {
                    name.removeprefix(part): opened.get_tensor(name)
                    for name in names
                    if name.startswith(part)
                }
                for part in ("model.", "twin.")
            )
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{file} is not a checkpoint, or it is truncated. Make one with `graphrobust train`."
        ) from error
    entry = None if model is None else model_entry(model)
    if entry and ":" not in header.training.model and entry.name != header.training.model:
        raise InputError(
            f"{file} holds {header.training.model}, not {entry.name}. Leave the model's name out."
        )
    trained = TrainedModel(header.training, weights, twin or None, entry)
    if trained.digest != header.digest:
        raise InputError(
            f"{file} is damaged: its contents do not match its digest. Train it again."
        )
    return trained
