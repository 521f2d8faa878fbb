"""What the measures in every record add to whole commands, in CPU time, and what `inspect` takes.

Those are the noticeability and the accuracy by a node's own homophily. Each command runs in a
process of its own, which times their calls.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measure import duration, print_row

SPENT = "spent.txt"
LARGE = "generate --degree 10 --features 32 --split shift:degree --nodes"
SPEC = "{datasets: cora, attacks: {method: dice, ratio: %s}, models: %s, seeds: [1, 2, 3]}"
# Each with its label, or with None if it only prepares the next.
COMMANDS = [
    ("DICE on the built-in graph", "attack --method dice --ratio 0.8"),
    (None, "generate cora --out cora.npz"),
    ("DICE on Cora", "attack cora.npz --method dice --ratio 0.8 --out dice.npz"),
    (None, "train cora.npz --model gcn --out gcn.safetensors"),
    ("`evaluate` on Cora", "evaluate gcn.safetensors --graph dice.npz"),
    ("`inspect` on Cora", "inspect dice.npz"),
    ("A spec on Cora: one model, 20 budgets", "run budgets.yaml"),
    ("A spec on Cora: four models, four budgets", "run models.yaml"),
    (None, f"{LARGE} 100000 --out large.npz"),
    ("DICE on 100,000 nodes", "attack large.npz --method dice --ratio 0.8 --out dice.npz"),
    ("`inspect` on 100,000 nodes", "inspect dice.npz"),
    (None, f"{LARGE} 1000000 --out large.npz"),
    ("DICE on a million nodes", "attack large.npz --method dice --ratio 0.8 --out dice.npz"),
    (None, "train large.npz --model gcn --set epochs=1 --out gcn.safetensors"),
    ("`evaluate` on a million nodes", "evaluate gcn.safetensors --graph dice.npz"),
]


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        started = time.process_time()
        result = function(*arguments, **options)
        with Path(SPENT).open("a") as file:
            print(time.process_time() - started, file=file)
        return result

    return call


def run_timed() -> None:
    from graphrobust.__main__ import main
    from graphrobust.analysis import homophily, noticeability

    homophily.accuracy_by_homophily = timed(homophily.accuracy_by_homophily)
    noticeability.noticeability = timed(noticeability.noticeability)
    main()


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    root = str(Path(__file__).parent.parent)
    program = f"import sys; sys.path.insert(0, {root!r}); import benchmarks.noticeability as b"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "budgets.yaml").write_text(SPEC % ([k / 20 for k in range(1, 21)], "gcn"))
        models = "[mlp, gcn, gprgnn, evennet]"
        (folder / "models.yaml").write_text(SPEC % ([0.4, 0.8, 1.2, 1.6], models))
        for label, arguments in COMMANDS:
            (folder / SPENT).write_text("")
            started = children_seconds()
            command = [sys.executable, "-c", f"{program}; b.run_timed()", *arguments.split()]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            whole = children_seconds() - started
            spent = sum(map(float, (folder / SPENT).read_text().split()))
            if label:
                print_row(label, duration(whole), duration(spent), f"{spent / (whole - spent):.1%}")


if __name__ == "__main__":
    main()
