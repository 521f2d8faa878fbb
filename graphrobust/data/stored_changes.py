"""The arrays in which a graph file and a PyG `Data` keep an attack's edits and their targets."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphrobust.data.raw import as_indices
from graphrobust.graphs.edits import NO_EDITS, Edits
from graphrobust.graphs.perturbation import Perturbation
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError

EDITS = ("edit_nodes", "edit_features", "edit_values")
KEYS = (*EDITS, "edit_old_values", "edit_owners", "flip_owners")


def change_arrays(done: Perturbation) -> dict[str, np.ndarray]:
    edits = done.edits if done.edits.count else (None,) * len(EDITS)
    parts = (*edits, done.old_values, done.edit_owners, done.owners)
    return {key: part for key, part in zip(KEYS, parts, strict=True) if part is not None}


def changes_digest(done: Perturbation) -> str:
    """The clean graph's digest cannot vouch for these: separate copies leave it as it is."""
    threat_model = done.attack.threat_model
    nodes = (threat_model.targets, threat_model.controlled_nodes)
    return digest(done.flips, *change_arrays(done).values(), threat_model.words, *nodes)


def with_changes(
    source: str, done: Perturbation, arrays: Any, expected: str, shape: tuple[int, int]
) -> Perturbation:
    """The reverse of `change_arrays`. `arrays.get` gives an array or None. `shape` is x's."""
    *parts, old_values, edit_owners, owners = map(arrays.get, KEYS)
    edits = NO_EDITS if any(part is None for part in parts) else Edits(*parts)
    done = replace(done, edits=edits, old_values=old_values, owners=owners, edit_owners=edit_owners)
    if changes_digest(done) != expected:
        raise InputError(
            f"{source} was changed after graphrobust made it: its flips, edits or targets no "
            "longer match their digest. Run the attack again."
        )
    as_indices(source, "the edited nodes", edits.nodes, shape[0])
    as_indices(source, "the targets", done.attack.threat_model.targets, shape[0])
    return done
