"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

DEFAULT_OUT = Path("graphrobust-out")


def option(flag: str, metavar: str | None, help: str, **more: Any) -> Any:
    return Option(flag, metavar=metavar, help=help, **more)


GraphArgument = Annotated[
    str, Argument(metavar="GRAPH", help="A dataset's name, a graph file, or - for records.")
]
CheckpointArgument = Annotated[
    str, Argument(metavar="CHECKPOINT", help="A checkpoint file, or - for records.")
]
TestedGraph = Annotated[
    str | None, option("--graph", "GRAPH", "The graph to test on. [default: the record's]")
]
OwnModel = Annotated[
    str | None, option("--model", "FILE.py:CLASS", "Your model's class, unless a record names it.")
]
Seeds = Annotated[
    list[str] | None, option("--seed", "N,...", "Seeds, a record each. [default: the last stage's]")
]
Settings = Annotated[
    list[str] | None,
    option("--set", "KEY=VALUE", "A parameter; repeat for more. `graphrobust list` shows them."),
]
Hops = Annotated[
    list[str] | None, option("--hops", "K,...", "Walk lengths for homophily. [default: 1,2]")
]
Out = Annotated[
    Path, option("--out", "PATH", "A folder, or one file with the format's suffix.", readable=False)
]

Metric = Annotated[
    str,
    option(
        "--metric",
        "NAME",
        "What gates test and an audit pursues: accuracy, balanced_accuracy, macro_f1, roc_auc, or "
        "with --positive recall, precision, f1, average_precision, recall_at_precision.",
    ),
]
Positive = Annotated[
    str | None, option("--positive", "CLASS", "The class for recall, precision and their kin.")
]
Threshold = Annotated[
    float | None, option("--threshold", "P", "Flag a node as positive from this probability on.")
]
AtPrecision = Annotated[
    float | None, option("--at-precision", "P", "Measure the recall at this precision.")
]
MinAccuracy = Annotated[
    float | None,
    option("--min-accuracy", None, "Gate: exit 1 if the metric is below this fraction."),
]
MaxDrop = Annotated[
    float | None, option("--max-drop", None, "Gate: exit 1 if an attack costs more of the metric.")
]
AllowUnspent = Annotated[
    bool, option("--allow-unspent", None, "Let an attack that made under 90% of its flips pass.")
]

Device = Annotated[str, option("--device", "auto|cpu|cuda", "Where to compute.")]
Threads = Annotated[int | None, option("--threads", "N", "CPU threads. [default: all cores]")]
Jobs = Annotated[int, option("--jobs", "N", "Worker processes, which share the threads.")]
Scheduler = Annotated[
    str | None, option("--scheduler", "ADDRESS", "Use this Dask scheduler's workers.")
]
AsJson = Annotated[
    bool | None,
    option(
        "--json/--table",
        None,
        "Print JSON lines or a table. [default: a table on a terminal]",
        show_default=False,
    ),
]
Debug = Annotated[bool, option("--debug", None, "Show tracebacks.")]
