"""The worker runs this from a zip file on descriptor 4, with a socket on descriptor 3."""

import ctypes
import faulthandler
import os
import signal
import socket
import struct
import sys

_PR_SET_PDEATHSIG = 1
_UNSUPPORTED = 8


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    faulthandler.enable()
    for descriptor in (3, 4):
        os.set_inheritable(descriptor, False)
    # Unlike /proc/self, this also works in the processes that a function starts.
    sys.path[0] = f"/proc/{os.getpid()}/fd/4"
    with socket.socket(fileno=3) as connection:
        try:
            from tensord.host._server import serve  # noqa: PLC0415 (its failure is reported)
        except (ImportError, SyntaxError) as error:
            text = f"{sys.executable} needs to be Python 3.10 or later, with NumPy: {error}"
            data = text.encode(errors="replace")[:4000].decode(errors="ignore").encode()
            connection.sendall(struct.pack("<IIQ", _UNSUPPORTED, len(data), 0) + data)
            while connection.recv(4096):
                pass
        else:
            serve(connection)


if __name__ == "__main__":
    main()
