"""Putting weights into a torch module."""

import textwrap
from collections.abc import Mapping
from typing import Any

from graphrobust.data.tensors import load_tensors
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file


def load_weights(module: Any, weights: Any) -> None:
    """Put a state dict, or the one in a file, into a torch module."""
    import safetensors.torch

    source = "The weights" if isinstance(weights, Mapping) else str(weights)
    if not isinstance(weights, Mapping):
        path = existing_file(weights)
        try:
            weights = (
                safetensors.torch.load_file(path)
                if path.suffix.lower() == ".safetensors"
                else load_tensors(path)
            )
        except safetensors.SafetensorError as error:
            raise InputError(
                f"{path} is not a safetensors file, or it is truncated. Save it again."
            ) from error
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
