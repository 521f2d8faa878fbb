"""A trained model and its file: safetensors, with a JSON header. Opening one runs no code."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from graphrobust.data.graph import Graph
from graphrobust.models import MODELS, model_entry
from graphrobust.models.entry import ModelEntry
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.file_header import Format
from graphrobust.support.files import PathLike, atomic_path, existing_file
from graphrobust.training.graph_checks import require_inputs_of, require_trained_on
from graphrobust.training.inference import module_of, scores_on
from graphrobust.training.info import TrainingInfo
from graphrobust.training.weights import ModuleWeights, Weights

if TYPE_CHECKING:
    from torch_geometric.data import Data

SUFFIX = ".safetensors"
FORMAT = Format("graphrobust checkpoint", 2)


@dataclass(frozen=True)
class _Header:
    training: TrainingInfo
    digest: str


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """A model with its weights, as `train` and `load` give it.

    Attributes:
        info: How it was trained: `model`, `params`, `seed`, `epochs_run`, `val_accuracy`,
            `tuning`, `procedure`, `harden`, `path` and `warnings`.
        weights: The state dict, which `module` and a new instance of your class both accept.
        twin_weights: Under poisoning, those of the same model, settings and seed trained on the
            clean graph. By default None.
        entry: Where the model's code is. By default it is looked up by `info.model`.
        target_weights: Where each target's copy was poisoned, the weights fitted on each.
            `weights` are then those of the clean graph. By default there are none.
        module: The torch module with these weights, on the CPU and in eval mode. A built-in one
            is called as `module(x, edge_index)`, and so is any that votes or is smoothed, with
            `edge_weight` and `edge_attr` if the graph kept them. Changing it does not change
            `weights`.

    Example:
        >>> graph = graphrobust.generate(nodes=200, features=16)
        >>> trained = graphrobust.train(graph, "gcn", params={"epochs": 5})
        >>> data = graph.to_pyg()
        >>> trained.module(data.x, data.edge_index).shape
        torch.Size([200, 2])
    """

    info: TrainingInfo
    weights: Weights
    twin_weights: Weights | None = None
    entry: ModelEntry | None = None
    target_weights: tuple[Weights, ...] = ()

    @cached_property
    def module(self) -> torch.nn.Module:
        return module_of(self)

    @cached_property
    def shortcuts_hold(self) -> dict[tuple[bool, bool], bool]:
        """What its instances have found out about the fast path, so that one of them checks it."""
        return {}

    def scores(
        self, graph: "Graph | Data", *, device: str = "auto", threads: int | None = None
    ) -> np.ndarray:
        """The model's output for each node and class, on any graph with the same features.

        Args:
            graph: A `Graph`, or a PyG `Data`, which needs no labels.
            device: "cpu", "cuda" or, by default, "auto".
            threads: How many CPU threads to use. By default torch chooses.

        Example:
            >>> graph = graphrobust.generate(nodes=200, features=16)
            >>> trained = graphrobust.train(graph, "gcn", params={"epochs": 5})
            >>> trained.scores(graphrobust.generate(nodes=300, features=16)).shape
            (300, 2)
        """
        return scores_on(self, graph, device, threads)

    def predict(
        self, graph: "Graph | Data", *, device: str = "auto", threads: int | None = None
    ) -> np.ndarray:
        """The number of each node's highest-scoring class.

        Args:
            graph: A `Graph`, or a PyG `Data`, which needs no labels.
            device: "cpu", "cuda" or, by default, "auto".
            threads: How many CPU threads to use. By default torch chooses.

        Example:
            >>> graph = graphrobust.generate(nodes=200, features=16)
            >>> trained = graphrobust.train(graph, "gcn", params={"epochs": 5})
            >>> trained.predict(graph).shape
            (200,)
        """
        return self.scores(graph, device=device, threads=threads).argmax(axis=1)

    def save(self, path: PathLike) -> None:
        """Write a checkpoint, which `load` opens.

        Args:
            path: The file, whose name ends in .safetensors.

        Example:
            >>> graph = graphrobust.generate(nodes=200, features=16)
            >>> graphrobust.train(graph, "mlp", params={"epochs": 5}).save("mlp.safetensors")
            >>> graphrobust.load("mlp.safetensors").info.model
            'mlp'
        """
        if Path(path).suffix.lower() != SUFFIX:
            raise InputError(f"Cannot save a checkpoint as {path}. End its name in {SUFFIX}.")
        oldest = replace(FORMAT, format_version=self._format_version)
        metadata = {"graphrobust": oldest.write(_Header(self.info, self.digest))}
        with atomic_path(path) as temporary:
            temporary.write_bytes(safetensors.torch.save(self._tensors(), metadata))

    def model_entry(self) -> ModelEntry:
        """A user's class is never taken from the file, where anyone could have named any code."""
        if self.entry is None and ":" in self.info.model:
            raise InputError(
                f"This checkpoint is of a user's own model, {self.info.model}. If you trust that "
                "code, name it again: --model on the command line, or load(path, model=...) in "
                "Python."
            )
        entry = model_entry(self.entry or MODELS[self.info.model], None, self.info.graph_input)
        return entry.hardened_by(self.info.hardening)

    def require_match(self, graph: Graph) -> None:
        """Refuse a graph that this model cannot be tested on."""
        self.model_entry().require_applicable(graph, graph.threat)
        require_trained_on(self.info, graph)
        require_inputs_of(self, graph)

    @property
    def digest(self) -> str:
        info = self.info
        content = {
            name: hashlib.sha256(tensor.flatten().view(torch.uint8).numpy().data).hexdigest()
            for name, tensor in self._tensors().items()
        }
        options = [info.procedure, info.graph_input, info.kept_used]
        extra: list[Any] = options if any(options) else []
        extra += [info.copies_digest] if info.copies_digest else []
        extra += [info.harden, info.trained_against] if info.harden else []
        return digest(info.model, info.params, info.seed, info.graph_digest, content, *extra)

    @property
    def _format_version(self) -> int:
        """1 where that holds the model, so that earlier releases open it too."""
        return 2 if self.target_weights or self.info.harden else 1

    def _tensors(self) -> Weights:
        tensors = {}
        parts = {"model.": self.weights, "twin.": self.twin_weights or {}}
        parts |= {f"target.{index}.": each for index, each in enumerate(self.target_weights)}
        for part, weights in parts.items():
            prefix = part + weights.PREFIX if isinstance(weights, ModuleWeights) else part
            for name, tensor in weights.items():
                tensors[prefix + name] = tensor.clone(memory_format=torch.contiguous_format)
        return tensors

    def __repr__(self) -> str:
        info = self.info
        accuracy = info.val_accuracy
        validation = "" if accuracy is None else f": validation accuracy {accuracy:.3f}"
        return f"<TrainedModel {info.model} on {info.dataset}{validation}>"


