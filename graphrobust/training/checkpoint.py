"""A trained model and its file: safetensors, with a JSON header. Opening one runs no code."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from pydantic import BeforeValidator

from graphrobust.data.graph import Graph
from graphrobust.metrics.metric import Metric
from graphrobust.models import model_entry
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.file_header import Format
from graphrobust.support.files import PathLike, atomic_path, existing_file
from graphrobust.support.option_names import ARGUMENTS, spelt_as
from graphrobust.support.user_code import names_users_own
from graphrobust.training.graph_checks import require_match
from graphrobust.training.info import TrainingInfo
from graphrobust.training.model_under_test import ModelUnderTest
from graphrobust.training.restoring import StoredModel
from graphrobust.training.weights import ModuleWeights, Weights

if TYPE_CHECKING:
    from torch_geometric.data import Data

SUFFIX = ".safetensors"
FORMAT = Format("graphrobust checkpoint", 3)

# What earlier releases did not store, with the value that stands for what they did.
_ADDED_FIELDS: dict[str, Any] = {
    **dict.fromkeys(["num_nodes", "path", "procedure", "model_arguments", "graph_input"]),
    **dict.fromkeys(["harden", "trained_against", "class_outputs"]),
    **{"imported": False, "warnings": [], "kept_used": [], "kept_ignored": []},
    **{"graph_parts": {}, "feature_meanings": {}},
}
_ADDED_PARAMS = {"gnnguard": {"carry_cuts": False}}
# Before 0.4 the warnings had no codes. Those of the examination are found afresh.
_FAULTS = re.compile("memorised it|as they were drawn")
_EXAMINED = re.compile("another output each time|same output when the edges")


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(StoredModel):
    """A model with its weights, as `train` and `load` give it.

    Attributes:
        info: How it was trained: `model`, `params`, `seed`, `epochs_run`, `val_accuracy`,
            `tuning`, `procedure`, `harden`, `threshold`, `path` and `warnings`.
        weights: The state dict, which `module` and a new instance of your class both accept.
        twin_weights: Under poisoning, those of the same model, settings and seed trained on the
            clean graph. By default None.
        entry: Where the model's code is. By default it is looked up by `info.model`.
        target_weights: Where each target's copy was poisoned, the weights fitted on each.
            `weights` are then those of the clean graph. By default there are none.
        module: The torch module with these weights, on the CPU and in eval mode. A built-in one
            is called as `module(x, edge_index)`, and so is any that votes or is smoothed, with
            `edge_weight` and `edge_attr` if the graph kept them. On a graph with types it is
            `module(x_dict, edge_index_dict)`, or `module(x, edge_index, edge_type, node_type)` if
            the graph came as a `Data`. Changing it does not change `weights`.

    Example:
        >>> graph = graphrobust.generate(nodes=200, features=16)
        >>> trained = graphrobust.train(graph, "gcn", params={"epochs": 5})
        >>> data = graph.to_pyg()
        >>> trained.module(data.x, data.edge_index).shape
        torch.Size([200, 2])
    """

    @cached_property
    def module(self) -> torch.nn.Module:
        with ModelUnderTest.running(self, "cpu", None) as tested:
            return tested.module()

    @spelt_as(ARGUMENTS)
    def scores(
        self, graph: "Graph | Data", *, device: str = "auto", threads: int | None = None
    ) -> np.ndarray:
        """The model's output for each node and class, on any graph with the same features.

        Args:
            graph: A `Graph`, or a PyG `Data`, which needs no labels. A `HeteroData` gets a row for
                each node of the labelled type.
            device: "cpu", "cuda" or, by default, "auto".
            threads: How many CPU threads to use. By default torch chooses.

        Example:
            >>> graph = graphrobust.generate(nodes=200, features=16)
            >>> trained = graphrobust.train(graph, "gcn", params={"epochs": 5})
            >>> trained.scores(graphrobust.generate(nodes=300, features=16)).shape
            (300, 2)
        """
        with ModelUnderTest.running(self, device, threads) as tested:
            return tested.predict_any(graph)

    def predict(
        self, graph: "Graph | Data", *, device: str = "auto", threads: int | None = None
    ) -> np.ndarray:
        """The number of each node's class: the highest-scoring, or by the model's own threshold.

        Args:
            graph: A `Graph`, or a PyG `Data`, which needs no labels. A `HeteroData` gets a row for
                each node of the labelled type.
            device: "cpu", "cuda" or, by default, "auto".
            threads: How many CPU threads to use. By default torch chooses.

        Example:
            >>> graph = graphrobust.generate(nodes=200, features=16)
            >>> trained = graphrobust.train(graph, "gcn", params={"epochs": 5})
            >>> trained.predict(graph).shape
            (200,)
        """
        scores = self.scores(graph, device=device, threads=threads)
        return self.info.deciding(Metric()).decisions(scores)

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
        metadata = {"graphrobust": FORMAT.write(_Header(self.info, self.digest))}
        with atomic_path(path) as temporary:
            temporary.write_bytes(safetensors.torch.save(self._tensors(), metadata))

    def require_match(self, graph: Graph) -> None:
        """Refuse a graph that this model cannot be tested on."""
        require_match(self, graph)

    @property
    def digest(self) -> str:
        """Of the weights and how they came about. Stored files and records depend on its form."""
        info = self.info
        content = {
            name: hashlib.sha256(tensor.flatten().view(torch.uint8).numpy().data).hexdigest()
            for name, tensor in self._tensors().items()
        }
        options = [info.procedure, info.graph_input, info.kept_used]
        extra: list[Any] = options if any(options) else []
        extra += [info.copies_digest] if info.copies_digest else []
        extra += [info.harden, info.trained_against] if info.harden else []
        extra += [info.answers.sketch, info.answers.gives_probability] if info.answers else []
        extra += [] if info.task == "node" else [info.task]
        extra += [info.threshold.positive, info.threshold.probability] if info.threshold else []
        return digest(info.model, info.stated_params, info.seed, info.graph_digest, content, *extra)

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
    """Refuse anything else that a caller passed as a model."""
    if not isinstance(given, TrainedModel):
        raise InputError(
            f"A TrainedModel is needed, not a {type(given).__name__}. Use train() or load(), or "
            "for a module that is already trained, "
            "train(graph, module, weights=module.state_dict()). A function or an exported model "
            "needs no weights: train(graph, model) only takes it in."
        )
    return given


def load_checkpoint(path: PathLike, model: Any = None) -> TrainedModel:
    """`model` names the code of a user's own model, which the file is never trusted to do."""
    file = existing_file(path)
    header, tensors = _read(file)
    name = header.training.model
    entry = None if model is None else model_entry(model)
    if entry and not names_users_own(name) and entry.name != name:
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


