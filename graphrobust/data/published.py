"""Where the published files are. `checksums.txt` lists them, in the format of `sha256sum`."""

from fnmatch import fnmatch
from functools import cache
from importlib.resources import files
from pathlib import Path

from graphrobust.data.download import RemoteFile, fetch
from graphrobust.support.files import PathLike

_PRO_GNN = "ChandlerBang/Pro-GNN/90e11956bf8145dc2ff441fc9923bc95b535f289"
_META_ATTACK = "danielzuegner/gnn-meta-attack/982d900d05f19f0bd061b8d4988310bd7baa5f91"
_PLANETOID = "kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3"
_HETEROPHILOUS = "yandex-research/heterophilous-graphs/a431395582e929d88271309716bea4fe24ce6318"
_EVENNET = "Leirunlin/EvenNet/8b0477c01dd7aa3bcf00ea4a368310013978fb84"
_FOLDERS = {
    "gnn-meta-attack/*": f"{_META_ATTACK}/data",
    "pro-gnn/*.npz": f"{_PRO_GNN}/meta",
    "pro-gnn/*.zip": f"{_PRO_GNN}/other_datasets",
    "pro-gnn/*.json": f"{_PRO_GNN}/splits",
    "planetoid/*": f"{_PLANETOID}/data",
    "heterophilous-graphs/*": f"{_HETEROPHILOUS}/data",
    "evennet/*": f"{_EVENNET}/atk_data/atk_adj",
    "grb/*": f"{_EVENNET}/GIA-HAO/datasets/grb",
}


@cache
def published_files() -> dict[str, RemoteFile]:
    """By their names in the cache."""
    found = {}
    for line in files(__package__).joinpath("checksums.txt").read_text().splitlines():
        sha256, name = line.split()
        folder = next(folder for pattern, folder in _FOLDERS.items() if fnmatch(name, pattern))
        url = f"https://raw.githubusercontent.com/{folder}/{name.split('/', 1)[1]}"
        found[name] = RemoteFile(name, sha256, url)
    return found


def local_or_published(path: PathLike) -> Path:
    """The path as given, unless there is no such file and it is the name of a published one."""
    remote = published_files().get(Path(path).as_posix())
    return fetch(remote) if remote and not Path(path).exists() else Path(path)
