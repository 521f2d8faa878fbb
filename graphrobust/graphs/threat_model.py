"""What an attacker wants and may do, as one value, and the words in which users state it.

Each word is declared once, as a field of `ThreatModel`. The flags of `attack`, `audit` and `train`,
a spec's keys, the checking of words, the graph file and the captions all follow from that field.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import product
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Literal

from graphrobust.support.errors import InputError, NotApplicableError, choose
from graphrobust.support.options import Flips
from graphrobust.support.params import Finite, Name, Param, Within, checked

TARGET_ACCURACY = "target_accuracy"
SUCCESS_RATE = "attack_success_rate"  # of a backdoor
RESISTANCE = "trigger_resistance"  # 1 less that rate, so that more is safer, as in every score
BEYOND_THE_DEGREE = 2  # Nettack's authors give a target its degree and this many flips
CLASS = "class:"  # in front of a class's name, where that stands for its nodes
TYPE = "type:"  # the same for a node type
LISTED = "listed"  # for nodes that were given one by one
ANY, TYPICAL = "any", "typical"  # what a new edge carries in the columns that are not fixed

Words = Mapping[str, Any]
Direction = Literal["out", "in", "both"]
BY_NODE = ("local_budget", "controlled_budget", "new_node_degree")  # each bounds the flips
LISTED_BUDGETS = ("flips_per_target", "label_budget")  # as a ratio does, each takes several values
_Count = Annotated[int, Within(ge=0, le=10**6)]
_Share = Annotated[float, Within(gt=0, le=1)]
_Nodes = Name | list[Name]


@dataclass(frozen=True, kw_only=True)
class ThreatWord(Param):
    """One word of a threat model.

    Attributes:
        governs: What an attack must be able to honour for it. None if it qualifies another word.
        needs: The word without which it has no use. Of several between '|', one will do.
        caption: Gives its phrase for a value. By default that is its name, and then the value.
    """

    governs: Literal["goal", "edges", "features", "nodes", "graphs", "labels"] | None = None
    needs: str | None = None
    caption: Callable[[Any], str] | None = None


def _word(default: Any, kind: Any, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help, **more})


def _nodes(_: str, value: Any) -> Any:
    """Only a graph can check these."""
    return value


def _share(flag: str, value: Any) -> float:
    if isinstance(value, str) and value.strip().endswith("%"):
        value = checked(flag, value.strip()[:-1], float) / 100
    return checked(flag, value, _Share)


def _count_or_share(flag: str, value: Any, of: str = "the degree") -> int | float:
    is_fraction = isinstance(value, Real) and not isinstance(value, Integral)
    if is_fraction or (isinstance(value, str) and ("." in value or "%" in value)):
        return _share(f"{flag} (with a decimal point, a share of {of})", value)
    return checked(flag, value, _Count)


def _label_budget(flag: str, value: Any) -> int | float:
    is_zero = str(value).strip() in ("0.0", "0%")
    return 0 if is_zero else _count_or_share(flag, value, "the training and validation nodes")


def _column_names(_: str, value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    names = names if isinstance(names, Iterable) else [names]
    return tuple(dict.fromkeys(filter(None, (str(each).strip() for each in names))))


def _range(flag: str, value: Any) -> tuple[float, float]:
    ends = value.strip(" []()").split(",") if isinstance(value, str) else value
    ends = list(ends) if isinstance(ends, Iterable) else [ends]
    if len(ends) != 2:
        raise InputError(f"Cannot use {flag} = {value}: give LOW,HIGH, as in -1,1.")
    low, high = (checked(flag, end, Finite) for end in ends)
    if low > high:
        raise InputError(f"Cannot use {flag} = {value}: the lower end comes first.")
    return low, high


def _relation_names(flag: str, value: Any) -> tuple[str, ...]:
    """Python may also list PyG's triples."""
    if isinstance(value, list | tuple):
        value = [":".join(map(str, each)) if isinstance(each, tuple) else each for each in value]
    return _column_names(flag, value)


def _edge_values(flag: str, value: Any) -> tuple[str, ...]:
    """Perhaps 'typical' and then each NAME=VALUE, or else only 'any'."""
    if isinstance(value, Mapping):
        value = [f"{name}={each}" for name, each in value.items()]
    listed = _column_names(flag, value)
    rest: set[str] = set()
    fixed: dict[str, str] = {}
    for item in (part for each in listed for part in _column_names(flag, each)):
        name, is_assignment, text = (part.strip() for part in item.partition("="))
        if not is_assignment and name.lower() in (ANY, TYPICAL):
            rest.add(name.lower())
        elif not (name and text):
            raise InputError(
                f"Cannot use {flag} '{item}'. Write any, typical, or NAME=VALUE for each column to "
                "fix, as in amount=100,day=latest."
            )
        elif fixed.setdefault(name, text) != text:
            raise InputError(f"{flag} has two values for '{name}'. Give one.")
    if len(rest) > 1:
        raise InputError(f"{flag} cannot be both any and typical. Give one.")
    return (*(rest - {ANY} if fixed else rest), *map("=".join, fixed.items()))


