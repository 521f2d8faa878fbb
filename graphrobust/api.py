"""`load`: open a graph file or a checkpoint."""

from pathlib import Path
from typing import Any

from graphrobust.data.graph_file import load_graph
from graphrobust.support.files import PathLike


def load(path: PathLike, *, model: Any = None) -> Any:
    """A `TrainedModel` for a `.safetensors` file, and a `Graph` for any other.

    A checkpoint of the user's own model needs `model`, its name, class or module, before it can be run.
    """
    if Path(path).suffix.lower() == ".safetensors":
        from graphrobust.training.checkpoint import load_checkpoint

        return load_checkpoint(path, model)
    return load_graph(path)
