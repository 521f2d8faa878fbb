"""Metattack at PubMed's size: `metattack_scale [flip] [whole] [strength]`.

`flip` times an exact flip on PubMed beside one on Cora. `whole` times the attack at ratio 0.2 with
several flips a step, and `strength` compares that with the exact attack where both can be run.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import graphrobust
from benchmarks.attack_strength import SPLIT_SEEDS, accuracy
from benchmarks.measure import duration, peak_gb, print_ratio, print_row
from graphrobust.support import progress

SEVERAL = {"flips_per_step": 6}


def exact_flip(dataset: str, flips: int) -> float:
    """The median seconds of one."""
    marks: list[float] = []

    @contextmanager
    def note_flips(description: str, total: int) -> Iterator[progress.Advance]:
        yield lambda _: marks.append(time.perf_counter()) if "metattack" in description else None

    progress.display.set(note_flips)
    graph = graphrobust.generate(dataset)
    graphrobust.attack(graph, "metattack", ratio=(flips + 0.5) / graph.num_edges)
    return statistics.median(later - earlier for earlier, later in pairwise(marks))


def flip() -> None:
    rounds = [(exact_flip("cora", 200), exact_flip("pubmed", 40)) for _ in range(3)]
    cora, pubmed = map(statistics.median, zip(*rounds, strict=True))
    print_ratio("An exact flip on Cora", cora, pubmed, "One on PubMed")


def whole() -> None:
    graph = graphrobust.generate("pubmed")
    one = exact_flip("pubmed", 100)
    info = graphrobust.attack(graph, "metattack", ratio=0.2, params=SEVERAL).perturbation.attack
    work = f"PubMed at 0.2 with six flips a step, in {peak_gb():.1f} GB"
    print_ratio(work, info.seconds, info.budget * one, f"{info.budget:,} of {duration(one)}")


def strength() -> None:
    for dataset in ("cora", "citeseer"):
        left: list[list[float]] = [[], []]
        for seed in SPLIT_SEEDS:
            graph = graphrobust.generate(dataset, seed=seed)
            for scores, params in zip(left, ({}, SEVERAL), strict=True):
                attacked = graphrobust.attack(graph, "metattack", ratio=0.2, params=params)
                scores.append(100 * accuracy(attacked))
        cells = (f"{statistics.fmean(each):.1f} ± {statistics.stdev(each):.1f}" for each in left)
        print_row(dataset.title(), *cells)


def main() -> None:
    for part in sys.argv[1:] or ["flip", "whole", "strength"]:
        {"flip": flip, "whole": whole, "strength": strength}[part]()


if __name__ == "__main__":
    main()
