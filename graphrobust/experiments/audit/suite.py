"""The audit's attacks. A change to anything here is a new suite, with a new `VERSION`."""

from typing import Any, Literal, NamedTuple

VERSION = 1
RATIOS = (0.02, 0.05, 0.1, 0.15)
MOST_NODES_FOR_ALL_PAIRS = 10_000


class SuiteAttack(NamedTuple):
    method: str
    aim: Literal["blind", "transfer", "adaptive"]
    params: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.method} ({self.aim}, {self.params['loss']})" if self.params else self.method


def suite(nodes: int, *, all_pairs: bool, adaptive: bool, true_labels: bool) -> list[SuiteAttack]:
    """`all_pairs` says whether the model's gradient can be had for every pair, and `adaptive` whether it has one."""
    attacks = [SuiteAttack("random", "blind", {}), SuiteAttack("dice", "blind", {})]
    aims: list[Any] = ["transfer", "adaptive"] if adaptive else ["transfer"]
    for aim in aims:
        dense = nodes <= MOST_NODES_FOR_ALL_PAIRS and (all_pairs or aim == "transfer")
        for method, loss in (
            ("prbcd", "probability-margin"),
            ("pgd" if dense else "prbcd", "tanh-margin"),
            ("grbcd", "masked-cross-entropy"),
        ):
            attacks.append(
                SuiteAttack(method, aim, {"loss": loss, "steps": 100, "true_labels": true_labels})
            )
    return attacks
