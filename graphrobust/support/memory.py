"""Refusing work that cannot fit, before it starts."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from graphrobust.support.errors import NotApplicableError

if TYPE_CHECKING:
    import torch

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes(device: "torch.device | None" = None) -> int:
    if device is not None and device.type == "cuda":
        import torch

        return torch.cuda.mem_get_info(device)[0]
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # psutil reports the host's memory inside a container
        available = min(available, int(_CONTAINER_LIMIT.read_text()))
    return available


def require_memory(
    needed: float, what: str, remedy: str, device: "torch.device | None" = None
) -> None:
    available = available_bytes(device)
    if needed > available:
        raise NotApplicableError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free. {remedy}"
        )
