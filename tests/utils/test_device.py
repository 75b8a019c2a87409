"""Choosing a device, with the GPUs simulated."""

import pytest
import torch

from cdfsl_core.errors import InputError
from cdfsl_core.utils import device
from cdfsl_core.utils.device import select_device

KERNEL_ERROR = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def simulate_devices(monkeypatch):
    """Yields a function that simulates GPUs (`usable_gpus`, a bool each) and MPS (`has_mps`)."""

    def patch_devices(usable_gpus, has_mps=False):
        def create_ones(size, device):
            if not usable_gpus[torch.device(device).index or 0]:
                raise RuntimeError(f"{KERNEL_ERROR}\nMore details.")
            return torch.zeros(size)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(usable_gpus))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
        monkeypatch.setattr(torch, "ones", create_ones)

    monkeypatch.delenv("CDFSL_DEVICE")
    device.is_usable_gpu.cache_clear()
    yield patch_devices
    device.is_usable_gpu.cache_clear()


@pytest.mark.parametrize(
    ("usable_gpus", "has_mps", "expected"),
    [
        ([True], True, "cuda:0"),
        ([False, True], False, "cuda:1"),
        ([], True, "mps"),
        ([], False, "cpu"),
    ],
)
def test_the_best_usable_device_is_the_default(
    usable_gpus, has_mps, expected, simulate_devices, monkeypatch
):
    simulate_devices(usable_gpus, has_mps)
    assert str(select_device()) == expected
    monkeypatch.setenv("CDFSL_DEVICE", "cpu")
    assert str(select_device()) == "cpu" and str(select_device(expected)) == expected
    with pytest.raises(InputError, match="no device 'cuda:2'"):
        select_device("cuda:2")


def test_an_unusable_gpu_gives_the_cpu_and_one_warning_with_the_reason(simulate_devices, caplog):
    simulate_devices([False])
    assert select_device().type == select_device().type == "cpu"
    assert caplog.text.count(KERNEL_ERROR) == 1
    with pytest.raises(InputError, match=f"'cuda' is unusable .{KERNEL_ERROR}"):
        select_device("cuda")
