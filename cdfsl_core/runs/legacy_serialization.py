"""Reading the file format of `torch.save` before PyTorch 1.6, without running the file's code.

`torch.load(weights_only=True)` refuses this format. It is a sequence of pickles (magic number,
format version, system information, the saved object, its storage keys), followed by each storage
as an 8-byte element count and the little-endian elements.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class TensorUnpickler(pickle.Unpickler):
    """Unpickles tensors and built-in containers. It imports nothing that a pickle names.

    Args:
        file: The file, positioned at a pickle.
        storages: Receives each storage by key, as a 1-D tensor for the caller to fill.
    """

    def __init__(self, file: io.BytesIO, storages: dict[str, Tensor]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        """The local replacement for `module`.`name`. Any other global is an `UnpicklingError`."""
        if module in ("torch", "torch.cuda") and name in STORAGE_DTYPES:
            return STORAGE_DTYPES[name]
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda data, offset, size, stride, *_: data.as_strided(size, stride, offset)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"{module}.{name} is not a tensor or a container")

    def persistent_load(self, identifier: Any) -> Tensor:
        """The storage, not yet filled, that the persistent `identifier` refers to."""
        _, dtype, key, _device, element_count, view = identifier
        if view is not None:
            raise pickle.UnpicklingError("storage views are not supported")
        if key not in self.storages:
            self.storages[key] = torch.empty(element_count, dtype=dtype, device="cpu")
        return self.storages[key]


def load_legacy_checkpoint(content: bytes) -> Any:
    """The object that was saved as `content`, with its tensors on the CPU.

    Raises:
        pickle.UnpicklingError: `content` is truncated, or holds more than tensors and containers.
    """
    file = io.BytesIO(content)
    storages: dict[str, Tensor] = {}
    if TensorUnpickler(file, storages).load() != MAGIC_NUMBER:
        raise pickle.UnpicklingError("not a file of torch.save")
    _version, _system, saved, keys = (TensorUnpickler(file, storages).load() for _ in range(4))
    if sorted(keys) != sorted(storages):
        raise pickle.UnpicklingError("the storage keys do not match the tensors")
    for key in keys:
        storage = storages[key]
        element_count = int.from_bytes(file.read(8), "little")
        byte_count = file.readinto(storage.view(torch.uint8).numpy().data)
        if element_count != storage.numel() or byte_count != storage.nbytes:
            raise pickle.UnpicklingError(f"storage {key} is truncated")
    return saved
