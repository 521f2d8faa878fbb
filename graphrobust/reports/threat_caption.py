"""A threat model in one line, for the reports and for the table of each stage.

It stands apart from `captions`, which imports the spec runner and so would slow every stage.
"""

from collections.abc import Sequence

from graphrobust.graphs.threat_model import LISTED_BUDGETS, caption
from graphrobust.reports.rich_text import extent
from graphrobust.verdicts.records import Record, without


def threat_caption(records: Sequence[Record]) -> str:
    """Their threat model in one line, without the words that are a budget.

    With types it has the relations that could be changed: 'relations pays (3 to 12 flips) and …'.
    """
    counts: dict[str, list[int]] = {}
    for record in records:
        for name, flips in (record.flips_by_relation or {}).items():
            counts.setdefault(name, []).append(flips["added"] + flips["removed"])
    phrases = [
        f"{name} ({extent(each)} flip{'s' * ({*each} != {1})})" for name, each in counts.items()
    ]
    words = without(records[0].threat_model, LISTED_BUDGETS)
    return caption(words | {"relations": phrases} if phrases else words)
