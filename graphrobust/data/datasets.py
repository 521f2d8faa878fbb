"""The named datasets, each with the preparation that the literature gives it."""

from collections.abc import Callable
from dataclasses import dataclass

from graphrobust.data.download import RemoteFile, fetch
from graphrobust.data.foreign_npz import read_npz
from graphrobust.data.raw import RawGraph

_META_ATTACK = (
    "https://raw.githubusercontent.com/danielzuegner/gnn-meta-attack/982d900d05f19f0bd061b8d4988310bd7baa5f91/data"
)


@dataclass(frozen=True)
class Dataset:
    name: str
    summary: str
    files: tuple[RemoteFile, ...]
    reader: Callable[..., RawGraph]
    split: str = "10/10/80"
    largest_component: bool = False

    def read(self) -> RawGraph:
        return self.reader(*map(fetch, self.files))


def _meta_attack(name: str, summary: str, sha256: str) -> Dataset:
    file = RemoteFile(f"gnn-meta-attack/{name}.npz", sha256, f"{_META_ATTACK}/{name}.npz")
    return Dataset(name, summary, (file,), read_npz, largest_component=True)


DATASETS = {
    dataset.name: dataset
    for dataset in (
        _meta_attack(
            "cora",
            "Citations; the 2,485-node largest component",
            "398a5c8f949a4f2a3c8fb248f777d2756c654de714762d6a18c04eaa19a96271",
        ),
        _meta_attack(
            "citeseer",
            "Citations; the 2,110-node largest component",
            "36e9a5bbe84eaa0c3c6b226f8b27450bb79246a5df22c375b3bacddb856efa8e",
        ),
    )
}
