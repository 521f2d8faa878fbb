"""The gate on the fewest flips that an audit found to turn each target."""

from collections.abc import Sequence

from graphrobust.experiments.records import Row

_MOST_NAMED = 5


def needs_flips(targets: Sequence[Row], least: int) -> tuple[bool, str]:
    """Whether each target that was right held against fewer than `least` flips, and the facts."""
    right = [target for target in targets if target["right"]]
    if not right:
        return False, "every target is wrong without an attack"
    of_all = f"of the {len(right):,} targets that were right"
    turned = [target for target in right if target["flips"] is not None]
    if cheap := sorted((t for t in turned if t["flips"] < least), key=lambda t: t["flips"]):
        named = [f"{target['id']} with {target['flips']}" for target in cheap[:_MOST_NAMED]]
        some = ", ".join(named) + ", …" * (len(cheap) > _MOST_NAMED)
        return False, f"{len(cheap):,} {of_all} turn with fewer than {least} flips ({some})"
    if untried := [t for t in right if t["flips"] is None and t["budget"] < least - 1]:
        remedy = "Raise the flips per target"
        return False, f"{len(untried):,} {of_all} were not tried with {least - 1} flips. {remedy}"
    return True, f"none {of_all} turned with fewer than {least} flips"
