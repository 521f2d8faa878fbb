"""A spec as a Python mapping, where classes, functions and graphs may stand for names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from graphrobust.data.graph import Graph, as_graph
from graphrobust.runner.spec.benchmark import Benchmark
from graphrobust.runner.spec.yaml_file import MAX_DEPTH, YamlFile
from graphrobust.support.errors import InputError
from graphrobust.support.files import readable_name
from graphrobust.support.user_code import object_name


def benchmark_of(spec: Mapping[str, Any], scratch: Path) -> Benchmark:
    """Its graphs are saved in `scratch`, which must last as long as the run."""
    converter = _Converter(scratch)
    value = converter.plain(spec, 0)
    text = yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=2**16)
    file = YamlFile("The spec", text.replace(f"{scratch}{os.sep}", ""), value)
    return Benchmark.of(file, "benchmark", Path(), converter.objects)


class _Converter:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.objects: dict[str, Any] = {}

    def plain(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise InputError(f"The spec nests deeper than the limit of {MAX_DEPTH} levels.")
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Graph) or hasattr(value, "edge_index"):
            return self._saved(as_graph(value))
        if isinstance(value, Mapping):
            return {str(key): self.plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [self.plain(item, depth + 1) for item in value]
        if callable(value):
            return self._named(value)
        raise InputError(f"A spec cannot hold a {type(value).__name__}. Give plain values.")

    def _saved(self, graph: Graph) -> str:
        name = readable_name([graph.origin.dataset], "").rstrip("-")
        path = self._scratch / graph.digest[:12] / f"{name}.npz"
        graph.save(path)
        return str(path)

    def _named(self, code: Any) -> str:
        """Two objects of one class get names of their own."""
        name, copy = object_name(code), 1
        while self.objects.setdefault(name, code) is not code:
            copy += 1
            name = f"{object_name(code)} {copy}"
        return name
