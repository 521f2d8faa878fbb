"""Refusing work that cannot fit before it starts, and giving back what finished work has left."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from graphrobust.support.errors import NotApplicableError

if TYPE_CHECKING:
    import torch

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")

# By cgroup version: the folder, the files with the limit and the use, and the reclaimable part.
_V2 = ("", "memory.max", "memory.current", "inactive_file")
_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")

_WORTH_RELEASING = 300e6  # bytes above the least that a release has left
_left_by_releases: list[int] = []


def release_memory() -> None:
    """Between two pieces of work on a large graph. Otherwise it does nothing, at no cost.

    Python frees a cycle of a few large arrays late, and glibc keeps freed blocks for itself.
    """
    process = psutil.Process()
    if process.memory_info().rss > min(_left_by_releases, default=10**9) + _WORTH_RELEASING:
        gc.collect()
        with suppress(AttributeError, OSError, TypeError):  # other C libraries have no such call
            ctypes.CDLL(None).malloc_trim(0)
        _left_by_releases.append(process.memory_info().rss)


def available_bytes(device: "torch.device | None" = None) -> int:
    if device is not None and device.type == "cuda":
        import torch

        # What torch has cached is taken in the driver's eyes, but is free for our tensors.
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    # psutil reports the host's memory, whatever a container, a batch job or `ulimit` allows.
    limits = [psutil.virtual_memory().available, *_left_by_rlimits(), *_left_by_cgroups()]
    return max(0, min(limits))


def require_memory(
    needed: float, what: str, remedy: str, device: "torch.device | None" = None
) -> None:
    available = available_bytes(device)
    if needed > available:
        raise NotApplicableError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is free. {remedy}"
        )


def _left_by_rlimits() -> Iterator[int]:
    process = psutil.Process()
    if not hasattr(process, "rlimit"):  # other systems do not enforce them
        return
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - taken


def _left_by_cgroups() -> Iterator[int]:
    """A limit may be on the process's own group, or on any above it."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, limit_file, use_file, reclaimable = _V1 if controllers else _V2
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = CGROUPS / root / group
            with suppress(OSError, ValueError):  # no such group here, or its limit is "max"
                limit = int((folder / limit_file).read_text())
                yield limit
                rows = (folder / "memory.stat").read_text().splitlines()
                cached = int(dict(map(str.split, rows)).get(reclaimable, 0))
                yield limit - int((folder / use_file).read_text()) + cached
