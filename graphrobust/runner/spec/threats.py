"""The keys that state a threat model, for any part of a spec that has one."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import StrictFloat, StrictInt

from graphrobust.attacks.target_nodes import is_recipe
from graphrobust.graphs.threat_model import WORDS, checked_words
from graphrobust.runner.spec.parts import Name, Names, Part, number, one_or_more, word
from graphrobust.support.files import existing_file

_FILE_NAME = re.compile(r"(?i)\.(csv|tsv|txt|json|npy|npz|parquet|gz)$")

Count: Any = number(int)
Counts: Any = one_or_more(Count | word(Literal["degree"]))


class ThreatKeys(Part):
    target_nodes: Name | list[Name] | None = None
    """Whom to misread: a file of ids, a list of ids, a class, nettack, pro-gnn or gab."""
    flips_per_target: Counts | None = None
    """Each target's flips, or `degree` for its degree plus 2. A list is a sweep."""
    joint: bool = False
    """Put all targets' flips on one graph, not on a copy for each."""
    controlled: Name | list[Name] | None = None
    """Every flip touches one of these: a file of ids, a list of ids, or a class."""
    controlled_budget: Count | None = None
    """The most flips at each controlled node."""
    local_budget: StrictInt | StrictFloat | Name | None = None
    """The most flips at any node: a count, or a share of its degree such as 0.5."""
    flips: word(Literal["both", "add", "remove"]) = "both"  # type: ignore[valid-type]
    min_degree: Count = 0
    """No removal leaves a node with fewer neighbours."""
    feature_budget: Count = 0
    """The most columns to edit at each controlled node."""
    feature_change: StrictFloat | Name | None = None
    """How far a number may move, as a share of its column's range."""
    fixed_columns: Names | None = None
    """Columns that cannot be edited."""

    def threat_words(self, folder: Path) -> list[dict[str, Any]]:
        """The checked words, once for each `flips_per_target`. A file is a `Path` in `folder`."""
        given = {key: getattr(self, key) for key in WORDS}
        for key in ("target_nodes", "controlled"):
            name = given[key]
            if isinstance(name, str) and not is_recipe(name):
                path = folder / Path(name).expanduser()
                if path.is_file() or _FILE_NAME.search(name):
                    given[key] = existing_file(path).absolute()
        counts = dict.fromkeys(self.flips_per_target or [None])
        return [checked_words({**given, "flips_per_target": count}) for count in counts]
