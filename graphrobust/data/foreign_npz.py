"""Graphs in other projects' `.npz` layouts."""

from graphrobust.data.npz import open_npz
from graphrobust.data.raw import RawGraph, assemble
from graphrobust.files import PathLike


def read_npz(path: PathLike) -> RawGraph:
    with open_npz(path) as arrays:
        entries = arrays.csr("adj_").tocoo()
        return assemble(str(path), entries.coords, arrays.features(), arrays["labels"], entries.data)
