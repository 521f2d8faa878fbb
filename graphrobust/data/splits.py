"""Random splits. The two that the literature uses match it node for node, for a seed."""

import re

import numpy as np

from graphrobust.errors import InputError
from graphrobust.graph import UNLABELLED, Split

_PERCENTAGES = re.compile(r"\s*/\s*".join([r"(\d+(?:\.\d+)?)%?"] * 3))


def random_split(recipe: str, y: np.ndarray, seed: int) -> Split:
    """Split the labelled nodes by 'train/validation/test' percentages."""
    match = _PERCENTAGES.fullmatch(recipe.strip())
    percentages = [float(part) for part in match.groups()] if match else []
    if not percentages or min(percentages) == 0 or abs(sum(percentages) - 100) > 1e-6:
        raise InputError(f"Cannot use split '{recipe}'. Give three percentages that sum to 100, as in 10/10/80.")
    labelled = np.flatnonzero(y != UNLABELLED)
    rng = np.random.RandomState(seed)
    parts = _stratified(y[labelled], percentages[1] / 100, percentages[2] / 100, rng)
    return Split(*(labelled[part] for part in parts))


def _stratified(y: np.ndarray, val: float, test: float, rng: np.random.RandomState) -> list[np.ndarray]:
    """DeepRobust's recipe. Its floating-point rounding decides the sizes, so the arithmetic must stay."""
    from sklearn.model_selection import train_test_split

    train = 1 - val - test
    known = train + val
    try:
        seen, tested = train_test_split(
            np.arange(len(y)), train_size=known, test_size=test, stratify=y, random_state=rng
        )
        trained, validated = train_test_split(
            seen, train_size=train / known, test_size=val / known, stratify=y[seen], random_state=rng
        )
    except ValueError as error:
        classes, sizes = np.unique(y, return_counts=True)
        raise InputError(
            f"Class {classes[sizes.argmin()]} has {sizes.min()} nodes, too few to stratify this split. "
            "Use more nodes or larger training and validation shares."
        ) from error
    return [trained, validated, tested]
