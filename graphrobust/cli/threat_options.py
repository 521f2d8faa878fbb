"""The options that state a threat model. A command names its arguments as `WORDS` does."""

from collections.abc import Mapping
from typing import Annotated, Any

from graphrobust.cli.options import option


def _option(flag: str, metavar: str | None, help: str) -> Any:
    return option(flag, metavar, help, rich_help_panel="Threat model")


TargetNodes = Annotated[
    str | None,
    _option(
        "--target-nodes",
        "NODES",
        "Whom to misread: a file of ids, a class, nettack, pro-gnn or gab.",
    ),
]
FlipsPerTarget = Annotated[
    list[str] | None,
    _option("--flips-per-target", "N,...", "Each target's flips, or degree for its degree plus 2."),
]
Joint = Annotated[
    bool, _option("--joint", None, "Put all targets' flips on one graph, not on a copy for each.")
]
Controlled = Annotated[
    str | None,
    _option("--controlled", "NODES", "Every flip touches one of these: a file of ids, or a class."),
]
ControlledBudget = Annotated[
    str | None, _option("--controlled-budget", "N", "The most flips at each controlled node.")
]
LocalBudget = Annotated[
    str | None,
    _option("--local-budget", "N|SHARE", "The most flips at any node: 2, or 0.5 of its degree."),
]
Flips = Annotated[str | None, _option("--flips", "add|remove", "Only add edges, or only remove.")]
MinDegree = Annotated[
    str | None, _option("--min-degree", "N", "No removal leaves a node with fewer neighbours.")
]
FeatureBudget = Annotated[
    str | None,
    _option("--feature-budget", "N", "The most columns to edit at each controlled node."),
]
FeatureChange = Annotated[
    str | None,
    _option("--feature-change", "SHARE", "How far a number may move, as a share of its range."),
]
FixedColumns = Annotated[
    list[str] | None, _option("--fixed-columns", "NAME,...", "Columns that cannot be edited.")
]


def threat_words(arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
    """From a command's `locals()`: the checked words, once for each --flips-per-target."""
    from graphrobust.cli.parsing import comma_list
    from graphrobust.graphs.threat_model import WORDS, checked_words

    given = {word: arguments.get(word) for word in WORDS}
    given["fixed_columns"] = comma_list("--fixed-columns", given["fixed_columns"])
    counts = comma_list("--flips-per-target", given["flips_per_target"]) or [None]
    return [checked_words({**given, "flips_per_target": count}) for count in counts]