@dataclass(frozen=True)
class ThreatModel:
    """The default may flip any pair, and wants all test nodes wrong.

    `target_nodes` and `controlled` hold the user's word: a file's name, a class, a recipe or
    "listed". `targets` and `controlled_nodes` are the node numbers that those stand for.
    """

    target_nodes: str | None = _word(
        None,
        _Nodes,
        "The nodes to turn: ids, a file of ids, a class, or the recipe nettack, pro-gnn or gab. "
        "Python also takes node numbers or a mask. In a collection they are graphs.",
        unit="NODES",
        unset="all test nodes",
        read=_nodes,
        governs="goal",
    )
    flips_per_target: int | Literal["degree"] | None = _word(
        None,
        _Count | Literal["degree"],
        "Each target's flips: a count, or degree for its degree plus 2. In a collection, each "
        "test graph is a target.",
        unit="N",
        unset="degree without a ratio; in an audit one less than --min-flips, if that is given",
    )
    joint: bool = _word(
        False,
        bool,
        "Put all targets' flips on one graph, not on a copy for each.",
        needs="target_nodes",
    )
    controlled: str | None = _word(
        None,
        _Nodes,
        "Every flip touches one of these nodes: ids, a file of ids, a class or a node type.",
        unit="NODES",
        unset="all",
        read=_nodes,
        governs="edges",
    )
    controlled_budget: int | None = _word(
        None,
        _Count,
        "The most flips at each controlled node.",
        unit="N",
        governs="edges",
        needs="controlled",
    )
    controlled_direction: Direction = _word(
        "both",
        Direction,
        "On a directed graph, the arcs that may be flipped: those out of a controlled node, those "
        "into one, or both.",
        governs="edges",
        needs="controlled|new_nodes",
    )
    local_budget: int | float | None = _word(
        None,
        int | float | Name,
        "The most flips at any node: a count, or with a decimal point a share of its degree.",
        unit="N|SHARE",
        read=_count_or_share,
        governs="edges",
        caption=lambda most: (
            f"local budget {most:g} of the degree"
            if isinstance(most, float)
            else f"local budget {most}"
        ),
    )
    flips: Flips = _word("both", Flips, "Only add edges, or only remove them.", governs="edges")
    min_degree: int = _word(
        0, _Count, "No removal leaves a node with fewer neighbours.", unit="N", governs="edges"
    )
    relations: tuple[str, ...] = _word(
        (),
        Name,
        "On a graph with types, the relations whose edges can be flipped. Their reverses follow.",
        unit="NAME",
        unset="all",
        several=True,
        read=_relation_names,
        governs="edges",
    )
    edge_values: tuple[str, ...] = _word(
        (),
        Name,
        "The weight and features of a new edge: any within the data's range, or typical ones. "
        "NAME=VALUE fixes a column, as in amount=100,day=latest, and leaves the others free unless "
        "typical is given too.",
        unit="any|typical|NAME=VALUE",
        unset="any in an audit, and else typical",
        several=True,
        read=_edge_values,
    )
    feature_budget: int = _word(
        0, _Count, "The most columns to edit at each controlled node.", unit="N", governs="features"
    )
    feature_change: float = _word(
        1.0,
        float | Name | None,
        "How far a number may move, as a share of its column's range in the data.",
        unit="SHARE",
        read=_share,
        needs="feature_budget",
    )
    fixed_columns: tuple[str, ...] = _word(
        (),
        Name,
        "The columns that cannot be edited. A new node has a typical value in them.",
        unit="NAME",
        several=True,
        read=_column_names,
        needs="feature_budget|new_nodes",
    )
    new_nodes: int = _word(
        0,
        _Count,
        "Add this many nodes. The attacker controls them, and chooses their features.",
        unit="N",
        governs="nodes",
        caption=lambda count: f"{count} new node{'s' * (count != 1)}",
    )
    new_node_degree: int | None = _word(
        None,
        Annotated[int, Within(ge=1, le=10**6)],
        "The most edges of each new node.",
        unit="N",
        needs="new_nodes",
    )
    new_nodes_only: bool = _word(
        False,
        bool,
        "Every flip touches a new node. That is implied if their degree is the only budget.",
        needs="new_nodes",
        caption=lambda _: "no flips among the old nodes",
    )
    feature_range: tuple[float, float] | None = _word(
        None,
        Name | list[float],
        "The least and the greatest value of a new node's features.",
        unit="LOW,HIGH",
        unset="each column's range in the data",
        read=_range,
        needs="new_nodes",
        caption=lambda ends: f"features from {ends[0]:g} to {ends[1]:g}",
    )
    keep_connected: bool = _word(
        False, bool, "In a collection, no graph is cut apart.", governs="graphs"
    )
    keep_valence: bool = _word(
        False,
        bool,
        "In a collection, no node exceeds the highest degree that its kind has in training.",
        governs="graphs",
    )
    label_budget: int | float | None = _word(
        None,
        int | float | Name,
        "The most training and validation nodes whose label is changed: a count, or with a "
        "decimal point a share of them. It implies poisoning.",
        unit="N|SHARE",
        read=_label_budget,
        governs="labels",
    )
    targets: tuple[int, ...] = field(default=(), repr=False)
    controlled_nodes: tuple[int, ...] = field(default=(), repr=False)

    @property
    def words(self) -> dict[str, Any]:
        """The settings that are not at their default, as plain values."""
        values = {name: getattr(self, name) for name in WORDS}
        changed = {name: value for name, value in values.items() if value != WORDS[name].default}
        return {key: list(v) if isinstance(v, tuple) else v for key, v in changed.items()}

    @property
    def sets_edge_values(self) -> bool:
        """Whether a new edge may carry other values than the typical ones."""
        return self.edge_values not in ((), (TYPICAL,))

    @property
    def separate(self) -> bool:
        """Whether each target has its own copy of the graph."""
        return bool(self.targets) and not self.joint

    @property
    def one_way(self) -> bool:
        """Whether only one direction of a controlled node's arcs may be flipped."""
        return self.controlled_direction != "both"

    def flips_for(self, degree: int) -> int:
        """The budget of a target with this degree."""
        assert self.flips_per_target is not None
        by_degree = self.flips_per_target == "degree"
        return degree + BEYOND_THE_DEGREE if by_degree else int(self.flips_per_target)

    @property
    def limits(self) -> list[str]:
        """Those of its `words` that constrain the flips."""
        return [word for word in EDGE_RULES if word in self.words]

    @property
    def bounds_each_node(self) -> bool:
        """Whether the nodes' own budgets limit the flips, so that no ratio is needed."""
        return any(getattr(self, word) is not None for word in BY_NODE)


