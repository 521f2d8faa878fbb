"""Content digests. Stored files carry them, so what is hashed, and how, must never change."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.support.files import existing_file


def digest(*parts: Any) -> str:
    """SHA-256 of arrays, CSR matrices and JSON values, whatever the width of their integers."""
    state = hashlib.sha256()
    for part in parts:
        if sparse.issparse(part):
            part = digest(list(part.shape), part.indptr, part.indices, part.data)
        if isinstance(part, np.ndarray):
            dtype = "<i8" if part.dtype.kind in "iub" else "<f4"
            state.update(f"{dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part, dtype=dtype).reshape(-1).data)
        else:
            state.update(json.dumps(part, sort_keys=True).encode() + b"\n")
    return state.hexdigest()


def file_digest(path: Path) -> str:
    """Of a file, or of all the files in a folder and their names."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return digest({file.relative_to(path).as_posix(): file_digest(file) for file in files})
    with existing_file(path).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
