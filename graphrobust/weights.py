"""Tensors in a file that torch saved. Only plain tensors are loaded, so no code in it runs."""

import textwrap
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphrobust.errors import InputError
from graphrobust.files import check_expansion, existing_file


def load_tensors(path: Path) -> Any:
    import torch

    existing_file(path)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_expansion(path, sum(member.file_size for member in archive.infolist()))
        return torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} is damaged, or is a pickle of more than tensors, which could run code. "
            "Save only the tensor or the state_dict."
        ) from error


def load_weights(module: Any, weights: Any) -> None:
    """Put a state dict, or the one in a file, into a torch module."""
    import safetensors.torch

    source = "The weights" if isinstance(weights, Mapping) else str(weights)
    if not isinstance(weights, Mapping):
        path = existing_file(weights)
        try:
            weights = safetensors.torch.load_file(path) if path.suffix.lower() == ".safetensors" else load_tensors(path)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is not a safetensors file, or it is truncated. Save it again.") from error
    for key in ("state_dict", "model_state_dict", "model"):  # as training scripts wrap it
        if isinstance(weights, Mapping) and isinstance(weights.get(key), Mapping):
            weights = weights[key]
    try:
        module.load_state_dict(weights)
    except (RuntimeError, TypeError, KeyError) as error:
        cause = textwrap.shorten(str(error), 300, placeholder=" …")
        raise InputError(
            f"{source}: the model does not fit ({cause}). Give its state dict and the settings it was built with."
        ) from error