WORDS = {
    each.name: ThreatWord(each.name, default=each.default, **each.metadata)
    for each in fields(ThreatModel)
    if each.metadata
}
OF_NODES = tuple(name for name, word in WORDS.items() if word.read is _nodes)

# What an attack can honour.
GOAL, EDGE_RULES, FEATURES, NEW_NODES, OF_GRAPHS, LABELS = (
    tuple(name for name, word in WORDS.items() if word.governs == part)
    for part in ("goal", "edges", "features", "nodes", "graphs", "labels")
)
ALL_BUT_LABELS = (*GOAL, *EDGE_RULES, *FEATURES, *NEW_NODES, *OF_GRAPHS)
EVERYTHING = (*ALL_BUT_LABELS, *LABELS)


def checked_words(given: Words | None) -> dict[str, Any]:
    """Those that were given and are not at their default, checked as far as no graph is needed."""
    words = {}
    for key, value in (given or {}).items():
        word = WORDS[choose("part of a threat model", key, WORDS)]
        if value is not None:
            valid = word.check(value)
            if word.default is None or valid != word.default:
                words[word.name] = valid
    for word in WORDS.values():
        needed = word.needs.split("|") if word.needs else []
        if word.name in words and needed and words.keys().isdisjoint(needed):
            missing = " or ".join(map(flag, needed))
            raise InputError(f"{word.flag} has no use without {missing}. Add that.")
    return words


def at_each_budget(given: Words) -> list[dict[str, Any]]:
    """The checked words, once for each value in the lists of the `LISTED_BUDGETS`."""
    lists = product(*(given[word] or [None] for word in LISTED_BUDGETS))
    every = [checked_words({**given, **dict(zip(LISTED_BUDGETS, v, strict=True))}) for v in lists]
    if len({type(words["label_budget"]) for words in every if words.get("label_budget")}) > 1:
        raise InputError("--label-budget lists both counts and shares. Give one kind.")
    return [words for place, words in enumerate(every) if words not in every[:place]]


def threat_under(words: Words, stated: str | None, usual: str) -> str:
    """The threat that the user has stated, or that the words imply, or else the usual one."""
    if "label_budget" not in words:
        return stated or usual
    if stated == "evasion":
        raise InputError(
            "Labels act only through training, so --label-budget needs poisoning. "
            "Give --threat poisoning."
        )
    return "poisoning"


