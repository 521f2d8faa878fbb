"""Published files, downloaded on demand to `$GRAPHROBUST_DATA` and checked at each use.

`checksums.txt` lists them, in the format of `sha256sum`.
"""

import logging
import os
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from importlib.resources import files
from pathlib import Path

from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike
from graphrobust.support.overwriting import note_input

log = logging.getLogger(__name__)

_PRO_GNN = "ChandlerBang/Pro-GNN/90e11956bf8145dc2ff441fc9923bc95b535f289"
_META_ATTACK = "danielzuegner/gnn-meta-attack/982d900d05f19f0bd061b8d4988310bd7baa5f91"
_PLANETOID = "kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3"
_HETEROPHILOUS = "yandex-research/heterophilous-graphs/a431395582e929d88271309716bea4fe24ce6318"
_EVENNET = "Leirunlin/EvenNet/8b0477c01dd7aa3bcf00ea4a368310013978fb84"
_HECO = "liun-online/HeCo/20e8ca2042838877b2c815279920218b6bbea1db"
_TU = "bknyaz/graph_nn/72eaa1c6bd70a90fde772ad4a21049ccd6bc97a2"
_FOLDERS = {
    "gnn-meta-attack/*": f"{_META_ATTACK}/data",
    "pro-gnn/*.npz": f"{_PRO_GNN}/meta",
    "pro-gnn/*.zip": f"{_PRO_GNN}/other_datasets",
    "pro-gnn/*.json": f"{_PRO_GNN}/splits",
    "planetoid/*": f"{_PLANETOID}/data",
    "heterophilous-graphs/*": f"{_HETEROPHILOUS}/data",
    "evennet/*": f"{_EVENNET}/atk_data/atk_adj",
    "grb/*": f"{_EVENNET}/GIA-HAO/datasets/grb",
    "heco/*": f"{_HECO}/data",
    "bitcoin/*": "haikookhandor/Bitcoin-WSN/6062032f1417d4e89d3e0f482c5fbc5a3c03086e",
    "tu/*": f"{_TU}/data",
}


@dataclass(frozen=True)
class RemoteFile:
    """A published file: its name in the cache, its checksum and its address."""

    name: str
    sha256: str
    url: str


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


def fetch(remote: RemoteFile) -> Path:
    """The file's path in the cache, where it is first downloaded if it is absent or damaged."""
    import pooch

    path = cache_folder() / remote.name
    note_input(path)
    cached = path.is_file()
    try:
        if cached and pooch.file_hash(str(path)) == remote.sha256:
            return path
        log.info("Downloading %s to %s", remote.url, path)
        pooch.get_logger().setLevel(logging.WARNING)  # it prints by itself otherwise
        # pooch checks a temporary copy and then renames it, so no process sees a partial file.
        pooch.retrieve(remote.url, f"sha256:{remote.sha256}", fname=path.name, path=path.parent)
    except (OSError, ValueError) as error:  # the errors of requests are OSErrors
        damaged = "The cached copy fails its checksum. " if cached else ""
        raise InputError(
            f"{damaged}Cannot download {remote.name}: {_cause(error)}. Fetch {remote.url} "
            f"yourself and save it as {path}, or set GRAPHROBUST_DATA to a folder that has it."
        ) from error
    return path


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("GRAPHROBUST_DATA") or pooch.os_cache("graphrobust")).expanduser()


def _cause(error: Exception) -> str:
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code}"
    if isinstance(error, requests.RequestException):
        return "the connection failed"
    if isinstance(error, OSError):
        return f"the cache cannot be used ({error.strerror})"
    return "what arrived fails its checksum"
