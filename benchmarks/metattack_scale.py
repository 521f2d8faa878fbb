"""Metattack on a graph of PubMed's size, with dense features: time a step, and memory as the flips go on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import graphrobust
from benchmarks.measure import peak_gb
from graphrobust.support import progress


def main() -> None:
    graph = graphrobust.generate(nodes=19_717, features=500, degree=2 * 44_324 / 19_717, phi=0.6)
    marks: list[tuple[float, float]] = []

    @contextmanager
    def note_flips(description: str, total: int) -> Iterator[progress.Advance]:
        yield (
            lambda steps: (
                marks.append((time.perf_counter(), peak_gb()))
                if "metattack" in description
                else None
            )
        )

    progress.display.set(note_flips)
    graphrobust.attack(graph, "metattack", ratio=40.5 / graph.num_edges)
    print(f"{graph}: {(marks[-1][0] - marks[0][0]) / (len(marks) - 1):.2f} s a step")
    print(f"peak {marks[9][1]:.2f} GB at flip 10, {marks[-1][1]:.2f} GB at flip {len(marks)}")


if __name__ == "__main__":
    main()
