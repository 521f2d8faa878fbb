"""The default backdoor in 10 nodes of Cora, on ten inductive splits that no spec uses.

A row has the worst of them in each column. The time is that of the attack, of training the model
and its clean twin, and of measuring both, in CPU seconds on one thread.
"""

import time

import graphrobust
from benchmarks.measure import print_row

SEEDS = range(100, 110)


def main() -> None:
    for model in ("gcn", "gcn-jaccard"):
        results, times = [], []
        for seed in SEEDS:
            graph = graphrobust.generate("cora", inductive=True, seed=seed)
            started = time.process_time()
            attacked = graphrobust.attack(graph, "backdoor", label_budget=10, threads=1)
            trained = graphrobust.train(attacked, model, threads=1)
            results.append(graphrobust.evaluate(trained, attacked, threads=1))
            times.append(time.process_time() - started)
        print_row(
            model,
            f"{100 * min(each.attack_success_rate or 0 for each in results):.1f}",
            f"{100 * max(each.clean_attack_success_rate or 0 for each in results):.1f}",
            f"{100 * max(each.accuracy_drop or 0 for each in results):.1f}",
            f"{max(times):.1f} s",
        )


if __name__ == "__main__":
    main()
