"""Where `--out` puts files, and what they are called."""

from pathlib import Path

from graphrobust.data.graph import Graph
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable, readable_name, require_writable
from graphrobust.support.overwriting import reserve

_STORED_SUFFIXES = (".npz", ".safetensors", ".graphml", ".csv", ".tsv")


class Destination:
    """The folder or file of `--out`. It is checked when it is made, and so before the work."""

    def __init__(self, out: Path, suffix: str, outputs: int) -> None:
        self._suffix = suffix
        self._file = out if out.suffix.lower() == suffix else None
        self.folder = out.parent if self._file else out
        if self._file and outputs > 1:
            raise InputError(
                f"--out {out} is one file, but there are {outputs} outputs. Give a folder."
            )
        if not self._file and out.suffix.lower() in _STORED_SUFFIXES:
            raise InputError(f"--out {out} has the wrong suffix: this command writes {suffix}.")
        require_writable(self.folder)
        if self._file and self._file.is_dir():
            raise InputError(f"--out {out} is a folder with a file's name. Choose another.")
        reserve(self._file)

    def path(self, name: str) -> Path:
        return self._file or self.folder / f"{name}{self._suffix}"

    def save_graph(self, graph: Graph) -> str:
        path = self.path(file_name(graph, graph_key(graph)))
        graph.save(path)
        return portable(path)


def graph_key(graph: Graph) -> str:
    """Of all that a graph's file holds, but for the time that its attack took."""
    return cache_key(settings_of(graph, but=["perturbation.attack.seconds"]))


def file_name(graph: Graph, content_digest: str, *words: str) -> str:
    """Readable, and unique to the content."""
    attack = graph.perturbation.attack if graph.perturbation else None
    about_attack = [attack.method, attack.strength, attack.threat] if attack else []
    parts = [graph.origin.dataset, f"s{graph.origin.seed}", *about_attack, *words]
    return readable_name(parts, content_digest)
