"""The training, validation and test nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphrobust.support.errors import InputError

Phase = Literal["train", "val", "test"]
PHASES: tuple[Phase, ...] = ("train", "val", "test")
UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Split:
    """Numbers of nodes, or of other items. An inductive split hides the later phases' ones."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    inductive: bool = False

    def __getitem__(self, phase: Phase) -> np.ndarray:
        """The phase's nodes in ascending order, so that no result depends on their listing."""
        return np.sort(getattr(self, phase))

    def check(
        self, y: np.ndarray, source: str, ids: Sequence[str] | None = None, noun: str = "node"
    ) -> None:
        """Only the validation set may be empty: a model that is already trained needs none."""

        def first(nodes: np.ndarray) -> str:
            return f"'{ids[nodes[0]]}'" if ids else str(nodes[0])

        owner = np.full(len(y), -1)
        for number, phase in enumerate(PHASES):
            nodes = self[phase]
            if not len(nodes) and phase != "val":
                raise InputError(f"{source}: the {phase} set is empty. Give it one {noun} or more.")
            if ((nodes < 0) | (nodes >= len(y))).any():
                raise InputError(
                    f"{source}: the {phase} set has a {noun} outside 0 to {len(y) - 1}."
                )
            if len(twice := nodes[1:][nodes[1:] == nodes[:-1]]):
                raise InputError(
                    f"{source}: the {phase} set lists {noun} {first(twice)} twice. Remove one."
                )
            if len(shared := nodes[owner[nodes] >= 0]):
                earlier = PHASES[owner[shared[0]]]
                raise InputError(
                    f"{source}: {noun} {first(shared)} is in both the {earlier} and the {phase} "
                    f"set. Put each {noun} in one set at most."
                )
            if len(blank := nodes[y[nodes] == UNLABELLED]):
                raise InputError(
                    f"{source}: {noun} {first(blank)} is in the {phase} set but has no label. "
                    "Label it, or take it out of the split."
                )
            owner[nodes] = number
