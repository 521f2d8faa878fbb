"""Metattack at PubMed's size: `metattack_scale [flip] [whole] [strength]`.

`flip` times an exact flip on PubMed beside one on Cora. `whole` times the attack at ratio 0.2 with
several flips a step, beside release 0.3's exact flips. `strength` compares the two where both can
be run.
"""

import os
import statistics
import subprocess
import sys

import graphrobust
from benchmarks.attack_strength import accuracy
from benchmarks.measure import ROOT, duration, peak_gb, print_ratio, print_row, released_code

SEVERAL = {"flips_per_step": 16, "step_tolerance": 0.2}
SPLITS = range(10)


def exact_flip(dataset: str, flips: int) -> float:
    """The mean seconds of the first so many, without the surrogate's training and compiling."""
    graph = graphrobust.generate(dataset)
    _, one, many = (
        graphrobust.attack(graph, "metattack", ratio=(count + 0.5) / graph.num_edges)
        for count in (1, 1, 1 + flips)
    )
    return (many.perturbation.attack.seconds - one.perturbation.attack.seconds) / flips


def in_the_release(dataset: str, flips: int) -> float:
    code = f"from benchmarks.metattack_scale import *; print(exact_flip({dataset!r}, {flips}))"
    options = {"cwd": released_code(), "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    return float(subprocess.check_output([sys.executable, "-c", code], **options))


def flip() -> None:
    """Medians of three rounds, since a shared machine's speed drifts."""
    runs = [
        (exact_flip, "cora", 300),
        (exact_flip, "pubmed", 100),
        (in_the_release, "cora", 300),
    ]
    rounds = [[timed(*arguments) for timed, *arguments in runs] for _ in range(3)]
    cora, pubmed, released = map(statistics.median, zip(*rounds, strict=True))
    print_ratio("An exact flip on Cora", cora, released, "Release 0.3")
    print_ratio("The same", cora, pubmed, "One on PubMed")


def whole() -> None:
    one, graph = in_the_release("pubmed", 60), graphrobust.generate("pubmed")
    info = graphrobust.attack(graph, "metattack", ratio=0.2, params=SEVERAL).perturbation.attack
    work = f"PubMed at 0.2 with several flips a step, in {peak_gb():.1f} GB"
    peer = f"Release 0.3's {info.budget:,} flips, at {duration(one)} each"
    print_ratio(work, info.seconds, info.budget * one, peer)


def strength() -> None:
    for dataset in ("cora", "citeseer"):
        left: list[list[float]] = [[], []]
        for seed in SPLITS:
            graph = graphrobust.generate(dataset, seed=seed)
            for scores, params in zip(left, ({}, SEVERAL), strict=True):
                attacked = graphrobust.attack(graph, "metattack", ratio=0.2, params=params)
                scores.append(100 * accuracy(attacked))
        cells = (f"{statistics.fmean(each):.1f} ± {statistics.stdev(each):.1f}" for each in left)
        lost = [several - exact for exact, several in zip(*left, strict=True)]
        error = statistics.stdev(lost) / len(lost) ** 0.5
        print_row(dataset.title(), *cells, f"{statistics.fmean(lost):.1f} ± {error:.1f}")


def main() -> None:
    for part in sys.argv[1:] or ["flip", "whole", "strength"]:
        {"flip": flip, "whole": whole, "strength": strength}[part]()


if __name__ == "__main__":
    main()
