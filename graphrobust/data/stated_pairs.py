"""The pairs that a source labels or puts into sets, before any is held out."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from graphrobust.graphs.split import PHASES, Split

NO_SET = -1


@dataclass(frozen=True, eq=False)
class StatedPairs:
    """k × 2 `ends`, with what the source says of each. None stands for what it does not say.

    `labels` are numbers of `classes`. For links, 1 is a link and 0 is none. `sets` are places in
    `PHASES`, or `NO_SET`. `rows` are the pairs' places among the listed edges, if they are those.
    `drawn_as` is the recipe of the sets, if graphrobust once drew them at random. `values` are
    the weights and features that they had in a graph of ours.
    """

    ends: np.ndarray
    labels: np.ndarray | None = None
    classes: list[str] | None = None
    sets: np.ndarray | None = None
    rows: np.ndarray | None = None
    ids: list[str] | None = None
    drawn_as: str | None = None
    values: np.ndarray | None = None

    @property
    def split(self) -> Split | None:
        if self.sets is None:
            return None
        train, val, test = (np.flatnonzero(self.sets == number) for number in range(len(PHASES)))
        return Split(train, val, test)

    def with_split(self, split: Split) -> "StatedPairs":
        sets = np.full(len(self.ends), NO_SET)
        for number, phase in enumerate(PHASES):
            sets[split[phase]] = number
        return replace(self, sets=sets)

    def where(self, chosen: np.ndarray) -> "StatedPairs":
        """Those of a mask."""
        arrays = {key: each for key, each in vars(self).items() if isinstance(each, np.ndarray)}
        parts: dict[str, Any] = {key: each[chosen] for key, each in arrays.items()}
        return replace(self, **parts, ids=self.ids and list(compress(self.ids, chosen)))


def labelled_pairs_of(data: Any) -> tuple[np.ndarray, np.ndarray | None] | None:
    """The k × 2 pairs that a PyG `Data` has for supervision, and their labels if it has any."""

    def array(key: str) -> Any:
        value: Any = getattr(data, key, None)
        return np.array(value.detach().cpu().numpy()) if hasattr(value, "detach") else value

    if (index := array("edge_label_index")) is not None:
        return np.transpose(index), array("edge_label")
    if (links := array("pos_edge_label_index")) is None:
        return None
    others = array("neg_edge_label_index")
    others = links[:, :0] if others is None else others
    return np.hstack([links, others]).T, np.repeat([1, 0], [links.shape[1], others.shape[1]])
