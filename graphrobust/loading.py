"""`load`: open a graph file or a checkpoint."""

from pathlib import Path
from typing import Any

from graphrobust.data.graph_file import load_graph
from graphrobust.files import PathLike


def load(path: PathLike) -> Any:
    """A `TrainedModel` for a `.safetensors` file, and a `Graph` for any other."""
    if Path(path).suffix.lower() == ".safetensors":
        from graphrobust.checkpoint import load_checkpoint

        return load_checkpoint(path)
    return load_graph(path)
