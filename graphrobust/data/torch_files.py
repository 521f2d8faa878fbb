"""Tensors in a file that torch saved. Only plain tensors are loaded, so no code in it runs."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphrobust.support.errors import InputError
from graphrobust.support.files import check_expansion, existing_file

_SAFE_FROM = "2.10"

# What training scripts keep beside the weights. None of it is imported or called.
_SETTINGS = re.compile(
    r"(lightning|lightning_fabric|pytorch_lightning|omegaconf|datetime)\..+"
    r"|argparse\.Namespace|types\.SimpleNamespace|pathlib\.(_local\.)?\w*Path|typing\.Any"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))"
    r"|collections\.defaultdict|builtins\.(dict|list|int|float)"
)


def load_tensors(path: Path) -> Any:
    import torch

    if torch.__version__ < _SAFE_FROM:  # pip lets a later install put an older torch in its place
        raise InputError(
            f"{path} is not opened, since in torch {torch.__version__} a crafted file can run code "
            f"(CVE-2026-24747). Install torch {_SAFE_FROM} or later, or use safetensors."
        )
    with _reading(path):
        return torch.load(path, map_location="cpu", weights_only=True)


def load_training_state(path: Path) -> Any:
    """The same, with a blank for each object that holds a training run's settings."""
    from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

    with _reading(path):
        names = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    blanks: list[Any] = [
        (_BlankMapping if name.endswith(("AttributeDict", "defaultdict")) else _Blank, name)
        for name in names
        if _SETTINGS.fullmatch(name)
    ]
    with safe_globals(blanks):
        return load_tensors(path)


class _Blank:
    """Stands in for an object in a checkpoint that is neither imported nor needed."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _BlankMapping:
    """The same for a mapping."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()  # torch lets a file fill no other kind of mapping


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    existing_file(path)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_expansion(path, sum(member.file_size for member in archive.infolist()))
        yield
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} is damaged, or is a pickle of more than tensors, which could run code. "
            "Save only the tensor or the state_dict."
        ) from error