def as_trained(given: Any) -> TrainedModel:
    if not isinstance(given, TrainedModel):
        raise InputError(
            f"A TrainedModel is needed, not a {type(given).__name__}. Use train() or load(), or "
            "for a module that is already trained, "
            "train(graph, module, weights=module.state_dict())."
        )
    return given


def load_checkpoint(path: PathLike, model: Any = None) -> TrainedModel:
    file = existing_file(path)
    header, tensors = _read(file)
    name = header.training.model
    entry = None if model is None else model_entry(model)
    if entry and ":" not in name and entry.name != name:
        raise InputError(f"{file} holds {name}, not {entry.name}. Leave the model's name out.")
    twin = _part(tensors, "twin.") or None
    copies = len({key.split(".")[1] for key in tensors if key.startswith("target.")})
    for_targets = tuple(_part(tensors, f"target.{index}.") for index in range(copies))
    trained = TrainedModel(header.training, _part(tensors, "model."), twin, entry, for_targets)
    if trained.digest != header.digest:
        raise InputError(
            f"{file} is damaged: its contents do not match its digest. Train it again."
        )
    return trained


def is_checkpoint(path: PathLike) -> bool:
    with (
        suppress(safetensors.SafetensorError, OSError),
        safetensors.safe_open(path, "pt") as opened,
    ):
        return "graphrobust" in (opened.metadata() or {})
    return False


def _read(file: Path) -> tuple[_Header, Weights]:
    remedy = "Make one with `graphrobust train`."
    try:
        with safetensors.safe_open(file, framework="pt") as opened:
            text = (opened.metadata() or {}).get("graphrobust")
            if text is None:
                raise InputError(f"{file} has weights but is no checkpoint. {remedy}")
            header = FORMAT.read(str(file), text, _Header)
            names = opened.keys()
            return _upgraded(header), {name: opened.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{file} is not a checkpoint, or it is truncated. {remedy}") from error


def _upgraded(header: _Header) -> _Header:
    """Before 0.4 the warnings had no codes. Those of the examination are found afresh."""
    info = header.training
    if info.warning_codes is not None:
        return header
    codes = {
        text: "unsound-model"
        if re.search("memorised it|as they were drawn", text)
        else "training-note"
        for text in info.warnings
        if not re.search("another output each time|same output when the edges", text)
    }
    return replace(header, training=replace(info, warning_codes=codes))


def _part(tensors: Weights, prefix: str) -> Weights:
    def under(start: str) -> Weights:
        return {key.removeprefix(start): tensors[key] for key in tensors if key.startswith(start)}

    of_users_module = under(prefix + ModuleWeights.PREFIX)
    return ModuleWeights(of_users_module) if of_users_module else under(prefix)
