"""Timing and peak memory."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parent.parent
RELEASE = "38d3c13"


def released_code() -> Path:
    """A folder with the package of release 0.3, from git. It keeps its compiled loops."""
    folder = Path(tempfile.gettempdir(), f"graphrobust-{RELEASE}")
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", RELEASE, "graphrobust"], cwd=ROOT)
        folder.mkdir()
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """Mean wall time of one call."""
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - started) / repeats


def interleaved(rounds: int, *contenders: tuple[Callable[[], object], int]) -> list[float]:
    """Median seconds a call for each (work, repeats). Taking turns spreads any drift evenly."""
    samples = [[seconds(work, repeats) for work, repeats in contenders] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:#.3g} {unit}"


def print_row(*cells: object) -> None:
    """Of a table in the docs, where `write_tables` puts it."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_ratio(work: str, ours: float, theirs: float, peer: str) -> None:
    ratio = theirs / ours
    shown = f"{ratio:,.0f}" if ratio >= 20 else f"{ratio:.{1 if ratio >= 2 else 2}f}"
    print_row(work, duration(ours), peer, duration(theirs), f"**{shown}×**")


def peak_gb(usage: resource.struct_rusage | None = None) -> float:
    """Peak resident memory, by default this process's."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * bytes_per_unit / 1e9


def run_command(*arguments: object, cwd: Path | str) -> tuple[float, float, str]:
    """Wall seconds, peak resident GB and standard output of one graphrobust command."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "graphrobust", *map(str, arguments)]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed")
    return time.perf_counter() - started, peak_gb(usage), output
