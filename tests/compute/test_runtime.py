"""The choice of a device, with a stand-in for a card that this torch has no kernels for."""

import pytest
import torch

from graphrobust import InputError
from graphrobust.compute import runtime
from graphrobust.support.memory import available_bytes


@pytest.fixture
def unsupported_card(monkeypatch):
    def no_kernel(*sizes, device):
        raise RuntimeError("CUDA error: no kernel image is available\nmore advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setattr(runtime, "_gpu_fault", runtime._gpu_fault.__wrapped__)


def test_auto_passes_over_an_unsupported_card_and_cuda_refuses_it(unsupported_card, caplog):
    assert runtime.pick_device("auto").type == "cpu" and "no kernel image" in caplog.text
    with pytest.raises(InputError, match="no kernel image"):
        runtime.pick_device("cuda")


def test_what_torch_has_cached_on_a_card_counts_as_free(monkeypatch):
    figures = {"mem_get_info": (10, 99), "memory_reserved": 50, "memory_allocated": 20}
    for name, value in figures.items():
        monkeypatch.setattr(torch.cuda, name, lambda device, value=value: value)
    assert available_bytes(torch.device("cuda")) == 40
