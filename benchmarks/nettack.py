"""Nettack's time for a target: on Cora beside DeepRobust, and on 100,000 nodes.

Both attack the same surrogate. Its training is left out, and so is compilation, which a first
target pays for. The times are CPU seconds on one thread.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import graphrobust
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.threat_model import ThreatModel

Attack = Callable[[AttackTask], np.ndarray]


def attack_of(method: str, backend: str = "native", **given: object) -> Attack:
    entry = ATTACKS[method].on(backend)
    params = entry.resolve(given)
    return lambda task: entry.propose(task, params).flips


def tasks_on(graph: graphrobust.Graph, count: int, flips: int) -> list[AttackTask]:
    """For random test nodes. They share one surrogate."""
    nodes = np.arange(graph.num_nodes)
    whole = AttackTask(graph, flips, "evasion", nodes, 15, "cpu", 1)
    targets = np.random.default_rng(0).choice(graph.split.test, count, replace=False)
    return [replace(whole, goal=np.array([target])) for target in targets]


def timed(attack: Attack, tasks: list[AttackTask]) -> tuple[float, list[set[frozenset[int]]]]:
    """The mean seconds and the flips of each task but the first."""
    attack(tasks[0])
    seconds, flips = [], []
    for task in tasks[1:]:
        started = time.process_time()
        pairs = attack(task)
        seconds.append(time.process_time() - started)
        flips.append(set(map(frozenset, pairs.tolist())))
    return statistics.fmean(seconds), flips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, default=5)
    parser.add_argument("--flips", type=int, default=5)
    parser.add_argument("--nodes", type=int, default=100_000)
    options = parser.parse_args()
    sizes = (options.targets + 1, options.flips)

    tasks = tasks_on(graphrobust.generate("cora"), *sizes)
    ours, our_flips = timed(attack_of("nettack"), tasks)
    theirs, their_flips = timed(attack_of("nettack", "deeprobust"), tasks)
    same = sum(a == b for a, b in zip(our_flips, their_flips, strict=True))
    print(
        f"Cora: {ours * 1e3:.1f} ms a target; DeepRobust {theirs:.2f} s: "
        f"{theirs / ours:.0f}× faster. The same flips for {same} of {options.targets} targets"
    )

    large = graphrobust.generate(nodes=options.nodes, features=64, degree=10, phi=0.6)
    tasks = tasks_on(large, *sizes)
    started = time.process_time()
    attack_of("nettack")(tasks[0])
    first = time.process_time() - started
    print(f"{options.nodes:,} nodes, the first target with the surrogate's training: {first:.1f} s")
    with_edits = [replace(task, threat_model=ThreatModel(feature_budget=5)) for task in tasks]
    for name, attack, own in (
        ("nettack", attack_of("nettack"), tasks),
        ("nettack through 5 influencers", attack_of("nettack", influencers=5), tasks),
        ("nettack with 5 edits", attack_of("nettack"), with_edits),
        ("fga", attack_of("fga"), tasks),
        ("sga", attack_of("sga"), tasks),
    ):
        print(f"{options.nodes:,} nodes, {name}: {timed(attack, own)[0] * 1e3:.0f} ms a target")


if __name__ == "__main__":
    main()
