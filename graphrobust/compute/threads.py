"""Independent parts of a compiled loop on several cores.

Unlike torch's threads, these sleep while they wait, so a busy core delays only its own part.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Part = TypeVar("Part")


def share_out(work: Callable[[Part], object], parts: Sequence[Part], threads: int) -> None:
    """Each thread takes the next part that is left, and the caller's is one of them."""
    left = iter(parts)

    def work_on() -> None:
        for part in left:
            work(part)

    helpers = [_pool(os.getpid()).submit(work_on) for _ in range(min(threads, len(parts)) - 1)]
    try:
        work_on()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def spans(rows: int, parts: int) -> list[tuple[int, int]]:
    """The bounds of at most `parts` runs of rows, each starting at a multiple of 64."""
    size = max(1, -(-rows // (64 * parts))) * 64
    return [(start, min(rows, start + size)) for start in range(0, rows, size)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="graphrobust")
