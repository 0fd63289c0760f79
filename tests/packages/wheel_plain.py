"""Uses the installed wheel without PyTorch. Its workers host this module too."""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import tensord


@tensord.function
def environment():
    return sys.prefix


@tensord.function
def add_elsewhere(x):
    with tensord.Client() as client:
        return client.rpc_sync("w1", "add", args=(x, x))


def main():
    assert importlib.util.find_spec("torch") is None
    # Another OpenSSL, whose symbols come before those of any library that is loaded after it.
    other = ctypes.CDLL("libssl.so.3", os.RTLD_GLOBAL)
    other.EVP_set_default_properties(None, b"provider=none")
    flags = ["--python-path", Path(__file__).resolve().parent, "--python-modules", "wheel_plain"]
    with tensord.local_cluster(2, flags=flags):
        for dtype in (np.float32, np.float64):
            a = np.random.default_rng(0).integers(-9, 9, (300, 300)).astype(dtype)
            for b in (a, a[0]):
                assert (tensord.rpc_sync("w0", "matmul", args=(a, b)) == a @ b).all()
        assert tensord.rpc_sync("w0", "environment") == sys.prefix
        assert tensord.rpc_sync("w0", "add_elsewhere", args=([1, 2],)).tolist() == [2, 4]
    folder = Path(tensord.__file__).parent
    assert not hasattr(ctypes.CDLL(str(folder / "libtensord.so")), "SSL_new")
    assert str(folder / "libopenblas") not in Path("/proc/self/maps").read_text()


if __name__ == "__main__":
    main()
