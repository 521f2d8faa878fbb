"""Tensors in a file that torch saved. Only plain tensors are loaded, so no code in it runs."""

import zipfile
from pathlib import Path
from typing import Any

from graphrobust.support.errors import InputError
from graphrobust.support.files import check_expansion, existing_file


def load_tensors(path: Path) -> Any:
    import torch

    existing_file(path)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_expansion(path, sum(member.file_size for member in archive.infolist()))
        return torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} is damaged, or is a pickle of more than tensors, which could run code. "
            "Save only the tensor or the state_dict."
        ) from error
