"""Whether a graph is the one that a model was trained on, and if not, what differs."""

from graphrobust.data.kept import kept_by
from graphrobust.data.stored_changes import changes_digest
from graphrobust.graphs.graph import PHASES, Graph
from graphrobust.graphs.views import training_digest, view
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.training.info import TrainingInfo

_DIGITS = 12


def graph_parts(graph: Graph) -> dict[str, str]:
    """A short digest of each part. As in `training_digest`, the test labels are left out."""
    whole = {
        "edges": [graph.adjacency],
        "features": [graph.inputs],
        "split": [*(graph.split[phase] for phase in PHASES), graph.split.inductive],
        "labels": [view(graph, "train").labels, graph.y[graph.split["val"]], graph.num_classes],
    }
    if graph.arcs:
        whole["edges"] += graph.arcs.content
    return {part: digest(*content)[:_DIGITS] for part, content in whole.items()}


def meanings(graph: Graph) -> dict[str, str]:
    """Digests of what the features stand for, as far as the graph says."""
    known = {"encoding": graph.encoding, "names": graph.names.features}
    return {name: digest(value)[:_DIGITS] for name, value in known.items() if value}


def require_same_inputs(info: TrainingInfo, graph: Graph) -> None:
    """Refuse another graph whose numbers do not mean what the model's did."""
    width = graph.inputs.shape[1]
    found = meanings(graph)
    remedy = "To encode a table as the first one was, generate it with --like FIRST_GRAPH."
    if width != info.in_channels:
        raise InputError(
            f"The model takes {info.in_channels:,} features, and this graph gives {width:,}. "
            f"{remedy}"
        )
    if any(found.get(name, known) != known for name, known in info.feature_meanings.items()):
        raise InputError(
            f"This graph's features have other names, order or scales than the model's. {remedy}"
        )
    kept = list(kept_by(graph.arcs))
    if info.kept_used and kept != info.kept:
        raise InputError(
            f"The model was trained on a graph that keeps {_listed(info.kept)}, and this one keeps "
            f"{_listed(kept)}. Generate it with --keep {','.join(info.kept)}."
        )


def copies_digest(graph: Graph) -> str:
    assert graph.perturbation
    return changes_digest(graph.perturbation)


def require_trained_on(info: TrainingInfo, graph: Graph) -> None:
    needs_copies = graph.separate and graph.threat == "poisoning"
    has_all_fits = not needs_copies or info.copies_digest == copies_digest(graph)
    if has_all_fits and info.graph_digest == training_digest(graph.for_training):
        return
    if info.clean_digest != training_digest(graph.clean):
        raise InputError(
            f"The model was trained on another graph or split: {_difference(info, graph.clean)}. "
            "Train it on this graph."
        )
    if graph.threat == "poisoning":
        raise InputError(
            "This graph is poisoned, and the model was not trained on it. Train after the attack, "
            "or attack with --threat evasion."
        )
    raise InputError(
        "The model was trained on a poisoned version of this graph. Evaluate it on that version."
    )


def _difference(info: TrainingInfo, graph: Graph) -> str:
    then_and_now = {
        "the dataset {}": (info.dataset, graph.origin.dataset),
        "{:,} nodes": (info.num_nodes or graph.num_nodes, graph.num_nodes),
        "{:,} features": (info.in_channels, graph.inputs.shape[1]),
        "{:,} classes": (info.out_channels, graph.num_classes),
        "{} kept": (_listed(info.kept), _listed(list(kept_by(graph.arcs)))),
        "seed {}": (info.split_seed, graph.origin.seed),
    }
    changed = {text: pair for text, pair in then_and_now.items() if pair[0] != pair[1]}
    facts = []
    if changed:
        then, now = (
            _listed([text.format(pair[side]) for text, pair in changed.items()]) for side in (0, 1)
        )
        facts.append(f"its graph had {then}, and this one has {now}")
    found = graph_parts(graph)
    parts = [part for part in found if info.graph_parts.get(part, found[part]) != found[part]]
    if "split" in parts and "labels" in parts:  # other nodes bring other labels with them
        parts.remove("labels")
    if parts:
        facts.append(f"the two differ in their {_listed(parts)}")
    return "; ".join(facts) or "the two differ in their edges, features, labels or split"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]])) or "nothing"
