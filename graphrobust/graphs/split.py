"""The training, validation and test nodes, and under a shift the unshifted test nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from graphrobust.support.errors import InputError

Phase = Literal["train", "val", "test"]
PHASES: tuple[Phase, ...] = ("train", "val", "test")
UNSHIFTED = "unshifted"
UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Split:
    """Numbers of nodes, or of other items. An inductive split hides the later phases' ones.

    Where `test` is shifted, `unshifted` is a second test set, of nodes like those of `train`.
    """

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    inductive: bool = False
    unshifted: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def __getitem__(self, phase: Phase) -> np.ndarray:
        """The phase's nodes in ascending order, so that no result depends on their listing."""
        return np.sort(getattr(self, phase))

    @property
    def sets(self) -> dict[str, np.ndarray]:
        """The ascending nodes of each phase, and the unshifted ones if there are any."""
        further = {UNSHIFTED: np.sort(self.unshifted)} if len(self.unshifted) else {}
        return {**{phase: self[phase] for phase in PHASES}, **further}

    def used_in(self, phase: Phase) -> np.ndarray:
        """The phase's nodes, which for testing include the unshifted ones."""
        is_both = phase == "test" and len(self.unshifted)
        return np.union1d(self.test, self.unshifted) if is_both else self[phase]

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Split":
        """With each set's nodes as `change` gives them."""
        train, val, test, unshifted = map(change, (self.train, self.val, self.test, self.unshifted))
        return Split(train, val, test, self.inductive, unshifted)

    def require_no_shift(self, source: str) -> None:
        if len(self.unshifted):
            raise InputError(
                f"{source} has an {UNSHIFTED} set, which is only for node classification."
            )

    def check(
        self, y: np.ndarray, source: str, ids: Sequence[str] | None = None, noun: str = "node"
    ) -> None:
        """Only the validation set may be empty: a model that is already trained needs none."""

        def first(nodes: np.ndarray) -> str:
            return f"'{ids[nodes[0]]}'" if ids else str(nodes[0])

        owner = np.full(len(y), -1)
        for number, (phase, nodes) in enumerate(self.sets.items()):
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