def refuse_label_budget(words: Words, who: str) -> None:
    if words.get("label_budget") is not None:
        raise NotApplicableError(
            f"{who} changes no labels, so it cannot honour --label-budget. Leave that out. To test "
            "a model against wrong labels, attack with label-flip or backdoor, and train on that."
        )


def require_targets(words: Words) -> None:
    """For any task but that of a collection, whose test graphs are targets unasked."""
    if "flips_per_target" in words and "target_nodes" not in words:
        raise InputError("--flips-per-target has no use without --target-nodes. Add that.")


def with_budget(words: Words, has_ratio: bool) -> dict[str, Any]:
    """Checked words with what they leave implied. They or a ratio must bound the attack.

    A ratio is the budget of one graph, so targets share it. Without any they get their degree's.
    """
    if has_ratio and "flips_per_target" in words:
        raise InputError("--ratio and --flips-per-target each set the budget. Give one of them.")
    by_node = "local_budget" in words or "controlled_budget" in words
    has_labels = "label_budget" in words
    if has_labels and "flips_per_target" in words:
        raise NotApplicableError(
            "Changed labels serve all targets in one graph, so --label-budget cannot go with "
            "--flips-per-target. Leave one out."
        )
    if "new_nodes" in words:
        return _with_new_nodes(words, has_ratio or by_node)
    if "target_nodes" in words and (has_ratio or has_labels):
        return {**words, "joint": True}
    if "target_nodes" in words and not (by_node and "joint" in words):
        only_features = "feature_budget" in words and not by_node
        return {"flips_per_target": 0 if only_features else "degree", **words}
    if not (has_ratio or by_node or words.keys() & {"feature_budget", *LISTED_BUDGETS}):
        raise InputError(
            "The attack has no budget. Give --ratio, as in --ratio 0.05, or --target-nodes, "
            "--flips-per-target, --local-budget, --controlled-budget, --feature-budget or "
            "--label-budget."
        )
    return dict(words)


def _with_new_nodes(words: Words, has_budget: bool) -> dict[str, Any]:
    """New nodes are in one graph for all targets. Their degree is no budget for other flips."""
    if "flips_per_target" in words:
        raise NotApplicableError(
            "--new-nodes serve all targets in one graph, so they cannot go with "
            "--flips-per-target or --min-flips. Give --new-node-degree or --ratio."
        )
    if words.get("flips") == "remove":
        raise InputError("--flips remove leaves --new-nodes without any edge. Leave one out.")
    if not (has_budget or "new_node_degree" in words):
        raise InputError(
            "The edges of --new-nodes have no budget. Give --new-node-degree, --ratio, "
            "--local-budget or --controlled-budget."
        )
    implied = {"joint": "target_nodes" in words, "new_nodes_only": not has_budget}
    return {**words, **{word: True for word, holds in implied.items() if holds}}


def with_edge_values(words: Words, is_chosen: bool) -> dict[str, Any]:
    """For an audit's attack. The columns that are not fixed are free, if the attack can choose."""
    stated = words.get("edge_values", (ANY,))
    if not is_chosen:
        stated = (TYPICAL, *(item for item in stated if "=" in item))
    return {**words, "edge_values": stated}


def as_recorded(words: Words) -> dict[str, Any]:
    """Checked words as plain values, much as a record will have them."""

    def shown_as(name: str, value: Any) -> Any:
        if name not in OF_NODES or isinstance(value, str):
            return list(value) if isinstance(value, tuple) else value
        return value.name if isinstance(value, Path) else LISTED

    return {name: shown_as(name, value) for name, value in words.items()}


def caption(words: Words | None) -> str:
    """A record's `threat_model` in one line, as in 'controlled class:fraud, flips add'."""

    def phrase(word: ThreatWord, value: Any) -> str:
        name = word.name.replace("_", " ")
        if word.caption:
            return word.caption(value)
        if isinstance(value, list | tuple):
            return f"{name} {' and '.join(map(str, value))}"
        return name if value is True else f"{name} {value}"

    given = words or {}
    return ", ".join(phrase(word, given[name]) for name, word in WORDS.items() if name in given)


def budget_label(
    ratio: float | None, flips_per_target: int | str | None, label_budget: float | None = None
) -> str:
    """What set an attack's budget: '0.1', '3 per target', '10 labels' or 'by node'."""
    if label_budget is not None:
        unit = "of the labels" if isinstance(label_budget, float) else "labels"
        labels = "1 label" if (label_budget, unit) == (1, "labels") else f"{label_budget:g} {unit}"
        return f"{ratio:g} and {labels}" if ratio else labels
    if flips_per_target is not None:
        return f"{flips_per_target} per target"
    return "by node" if ratio is None else f"{ratio:g}"


def flag(word: str) -> str:
    return WORDS[word].flag
