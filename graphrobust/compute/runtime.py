"""Where work runs: the device, the threads and the random state, all restored afterwards.

torch is imported late, so that checking the options costs nothing where torch is not needed.
"""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from graphrobust.support.errors import InputError
from graphrobust.support.options import DEVICE, THREADS

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)


Part = TypeVar("Part")


class Runtime(NamedTuple):
    """The device and the number of threads that were asked for."""

    device: str = "auto"
    threads: int | None = None


def check_runtime(device: str, threads: int | None) -> None:
    if threads is not None:
        THREADS.check(threads)
    if DEVICE.check(device) == "cuda":
        pick_device(device)


def pick_device(name: str) -> "torch.device":
    import torch

    name = DEVICE.check(name)
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "CUDA was asked for, but torch finds no GPU here. Use --device cpu or auto."
        )
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if fault := _gpu_fault():
        if name == "cuda":
            raise InputError(f"{fault} Install another build of torch, or use --device cpu.")
        log.warning("%s The CPU is used.", fault)
        return torch.device("cpu")
    return torch.device("cuda")


@cache
def _gpu_fault() -> str | None:
    """torch finds a card even if its build has no kernels for it. Only running one tells."""
    import torch

    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        return f"This torch cannot use the GPU ({str(error).splitlines()[0]})."
    return None


@contextmanager
def running_on(device: str, threads: int | None, seed: int) -> Iterator["torch.device"]:
    """Seeds torch's own generator, the only one that any module can be relied on to use."""
    import torch

    check_runtime(device, threads)
    chosen = pick_device(device)
    before = torch.get_num_threads()
    on_gpu = chosen.type == "cuda"
    # Freeing one large block makes glibc reuse smaller ones. Otherwise it would map them and fault
    # them in at each epoch.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    with torch.random.fork_rng(devices=[chosen] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        torch.set_num_threads(int(threads or before))
        try:
            yield chosen
        finally:
            torch.set_num_threads(before)


def share_out(work: Callable[[Part], object], parts: Sequence[Part], threads: int) -> None:
    """Work on independent parts of a compiled loop in several threads, the caller's among them.

    Unlike torch's threads, these sleep while they wait, so a busy core delays only its own part.
    """
    left = iter(parts)

    def work_on() -> None:
        for part in left:
            work(part)

    helpers = [in_another_thread(work_on) for _ in range(min(threads, len(parts)) - 1)]
    try:
        work_on()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def in_another_thread(work: Callable[..., None], *arguments: object) -> Future[None]:
    return _pool(os.getpid()).submit(work, *arguments)


def spans(rows: int, parts: int) -> list[tuple[int, int]]:
    """The bounds of at most `parts` runs of rows, each starting at a multiple of 64."""
    size = max(1, -(-rows // (64 * parts))) * 64
    return [(start, min(rows, start + size)) for start in range(0, rows, size)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="graphrobust")
