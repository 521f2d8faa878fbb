"""When a compiled loop stands in for torch's operations. Both give the same, up to rounding.

Modules that every model needs import the loops late, since Numba takes half a second to import.
"""

import numpy as np
import torch
from torch import Tensor

LEAST_NODES = 1024  # a smaller graph would not repay importing Numba
# The loops use masked loads, which other CPUs would emulate a lane at a time.
_HAS_MASKS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def suits(values: Tensor, nodes: int) -> bool:
    """Whether the loops serve for these values on a graph of this size."""
    return nodes >= LEAST_NODES and values.is_cpu and values.dtype == torch.float32 and _HAS_MASKS


def array(tensor: Tensor) -> np.ndarray:
    """A tensor as the loops take it. It shares the tensor's memory if that is contiguous."""
    return tensor.detach().contiguous().numpy()
