"""What an audit tells its user, and what to do next."""

from collections.abc import Iterator, Sequence

from graphrobust.experiments.records import Row
from graphrobust.metrics.metric import mlp_in

UPPER_BOUND = "These scores are upper bounds: a stronger attack may exist."
_MOST = 0.8  # of the flips, for a trait to be worth filtering on


def budget_of(case: Row) -> str:
    """What follows 'at' in a sentence."""
    if case["ratio"] is not None:
        return f"ratio {case['ratio']:g}"
    count = case.get("flips_per_target")
    if count is None:
        return "the nodes' own budgets"
    return f"{'degree + 2' if count == 'degree' else count} flip{'s' * (count != 1)} per target"


def advice(worst_cases: Sequence[Row]) -> list[str]:
    """Sentences on one audit. They describe the smallest budget that did any damage."""
    hurt = [case for case in worst_cases if (case.get("damage") or {}).get("fell")]
    sentences = [*_on_targets(worst_cases[0])]
    if hurt and not sentences:
        sentences += _on_nodes(hurt[0])
    if hurt and hurt[0]["damage"]["flips"]:
        sentences += _on_flips(hurt[0])
    if "feature_budget" not in worst_cases[0].get("threat_model", {}):  # edits move a floor too
        sentences += _on_floors(worst_cases)
    sentences += _on_the_certificate(worst_cases[-1])
    if unfinished := [budget_of(c) for c in worst_cases if c["levelled_off"] is False]:
        more = "" if worst_cases[0]["effort"] == "thorough" else " Raise --effort to see how much."
        sentences.append(f"The search was still gaining at {', '.join(unfinished)}.{more}")
    return sentences


def _on_floors(worst_cases: Sequence[Row]) -> Iterator[str]:
    metric = worst_cases[0]["metric"]
    for key, floor in (
        ("edgeless_score", "the same model given no edges"),
        ("mlp_score", mlp_in(metric)),
    ):
        if below := [case for case in worst_cases if case[metric] < (case[key] or 0)]:
            yield (
                f"From {budget_of(below[0])} on, {floor} does better ({below[0][key]:.1%}), "
                "and no flip can lower that."
            )


def _on_the_certificate(case: Row) -> Iterator[str]:
    if not (certificate := case.get("certificate")):
        return
    shares = {each["radius"]: each["score"] for each in certificate["certified"][1:]}
    listed = [f"{share:.1%} against {count}" for count, share in shares.items() if share]
    yield f"Of the targets, certified to stay right: {', '.join(listed[:10]) or 'none'}."
    floor = max(case["edgeless_score"] or 0, case["mlp_score"] or 0)
    if below := [count for count, share in shares.items() if share <= floor]:
        yield f"From radius {below[0]} on, that is not above the floors ({floor:.1%})."
    turned = [each for each in case["fewest_flips"] if each["flips"] is not None]
    broken = sum(each["flips"] <= (each["certified"] or 0) > 0 for each in turned)
    if broken:
        yield (
            f"{broken:,} of them turned within their radius. The certificate is for the exact "
            "majority, so raise noise_samples, from which the model estimates that."
        )
    yield certificate["statement"]


def _on_targets(case: Row) -> Iterator[str]:
    if "fewest_flips" not in case:
        return
    targets = case["fewest_flips"]
    right = sum(target["right"] for target in targets)
    yield f"Of the {len(targets):,} targets, {right:,} are right without an attack."
    for band in case["flips_by_degree"]:
        found = f"Degree {band['degree']}: {band['turned']:,} of {band['targets']:,} turned"
        if band["turned"]:
            found += f". Flips needed: least {band['least']}"
        if band["median"] is not None:
            found += f", median {band['median']}"
        yield f"{found}."


def _on_nodes(case: Row) -> list[str]:
    damage = case["damage"]

    def shares(key: str) -> str:
        groups = damage[f"by_{key}"]
        if key == "class":
            groups = sorted(groups, key=lambda group: -group["fell"] / group["right"])[:8]
        return "; ".join(f"{group[key]}: {group['fell']} of {group['right']}" for group in groups)

    nodes = "targets" if case.get("targets") else "test nodes"
    return [
        f"At {budget_of(case)}, {damage['fell']:,} of the {damage['right']:,} {nodes} "
        "that were right fell.",
        f"By degree, {shares('degree')}.",
        f"By class, {shares('class')}.",
    ]


def _on_flips(case: Row) -> list[str]:
    flips = case["damage"]["flips"]
    sentences = [
        f"Of the flips, {flips['added']:.0%} add an edge, {flips['across_classes']:.0%} are "
        f"between nodes of different predicted classes, and {flips['at_a_fallen_node']:.0%} touch "
        f"a node that fell. Their ends have a median degree of {flips['median_degree']:g}, and the "
        f"graph's nodes of {case['damage']['median_degree']:g}."
    ]
    if flips["between_strangers"] >= _MOST:
        sentences.append(
            f"{flips['between_strangers']:.0%} link nodes without a common neighbour. Vet such "
            "new edges, or let the model rely more on a node's own features, and audit again."
        )
    return sentences
