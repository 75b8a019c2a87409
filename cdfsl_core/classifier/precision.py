"""Isolation of the classifier's arithmetic from the caller's global torch settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_float32(device_type: str = "cpu") -> Iterator[None]:
    """Makes float32 on the CPU the default, and disables autocast on `device_type`, for one block.

    Cached embeddings, model fingerprints and saved classifiers all assume float32, and the head
    computes on the CPU. Do not yield from a generator inside the block: the caller would run with
    these settings.
    """
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.device("cpu"), torch.autocast(device_type, enabled=False):
            yield
    finally:
        torch.set_default_dtype(previous_dtype)
