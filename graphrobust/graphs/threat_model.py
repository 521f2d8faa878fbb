"""What an attacker wants and may do, as one value. Flags, specs, Python and files use its words."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

TARGET_ACCURACY = "target_accuracy"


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


WORDS = tuple(each.name for each in fields(ThreatModel) if each.repr)
