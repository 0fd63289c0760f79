"""llama.cpp's RPC server, for which its Python package has no program: llama_cpp_server.py THREADS.

It has no authentication, so it listens only on loopback. It prints its address, and ends with its
input.
"""

import ctypes
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

import llama_cpp

HOST = "127.0.0.1"
CPU_DEVICE = 0
LOG_LEVEL_ERROR = 4
START_SECONDS = 60


def _log(level: int, text: bytes, _: object) -> None:
    if level == LOG_LEVEL_ERROR:
        sys.stderr.write(f"llama.cpp: {text.decode(errors='replace')}")


_LOG = llama_cpp.llama_log_callback(_log)


def log_only_errors() -> None:
    llama_cpp.llama_log_set(_LOG, None)


def ggml(name: str) -> Any:
    """A function of libggml, or of a back end that it links, whose result is a pointer or none."""
    function = ctypes.CDLL(str(Path(llama_cpp.__file__).parent / "lib" / "libggml.so"))[name]
    function.restype = ctypes.c_void_p
    return function


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def main() -> None:
    log_only_errors()
    with socket.create_server((HOST, 0)) as free:  # it cannot tell a port that it has chosen
        port = free.getsockname()[1]
    device = ctypes.c_void_p(ggml("ggml_backend_dev_by_type")(CPU_DEVICE))
    counts = ctypes.c_size_t(int(sys.argv[1])), ctypes.c_size_t(1)
    arguments = (f"{HOST}:{port}".encode(), None, *counts, ctypes.byref(device))
    start = ggml("ggml_backend_rpc_start_server")
    server = threading.Thread(target=start, args=arguments, daemon=True)
    server.start()
    deadline = time.monotonic() + START_SECONDS
    while not is_listening(port):
        server.join(0.01)
        if not server.is_alive() or time.monotonic() > deadline:
            sys.exit("bench: llama.cpp's RPC server does not start")
    print(f"{HOST}:{port}", flush=True)
    sys.stdin.read()
    os._exit(0)  # the server's loop has no end


if __name__ == "__main__":
    main()
