"""Slow links between workers: a TCP proxy on loopback in front of each one."""

import configparser
import contextlib
import math
import socket
import threading
import time
from pathlib import Path

PIECE = 64 << 10
BURST = 0.005  # seconds of sending that a link may make up for after an oversleep


class Links:
    """Give `flags` to the workers that `tensorctl up --dir FOLDER` starts. Clients stay direct.

    Each direction of each connection carries `rate` bytes a second.
    """

    def __init__(self, folder: Path, workers: int, rate: float = math.inf) -> None:
        self.folder = folder / "workers"
        self.rate = rate
        self.stalled = threading.Event()
        self._budget = math.inf
        self._only: int | None = None
        self._changed = threading.Condition()
        self._listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
        text = f"[cluster]\nca = {self.folder / 'ca.pem'}\n"
        for index, listener in enumerate(self._listeners):
            text += f"[worker w{index}]\naddress = 127.0.0.1:{listener.getsockname()[1]}\n"
            threading.Thread(target=self._accept, args=(listener, index), daemon=True).start()
        (folder / "proxies.conf").write_text(text)
        self.flags = ["--cluster", str(folder / "proxies.conf")]

    def stall_after(self, count: float, only: int | None = None) -> None:
        """Links stand still once so many more bytes have passed. `math.inf` frees them.

        With `only`, that is just the connections that others made to the worker of that number.
        """
        with self._changed:
            self._budget, self._only = count, only
            self.stalled.clear()
            self._changed.notify_all()

    def close(self) -> None:
        self.stall_after(math.inf)
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _accept(self, listener: socket.socket, index: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = listener.accept()[0]
                threading.Thread(target=self._serve, args=(near, index), daemon=True).start()

    def _serve(self, near: socket.socket, index: int) -> None:
        cluster = configparser.ConfigParser()
        cluster.read(self.folder / "cluster.conf")
        port = int(cluster[f"worker w{index}"]["address"].rpartition(":")[2])
        with (
            near,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", port)) as far,
        ):
            back = threading.Thread(target=self._carry, args=(far, near, index), daemon=True)
            back.start()
            self._carry(near, far, index)
            back.join()

    def _carry(self, source: socket.socket, sink: socket.socket, index: int) -> None:
        due = 0.0
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while piece := source.recv(PIECE):
                with self._changed:
                    while self._budget <= 0 and self._only in (None, index):
                        self.stalled.set()
                        self._changed.wait()
                    self._budget -= len(piece)
                due = max(due, time.monotonic() - BURST) + len(piece) / self.rate
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(piece)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
