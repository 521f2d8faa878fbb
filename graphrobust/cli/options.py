"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

GraphArgument = Annotated[
    str, Argument(metavar="GRAPH", help="A dataset's name, a graph file, or - for records.")
]
OwnModel = Annotated[
    str | None,
    Option(
        "--model", metavar="FILE.py:CLASS", help="Your own model's class, unless a record names it."
    ),
]
Seeds = Annotated[
    list[str] | None,
    Option("--seed", metavar="N,...", help="Seeds, a record each. [default: the last stage's]"),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="A parameter; repeat for more. `graphrobust list` shows them.",
    ),
]
Out = Annotated[
    Path,
    Option(
        "--out",
        metavar="PATH",
        help="A folder, or one file with the format's suffix.",
        readable=False,
    ),
]
Device = Annotated[str, Option("--device", metavar="auto|cpu|cuda", help="Where to compute.")]
Threads = Annotated[
    int | None, Option("--threads", metavar="N", help="CPU threads. [default: all cores]")
]
Hops = Annotated[
    list[str] | None,
    Option("--hops", metavar="K,...", help="Walk lengths for homophily. [default: 1,2]"),
]
AsJson = Annotated[
    bool | None,
    Option(
        "--json/--table",
        help="Print JSON lines or a table. [default: a table on a terminal]",
        show_default=False,
    ),
]
Jobs = Annotated[
    int, Option("--jobs", metavar="N", help="Worker processes, which share the threads.")
]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Use this Dask scheduler's workers.")
]
MinAccuracy = Annotated[
    float | None,
    Option("--min-accuracy", help="Gate: exit 1 if an accuracy is below this fraction."),
]
MaxDrop = Annotated[
    float | None, Option("--max-drop", help="Gate: exit 1 if an attack costs more accuracy.")
]
CheckpointArgument = Annotated[
    str, Argument(metavar="CHECKPOINT", help="A checkpoint file, or - for records.")
]
TestedGraph = Annotated[
    str | None,
    Option("--graph", metavar="GRAPH", help="The graph to test on. [default: the record's]"),
]
Debug = Annotated[bool, Option("--debug", help="Show tracebacks.")]

DEFAULT_OUT = Path("graphrobust-out")
