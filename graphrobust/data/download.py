"""The dataset cache, `$GRAPHROBUST_DATA/<source>/<file>`: filled on demand, checked at each use."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from graphrobust.support.errors import InputError
from graphrobust.support.overwriting import note_input

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RemoteFile:
    name: str
    sha256: str
    url: str


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("GRAPHROBUST_DATA") or pooch.os_cache("graphrobust")).expanduser()


def fetch(remote: RemoteFile) -> Path:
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


def _cause(error: Exception) -> str:
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code}"
    if isinstance(error, requests.RequestException):
        return "the connection failed"
    if isinstance(error, OSError):
        return f"the cache cannot be used ({error.strerror})"
    return "what arrived fails its checksum"
