"""The options of every command, each declared once.

The flags, a spec's keys and the reference page are made from these, and a test holds the Python
signatures to them. A threat model's words are declared in `graphs/threat_model.py`. A help text
names other options by their flags, which `option_names.py` rewrites for a spec or for Python.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from graphrobust.support.errors import InputError
from graphrobust.support.params import (
    DEFAULT_SEED,
    Count,
    Depth,
    Name,
    NonNegative,
    Param,
    Positive,
    Ratio,
    Seed,
    Share,
    Within,
    checked,
)

DEFAULT_OUT = Path("graphrobust-out")
REMEDY_OUT = DEFAULT_OUT / "remedy"

Threat = Literal["evasion", "poisoning"]
Flips = Literal["both", "add", "remove"]
_Phi = Annotated[float, Within(ge=-1, le=1)]


def _fraction(flag: str, value: Any) -> float:
    number: float = checked(flag, value, float)
    if not 0 <= number <= 1:
        raise InputError(
            f"{flag} is {number:g}, but it is a fraction from 0 to 1: write 60% as 0.6."
        )
    return number


def _path(_: str, value: Any) -> Path:
    return Path(value)


def path_option(name: str, help: str, **more: Any) -> Param:
    """The option that names a file or a folder."""
    return Param(name, Path, None, help, unit="FILE", read=_path)(**more)


def _switch(name: str, help: str, **more: Any) -> Param:
    return Param(name, bool, False, help, **more)


def _names(name: str, help: str, **more: Any) -> Param:
    return Param(name, Name, (), help, unit="NAME", several=True)(**more)


# Where the work is done

DEVICE = Param("device", Literal["auto", "cpu", "cuda"], "auto", "Where to compute.")
THREADS = Param("threads", Depth, None, "CPU threads, in all.", unit="N", unset="all cores")
JOBS = Param("jobs", Depth, 1, "Worker processes, which share the threads.", unit="N")
SCHEDULER = Param(
    "scheduler", str, None, "A Dask scheduler whose workers to use instead.", unit="ADDRESS"
)
RUNTIME = (DEVICE, THREADS)
CLUSTER = (JOBS, SCHEDULER)
OUT = path_option("out", "The folder to write to.", default=DEFAULT_OUT, unit="DIR")

# Scoring

METRIC = Param(
    "metric",
    Name,
    "accuracy",
    "What gates test, tables show and an audit pursues: accuracy, balanced_accuracy, macro_f1, "
    "roc_auc, or with --positive recall, precision, f1, average_precision, recall_at_precision. "
    "For links also mrr, and hits@K for K of 1, 3, 10, 20, 50 or 100.",
    unit="NAME",
)
POSITIVE = Param(
    "positive",
    Name,
    None,
    "The class that recall, precision and their kin are about.",
    unit="CLASS",
)
THRESHOLD = Param(
    "threshold",
    Annotated[float, Within(gt=0, lt=1)],
    None,
    "The probability from which a node counts as positive. For `certify`, its share of the votes.",
    unit="P",
    unset="the model's own, or else the class that scores highest",
)
AT_PRECISION = Param(
    "at_precision",
    Annotated[float, Within(gt=0, le=1)],
    None,
    "The precision that recall_at_precision must reach.",
    unit="P",
)
SCORING = (METRIC, POSITIVE, THRESHOLD, AT_PRECISION)
HOPS = Param(
    "hops",
    Annotated[int, Within(ge=1, le=16)],
    (1, 2),
    "The walk lengths for homophily, in edges.",
    unit="K",
    several=True,
)

# Gates

MIN_ACCURACY = Param(
    "min_accuracy",
    Share,
    None,
    "A gate: the least score in the metric, as a fraction.",
    unit="SHARE",
    read=_fraction,
)
MAX_DROP = Param(
    "max_drop",
    Share,
    None,
    "A gate: the most of the metric that an attack may cost, as a fraction.",
    unit="SHARE",
    read=_fraction,
)
MIN_FLIPS = Param(
    "min_flips",
    Count,
    None,
    "A gate on an audit of targets: none that was right may turn with fewer flips.",
    unit="N",
)
MAX_SUCCESS_RATE = Param(
    "max_attack_success_rate",
    Share,
    None,
    "A gate on a backdoor: its highest success rate, as a fraction. Without it a backdoor misses "
    "any other gate.",
    unit="SHARE",
    read=_fraction,
)
ALLOW_UNSPENT = _switch("allow_unspent", "Let an attack that made under 90% of its flips pass.")
GATES = (MIN_ACCURACY, MAX_DROP)

# generate

CSBM = (
    Param(
        "phi", _Phi, 0.5, "1 is most homophilic, -1 most heterophilic, 0 leaves only the features"
    ),
    Param("phi_test", _Phi | None, None, "φ of separate validation and test graphs"),
    Param("nodes", Annotated[int, Within(ge=4, le=10**9)], 2000, "nodes in each graph"),
    Param("features", Count, 32, "features of each node"),
    Param("degree", Positive, 10.0, "mean degree"),
    Param("epsilon", NonNegative, 3.25, "ε, the total signal above the detection threshold"),
    Param("feature_strength", NonNegative, 1.0, "s, a factor on the features' signal"),
)


def _table(name: str, holds: str, **more: Any) -> Param:
    return Param(name, str, None, f"Tables: {holds}.", unit="FILE")(**more)


def _column(name: str, holds: str, unset: str) -> Param:
    return _table(name, f"the column with {holds}", unit="NAME", unset=unset)


def _columns(name: str, help: str, unset: str = "") -> Param:
    return _names(name, f"Tables: {help}.", default=None, unset=unset)


_AS_THE_DATASET = "a named dataset's own, or else no"
SEED = Param(
    "seed", Seed, DEFAULT_SEED, "Draws the split, and a cSBM graph.", unit="N", key="seeds"
)
DATE_ORDER = _table(
    "date_order",
    "how to read 01/02/24",
    kind=Literal["dmy", "mdy", "ymd"],
    unit="",
    unset="as the dates show",
)
UNKNOWN_NODES = _table(
    "unknown_nodes",
    "for an edge to a node that the node table lacks, refuse, admit the node or drop the edge",
    kind=Literal["refuse", "admit", "drop"],
    unit="",
    unset="refuse",
)
TASK = Param(
    "task",
    Literal["node", "graph", "link", "edge"],
    None,
    "What is predicted: the class of each node, graph or edge, or which pairs have a link.",
    unset="the source's own, which is usually node",
)
NEGATIVES = Param(
    "negatives",
    Count,
    None,
    "For --task link, the pairs without an edge to store for each held-out link.",
    unit="N",
    unset="1",
)
GRAPH = (
    Param(
        "split",
        str,
        None,
        "Train/validation/test percentages, the source's public split, or a file. shift:homophily, "
        "shift:degree and shift:COLUMN train on the nodes at one end, and test on the other.",
        unit="A/B/C|public|shift:BY|FILE",
        unset="the source's own, or else 10/10/80",
    ),
    _switch("inductive", "Hide the validation and test nodes from training."),
    Param("largest_component", bool, None, "Keep only the largest one.", unset=_AS_THE_DATASET),
    Param(
        "normalize_features",
        bool,
        None,
        "Make each row's magnitudes sum to 1.",
        unset=_AS_THE_DATASET,
    ),
    *(param.left_out()(help=f"cSBM: {param.help}.") for param in CSBM),
    _table(
        "edges",
        "a source and a target in each row, or a .npy file of such pairs. With types, give "
        "SOURCE:RELATION:TARGET=FILE for each relation",
        several=True,
        commas=False,
    ),
    _table(
        "node_table",
        "an id, a label and features in each row. With types, give TYPE=FILE for each",
        several=True,
        commas=False,
    ),
    _column("id_column", "the ids", "one called id or the like, or else the first"),
    _column("label_column", "the labels", "one called label or the like"),
    _column("split_column", "train, val or test", "one called split"),
    _column("source_column", "each edge's first end", "source or the like, or else the first"),
    _column("target_column", "each edge's second end", "target or the like, or else the second"),
    _columns("feature_columns", "the columns to use as features", "all the others"),
    _columns("ignore_columns", "the columns to leave out"),
    _table("unlabelled", "a label that means none, such as NA", unit="TEXT", unset="an empty one"),
    _table("decimal", "the decimal mark", unit=".|,", unset="as the numbers show"),
    _names(
        "keep",
        "What to keep of the edges: one or more, between commas.",
        default=None,
        unit="directions|weights|edge-features",
        unset="nothing, or what a graph file has kept",
        commas=False,
    ),
    _names(
        "class_order",
        "The classes, from class 0 on.",
        default=None,
        unit="NAME,...",
        unset="sorted",
        commas=False,
    ),
    _switch(
        "standardize",
        "Give each numeric feature mean 0 and variance 1 on the training nodes, but for those of "
        "only 0 and 1.",
    ),
    Param(
        "like",
        str,
        None,
        "An earlier graph whose encoding of the columns, class order and kept edges this one gets, "
        "so that one model fits both.",
        unit="GRAPH",
    ),
    _table("feature_file", "a row of features for each node, as text or .npy"),
    _table("label_file", "a label for each node, as text or .npy, in place of --node-table"),
    _column(
        "weight_column",
        "each edge's weight, which is then kept",
        "one called weight or, if weights are kept, the only one with numbers",
    ),
    _columns("edge_columns", "the edges' features, which are then kept", "all the others"),
    _columns(
        "category_columns",
        "columns that are categories whatever they hold, such as postcodes",
        "as the cells show",
    ),
    DATE_ORDER,
    UNKNOWN_NODES,
    _table(
        "first_node",
        "the number by which the edges call the first row of a --label-file without ids",
        kind=Literal[0, 1],
        unit="",
        unset="as the edges show",
    ),
    TASK,
    NEGATIVES,
    Param(
        "test_pairs",
        str,
        None,
        "For --task link, pairs to have in the test set, so that they can be targets.",
        unit="FILE|A-B,...",
        unset="only those that the seed draws",
    ),
)

# attack

METHOD = Param(
    "method",
    Name,
    None,
    "The attack: a name from `graphrobust list attacks`, or your own as file.py:function.",
    unit="NAME",
)
RATIO = Param(
    "ratio",
    Ratio,
    None,
    "The budget: flips as a fraction of the edges, so that 0.05 is 5%.",
    unit="R",
    unset="the threat model's own budget",
)
THREAT = Param("threat", Threat, None, "Attack after training, or before.", unset="the method's")
ATTACK_SEED = SEED(None, help="Fixes the attack's random choices.", unset="the graph's")
PARAMS = Param(
    "params",
    str,
    None,
    "Parameters by name, which `graphrobust list` shows with their defaults.",
    unit="KEY=VALUE",
    several=True,
    commas=False,
    flag="--set",
)
BACKEND = Param("backend", Literal["native", "deeprobust"], "native", "Whose code to run.")
VICTIM = Param(
    "victim",
    str,
    None,
    "A trained model to aim at. Poisoning is aimed at its class and settings, not its weights.",
    unit="CHECKPOINT",
    unset="a surrogate, if the attack needs a model",
    key="aim: adaptive",
)
START = _names(
    "start",
    "Attacked graphs, within the budget, for search or meta-pgd to go on from.",
    default=None,
    unit="FILE",
    unset="the clean graph",
    commas=False,
)
FROM = Param(
    "file",
    str,
    None,
    "Adopt a perturbation that was made elsewhere. It needs --threat. With --label-budget the "
    "file has labels.",
    unit="FILE",
    flag="--from",
    key="from",
)
FROM_HOLDS = Param(
    "holds",
    Literal["flips", "edges"],
    None,
    "Whether that file has the flips, or all edges of the attacked graph.",
    unset="flips for a list, and edges for a matrix or an edge_index",
    flag="--from-holds",
    key="from_holds",
)

# train

MODEL = Param(
    "model",
    Name,
    None,
    "A name from `graphrobust list models`, your own class or function as file.py:Name or "
    "module:Name, or an exported model's file (.pt2, .onnx, or TorchScript's .pt).",
    unit="NAME",
)
TRAIN_SEED = SEED(None, help="For the first weights and for dropout.", unset="the graph's")
TUNE = Param(
    "tune",
    str,
    None,
    "Values of a parameter for validation to choose from, or `default` for the model's own grid.",
    unit="KEY=A,B,...",
    several=True,
    commas=False,
)
PROCEDURE = Param(
    "procedure",
    Name,
    None,
    "Your own training, as a function of (model, data, seed).",
    unit="FILE.py:FUNCTION",
    unset="Adam with early stopping",
)
GRAPH_INPUT = Param(
    "graph_input",
    Name,
    None,
    "Give your model the adjacency as a matrix. The normalized one is a GCN's.",
    unit="dense|sparse|dense-normalized|sparse-normalized",
    unset="edge_index",
)
WEIGHTS = Param(
    "weights",
    str,
    None,
    "Trained weights to use as they are, or for adversarial training to go on from.",
    unit="FILE",
)
CLAIMS = (
    _switch(
        "trained_on_split",
        "The --weights or the predictor were trained on exactly this random split, which is "
        "otherwise refused.",
    ),
    _switch(
        "trained_on_poisoned", "The --weights or the predictor were trained on this poisoned graph."
    ),
)
CLEAN_TWIN = Param(
    "clean_twin", bool, True, "Under poisoning, also train on the clean graph, for clean_accuracy."
)
HARDEN = Param(
    "harden",
    Name,
    None,
    "Train on attacked graphs, wrap the model so that `certify` applies, or show it no edges. "
    "Settings go in --set, and `graphrobust list defences` shows them.",
    unit="adversarial|vote|smooth|no-edges",
)
OWN_THRESHOLD = (
    THRESHOLD(
        help="The model's own threshold, which its checkpoint keeps: the probability from which it "
        "flags a node as --positive.",
        unset="none, or that of a checkpoint in --weights",
    ),
    AT_PRECISION(help="Let validation choose that threshold: the best recall at this precision."),
)
TRAINING_METRIC = METRIC(
    None, help="For adversarial training: the metric to keep up under attack.", unset="accuracy"
)
TRAINING_RATIO = RATIO(
    kind=Positive,
    help="For adversarial training: the budget, as for `attack`.",
    unset="0.05, with a local budget of half the degree",
)

# audit

AUDIT_RATIO = RATIO(
    kind=Positive,
    help="The budgets, as fractions of the edges.",
    unset="0.02,0.05,0.1,0.15, unless the threat model has a budget",
    several=True,
)
EFFORT = Param(
    "effort",
    Literal["quick", "standard", "thorough"],
    None,
    "Trades time for strength.",
    unset="standard",
    key="params.effort",
)
TIME_LIMIT = Param(
    "time_limit",
    Positive,
    None,
    "End each audit after about this long, with its best so far. A rerun goes on from there.",
    unit="SECONDS",
    unset="no limit",
    key="params.time_limit",
)
TRUE_LABELS = Param(
    "true_labels",
    bool,
    None,
    "With --predicted-labels the attacks use predictions in place of the test nodes' true labels.",
    unset="the true labels",
    flag="--predicted-labels",
    inverted=True,
    key="params.true_labels",
)
OWN_ATTACKS = _names(
    "attacks", "Your own attacks, which join the suite.", unit="FILE.py:FUNCTION", flag="--attack"
)
PLOT = path_option("plot", "A .png, .pdf or .svg file for the curves.", unset="one in --out")

# certify

RADIUS = Param(
    "radius",
    Annotated[int, Within(ge=0, le=10**6)],
    (0, 1, 2, 5),
    "The counts of flips to certify against.",
    unit="N",
    several=True,
)
SAMPLES = Param(
    "samples",
    Annotated[int, Within(ge=1, le=10**7)],
    10_000,
    "For smoothing: the noisy graphs that bound each probability.",
    unit="N",
)
CONFIDENCE = Param(
    "confidence",
    Annotated[float, Within(ge=0.5, lt=1)],
    0.999,
    "For smoothing: the level of each node's certificate.",
    unit="P",
)
CERTIFIED_THREAT = Param(
    "threat", Threat, "evasion", "Poisoning is refused unless the certificate holds under it."
)
CERTIFIED_FLIPS = Param("flips", Flips, "both", "The flips to certify against.")
CERTIFICATE = (RADIUS, CERTIFIED_THREAT, CERTIFIED_FLIPS, SAMPLES, CONFIDENCE)

# report

SPREAD = Param(
    "spread",
    Name,
    None,
    "What follows ±: the 95% interval, the standard deviation or nothing.",
    unit="ci|sd|none",
    unset="ci",
)
SHOWN_METRIC = METRIC(None, help="The metric to show. Gates keep their own.", unset="the spec's")
LAYOUT = (
    Param(
        "compare",
        Literal["models", "attacks"],
        None,
        "What the rows and the curves of the scores are.",
        unset="models",
    ),
    _names("rows", "The models, or the compared attacks, to show in this order.", unset="all"),
    _names(
        "columns",
        "In this order: attacks, alone or with a budget as in 'dice 0.4', clean and 'no edges'. "
        "Where attacks are compared, models too.",
        unset="all",
    ),
    _names("datasets", "The datasets to show, in this order.", unset="all"),
    _names(
        "measures",
        "Where attacks are compared: the measures of noticeability to show.",
        unset="detection_auc in a table, and one of each kind in a figure",
    ),
    SHOWN_METRIC,
    SPREAD,
    Param(
        "bold",
        Literal["ties", "best"],
        None,
        "With ties, all that no test tells from the best are bold. With best, only the best is, "
        "and the second is underlined.",
        unset="ties",
    ),
    Param(
        "reference",
        Name,
        None,
        "The model, or the compared attack, to test the others against.",
        unit="NAME",
    ),
    Param(
        "label",
        Annotated[str, Within(max_length=80, pattern=r"^[A-Za-z0-9][A-Za-z0-9_:.-]*$")],
        None,
        "The LaTeX label. Without a colon it gets tab: or fig: in front.",
        unit="LABEL",
        unset="each table's name",
    ),
    Param(
        "width",
        Annotated[float, Within(ge=2, le=40)],
        None,
        "In inches: of a figure, and of the page that a table must fit.",
        unit="INCHES",
        unset="5.5",
    ),
)
DISPLAY_NAMES = Param(
    "names",
    str,
    None,
    "Display names for models, attacks, datasets and swept parameters.",
    unit="NAME=TEXT",
    several=True,
    commas=False,
    flag="--name",
)

# Each public function's options, beside the threat model's words

GENERATE = (SEED, *GRAPH)
ATTACK = (METHOD, RATIO, THREAT, ATTACK_SEED, PARAMS, BACKEND, VICTIM, START, *RUNTIME)
TRAIN = (
    *(MODEL, TRAIN_SEED, PARAMS, TUNE, PROCEDURE, GRAPH_INPUT, WEIGHTS, *CLAIMS, CLEAN_TWIN),
    *(HARDEN, TRAINING_RATIO, TRAINING_METRIC, POSITIVE, *OWN_THRESHOLD, *RUNTIME),
)
MEASURE = (HOPS, *SCORING, *GATES, MAX_SUCCESS_RATE, ALLOW_UNSPENT, *RUNTIME)
AUDIT = (
    AUDIT_RATIO,
    THREAT("evasion", help="Poisoning trains the model afresh on each attacked graph.", unset=""),
    PROCEDURE(
        help="For poisoning: the function that trained a model which was loaded from a file.",
        unset="the model's own",
    ),
    *(EFFORT, TIME_LIMIT, TRUE_LABELS, OWN_ATTACKS),
    ATTACK_SEED(help="The attacks' seed.", unset="the model's, or with targets the graph's"),
    *(*SCORING, *GATES, MIN_FLIPS, ALLOW_UNSPENT, PLOT),
    OUT(help="The folder in which each audit makes its own."),
    *(*CLUSTER, *RUNTIME),
)
_OF_A_REMEDY = (
    THREAT("evasion", help="There are remedies for evasion only.", unset=""),
    EFFORT(help="For the audit of the choice: trades time for strength."),
    TIME_LIMIT(help="For all of the work. Candidates that it leaves no time for are skipped."),
    ATTACK_SEED(help="For the trainings and the attacks.", unset="the model's"),
    AT_PRECISION(
        help="The clean precision at which candidates are compared, and their thresholds chosen.",
        unset="the model's own in validation",
    ),
    THRESHOLD(help="The given model's threshold, whose precision the candidates must equal."),
    _names(
        "only",
        "Try only these beside the floors: monotone, unchanged, rung, gnnguard, evennet, "
        "adversarial.",
        unset="all",
    ),
    OUT(REMEDY_OUT, help="The folder for the chosen model and the audits."),
)
REMEDY = tuple({p.name: p for p in (*AUDIT, *_OF_A_REMEDY) if p.name != "procedure"}.values())
CERTIFY = (
    *(*CERTIFICATE, *SCORING, *GATES),
    path_option("radii", "A CSV file for each node's prediction and radius."),
    *(PLOT, OUT, *RUNTIME),
)
RUN = (
    OUT(None, help="The results folder.", unset="graphrobust-out/NAME"),
    _names("only", "Work only on these datasets, attacks or models.", unset="all"),
    _names("without", "Leave these out of the work."),
    SEED((), help="Work on these seeds.", unset="the spec's", several=True),
    Param("shard", str, None, "Run part I of N, and leave the gates to `report`.", unit="I/N"),
    _switch(
        "dry_run",
        "Write nothing, and give each cell's state. Your own code runs only to check its stored "
        "results, and a gate that its baseline rules out is missed already.",
    ),
    *(*CLUSTER, *RUNTIME),
)
REPORT = (
    _names(
        "format",
        "What to write.",
        unit="table|html|markdown|latex|csv|junit|pdf|paper",
        unset="by the suffix of --out; for a folder a page and the spec's formats",
    ),
    OUT(None, help="A folder, or one file with the format's suffix.", unit="PATH"),
    path_option("spec", "A spec whose `report` section is used.", unset="the stored one"),
    _names("show", "The only tables and figures to make, by name or kind.", unset="all"),
    *(*LAYOUT, DISPLAY_NAMES),
)
EXPORT = (
    Param(
        "format",
        str,
        None,
        "The format, where .npz stands for DeepRobust's.",
        unit="csv|tsv|deeprobust|graphml",
        unset="by the suffix, or else csv",
    ),
)
OF_FUNCTIONS: dict[str, tuple[Param, ...]] = {
    "generate": GENERATE,
    "attack": ATTACK,
    "adopt": (FROM, FROM_HOLDS),
    "train": TRAIN,
    "evaluate": MEASURE,
    "measure": MEASURE,
    "audit": AUDIT,
    "remedy": REMEDY,
    "certify": CERTIFY,
    "run": RUN,
    "report": REPORT,
    "export": EXPORT,
}
EVERY_OPTION = tuple(option for own in OF_FUNCTIONS.values() for option in own)