def _upgraded(stored: Any) -> Any:
    """A header's `training` as this release writes it. Nothing else knows of earlier releases."""
    if not isinstance(stored, dict):
        return stored
    info = _ADDED_FIELDS | stored
    if info.get("warning_codes") is None and isinstance(info["warnings"], list):
        info["warning_codes"] = {
            text: "unsound-model" if _FAULTS.search(text) else "training-note"
            for text in map(str, info["warnings"])
            if not _EXAMINED.search(text)
        }
    if isinstance(params := info.get("params"), dict):
        added = _ADDED_PARAMS.get(str(info.get("model")), {})
        if missing := {key: value for key, value in added.items() if key not in params}:
            info |= {"params": params | missing, "filled_in": list(missing)}
    return info


@dataclass(frozen=True)
class _Header:
    training: Annotated[TrainingInfo, BeforeValidator(_upgraded)]
    digest: str


def _read(file: Path) -> tuple[_Header, Weights]:
    remedy = "Make one with `graphrobust train`."
    try:
        with safetensors.safe_open(file, framework="pt") as opened:
            text = (opened.metadata() or {}).get("graphrobust")
            if text is None:
                raise InputError(f"{file} has weights but is no checkpoint. {remedy}")
            header = FORMAT.read(str(file), text, _Header)
            names = opened.keys()
            return header, {name: opened.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{file} is not a checkpoint, or it is truncated. {remedy}") from error


def _part(tensors: Weights, prefix: str) -> Weights:
    def under(start: str) -> Weights:
        return {key.removeprefix(start): tensors[key] for key in tensors if key.startswith(start)}

    of_users_module = under(prefix + ModuleWeights.PREFIX)
    return ModuleWeights(of_users_module) if of_users_module else under(prefix)
