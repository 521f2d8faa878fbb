"""When a compiled loop stands in for torch's operations. Both give the same, up to rounding."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

LEAST_NODES = 1024  # a smaller graph would not repay the half second that importing Numba takes
# The loops use masked loads, which other CPUs would emulate a lane at a time.
_HAS_MASKS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def suits(values: Tensor, nodes: int) -> bool:
    return nodes >= LEAST_NODES and values.is_cpu and values.dtype == torch.float32 and _HAS_MASKS


def array(tensor: Tensor) -> np.ndarray:
    """It shares the tensor's memory if that is contiguous."""
    return tensor.detach().contiguous().numpy()


@cache
def kernels(module: str = "kernels") -> Any:
    return import_module(f"graphrobust.compute.{module}")
