"""Files of tensors that NumPy cannot write."""

import json
import struct


def safetensors(tensors):
    """The file's bytes. Each tensor is an array, or a type's code with an array of its bytes."""
    header, data = {}, b""
    for name, tensor in tensors.items():
        code, array = tensor if isinstance(tensor, tuple) else (None, tensor)
        code = code or f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data
