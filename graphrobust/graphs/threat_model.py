"""What an attacker wants and may do, as one value. Flags, specs, Python and files use its words."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

TARGET_ACCURACY = "target_accuracy"
BEYOND_THE_DEGREE = 2  # Nettack's authors give a target its degree and this many flips
CLASS = "class:"  # in front of a class's name, where that stands for its nodes
LISTED = "listed"  # for nodes that were given one by one

# What an attack can honour. The other words only qualify one of these.
GOAL = ("target_nodes",)
EDGE_RULES = ("controlled", "controlled_budget", "local_budget", "flips", "min_degree")
FEATURES = ("feature_budget",)
EVERYTHING = (*GOAL, *EDGE_RULES, *FEATURES)


@dataclass(frozen=True)
class ThreatModel:
    """The default may flip any pair, and wants all test nodes wrong.

    Attributes:
        target_nodes: The user's word for the goal: a file's name, a class, a recipe or "listed".
        flips_per_target: A count, or "degree" for the target's degree plus 2.
        joint: All targets' edits are on one graph, and not each target's on its own copy.
        controlled: The user's word for the nodes of which every flip must touch one.
        controlled_budget: The most flips at each controlled node.
        local_budget: The most flips at any node: a count, or as a float a share of its degree.
        flips: "add", "remove" or "both".
        min_degree: No removal may leave a node with fewer neighbours.
        feature_budget: The most columns that may change at each controlled node.
        feature_change: How far a real column may move, as a share of its range in the data.
        fixed_columns: The columns that never change.
        targets: The node numbers that `target_nodes` stands for.
        controlled_nodes: Those that `controlled` stands for.
    """

    target_nodes: str | None = None
    flips_per_target: int | Literal["degree"] | None = None
    joint: bool = False
    controlled: str | None = None
    controlled_budget: int | None = None
    local_budget: int | float | None = None
    flips: Literal["both", "add", "remove"] = "both"
    min_degree: int = 0
    feature_budget: int = 0
    feature_change: float = 1.0
    fixed_columns: tuple[str, ...] = ()
    targets: tuple[int, ...] = field(default=(), repr=False)
    controlled_nodes: tuple[int, ...] = field(default=(), repr=False)

    @property
    def words(self) -> dict[str, Any]:
        """The settings that are not at their default, as plain values."""
        own = [each for each in fields(self) if each.repr]
        changed = {f.name: getattr(self, f.name) for f in own if getattr(self, f.name) != f.default}
        return {key: list(v) if isinstance(v, tuple) else v for key, v in changed.items()}

    @property
    def separate(self) -> bool:
        """Whether each target has its own copy of the graph."""
        return bool(self.targets) and not self.joint

    def flips_for(self, degree: int) -> int:
        """The budget of a target with this degree."""
        assert self.flips_per_target is not None
        by_degree = self.flips_per_target == "degree"
        return degree + BEYOND_THE_DEGREE if by_degree else int(self.flips_per_target)

    @property
    def limits(self) -> list[str]:
        """Those of its `words` that constrain the flips."""
        return [word for word in EDGE_RULES if word in self.words]

    @property
    def bounds_each_node(self) -> bool:
        """Whether the nodes' own budgets limit the flips, so that no ratio is needed."""
        return self.local_budget is not None or self.controlled_budget is not None


WORDS = tuple(each.name for each in fields(ThreatModel) if each.repr)


def caption(words: Mapping[str, Any] | None) -> str:
    """A record's `threat_model` in one line, as in 'controlled class:fraud, flips add'."""

    def phrase(word: str, value: Any) -> str:
        name = word.replace("_", " ")
        if word == "local_budget" and isinstance(value, float):
            return f"{name} {value:g} of the degree"
        if isinstance(value, list | tuple):
            return f"{name} {' and '.join(map(str, value))}"
        return name if value is True else f"{name} {value}"

    given = words or {}
    return ", ".join(phrase(word, given[word]) for word in WORDS if word in given)


def budget_label(ratio: float | None, flips_per_target: int | str | None) -> str:
    """What set an attack's budget: '0.1', '3 per target', or 'by node'."""
    if flips_per_target is not None:
        return f"{flips_per_target} per target"
    return "by node" if ratio is None else f"{ratio:g}"


def flag(word: str) -> str:
    return "--" + word.replace("_", "-")
