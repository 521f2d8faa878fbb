"""Metattack on a graph of PubMed's size with dense features: a step's time, and memory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import graphrobust
from benchmarks.measure import peak_gb
from graphrobust.support import progress


def main() -> None:
    graph = graphrobust.generate(nodes=19_717, features=500, degree=2 * 44_324 / 19_717, phi=0.6)
    marks: list[tuple[float, float]] = []

    def note_flip(steps: int) -> None:
        marks.append((time.perf_counter(), peak_gb()))

    @contextmanager
    def note_flips(description: str, total: int) -> Iterator[progress.Advance]:
        yield note_flip if "metattack" in description else lambda steps: None

    progress.display.set(note_flips)
    graphrobust.attack(graph, "metattack", ratio=40.5 / graph.num_edges)
    times, peaks = zip(*marks, strict=True)
    print(f"{graph}: {(times[-1] - times[0]) / (len(times) - 1):.2f} s a step")
    print(f"peak {peaks[9]:.2f} GB at flip 10, {peaks[-1]:.2f} GB at flip {len(peaks)}")


if __name__ == "__main__":
    main()
